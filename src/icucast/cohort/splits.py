"""Choosing patients. Every choice follows a hash of the id and the seed, so row order changes nothing."""

from hashlib import blake2b
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import OutcomeKind

_UNKNOWN = -1  # the class of a patient without a label


def shuffle_keys(ids: np.ndarray, seed: object) -> np.ndarray:
    """A number for each id that puts the ids in a random order, whatever other ids there are."""
    digests = b"".join(blake2b(f"{seed}/{name}".encode(), digest_size=8).digest() for name in ids)
    return np.frombuffer(digests, "<u8")


def patient_index(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the patients who have examples, and each example's place among them."""
    stays, stay_of = np.unique(cohort.examples.stay, return_inverse=True)
    patients, patient_of = np.unique(cohort.stays.patient[stays].astype(str), return_inverse=True)
    return patients, patient_of[stay_of]


def folds(cohort: Cohort, count: int, seed: object) -> np.ndarray:
    """Each example's fold. Patients go to the folds in turn, so that each has the cohort's mix of classes."""
    return _stratified_place(cohort, seed) % count


def holdout(cohort: Cohort, share: float, seed: object) -> np.ndarray:
    """Which examples belong to a `share` of the patients, who have the cohort's mix of classes."""
    return (_stratified_place(cohort, seed) * share + 1e-9) % 1 < share


def _stratified_place(cohort: Cohort, seed: object) -> np.ndarray:
    """For each example, its patient's place when patients are ordered by class, then by hash.

    With several outcomes, the class is the pattern of labels, led by the outcome with the fewest events.
    """
    patients, patient_of = patient_index(cohort)
    classes = _classes(cohort, patient_of, len(patients))
    rarest_last = np.argsort(-_minority(classes), kind="stable")
    order = np.lexsort((shuffle_keys(patients, seed), *classes.T[rarest_last]))
    return np.argsort(order)[patient_of]


def without_test_split(cohort: Cohort, asked: bool) -> Cohort:
    """A source's own test split stays untouched unless it is asked for."""
    reserved = cohort.stays.split[cohort.examples.stay] == "held_out"
    if asked or not reserved.any() or reserved.all():
        return cohort
    cohort = cohort.subset(~reserved)
    return cohort.after("not in the source's held_out split, which is left for `evaluate --split held_out`")


def sampled(cohort: Cohort, most: int, seed: object) -> Cohort:
    """The examples of at most `most` stays, drawn without regard to labels."""
    stays = np.unique(cohort.examples.stay)
    if len(stays) <= most:
        return cohort
    chosen = stays[np.argsort(shuffle_keys(cohort.stays.id[stays], seed))[:most]]
    return cohort.subset(np.isin(cohort.examples.stay, chosen))


def subsample(cohort: Cohort, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` of the labelled examples, rare labels first, and weights that make them stand for all."""
    labelled = np.flatnonzero(cohort.examples.labelled)
    examples = cohort.examples[labelled]
    if len(examples) <= most:
        return labelled, examples.weight
    rarity = np.zeros(len(examples))  # 1 / the size of the smallest class that the example is in
    for outcome, labels in zip(cohort.outcomes, examples.labels.T, strict=True):
        for group in outcome.kind.by_class(labels):
            rarity[group] = np.maximum(rarity[group], 1 / max(group.sum(), 1))
    chance = rarity
    for _ in range(20):  # a class that is kept whole leaves the rest of its share to the others
        chance = np.minimum(chance * most / chance.sum(), 1)
    # Systematic sampling spreads the draw evenly over the stays and their hours.
    turns = np.floor(np.random.default_rng(seed).random() + np.cumsum(chance))
    kept = (np.diff(turns, prepend=0) > 0) | (chance == 1)
    return labelled[kept], (examples.weight / chance)[kept]


def with_budget(cohort: Cohort, budget: int, seed: object) -> Cohort:
    """The cohort with the labels of all but `budget` patients hidden, keeping the mix of classes.

    For one seed, a smaller budget's patients are among a larger one's.
    """
    patients, patient_of = patient_index(cohort)
    classes = _classes(cohort, patient_of, len(patients))
    _, group, sizes = np.unique(classes, axis=0, return_inverse=True, return_counts=True)
    hashes = shuffle_keys(patients, f"budget/{seed}")
    place = np.argsort(np.lexsort((hashes, group))) - (np.cumsum(sizes) - sizes)[group]
    # Each class is spread evenly from 0 to 1, so any first part of that order has the cohort's mix.
    turn = np.where((classes == _UNKNOWN).all(axis=1), np.inf, (place + 0.5) / sizes[group])
    kept = np.argsort(np.lexsort((hashes, turn))) < budget
    return cohort.with_labels(np.where(kept[patient_of, None], cohort.examples.labels, np.float32("nan")))


def independent_weights(
    labels: np.ndarray, weight: np.ndarray, patient: np.ndarray, kind: OutcomeKind, class_weights: Any = (1.0, 1.0)
) -> np.ndarray:
    """Weights under which each patient of the rarer class counts once, however many hours they have.

    The sampling weights are first divided by their `class_weights`.
    """
    weight = weight / np.where(labels == 1, class_weights[1], class_weights[0])
    classes = [members for members in kind.by_class(labels) if members.any()]
    rarer = min(classes, key=lambda members: weight[members].sum())
    return weight * len(np.unique(patient[rarer])) / weight[rarer].sum()


def class_counts(cohort: Cohort) -> np.ndarray:
    """[outcome, 2]: patients with only negative labels, and with a positive one (any label, if numeric)."""
    patients, patient_of = patient_index(cohort)
    classes = _classes(cohort, patient_of, len(patients))
    return np.stack([(classes == 0).sum(axis=0), (classes == 1).sum(axis=0)], axis=1)


def _classes(cohort: Cohort, patient_of: np.ndarray, patients: int) -> np.ndarray:
    """[patient, outcome]: the highest class among each patient's labels."""
    classes = np.full((patients, len(cohort.outcomes)), _UNKNOWN, np.int8)
    for index, (outcome, labels) in enumerate(zip(cohort.outcomes, cohort.examples.labels.T, strict=True)):
        for value, members in zip(outcome.kind.classes, outcome.kind.by_class(labels), strict=True):
            classes[patient_of[members], index] = value
    return classes


def _minority(classes: np.ndarray) -> np.ndarray:
    negative, positive = (classes == 0).sum(axis=0), (classes == 1).sum(axis=0)
    return np.where(negative > 0, np.minimum(negative, positive), positive)
