"""From a method's score to a risk or a value. At each hour, a risk's logit is linear in the score."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import OutcomeKind
from icucast.cohort.splits import independent_weights, patient_index
from icucast.stats.newton import Newton
from icucast.stats.numeric import LabelScale, LastValue, Widths, doubts
from icucast.stored import stored

# Prior standard deviations about leaving the score as it is. They steady a fit on few labels.
SLOPE_SPREAD = 0.25
INTERCEPT_SPREAD = 2.0
DRIFT_SPREAD = 0.25  # for each standard deviation of the log time
BEND_SPREAD = 0.25  # at each of the hours below
BEND_HOURS = (0, 12, 24, 48, 72, 120)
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
    bends: tuple[tuple[float, float, float], ...] = ()  # an hour, and what the slope and the intercept gain there
    # The rest is for a numeric outcome. The line and its errors are on the fitting scale.
    scale: LabelScale = LabelScale()
    last_value: LastValue = LastValue()
    widths: Widths | None = None

    @classmethod
    def standard(cls, cohort: Cohort, outcome: int) -> Self:
        """The map to the labels from the scores that a method is to fit. A risk's score is simply its logit."""
        line = cls(cohort.outcomes[outcome].kind)
        if cohort.outcomes[outcome].binary:
            return line
        known = cohort.subset(~np.isnan(cohort.examples.labels[:, outcome]))
        scale = LabelScale.of(known, outcome)
        line = replace(line, scale=scale, last_value=LastValue.best(known, outcome, scale, if_strong=True))
        mean, spread = line.kind.standardisation(line.targets(known, outcome))
        return replace(line, slope=spread, intercept=mean)

    def targets(self, cohort: Cohort, outcome: int) -> np.ndarray:
        """[example]: the labels as a method is to fit them, given their `standard` map."""
        labels = self.scale.forward(cohort.examples.labels[:, outcome].astype(np.float64))
        return (labels - self.last_value.part(self.last_value.values(cohort)) - self.intercept) / self.slope

    @classmethod
    def fit(
        cls, score: np.ndarray, labels: np.ndarray, weight: np.ndarray, kind: OutcomeKind, hours: Any = 0.0
    ) -> Self:
        """Fit to held-out scores. `weight` adds up to the number of independent labels.

        Where `hours` vary, the line drifts and bends with them: one model of all hours is seldom equally bold at each.
        """
        if not len(score):
            return cls(kind, below=np.nan, above=np.nan)
        centre = np.average(score, weights=weight)
        time = np.broadcast_to(_log_time(hours), score.shape)
        middle = np.average(time, weights=weight)
        spread = max(time.std(), 0.1)
        late = (time - middle) / spread if np.ptp(time) else np.zeros(len(score))
        hours_bent, near = _bend_shares(time)
        precision = near * (weight * kind.curvature(score) + 1e-30)[:, None]
        pivots = score @ precision / precision.sum(axis=0)  # about these, a bend's slope leaves the mean risk alone
        straight = [score - centre, np.ones(len(score)), (score - centre) * late, late]
        design = np.column_stack([*straight, near * (score[:, None] - pivots), near])
        newton = Newton(design, labels, weight, kind, offset=score, intercept=False)
        _converge(newton)

        steeper, higher, slope_drift, level_drift = newton.coefficients[:4]
        slopes, levels = np.split(newton.coefficients[4:], 2)
        bends = tuple(zip(hours_bent.tolist(), slopes.tolist(), (levels - slopes * pivots).tolist(), strict=True))
        slope = float(max(1 + steeper, MIN_SLOPE))
        drift = (float(slope_drift / spread), float((level_drift - slope_drift * centre) / spread))
        line = cls(kind, slope, float(centre + higher - slope * centre), drift=drift, middle=float(middle), bends=bends)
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
        """The line whose results are `spread` times this one's, plus `mean`."""
        last_value = self.last_value
        return replace(
            self,
            slope=self.slope * spread,
            intercept=mean + self.intercept * spread,
            below=self.below * spread,
            above=self.above * spread,
            drift=(self.drift[0] * spread, self.drift[1] * spread),
            bends=tuple((hour, slope * spread, intercept * spread) for hour, slope, intercept in self.bends),
            last_value=replace(last_value, slope=last_value.slope * spread, intercept=last_value.intercept * spread),
        )

    def with_widths(self, held: Cohort, outcome: int, calibrated: np.ndarray, weight: np.ndarray) -> Self:
        """Fit a numeric outcome's intervals to held-out examples and their calibrated scores.

        They are conformal: each error is divided by the size expected of it, and the quantiles of those bound them.
        """
        if not len(calibrated):
            return self
        labels = held.examples.labels[:, outcome].astype(np.float64)
        weight = independent_weights(labels, weight, patient_index(held)[1], self.kind)
        errors = self.scale.forward(labels) - calibrated
        signs = doubts(calibrated, self.last_value.values(held), held.examples.time)
        widths = Widths.fit(signs, errors, weight)
        below, above = self.kind.error_bounds(errors / widths(signs), weight)
        return replace(self, widths=widths, below=below, above=above)

    def at(self, hours: Any) -> Self:
        """The line at an hour since admission. Given many hours, its slope and intercept are arrays."""
        late = _log_time(hours) - self.middle
        slope = self.slope + self.drift[0] * late
        intercept = self.intercept + self.drift[1] * late
        if self.bends:
            hours_bent, slopes, intercepts = np.transpose(self.bends)
            slope = slope + np.interp(_log_time(hours), _log_time(hours_bent), slopes)
            intercept = intercept + np.interp(_log_time(hours), _log_time(hours_bent), intercepts)
        return replace(self, slope=np.maximum(slope, self.slope / 10), intercept=intercept, drift=(0.0, 0.0), bends=())

    def linear(self, score: np.ndarray) -> np.ndarray:
        """The logit of the risk, or what a value's fitting scale gets from the method."""
        return self.slope * score + self.intercept

    def calibrated(self, score: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The logit of the risk, or the whole value on its fitting scale. `last` is from `last_value.values`."""
        return self.linear(score) + self.last_value.part(last)

    def __call__(self, score: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
        """The prediction and the ends of its 90% interval, from a line without a last value or widths."""
        return self.prediction(self.linear(score), variance)

    def prediction(self, calibrated: np.ndarray, variance: np.ndarray, width: Any = 1.0) -> tuple[np.ndarray, ...]:
        """The same from a calibrated score and its `width`. `variance` is still that of the method's score."""
        errors = (self.below * width, self.above * width)
        low, high = self.kind.interval(calibrated, self.slope * np.sqrt(variance), errors)
        return tuple(map(self.scale.inverse, (self.kind.prediction(calibrated), low, high)))

    def width(self, calibrated: np.ndarray, last: np.ndarray, hours: np.ndarray) -> Any:
        return 1.0 if self.widths is None else self.widths(doubts(calibrated, last, hours))


def _bend_shares(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hours at which the line may bend, and [example, bend] the share of each in these log times."""
    hours = np.array(BEND_HOURS, float)
    shares = np.column_stack([np.interp(time, _log_time(hours), own) for own in np.eye(len(hours))])
    reached = shares.any(axis=0) & (np.ptp(time) > 0)
    return hours[reached], shares[:, reached]


def _converge(newton: Newton) -> None:
    """The slope's prior has heavy tails: it widens as the labels pull the slope far from 1."""
    variances = np.full(len(newton.coefficients), BEND_SPREAD**2)
    variances[:4] = np.array([SLOPE_SPREAD, INTERCEPT_SPREAD, DRIFT_SPREAD, DRIFT_SPREAD]) ** 2
    for _ in range(WIDENING_STEPS):
        newton.step(variances)
        variances[0] = max(SLOPE_SPREAD**2, newton.coefficients[0] ** 2 / 2)
    newton.converge(variances)


def _log_time(hours: Any) -> Any:
    """Nearly linear over the first day, so that the first hour does not weigh as much as the rest."""
    return np.log1p(hours / 24)
