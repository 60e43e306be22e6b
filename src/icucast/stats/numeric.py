"""What a numeric outcome adds to a method: a fitting scale, a last value passed through, and intervals that vary.

A method sees ranks of its inputs, so by itself it cannot say "tomorrow's creatinine is about today's". It is
therefore given what the last value leaves unexplained.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, blocks
from icucast.cohort.kinds import NUMERIC
from icucast.cohort.scaling import at_hours, latest_hour
from icucast.cohort.splits import patient_index, subsample
from icucast.stats.newton import Newton
from icucast.stored import stored

MAX_SKEWNESS = 0.5  # of labels that are fitted as they are
SHIFTS = (0.001, 0.03, 0.1, 0.3, 1, 3)  # added before the logarithm, as shares of the mean label
MIN_PILE = 10  # patients at the lowest or the highest label, for it to be a limit
MIN_PILE_SHARE = 0.02  # the same as a share of the labels
SAMPLE = 5000  # examples on which a last value is chosen
MIN_MEASURED = 0.5  # of the examples, for a variable to be chosen
MIN_GAIN = 0.2  # of the mean error, for a last value to be passed through
MIN_EVIDENCE = 5  # its log likelihood ratio, beyond the logarithm of the number of variables tried
WIDTH_SPREAD = 0.25  # the prior on the log width, for each standard deviation of a sign of doubt


@stored("label-scale")
@dataclass(frozen=True)
class LabelScale:
    """The scale on which an outcome is fitted, and the range that its predictions keep to."""

    shift: float | None = None  # with one, the scale is log(label + shift)
    low: float = -np.inf
    high: float = np.inf

    @classmethod
    def of(cls, labelled: Cohort, outcome: int) -> Self:
        """Labels that are never negative have the limit 0. A value at which they pile up is a limit too."""
        labels = labelled.examples.labels[:, outcome].astype(np.float64)
        patient = patient_index(labelled)[1]

        def piled(value: float) -> bool:
            equal = labels == value
            return equal.mean() >= MIN_PILE_SHARE and len(np.unique(patient[equal])) >= MIN_PILE

        lowest = float(labels.min())
        highest = float(labels.max())
        floor = 0.0 if lowest >= 0 else -np.inf
        scale = cls(low=lowest if piled(lowest) else floor, high=highest if piled(highest) else np.inf)
        if lowest < 0 or lowest == highest or _skewness(labels) <= MAX_SKEWNESS:
            return scale
        logarithms = [replace(scale, shift=share * float(labels.mean())) for share in SHIFTS]
        return min(logarithms, key=lambda one: abs(_skewness(one.forward(labels))))

    def admitting(self, labels: np.ndarray) -> Self:
        """The same scale without any limit that these labels pass."""
        low = self.low if labels.min() >= self.low else (0.0 if labels.min() >= 0 else -np.inf)
        return replace(self, low=low, high=self.high if labels.max() <= self.high else np.inf)

    def forward(self, values: np.ndarray) -> np.ndarray:
        return values if self.shift is None else np.log(np.maximum(values, 0) + self.shift)

    def inverse(self, scores: np.ndarray) -> np.ndarray:
        values = scores if self.shift is None else np.exp(scores) - self.shift
        return np.clip(values, self.low, self.high)

    def gradient(self, scores: np.ndarray) -> np.ndarray | float:
        """Of `inverse`, limits aside."""
        return 1.0 if self.shift is None else np.exp(scores)


@stored("last-value")
@dataclass(frozen=True)
class LastValue:
    """A line from one variable's last value to a label on its fitting scale. The default has no variable."""

    column: int | None = None  # among the channels, then the facts
    scale: LabelScale = LabelScale()  # of that variable
    slope: float = 0.0
    intercept: float = 0.0
    typical: float = 0.0  # the median label, from which the line is measured

    @classmethod
    def best(cls, cohort: Cohort, outcome: int, scale: LabelScale, if_strong: bool = False) -> Self:
        """The last value with the least mean error, as it is or through a least-squares line.

        With `if_strong` there is none unless it takes away much of the error, and more than chance would.
        """
        own = cohort.with_outcomes([outcome])
        example, weight = subsample(own, SAMPLE, 0)
        own = own.subset(example)
        labels = own.examples.labels[:, 0].astype(np.float64)
        targets = scale.forward(labels)
        values = _last_in_cohort(own, list(range(len(own.channels) + len(own.facts))))
        none = cls(typical=float(np.quantile(targets, 0.5, weights=weight, method="inverted_cdf")))

        def error(line: Self) -> float:
            predicted = scale.inverse(line.typical + line.part(values[:, line.column or 0]))
            return float(weight @ np.abs(predicted - labels)) + 1e-30

        lines = [none]
        for column, value in enumerate(values.T):
            seen = ~np.isnan(value)
            if seen.mean() < MIN_MEASURED:
                continue
            lines.append(replace(none, column=column, scale=scale, slope=1.0, intercept=-none.typical))
            for its_scale in dict.fromkeys((LabelScale(), LabelScale(scale.shift))):
                line = _line(its_scale.forward(value[seen]), targets[seen] - none.typical, weight[seen])
                lines.append(cls(column, its_scale, *line, none.typical))
        best = min(lines, key=error)
        left = error(best) / error(none)
        evidence = -own.patient_count * np.log(left) - np.log(len(lines))
        return none if if_strong and (left > 1 - MIN_GAIN or evidence < MIN_EVIDENCE) else best

    def values(self, stays: Cohort | Hourly) -> np.ndarray:
        """[example]: the variable's last value, or NaN."""
        if self.column is None:
            return np.full(len(stays.examples if isinstance(stays, Cohort) else stays.example), np.nan)
        if isinstance(stays, Cohort):
            return _last_in_cohort(stays, [self.column])[:, 0]
        return _last_in_block(stays, [self.column])[:, 0]

    def part(self, values: np.ndarray) -> np.ndarray:
        """What these last values add to the typical label. One that was not measured adds nothing."""
        return np.where(np.isnan(values), 0, self.slope * self.scale.forward(values) + self.intercept)


