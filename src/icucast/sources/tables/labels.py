"""The labels table."""

from dataclasses import replace

import numpy as np
import polars as pl

from icucast.catalogue.cells import key
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import NO_START, Examples, Outcome, Stays
from icucast.cohort.labels import COMPETING, Labels
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.records import Records, stay_column
from icucast.sources.stays import in_split
from icucast.sources.tables.columns import NumberParser, read_ids, unmatched_ids_error
from icucast.sources.tables.files import open_table
from icucast.sources.tables.headers import header_key
from icucast.sources.tables.outcomes import filled, read_outcomes
from icucast.sources.tables.patients import OWN_KIND, patient_links, patients_of
from icucast.sources.tables.rows import Table
from icucast.sources.tables.stays import columns_set_aside
from icucast.sources.tables.survival import onset_of, refuse_survival_times, with_onsets
from icucast.sources.tables.times import (
    LONGEST_STAY,
    TimeParser,
    check_offsets_agree,
    hours_between,
    refuse_spreadsheet_dates,
)

# Unnoticed, such a column would move each label to the default time, when its outcome may be long past.
_TIMES = ("predictiontime", "predictionhour", "indextime", "charttime", "timestamp", "datetime", "hour", "hours")


def add_labels(records: Records, options: ReadOptions, learned: tuple[Outcome, ...] | None) -> None:
    """Replace the records' own labels by those of the labels table, if one is given."""
    if options.labels is None:
        return
    if options.tasks:
        raise InputError("--tasks and --labels both give the outcomes. Choose one.")
    records.labels, stays = read_labels(options, records.stay_arrays(), learned, records.audit, records)
    records.stays = records.stays.with_columns(patient_id=pl.Series(stays.patient, dtype=pl.String))
    asked = set(map(header_key, options.set_aside))
    records.stay_columns |= {
        name: pl.Series(cells.tolist()) for name, cells in stays.columns.items() if header_key(name) in asked
    }
    records.whole_stays = False


def read_labels(
    options: ReadOptions,
    stays: Stays,
    learned: tuple[Outcome, ...] | None,
    audit: Audit,
    records: Records | None = None,
) -> tuple[Labels, Stays]:
    """The labels of the stays that --split keeps, and all the stays with any patients that the table names.

    `learned` are the outcomes of the model that the data is read for, if there is one. `records` are those of
    the `stays`, unless these are a prepared cohort's.
    """
    table = open_table(options.labels, options, "labels")
    id_column = table.require("stay_id")
    rows, stay = _of_stays(table, table.read_all(audit, "labels"), stays, audit)
    table, rows, competing = with_onsets(table, rows)

    roles = {role: table.column(role) for role in ("stay_id", "patient_id", "time", "weight")}
    chosen = {table.named(name) for name in (*options.outcome, *(one.family or one.name for one in learned or ()))}
    ignored = (table.id_and_time_columns() | {table.named(name) for name in options.static}) - chosen
    others = [name for name in table.columns if name not in roles.values() and name not in ignored]
    if not roles["time"] and (times := [name for name in others if header_key(name) in _TIMES and name not in chosen]):
        raise InputError(
            f"{table.name} has no time column, and {times[0]} may be one. If it is the time of the prediction, pass "
            f"--column time={times[0]}; else remove or rename it."
        )
    numbers = NumberParser(table, [name for name in table.columns if name not in (id_column, roles["patient_id"])])
    set_aside = columns_set_aside(table, rows, {*roles.values(), *chosen}, numbers)
    stays = _with_columns(stays, stay, set_aside, table, rows)
    others = [name for name in others if name not in set_aside]
    by_outcome = {table.named(outcome): name for name in others if (outcome := onset_of(name))}
    onsets = {name: by_outcome[name] for name in others if name in by_outcome}
    candidates = sorted(set(others).difference(onsets.values()), key=key)
    found = read_outcomes(table, rows, candidates, numbers, learned, audit)
    times_suffice = roles["time"] and (learned is not None or not candidates)  # the table says only when to predict
    if not found and not times_suffice:
        wanted = f"none of the model's outcomes ({listing(item.name for item in learned)})" if learned else "no outcome"
        renaming = ", or say which is which with --rename COLUMN=OUTCOME" if learned else ""
        raise InputError(
            f"{table.name} has {wanted}. Its columns are: {listing(table.columns, 30)}. Give a column "
            f"of 0 and 1, of classes or of numbers for each outcome{renaming}."
        )

    def hours(column: str | None) -> np.ndarray:
        if column is None:
            return np.full(len(rows), np.nan)
        return _hours(TimeParser(table, column, False, numbers, audit), rows, stays.start[stay], stays.zoned)

    time = hours(roles["time"])
    if column := roles["time"]:
        table.refuse(rows, pl.Series(time < 0), column, "is {}, before the stay's start", "Correct or remove it.")
    weight = np.ones(len(rows), np.float32)
    if column := roles["weight"]:
        given = numbers.floats(rows, column)
        wrong = filled(rows[column]) & ~given.is_between(1e-30, 1e30).fill_null(False)
        table.refuse(
            rows, wrong, column, "is {}", "Give a sampling weight above 0 and up to 1e30, or leave it empty for 1."
        )
        weight = given.fill_null(1.0).to_numpy().astype(np.float32)
    links = patient_links(table, rows, read_ids(table, rows, id_column))
    stays = _with_patients(stays, records.patient_links if records else None, links, table.name)

    def matrix(columns: list[np.ndarray]) -> np.ndarray:
        return np.array(columns, np.float32).reshape(len(columns), len(rows)).T

    onset = matrix([hours(onsets.get(outcome.family or outcome.name)) for outcome in found])
    examples = Examples(stay=stay, time=time, labels=matrix(list(found.values())), weight=weight, onset=onset)
    examples.labels[competing] = COMPETING
    labels = Labels(examples, tuple(found))
    if column := roles["time"]:
        refuse_survival_times(table, column, labels, _record_ends(stays, records)[stay], training=learned is None)
    return labels, stays


