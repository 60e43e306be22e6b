"""Opening a table in any container: a text file, Parquet, Excel, or a pandas or Polars frame."""

from collections.abc import Callable, Iterator
from datetime import time
from os import PathLike
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from icucast.catalogue.cells import key
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.sql import SqlTable
from icucast.sources.tables.delimited import open_delimited
from icucast.sources.tables.headers import HEADER_SEARCH_ROWS, column_names, find_header
from icucast.sources.tables.rows import ROW, Table, file_errors

TEXT_FILES = (".csv", ".tsv", ".txt", ".psv", ".tab")
PARQUET_FILES = (".parquet", ".pq")
EXCEL_FILES = (".xlsx", ".xlsm", ".xls", ".ods")
BESIDE_EVENTS = ("stays", "labels")  # a file or a sheet of such a name is that table
_BATCH_ROWS = 1 << 20


def open_table(source: Any, options: ReadOptions, what: str) -> Table:
    """Open a path or a frame. `what` says which table it holds: "events", "stays" or "labels"."""
    if isinstance(source, Table):
        return source
    if isinstance(source, SqlTable):
        return _from_frames(str(source), source.columns(), source.frames, options)
    if not isinstance(source, str | PathLike):
        frame = _as_polars(source, what)
        return _from_frames(f"The {what} frame", frame.columns, lambda: frame.iter_slices(_BATCH_ROWS), options)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name the {what} table.")
    if suffix(path) in PARQUET_FILES:
        return _parquet(path, options)
    return _excel(path, options, what) if suffix(path) in EXCEL_FILES else open_delimited(path, options)


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def sheet_names(source: Any) -> dict[str, str]:
    """A workbook's sheets, by their names in lower case. Anything else has none."""
    if not isinstance(source, Path) or suffix(source) not in EXCEL_FILES:
        return {}
    with file_errors(source, fastexcel.FastExcelError):
        return {key(name): name for name in fastexcel.read_excel(source).sheet_names}


def _from_frames(
    name: str, header: list[str], frames: Callable[[], Iterator[pl.DataFrame]], options: ReadOptions, first: int = 1
) -> Table:
    """A table whose rows come as Polars frames. `first` is the number of its first row, for messages."""
    names = column_names(name, header)

    def batches() -> Iterator[pl.DataFrame]:
        start = first
        for frame in frames():
            named = [series.alias(column) for series, column in zip(frame, names, strict=True) if column]
            yield pl.DataFrame([*named, pl.Series(ROW, np.arange(start, start + len(frame)))])
            start += len(frame)

    return Table(name, [column for column in names if column], batches, options)


def _as_polars(frame: Any, what: str) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "reset_index"):
        raise InputError(f"The {what} are a {type(frame).__name__}. Give a path, or a pandas or Polars frame.")
    name = f"The {what} frame"
    if frame.ndim == 1:
        frame = frame.to_frame()
    if indexed := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(indexed)
    column_names(name, list(map(str, frame.columns)))  # refuses a repeated name before Polars fails on it
    # A column of objects may mix numbers and text.
    mixed = {column: "string" for column, dtype in frame.dtypes.items() if dtype == np.object_}
    try:
        rows = pl.from_pandas(frame.astype(mixed).rename(columns=str))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} has a column that cannot be read ({error}). Give numbers, text or times.") from error
    # pandas, like Excel, holds a date as its midnight, so a column of nothing but midnights is one of dates.
    naive = [series for series in rows if isinstance(series.dtype, pl.Datetime) and not series.dtype.time_zone]
    return rows.with_columns(series.dt.date() for series in naive if (series.dt.time() == time()).all())


def _parquet(path: Path, options: ReadOptions) -> Table:
    rows = pl.scan_parquet(path, glob=False)

    def frames() -> Iterator[pl.DataFrame]:
        with file_errors(path, pl.exceptions.PolarsError):
            for start in range(0, rows.select(pl.len()).collect().item(), _BATCH_ROWS):
                yield rows.slice(start, _BATCH_ROWS).collect()

    with file_errors(path, pl.exceptions.PolarsError):
        return _from_frames(str(path), rows.collect_schema().names(), frames, options)


def _excel(path: Path, options: ReadOptions, what: str) -> Table:
    """The sheet that is named for the table or by --sheet, or else the only one with a stay_id column."""
    sheets = sheet_names(path)
    others = [name for plain, name in sheets.items() if plain not in BESIDE_EVENTS]
    wanted = (what, options.sheet) if what in BESIDE_EVENTS else (options.sheet,)
    named = [sheets[key(name)] for name in wanted if name and key(name) in sheets]
    with file_errors(path, fastexcel.FastExcelError):
        book = fastexcel.read_excel(path)
        cells = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in named[:1] or others or sheets.values()
        }
    headers = {
        name: find_header(list(map(list, rows[:HEADER_SEARCH_ROWS].fill_null("").rows())), options)
        for name, rows in cells.items()
    }
    tables = [name for name, (_, signs) in headers.items() if signs.has_stay_id]
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables in the sheets {listing(tables)}. Choose one with --sheet, or save each as a file of "
            "its own."
        )
    name = (tables or list(cells))[0]
    place, _ = headers[name]
    header = [cell or "" for cell in cells[name].row(place)] if len(cells[name]) else []
    body = cells[name][place + 1 :]
    # Excel holds a date as its midnight.
    dates = [series.str.head(10) for series in body if series.str.contains(r"^\d{4}-\d\d-\d\d 00:00:00$").all()]
    where = f"{path}, sheet {name}" if len(sheets) > 1 else str(path)
    return _from_frames(where, header, lambda: iter([body.with_columns(dates)]), options, first=place + 2)
