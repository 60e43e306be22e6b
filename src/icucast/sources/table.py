"""Anyone's export: tables of events, long or wide, joined to the stays table and put on its clock."""

from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.progress import progress
from icucast.sources.event_rows import EventRows
from icucast.sources.files import EXCEL_FILES, PARQUET_FILES, TEXT_FILES, open_table, suffix
from icucast.sources.options import Reading
from icucast.sources.records import EVENTS, STAYS, Records
from icucast.sources.stays import StaysTable, one_patient_each, read_stays
from icucast.sources.times import HOUR, check_alike, hours_between

MISTYPED = 300 * 24 * HOUR  # an event this long before the middle of its stay has the wrong year
LONGEST_USUAL = 720.0  # hours; where most stays run longer, the numbers are unlikely to be hours
_STAY, _TIME = pl.col("stay"), pl.col("time")


def recognise(path: Path) -> bool:
    return True


def sort_out(parts: list[Any], reading: Reading) -> tuple[list[Any], Any, Any]:
    """The tables of events, of stays and of labels. In a folder, the last two are known by their names."""
    given = {"stays": reading.stays, "labels": reading.labels}
    named = {Path(source).resolve() for source in given.values() if isinstance(source, str | PathLike)}
    tables: dict[Any, Any] = {}
    for part in parts:
        if not isinstance(part, Path) or not part.is_dir():
            tables[part.resolve() if isinstance(part, Path) else id(part)] = part
            continue
        kinds = (*TEXT_FILES, *PARQUET_FILES, *EXCEL_FILES)
        files = [path for path in sorted(part.iterdir()) if suffix(path) in kinds and path.is_file()]
        files = [path for path in files if not path.name.lower().startswith((".", "~$", "readme", "licen"))]
        stems = {path: path.name.lower().removesuffix(".gz").removesuffix(suffix(path)) for path in files}
        for stem, count in Counter(stems.values()).most_common(1):
            if count > 1:
                raise InputError(
                    f"{part} holds {listing(path.name for path in files if stems[path] == stem)}, "
                    "which may be one table twice. Remove one, or name the files to read."
                )
        for path, stem in stems.items():
            if stem in given:
                given[stem] = path if given[stem] is None else given[stem]
            elif path.resolve() not in named:
                tables[path.resolve()] = path
    if not tables:
        raise InputError(
            f"{listing(parts)} holds no table of events, and is no prepared cohort or known database. "
            "Name a CSV, Parquet or Excel file, or a folder of them."
        )
    return list(tables.values()), given["stays"], given["labels"]


def read(parts: list[Any], reading: Reading) -> Records:
    audit = Audit()
    if reading.static and reading.stays is None:
        raise InputError("--static names columns of the stays table. Give that table with --stays.")
    listed = None if reading.stays is None else read_stays(reading, audit)
    found = EventRows(audit)
    with progress("Reading events"):
        for part in parts:
            found.add(open_table(part, reading, "events"))
    stays = _all_stays(found, listed, audit)

    if len({clock.kind == "hours" for clock in found.clocks if clock.kind}) > 1:
        kinds = [
            f"{clock.table.name} has {'hours' if clock.kind == 'hours' else 'timestamps'}"
            for clock in found.clocks
        ]
        raise InputError(f"The events' times are of two kinds: {listing(kinds)}. Use one.")
    stamped = [
        clock
        for clock in (*found.clocks, *(listed.clocks if listed else ()))
        if clock.kind not in (None, "hours")
    ]
    for clock in stamped:
        check_alike(clock, stamped[0].kind == "zoned", f"{stamped[0].column} in {stamped[0].table.name}")
    if any(clock in stamped for clock in found.clocks):
        stays = stays.with_columns(pl.col("start").fill_null(_first_events(found, stays, audit)))
    elif reading.time_unit is None:
        _check_hours(found)

    start, end = stays["start"].fill_null(0).to_numpy(), stays["end"]
    if end.dtype == pl.Int64:
        if listed and stays["start"].is_null().all():
            raise InputError(
                f"{listed.name}: end is a timestamp, and there is no start. Add one, or give hours."
            )
        end = _since(start, end.set(stays["start"].is_null(), None))
    events = found.batches
    for place, batch in enumerate(events):
        if batch["time"].dtype == pl.Int64:
            events[place] = batch.with_columns(time=_since(start[batch["stay"].to_numpy()], batch["time"]))
    if listed and listed.facts is not None:
        facts = listed.facts.join(stays.select("stay_id").with_row_index("stay"), on="stay_id")
        events.append(facts.with_columns(time=None, unit=None).select(EVENTS.names()).cast(EVENTS))
    stays = stays.with_columns(end=end).select(STAYS.names()).cast(STAYS)
    return Records(pl.concat(events, rechunk=False), stays, audit)


