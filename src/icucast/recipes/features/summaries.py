"""Summaries of each channel up to an example's hour, in the variable's own unit.

They are computed cell by cell, so they are the same to the last bit alone or in a batch. Trees need that:
a rounding difference could send a stay down another branch.
"""

from collections.abc import Callable

import numpy as np

from icucast.cohort.hourly import Hourly
from icucast.cohort.scaling import at_hours, latest_hour, running

BASIC = ("first", "last", "mean", "min", "max", "spread", "change", "count", "mean of 24 h", "mean of 12 h")
SUMMARIES = (*BASIC, "mean of 4 h", "last less mean", "count in 12 h", "hours since measured")
# Hours since admission, clipped to each of these, so that a linear readout can bend between them.
PHASES = np.array([(0, 6), (6, 24), (24, 48), (48, 72), (72, 120), (120, np.inf)])
_UNKNOWN = np.float32("nan")


def summaries(hourly: Hourly, step: float) -> np.ndarray:
    """[example, channel, summary]; NaN where a channel was not measured."""
    values = hourly.values
    now = (hourly.last, hourly.series)
    seen = ~np.isnan(values)
    first = at_hours(values, seen.argmax(axis=0))
    moved = np.where(seen, values - first, 0)  # sums about the first value lose no digits
    counts = running(np.add, seen.astype(np.float32))
    sums = running(np.add, moved)
    count = counts[now]
    latest = latest_hour(values)
    first = np.where(count > 0, first[hourly.series], _UNKNOWN)
    last = at_hours(values, latest)[now]
    since = np.where(count > 0, (hourly.last[:, None] - latest[now]) * step, _UNKNOWN)

    def within(totals: np.ndarray, hours: float) -> np.ndarray:
        return recent(totals, hourly, max(round(hours / step), 1))

    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean = sums[now] / count
        spread = np.sqrt(np.maximum(running(np.add, moved**2)[now] / count - mean**2, 0))
        low, high = running(np.fmin, values)[now], running(np.fmax, values)[now]
        means = [first + within(sums, hours) / within(counts, hours) for hours in (24, 12, 4)]
        columns = [first, last, first + mean, low, high, spread, last - first, count, *means]
        columns += [last - first - mean, within(counts, 12), since]
    found = np.stack(columns, axis=-1, dtype=np.float32)
    return np.where(np.isfinite(found), found, _UNKNOWN)


def recent(totals: np.ndarray, hourly: Hourly, steps: int) -> np.ndarray:
    """[example, column]: from running totals [hour, series, column], the sum over each example's last steps."""
    before = hourly.last - steps
    earlier = totals[np.maximum(before, 0), hourly.series] * (before >= 0)[:, None]
    return totals[hourly.last, hourly.series] - earlier


def table(hourly: Hourly, step: float, kinds: int, scores: Callable[..., np.ndarray] | None = None) -> np.ndarray:
    """[example, column]: each channel's first `kinds` of summary, the static facts, the time in each phase,
    and then any `scores(summaries, hourly, step)`."""
    hours = np.clip((hourly.last[:, None] + 1) * step, *PHASES.T).astype(np.float32)
    found = summaries(hourly, step)
    parts = [found[..., :kinds].reshape(len(found), -1), hourly.facts[hourly.series], hours]
    return np.concatenate(parts + ([scores(found, hourly, step)] if scores else []), axis=1)


def table_owners(channels: int, facts: int, kinds: int) -> list[int]:
    """For each column of `table` but the scores, its place among the channels, then the facts, then the time."""
    return np.repeat(np.arange(channels + facts + 1), [kinds] * channels + [1] * facts + [len(PHASES)]).tolist()
