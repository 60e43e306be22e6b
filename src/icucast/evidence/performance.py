"""How well one outcome is predicted: overall, beside other models, by hour and in subgroups."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.evidence.characteristics import UNKNOWN, Fact
from icucast.evidence.curves import ranking_curves
from icucast.evidence.kinds import evidence_for
from icucast.evidence.small_cells import MIN_PATIENTS, MIN_PATIENTS_FOR_VALUES, publishable
from icucast.stats.scored import Scored
from icucast.validation.columns import ExistingScore

BANDS = 8  # of prediction times


def performance(scored: Scored, baselines: Mapping[str, Scored]) -> dict[str, Any]:
    """The model's figures and curves. Each baseline has its own, and the model's `difference` from them."""
    evidence = evidence_for(scored.kind)
    curves, *baseline_curves = evidence.curves([scored, *baselines.values()])
    compared = {}
    for (name, baseline), its_curves in zip(baselines.items(), baseline_curves, strict=True):
        difference = {metric: scored.difference(baseline, metric) for metric in scored.draws}
        compared[name] = evidence.figures(baseline) | {"difference": difference, "curves": its_curves}
    curves["calibration"] = calibration_groups(scored)
    return evidence.figures(scored) | evidence.agreement(scored) | {"curves": curves, "baselines": compared}


def against(scored: Scored, score: ExistingScore) -> dict[str, Any] | None:
    """An existing score as a baseline, with the `model`'s own figures on the examples that have the score.

    A score in points gets ranking metrics only. None where too few patients have it.
    """
    model, theirs = paired(scored, score)
    if model.support < MIN_PATIENTS:
        return None
    evidence = evidence_for(scored.kind)
    own = performance(model, {score.name: theirs} if score.is_risk else {})
    baseline = own.pop("baselines").get(score.name)
    if baseline is None:
        baseline = {name: theirs.metric(name) for name in evidence.rank_metrics}
        baseline["difference"] = {name: model.difference(theirs, name) for name in evidence.rank_metrics}
        baseline["curves"] = ranking_curves(theirs)
    counts = {"patients": model.patients(), "examples": len(model.labels)}
    return baseline | counts | {"variable": score.name, "existing": "risk" if score.is_risk else "points", "model": own}


def paired(scored: Scored, score: ExistingScore) -> tuple[Scored, Scored]:
    """The model and the score, on the examples that have both."""
    model = scored.where(np.flatnonzero(~np.isnan(score.values[scored.example])))
    return model, model.instead(score.values)


def calibration_groups(scored: Scored) -> list[dict[str, Any]]:
    """The mean prediction and the mean label in up to ten groups of similar predictions."""
    evidence = evidence_for(scored.kind)
    count = int(np.clip(scored.support // evidence.per_calibration_group, 3, 10))
    weight = evidence.calibration_weight(scored) + 1e-300
    edges = np.quantile(scored.prediction, np.arange(1, count) / count, weights=weight, method="inverted_cdf")
    group = np.searchsorted(edges, scored.prediction)
    parts = (scored.where(np.flatnonzero(group == number)) for number in range(count))
    return [
        {"patients": part.patients(), **evidence.agreement(part)}
        for part in parts
        if part.patients() >= MIN_PATIENTS_FOR_VALUES / 2
    ]


def by_hour(scored: Scored, cohort: Cohort) -> list[dict[str, Any]]:
    """The headline metric in bands of prediction times that hold similar numbers of examples."""
    time = cohort.examples.time[scored.example]
    edges = np.unique(time)
    if len(edges) > BANDS:
        edges = np.unique(np.quantile(time, np.arange(1, BANDS + 1) / BANDS, method="inverted_cdf"))
        edges = np.unique(np.ceil(edges / cohort.step - 1e-9) * cohort.step + 1e-9)
    rows = []
    for after, until in pairwise([-np.inf, *edges]):
        inside = np.flatnonzero((time > after) & (time <= until))
        band = scored.where(inside)
        if band.support >= MIN_PATIENTS:
            first, middle, last = np.percentile(time[inside], [0, 50, 100]).round(1).tolist()
            row = {"first": first, "middle": middle, "last": last, "patients": band.patients()}
            rows.append(row | {band.headline: band.metric(band.headline)} | evidence_for(band.kind).agreement(band))
    return rows


def subgroups(scored: Scored, facts: list[Fact]) -> list[dict[str, Any]]:
    """A row for each group of each static fact. A group with too few patients of either class has no figures."""
    evidence = evidence_for(scored.kind)
    rows = []
    for variable, values, names, group in facts:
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
            if values is not None:
                row["unit"] = variable.unit
            if part.support >= evidence.min_for_metric:
                row[part.headline] = part.metric(part.headline)
            if part.support >= evidence.min_for_means and shown.get(name, True):
                row |= evidence.agreement(part)
            rows.append(row)
    return rows
