"""A Bayesian linear readout that learns how much each group of columns matters.

The weights of group g have the prior N(0, v_g / size_g). The log variances have a Gaussian prior of their
own about a common level, and are set by the Laplace approximation to the marginal likelihood. This is
AutoSelect's question, which forecasts help the outcome, asked in the readout, where few labels can answer it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, eigh, lapack
from scipy.special import expit, logit

from icucast.stored import stored

RANK = 96  # directions of the posterior that are kept for intervals; the others keep their prior variance
MOST_STEPS = 18
STALE = 0.15  # how far the logits may move, in root mean square, before the curvature is taken anew


@stored
@dataclass(frozen=True)
class Readout:
    weight: np.ndarray  # [column]
    intercept: float
    prior: np.ndarray  # [column] the weights' prior variances
    learned: np.ndarray  # [column, direction]: their posterior covariance is diag(prior) - learned @ learned.T
    centre: np.ndarray  # [column] where the score is best known...
    floor: float  # ...and its variance there

    def score(self, columns: np.ndarray) -> np.ndarray:
        return columns @ self.weight + self.intercept

    def variance(self, columns: np.ndarray) -> np.ndarray:
        offset = columns - self.centre
        return self.floor + np.maximum(offset**2 @ self.prior - ((offset @ self.learned) ** 2).sum(axis=1), 0)


class Prior(NamedTuple):
    group: np.ndarray  # [column]
    variance: np.ndarray  # [group] before seeing labels
    freedom: float  # how far a group's log variance may stray; 0 fixes them all


def fit_readout(
    columns: np.ndarray, labels: np.ndarray, weight: np.ndarray, binary: bool, prior: Prior, intervals: bool = True
) -> Readout:
    """Alternates Newton steps on the weights and on the groups' log variances."""
    groups = len(prior.variance)
    size = np.maximum(np.bincount(prior.group, minlength=groups), 1)
    mean = np.average(labels, weights=weight)
    intercept = float(logit(np.clip(mean, 1e-6, 1 - 1e-6)) if binary else mean)
    weights, score = np.zeros(columns.shape[1]), np.full(len(labels), intercept)
    stray, learning, noise = np.zeros(groups), prior.freedom > 0, 1.0 if binary else 0.5
    curvature = _Curvature(columns, weight, score, binary)
    for number in range(MOST_STEPS):
        variances = (prior.variance * np.exp(stray) / size)[prior.group]
        errors = weight * (labels - (expit(score) if binary else score))
        move, shift, determined = curvature.newton(columns, errors, weights, variances / noise, learning)
        change = columns @ move.astype(np.float32) + np.float64(shift)
        stride = _stride(score, change, weights, move, labels, weight, variances) if binary else 1
        weights, intercept, score = weights + stride * move, intercept + stride * shift, score + stride * change
        if not binary:
            spare = max(weight.sum() - determined.sum() - 1, weight.sum() / 10)
            noise = max(weight @ (labels - score) ** 2 / spare, 1e-3)
        if learning and stride == 1:
            used, found = (np.bincount(prior.group, part, groups) for part in (determined, weights**2 / variances))
            step = _stray_step(stray, used, found, prior.freedom)
            stray, learning = stray + step, np.abs(step).max() > 0.15 and number < MOST_STEPS - 4
        elif not learning and curvature.distance(change) < 0.005:
            break
        if binary and (stride < 1 or curvature.distance(score - curvature.score) > STALE):
            curvature = _Curvature(columns, weight, score, binary)
    if binary and intervals:
        curvature = _Curvature(columns, weight, score, binary)
    learned = curvature.learned(variances / noise) * noise**0.5 if intervals else np.zeros((len(weights), 0))
    single, floor = np.float32, float(noise / curvature.total)
    return Readout(
        weights.astype(single), intercept, variances.astype(single), learned.astype(single), curvature.centre, floor
    )


