"""A folder or a database, read by a shipped layout or by the user's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.sources.hospital import with_mortality
from icucast.sources.layouts import yaib
from icucast.sources.layouts.coma_scale import score_intubated
from icucast.sources.layouts.doses import Doses
from icucast.sources.layouts.events import EventReader
from icucast.sources.layouts.joined import Joined, Store, recoded, table_key
from icucast.sources.layouts.layout import SHIPPED, EventRows, LabelRows, Layout, load_layout
from icucast.sources.layouts.stays import read_stays
from icucast.sources.options import ReadOptions
from icucast.sources.records import Records
from icucast.sources.sql import Database
from icucast.sources.tables.clerical import not_inputs
from icucast.sources.tables.labels import add_labels
from icucast.sources.tables.rows import ROW

# A shipped layout is recognised by any one of these tables, if it has this column.
_SIGNS = {
    "eicu": {"patient": "patientunitstayid"},
    "clif": dict.fromkeys(("clif_hospitalization", "clif_adt", "hospitalization"), "hospitalization_id"),
    "omop": dict.fromkeys(("visit_occurrence", "visit_detail"), "visit_occurrence_id"),
    "yaib": {"dyn": "inr_pt"},
}


def recognised(place: Path | Database, options: ReadOptions) -> str | None:
    """The name of the shipped layout that the tables are in, if any."""
    store = Store(place, options)
    if not store.sources:  # here, so that a database that cannot be reached is reported at once
        return None
    for name, signs in _SIGNS.items():
        for table, column in signs.items():
            with suppress(InputError):  # a table that cannot be opened is for its reader to report
                if (found := store.open(f"{table}?", column, name)) and found.named(column):
                    return name
    return None


def read(place: Path | Database, options: ReadOptions) -> Records:
    """Read by the layout that `options.layout` names, or else by the shipped one that `options.format` names."""
    layout = load_layout(options.layout or SHIPPED / f"{options.format}.toml")
    if options.format == "yaib":
        layout = yaib.named_for_task(layout, place)
    reading = replace(
        options, time_unit=options.time_unit or layout.time_unit, decimal=options.decimal or layout.decimal
    )
    store = Store(place, reading, layout.prefix)
    catalogue = load_catalogue(options.catalogue)
    audit = Audit(notes=list(layout.notes))
    sections = _sections_to_read(layout, store, audit)

    ages = (options.min_age, options.default_min_age, layout.min_age)
    stays = read_stays(layout, store, next((age for age in ages if age is not None), None), audit)
    records = stays.records
    # Every table is opened before any is read, so that a missing column is reported at once.
    readers = [EventReader(section, store, stays, catalogue, options.step or 1.0) for section in sections]
    parts = [part for reader in readers if not reader.spec.rates for part in reader.read()]
    rates = [part for reader in readers if reader.spec.rates for part in reader.read()]
    if not any(map(len, parts + rates)) and options.facts is None:
        raise InputError(
            f"No event of {place} was read. {_fates(audit, readers)} Check the tables against {layout.path}."
        )
    if stays.day_of_death.count():
        stays.end_at_last_events(parts + rates)
    parts.append(records.events)
    score_intubated(parts, audit)
    doses = Doses(parts, catalogue, audit)
    doses.convert_events()
    if any(map(len, rates)):
        parts.append(doses.running(pl.concat(rates), records.stays["end"]))
    records.events = pl.concat(parts, rechunk=False)

    if options.layout:  # a user's tables, unlike the known databases, may hold anything
        records.may_repeat = True
        if options.facts is None:  # a model has its variables already
            names = records.events["variable"].unique().drop_nulls().to_list()
            records.not_inputs = not_inputs(records.events, names, options, audit)
    with_mortality(records)
    if layout.labels and (options.format == "yaib" or (options.labels is None and not options.tasks)):
        _add_own_labels(records, layout.labels, store)
    if options.format == "yaib":
        yaib.set_prediction_times(records, options)
    return records


def _sections_to_read(layout: Layout, store: Store, audit: Audit) -> list[EventRows]:
    """The [[events]] whose tables are there, less those that --without names. The audit is told of the rest."""
    names = [section.rows.table.rstrip("?") for section in layout.events]
    keys = {table_key(prefix + name): name for name in names for prefix in ("", layout.prefix)}
    if unknown := [name for name in store.options.without if table_key(name) not in keys]:
        raise InputError(f"--without {listing(unknown)} is no table of events. Choose from {listing(names, 30)}.")
    left_out = {keys[table_key(name)] for name in store.options.without}
    left_out |= {
        name
        for name, section in zip(names, layout.events, strict=True)
        if section.rows.table.endswith("?") and not all(map(store.find, _needed(section)))
    }
    if left_out:
        audit.notes.append(f"Read without these tables: {listing(sorted(left_out), 30)}.")
    return [section for name, section in zip(names, layout.events, strict=True) if name not in left_out]


def _needed(section: EventRows) -> list[str]:
    """Its table, and the joined ones without which it cannot be read."""
    return [section.rows.table, *(join.table for join in section.rows.join if not join.table.endswith("?"))]


def _fates(audit: Audit, readers: list[EventReader]) -> str:
    """What became of the rows of events, as a sentence."""
    tables = dict.fromkeys(reader.source.name for reader in readers)
    fates = [f"{table}, {fate} ({rows:,})" for table in tables for fate, rows in audit.rows.get(table, {}).items()]
    return f"The rows are: {'; '.join(fates)}." if fates else "It has no table of events with rows."


def _add_own_labels(records: Records, spec: LabelRows, store: Store) -> None:
    """Hand the layout's outcomes to the reader of labels, as a table under the usual names."""
    scoring = store.options.facts is not None  # patients who are being scored need no outcome yet
    if (scoring or spec.rows.table.endswith("?")) and not store.find(spec.rows.table):
        return
    targets = {f"{column.rstrip('?')}?" if scoring else column: target for column, target in spec.columns.items()}
    source = Joined(store, spec.rows, spec.stay, [spec.time, *targets])
    targets = {column: target for column, target in targets.items() if source.has(column)}
    keys = {"stay_id": spec.stay} | ({"time": spec.time} if spec.time and source.has(spec.time) else {})

    def batches() -> Iterator[pl.DataFrame]:
        for rows in source.batches(Audit()):
            outcomes = {target.name: recoded(rows[column], target.values) for column, target in targets.items()}
            yield pl.DataFrame({ROW: rows[ROW], **{name: rows[column] for name, column in keys.items()}, **outcomes})

    if targets:
        names = [target.name for target in targets.values()]
        options = replace(store.options, columns={}, outcome=() if scoring else tuple(names), split=None, tasks=None)
        table = replace(source.table, columns=[*keys, *names], raw_batches=batches, options=options)
        add_labels(records, replace(options, labels=table), None)
        rows = records.labels.rows
        records.labels = replace(records.labels, rows=replace(rows, time=np.add(rows.time, spec.delay)))