@stored("widths")
@dataclass(frozen=True)
class Widths:
    """How much wider than usual an interval is. Its logarithm is linear in the `doubts`."""

    slopes: tuple[float, ...]
    centre: tuple[float, ...]
    low: tuple[float, ...]  # the doubts are held to those that were seen
    high: tuple[float, ...]

    @classmethod
    def fit(cls, doubts: np.ndarray, errors: np.ndarray, weight: np.ndarray) -> Self:
        centre = np.average(doubts, axis=0, weights=weight)
        spread = np.maximum(doubts.std(axis=0), 1e-9 * (1 + np.abs(centre)))
        sizes = np.abs(errors)
        log_sizes = np.log(sizes + sizes.mean() / 2 + 1e-30)  # an error that is 0 by luck should not count much
        newton = Newton((doubts - centre) / spread, log_sizes, weight / max(log_sizes.var(), 1e-6), NUMERIC)
        newton.step(np.full(len(centre), WIDTH_SPREAD**2))
        slopes = 1.5 * newton.coefficients / spread  # the term added to the sizes flattens the line by about this much
        return cls(*(tuple(part.tolist()) for part in (slopes, centre, doubts.min(axis=0), doubts.max(axis=0))))

    def __call__(self, doubts: np.ndarray) -> np.ndarray:
        return np.exp((np.clip(doubts, self.low, self.high) - self.centre) @ self.slopes)


def doubts(calibrated: np.ndarray, last: np.ndarray, hours: np.ndarray) -> np.ndarray:
    """[example, sign]: what the size of an error may depend on."""
    return np.column_stack([calibrated, np.isnan(last), np.log1p(hours / 24)])


def _last_in_cohort(cohort: Cohort, columns: list[int]) -> np.ndarray:
    """[example, column]: the last value of some of the channels and facts, or NaN."""
    found = np.empty((len(cohort.examples), len(columns)))
    for hourly in blocks(cohort):
        found[hourly.example] = _last_in_block(hourly, columns)
    return found


def _last_in_block(hourly: Hourly, columns: list[int]) -> np.ndarray:
    """`columns` must rise."""
    channels = hourly.values.shape[-1]
    values = hourly.values.take([column for column in columns if column < channels], axis=2)
    timed = at_hours(values, latest_hour(values))[hourly.last, hourly.series]
    static = hourly.facts[:, [column - channels for column in columns if column >= channels]]
    return np.concatenate([timed, static[hourly.series]], axis=1, dtype=np.float64)


def _skewness(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))


def _line(values: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The slope and the intercept, by least squares."""
    centre = np.average(values, weights=weight)
    moved = values - centre
    slope = (weight * moved) @ targets / (weight @ moved**2) if np.ptp(values) else 0.0
    return float(slope), float(np.average(targets, weights=weight) - slope * centre)
