"""From a method's score to a risk or a value. At each hour the map is linear in the score, so ranks are kept."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icucast.cohort.kinds import OutcomeKind
from icucast.cohort.splits import independent_weights
from icucast.stats.newton import Newton
from icucast.stored import stored

# Prior standard deviations about leaving the score as it is. They steady a fit on few labels.
SLOPE_SPREAD = 0.25
INTERCEPT_SPREAD = 2.0
DRIFT_SPREAD = 0.25  # for each standard deviation of the log time
WIDENING_STEPS = 10
MIN_SLOPE = 0.01  # a score that tells nothing gives a flat risk, never a reversed one


@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    kind: OutcomeKind
    slope: float = 1.0
    intercept: float = 0.0
    below: float = 0.0  # `below` and `above` are the kind's `error_bounds`
    above: float = 0.0
    drift: tuple[float, float] = (0.0, 0.0)  # of the slope and the intercept, per unit of `_log_time`
    middle: float = 0.0  # the `_log_time` at which there is no drift

    @classmethod
    def fit(
        cls, score: np.ndarray, labels: np.ndarray, weight: np.ndarray, kind: OutcomeKind, hours: Any = 0.0
    ) -> Self:
        """Fit to held-out scores. `weight` adds up to the number of independent labels.

        Where `hours` vary, the line drifts with them: one model of all hours is seldom equally bold at each.
        """
        if not len(score):
            return cls(kind, below=np.nan, above=np.nan)
        centre = np.average(score, weights=weight)
        time = np.broadcast_to(_log_time(hours), score.shape)
        middle = np.average(time, weights=weight)
        spread = max(time.std(), 0.1)
        late = (time - middle) / spread if np.ptp(time) else np.zeros(len(score))
        design = np.column_stack([score - centre, np.ones(len(score)), (score - centre) * late, late])
        newton = Newton(design, labels, weight, kind, offset=score, intercept=False)
        _converge(newton)

        steeper, higher, slope_drift, level_drift = newton.coefficients
        slope = float(max(1 + steeper, MIN_SLOPE))
        drift = (float(slope_drift / spread), float((level_drift - slope_drift * centre) / spread))
        line = cls(kind, slope, float(centre + higher - slope * centre), drift=drift, middle=float(middle))
        below, above = kind.error_bounds(labels - line.at(hours).linear(score), weight)
        return replace(line, below=below, above=above)

    @classmethod
    def of_sample(
        cls,
        score: np.ndarray,
        labels: np.ndarray,
        weight: np.ndarray,
        patient: np.ndarray,
        kind: OutcomeKind,
        class_weights: np.ndarray,
        hours: Any = 0.0,
    ) -> Self:
        """As `fit`, from sampling weights. The line gives the risk in the population that the sample stands for."""
        if len(score):
            weight = independent_weights(labels, weight, patient, kind, class_weights)
        line = cls.fit(score, labels, weight, kind, hours)
        return replace(line, intercept=line.intercept + float(np.log(class_weights[1] / class_weights[0])))

    def rescaled(self, mean: float, spread: float) -> Self:
        """The same line in the labels' own unit, where it was fitted to standardised ones."""
        return replace(
            self,
            slope=self.slope * spread,
            intercept=mean + self.intercept * spread,
            below=self.below * spread,
            above=self.above * spread,
            drift=(self.drift[0] * spread, self.drift[1] * spread),
        )

    def at(self, hours: Any) -> Self:
        """The line at an hour since admission. Given many hours, its slope and intercept are arrays."""
        late = _log_time(hours) - self.middle
        slope = np.maximum(self.slope + self.drift[0] * late, self.slope / 10)
        return replace(self, slope=slope, intercept=self.intercept + self.drift[1] * late, drift=(0.0, 0.0))

    def linear(self, score: np.ndarray) -> np.ndarray:
        """The logit of the risk, or the value."""
        return self.slope * score + self.intercept

    def __call__(self, score: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prediction, and the low and high ends of its 90% interval."""
        return self.prediction(self.linear(score), variance)

    def prediction(self, calibrated: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same from a score that is calibrated already. `variance` is still that of the method's score."""
        low, high = self.kind.interval(calibrated, self.slope * np.sqrt(variance), (self.below, self.above))
        return self.kind.prediction(calibrated), low, high


def _converge(newton: Newton) -> None:
    """The slope's prior has heavy tails: it widens as the labels pull the slope far from 1."""
    variances = np.array([SLOPE_SPREAD, INTERCEPT_SPREAD, DRIFT_SPREAD, DRIFT_SPREAD]) ** 2
    for _ in range(WIDENING_STEPS):
        newton.step(variances)
        variances[0] = max(SLOPE_SPREAD**2, newton.coefficients[0] ** 2 / 2)
    newton.converge(variances)


def _log_time(hours: Any) -> Any:
    """Nearly linear over the first day, so that the first hour does not weigh as much as the rest."""
    return np.log1p(hours / 24)
