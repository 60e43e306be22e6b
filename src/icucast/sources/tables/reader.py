"""Tables of events, long or wide, joined to the stays table, with times as hours since each stay's start."""

from typing import Any

import polars as pl

from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Outcome
from icucast.errors import InputError, listing
from icucast.progress import progress
from icucast.sources.options import ReadOptions
from icucast.sources.records import EVENTS, STAYS, Records
from icucast.sources.stays import MISTYPED, inferred_start
from icucast.sources.tables.clerical import links_among_events, not_inputs
from icucast.sources.tables.columns import unmatched_ids_error
from icucast.sources.tables.event_rows import EventCollector
from icucast.sources.tables.files import open_table
from icucast.sources.tables.folders import classify_tables, same_table
from icucast.sources.tables.labels import add_labels
from icucast.sources.tables.patients import patients_of
from icucast.sources.tables.rows import Table
from icucast.sources.tables.stays import StaysTable, read_stays
from icucast.sources.tables.times import TimeParser, check_offsets_agree, hours_between
from icucast.sources.tables.workbooks import sheet_names

LONGEST_USUAL = 720.0  # hours; where most stays run longer, the numbers are unlikely to be hours
_TIME = pl.col("time")


def read(parts: list[Any], options: ReadOptions, learned: tuple[Outcome, ...] | None) -> Records:
    """Read the events, the stays and the labels. Any of them may have been found in a folder or workbook."""
    audit = Audit()
    parts, options = classify_tables(parts, options, audit)
    listed = None if options.stays is None else read_stays(options, audit)
    found = EventCollector(audit)
    with progress("Reading events"):
        for part in parts:
            found.add(open_table(part, options, "events"), _outcomes_in(part, options))
    tables = [clock.table for clock in found.time_parsers]
    # Only a model may be asked about listed stays of which nothing is recorded yet.
    if found.ids.is_empty() and (listed is None or options.facts is None):
        raise InputError(f"{tables[0].name} has a header and no rows. Export it again.")
    _check_static(options, found, listed)
    if options.columns and options.facts is None:
        _check_columns(options, [*tables, listed.table] if listed else tables)
    stays = _all_stays(found, listed, audit)

    if zoned := _zoned(found.time_parsers, listed.time_parsers if listed else []):
        audit.notes.append("Times with an offset or a time zone were converted to UTC.")
    if any(clock.has_timestamps for clock in found.time_parsers):
        stays = stays.with_columns(pl.col("start").fill_null(_inferred_starts(found, stays, audit)))
    elif options.time_unit is None:
        _check_hours(found)

    start = stays["start"].fill_null(0).to_numpy()
    end = stays["end"]
    if end.dtype == pl.Int64:
        if listed and stays["start"].is_null().all():
            raise InputError(f"{listed.table.name}: end is a timestamp, and there is no start. Add one, or give hours.")
        end = hours_between(start, end.set(stays["start"].is_null(), None))
    events = found.batches
    for place, batch in enumerate(events):  # in place, so that only one batch is ever held twice
        if batch["time"].dtype == pl.Int64:
            events[place] = batch.with_columns(time=hours_between(start[batch["stay"].to_numpy()], batch["time"]))
    if listed and listed.facts is not None:
        facts = listed.facts.join(stays.select("stay_id").with_row_index("stay"), on="stay_id")
        events.append(facts.with_columns(time=None, unit=None).select(EVENTS.names()).cast(EVENTS))
    all_events = pl.concat(events, rechunk=False)
    names = all_events["variable"].unique().drop_nulls().to_list()
    links = pl.concat([*found.links, links_among_events(all_events, names, stays["stay_id"])])
    if listed:
        links = pl.concat([links, listed.links])
    patients = patients_of(stays["stay_id"], links, "The events and stays")
    stays = stays.with_columns(end=end, patient_id=patients).select(STAYS.names()).cast(STAYS)
    records = Records(all_events, stays, audit, patient_links=links, may_repeat=True, zoned=zoned)
    if options.facts is None:  # a model has its variables already
        records.not_inputs = not_inputs(all_events, names, options, audit)
    records.stay_columns = listed.others_of(stays["stay_id"]) if listed else {}
    add_labels(records, options, learned)
    return records


def _outcomes_in(events: Any, options: ReadOptions) -> tuple[str, ...]:
    """The outcomes among the columns of a table of events, where that is also the table of labels."""
    if not same_table(events, options.labels) or "labels" in sheet_names(events):
        return ()
    if not options.outcome:
        raise InputError("One table is given as both events and labels. Name its outcomes' columns with --outcome.")
    return options.outcome


