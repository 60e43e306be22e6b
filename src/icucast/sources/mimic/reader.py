"""MIMIC-III and MIMIC-IV as distributed: the catalogue's items, streamed and joined to ICU stays."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.audit import KEPT, Audit
from icucast.errors import InputError, listing
from icucast.sources.hospital import as_events, hours_since_start, item_table, with_mortality
from icucast.sources.mimic.stays import (
    culture_findings,
    diagnosis_findings,
    discharge_findings,
    join_by_time,
    read_stays,
)
from icucast.sources.mimic.tables import MimicTable, find_tables, to_frame
from icucast.sources.options import ReadOptions
from icucast.sources.records import STAYS, Records

ADULT_AGE = 18
_STAY_TABLES = ("icustays", "patients", "admissions")
_FINDING_TABLES = {"diagnoses_icd": diagnosis_findings, "microbiologyevents": culture_findings}
_ROWS_AT_ONCE = 250_000

_NO_TEXT = pl.lit(None, pl.String)
_SUMMED = pl.col("summary") == "sum"
_CANCELLED = (pl.col("cancelreason") > 0) | (pl.col("statusdescription") == "Rewritten")


@dataclass(frozen=True)
class EventColumns:
    """Where a table keeps each part of an event, as expressions over its row and the catalogue's entry.

    The defaults are for tables of orders, which have no text and can be cancelled.
    """

    columns: list[str]  # besides itemid; the first is stay_id, or subject_id where rows name no stay
    time: pl.Expr
    number: pl.Expr
    unit: pl.Expr = _NO_TEXT
    text: pl.Expr = _NO_TEXT
    mistaken: pl.Expr = _CANCELLED
    optional: tuple[str, ...] = ("cancelreason", "statusdescription")


def _measurements(key: str, *numbers: str) -> EventColumns:
    return EventColumns(
        columns=[key, "charttime", "value", *numbers],
        time=pl.col("charttime"),
        number=pl.coalesce(*numbers, pl.col("value").cast(pl.Float64, strict=False)),
        unit=pl.col("unit"),  # the catalogue's, since the tables' own are often empty or wrong (FiO2 in torr)
        text=pl.col("value"),
        mistaken=pl.col("error") == 1,
        optional=("error",),
    )


def _inputs(times: list[str], time: pl.Expr) -> EventColumns:
    """Drugs and fluids. A variable that is summed reads the amount given, and any other reads the rate."""
    return EventColumns(
        columns=["stay_id", *times, "amount", "amountuom", "rate", "rateuom"],
        time=time,
        number=pl.when(_SUMMED).then("amount").when("occurrence").then(1.0).otherwise("rate"),
        unit=pl.when(_SUMMED).then("amountuom").otherwise("rateuom"),
    )


# An amount is known only when its infusion ends; a procedure's duration, likewise, is never read.
_INFUSIONS = _inputs(["starttime", "endtime"], pl.when(_SUMMED).then("endtime").otherwise("starttime"))
_PROCEDURES = EventColumns(["stay_id", "starttime"], time=pl.col("starttime"), number=pl.lit(1.0))
_LAYOUTS = {
    "chartevents": _measurements("stay_id", "valuenum"),
    "labevents": _measurements("subject_id", "valuenum"),
    "outputevents": _measurements("stay_id"),
    "inputevents": _INFUSIONS,
    "inputevents_mv": _INFUSIONS,
    "inputevents_cv": _inputs(["charttime"], pl.col("charttime")),
    "procedureevents": _PROCEDURES,
    "procedureevents_mv": _PROCEDURES,
}


def recognise(path: Path) -> bool:
    found = find_tables(path) if path.is_dir() else {}
    return "icustays" in found and any(name in found for name in ("patients", "admissions", "chartevents"))


def read(path: Path, options: ReadOptions) -> Records:
    audit = Audit()
    tables = _open_tables(path, options.without, audit)
    min_age = next(age for age in (options.min_age, options.default_min_age, ADULT_AGE) if age is not None)
    stays = read_stays(tables, min_age, audit)
    items = item_table(load_catalogue(options.catalogue))

    # MIMIC-III's labs have no store times, so delaying the chart's copy of a result would only repeat it.
    is_mimic4 = "anchor_age" in tables["patients"].header
    delay_labs = is_mimic4 or ("labevents" in tables and "storetime" in tables["labevents"].header)
    if not delay_labs:
        audit.notes.append("MIMIC-III does not say when a lab was reported: it counts from when it was drawn.")
    events = [
        as_events(stays, variable="age", value=pl.col("age")),
        as_events(stays.drop_nulls("gender"), variable="sex", text=pl.col("gender")),
    ]
    for name, layout in _LAYOUTS.items():
        if name in tables:
            events.extend(_read_events(tables[name], layout, delay_labs, items, stays, audit))

    findings = [discharge_findings(stays)]
    if options.tasks:
        findings += [source(tables[name], stays) for name, source in _FINDING_TABLES.items() if name in tables]
    stays = stays.select("stay_id", patient_id="subject_id", start="start", end="end", split=None).cast(STAYS)
    return with_mortality(Records(pl.concat(events, rechunk=False), stays, audit, pl.concat(findings)))


def _open_tables(folder: Path, without: tuple[str, ...], audit: Audit) -> dict[str, MimicTable]:
    found = find_tables(folder) if folder.is_dir() else {}
    optional = [*_LAYOUTS, *_FINDING_TABLES]
    left_out = {name.lower().split(".")[0] for name in without}
    if unknown := left_out.difference(optional):
        raise InputError(
            f"--without {listing(sorted(unknown))} is not a table that can be left out. "
            f"Choose from {listing(optional, len(optional))}."
        )
    if missing := [name for name in _STAY_TABLES if name not in found]:
        raise InputError(
            f"{folder} has no {listing(missing)} table (.csv or .csv.gz). Name the folder that "
            "holds MIMIC-III's files, or MIMIC-IV's hosp and icu folders."
        )
    if "chartevents" not in found and "chartevents" not in left_out:
        raise InputError(
            f"{folder} has no chartevents table, which holds the vital signs. Add it, or pass "
            "--without chartevents to go on with labs, outputs and procedures."
        )
    names = [name for name in (*_STAY_TABLES, *optional) if name in found and name not in left_out]
    kinds = dict.fromkeys(name.removesuffix("_mv").removesuffix("_cv") for name in optional)
    if absent := [kind for kind in kinds if not any(name.startswith(kind) for name in names)]:
        audit.notes.append(f"Read without these tables: {listing(absent)}.")
    return {name: MimicTable.open(found[name]) for name in names}


def _read_events(
    table: MimicTable, layout: EventColumns, delay_labs: bool, items: pl.DataFrame, stays: pl.DataFrame, audit: Audit
) -> Iterator[pl.DataFrame]:
    """A table's events, in batches. With `delay_labs`, a lab result counts from when it was stored."""
    time = layout.time
    optional = layout.optional
    by_patient = layout.columns[0] == "subject_id"
    if delay_labs and "storetime" in table.header:
        is_lab = pl.col("laboratory") | by_patient
        time = pl.when(is_lab).then(pl.max_horizontal(time, "storetime")).otherwise(time)
        optional += ("storetime",)
    hours = hours_since_start(pl.col("at"))
    exclusions = {
        "marked as an error": layout.mistaken,
        "no time": pl.col("at").is_null(),
        "in no ICU stay of the cohort": pl.col("stay").is_null(),
        "outside the stay": hours > pl.col("end"),
        "no value": layout.number.is_null() & layout.text.is_null(),
    }
    number = pl.when("occurrence").then(1.0).otherwise(layout.number)
    text = pl.when(number.is_null()).then(layout.text)
    unit = pl.when(~pl.col("occurrence")).then(layout.unit)

    batches = table.batches([*layout.columns, "itemid"], optional)
    for rows in _prefetched(_catalogued(batches, items["itemid"], table.path.name, audit)):
        rows = rows.join(items, on="itemid").with_columns(at=time)
        if by_patient:
            rows = join_by_time(rows, stays)
        else:
            rows = rows.join(stays.select("stay_id", "stay", "start", "end"), on="stay_id", how="left")
        rows = _exclude(rows, exclusions, table.path.name, audit)
        yield as_events(rows, time=hours, variable=pl.col("variable"), value=number, text=text, unit=unit)


