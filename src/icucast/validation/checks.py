"""What is refused before training: too few labels, a dominant weight, and a variable that leaks the label."""

from collections.abc import Collection, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.splits import patient_index, subsample
from icucast.errors import InputError
from icucast.recipes.features.summaries import BASIC, PHASES, table, table_owners

MIN_EVENTS = 4  # patients of each class; one for each inner fold
MIN_KNOWN_EVENTS = 2  # the same for an outcome of the built-in model, where little is left to learn
LEAK = 0.98  # a single variable as strong as this is refused
SAMPLE = 2000  # examples on which variables are checked
TIME = "prediction time"
HEAVY = 10  # a sampling weight this many times the median of its class is looked at
MAX_SHARE = 0.1  # of its class's total weight, for one heavy patient
MAX_SHARE_IN_STRATUM = 0.5  # the same where the weight is that of a whole stratum of the sample
MIN_STRATUM = 20  # patients


def require_labels(cohort: Cohort, folds: int, known: Sequence[bool] = ()) -> None:
    """Each fold needs both classes, and must leave enough of both to learn from.

    `known` says of each outcome whether the built-in model has it.
    """
    needed = max(folds, ceil(MIN_EVENTS * folds / (folds - 1))) if folds > 1 else MIN_EVENTS
    remedy = "Label more patients"
    if folds:  # under five, each fold leaves so few to learn from that more are needed
        remedy += ", or use fewer --folds" if folds > 5 else ", or train with --folds 0"
    patient = patient_index(cohort)[1]
    for index, (outcome, labels) in enumerate(zip(cohort.outcomes, cohort.examples.labels.T, strict=True)):
        fewest = MIN_KNOWN_EVENTS if known and known[index] else needed
        if shortage := outcome.kind.shortage(labels, patient, fewest, folds):
            merging = "That class is too rare to learn, and could be merged with another. " if outcome.classes else ""
            raise InputError(f"{outcome.name} {shortage}. {merging}{remedy}.")
        if np.nanmin(labels) == np.nanmax(labels):
            labelled = len(np.unique(patient[~np.isnan(labels)]))
            raise InputError(
                f"{outcome.name} is {np.nanmin(labels):g} in all {labelled} labelled patients. Check that column."
            )
    refuse_dominant_weights(cohort)


def refuse_dominant_weights(cohort: Cohort) -> None:
    """Refuse a sampling weight with which one patient would decide the risks and the evidence.

    Each class is judged by itself, since a case-control sample rightly gives all its controls a large weight.
    """
    weight = cohort.examples.weight
    patient = patient_index(cohort)[1]
    for outcome, labels in zip(cohort.outcomes, cohort.examples.labels.T, strict=True):
        for members in filter(np.any, outcome.kind.by_class(labels)):
            usual = np.median(weight[members])
            heavy = members & (weight > HEAVY * usual)
            if not heavy.any():
                continue
            totals = np.bincount(patient[heavy], weight[heavy])
            example = np.where(heavy & (patient == totals.argmax()), weight, 0).argmax()
            share = totals.max() / weight[members].sum()
            stratum = np.unique(patient[~np.isnan(labels) & (weight >= weight[example] / 2)])
            if share > (MAX_SHARE_IN_STRATUM if len(stratum) >= MIN_STRATUM else MAX_SHARE):
                raise InputError(
                    f"Stay {cohort.stays.id[cohort.examples.stay[example]]!r} has the sampling weight "
                    f"{weight[example]:g}, where {usual:g} is usual. That is {share:.0%} of the weight of all labels "
                    f"of {outcome.name} like its own, so one patient would decide the result. Correct or cap the "
                    "labels' `weight` column, or label more patients like that one."
                )


class Strongest(NamedTuple):
    """The variable whose best summary alone tells most about an outcome."""

    outcome: str
    variable: str
    strength: float  # as the outcome's kind measures it: AUROC, or the size of Spearman's correlation
    beyond_chance: bool


