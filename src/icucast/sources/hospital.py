"""What the readers of known databases share: ages, times within a stay, rows as events or findings, reading ahead."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl

from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Outcome
from icucast.sources.records import EVENTS, FINDINGS, HOUR, Records


def hours_since_start(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("start")).dt.total_microseconds() / HOUR


def end_of_day(date: pl.Expr) -> pl.Expr:
    return date + pl.duration(days=1)


def latest_moment(time: pl.Expr) -> pl.Expr:
    """A time at midnight is taken for a date, and so for the end of that day."""
    return pl.when(time == time.dt.truncate("1d")).then(end_of_day(time)).otherwise(time)


def age_at(birth: pl.Expr) -> pl.Expr:
    """Whole years at the stay's start."""
    start = pl.col("start")
    before_birthday = start.dt.strftime("%m%d") < birth.dt.strftime("%m%d")
    return start.dt.year() - birth.dt.year() - before_birthday.cast(pl.Int32)


def exclude(rows: pl.DataFrame, exclusions: dict[str, pl.Expr], table: str, audit: Audit) -> pl.DataFrame:
    """Drop the rows that meet any exclusion, and count each under the first that it meets."""
    first = pl.coalesce(pl.when(met).then(index) for index, met in enumerate(exclusions.values()))
    found = rows.select(first).to_series()
    for index, reason in enumerate(exclusions):
        audit.count(table, reason, int((found == index).sum()))
    return rows.filter(found.is_null())


def as_events(rows: pl.DataFrame, **columns: Any) -> pl.DataFrame:
    """The rows as `EVENTS`. Each keyword gives a column, as an expression or a constant."""
    return with_schema(rows, EVENTS, columns)


def finding(rows: pl.DataFrame, name: str | pl.Expr, **columns: Any) -> pl.DataFrame:
    return with_schema(rows, FINDINGS, {"finding": name, **columns})


def hospital_outcomes(stays: pl.DataFrame, died: pl.Expr, left: pl.Expr) -> list[pl.DataFrame]:
    """The findings of death and length of stay, from whether each patient `died` and the hour when they `left`."""
    return [
        finding(stays, "death", time=left, value=died),
        finding(stays, "in_hospital_death", value=died),
        finding(stays, "length_of_stay", value=left / 24),
    ]


def diagnosis(rows: pl.DataFrame, version: pl.Expr, code: pl.Expr) -> pl.DataFrame:
    """Codes carry their version, since ICD-9's E and V codes mean other things in ICD-10."""
    return finding(rows, "diagnosis", value=1, text=pl.format("ICD{}:{}", version, code))


def with_mortality(records: Records, death: str = "in_hospital_death", outcome: str = "mortality") -> Records:
    """Label the stays with the finding `death`, for users who give neither labels nor tasks."""
    deaths = records.findings.filter(finding=death)
    if not deaths.is_empty():
        records.set_labels(deaths.select("stay", "time", pl.col("value").alias(outcome)), (Outcome(outcome),))
    return records


def with_schema(rows: pl.DataFrame, schema: pl.Schema, columns: dict[str, Any]) -> pl.DataFrame:
    """The rows' `stay` and the given expressions or constants, in a schema. Its other columns are null."""
    columns = dict.fromkeys(schema) | {"stay": pl.col("stay")} | columns
    expressions = {name: value if isinstance(value, pl.Expr) else pl.lit(value) for name, value in columns.items()}
    return rows.select(expressions[name].cast(dtype).alias(name) for name, dtype in schema.items())


def read_ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The batches, each read on another thread while the one before it is worked on."""
    with ThreadPoolExecutor(1) as thread:
        try:
            coming = thread.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = thread.submit(next, batches, None)
                yield batch
        finally:
            if isinstance(batches, Generator):
                thread.submit(batches.close)  # a connection to SQLite must be closed by the thread that opened it
