"""Bare dates that stand for midnight, as R and spreadsheets write 00:00 among other timestamps."""

import polars as pl

from icucast.sources.records import HOUR

DAY = 24 * HOUR
_NEAR = 6 * HOUR
_TIME = pl.col("time")
_BARE = _TIME % DAY == 0


def restore_midnights(batches: list[pl.DataFrame]) -> tuple[list[pl.DataFrame], int]:
    """Move back to midnight the events whose bare date was read as the day's end, and count them.

    The events are those of one column that never spells out a midnight. Its dates are midnights if most fill a
    gap between timestamps on the hour, and only in the variables that usually have a time of day. Any other date
    stays at its day's end, since a result must not be seen before it was known.
    """
    timed = [batch for batch in batches if batch["time"].dtype == pl.Int64]
    if not timed:
        return batches, 0
    events = pl.concat(batch.lazy().select("stay", "time", "variable") for batch in timed).drop_nulls("time")
    shares = events.group_by("variable").agg(share=_BARE.mean()).collect()
    usually_timed = pl.col("variable").is_in(shares.filter(pl.col("share") <= 0.5)["variable"].drop_nulls().to_list())
    events = events.filter(usually_timed)
    dates = events.filter(_BARE).select("stay", midnight=_TIME - DAY).unique().collect()
    on_the_hour = events.filter(~_BARE, _TIME % HOUR == 0, (_TIME + _NEAR) % DAY <= 2 * _NEAR)
    beside = on_the_hour.select("stay", midnight=(_TIME + _NEAR) // DAY * DAY).unique().collect()
    if 2 * len(dates.join(beside, on=["stay", "midnight"])) <= len(dates):
        return batches, 0
    moved = pl.when(_BARE & usually_timed).then(_TIME - DAY).otherwise(_TIME)
    restored = [batch.with_columns(time=moved) if batch["time"].dtype == pl.Int64 else batch for batch in batches]
    return restored, events.select(_BARE.sum()).collect().item()


def restore_ends(ends: pl.Series) -> pl.Series:
    """The same for the stays' ends: a few bare dates among whole hours are midnights."""
    bare = ends % DAY == 0
    on_the_hour = (ends % HOUR == 0) & ~bare
    if 4 * bare.sum() <= ends.count() < 2 * on_the_hour.sum():
        return ends - bare.cast(pl.Int64) * DAY
    return ends
