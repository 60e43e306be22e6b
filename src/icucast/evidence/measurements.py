"""The timed variables: how often each is measured, its usual values, and how both moved since training."""

from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.kinds import KINDS
from icucast.cohort.splits import patient_index, sampled
from icucast.evidence.small_cells import distribution

SAMPLE = 5000  # stays
LARGE_SHIFT = 0.5  # standard deviations
LARGE_CHANGE_IN_MEASURING = 0.25  # of the stays


def measurements(cohort: Cohort) -> dict[str, Any]:
    """Describe each variable up to each stay's last prediction time, by the stays' means over measured steps."""
    sample = sampled(cohort.latest(), SAMPLE, "measurements")
    timed = [variable for variable in cohort.variables if not variable.static]
    first = np.cumsum([0, *(len(variable.channels) for variable in timed)])[:-1]
    counts, sums = np.zeros((2, len(sample.examples), len(timed)))
    steps = 0
    for hourly in blocks(sample):
        values = hourly.values.take(first, axis=2)
        steps += int(hourly.length.sum())
        counts[hourly.example] = (~np.isnan(values)).sum(axis=0)[hourly.series]
        sums[hourly.example] = np.nansum(values, axis=0)[hourly.series]
    patient = patient_index(sample)[1]
    rows = []
    for variable, count, total in zip(timed, counts.T, sums.T, strict=True):
        means = total / np.where((count > 0) & (not variable.levels), count, np.nan)
        seen = {"measured": float((count > 0).mean()), "steps": float(count.sum() / steps)}
        rows.append({"variable": variable.name, "unit": variable.unit, **seen, **distribution(means, patient)})
    return {"stays": len(sample.examples), "rows": sorted(rows, key=lambda row: -row["measured"])}


def profile(metrics: dict[str, Any]) -> dict[str, Any] | None:
    """What a run's metrics say of its training data. A recalibrated copy carries its original's."""
    if metrics["kind"] == "evaluation":
        return metrics["reference"]
    kept = ("patients", "events", *(kind.metrics[0] for kind in KINDS.values()))
    outcomes = {name: {key: one.get(key) for key in kept} for name, one in metrics["outcomes"].items()}
    return {part: metrics["cohort"][part] for part in ("characteristics", "measurements")} | {"outcomes": outcomes}


def shift(before: dict[str, Any], now: dict[str, Any]) -> list[dict[str, Any]]:
    """How each variable moved from a `profile` to a cohort, largest first.

    `difference` is the change in the mean, in pooled standard deviations, and `measured` the change in the share
    of stays that have the variable. A `large` change is also more than three standard errors.
    """
    earlier = _rows(before)
    sized = []
    for key, later in _rows(now).items():
        if key not in earlier:
            continue
        means, spreads, shares, stays = (
            np.array([earlier[key][name], later[name]], float) for name in ("mean", "spread", "measured", "stays")
        )
        pooled = max(np.sqrt((spreads**2).mean()), 1e-3 * np.abs(means).max(), 1e-12)
        changes = np.append(np.diff(means) / pooled, np.diff(shares))
        errors = np.sqrt([(1 / np.maximum(stays * shares, 1)).sum(), (0.25 / stays).sum()])
        size = np.nan_to_num(np.abs(changes) / np.maximum(3 * errors, [LARGE_SHIFT, LARGE_CHANGE_IN_MEASURING])).max()
        row = {"variable": key[0], "level": key[1], "difference": changes[0], "measured": changes[1]}
        sized.append((size, row | {"large": bool(size >= 1), "before": earlier[key], "now": later}))
    return [row for _, row in sorted(sized, key=lambda pair: -pair[0])]


def _rows(cohort: dict[str, Any]) -> dict[tuple[str, str | None, bool], dict[str, Any]]:
    people = cohort["characteristics"]
    timed = cohort["measurements"]
    everyone = {"stays": people["columns"][0]["stays"]}
    static = {(row["variable"], row["level"], True): row | row["cells"][0] | everyone for row in people["rows"]}
    rows = static | {(row["variable"], None, False): row | {"stays": timed["stays"]} for row in timed["rows"]}
    kept = ("unit", "stays", "measured", "quartiles", "mean", "spread")
    return {key: {name: row[name] for name in kept if name in row} for key, row in rows.items()}