def _since(start: np.ndarray, stamps: pl.Series) -> pl.Series:
    return pl.Series(hours_between(start, stamps.fill_null(0).to_numpy())).set(stamps.is_null(), None)


def _all_stays(found: EventRows, listed: StaysTable | None, audit: Audit) -> pl.DataFrame:
    """The stays with events, in the order of their numbers, and then those only listed."""
    stays, patients = found.ids.to_frame("stay_id"), found.patients
    if listed is None:
        stays = stays.with_columns(start=pl.lit(None, pl.Int64), end=pl.lit(None, pl.Float64), split=None)
    else:
        unlisted = int((~found.ids.is_in(listed.rows["stay_id"].implode())).sum())
        if unlisted == len(stays) > 0:
            raise InputError(
                f"{listed.name}: no stay_id matches the events. It has "
                f"{listing(listed.rows['stay_id'].head(3))}, and they have {listing(found.ids.head(3))}. "
                "Ids are text: 007 is not 7."
            )
        if unlisted:
            audit.notes.append(
                f"{unlisted:,} stays have events and are not in the stays table. They are kept."
            )
        stays = pl.concat([stays, listed.rows.select("stay_id").join(stays, on="stay_id", how="anti")])
        stays = stays.join(listed.rows.drop("patient_id"), on="stay_id", how="left", maintain_order="left")
        patients = [*patients, listed.rows.select("stay_id", "patient_id")]
    if not patients:
        return stays.with_columns(patient_id=None)
    named = one_patient_each(pl.concat(patients), "The events and stays")
    return stays.join(named, on="stay_id", how="left", maintain_order="left")


def _spans(found: EventRows, dtype: type[pl.DataType]) -> pl.DataFrame:
    """The `first` and `last` time of each stay that has any."""
    span = [pl.col("first").min(), pl.col("last").max()]
    parts = [
        batch.select("stay", first=_TIME.cast(dtype), last=_TIME.cast(dtype)).group_by("stay").agg(span)
        for batch in found.batches
    ]
    return pl.concat(parts).group_by("stay").agg(span).drop_nulls()


def _first_events(found: EventRows, stays: pl.DataFrame, audit: Audit) -> pl.Series:
    """A start for the stays that have none."""
    numbered = stays.select("start").with_row_index("stay")
    spans = _spans(found, pl.Int64).join(numbered.filter(pl.col("start").is_null()), on="stay", how="semi")
    if len(spans):
        audit.notes.append(
            f"{len(spans):,} stays have no start, so their hours count from their first event."
        )
    if len(long := spans.filter(pl.col("last") - pl.col("first") > MISTYPED)["stay"]):
        times = pl.concat(
            batch.select("stay", _TIME.cast(pl.Int64)).filter(_STAY.is_in(long.implode()))
            for batch in found.batches
        )
        first = _TIME.filter(_TIME.median() - _TIME <= MISTYPED).min()
        spans = spans.update(times.group_by("stay").agg(first=first), on="stay")
    return numbered.join(spans, on="stay", how="left", maintain_order="left")["first"]


def _check_hours(found: EventRows) -> None:
    """Minutes, seconds and spreadsheet dates are numbers too, and would pass for hours without a fault."""
    spans = _spans(found, pl.Float64)
    usual: Any = spans["last"].median() or 0
    if usual > LONGEST_USUAL:
        clock = found.clocks[0]
        raise InputError(
            f"{clock.table.name}: most stays run to a {clock.column} of {usual:,.0f} or more, which is "
            "long for hours since admission. Say what the numbers are with --time-unit minutes, seconds "
            "or hours. If they are spreadsheet dates or Unix times, export them as timestamps."
        )