class _Curvature:
    """The likelihood's Hessian at one score. It is the costly part, so it serves until the score has moved on.

    Centring on the precision-weighted mean integrates out the intercept, which has a flat prior. The algebra
    is done in whichever space is smaller: of the rows or of the columns.
    """

    def __init__(self, columns: np.ndarray, weight: np.ndarray, score: np.ndarray, binary: bool) -> None:
        precision = weight * np.maximum(expit(score) * expit(-score), 1e-4) if binary else weight
        self.score, self.total, self.share = score, precision.sum(), precision / precision.sum()
        self.centre = self.share.astype(np.float32) @ columns
        self.wide = columns.shape[0] < columns.shape[1]
        rows = columns - self.centre
        rows *= np.sqrt(precision, dtype=np.float32)[:, None]
        self._root_or_hessian = rows if self.wide else rows.T @ rows

    def distance(self, change: np.ndarray) -> float:
        return float(np.sqrt(self.share @ change**2))

    def newton(
        self, columns: np.ndarray, errors: np.ndarray, weights: np.ndarray, variances: np.ndarray, counting: bool
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """The step of the weights and of the intercept and, if `counting`, how far the labels determine each
        weight, from 0 to 1."""
        rows, gram = self._whitened(variances)
        gram = gram.astype(np.float64)
        gram[np.diag_indices_from(gram)] += 1 + 1e-6 * gram.diagonal()  # single precision rounded the product
        root = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        slope = errors.astype(np.float32) @ columns - errors.sum() * self.centre - weights / variances
        slope *= np.sqrt(variances)
        if self.wide:
            step = slope - cho_solve((root, True), rows @ slope, check_finite=False) @ rows
        else:
            step = cho_solve((root, True), slope, check_finite=False)
        determined = np.zeros(len(step))
        if counting:
            inverse = lapack.strtri(root, lower=1)[0]
            parts = inverse @ rows if self.wide else inverse
            determined = np.einsum("rc,rc->c", parts, parts)
            determined = determined if self.wide else 1 - determined
        step *= np.sqrt(variances)
        return step, float(errors.sum() / self.total - self.centre @ step), determined

    def learned(self, variances: np.ndarray) -> np.ndarray:
        """The directions that the labels narrowed most. Fewer are kept than there were rows, so that no
        patient's row can be rebuilt from them."""
        rows, gram = self._whitened(variances)
        rank = max(min(RANK, len(self.score) // 2, len(gram)), 1)
        strength, directions = eigh(gram, subset_by_index=(len(gram) - rank, len(gram) - 1), check_finite=False)
        strength = np.maximum(strength, 0)
        scaled = rows.T @ directions if self.wide else directions * np.sqrt(strength)
        return scaled / np.sqrt(1 + strength) * np.sqrt(variances)[:, None]

    def _whitened(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In units where the prior is 1: the rows (if `wide`), and the smaller of their two Gram matrices."""
        spread = np.sqrt(variances, dtype=np.float32)
        scaled = self._root_or_hessian * spread
        return scaled, scaled @ scaled.T if self.wide else scaled * spread[:, None]


def _stride(
    score: np.ndarray,
    change: np.ndarray,
    weights: np.ndarray,
    move: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    variances: np.ndarray,
) -> float:
    """How much of a Newton step to take: with a rare outcome the whole of it can overshoot."""

    def cost(stride: float) -> float:
        moved = score + stride * change
        return weight @ (np.logaddexp(0, moved) - labels * moved) + (weights + stride * move) ** 2 @ (0.5 / variances)

    return min((1, 0.5, 0.25, 0.1), key=cost)


def _stray_step(stray: np.ndarray, used: np.ndarray, found: np.ndarray, freedom: float) -> np.ndarray:
    """One damped Newton step. The evidence's slope in a log variance is (found - used) / 2 (MacKay 1992).
    The strays' prior is N(0, freedom^2) each, plus a shared N(0, 1) level."""
    pull = np.linalg.inv(freedom**2 * np.eye(len(stray)) + 1)
    step = np.linalg.solve(np.diag(np.maximum(found, used) / 2) + pull, (found - used) / 2 - pull @ stray)
    return np.clip(step, -1.5, 1.5)
