"""The columns of the labels table that hold outcomes, and the kind of each."""

import shlex

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import LARGEST, key, read_number
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Outcome
from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.errors import InputError, listing
from icucast.sources.tables.columns import NumberParser, missing_as_null, nulls
from icucast.sources.tables.rows import Table

_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_WITH_UNIT = r"^-?\p{Sc} ?-?[\d.,]+$|^[<>-]?[\d.,]+( [\p{L}\p{Sc}]\S*| ?[%\p{Sc}])$"  # such as $12 or 3 days


def read_outcomes(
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
    unused = []
    classes = _positive_labels(table, rows, columns, required=learned is None)
    for name in columns:
        if name in classes:
            found[Outcome(name, BINARY)] = _by_class(table, rows, name, classes[name])
            continue
        cells = rows[name]
        values = nulls(len(rows))
        words = _words(cells)
        if cells.dtype == pl.String or cells.dtype.is_numeric():
            values = numbers.floats(rows, name).fill_null(words)
        measured = cells.dtype == pl.String and cells.str.contains(_WITH_UNIT).any()
        if values.null_count() == len(rows) and not measured and name.casefold() not in named | binary.keys():
            unused.append(name)
            audit.notes.append(
                f"The labels' column {name} holds no labels, and is not used. {_ask_for_class(cells)}".strip()
            )
            continue
        remedy = "Give 1 or 0 (or true, false, yes, no) or a number, or leave it empty where it is unknown."
        if not measured and values.null_count() == len(rows):
            remedy = _ask_for_class(cells) or remedy
        table.refuse(rows, filled(cells) & ~(values.abs() <= LARGEST).fill_null(False), name, "is {}", remedy)
        is_binary = binary.get(name.casefold(), words.is_not_null().any() or _two_classes(values.drop_nulls()))
        if is_binary:
            remedy = _ask_for_class(cells) or "Give 1 or 0, or leave it empty where it is unknown."
            table.refuse(rows, ~values.is_in([0.0, 1.0]), name, "is {}, in an outcome of two classes", remedy)
        found[Outcome(name, BINARY if is_binary else NUMERIC)] = values.to_numpy()
    for name in unused:
        if not found and (remedy := _ask_for_class(rows[name])):
            raise InputError(f"{table.name}: {name} has two classes, neither of which is 1 or yes. {remedy}")
    return found


def _classes(cells: pl.Series) -> pl.Series:
    """Labels in the form in which --positive is compared with them; null where they are unknown."""
    text = missing_as_null(cells.cast(pl.String)).str.replace(r"^(-?\d+)\.0+$", "$1")
    return text.replace({label: key(label) for label in text.unique().drop_nulls()})


def _ask_for_class(cells: pl.Series) -> str:
    """The remedy for a column of two classes that are not yes and no. It is empty for any other column."""
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return ""
    classes = _classes(cells)
    labels = cells.filter(classes.is_first_distinct() & classes.is_not_null()).cast(pl.String).sort()
    if len(labels) != 2 or _words(labels).count() or "0" in classes:
        return ""
    options = " or ".join(f"--positive {shlex.quote(label)}" for label in labels)
    return f"Say which class is the positive one, with {options}."


def _positive_labels(table: Table, rows: pl.DataFrame, columns: list[str], required: bool) -> dict[str, list[str]]:
    """For each column that --positive applies to, the labels that count as 1."""
    found: dict[str, list[str]] = {}
    for given in table.options.positive:
        outcome, _, label = given.partition("=")
        if label and (column := table.named(outcome)):
            own = [column] if key(label) in _classes(rows[column]) or not required else []
        else:
            label = given
            own = [name for name in columns if key(label) in _classes(rows[name])]
            # A 2 among the days of a stay is no class.
            own = [
                name for name in own if read_number(label) is None or _classes(rows[name]).drop_nulls().n_unique() <= 2
            ]
        if required and not own:
            raise InputError(f"--positive {given} matches no label of {listing(columns)} in {table.name}. Check it.")
        for name in own:
            found.setdefault(name, []).append(key(label))
    return found


def _by_class(table: Table, rows: pl.DataFrame, column: str, positive: list[str]) -> np.ndarray:
    """1 for the `positive` labels and 0 for the one other class. A third may be a slip, or mean unknown."""
    classes = _classes(rows[column])
    is_positive = classes.is_in(positive)
    negative = classes.filter(~is_positive).mode().sort().head(1).to_list()
    remedy = "Give one label for the negative class, and leave it empty where it is unknown."
    table.refuse(rows, ~classes.is_in(positive + negative), column, "is {}, a third class", remedy)
    return is_positive.cast(pl.Float64).to_numpy()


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


def filled(cells: pl.Series) -> pl.Series:
    return (missing_as_null(cells) if cells.dtype == pl.String else cells).is_not_null()
