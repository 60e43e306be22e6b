"""Robust scaling, fitted on training data and saved with the model, and the inputs of the networks."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, blocks
from icucast.cohort.splits import sampled
from icucast.stored import stored

ScaleKind = Literal["ranks", "z-scores"]
RECENCY_HOURS = 12.0
_NORMAL = NormalDist()
_LEVELS = np.array([_NORMAL.cdf(score) for score in np.linspace(-2.8, 2.8, 29)])
_CACHED_CELLS = 24_000  # scaled at once, so that the work stays in the processor's cache
_SAMPLE_CELLS = 20_000_000  # that the scales are fitted on, at most


@stored("scale")
@dataclass(frozen=True)
class Scale:
    """A rising piecewise-linear map for each column, flat beyond its knots. NaN stays NaN."""

    knots: np.ndarray  # [column, knot] rising; unused ones repeat the last
    scores: np.ndarray  # [column, knot]
    drops_outliers: bool = False  # a value beyond the knots becomes NaN

    @classmethod
    def fit(cls, values: np.ndarray, kind: ScaleKind = "ranks") -> Self:
        """From [row, column]. A column that is constant or never measured maps to 0."""
        knots, scores = np.zeros((2, values.shape[1], len(_LEVELS)))
        for column, cells in enumerate(values.T):
            seen = np.sort(cells[~np.isnan(cells)]).astype(np.float64)
            if len(seen):
                found = _gaussian_ranks(seen) if kind == "ranks" else _z_scores(seen)
                knots[column], scores[column] = (np.pad(part, (0, len(_LEVELS) - len(part)), "edge") for part in found)
        return cls(knots, scores, drops_outliers=kind == "z-scores")

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Scale [..., column]."""
        knots, scores, slopes = self._pieces
        rows = values.reshape(prod(values.shape[:-1]), len(self.knots)).astype(np.float32, copy=False)
        scaled = np.empty_like(rows)
        size = _CACHED_CELLS // max(len(self.knots), 1) + 1
        for start in range(0, len(rows), size):
            given = rows[start : start + size]
            inside = np.minimum(np.maximum(given, knots[0]), knots[-1])
            # Counting the knots passed is a few times quicker than a search for each cell.
            passed = (inside >= knots[1:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
            piece = passed * np.intp(len(self.knots)) + np.arange(len(self.knots))
            found = scores.take(piece) + (inside - knots.take(piece)) * slopes.take(piece)
            scaled[start : start + size] = np.where(inside == given, found, np.nan) if self.drops_outliers else found
        return scaled.reshape(values.shape)

    @cached_property
    def _pieces(self) -> np.ndarray:
        """[knot, column] each: the knots, their scores, and the slope up to the next."""
        runs, rises = (np.diff(part, append=part[:, -1:]) for part in (self.knots, self.scores))
        pieces = np.stack([self.knots.T, self.scores.T, (rises / np.where(runs > 0, runs, 1)).T])
        return np.ascontiguousarray(pieces.clip(-1e38, 1e38), np.float32)

    def inverse(self, scores: np.ndarray, column: int) -> np.ndarray:
        """One column's scores in the variable's own unit."""
        return np.interp(scores, self.scores[column], self.knots[column])


def _gaussian_ranks(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A knot is the mean of its two neighbours in order, so that no one patient's own value is stored."""
    place = (_LEVELS * len(seen)).astype(int)
    knots = np.unique(seen.take(place - 1, mode="clip") / 2 + seen.take(place + 1, mode="clip") / 2)
    middle_rank = (np.searchsorted(seen, knots, "left") + np.searchsorted(seen, knots, "right")) / 2
    return knots, np.array([_NORMAL.inv_cdf(rank / len(seen)) for rank in middle_rank])


def _z_scores(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AutoSelect's rule (appendix 8.2): drop what is under a tenth of the 1st percentile or over ten times
    the 99th. The paper leaves negative percentiles undefined; there the limit moves outward by as much."""
    first, last = np.percentile(seen, [1, 99])
    knots = np.array([min(first / 10, first * 10), max(last / 10, last * 10)])
    kept = seen[(seen >= knots[0]) & (seen <= knots[1])]
    return knots, (knots - kept.mean()) / (kept.std() or 1)


@stored("scaling")
@dataclass(frozen=True)
class Scaling:
    """Turns a grid into the networks' inputs."""

    values: Scale
    facts: Scale
    step: float

    @classmethod
    def fit(cls, cohort: Cohort, kind: ScaleKind = "ranks") -> Self:
        """From what was recorded up to each stay's last prediction time."""
        steps = max(np.mean(cohort.examples.time) / cohort.step, 1)
        most = int(_SAMPLE_CELLS / (steps * max(len(cohort.channels), 1)))
        grids = list(blocks(sampled(cohort.latest(), most, "scaling")))
        rows = [hourly.values[np.arange(len(hourly.values))[:, None] < hourly.length] for hourly in grids]
        facts = np.concatenate([hourly.facts for hourly in grids])
        return cls(Scale.fit(np.concatenate(rows), kind), Scale.fit(facts, kind), cohort.step)

    @property
    def channels(self) -> int:
        return len(self.values.knots)

    @property
    def width(self) -> int:
        return 3 * self.channels + len(self.facts.knots) + 1

    def inputs(self, hourly: Hourly) -> np.ndarray:
        """[hour, series, input]: each channel's scaled value carried forward; whether each was measured in
        this hour; how lately each was measured; the static facts; the time since admission.

        An hour's inputs depend on no later hour, and are finite past a series' length too.
        """
        scaled = self.values(hourly.values)
        channels = self.channels
        inputs = np.empty((*scaled.shape[:2], self.width), np.float32)
        measured = latest_hour(scaled)
        hour = np.arange(len(scaled))[:, None, None]
        fading = np.append(np.exp(-np.arange(len(scaled)) * self.step / RECENCY_HOURS), 0).astype(np.float32)
        inputs[..., :channels] = np.where(measured < 0, 0, at_hours(scaled, measured))
        inputs[..., channels : 2 * channels] = measured == hour
        inputs[..., 2 * channels : 3 * channels] = fading[np.where(measured < 0, -1, hour - measured)]
        inputs[..., 3 * channels : -1] = np.nan_to_num(self.facts(hourly.facts))
        inputs[..., -1:] = np.log((hour + 1) * self.step / 24) / 2
        return inputs


def latest_hour(values: np.ndarray) -> np.ndarray:
    """For each cell of [hour, series, channel], the hour of the latest measurement, or -1."""
    hour = np.arange(1, len(values) + 1, dtype=np.int16)[:, None, None]
    return running(np.maximum, hour * ~np.isnan(values)) - 1


def at_hours(values: np.ndarray, hours: np.ndarray) -> np.ndarray:
    """Each (series, channel) of `values` at the hours given for it; hour -1 reads hour 0."""
    plane = values[0].size
    return values.take(np.maximum(hours, 0).astype(np.intp) * plane + np.arange(plane).reshape(values.shape[1:]))


def running(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
    """`combine.accumulate` over the hours, which NumPy does slowly where each hour is a large plane."""
    if values[0].size < 512:
        return combine.accumulate(values, axis=0, dtype=values.dtype)
    result = values.copy()
    for hour in range(1, len(result)):
        combine(result[hour - 1], result[hour], out=result[hour])
    return result