def _of_stays(table: Table, rows: pl.DataFrame, stays: Stays, audit: Audit) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows of the stays that --split keeps, and the index of each row's stay."""
    chosen = np.flatnonzero(in_split(stays.split, table.options.split))
    ids = read_ids(table, rows, table.require("stay_id"))
    place = ids.replace_strict(stays.id[chosen].tolist(), chosen, default=None, return_dtype=pl.Int64)
    unmatched = int((~ids.is_in(stays.id.tolist())).sum())
    if unmatched == len(ids):
        raise unmatched_ids_error(table.name, ids, sorted(stays.id[chosen]))
    if unmatched:
        audit.notes.append(f"{unmatched:,} of {len(ids):,} rows of labels match no stay, and are not used.")
    audit.count("labels", "matches no stay", unmatched)
    audit.count("labels", "in an excluded stay", place.null_count() - unmatched)
    audit.count("labels", KEPT, len(ids) - place.null_count())
    return rows.filter(place.is_not_null()), place.drop_nulls().to_numpy()


def _with_columns(
    stays: Stays, stay: np.ndarray, given: dict[str, pl.Series], table: Table, rows: pl.DataFrame
) -> Stays:
    """The stays with these columns of the labels, in place of their own of the same names."""
    replaced = set(map(header_key, given))
    columns = {name: cells for name, cells in stays.columns.items() if header_key(name) not in replaced}
    for name, cells in given.items():
        known = pl.DataFrame({"stay": stay, "cell": cells})
        differs = known.select(pl.col("cell") != pl.col("cell").drop_nulls().first().over("stay")).to_series()
        remedy = "Give one value for each stay."
        table.refuse(rows, differs.fill_null(False), name, "is {}, unlike an earlier row of that stay", remedy)
        every_stay = pl.DataFrame({"stay": np.arange(len(stays.id))})
        by_stay = every_stay.join(known.drop_nulls().unique("stay"), "stay", "left", maintain_order="left")
        columns[name] = stay_column(by_stay["cell"])
    return replace(stays, columns=columns)


def _hours(clock: TimeParser, rows: pl.DataFrame, start: np.ndarray, zoned: bool) -> np.ndarray:
    times = clock.read(rows)
    if times.dtype != pl.Float64:
        unplaced = times.is_not_null() & pl.Series(start == NO_START)
        remedy = "Give hours since admission, or a stays table with a start column."
        clock.table.refuse(rows, unplaced, clock.column, "is a timestamp, and the stay has no start", remedy)
        check_offsets_agree(clock, zoned, "the events' time")
        times = hours_between(start, times)
    elif times.count() and times.drop_nulls().to_numpy().min() > LONGEST_STAY:  # some onsets may come years later
        refuse_spreadsheet_dates(clock, rows, times, pl.Series(start).set(pl.Series(start == NO_START), None))
    return times.to_numpy()


def _with_patients(stays: Stays, known: pl.DataFrame | None, given: pl.DataFrame, where: str) -> Stays:
    """The stays with their patients, by the links that were `known` and those `given` with the labels."""
    if given.is_empty():
        return stays
    ids = pl.Series(stays.id.tolist(), dtype=pl.String)
    if known is None:
        known = pl.DataFrame({"stay_id": ids, "kind": OWN_KIND, "id": stays.patient.tolist()})
        known = known.filter(pl.col("stay_id") != pl.col("id"))
    patients = patients_of(ids, pl.concat([known, given]), where)
    return replace(stays, patient=patients.fill_null(ids).to_numpy())


def _record_ends(stays: Stays, records: Records | None) -> np.ndarray:
    """The hour at which each stay ended or else, where the events are at hand, that of its last."""
    last = np.full(len(stays.id), np.nan)
    if records is not None and np.isnan(stays.end).any():
        latest = records.events.lazy().group_by("stay").agg(pl.col("time").max()).collect(engine="streaming")
        last[latest["stay"].to_numpy()] = latest["time"].to_numpy()
    return np.where(np.isnan(stays.end), last, stays.end)
