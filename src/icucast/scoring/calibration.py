"""From a method's score to a risk or a value: linear in the score, so that ranks are kept."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from icucast.stored import stored

Z_90 = 1.6448536269514722
SLOPE_DOUBT = 0.25  # the prior's standard deviation about a slope of 1, which steadies a fit on few labels


@stored
@dataclass(frozen=True)
class Calibration:
    binary: bool
    slope: float = 1.0
    intercept: float = 0.0
    below: float = 0.0  # a numeric outcome's 5th and 95th percentile of held-out errors
    above: float = 0.0

    @classmethod
    def fit(cls, score: np.ndarray, labels: np.ndarray, weight: np.ndarray, binary: bool) -> Self:
        """From held-out scores. `weight` adds up to the number of independent labels."""
        if not len(score):
            return cls(binary, below=np.nan, above=np.nan)
        centre = np.average(score, weights=weight)
        design = np.column_stack([score - centre, np.ones(len(score))])
        expected, firmness = np.array([1.0, centre]), np.array([SLOPE_DOUBT**-2, 0.25])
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
        fit = cls(binary, float(slope), float(line[1] - slope * centre))
        if binary:
            return fit
        tail = max(0.05 - 0.95 / weight.sum(), 0)  # the conformal allowance for few held-out errors
        errors = labels - fit.linear(score)
        below, above = np.quantile(errors, [tail, 1 - tail], weights=weight, method="inverted_cdf")
        return replace(fit, below=float(below), above=float(above))

    def rescaled(self, mean: float, spread: float) -> Self:
        """For labels that were standardised: the same line in their own unit."""
        return type(self)(
            self.binary,
            self.slope * spread,
            mean + self.intercept * spread,
            self.below * spread,
            self.above * spread,
        )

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
