"""Curves and thresholds of one outcome. They lie on fixed grids, so no point is one patient's."""

from typing import Any

import numpy as np

from icucast.cohort.kinds import BINARY
from icucast.evidence.small_cells import MIN_PATIENTS, MIN_PATIENTS_FOR_VALUES
from icucast.stats import metrics
from icucast.stats.resampling import estimate
from icucast.stats.scored import Scored

GRID = np.linspace(0, 1, 101)  # of the false positive rate for ROC, and of sensitivity for precision
THRESHOLDS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.95])
MAX_THRESHOLDS = 7


def ranking_curves(scored: Scored) -> dict[str, np.ndarray]:
    """Sensitivity and precision along `GRID`, averaged over folds as their areas are."""
    curves = []
    for number in np.unique(scored.fold):
        own = scored.fold == number
        weights = metrics.by_rank(scored.labels[own], metrics.ranks(scored.prediction[own]), scored.weight[own])
        found, mistaken = (np.append(0, part.cumsum()) for part in weights)
        if found[-1] and mistaken[-1]:
            reached = np.searchsorted(found / found[-1], np.maximum(GRID - 1e-9, 1e-12))
            precision = found[reached] / (found + mistaken)[reached]
            curves.append((np.interp(GRID, mistaken / mistaken[-1], found / found[-1]), precision))
    roc, precision = np.mean(curves, axis=0).round(4) if curves else (GRID * np.nan,) * 2
    return {"roc": roc, "precision_recall": precision}


def thresholds(scored: Scored) -> list[float]:
    """Round risks that flag neither a handful of patients nor nearly all. No label chooses them."""
    useful = [
        float(threshold)
        for threshold in THRESHOLDS
        if scored.patients(flagged := scored.prediction >= threshold) >= 2 * MIN_PATIENTS
        and 0.002 < np.average(flagged, weights=scored.weight) < 0.8
    ]
    return useful[-MAX_THRESHOLDS:]


def at_threshold(scored: Scored, threshold: float) -> dict[str, Any]:
    flagged, positive = scored.prediction >= threshold, scored.labels == 1
    return {
        "threshold": threshold,
        "flagged": scored.share(flagged),
        "sensitivity": scored.share(flagged, positive),
        "specificity": scored.share(~flagged, ~positive),
        "ppv": scored.share(positive, flagged),
        "npv": scored.share(~positive, ~flagged),
    }


def net_benefit(scored: Scored, thresholds: np.ndarray) -> np.ndarray:
    """True alerts less false ones, which weigh as the odds of the threshold, per example."""
    passed = np.searchsorted(thresholds, scored.prediction, "right")
    true, false = (
        np.bincount(passed, scored.weight * own, len(thresholds) + 1)[::-1].cumsum()[::-1][1:]
        for own in (scored.labels, 1 - scored.labels)
    )
    return (true - false * thresholds / (1 - thresholds)) / scored.weight.sum()


def calibration_groups(scored: Scored) -> list[dict[str, Any]]:
    """The mean prediction and the mean label in up to ten groups of like predictions."""
    count = int(np.clip(scored.support // (8 if (scored.kind == BINARY) else 30), 3, 10))
    # A rare outcome's events lie among the few high risks, so those get groups of their own.
    mass = scored.weight * (scored.prediction**0.5 if (scored.kind == BINARY) else 1)
    cuts = np.arange(1, count) / count
    edges = np.quantile(scored.prediction, cuts, weights=mass + 1e-300, method="inverted_cdf")
    group, found = np.searchsorted(edges, scored.prediction), []
    for number in range(count):
        own = scored.where(np.flatnonzero(group == number))
        if own.patients() >= MIN_PATIENTS_FOR_VALUES / 2:
            found.append({"patients": own.patients(), **agreement(own)})
    return found


def agreement(scored: Scored) -> dict[str, Any]:
    """The mean prediction beside the mean label."""
    observed = (
        scored.share(scored.labels == 1)
        if (scored.kind == BINARY)
        else estimate(scored.mean(scored.labels), scored.patients())
    )
    return {"predicted": float(scored.mean(scored.prediction)[0]), "observed": observed}


def error_curve(scored: Scored) -> np.ndarray:
    """The absolute error that 5%, 10%, ... 90% of a numeric outcome's predictions stay within."""
    errors = np.abs(scored.prediction - scored.labels)
    sizes = np.quantile(errors, GRID[5:91:5], weights=scored.weight, method="inverted_cdf")
    return np.array([float(f"{size:.3g}") for size in sizes])
