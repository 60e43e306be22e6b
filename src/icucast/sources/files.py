"""A table in any container, as batches of rows: text files, Parquet, Excel, and pandas or Polars frames."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from icucast.cohort.audit import Audit
from icucast.cohort.cells import key, spelling
from icucast.errors import InputError, listing
from icucast.sources.options import ROLES, Reading

ROW = "\0row"  # the column of row numbers, as an editor or spreadsheet shows them
TEXT_FILES = (".csv", ".tsv", ".txt", ".psv", ".tab")
PARQUET_FILES = (".parquet", ".pq")
EXCEL_FILES = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_TOTALS = ("total", "totals", "grand total", "sum")
_TOP = 50  # rows among which the header is looked for
_BATCH_ROWS, _BATCH_CHARACTERS = 1 << 20, 1 << 24
_OTHER_NAMES = {"patient_id": ("subject_id",)}  # unnoticed, it would put one patient on both sides of a split


@dataclass
class Table:
    name: str  # for messages
    columns: list[str]
    raw_batches: Callable[[], Iterator[pl.DataFrame]]
    reading: Reading
    separator: str | None = None

    def column(self, role: str) -> str | None:
        """The column that has a role, under the name given with --column or else under the role's own."""
        for name in (*self.reading.columns.get(role, ()), role, *_OTHER_NAMES.get(role, ())):
            if found := self.named(name):
                return found
        return None

    def named(self, name: str) -> str | None:
        found = [column for column in self.columns if key(column) == key(name)]
        found = found or [column for column in self.columns if _plain(column) == _plain(name)]
        if len(found) > 1:
            raise InputError(f"{self.name} has the columns {listing(found)}, which are one name. Keep one.")
        return found[0] if found else None

    def require(self, role: str) -> str:
        if found := self.column(role):
            return found
        raise InputError(f"{self.name} has no {role} column. Its columns are: {listing(self.columns, 30)}. "
                         f"Say which it is with --column {role}=NAME.")  # fmt: skip

    def batches(self, audit: Audit | None = None, table: str = "") -> Iterator[pl.DataFrame]:
        """Rows with text trimmed and empty cells null, less blank rows and repeats of the header."""
        for batch in self.raw_batches():
            batch = batch.select(ROW, *(_tidy(name, batch.schema[name]) for name in self.columns))
            texts = [name for name in self.columns if batch.schema[name] == pl.String]
            blank = pl.all_horizontal(pl.col(name).is_null() for name in map(exactly, self.columns))
            if len(texts) == len(self.columns):
                blank |= pl.all_horizontal(pl.col(exactly(name)).eq_missing(name) for name in texts[:2])
            dropped = batch.select(blank).to_series()
            if audit:
                audit.count(table, "blank, or the header again", dropped.sum())  # type: ignore[arg-type]
            yield batch.filter(~dropped) if dropped.any() else batch

    def whole(self, audit: Audit, table: str) -> pl.DataFrame:
        batches = list(self.batches(audit, table))
        if not sum(map(len, batches)):
            raise InputError(f"{self.name} has a header and no rows. Export it again.")
        rows = pl.concat(batches)
        if len(rows) > 1 and key(str(rows[self.require("stay_id")][-1])).rstrip(":") in _TOTALS:
            audit.count(table, "a row of totals", 1)
            return rows[:-1]
        return rows

    def refuse(self, rows: pl.DataFrame, wrong: pl.Series, column: str, problem: str, remedy: str) -> None:
        """Raise for the first of any `wrong` rows. "{}" in the problem stands for its cell."""
        if wrong.any():
            first, count = wrong.arg_true()[0], wrong.sum()
            problem = problem.replace("{}", repr(str(rows[column][first])[:60]))
            such = f" ({count} such rows)" if count > 1 else ""  # type: ignore[operator]
            raise InputError(f"{self.name}, row {rows[ROW][first]}: {column} {problem}{such}. {remedy}")


