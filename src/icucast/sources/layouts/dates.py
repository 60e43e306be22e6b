"""Dates that stand for midnight, and midnights that stand for a date. Only a whole table tells, so these read ahead."""

import polars as pl

from icucast.cohort.audit import Audit
from icucast.sources.layouts.joined import Joined, first_filled
from icucast.sources.layouts.layout import EventRows
from icucast.sources.tables.columns import NumberParser, as_text
from icucast.sources.tables.midnights import DAY, restore_midnights
from icucast.sources.tables.rows import ROW
from icucast.sources.tables.times import TimeParser

_FEWEST_MIDNIGHTS = 3  # fewer may be chance


def rows_at_midnight(source: Joined, spec: EventRows, column: str, numbers: NumberParser) -> pl.Series:
    """The numbers of the rows whose bare date is a midnight, by the rule for plain tables."""
    parser = TimeParser(source.table, column, True, numbers, Audit())
    parts = []
    for rows in source.batches(Audit()):
        keys = pl.DataFrame({ROW: rows[ROW], "stay": rows[spec.stay].hash(), "time": parser.read(rows)})
        if parser.has_midnight:
            return rows[ROW].clear()
        if spec.name:
            parts.append(keys.with_columns(variable=as_text(first_filled(rows, spec.name)).cast(pl.Categorical)))
        for name in spec.columns:
            parts.append(keys.filter(rows[name].is_not_null()).with_columns(variable=pl.lit(name, pl.Categorical)))
    restored, _ = restore_midnights(parts)
    moved = pl.concat(
        part.select(ROW, moved=part["time"] != new["time"]) for part, new in zip(parts, restored, strict=True)
    )
    # A row of a wide table has one time, so it stays at the day's end if any of its variables does.
    return moved.group_by(ROW).agg(pl.col("moved").fill_null(False).all()).filter("moved")[ROW]


def kinds_without_times(source: Joined, kind: str, column: str, numbers: NumberParser) -> pl.Series:
    """The cells of the column `kind` whose rows are mostly at 00:00, and so have a date and no time."""
    parser = TimeParser(source.table, column, False, numbers, Audit())
    counts = [pl.DataFrame(schema={"kind": pl.String, "midnights": pl.UInt32, "rows": pl.UInt32})]
    for rows in source.batches(Audit()):
        stamps = pl.DataFrame({"kind": as_text(rows[kind]), "midnight": parser.read(rows) % DAY == 0}).drop_nulls()
        counts.append(stamps.group_by("kind").agg(midnights=pl.col("midnight").sum(), rows=pl.len()))
    if parser.has_dates:  # then the column can say that it has no time
        return pl.Series(dtype=pl.String)
    midnights = pl.col("midnights")
    totals = pl.concat(counts).group_by("kind").sum()
    return totals.filter(midnights >= _FEWEST_MIDNIGHTS, midnights > pl.col("rows") / 2)["kind"]
