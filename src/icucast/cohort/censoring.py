"""Weights that make up for loss to follow-up: the inverse of each label's chance of having been seen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import patient_index, shuffle_keys


@dataclass(frozen=True)
class FollowUpCurve:
    """Kaplan and Meier's estimate of the chance of not yet having been lost."""

    moments: np.ndarray  # the hours at which stays exit
    chance: np.ndarray  # before each of those, and after the last

    @classmethod
    def of(cls, exits: np.ndarray, lost: np.ndarray, weight: np.ndarray) -> Self:
        """From a row for each stay. At one time, outcomes and competing events come before losses."""
        moments, place = np.unique(exits, return_inverse=True)
        leaving = np.bincount(place, weight)
        losses = np.bincount(place, weight * lost)
        remaining = np.cumsum(leaving[::-1])[::-1] - leaving
        hazard = np.divide(losses, remaining + losses, out=np.zeros(len(losses)), where=losses > 0)
        return cls(moments, np.append(1, np.cumprod(1 - hazard)))

    def between(self, opens: np.ndarray, closes: np.ndarray) -> np.ndarray:
        """The chance that a stay which is followed at one hour is not lost before another."""
        at_start = self.chance[self.moments.searchsorted(opens.astype(np.float32), "right")]
        at_end = self.chance[self.moments.searchsorted(closes.astype(np.float32))]
        return np.divide(at_end, at_start, out=np.zeros(len(at_end)), where=at_start > 0)

    def weights(self, opens: np.ndarray, closes: np.ndarray, exits: np.ndarray, known: np.ndarray) -> np.ndarray:
        """For windows whose label is `known`, at their close or at the stay's exit; 1 for the others."""
        chance = self.between(opens, np.minimum(exits, closes))
        return np.divide(1, chance, out=np.ones(len(chance)), where=known).clip(1)


def reweighted(cohort: Cohort) -> Cohort:
    """The cohort with censoring weights that are estimated from its own stays alone."""
    examples = cohort.examples
    if examples.exits is None or examples.lost is None:
        return cohort
    stays = cohort.latest().examples
    assert stays.exits is not None
    assert stays.lost is not None
    censoring = np.ones_like(examples.labels)
    for index, outcome in enumerate(cohort.outcomes):
        seen = ~np.isnan(stays.exits[:, index])
        if outcome.within and seen.any():
            curve = FollowUpCurve.of(stays.exits[seen, index], stays.lost[seen, index], stays.weight[seen])
            known = ~np.isnan(examples.labels[:, index])
            closes = examples.time + outcome.within
            censoring[:, index] = curve.weights(examples.time, closes, examples.exits[:, index], known)
    return replace(cohort, examples=replace(examples, censoring=censoring))


def with_fewer_labels(cohort: Cohort, labels: np.ndarray, among: np.ndarray, seed: object) -> Cohort:
    """The cohort with `labels`, which hide some patients `among` these examples. Their follow-up is hidden too.

    Patients who were lost before they had any label are in no budget. They are thinned by the same share, since
    without them it would seem that nobody is lost, and with all of them that most are.
    """
    examples = cohort.examples
    fewer = replace(examples, labels=labels)
    if examples.exits is not None:
        patients, patient = patient_index(cohort)
        before = np.unique(patient[among & examples.labelled])
        after = np.unique(patient[among & fewer.labelled])
        unlabelled = np.setdiff1d(patient[among & examples.followed], before)
        unlabelled = unlabelled[np.argsort(shuffle_keys(patients[unlabelled], f"budget/{seed}"))]
        count = round(len(unlabelled) * len(after) / max(len(before), 1))
        hidden = among & ~np.isin(patient, np.append(after, unlabelled[:count]))
        fewer = replace(fewer, exits=np.where(hidden[:, None], np.float32("nan"), examples.exits))
    return replace(cohort, examples=fewer)
