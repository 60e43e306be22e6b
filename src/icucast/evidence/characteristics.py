"""Who is in a cohort: its static facts, and the groups that they divide the stays into."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from icucast.catalogue.words import outcome_in_words
from icucast.cohort.cohort import Cohort, Variable
from icucast.cohort.splits import patient_index
from icucast.evidence.kinds import evidence_for
from icucast.evidence.small_cells import MIN_PATIENTS, MIN_PATIENTS_FOR_VALUES, distribution, publishable

MAX_FACTS = 16
MAX_LEVELS = 8
AGE_BANDS = (50, 65, 80)
UNKNOWN = "not recorded"
RARER = "other values"


class Fact(NamedTuple):
    """One static variable, for each example."""

    variable: Variable
    values: np.ndarray | None  # where it is a quantity
    groups: list[str]  # its levels, or bands of the quantity
    group: np.ndarray  # each example's place in `groups`


def static_facts(cohort: Cohort, patient: np.ndarray) -> list[Fact]:
    """The static variables, with age and sex first. A level is named only if enough patients share it."""
    events = cohort.events
    static = np.flatnonzero(events.time == -np.inf)
    stay = np.searchsorted(events.offsets, static, "right") - 1
    owner = events.variable[static]
    facts = []
    chosen = [(index, variable) for index, variable in enumerate(cohort.variables) if variable.static]
    for index, variable in sorted(chosen, key=lambda pair: pair[1].concept not in ("age", "sex"))[:MAX_FACTS]:
        by_stay = np.full(len(cohort.stays.id), np.nan)
        by_stay[stay[owner == index]] = events.value[static[owner == index]]
        values = by_stay[cohort.examples.stay]
        distinct = np.unique(by_stay[~np.isnan(by_stay)])
        is_quantity = not variable.levels and (len(distinct) > MAX_LEVELS or variable.concept == "age")
        names, group = _bands(variable, values) if is_quantity else _levels(variable, values, distinct)
        group[np.isnan(values)] = len(names)
        facts.append(Fact(variable, values if is_quantity else None, *_merged(names, group, patient)))
    return facts


def patients_in(group: np.ndarray, patient: np.ndarray, groups: int) -> np.ndarray:
    """How many patients have an example in each group."""
    return np.bincount(np.unique(patient * groups + group) % groups, minlength=groups)


def characteristics(cohort: Cohort) -> dict[str, Any]:
    """The static facts of all stays, of the labelled ones, and of those without and with the first binary
    outcome. A row has a cell for each of these columns."""
    stays = cohort.latest()
    columns = _columns(cohort)
    patient = patient_index(stays)[1]
    rows = []
    for variable, values, groups, group in static_facts(stays, patient):
        row: dict[str, Any] = {"variable": variable.name, "unit": variable.unit}
        recorded = np.array(groups)[group] != UNKNOWN
        measured = [{"measured": float(recorded[own].mean())} for own in columns.values()]
        if values is None:
            cells = _shares(groups, group, patient, [own & recorded for own in columns.values()])
        else:
            cells = {None: [distribution(values[own], patient[own]) for own in columns.values()]}
        for level, own_cells in cells.items():
            rows.append(row | {"level": level, "cells": [a | b for a, b in zip(own_cells, measured, strict=True)]})
    return {
        "columns": [{"name": name, "stays": int(own.sum())} for name, own in columns.items()],
        "rows": rows,
    }


def _shares(
    groups: list[str], group: np.ndarray, patient: np.ndarray, columns: list[np.ndarray]
) -> dict[str | None, list[dict[str, Any]]]:
    """Each level's share of each column. The first column is shown even where the others are too small."""
    counts = np.column_stack([patients_in(group[own], patient[own], len(groups)) for own in columns])
    present = np.flatnonzero(counts[:, 0])
    shown = np.column_stack([publishable(counts[present, :1]), *[publishable(counts[present])] * len(columns[1:])])
    cells: dict[str | None, list[dict[str, Any]]] = {}
    for place, allowed in zip(present, shown, strict=True):
        shares = np.where(allowed, [(group[own] == place).sum() / max(own.sum(), 1) for own in columns], np.nan)
        cells[groups[place]] = [{"mean": share, "spread": (share * (1 - share)) ** 0.5} for share in shares.tolist()]
    return cells or {None: [distribution(np.zeros(0), np.zeros(0))] * len(columns)}


def _columns(cohort: Cohort) -> dict[str, np.ndarray]:
    examples = cohort.examples
    first = np.flatnonzero(np.diff(examples.stay, prepend=-1))
    labelled = np.logical_or.reduceat(examples.labelled, first)
    columns = {"All stays": np.ones(len(first), bool)}
    if MIN_PATIENTS_FOR_VALUES <= labelled.sum() <= len(first) - MIN_PATIENTS_FOR_VALUES:
        columns["Labelled"] = labelled
    for index, outcome in enumerate(cohort.outcomes):
        highest = np.fmax.reduceat(examples.labels[:, index], first)
        strata = evidence_for(outcome.kind).strata(outcome_in_words(outcome), highest)
        if strata and all(stays.sum() >= MIN_PATIENTS_FOR_VALUES for stays in strata.values()):
            return columns | strata
    return columns


def _levels(variable: Variable, values: np.ndarray, distinct: np.ndarray) -> tuple[list[str], np.ndarray]:
    names = [variable.levels[int(value)] if variable.levels else f"{value:g}" for value in distinct]
    return names, np.searchsorted(distinct, values)


def _bands(variable: Variable, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Fixed bands of age; thirds of anything else."""
    known = values[~np.isnan(values)]
    if len(known) < MIN_PATIENTS_FOR_VALUES:
        return ["recorded"], np.zeros(len(values), np.int64)
    thirds = sorted({float(f"{edge:.3g}") for edge in np.quantile(known, [1 / 3, 2 / 3])})
    edges = AGE_BANDS if variable.concept == "age" and np.median(known) >= 18 else thirds
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    return [f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"], np.searchsorted(edges, values, "right")


def _merged(names: list[str], group: np.ndarray, patient: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Drop the empty groups, and merge the rare ones into one."""
    names = [*names, UNKNOWN]
    counts = patients_in(group, patient, len(names))
    common = np.argsort(np.argsort(-counts, kind="stable")) < MAX_LEVELS
    named = (common & (counts >= MIN_PATIENTS)) | (np.arange(len(names)) == len(names) - 1)
    used, group = np.unique(np.where(named[group], group, len(names)), return_inverse=True)
    return [[*names, RARER][place] for place in used], group
