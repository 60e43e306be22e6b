"""Summaries of each channel up to an example's hour, in the variable's own unit.

They are computed cell by cell, so they are the same to the last bit alone or in a batch. Trees need that:
a rounding difference could send a stay down another branch.
"""

from collections.abc import Callable

import numpy as np

from icucast.cohort.hourly import Hourly
from icucast.cohort.scaling import at_hours, latest_hour, running

SUMMARIES = (
    "first",
    "last",
    "mean",
    "min",
    "max",
    "spread",
    "change",
    "count",
    "mean of 24 h",
    "mean of 12 h",
)
# Hours since admission, clipped to each of these, so that a linear readout can bend between them.
PHASES = np.array([(0, 6), (6, 24), (24, 48), (48, 72), (72, 120), (120, np.inf)])


def summaries(hourly: Hourly, step: float) -> np.ndarray:
    """[example, channel, summary]; NaN where a channel was not measured."""
    values, now = hourly.values, (hourly.last, hourly.series)
    seen = ~np.isnan(values)
    first = at_hours(values, seen.argmax(axis=0))
    moved = np.where(seen, values - first, 0)  # sums about the first value lose no digits
    counts, sums = running(np.add, seen.astype(np.float32)), running(np.add, moved)

    def recent_mean(hours: float) -> np.ndarray:
        before = hourly.last - max(round(hours / step), 1)
        begun, then = (before >= 0)[:, None], (np.maximum(before, 0), hourly.series)
        return first + (sums[now] - begun * sums[then]) / (count - begun * counts[then])

    count = counts[now]
    first = np.where(count > 0, first[hourly.series], np.float32("nan"))
    last = at_hours(values, latest_hour(values))[now]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean = sums[now] / count
        spread = np.sqrt(np.maximum(running(np.add, moved**2)[now] / count - mean**2, 0))
        low, high = running(np.fmin, values)[now], running(np.fmax, values)[now]
        columns = (
            first,
            last,
            first + mean,
            low,
            high,
            spread,
            last - first,
            count,
            recent_mean(24),
            recent_mean(12),
        )
    found = np.stack(columns, axis=-1)
    return np.where(np.isfinite(found), found, np.float32("nan"))


def table(hourly: Hourly, step: float, scores: Callable[..., np.ndarray] | None = None) -> np.ndarray:
    """[example, column]: each channel's summaries, the static facts, the time in each phase, and then
    any `scores(summaries, hourly, step)`."""
    hours = np.clip((hourly.last[:, None] + 1) * step, *PHASES.T).astype(np.float32)
    found = summaries(hourly, step)
    parts = [found.reshape(len(found), -1), hourly.facts[hourly.series], hours]
    return np.concatenate(parts + ([scores(found, hourly, step)] if scores else []), axis=1)


def table_owners(channels: int, facts: int) -> np.ndarray:
    """For each column of `table`, its place among the channels, then the facts, then the time."""
    return np.concatenate(
        [
            np.repeat(np.arange(channels), len(SUMMARIES)),
            channels + np.arange(facts),
            [channels + facts] * len(PHASES),
        ]
    )
