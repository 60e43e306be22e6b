"""A Bayesian linear readout that learns how much each group of columns matters.

The weights of group g have the prior N(0, v_g / size_g). The log variances have a Gaussian prior of their
own about a common level, and are set by the Laplace approximation to the marginal likelihood. This is
AutoSelect's question, which forecasts help the outcome, asked in the readout, where few labels can answer it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icucast.cohort.kinds import OutcomeKind
from icucast.stats.newton import Newton
from icucast.stored import stored

RANK = 96  # directions of the posterior that are kept for intervals; the others keep their prior variance
MAX_STEPS = 18
SETTLING_STEPS = 4  # the last ones, in which the variances stay fixed
STALE = 0.15  # how far the logits may move, in root mean square, before the Hessian is taken again


@stored("readout")
@dataclass(frozen=True)
class Readout:
    weight: np.ndarray  # [column]
    intercept: float
    prior: np.ndarray  # [column] the weights' prior variances
    learned: np.ndarray  # [column, direction]: their posterior covariance is diag(prior) - learned @ learned.T
    centre: np.ndarray  # [column] the point at which the score is best known
    floor: float  # the score's variance at that point

    def score(self, columns: np.ndarray) -> np.ndarray:
        return columns @ self.weight + self.intercept

    def variance(self, columns: np.ndarray) -> np.ndarray:
        offset = columns - self.centre
        return self.floor + np.maximum(offset**2 @ self.prior - ((offset @ self.learned) ** 2).sum(axis=1), 0)


class Prior(NamedTuple):
    group: np.ndarray  # [column]
    variance: np.ndarray  # [group] before seeing labels
    freedom: float  # the standard deviation of a group's log variance; 0 fixes them all

    def with_group(self, columns: int, variance: float) -> "Prior":
        """With one more group, of that many more columns."""
        group = np.append(self.group, [len(self.variance)] * columns)
        return Prior(group, np.append(self.variance, variance), self.freedom)


def fit_readout(
    columns: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    kind: OutcomeKind,
    prior: Prior,
    intervals: bool = True,
    offset: np.ndarray | float = 0.0,
) -> Readout:
    """Alternate Newton steps on the weights and on the groups' log variances. The readout adds to `offset`."""
    groups = len(prior.variance)
    size = np.maximum(np.bincount(prior.group, minlength=groups), 1)
    fit = Newton(columns.astype(np.float32, copy=False), labels, weight, kind, offset, stale=STALE)
    log_offsets = np.zeros(groups)
    noise = 0.5 if kind.least_squares else 1.0
    learning = prior.freedom > 0
    for number in range(MAX_STEPS):
        variances = (prior.variance * np.exp(log_offsets) / size)[prior.group]
        step = fit.step(variances / noise, counting=learning)
        if kind.least_squares:
            degrees_of_freedom = max(weight.sum() - step.determined.sum() - 1, weight.sum() / 10)
            noise = max(weight @ (labels - fit.score) ** 2 / degrees_of_freedom, 1e-3)
        if learning and step.size == 1:
            determined = np.bincount(prior.group, step.determined, groups)
            squares = np.bincount(prior.group, fit.coefficients**2 / variances, groups)
            change = _log_variance_step(log_offsets, determined, squares, prior.freedom)
            log_offsets += change
            learning = np.abs(change).max() > 0.15 and number < MAX_STEPS - SETTLING_STEPS
        elif not learning and step.distance < 0.005:
            break

    learned = np.zeros((columns.shape[1], 0))
    if intervals:
        fit.refresh()
        rank = max(min(RANK, len(labels) // 2), 1)  # fewer than the rows, so that no patient's row can be rebuilt
        learned = fit.hessian.narrowed(variances / noise, rank) * noise**0.5
    return Readout(
        weight=fit.coefficients.astype(np.float32),
        intercept=fit.intercept,
        prior=variances.astype(np.float32),
        learned=learned.astype(np.float32),
        centre=fit.hessian.centre,
        floor=float(noise / fit.hessian.total),
    )


def _log_variance_step(offsets: np.ndarray, determined: np.ndarray, squares: np.ndarray, freedom: float) -> np.ndarray:
    """One damped step. The evidence's slope in a log variance is (squares - determined) / 2 (MacKay 1992).

    The offsets' prior is N(0, freedom^2) each, plus a shared N(0, 1) level.
    """
    precision = np.linalg.inv(freedom**2 * np.eye(len(offsets)) + 1)
    curvature = np.diag(np.maximum(squares, determined) / 2) + precision
    slope = (squares - determined) / 2 - precision @ offsets
    return np.clip(np.linalg.solve(curvature, slope), -1.5, 1.5)
