"""Keeping the built-in model's training patients out of the evidence for any model that holds it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import patient_index
from icucast.errors import InputError
from icucast.recipes.builtin.method import FINGERPRINTS, FOLDER, MIN_AGE, MIN_INPUTS
from icucast.recipes.method import Method
from icucast.recipes.stack.method import Stack
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.folds import Candidate

# One match is a stray, and so are up to this share of the labelled patients. The share is low, since more matches
# mean the same hospital, where a training patient's other admissions cannot be told.
HANDFUL = 0.005
NEARLY_ALL = 0.8  # where over this share of a set is recognised, the rest is taken for records too thin to match
MIMIC3_IDS = (200_001, 299_999)  # its stay ids are drawn at random from this range
MIMIC4_IDS = (30_000_000, 39_999_999)
MIMIC3 = (
    "this is MIMIC-III, which holds the built-in model's training patients, with admissions that it cannot tie to them"
)
MIMIC4 = (
    "MIMIC-IV comes from the hospital that the built-in model learned from, and may hold other admissions of its "
    "training patients. These figures may be too good, and are no test at another hospital."
)


class Cleared(NamedTuple):
    """What `train` and `compare` may use."""

    cohort: Cohort
    candidates: list[Candidate]
    cautions: list[str]


def without_builtin(method: Method) -> Method:
    return method.changed({"builtin": False}) if method.uses_builtin else method


def cleared_for_training(cohort: Cohort, candidates: list[Candidate]) -> Cleared:
    """Decide whether the candidates may use the built-in model. A handful of its patients lose their labels instead."""

    def going_without(reason: str) -> Cleared:
        without = [one._replace(method=without_builtin(one.method)) for one in candidates]
        return Cleared(cohort, without, [f"The built-in model was not used, as {reason}."])

    if not any(one.method.uses_builtin for one in candidates):
        return Cleared(cohort, candidates, [])
    if _is_mimic3(cohort):
        return going_without(MIMIC3)
    if Stack().scorer(cohort) is None:
        return going_without(f"most stays are of patients under {MIN_AGE}, or have under {MIN_INPUTS} of its variables")
    labelled = cohort.examples.labelled
    trained = labelled & _trained_on(cohort)
    patient = patient_index(cohort)[1]
    count = len(np.unique(patient[trained]))
    total = len(np.unique(patient[labelled]))
    if count > max(HANDFUL * total, 1):
        return going_without(f"it was trained on {count:,} of these {total:,} labelled patients")
    cautions = same_hospital(cohort)
    if count:
        cohort = cohort.with_labels(np.where(trained[:, None], np.float32("nan"), cohort.examples.labels))
        cautions.append(f"The built-in model was trained on {count:,} of these patients, so their labels are not used.")
    return Cleared(cohort, candidates, cautions)


def cleared_for_testing(cohort: Cohort) -> tuple[Cohort, int]:
    """The cohort without the built-in model's training patients, and how many stays were theirs."""
    remedy = "Evaluate on other patients, or test a run that was trained with --set builtin=false."
    if _is_mimic3(cohort):
        raise InputError(f"These stays cannot test the model, as {MIMIC3}. {remedy}")
    trained = _trained_on(cohort)
    if trained.all():
        raise InputError(
            f"These {cohort.stay_count:,} labelled stays overlap with the built-in model's training data, so they "
            f"cannot test a model that holds it. {remedy}"
        )
    if not trained.any():
        return cohort, 0
    rest = cohort.subset(~trained).after("not part of the built-in model's training")
    return rest, cohort.stay_count - rest.stay_count


def same_hospital(cohort: Cohort) -> list[str]:
    """The caution that MIMIC-IV needs, if these are its stays."""
    return [MIMIC4] if cohort.source == "mimic4" or _has_ids_of(cohort, *MIMIC4_IDS) else []


def _trained_on(cohort: Cohort) -> np.ndarray:
    """[example]: whether the built-in model learned from its patient."""
    trained = _fingerprints().recognise(cohort).seen
    for split in set(cohort.stays.split[trained]):
        members = cohort.stays.split == split
        if trained[members].mean() > NEARLY_ALL:
            trained |= members
    return trained[cohort.examples.stay]


@cache
def _fingerprints() -> Fingerprints:
    return Fingerprints.from_bytes((FOLDER / FINGERPRINTS).read_bytes())


def _is_mimic3(cohort: Cohort) -> bool:
    return cohort.source == "mimic3" or _has_ids_of(cohort, *MIMIC3_IDS)


def _has_ids_of(cohort: Cohort, first: int, last: int) -> bool:
    """Whether the stay ids lie in a database's range and span most of it, as in YAIB's copy or any other export."""
    ids = cohort.stays.id
    if len(ids) < 10 or not all(name.isdecimal() and len(name) == len(str(last)) for name in ids):
        return False
    least = int(min(ids))
    most = int(max(ids))
    return first <= least and most <= last and most - least > 0.6 * (last - first)
