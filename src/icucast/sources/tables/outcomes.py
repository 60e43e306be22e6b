"""The columns of the labels table that hold outcomes, and the kind of each."""

import shlex

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import LARGEST, key, read_number
from icucast.catalogue.sentinels import SENTINELS, sentinels_beyond
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Outcome
from icucast.cohort.kinds import BINARY, NUMERIC, OutcomeKind
from icucast.errors import InputError, listing
from icucast.sources.tables.classes import by_class, class_names, refuse_ambiguous, unlike_classes
from icucast.sources.tables.columns import NumberParser, missing_as_null, nulls, without_zero_decimals
from icucast.sources.tables.rows import Table

MIN_LABELS = 20  # among fewer, a number that stands apart may be real
_CLASSES = "--classes"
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
    # --outcome may name one class, as COLUMN=class.
    named = {(table.named(name) or name.partition("=")[0]).casefold() for name in table.options.outcome}
    known: dict[str, list[Outcome]] = {}
    for outcome in learned or ():
        known.setdefault((outcome.family or outcome.name).casefold(), []).append(outcome)
    stated = _stated_kinds(table, columns) if learned is None else {}
    if learned is not None:
        columns = [name for name in columns if name.casefold() in known]
    elif named and named <= {name.casefold() for name in columns}:
        columns = [name for name in columns if name.casefold() in named]
    _check_count(table, len(columns))
    found: dict[Outcome, np.ndarray] = {}
    texts = []
    positive = _positive_labels(table, rows, columns, required=learned is None)
    for name in columns:
        own = known.get(name.casefold(), [])
        cells = rows[name]
        values = _values(rows, name, numbers)
        if stated.get(name) == _CLASSES or (own and own[0].classes):
            found |= by_class(name, cells, own)
        elif name in positive:
            found[Outcome(name, BINARY)] = _by_positive(table, rows, name, positive[name])
        elif not own and name not in stated and not values.count() and not _is_measured(cells):
            texts.append(name)
        else:
            kind = own[0].kind if own else (NUMERIC if name in stated else None)
            for outcome, labels in _numbers(table, rows, name, values, kind).items():
                found[outcome] = labels if outcome.binary else _without_codes(name, labels, audit)
    others = bool(found)
    for name in texts:
        found |= _text(table, rows, name, name.casefold() in named, others or len(texts) > 1, audit)
    for name in texts:
        if not found and (remedy := _ask_for_class(rows[name])):
            raise InputError(f"{table.name}: {name} has two classes, neither of which is 1 or yes. {remedy}")
    _check_count(table, len(found))
    return found


def _check_count(table: Table, count: int) -> None:
    if count > limits.OUTCOMES:
        raise InputError(
            f"{table.name} has {count} outcomes, and the limit is {limits.OUTCOMES}. Choose some with --outcome."
        )


def _stated_kinds(table: Table, columns: list[str]) -> dict[str, str]:
    """For each column that --classes or --numeric names, that option."""
    stated: dict[str, str] = {}
    for option, names in {_CLASSES: table.options.classes, "--numeric": table.options.numeric}.items():
        for name in names:
            column = table.named(name)
            if column is None or column not in columns:
                raise InputError(f"{option} {name} is no outcome of {table.name}. Choose from {listing(columns)}.")
            if stated.setdefault(column, option) != option:
                raise InputError(f"--classes and --numeric both name {column}. Keep one.")
    return stated


def _values(rows: pl.DataFrame, column: str, numbers: NumberParser) -> pl.Series:
    """The numbers, with 1 for yes and 0 for no; null for all else."""
    cells = rows[column]
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return nulls(len(rows))
    return numbers.floats(rows, column).fill_null(_words(cells))


def _is_measured(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and cells.str.contains(_WITH_UNIT).any()


def _text(
    table: Table, rows: pl.DataFrame, column: str, asked: bool, among_others: bool, audit: Audit
) -> dict[Outcome, np.ndarray]:
    """Three or more texts are classes, unless they look like remarks beside other columns. Two need --positive."""
    cells = rows[column]
    reason = _ask_for_class(cells)
    if cells.dtype == pl.String and class_names(cells).drop_nulls().n_unique() > 2:
        reason = unlike_classes(cells) if among_others and not asked else ""
        if not reason:
            return by_class(column, cells)
    if asked:
        return _numbers(table, rows, column, nulls(len(rows)), None)
    audit.notes.append(f"The labels' column {column} holds no labels, and is not used. {reason}".strip())
    return {}


def _numbers(
    table: Table, rows: pl.DataFrame, column: str, values: pl.Series, kind: OutcomeKind | None
) -> dict[Outcome, np.ndarray]:
    """A binary or numeric outcome, from the column's `values`. Its `kind` is given where a model or an option says."""
    cells = rows[column]
    as_classes = f" If these are classes, pass --classes {shlex.quote(column)}." if kind is None else ""
    remedy = "Give 1 or 0 (or true, false, yes, no) or a number, or leave it empty where it is unknown." + as_classes
    if not _is_measured(cells) and not values.count():
        remedy = _ask_for_class(cells) or remedy
    table.refuse(rows, filled(cells) & ~(values.abs() <= LARGEST).fill_null(False), column, "is {}", remedy)
    if kind is None and (_words(cells).count() or _two_classes(values.drop_nulls())):
        kind = BINARY
    if kind is None:
        refuse_ambiguous(table.name, column, values)
    if kind == BINARY:
        remedy = _ask_for_class(cells) or f"Give 1 or 0, or leave it empty where it is unknown.{as_classes}"
        table.refuse(rows, ~values.is_in([0.0, 1.0]), column, "is {}, in an outcome of two classes", remedy)
    return {Outcome(column, kind or NUMERIC): values.to_numpy()}


def _without_codes(column: str, labels: np.ndarray, audit: Audit) -> np.ndarray:
    """Numeric labels, unknown where they are a code for missing that stands apart, such as a stay of -1 days."""
    rounded = labels.astype(np.float32)
    others = labels[~np.isnan(labels) & ~np.isin(rounded, SENTINELS)]
    if len(others) < MIN_LABELS:
        return labels
    lowest, highest = others.min(), others.max()
    is_short_scale = lowest <= 0 and highest < 10  # on which -1 may be the next step
    codes = sentinels_beyond(lowest, highest, possible=-1 if is_short_scale else -np.inf)
    coded = np.isin(rounded, np.array(codes, np.float32))
    if coded.any():
        spelled = listing(f"{code:g}" for code in np.unique(rounded[coded]))
        audit.notes.append(f"{coded.sum():,} of the labels of {column} are {spelled}, which is taken for unknown.")
    return np.where(coded, np.nan, labels)


def _classes(cells: pl.Series) -> pl.Series:
    """Labels in the form in which --positive is compared with them; null where they are unknown."""
    text = without_zero_decimals(missing_as_null(cells.cast(pl.String)))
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
            if read_number(label):  # a 2 among the days of a stay is no class
                own = [name for name in own if _classes(rows[name]).drop_nulls().n_unique() <= 2]
        if required and not own:
            raise InputError(f"--positive {given} matches no label of {listing(columns)} in {table.name}. Check it.")
        for name in own:
            found.setdefault(name, []).append(key(label))
    return found


def _by_positive(table: Table, rows: pl.DataFrame, column: str, positive: list[str]) -> np.ndarray:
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
