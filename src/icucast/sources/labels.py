"""The labels table."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from icucast import limits
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cells import LARGEST, key
from icucast.cohort.cohort import NO_START, Examples, Outcome, Stays
from icucast.cohort.examples import Labels
from icucast.errors import InputError, listing
from icucast.sources.columns import Numbers, present, read_ids
from icucast.sources.files import Table, open_table
from icucast.sources.options import Reading
from icucast.sources.stays import one_patient_each
from icucast.sources.times import ZONED, Clock, check_alike, hours_between

_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_ONSET = "_onset"
_WITH_UNIT = r"^-?\p{Sc} ?-?[\d.,]+$|^[<>-]?[\d.,]+( [\p{L}\p{Sc}]\S*| ?[%\p{Sc}])$"  # meant as a label


def read_labels(
    reading: Reading, stays: Stays, known: Collection[str], learned: tuple[Outcome, ...] | None, audit: Audit
) -> tuple[Labels, Stays]:
    """The labels of `stays`, and the stays with any patients named there.

    `known` are the ids of all the data's stays, chosen or not; `learned` are a model's outcomes.
    """
    table = open_table(reading.labels, reading, "labels")
    id_column = table.require("stay_id")
    rows = table.whole(audit, "labels")
    ids = read_ids(table, rows, id_column)
    place = ids.replace_strict(
        stays.id.tolist(), np.arange(len(stays.id)), default=None, return_dtype=pl.Int64
    )
    strangers = int((~ids.is_in(list(known))).sum())
    if strangers == len(ids):
        raise InputError(
            f"{table.name}: no {id_column} matches a stay. It has {listing(ids.head(3))}, and the data "
            f"has {listing(stays.id[:3])}. Ids are text: 007 is not 7."
        )
    if strangers:
        audit.notes.append(f"{strangers:,} of {len(ids):,} rows of labels match no stay, and are not used.")
    audit.count("labels", "matches no stay", strangers)
    audit.count("labels", "in an excluded stay", place.null_count() - strangers)
    audit.count("labels", KEPT, len(ids) - place.null_count())
    rows, stay = rows.filter(place.is_not_null()), place.drop_nulls().to_numpy()

    roles = {role: table.column(role) for role in ("stay_id", "patient_id", "time", "weight")}
    others = [name for name in table.columns if name not in roles.values()]
    numbers = Numbers(table, [name for name in table.columns if name not in (id_column, roles["patient_id"])])
    onsets = {name: onset for name in others for onset in others if key(onset) == key(name) + _ONSET}
    candidates = sorted((name for name in others if name not in onsets.values()), key=key)
    found = _outcomes(table, rows, candidates, numbers, learned, audit)
    if not found and not (roles["time"] and (learned is not None or not candidates)):
        wanted = (
            f"none of the model's outcomes ({listing(item.name for item in learned)})"
            if learned
            else "no outcome"
        )
        raise InputError(
            f"{table.name} has {wanted}. Its columns are: {listing(table.columns, 30)}. Give a column "
            "of 0 and 1, or of numbers, for each outcome."
        )

    zoned = ZONED in audit.notes

    def hours(column: str | None) -> np.ndarray:
        if column is None:
            return np.full(len(rows), np.nan)
        clock = Clock(table, column, False, numbers, audit)
        times = clock.read(rows)
        if times.dtype == pl.Float64:
            return times.to_numpy()
        remedy = "Give hours since admission, or a stays table with a start column."
        unplaced = times.is_not_null() & pl.Series(stays.start[stay] == NO_START)
        table.refuse(rows, unplaced, column, "is a timestamp, and the stay has no start", remedy)
        check_alike(clock, zoned, "the events' time")
        return np.where(
            times.is_null(), np.nan, hours_between(stays.start[stay], times.fill_null(0).to_numpy())
        )

    time, weight = hours(roles["time"]), np.ones(len(rows), np.float32)
    if column := roles["time"]:
        table.refuse(
            rows, pl.Series(time < 0), column, "is {}, before the stay's start", "Correct or remove it."
        )
    if column := roles["weight"]:
        given = numbers.plain(rows, column)
        wrong = _filled(rows[column]) & ~given.is_between(1e-30, 1e30).fill_null(False)
        table.refuse(rows, wrong, column, "is {}", "Give a sampling weight above 0, or leave it empty for 1.")
        weight = given.fill_null(1.0).to_numpy().astype(np.float32)
    if column := roles["patient_id"]:
        stays = _with_patients(stays, stay, read_ids(table, rows, column, required=False), table.name)

    def matrix(columns: list[np.ndarray]) -> np.ndarray:
        return np.array(columns, np.float32).reshape(len(columns), len(rows)).T

    onset = matrix([hours(onsets.get(outcome.name)) for outcome in found])
    return Labels(Examples(stay, time, matrix(list(found.values())), weight, onset), tuple(found)), stays


def _outcomes(
    table: Table,
    rows: pl.DataFrame,
    columns: list[str],
    numbers: Numbers,
    learned: tuple[Outcome, ...] | None,
    audit: Audit,
) -> dict[Outcome, np.ndarray]:
    named = {name.casefold() for name in table.reading.outcome}
    binary = {outcome.name.casefold(): outcome.binary for outcome in learned or ()}
    if learned is not None:
        columns = [name for name in columns if name.casefold() in binary]
    elif named and named <= {name.casefold() for name in columns}:
        columns = [name for name in columns if name.casefold() in named]
    if len(columns) > limits.OUTCOMES:
        raise InputError(f"{table.name} has {len(columns)} outcomes, and the limit is {limits.OUTCOMES}. "
                         "Choose some with --outcome.")  # fmt: skip
    found = {}
    for name in columns:
        cells, filled = rows[name], _filled(rows[name])
        words = values = pl.repeat(None, len(rows), dtype=pl.Float64, eager=True)
        if cells.dtype == pl.String:
            words = (
                cells.str.normalize("NFKC")
                .str.to_lowercase()
                .replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
            )
        if cells.dtype == pl.String or cells.dtype.is_numeric():
            values = numbers.plain(rows, name).fill_null(words)
        measured = cells.dtype == pl.String and cells.str.contains(_WITH_UNIT).any()
        if values.null_count() == len(rows) and not measured and name.casefold() not in named | binary.keys():
            audit.notes.append(f"The labels' column {name} holds no labels, and is not used.")
            continue
        remedy = "Give 1 or 0 (or true, false, yes, no) or a number, or leave it empty where it is unknown."
        table.refuse(rows, filled & ~(values.abs() <= LARGEST).fill_null(False), name, "is {}", remedy)
        other = ~values.is_in([0.0, 1.0])
        # A stray 2, 9 or -1 among zeros and ones is a typing slip or a code for unknown, not a measurement.
        coded = (
            values.filter(other).n_unique() == 1
            and {0.0, 1.0} <= set(values.unique())
            and (values.filter(other)[0] not in (2, 0.5) or 20 * other.sum() < len(rows))
        )
        is_binary = binary.get(name.casefold(), not other.any() or words.is_not_null().any() or coded)
        if is_binary:
            remedy = "Give 1 or 0, or leave it empty where it is unknown."
            table.refuse(rows, other, name, "is {}, in an outcome of 0 and 1", remedy)
        found[Outcome(name, is_binary)] = values.to_numpy()
    return found


def _filled(cells: pl.Series) -> pl.Series:
    return (present(cells) if cells.dtype == pl.String else cells).is_not_null()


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