def _exclude(rows: pl.DataFrame, exclusions: dict[str, pl.Expr], table: str, audit: Audit) -> pl.DataFrame:
    """Drop the rows that meet any exclusion, and count each under the first that it meets."""
    first = pl.coalesce(pl.when(met).then(index) for index, met in enumerate(exclusions.values()))
    found = rows.select(first).to_series()
    for index, reason in enumerate(exclusions):
        audit.count(table, reason, int((found == index).sum()))
    audit.count(table, KEPT, found.null_count())
    return rows.filter(found.is_null())


def _catalogued(
    batches: Iterator[pa.RecordBatch], items: pl.Series, table: str, audit: Audit
) -> Iterator[pl.DataFrame]:
    """The rows of the catalogue's `items`, which are a minority, gathered into frames large enough to work on."""
    wanted = items.cast(pl.Float64).to_arrow()
    rows = 0
    held: list[pa.RecordBatch] = []
    for batch in batches:
        if rows >= _ROWS_AT_ONCE:
            yield to_frame(held)
            held = []
            rows = 0
        held.append(batch.filter(pyarrow.compute.is_in(batch["itemid"], wanted)))
        rows += len(held[-1])
        audit.count(table, "item not in the catalogue", len(batch) - len(held[-1]))
    yield to_frame(held)


def _prefetched(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same frames, each parsed in another thread while the one before it is worked on."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = thread.submit(next, frames, None)
            yield frame
