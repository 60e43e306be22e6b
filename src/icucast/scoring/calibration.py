"""From a method's score to a risk or a value: at each hour linear in the score, so that ranks are kept."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit

from icucast.cohort.splits import independent_weights
from icucast.stored import stored

Z_90 = 1.6448536269514722
SLOPE_DOUBT = 0.25  # the prior's standard deviation about a slope of 1, which steadies a fit on few labels
DRIFT_DOUBT = 0.25  # likewise about no change, for each standard deviation of the log time


@stored
@dataclass(frozen=True)
class Calibration:
    binary: bool
    slope: float = 1.0
    intercept: float = 0.0
    below: float = 0.0  # a numeric outcome's 5th and 95th percentile of held-out errors
    above: float = 0.0
    drift: tuple[float, float] = (0.0, 0.0)  # of the slope and the intercept, by `_log_time` past `middle`
    middle: float = 0.0

    @classmethod
    def fit(cls, score: np.ndarray, labels: np.ndarray, weight: np.ndarray, binary: bool, hours: Any = 0.0) -> Self:
        """From held-out scores. `weight` adds up to the number of independent labels.

        Where `hours` vary the line drifts with them: one model of all hours is seldom equally bold at each.
        """
        if not len(score):
            return cls(binary, below=np.nan, above=np.nan)
        centre = np.average(score, weights=weight)
        time = np.broadcast_to(_log_time(hours), score.shape)
        middle, spread = np.average(time, weights=weight), max(time.std(), 0.1)
        late = (time - middle) / spread * (np.ptp(time) > 0)
        design = np.column_stack([score - centre, np.ones(len(score)), (score - centre) * late, late])
        expected = np.array([1.0, centre, 0, 0])
        firmness = np.array([SLOPE_DOUBT**-2, 0.25, DRIFT_DOUBT**-2, DRIFT_DOUBT**-2])
        line = expected.copy()
        for _ in range(50):
            fitted = expit(design @ line) if binary else design @ line
            curvature = fitted * (1 - fitted) if binary else 1.0
            slope = design.T @ (weight * (fitted - labels)) + firmness * (line - expected)
            move = np.linalg.solve((design.T * weight * curvature) @ design + np.diag(firmness), slope)
            line -= move / max(np.abs(move).max(), 1)
            if np.abs(move).max() < 1e-9:
                break
        slope = max(line[0], 0.01)  # a score that tells nothing gives a flat risk, never a reversed one
        drift = (float(line[2] / spread), float((line[3] - line[2] * centre) / spread))
        fit = cls(binary, float(slope), float(line[1] - slope * centre), drift=drift, middle=float(middle))
        if binary:
            return fit
        tail = max(0.05 - 0.95 / weight.sum(), 0)  # the conformal allowance for few held-out errors
        errors = labels - fit.at(hours).linear(score)
        below, above = np.quantile(errors, [tail, 1 - tail], weights=weight, method="inverted_cdf")
        return replace(fit, below=float(below), above=float(above))

    @classmethod
    def of_sample(
        cls,
        score: np.ndarray,
        labels: np.ndarray,
        weight: np.ndarray,
        patient: np.ndarray,
        binary: bool,
        usual: np.ndarray,
        hours: Any = 0.0,
    ) -> Self:
        """As `fit`, from sampling weights, of which `usual` are the `class_weights`."""
        if len(score):
            weight = independent_weights(labels, weight / np.where(labels == 1, usual[1], usual[0]), patient, binary)
        line = cls.fit(score, labels, weight, binary, hours)
        return replace(line, intercept=line.intercept + float(np.log(usual[1] / usual[0])))

    def rescaled(self, mean: float, spread: float) -> Self:
        """For labels that were standardised: the same line in their own unit."""
        return type(self)(
            self.binary,
            self.slope * spread,
            mean + self.intercept * spread,
            self.below * spread,
            self.above * spread,
            (self.drift[0] * spread, self.drift[1] * spread),
            self.middle,
        )

    def at(self, hours: Any) -> Self:
        """The line at an hour since admission or, with arrays for its slope and intercept, at each of many."""
        late = _log_time(hours) - self.middle
        slope = np.maximum(self.slope + self.drift[0] * late, self.slope / 10)
        return replace(self, slope=slope, intercept=self.intercept + self.drift[1] * late, drift=(0.0, 0.0))

    def linear(self, score: np.ndarray) -> np.ndarray:
        """The logit of the risk, or the value."""
        return self.slope * score + self.intercept

    def __call__(self, score: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prediction, and the low and high ends of its 90% interval."""
        middle = self.linear(score)
        if not self.binary:
            return middle, middle + min(self.below, 0), middle + max(self.above, 0)
        reach = Z_90 * self.slope * np.sqrt(variance)
        return expit(middle), expit(middle - reach), expit(middle + reach)


def _log_time(hours: Any) -> Any:
    """Nearly linear over the first day, so that the first hour does not weigh as much as the rest."""
    return np.log1p(hours / 24)