def exactly(name: str) -> str:
    """A column's name as Polars must be given it, which would read "*" or "^a$" as a pattern."""
    return f"^{re.escape(name)}$" if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_table(source: Any, reading: Reading, what: str) -> Table:
    """A path or a frame. `what` names a frame in messages."""
    if not isinstance(source, str | PathLike):
        frame = _as_polars(source, what)
        return _typed(f"The {what} frame", frame.columns, lambda: frame.iter_slices(_BATCH_ROWS), reading)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name the {what} table.")
    if suffix(path) in PARQUET_FILES:
        return _parquet(path, reading)
    return _excel(path, reading) if suffix(path) in EXCEL_FILES else _text(path, reading)


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", key(name))


def _tidy(name: str, dtype: pl.DataType) -> pl.Expr:
    cell = pl.col(exactly(name))
    if dtype.is_float():
        return cell.fill_nan(None)
    if dtype.is_numeric() or dtype.is_temporal() or dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return cell
    cell = cell.cast(pl.String).str.strip_chars()
    return pl.when(cell != "").then(cell)


def _column_names(name: str, header: list[str]) -> list[str | None]:
    """None stands for a column without a name, such as a saved row index."""
    names = [
        None if re.fullmatch(r"(Unnamed: \d+|__index_level_\d+__)?", spelling(cell)) else spelling(cell)
        for cell in header
    ]
    for column in names:
        if column and names.count(column) > 1:
            raise InputError(f"{name} has two columns named {column}. Rename or remove one.")
    if not any(names):
        raise InputError(f"{name} is empty. Export it again.")
    return names


def _find_header(rows: list[list[str]], reading: Reading) -> tuple[tuple[int, ...], int]:
    """How much the likeliest row looks like a header, and its place: titles and notes may stand above it."""
    known = {role: {_plain(name) for name in (role, *reading.columns.get(role, ()))} for role in ROLES}

    def likeness(place: int) -> tuple[int, ...]:
        cells = {_plain(cell) for cell in rows[place]} - {""}
        below = next((row for row in reversed(rows[place:]) if any(row)), [])
        roles = sum(bool(cells & names) for names in known.values())
        return (
            bool(cells & known["stay_id"]),
            roles,
            len(rows[place]) == len(below) > 1,
            len(cells) > 1,
            -place,
        )

    return max(((likeness(place), place) for place in range(len(rows))), default=((), 0))


def _typed(
    name: str,
    header: list[str],
    frames: Callable[[], Iterator[pl.DataFrame]],
    reading: Reading,
    first: int = 1,
) -> Table:
    names = _column_names(name, header)

    def batches() -> Iterator[pl.DataFrame]:
        start = first
        for frame in frames():
            named = [series.alias(column) for series, column in zip(frame, names, strict=True) if column]
            yield pl.DataFrame([*named, pl.Series(ROW, np.arange(start, start + len(frame)))])
            start += len(frame)

    return Table(name, [column for column in names if column], batches, reading)


def _as_polars(frame: Any, what: str) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        raise InputError(
            f"The {what} are a {type(frame).__name__}. Give a path, or a pandas or Polars frame."
        )
    if indexed := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(indexed)
    _column_names(f"The {what} frame", list(map(str, frame.columns)))
    # A pandas column of objects may mix numbers and text.
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype == object}  # noqa: E721
    return pl.from_pandas(frame.astype(mixed).rename(columns=str))


@contextmanager
def _damage(path: Path, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except errors as error:
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(
            f"{path} is cut off, damaged or not what its name says ({reason}). Export it again."
        ) from error


def _parquet(path: Path, reading: Reading) -> Table:
    rows = pl.scan_parquet(path, glob=False)

    def frames() -> Iterator[pl.DataFrame]:
        with _damage(path, pl.exceptions.PolarsError):
            for start in range(0, rows.select(pl.len()).collect().item(), _BATCH_ROWS):
                yield rows.slice(start, _BATCH_ROWS).collect()

    with _damage(path, pl.exceptions.PolarsError):
        return _typed(str(path), rows.collect_schema().names(), frames, reading)


def _excel(path: Path, reading: Reading) -> Table:
    import fastexcel

    with _damage(path, fastexcel.FastExcelError):
        book = fastexcel.read_excel(path)
        names = [reading.sheet] if reading.sheet in book.sheet_names else book.sheet_names
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in names
        }
    tops = {
        name: _find_header(list(map(list, sheet.head(_TOP).fill_null("").rows())), reading)
        for name, sheet in sheets.items()
    }
    tables = [name for name in names if tops[name][0][:1] == (True,)]
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables in the sheets {listing(tables)}. Choose one with --sheet, or save "
            "each as a file of its own."
        )
    name = (tables or names)[0]
    sheet, place = sheets[name], tops[name][1]
    header, body = [cell or "" for cell in sheet.row(place)] if len(sheet) else [], sheet[place + 1 :]
    # Excel holds a date as its midnight, so a column of nothing but midnights is one of dates.
    dates = [
        series.str.head(10) for series in body if series.str.contains(r"^\d{4}-\d\d-\d\d 00:00:00$").all()
    ]
    return _typed(str(path), header, lambda: iter([body.with_columns(dates)]), reading, first=place + 2)


