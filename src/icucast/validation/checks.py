"""What is refused before training: too few labels, and a variable that gives the label away."""

from collections.abc import Collection
from math import ceil
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.splits import class_counts, subsample
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.recipes.features.summaries import BASIC, PHASES, table, table_owners

MIN_EVENTS = 4  # patients of each class; one for each inner fold
GIVEAWAY = 0.98
SAMPLE = 2000
TIME = "prediction time"


def require_labels(cohort: Cohort, folds: int) -> None:
    """Each fold needs both classes, and must leave enough of both to learn from."""
    needed = max(folds, ceil(MIN_EVENTS * folds / (folds - 1))) if folds > 1 else MIN_EVENTS
    _require_same_times(cohort)
    remedy = "Label more patients" + (", or use fewer --folds." if folds else ".")
    for outcome, labels, (negative, positive) in zip(
        cohort.outcomes, cohort.examples.labels.T, class_counts(cohort), strict=True
    ):
        if outcome.binary:
            negative = len(set(cohort.patients[labels == 0])) if negative < needed else negative
            if min(negative, positive) < needed:
                raise InputError(
                    f"{outcome.name} has {positive} positive and {negative} negative patients, and training with "
                    f"{folds} folds needs at least {needed} of each. {remedy}"
                )
        elif positive < 2 * needed:
            raise InputError(f"{outcome.name} has {positive} labelled patients, and needs {2 * needed}. {remedy}")
        elif np.nanmin(labels) == np.nanmax(labels):
            raise InputError(
                f"{outcome.name} is {np.nanmin(labels):g} in all {positive} labelled patients. Check that column."
            )


def _require_same_times(cohort: Cohort) -> None:
    """A model gives every outcome at each of its times, so each must have been labelled at them all."""
    known, time = ~np.isnan(cohort.examples.labels.T), cohort.examples.time
    if not known.any():
        return
    everyone = PredictionTimes.of(time[cohort.examples.labelled], cohort.step)
    for outcome, own in zip(cohort.outcomes, known, strict=True):
        times = PredictionTimes.of(time[own], cohort.step) if own.any() else everyone
        if times.only and not times.cover(np.array(everyone.only or (everyone.first, everyone.last))).all():
            raise InputError(
                f"{outcome.name} is labelled at {times}, and the other outcomes at {everyone}, where it could not "
                "be checked. Train it in a run of its own, with --outcome."
            )


class Strongest(NamedTuple):
    """The variable whose best summary alone tells most about an outcome."""

    outcome: str
    variable: str
    strength: float  # AUROC, or for a numeric outcome the size of Spearman's correlation
    beyond_chance: bool


def strongest_variables(cohort: Cohort, above: float = 0.9) -> list[Strongest]:
    """For each outcome, its strongest variable and any other stronger than `above`, strongest first."""
    names = [
        variable.name
        for static in (False, True)
        for variable in cohort.variables
        if variable.static == static
        for _ in variable.channels
    ]
    owners = table_owners(len(cohort.channels), len(cohort.facts), len(BASIC))[: -len(PHASES)]
    names = [TIME, *(names[owner] for owner in owners)]
    found: list[Strongest] = []
    for index, outcome in enumerate(cohort.outcomes):
        own = cohort.with_outcomes([index])
        own = own.subset(subsample(own, SAMPLE, 0)[0])
        tables, examples = zip(
            *((table(hourly, own.step, len(BASIC))[:, : len(owners)], hourly.example) for hourly in blocks(own)),
            strict=True,
        )
        scored = own.examples[np.concatenate(examples)]
        labels, ranks = scored.labels[:, 0], _centred_ranks(np.column_stack([scored.time, np.concatenate(tables)]))
        truth = labels - labels.mean() if outcome.binary else _centred_ranks(labels[:, None])[:, 0]
        link = np.abs(truth @ ranks)
        correlation = link / np.maximum(np.linalg.norm(ranks, axis=0) * np.linalg.norm(truth), 1e-30)
        strength = 0.5 + link / max(labels.sum() * (1 - labels).sum(), 1) if outcome.binary else correlation
        best = dict[str, Strongest]()
        for column in np.argsort(-strength, kind="stable"):
            if best and strength[column] < above:
                break
            name, certain = names[column], correlation[column] * np.sqrt(len(labels)) > 3.5
            best.setdefault(name, Strongest(outcome.name, name, float(strength[column]), bool(certain)))
        found += best.values()
    return found


def refuse_leaks(strongest: list[Strongest], allowed: Collection[str]) -> None:
    permitted = {name.strip().casefold() for name in allowed}
    # The time goes first, since it is also what makes counts of measurements give the label away.
    for outcome, variable, strength, beyond_chance in sorted(strongest, key=lambda one: one.variable != TIME):
        if strength >= GIVEAWAY and beyond_chance and variable.casefold() not in permitted:
            if variable == TIME:
                raise InputError(
                    f"The labels' time alone predicts {outcome} almost perfectly ({strength:.3f}). It must be when the "
                    f"prediction is made: put the time of the event in {outcome}_onset. Or pass --allow {TIME!r}."
                )
            raise InputError(
                f"{variable!r} alone predicts {outcome} almost perfectly ({strength:.3f}), so it may record the "
                f"outcome itself. Leave it out with --drop {variable!r}, or keep it with --allow {variable!r}."
            )


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    """Mid-ranks about 0. Missing values rank highest, so that a value's absence can give a label away too."""
    ranks = np.empty(columns.shape)
    for index, (column, ordered) in enumerate(zip(columns.T, np.sort(columns.T), strict=True)):
        ranks[:, index] = np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
    return (ranks - len(columns)) / 2