def _check_static(options: ReadOptions, found: EventCollector, listed: StaysTable | None) -> None:
    for name in options.static:
        if name in found.static or (listed and listed.gives(name)):
            continue
        if listed is None:
            raise InputError(f"--static {name} is no column of a wide table. Give the table that has it with --stays.")
        columns = listing(listed.table.columns, 30)
        raise InputError(f"{listed.table.name} has no column {name} for --static. Its columns are: {columns}.")


def _check_columns(options: ReadOptions, tables: list[Table]) -> None:
    """Most roles are optional, so a mistyped name for one would go unnoticed."""
    if options.labels is not None:
        tables = [*tables, open_table(options.labels, options, "labels")]
    for role, names in options.columns.items():
        for name in names:
            if not any(table.named(name) for table in tables):
                columns = listing(dict.fromkeys(column for table in tables for column in table.columns), 30)
                raise InputError(f"--column {role}={name} names no column of the tables. They have: {columns}.")


def _zoned(of_events: list[TimeParser], of_stays: list[TimeParser]) -> bool:
    """Whether timestamps have offsets, once all the columns of times are seen to go together."""
    if len({clock.has_timestamps for clock in of_events if clock.kind}) > 1:
        kinds = [f"{clock.table.name} has {'timestamps' if clock.has_timestamps else 'hours'}" for clock in of_events]
        raise InputError(f"The events' times are of two kinds: {listing(kinds)}. Use one.")
    stamped = [clock for clock in (*of_events, *of_stays) if clock.has_timestamps]
    for clock in stamped:
        check_offsets_agree(clock, stamped[0].kind == "zoned", f"{stamped[0].column} in {stamped[0].table.name}")
    return any(clock.kind == "zoned" for clock in stamped)


def _all_stays(found: EventCollector, listed: StaysTable | None, audit: Audit) -> pl.DataFrame:
    """The stays with events, in the order of their numbers, and then those only listed."""
    stays = found.ids.to_frame("stay_id")
    if listed is None:
        stays = stays.with_columns(start=pl.lit(None, pl.Int64), end=pl.lit(None, pl.Float64), split=None)
    else:
        unlisted = int((~found.ids.is_in(listed.rows["stay_id"].implode())).sum())
        if unlisted == len(stays) > 0:
            raise unmatched_ids_error(listed.table.name, listed.rows["stay_id"], found.ids)
        if unlisted:
            audit.notes.append(f"The stays table lacks {unlisted:,} of the stays that have events. They are kept.")
        stays = pl.concat([stays, listed.rows.select("stay_id").join(stays, on="stay_id", how="anti")])
        stays = stays.join(listed.rows.drop("patient_id"), on="stay_id", how="left", maintain_order="left")
    return stays


def _spans(found: EventCollector, dtype: type[pl.DataType]) -> pl.DataFrame:
    """The `first` and `last` time of each stay that has any."""
    span = [pl.col("first").min(), pl.col("last").max()]
    parts = [
        batch.select("stay", first=_TIME.cast(dtype), last=_TIME.cast(dtype)).group_by("stay").agg(span)
        for batch in found.batches
    ]
    return pl.concat(parts).group_by("stay").agg(span).drop_nulls()


def _inferred_starts(found: EventCollector, stays: pl.DataFrame, audit: Audit) -> pl.Series:
    """A start for the stays that have none."""
    numbered = stays.select("start").with_row_index("stay")
    spans = _spans(found, pl.Int64).join(numbered.filter(pl.col("start").is_null()), on="stay", how="semi")
    if len(spans):
        audit.notes.append(f"In {len(spans):,} of the stays there is no start, so hours count from the first event.")
    starts = numbered.join(spans, on="stay", how="left", maintain_order="left")["first"]
    # Only a stay that spans this long can have a first event with a mistyped year.
    if len(long := spans.filter(pl.col("last") - pl.col("first") > MISTYPED)["stay"]):
        times = pl.concat(
            batch.select("stay", _TIME.cast(pl.Int64)).filter(pl.col("stay").is_in(long.implode()))
            for batch in found.batches
        )
        by_stay = times.drop_nulls().group_by("stay").agg("time")
        starts = starts.scatter(by_stay["stay"], [inferred_start(own.to_numpy()) for own in by_stay["time"]])
    return starts


def _check_hours(found: EventCollector) -> None:
    """Minutes, seconds and spreadsheet dates are numbers too, and would pass for hours without a fault."""
    spans = _spans(found, pl.Float64)
    usual: Any = spans["last"].median() or 0
    if usual > LONGEST_USUAL:
        clock = found.time_parsers[0]
        raise InputError(
            f"{clock.table.name}: most stays run to a {clock.column} of {usual:,.0f} or more, which is "
            "long for hours since admission. Say what the numbers are with --time-unit minutes, seconds "
            "or hours. If they are spreadsheet dates or Unix times, export them as timestamps."
        )
