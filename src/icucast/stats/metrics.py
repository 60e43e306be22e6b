"""Weighted metrics as single numbers. `scored.py` gives the same with intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from icucast.cohort.kinds import BINARY
from icucast.stats.newton import Newton

Ranking = Callable[[np.ndarray, np.ndarray], np.ndarray]
_FLAT_PRIOR = 1e12  # a variance


def auroc(labels: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The chance that a positive outscores a negative, a tie counting half. NaN with one class."""
    return _ranking(concordance, labels, scores, weight)


def auprc(labels: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Average precision, without interpolation. NaN with one class."""
    return _ranking(average_precision, labels, scores, weight)


def ranks(scores: np.ndarray) -> np.ndarray:
    """Each score's place among the distinct scores, from 0 for the highest."""
    return np.unique(-scores, return_inverse=True)[1]


def by_rank(labels: np.ndarray, rank: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the positives and of the negatives at each rank."""
    return np.bincount(rank, weight * labels), np.bincount(rank, weight * (1 - labels))


def concordance(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """AUROC from the weights at each [..., rank]."""
    above = positive.cumsum(axis=-1)
    return ratio((negative * (above - positive / 2)).sum(axis=-1), above[..., -1] * negative.sum(axis=-1))


def average_precision(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """AUPRC from the weights at each [..., rank]."""
    found, mistaken = positive.cumsum(axis=-1), negative.cumsum(axis=-1)
    precision = found / np.maximum(found + mistaken, np.finfo(float).tiny)
    return ratio((positive * precision).sum(axis=-1), found[..., -1] * (mistaken[..., -1] > 0))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where `below` is 0."""
    return above / np.where(below > 0, below, np.nan)


def logistic_fit(design: np.ndarray, offset: Any, labels: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Unpenalised coefficients, and how far each [example, coefficient] moves them per unit of its weight.

    Both are NaN where the likelihood has no maximum: one class, a constant score, or perfect separation.
    """
    if len(labels) > design.shape[1]:
        fit = Newton(design, labels, weight / weight.mean(), BINARY, offset, intercept=False)
        converged = fit.converge(np.full(design.shape[1], _FLAT_PRIOR))
        hessian = (design.T * (weight * BINARY.curvature(fit.score))) @ design
        if converged and np.linalg.eigvalsh(hessian)[0] > 1e-10 * weight.sum():
            residuals = labels - BINARY.prediction(fit.score)
            return fit.coefficients, residuals[:, None] * (design @ np.linalg.inv(hessian))
    return np.full(design.shape[1], np.nan), design * np.nan


def _ranking(metric: Ranking, labels: np.ndarray, scores: np.ndarray, weight: np.ndarray | None) -> float:
    if not len(labels) or np.isnan(scores).any():
        return float("nan")
    weight = np.ones(len(labels)) if weight is None else weight.astype(np.float64)
    return float(metric(*by_rank(labels, ranks(scores), weight)))
