"""How well one outcome is predicted: overall, beside other models, and in subgroups."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import BINARY
from icucast.evidence import curves, hours
from icucast.evidence.people import UNKNOWN, Fact
from icucast.evidence.small_cells import MIN_PATIENTS, MIN_PATIENTS_FOR_VALUES, publishable
from icucast.recipes.method import Predictions
from icucast.stats.resampling import positive_estimate
from icucast.stats.scored import Scored

ESTIMABLE = 10  # patients of each class, for a subgroup's AUROC


def figures(scored: Scored) -> dict[str, Any]:
    """Every metric with its interval."""
    found = {name: scored.metric(name) for name in scored.draws}
    if scored.kind == BINARY:
        found["calibration_slope"], found["calibration_intercept"] = scored.calibration()
    return found


def performance(scored: Scored, baselines: Mapping[str, Scored]) -> dict[str, Any]:
    """The model's figures and curves. Each baseline has its own, and the model's `difference` from them."""
    found = figures(scored) | curves.agreement(scored)
    thresholds = curves.thresholds(scored) if (scored.kind == BINARY) else []
    grid = np.linspace(0, min(1.2 * max(thresholds, default=0.5), 0.96), 49).round(6)

    def drawn(model: Scored) -> dict[str, Any]:
        if model.kind != BINARY:
            return {"errors": curves.error_curve(model)} if model.support >= MIN_PATIENTS_FOR_VALUES else {}
        return curves.ranking_curves(model) | {"net_benefit": curves.net_benefit(model, grid).round(6)}

    found["curves"] = drawn(scored) | {"calibration": curves.calibration_groups(scored)}
    if scored.kind == BINARY:
        everyone = curves.net_benefit(replace(scored, prediction=np.ones(len(scored.labels))), grid)
        found["curves"] |= {"thresholds": grid, "net_benefit_of_all": everyone.round(6)}
        found["thresholds"] = [curves.at_threshold(scored, threshold) for threshold in thresholds]
    found["baselines"] = {
        name: figures(other)
        | {"difference": {metric: scored.difference(other, metric) for metric in scored.draws}}
        | {"curves": drawn(other)}
        for name, other in baselines.items()
    }
    return found


def coverage(scored: Scored, predictions: Predictions, outcome: int) -> dict[str, Any]:
    """How often a numeric outcome lies in its 90% interval, and how wide that is."""
    low, high = (end[scored.example, outcome] for end in (predictions.low, predictions.high))
    return {
        "coverage": scored.share((low <= scored.labels) & (scored.labels <= high), ~np.isnan(low)),
        "interval_width": positive_estimate(scored.mean(high - low), scored.support),
    }


def over_time(scored: Scored, cohort: Cohort, outcome: int, every_hour: bool) -> dict[str, Any]:
    """Nothing where there is one prediction time."""
    if np.ptp(cohort.examples.time[scored.example]) == 0:
        return {}
    found: dict[str, Any] = {"by_hour": hours.by_hour(scored, cohort)}
    if every_hour and (scored.kind == BINARY):
        found["alerts"] = [hours.alerts(scored, cohort, outcome, one) for one in curves.thresholds(scored)]
    return found


def subgroups(scored: Scored, facts: list[Fact]) -> list[dict[str, Any]]:
    """A group with too few patients of either class has no figures."""
    found = []
    for variable, _, names, group in facts:
        parts = [scored.where(np.flatnonzero(group[scored.example] == place)) for place in range(len(names))]
        present = [(name, part) for name, part in zip(names, parts, strict=True) if len(part.labels)]
        if len(present) < 2:
            continue
        named = [name for name, _ in present if name != UNKNOWN]
        support = np.array([[part.support] for name, part in present if name != UNKNOWN])
        shown = dict(zip(named, publishable(support), strict=True))
        for name, part in present:
            patients = part.patients() if part.patients() >= MIN_PATIENTS else None
            row: dict[str, Any] = {"variable": variable.name, "group": name, "patients": patients}
            if part.support >= (ESTIMABLE if (scored.kind == BINARY) else MIN_PATIENTS_FOR_VALUES):
                row[part.headline] = part.metric(part.headline)
            if part.support >= (MIN_PATIENTS if (scored.kind == BINARY) else MIN_PATIENTS_FOR_VALUES) and shown.get(
                name, True
            ):
                row |= curves.agreement(part)
            found.append(row)
    return found