@contextmanager
def _opened(path: Path, reading: Reading) -> Iterator[TextIO]:
    encoding = reading.encoding or "utf-8"
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        with (
            _damage(path, EOFError, zlib.error, gzip.BadGzipFile, csv.Error),
            opener(path, "rt", encoding=encoding) as file,
        ):
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text. Name its encoding, as in --encoding cp1252 or "
                         "--encoding utf-16, or save it as UTF-8.") from error  # fmt: skip


def _text(path: Path, reading: Reading) -> Table:
    with _opened(path, reading) as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, _TOP)]
        if lines and "\0" in lines[0]:
            raise UnicodeError
        split = {
            mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in lines]
            for mark in _SEPARATORS
        }
    separator = max(_SEPARATORS, key=lambda mark: _find_header(split[mark], reading)[0])
    place = _find_header(split[separator], reading)[1]
    names = _column_names(str(path), split[separator][place] if lines else [])

    def batches() -> Iterator[pl.DataFrame]:
        with _opened(path, reading) as file:
            start = 1 + len(list(islice(file, place + 1)))
            while text := file.read(_BATCH_CHARACTERS) + file.readline():
                if text.count('"') % 2:  # a quoted cell may hold a line break
                    for line in islice(file, 1000):
                        text += line
                        if line.count('"') % 2:
                            break
                batch, rows = _parse(path, text, separator, names, start)
                start += rows
                yield batch

    return Table(str(path), [name for name in names if name], batches, reading, separator)


def _parse(
    path: Path, text: str, separator: str, names: list[str | None], start: int
) -> tuple[pl.DataFrame, int]:
    """Rows of text, and how many there were. PyArrow reads them since it reports a row that is cut short."""
    import pyarrow as pa
    import pyarrow.csv

    uneven: list[Any] = []
    quoted = '"' in text
    if quoted and separator != "\t":
        text = re.sub(f'(?<=[{separator}]) "(?=[^{separator}\\n])', '"', text)
    keys = [name or f"\0{place}" for place, name in enumerate(names)]
    table = pa.csv.read_csv(
        io.BytesIO(
            text.encode() + b"\n" * (not text.endswith("\n")) + separator.encode() * (len(keys) - 1) + b"\n"
        ),
        pa.csv.ReadOptions(use_threads=False, column_names=keys, block_size=1 << 30),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: uneven.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=[name for name in names if name],
        ),
    )
    for row in uneven:
        if row.text.strip(f" \t\x1a{separator}"):
            raise InputError(
                f"{path}, row {start + row.number - 1}: there are {row.actual_columns} cells, and the "
                f"header has {row.expected_columns}. If the file is cut off, export it again; else "
                f"mend or remove that row, and put quotes around cells that hold {separator!r}."
            )
    rows = len(table) + len(uneven)
    numbers = np.delete(np.arange(start, start + rows), [row.number - 1 for row in uneven])
    batch = pl.DataFrame(table).with_columns(pl.Series(ROW, numbers))
    # The empty row added above is swallowed where the text ends inside quotes.
    if not len(batch) or any(batch.row(-1)[:-1]):
        raise InputError(
            f"{path}, row {start + rows - 1}: a quote is never closed. If the file is cut off, export "
            "it again; else close or remove the quote."
        )
    return batch[:-1], rows - 1
