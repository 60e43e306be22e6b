"""The labels table."""

from dataclasses import replace

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import LARGEST, key
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import NO_START, Examples, Outcome, Stays
from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.cohort.labels import Labels
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.records import Records
from icucast.sources.stays import in_split
from icucast.sources.tables.columns import NumberParser, missing_as_null, nulls, read_ids, unmatched_ids_error
from icucast.sources.tables.files import open_table
from icucast.sources.tables.headers import header_key
from icucast.sources.tables.rows import Table
from icucast.sources.tables.stays import one_patient_each
from icucast.sources.tables.times import TimeParser, check_offsets_agree, hours_between

_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_ONSET = "_onset"
# Unnoticed, such a column would move each label to the default time, when its outcome may be long past.
_TIMES = ("predictiontime", "predictionhour", "indextime", "charttime", "timestamp", "datetime", "hour", "hours")
_WITH_UNIT = r"^-?\p{Sc} ?-?[\d.,]+$|^[<>-]?[\d.,]+( [\p{L}\p{Sc}]\S*| ?[%\p{Sc}])$"  # such as $12 or 3 days


def add_labels(records: Records, options: ReadOptions, learned: tuple[Outcome, ...] | None) -> None:
    """Replace the records' own labels by those of the labels table, if one is given."""
    if options.labels is None:
        return
    if options.tasks:
        raise InputError("--tasks and --labels both give the outcomes. Choose one.")
    records.labels, stays = read_labels(options, records.stay_arrays(), learned, records.audit)
    records.stays = records.stays.with_columns(patient_id=pl.Series(stays.patient, dtype=pl.String))
    records.whole_stays = False


