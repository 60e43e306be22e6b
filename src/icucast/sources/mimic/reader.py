"""MIMIC-III and MIMIC-IV as distributed."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.sources.hospital import as_events, with_mortality
from icucast.sources.mimic.events import EVENT_TABLES, read_events
from icucast.sources.mimic.items import HELD, ITEM_ROWS, interpret, item_table
from icucast.sources.mimic.stays import culture_findings, diagnosis_findings, discharge_findings, read_stays
from icucast.sources.mimic.tables import MimicTable, find_tables
from icucast.sources.options import ReadOptions
from icucast.sources.records import EVENTS, STAYS, Records

ADULT_AGE = 18
_STAY_TABLES = ("icustays", "patients", "admissions")
_FINDING_TABLES = {"diagnoses_icd": diagnosis_findings, "microbiologyevents": culture_findings}


def recognise(path: Path) -> bool:
    found = find_tables(path) if path.is_dir() else {}
    return "icustays" in found and any(name in found for name in ("patients", "admissions", "chartevents"))


def read(path: Path, options: ReadOptions) -> Records:
    audit = Audit()
    tables = _open_tables(path, options.without, audit)
    min_age = next(age for age in (options.min_age, options.default_min_age, ADULT_AGE) if age is not None)
    span = options.span or options.default_span or "icu"
    stays = read_stays(tables, min_age, span, audit)
    catalogue = load_catalogue(options.catalogue)

    # `events` are timed by when they became visible. Task rules read `observed`, timed by when they were measured.
    events = [
        as_events(stays, variable="age", value=pl.col("age")),
        as_events(stays.drop_nulls("gender"), variable="sex", text=pl.col("gender")),
    ]
    observed = events.copy()
    held = [pl.DataFrame(schema=ITEM_ROWS)]
    for rows in _item_rows(tables, item_table(catalogue), stays, audit):
        held.append(rows.filter(HELD))
        plain = rows.lazy().filter(~HELD).select(*EVENTS, "measured").collect()
        events.append(plain.drop("measured"))
        if options.tasks:
            observed.append(_as_measured(plain).drop("measured"))
    events.append(interpret(pl.concat(held), stays["end"], catalogue, audit))

    table = stays.select("stay_id", patient_id="subject_id", start="start", end="end", split=None).cast(STAYS)
    records = Records(pl.concat(events, rechunk=False), table, audit, discharge_findings(stays), span=span)
    records.stay_columns["unit"] = stays["first_careunit"]
    if options.tasks:
        observed.append(interpret(_as_measured(pl.concat(held)), stays["end"], catalogue, Audit()))
        records.observed = pl.concat(observed, rechunk=False)
        findings = [source(tables[name], stays) for name, source in _FINDING_TABLES.items() if name in tables]
        records.findings = pl.concat([records.findings, *findings])
    return with_mortality(records)


def _open_tables(folder: Path, without: tuple[str, ...], audit: Audit) -> dict[str, MimicTable]:
    found = find_tables(folder) if folder.is_dir() else {}
    optional = [*EVENT_TABLES, *_FINDING_TABLES]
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


def _item_rows(
    tables: dict[str, MimicTable], items: pl.DataFrame, stays: pl.DataFrame, audit: Audit
) -> Iterator[pl.DataFrame]:
    """The rows of all event tables, in batches. A lab with no store time takes that of its sample in the chart."""
    borrow_times = "labevents" in tables and "storetime" not in tables["labevents"].header
    if borrow_times:
        audit.notes.append(
            "The labs do not say when they were reported. Those that were copied to the chart count from then, and "
            "the others from when they were drawn, which is too early."
        )
    is_lab = pl.col("itemid").is_in(items.filter("laboratory")["itemid"].to_list())
    reports = [pl.DataFrame(schema=ITEM_ROWS).select("stay", "measured", reported="time")]
    for name in [name for name in EVENT_TABLES if name in tables]:
        if name == "labevents":
            reported = pl.concat(reports).group_by("stay", "measured").max()
        for rows in read_events(tables[name], EVENT_TABLES[name], items, stays, audit):
            if borrow_times and name == "chartevents":
                reports.append(rows.filter(is_lab).select("stay", "measured", reported="time"))
            if borrow_times and name == "labevents":
                rows = rows.join(reported, on=["stay", "measured"], how="left")
                rows = rows.with_columns(time=pl.coalesce("reported", "time")).drop("reported")
            yield rows


def _as_measured(rows: pl.DataFrame) -> pl.DataFrame:
    """What was measured before the stay and reported during it counts as true at its start."""
    return rows.with_columns(time=pl.col("measured").clip(0))
