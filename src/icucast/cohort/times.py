"""The prediction times at which a model was trained and checked. It gives a risk at no others."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from icucast.errors import InputError, listing
from icucast.stored import stored

MAX_SEPARATE_TIMES = 8  # more distinct times than this stand for the whole range between them
MIN_LABELS = 5  # at one of a few times; a stray label does not make its time a checked one


@stored("prediction-times")
@dataclass(frozen=True)
class PredictionTimes:
    first: float
    last: float
    only: tuple[float, ...]  # empty where every time from first to last is covered

    @classmethod
    def of(cls, times: np.ndarray, step: float) -> Self:
        distinct, counts = np.unique(times, return_counts=True)
        every_step = len(distinct) > 1 and np.diff(distinct).max() <= step * (1 + 1e-9)
        if len(distinct) <= MAX_SEPARATE_TIMES and not every_step:
            distinct = distinct[counts >= min(MIN_LABELS, counts.max())]
            return cls(float(distinct[0]), float(distinct[-1]), tuple(distinct.tolist()))
        return cls(0.0 if distinct[0] <= step else float(distinct[0]), float(distinct[-1]), ())

    def __str__(self) -> str:
        if not self.only:
            return f"hours {self.first:g} to {self.last:g}"
        noun = "hours" if len(self.only) > 1 else "hour"
        return f"{noun} {listing(f'{time:g}' for time in self.only)}"

    def cover(self, times: np.ndarray) -> np.ndarray:
        if self.only:
            return (np.abs(times[:, None] - self.only) < 1e-6).any(axis=1)
        return (times > self.first - 1e-6) & (times < self.last + 1e-6)

    def require(self, times: np.ndarray) -> None:
        if len(other := times[~self.cover(times)]):
            raise InputError(
                f"This model was trained and checked at {self}, so it gives no risk at hour {other[0]:g}. "
                f"Train one with --hours {other[0]:g}, or with --every-hour."
            )
