"""How often variables are recorded, which tells whether `time` is in hours."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.cohort import Events, Variable
from icucast.cohort.hourly import ranges
from icucast.errors import InputError
from icucast.ingest.magnitudes import MANY_STAYS

SAMPLED_STAYS = 200
SLOW_LABS = ("creatinine", "bun", "bilirubin", "wbc", "platelets")
MIN_GAPS = 5
FASTER = 8  # times as often as in training; times in days make it 24
SHORT_RECORD = 16  # hours; few records run for more days than this
SLOWER = 40  # times in minutes make it 60


def intervals(events: Events, variables: int, until: np.ndarray) -> np.ndarray:
    """Each variable's median hours between successive values, up to each stay's `until`. NaN where it has too few."""
    chosen = np.flatnonzero(~np.isnan(until))
    chosen = chosen[:: len(chosen) // SAMPLED_STAYS + 1]
    stay, rows = ranges(events.offsets[chosen], np.diff(events.offsets)[chosen])
    visible = (events.time[rows] >= 0) & (events.time[rows] <= until[chosen][stay])
    order = np.flatnonzero(visible)[np.argsort(events.variable[rows[visible]], kind="stable")]
    variable = events.variable[rows[order]]
    gaps = np.diff(events.time[rows[order]])
    valid = (gaps > 0) & (np.diff(stay[order]) == 0) & (np.diff(variable) == 0)
    groups = np.split(gaps[valid], np.searchsorted(variable[1:][valid], np.arange(1, variables)))
    return np.array([np.median(group) if len(group) >= MIN_GAPS else np.nan for group in groups])[:variables]


def with_intervals(variables: Sequence[Variable], gaps: np.ndarray) -> tuple[Variable, ...]:
    pairs = zip(variables, gaps.tolist(), strict=True)
    return tuple(replace(item, interval=None if np.isnan(gap) else gap) for item, gap in pairs)


def check_time_unit(
    events: Events, variables: Sequence[Variable], catalogue: Catalogue, last: np.ndarray, assumed: float | None
) -> None:
    """Refuse times that are days or minutes, given each stay's `last` event.

    `assumed` is the interval of a variable whose model does not know it.
    """
    now = intervals(events, len(variables), np.full(len(last), np.inf))
    trained = np.array([item.interval or np.nan for item in variables])
    if np.isnan(trained).all() and assumed:
        trained[:] = assumed
        now[now > trained] = np.nan  # labs are slower than any assumption
    elif np.isnan(trained).all():  # as in the built-in model, which learned from sites of any pace
        # A few stays may all be fresh from surgery, with a blood gas every hour. Their creatinine comes no faster.
        has_slow_labs = any(item.concept in SLOW_LABS and gap <= 1.1 for item, gap in zip(variables, now, strict=True))
        if len(last) >= MANY_STAYS or has_slow_labs:
            check_not_days(with_intervals(variables, now), catalogue, last)
        pulse = np.array([item.concept == "heart_rate" for item in variables])
        trained[pulse & (now > 1)] = 1
    ratios = now / trained
    if np.isnan(ratios).all():
        return
    ratio = np.nanmedian(ratios)
    if ratio < 1 / FASTER and np.median(last) < SHORT_RECORD:
        unit = "days"
        how = f"{1 / ratio:.0f} times as often as"
    elif ratio > SLOWER:
        unit = "minutes"
        how = f"{ratio:.0f} times more seldom than"
    else:
        return
    raise InputError(
        f"`time` seems to be in {unit}: taken as hours, values come {how} in training. Give --time-unit {unit}, "
        "or --time-unit hours if that is so."
    )


def check_not_days(variables: Sequence[Variable], catalogue: Catalogue, last: np.ndarray) -> None:
    """The same where only the catalogue can tell: nobody has labs hourly in records of a few hours."""
    gaps = {item.concept or "": item.interval for item in variables if item.interval and item.concept}
    labs = [gap for concept, gap in gaps.items() if (entry := catalogue.find(concept)) and entry.laboratory]
    if labs and np.median(labs) <= 1.1 and min(gaps.values()) <= 0.2 and np.median(last) < SHORT_RECORD:
        raise InputError(
            f"`time` seems to be in days: taken as hours, labs come every {60 * np.median(labs):.0f} minutes, and most "
            f"records are over by hour {np.median(last):.2g}. Give --time-unit days, or --time-unit hours if it is so."
        )
