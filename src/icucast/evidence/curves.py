"""Curves and thresholds of one outcome. They lie on fixed grids, so no point is one patient's."""

from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np

from icucast.evidence.small_cells import MIN_PATIENTS
from icucast.stats import metrics
from icucast.stats.scored import Scored

GRID = np.linspace(0, 1, 101)  # of the false positive rate for ROC, and of sensitivity for precision
THRESHOLDS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.95])
MAX_THRESHOLDS = 7
SENSITIVITIES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
ERROR_SHARES = GRID[5:91:5]


def ranking_curves(scored: Scored) -> dict[str, np.ndarray]:
    """Sensitivity and precision along `GRID`, averaged over folds as their areas are."""
    curves = []
    for number in np.unique(scored.fold):
        own = scored.fold == number
        weights = metrics.by_rank(scored.labels[own], metrics.ranks(scored.prediction[own]), scored.weight[own])
        true, false = (np.append(0, part.cumsum()) for part in weights)
        if true[-1] and false[-1]:
            reached = np.searchsorted(true / true[-1], np.maximum(GRID - 1e-9, 1e-12))
            precision = true[reached] / (true + false)[reached]
            curves.append((np.interp(GRID, false / false[-1], true / true[-1]), precision))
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


def thresholds_to_catch(cases: Scored) -> dict[float, float]:
    """For each of `SENSITIVITIES`, the highest risk of two digits that catches at least that share of the cases.

    A share is left out if it would miss only a handful of patients, whose risks would then decide it.
    """
    two_digits = Context(prec=2, rounding=ROUND_FLOOR)
    found = {}
    for share in SENSITIVITIES:
        if round((1 - share) * cases.patients(), 6) < MIN_PATIENTS:
            break
        risk = -np.quantile(-cases.prediction, share, weights=cases.weight, method="inverted_cdf")
        if risk > 0:  # a stay that had no risk in time cannot be caught
            found[share] = float(two_digits.create_decimal(float(risk)))
    return found


def at_threshold(scored: Scored, threshold: float) -> dict[str, Any]:
    flagged = scored.prediction >= threshold
    positive = scored.labels == 1
    return {
        "threshold": threshold,
        "flagged": scored.share(flagged),
        "false_alerts": scored.share(flagged & ~positive),
        "sensitivity": scored.share(flagged, positive),
        "specificity": scored.share(~flagged, ~positive),
        "ppv": scored.share(positive, flagged),
        "npv": scored.share(~positive, ~flagged),
    }


def net_benefit(scored: Scored, thresholds: np.ndarray) -> np.ndarray:
    """True positives minus false positives, per example. A false one is weighted by the threshold's odds."""
    passed = np.searchsorted(thresholds, scored.prediction, "right")
    true, false = (
        np.bincount(passed, scored.weight * own, len(thresholds) + 1)[::-1].cumsum()[::-1][1:]
        for own in (scored.labels, 1 - scored.labels)
    )
    return (true - false * thresholds / (1 - thresholds)) / scored.weight.sum()


def error_curve(scored: Scored) -> np.ndarray:
    """The absolute error that 5%, 10%, ... 90% of a numeric outcome's predictions stay within."""
    errors = np.abs(scored.errors)
    sizes = np.quantile(errors, ERROR_SHARES, weights=scored.weight, method="inverted_cdf")
    return np.array([float(f"{size:.3g}") for size in sizes])
