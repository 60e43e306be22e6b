"""Finding the stays that PhysioNet 2012 and 2019 both hold.

Both came from one hospital's database, and nearly half of the 2012 stays are in 2019 under another id.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from icucast.cohort.hourly import Hourly
from icucast.recipes.builtin.inputs import AT

LABS = [AT[name] for name in ("platelets", "wbc", "bun", "creatinine", "hematocrit", "glucose", "paco2", "ph")]
VITALS = [AT[name] for name in ("heart_rate", "systolic_bp", "diastolic_bp", "temperature")]
SHIFTS = range(-2, 8)  # hours by which the two clocks may differ
CANDIDATES = 3
MAX_AGE_GAP = 1.5  # 2012 rounds ages
# The share of hourly vital signs that are equal. It is under 0.15 for other patients, and near 0.7 for the same one.
MIN_AGREEMENT = 0.25
_CHUNK = 500


class Twins(NamedTuple):
    """[pair] arrays. Hour h of the second stay is hour h + shift of the first."""

    first: np.ndarray
    second: np.ndarray
    shift: np.ndarray


def find_twins(first: Hourly, second: Hourly) -> Twins:
    """Pair the series of two pooled grids. Rare laboratory values suggest candidates, and vital signs decide."""
    candidates = _candidates(first, second)
    vitals = first.values[..., VITALS][:, :, None]
    others = second.values[..., VITALS][:, candidates]
    agreement = np.stack([_agreement(vitals[max(shift, 0) :], others[max(-shift, 0) :]) for shift in SHIFTS], axis=2)
    by_series = agreement.reshape(len(agreement), -1)
    found = np.flatnonzero(by_series.max(axis=1) > MIN_AGREEMENT)
    candidate, shift = np.divmod(by_series[found].argmax(axis=1), len(SHIFTS))
    return Twins(found, candidates[found, candidate], np.array(SHIFTS)[shift])


def _candidates(first: Hourly, second: Hourly) -> np.ndarray:
    """[series of `first`, candidate]: those of like age in `second` that share the most rare results with it."""
    results = _results(np.concatenate([first.values[:48, :, LABS], second.values[:48, :, LABS]], axis=1))
    own = results[: len(first.facts)]
    others = results[len(first.facts) :]
    rarity = np.log(len(second.facts) / (1 + others.sum(axis=0)), dtype=np.float32).clip(0)
    candidates = []
    for start in range(0, len(first.facts), _CHUNK):
        shared = (others @ (own[start : start + _CHUNK].toarray() * rarity).T).T
        shared *= np.abs(first.facts[start : start + _CHUNK] - second.facts.T) < MAX_AGE_GAP
        candidates.append(np.argpartition(-shared, CANDIDATES, axis=1)[:, :CANDIDATES])
    return np.concatenate(candidates)


def _results(values: np.ndarray) -> sparse.csr_array:
    """[series, result]: 1 where a series has that value of that laboratory test."""
    hour, series, lab = np.nonzero(~np.isnan(values))
    hundredths = np.round(values[hour, series, lab] * 100).astype(np.int64)
    result = np.unique(hundredths * len(LABS) + lab, return_inverse=True)[1]
    counts = sparse.csr_array((np.ones(len(series), np.float32), (series, result)), (values.shape[1], result.max() + 1))
    return counts.sign()


def _agreement(vitals: np.ndarray, others: np.ndarray) -> np.ndarray:
    hours = min(len(vitals), len(others))
    gaps = np.abs(vitals[:hours] - others[:hours])
    return (gaps < 1e-3).sum(axis=(0, 3)) / ((~np.isnan(gaps)).sum(axis=(0, 3)) + 10)  # a few values prove nothing
