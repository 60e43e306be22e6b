"""The timed variables: how often each is measured, and its usual values."""

from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.splits import patient_index, sampled
from icucast.evidence.small_cells import distribution, rounded_mean

SAMPLE = 5000  # stays


def measurements(cohort: Cohort) -> dict[str, Any]:
    """Describe each variable up to each stay's last prediction time, by the stays' means over measured steps.

    `measured` is the share of stays that have it, and `steps` the share of all steps. `frequency` describes the
    share of a stay's own steps, among the stays that have it.
    """
    sample = sampled(cohort.latest(), SAMPLE, "measurements")
    timed = [variable for variable in cohort.variables if not variable.static]
    first = np.cumsum([0, *(len(variable.channels) for variable in timed)])[:-1]
    counts, sums = np.zeros((2, len(sample.examples), len(timed)))
    steps = np.zeros(len(sample.examples))
    for hourly in blocks(sample):
        values = hourly.values.take(first, axis=2)
        steps[hourly.example] = hourly.length[hourly.series]
        counts[hourly.example] = (~np.isnan(values)).sum(axis=0)[hourly.series]
        sums[hourly.example] = np.nansum(values, axis=0)[hourly.series]
    patient = patient_index(sample)[1]
    rows = []
    for variable, count, total in zip(timed, counts.T, sums.T, strict=True):
        means = total / np.where((count > 0) & (not variable.levels), count, np.nan)
        seen = {
            "measured": float((count > 0).mean()),
            "steps": float(count.sum() / steps.sum()),
            "frequency": rounded_mean(np.where(count > 0, count / steps, np.nan), patient),
        }
        rows.append({"variable": variable.name, "unit": variable.unit, **seen, **distribution(means, patient)})
    return {
        "stays": len(sample.examples),
        "design_effect": design_effect(patient),
        "rows": sorted(rows, key=lambda row: -row["measured"]),
    }


def design_effect(patient: np.ndarray) -> float:
    """How many of these stays tell as much as one independent stay, were each patient's all alike (Kish)."""
    return float((np.bincount(patient) ** 2).sum() / len(patient))