def strongest_variables(cohort: Cohort, above: float = 0.9) -> list[Strongest]:
    """For each outcome, its strongest variable and any other stronger than `above`, strongest first."""
    variables = sorted(cohort.variables, key=lambda variable: variable.static)
    first = np.cumsum([0, *(len(variable.channels) for variable in variables)])
    owners = table_owners(len(cohort.channels), len(cohort.facts), len(BASIC))[: -len(PHASES)]
    means = np.arange(len(cohort.channels)) * len(BASIC) + BASIC.index("mean")
    overall = np.append(means, np.arange(len(cohort.facts)) + len(means) * len(BASIC))  # of each channel and fact
    by_channel = [variable.name for variable in variables for _ in variable.channels]
    names = [TIME, *(by_channel[owner] for owner in owners), *(variable.name for variable in variables)]
    strongest: list[Strongest] = []
    for index, outcome in enumerate(cohort.outcomes):
        own = cohort.with_outcomes([index])
        own = own.subset(subsample(own, SAMPLE, 0)[0])
        tables, examples = zip(
            *((table(hourly, own.step, len(BASIC))[:, : len(owners)], hourly.example) for hourly in blocks(own)),
            strict=True,
        )
        scored = own.examples[np.concatenate(examples)]
        labels = scored.labels[:, 0]
        summaries = np.concatenate(tables)
        fold = splits.folds(own, 5, "leaks")[np.concatenate(examples)]
        wholes = [_as_a_whole(part, labels, fold) for part in np.split(summaries[:, overall], first[1:-1], axis=1)]
        ranks = _centred_ranks(np.column_stack([scored.time, summaries, *wholes]))
        label_ranks = _centred_ranks(scored.labels)[:, 0]
        norms = np.linalg.norm(ranks, axis=0) * np.linalg.norm(label_ranks)
        correlation = np.abs(label_ranks @ ranks) / np.maximum(norms, 1e-30)
        strength = outcome.kind.strength(labels, ranks, correlation)
        best = dict[str, Strongest]()
        for column in np.argsort(-strength, kind="stable"):
            if best and strength[column] < above:
                break
            name = names[column]
            beyond_chance = bool(correlation[column] * np.sqrt(len(labels)) > 3.5)
            best.setdefault(name, Strongest(outcome.name, name, float(strength[column]), beyond_chance))
        strongest += best.values()
    return strongest


def refuse_leaks(strongest: list[Strongest], allowed: Collection[str]) -> None:
    """Refuse a variable that alone predicts an outcome almost perfectly, unless it is `allowed`."""
    permitted = {name.strip().casefold() for name in allowed}
    # The time goes first, since it is also what makes counts of measurements give the label away.
    for outcome, variable, strength, beyond_chance in sorted(strongest, key=lambda one: one.variable != TIME):
        if strength >= LEAK and beyond_chance and variable.casefold() not in permitted:
            if variable == TIME:
                raise InputError(
                    f"The labels' time alone predicts {outcome} almost perfectly ({strength:.3f}). It must be when the "
                    f"prediction is made: put the time of the event in {outcome}_onset. Or pass --allow {TIME!r}."
                )
            raise InputError(
                f"{variable!r} alone predicts {outcome} almost perfectly ({strength:.3f}), so it may record the "
                f"outcome itself. Leave it out with --drop {variable!r}, or keep it with --allow {variable!r}."
            )


def _as_a_whole(columns: np.ndarray, labels: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """[example]: what no single summary of a variable shows, from its [example, channel] means.

    For a number that is its distance from the median. For a text, it is its level's mean label in the other folds.
    """
    known = ~np.isnan(columns).all(axis=1)
    if columns.shape[1] == 1:
        return np.abs(columns[:, 0] - (np.median(columns[known]) if known.any() else 0))
    level = np.where(known, np.nan_to_num(columns).argmax(axis=1) + 1, 0)
    counts, totals = np.zeros((2, fold.max() + 1, level.max() + 1))
    np.add.at(counts, (fold, level), 1)
    np.add.at(totals, (fold, level), labels - labels.mean())
    return ((totals.sum(axis=0) - totals) / (counts.sum(axis=0) - counts + 1))[fold, level]


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    """Mid-ranks about 0. Missing values rank highest, so that a value's absence can give a label away too."""
    ranks = np.empty(columns.shape)
    for index, (column, ordered) in enumerate(zip(columns.T, np.sort(columns.T), strict=True)):
        ranks[:, index] = np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
    return (ranks - len(columns)) / 2
