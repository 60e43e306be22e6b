"""Intervals from drawing patients again, with replacement.

A figure is worked out as "draws": an array whose first entry comes from the patients as they are, and whose
others come from the resamples. Two models' draws over one `Resampling` are paired: subtract them.
"""

from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np
from scipy.special import expit, logit, stdtrit

DRAWS = 500
MAX_UNITS = 1000  # more patients are drawn in this many random groups, which has the same variance


class Estimate(TypedDict):
    """A figure and its 95% interval, as in metrics.json. NaN where not estimable."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Resampling:
    unit: np.ndarray  # [example] the patient, or group of patients, that it is drawn with
    counts: np.ndarray  # [draw, unit] how often each is drawn; all ones in draw 0

    @classmethod
    def of(cls, patient: np.ndarray, fold: np.ndarray) -> Self:
        """From each example's patient, as a number, and fold."""
        _, first, patient = np.unique(patient, return_index=True, return_inverse=True)
        random = np.random.default_rng(0)
        units = max(min(len(first), MAX_UNITS), 1)
        place = np.argsort(np.lexsort((random.random(len(first)), fold[first])))  # a fold's units adjoin
        drawn = random.integers(units, size=(DRAWS, units)) + units * np.arange(DRAWS)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=DRAWS * units).reshape(DRAWS, units)
        return cls((place * units // max(len(first), 1))[patient], np.vstack([np.ones(units), counts]))

    def where(self, chosen: np.ndarray) -> Self:
        return replace(self, unit=self.unit[chosen])

    def total(self, values: np.ndarray) -> np.ndarray:
        """[draw]: the sum of the examples' values."""
        return self.counts @ np.bincount(self.unit, values, self.counts.shape[1])

    def totals(self, values: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
        """[draw, group]: the same within each group of examples."""
        start, stop = (self.unit.min(), self.unit.max() + 1) if len(values) else (0, 0)
        cells = np.bincount((self.unit - start) * groups + group, values, (stop - start) * groups)
        return self.counts[:, start:stop] @ cells.reshape(stop - start, groups)


def estimate(draws: np.ndarray, patients: int) -> Estimate:
    """Student's interval about the figure. `patients` is the number that it rests on."""
    value = float(draws[0])
    half_width = _half_width(draws, patients)
    return Estimate(value=value, low=value - half_width, high=value + half_width)


def positive_estimate(draws: np.ndarray, patients: int) -> Estimate:
    """For a figure above 0, such as an error: the interval is symmetric in its logarithm."""
    value = float(draws[0])
    half_width = _half_width(draws, patients)
    factor = float(np.exp(min(half_width / value, 50))) if value > 0 else np.nan
    return Estimate(value=value, low=value / factor, high=value * factor)


def share_estimate(draws: np.ndarray, patients: int) -> Estimate:
    """For a figure from 0 to 1: the interval is symmetric in its logit. At 0 or 1, where resampling shows no
    spread, it is the exact binomial one."""
    value = float(np.clip(draws[0], 0, 1))
    if min(value, 1 - value) < 1e-9:
        least = 0.025 ** (1 / max(patients, 1))
        low, high = (least, 1.0) if value > 0.5 else (0.0, 1 - least)
        return Estimate(value=float(round(value)), low=low, high=high)
    half_width = _half_width(draws, patients) / (value * (1 - value))
    low, high = expit(logit(value) + np.array([-half_width, half_width])).tolist()
    return Estimate(value=value, low=low, high=high)


def _half_width(draws: np.ndarray, patients: int) -> float:
    """Of Student's 95% interval. NaN unless most resamples gave a figure."""
    known = draws[1:][np.isfinite(draws[1:])]
    return float(stdtrit(patients - 1, 0.975) * known.std()) if len(known) > DRAWS / 2 else np.nan
