"""What the readers of known databases share: ages, times within a stay, and rows as events or findings."""

from typing import Any

import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.cohort import Outcome
from icucast.sources.records import EVENTS, FINDINGS, HOUR, Records


def hours_since_start(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("start")).dt.total_microseconds() / HOUR


def end_of_day(date: pl.Expr) -> pl.Expr:
    return date + pl.duration(days=1)


def age_at(birth: pl.Expr) -> pl.Expr:
    """Whole years at the stay's start."""
    start = pl.col("start")
    before_birthday = start.dt.strftime("%m%d") < birth.dt.strftime("%m%d")
    return start.dt.year() - birth.dt.year() - before_birthday.cast(pl.Int32)


def item_table(catalogue: Catalogue | None) -> pl.DataFrame:
    """What the catalogue says of each MIMIC item; no rows without one."""
    return pl.DataFrame(
        [
            (item, entry.name, entry.items[item], entry.summary, entry.occurrence, entry.laboratory)
            for item, entry in (catalogue.items if catalogue else {}).items()
        ],
        schema={
            "itemid": pl.Int64,
            **dict.fromkeys(("variable", "unit", "summary"), pl.Categorical),
            **dict.fromkeys(("occurrence", "laboratory"), pl.Boolean),
        },
        orient="row",
    )


def as_events(rows: pl.DataFrame, **columns: Any) -> pl.DataFrame:
    """The rows as `EVENTS`. Each keyword gives a column, as an expression or a constant."""
    return _conform(rows, EVENTS, columns)


def finding(rows: pl.DataFrame, name: str | pl.Expr, **columns: Any) -> pl.DataFrame:
    return _conform(rows, FINDINGS, {"finding": name, **columns})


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


def with_mortality(records: Records) -> Records:
    """Label the stays with death in hospital, for users who give neither labels nor tasks."""
    deaths = records.findings.filter(finding="in_hospital_death")
    if not deaths.is_empty():
        labels = deaths.select("stay", "time", mortality=pl.col("value").cast(pl.Float32))
        records.set_labels(labels, (Outcome("mortality"),))
    return records


def _conform(rows: pl.DataFrame, schema: pl.Schema, columns: dict[str, Any]) -> pl.DataFrame:
    """The rows' `stay` and the given expressions or constants, in a schema. Its other columns are null."""
    columns = dict.fromkeys(schema) | {"stay": pl.col("stay")} | columns
    expressions = {name: value if isinstance(value, pl.Expr) else pl.lit(value) for name, value in columns.items()}
    return rows.select(expressions[name].cast(dtype).alias(name) for name, dtype in schema.items())