def read_labels(
    options: ReadOptions, stays: Stays, learned: tuple[Outcome, ...] | None, audit: Audit
) -> tuple[Labels, Stays]:
    """The labels of the stays that --split keeps, and all the stays with any patients that the table names.

    `learned` are the outcomes of the model that the data is read for, if there is one.
    """
    table = open_table(options.labels, options, "labels")
    id_column = table.require("stay_id")
    rows, stay = _of_stays(table, table.read_all(audit, "labels"), stays, audit)

    roles = {role: table.column(role) for role in ("stay_id", "patient_id", "time", "weight")}
    chosen = {table.named(name) for name in (*options.outcome, *(outcome.name for outcome in learned or ()))}
    ignored = (table.id_and_time_columns() | {table.named(name) for name in options.static}) - chosen
    others = [name for name in table.columns if name not in roles.values() and name not in ignored]
    if not roles["time"] and (times := [name for name in others if header_key(name) in _TIMES and name not in chosen]):
        raise InputError(
            f"{table.name} has no time column, and {times[0]} may be one. If it is the time of the prediction, pass "
            f"--column time={times[0]}; else remove or rename it."
        )
    numbers = NumberParser(table, [name for name in table.columns if name not in (id_column, roles["patient_id"])])
    onsets = {name: onset for name in others for onset in others if key(onset) == key(name) + _ONSET}
    candidates = sorted((name for name in others if name not in onsets.values()), key=key)
    found = _outcomes(table, rows, candidates, numbers, learned, audit)
    times_suffice = roles["time"] and (learned is not None or not candidates)  # the table says only when to predict
    if not found and not times_suffice:
        wanted = f"none of the model's outcomes ({listing(item.name for item in learned)})" if learned else "no outcome"
        raise InputError(
            f"{table.name} has {wanted}. Its columns are: {listing(table.columns, 30)}. Give a column "
            "of 0 and 1, or of numbers, for each outcome."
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
        wrong = _filled(rows[column]) & ~given.is_between(1e-30, 1e30).fill_null(False)
        table.refuse(
            rows, wrong, column, "is {}", "Give a sampling weight above 0 and up to 1e30, or leave it empty for 1."
        )
        weight = given.fill_null(1.0).to_numpy().astype(np.float32)
    if column := roles["patient_id"]:
        stays = _with_patients(stays, stay, read_ids(table, rows, column, required=False), table.name)

    def matrix(columns: list[np.ndarray]) -> np.ndarray:
        return np.array(columns, np.float32).reshape(len(columns), len(rows)).T

    onset = matrix([hours(onsets.get(outcome.name)) for outcome in found])
    examples = Examples(stay=stay, time=time, labels=matrix(list(found.values())), weight=weight, onset=onset)
    return Labels(examples, tuple(found)), stays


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


def _hours(clock: TimeParser, rows: pl.DataFrame, start: np.ndarray, zoned: bool) -> np.ndarray:
    times = clock.read(rows)
    if times.dtype != pl.Float64:
        unplaced = times.is_not_null() & pl.Series(start == NO_START)
        remedy = "Give hours since admission, or a stays table with a start column."
        clock.table.refuse(rows, unplaced, clock.column, "is a timestamp, and the stay has no start", remedy)
        check_offsets_agree(clock, zoned, "the events' time")
        times = hours_between(start, times)
    return times.to_numpy()


def _outcomes(
    table: Table,
    rows: pl.DataFrame,
    columns: list[str],
    numbers: NumberParser,
    learned: tuple[Outcome, ...] | None,
    audit: Audit,
) -> dict[Outcome, np.ndarray]:
    named = {name.casefold() for name in table.options.outcome}
    binary = {outcome.name.casefold(): outcome.binary for outcome in learned or ()}
    if learned is not None:
        columns = [name for name in columns if name.casefold() in binary]
    elif named and named <= {name.casefold() for name in columns}:
        columns = [name for name in columns if name.casefold() in named]
    if len(columns) > limits.OUTCOMES:
        raise InputError(
            f"{table.name} has {len(columns)} outcomes, and the limit is {limits.OUTCOMES}. Choose some with --outcome."
        )
    found = {}
    for name in columns:
        cells = rows[name]
        values = nulls(len(rows))
        words = _words(cells)
        if cells.dtype == pl.String or cells.dtype.is_numeric():
            values = numbers.floats(rows, name).fill_null(words)
        measured = cells.dtype == pl.String and cells.str.contains(_WITH_UNIT).any()
        if values.null_count() == len(rows) and not measured and name.casefold() not in named | binary.keys():
            audit.notes.append(f"The labels' column {name} holds no labels, and is not used.")
            continue
        remedy = "Give 1 or 0 (or true, false, yes, no) or a number, or leave it empty where it is unknown."
        table.refuse(rows, _filled(cells) & ~(values.abs() <= LARGEST).fill_null(False), name, "is {}", remedy)
        is_binary = binary.get(name.casefold(), words.is_not_null().any() or _two_classes(values.drop_nulls()))
        if is_binary:
            remedy = "Give 1 or 0, or leave it empty where it is unknown."
            table.refuse(rows, ~values.is_in([0.0, 1.0]), name, "is {}, in an outcome of two classes", remedy)
        found[Outcome(name, BINARY if is_binary else NUMERIC)] = values.to_numpy()
    return found


def _words(cells: pl.Series) -> pl.Series:
    """1 for yes and 0 for no, in any spelling; null for all else."""
    if cells.dtype != pl.String:
        return nulls(len(cells))
    plain = cells.str.normalize("NFKC").str.to_lowercase()
    return plain.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)


def _two_classes(values: pl.Series) -> bool:
    """Whether numbers are meant as yes and no, rightly coded or not, rather than as measurements."""
    distinct = set(values.unique())
    others = distinct - {0, 1}
    if not others or distinct in ({1, 2}, {-1, 1}):
        return not others or len(values) >= 10  # a few 1s and 2s may be measurements
    if len(others) > 1 or not distinct >= {0, 1}:
        return False
    # A stray 9 or -1 among zeros and ones is a slip or a code for unknown. A frequent 2 or 0.5 is a third grade.
    [other] = others
    return other not in (2, 0.5) or 20 * int((values == other).sum()) < len(values)


def _filled(cells: pl.Series) -> pl.Series:
    return (missing_as_null(cells) if cells.dtype == pl.String else cells).is_not_null()


def _with_patients(stays: Stays, stay: np.ndarray, patients: pl.Series, where: str) -> Stays:
    known = np.flatnonzero(stays.patient != stays.id)
    pairs = pl.DataFrame(
        {
            "stay_id": stays.id[np.append(known, stay)].tolist(),
            "patient_id": [*stays.patient[known], *patients],
        },
        schema={"stay_id": pl.String, "patient_id": pl.String},
    )
    named = dict(one_patient_each(pairs, where).iter_rows())
    return replace(stays, patient=np.array([named.get(name, name) for name in stays.id], object))
