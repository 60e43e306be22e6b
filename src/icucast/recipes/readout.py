"""A Bayesian linear readout that learns how much each group of columns matters.

The weights of group g have the prior N(0, v_g / size_g). The log variances have a Gaussian prior of their
own about a common level, and are set by the Laplace approximation to the marginal likelihood. This is
AutoSelect's question, which forecasts help the outcome, asked in the readout, where few labels can answer it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, eigh, lapack, solve_triangular
from scipy.special import expit, logit

from icucast.stored import stored

RANK = 96  # directions of the posterior that are kept for intervals; the others keep their prior variance
MOST_STEPS = 16


@stored
@dataclass(frozen=True)
class Readout:
    weight: np.ndarray  # [column]
    intercept: float
    prior: np.ndarray  # [column] the weights' prior variances
    learned: (
        np.ndarray
    )  # [column, direction]: their posterior covariance is diag(prior) - learned @ learned.T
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
    columns: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    binary: bool,
    prior: Prior,
    intervals: bool = True,
) -> Readout:
    """Alternates Newton steps on the weights and on the groups' log variances."""
    groups = len(prior.variance)
    size = np.maximum(np.bincount(prior.group, minlength=groups), 1)
    stray, noise = np.zeros(groups), 0.5
    mean = np.average(labels, weights=weight)
    line = np.append(np.zeros(columns.shape[1]), logit(np.clip(mean, 1e-6, 1 - 1e-6)) if binary else mean)
    score, learning = np.full(len(labels), line[-1]), prior.freedom > 0
    for number in range(MOST_STEPS):
        variances = (prior.variance * np.exp(stray) / size)[prior.group]
        fitted = expit(score) if binary else score
        curvature = np.maximum(fitted * (1 - fitted), 1e-4) if binary else np.ones(len(score))
        precision = weight * curvature / (1 if binary else noise)
        target = score + (labels - fitted) / curvature
        # Centring on the precision-weighted mean integrates out the intercept, which has a flat prior.
        share = precision / precision.sum()
        centre = share.astype(np.float32) @ columns
        whitened = columns - centre
        whitened *= np.sqrt(precision, dtype=np.float32)[:, None]
        whitened *= np.sqrt(variances, dtype=np.float32)
        unit, determined = _ridge(whitened, (target - share @ target) * np.sqrt(precision), learning)
        coefficients = unit * np.sqrt(variances)
        move = np.append(coefficients, share @ target - centre @ coefficients) - line
        change = columns @ move[:-1].astype(np.float32) + move[-1]
        stride = _stride(score, change, line[:-1], move[:-1], labels, weight, variances) if binary else 1
        line, score = line + stride * move, score + stride * change
        if not binary:
            spare = max(weight.sum() - determined.sum() - 1, weight.sum() / 10)
            noise = max(weight @ (labels - score) ** 2 / spare, 1e-3)
        if learning and stride == 1:
            used, found = (np.bincount(prior.group, part, groups) for part in (determined, unit**2))
            step = _stray_step(stray, used, found, prior.freedom)
            stray, learning = stray + step, np.abs(step).max() > 0.15 and number < MOST_STEPS - 4
        elif not learning and share @ change**2 < 1e-3:
            break
    learned = _learned(whitened, variances) if intervals else np.zeros((len(variances), 0), np.float32)
    weights, floor = line[:-1].astype(np.float32), float(1 / precision.sum())
    return Readout(weights, float(line[-1]), variances.astype(np.float32), learned, centre, floor)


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
        return weight @ (np.logaddexp(0, moved) - labels * moved) + (weights + stride * move) ** 2 @ (
            0.5 / variances
        )

    return min((1, 0.5, 0.25, 0.1), key=cost)


def _stray_step(stray: np.ndarray, used: np.ndarray, found: np.ndarray, freedom: float) -> np.ndarray:
    """One damped Newton step. The evidence's slope in a log variance is (found - used) / 2 (MacKay 1992).
    The strays' prior is N(0, freedom^2) each, plus a shared N(0, 1) level."""
    pull = np.linalg.inv(freedom**2 * np.eye(len(stray)) + 1)
    step = np.linalg.solve(np.diag(np.maximum(found, used) / 2) + pull, (found - used) / 2 - pull @ stray)
    return np.clip(step, -1.5, 1.5)


def _ridge(design: np.ndarray, target: np.ndarray, counting: bool) -> tuple[np.ndarray, np.ndarray]:
    """Weights under a unit prior and, if `counting`, how far the data determine each, from 0 to 1.

    Works in whichever space is smaller: of the rows or of the columns.
    """
    wide = design.shape[0] < design.shape[1]
    gram = (design @ design.T if wide else design.T @ design).astype(np.float64)
    gram[np.diag_indices_from(gram)] += 1 + 1e-6 * gram.diagonal()  # single precision rounds the product
    root, target = cholesky(gram, lower=True, overwrite_a=True, check_finite=False), target.astype(np.float32)
    if wide:
        weights = cho_solve((root, True), target, check_finite=False).astype(np.float32) @ design
    else:
        weights = cho_solve((root, True), target @ design, check_finite=False)
    if not counting:
        return weights, np.zeros(len(weights))
    if wide:
        solved = solve_triangular(root.astype(np.float32), design, lower=True, check_finite=False)
        return weights, np.einsum("rc,rc->c", solved, solved)
    return weights, 1 - (lapack.dtrtri(root, lower=1)[0] ** 2).sum(axis=0)


def _learned(whitened: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The directions that the labels narrowed most. Fewer are kept than there were rows, so that no
    patient's row can be rebuilt from them."""
    wide = whitened.shape[0] < whitened.shape[1]
    gram = whitened @ whitened.T if wide else whitened.T @ whitened
    rank = max(min(RANK, len(whitened) // 2, len(gram)), 1)
    strength, directions = eigh(gram, subset_by_index=(len(gram) - rank, len(gram) - 1), check_finite=False)
    strength = np.maximum(strength, 0)
    scaled = whitened.T @ directions if wide else directions * np.sqrt(strength)
    return (scaled / np.sqrt(1 + strength) * np.sqrt(variances)[:, None]).astype(np.float32)
