"""Weighted metrics as single numbers. `scored.py` gives the same with intervals."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

Ranking = Callable[[np.ndarray, np.ndarray], np.ndarray]
_SUREST = 1e-7  # risks are kept this far from 0 and 1 where their logit is needed


def auroc(labels: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The chance that a positive outscores a negative, a tie counting half. NaN with one class."""
    return _ranking(concordance, labels, scores, weight)


def auprc(labels: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Average precision, without interpolation. NaN with one class."""
    return _ranking(average_precision, labels, scores, weight)


def brier(labels: np.ndarray, risks: np.ndarray, weight: np.ndarray | None = None) -> float:
    return float(np.average((risks - labels) ** 2, weights=weight))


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


def logits(risks: np.ndarray) -> np.ndarray:
    return logit(np.clip(risks, _SUREST, 1 - _SUREST))


def logistic_fit(
    design: np.ndarray, offset: np.ndarray | float, labels: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Unpenalised coefficients, and how far each [example, coefficient] moves them per unit of its weight.

    Both are NaN where the likelihood has no maximum: one class, a constant score, or perfect separation.
    """
    line = np.zeros(design.shape[1])
    for _ in range(60):
        fitted = expit(design @ line + offset)
        curvature = (design.T * (weight * fitted * (1 - fitted))) @ design
        if np.linalg.eigvalsh(curvature)[0] < 1e-10 * weight.sum():
            break
        inverse = np.linalg.inv(curvature)
        move = inverse @ ((weight * (labels - fitted)) @ design)
        line += move / max(np.abs(move).max(), 1)
        if np.abs(move).max() < 1e-7:
            return line, (labels - fitted)[:, None] * (design @ inverse)
    return line * np.nan, design * np.nan


def _ranking(metric: Ranking, labels: np.ndarray, scores: np.ndarray, weight: np.ndarray | None) -> float:
    if not len(labels) or np.isnan(scores).any():
        return float("nan")
    weight = np.ones(len(labels)) if weight is None else weight.astype(np.float64)
    return float(metric(*by_rank(labels, ranks(scores), weight)))
