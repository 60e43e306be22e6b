"""What a predictor can say about a score: each variable's part in it, and what the outcomes gave each other."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from icucast.cohort.hourly import Hourly
from icucast.recipes.features.columns import POOLED, Features

TYPICAL = "a typical stay"
EMPTY = "a stay with nothing recorded"
ERROR = "error of integration"


class Contributions(NamedTuple):
    """The parts of one example's score for each outcome. They add up to it."""

    reference: str  # the stay that `baseline` is the score of
    baseline: np.ndarray  # [outcome]
    columns: np.ndarray  # [outcome, column]: the channels, then the facts
    remainders: dict[str, np.ndarray]  # [outcome] by name: what belongs to no one variable

    @classmethod
    def exact(cls, parts: np.ndarray, features: Features, hourly: Hourly) -> Self:
        """From [outcome, term + 1]: the part of each of `features.terms`, then the typical score."""
        count = _column_count(hourly)
        remainders = dict(zip(features.terms[count:], parts[:, count:-1].T, strict=True))
        return cls(TYPICAL, parts[:, -1], parts[:, :count], remainders)

    @classmethod
    def undivided(cls, score: Callable[[Hourly], np.ndarray], hourly: Hourly) -> Self:
        """The change from an empty stay, with none of it put down to any one variable."""
        baseline = score(emptied(hourly))[0]
        columns = np.zeros((len(baseline), _column_count(hourly)))
        return cls(EMPTY, baseline, columns, {POOLED: score(hourly)[0] - baseline})


def _column_count(hourly: Hourly) -> int:
    return hourly.values.shape[-1] + hourly.facts.shape[-1]


def emptied(hourly: Hourly) -> Hourly:
    """The same stays with nothing recorded."""
    return hourly._replace(values=hourly.values * np.nan, facts=hourly.facts * np.nan)


class TransferGraph(NamedTuple):
    """Means over the model's samples. An hour is a step of the cohort, counted from 0."""

    weights: np.ndarray  # [source, source hour, target, target hour] at least 0, and 0 out of reach
    linked: np.ndarray  # [source hour, target hour] which pairs of hours are in reach
    epistemic: np.ndarray  # [outcome, hour] the features' variance between dropout masks
    aleatoric: np.ndarray  # [outcome, hour] the variance of their Gaussians

    @property
    def uncertainty(self) -> np.ndarray:
        return self.epistemic + self.aleatoric

    @property
    def sent(self) -> np.ndarray:
        """[source, hour, target]: the mean weight from that hour to the target's hours in reach."""
        return self.weights.sum(axis=3) / self.linked.sum(axis=1)[:, None]

    @property
    def received(self) -> np.ndarray:
        """[target, hour, source]: the mean weight into that hour from the source's hours in reach."""
        return (self.weights.sum(axis=1) / self.linked.sum(axis=0)).transpose(1, 2, 0)

    @property
    def between_outcomes(self) -> np.ndarray:
        """[source, target]: the mean weight over all pairs of hours in reach."""
        return self.weights.sum(axis=(1, 3)) / self.linked.sum()


class Borrowed(NamedTuple):
    """What one outcome took from the built-in model. `recipes.builtin.outcomes.MEANINGS` describes the scores."""

    weight: dict[str, float]  # how far one standard deviation of each score moves the outcome's, before calibration
    chance: dict[str, float]  # that the outcome is, or is like, each score; the rest is that it is like none
    named: float  # the chance that it is the very outcome that its name suggests
