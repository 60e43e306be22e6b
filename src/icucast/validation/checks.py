"""What is refused before training: too few labels, and a dominant weight."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import patient_index
from icucast.errors import InputError

MIN_EVENTS = 4  # patients of each class; one for each inner fold
MIN_KNOWN_EVENTS = 2  # the same for an outcome of the built-in model, where little is left to learn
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


def has_enough_labels(cohort: Cohort, folds: int) -> bool:
    """Whether `require_labels` would let the cohort pass."""
    try:
        require_labels(cohort, folds)
    except InputError:
        return False
    return True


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
