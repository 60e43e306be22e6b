"""Opening a table in any container: a text file, Parquet, Excel, or a pandas or Polars frame."""

from collections.abc import Callable, Iterator
from datetime import time
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from icucast.errors import InputError
from icucast.sources.options import ReadOptions
from icucast.sources.sql import SqlTable
from icucast.sources.tables.containers import content_kind, whole_content
from icucast.sources.tables.delimited import open_delimited
from icucast.sources.tables.headers import column_names
from icucast.sources.tables.rows import ROW, Table, file_errors
from icucast.sources.tables.workbooks import read_sheet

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
    match content_kind(path):
        case "parquet":
            return _parquet(path, options)
        case "excel":
            sheet = read_sheet(path, options, what)
            return _from_frames(sheet.name, sheet.header, lambda: iter([sheet.rows]), options, sheet.first)
    return open_delimited(path, options)


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".zip")).suffix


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
    rows = pl.scan_parquet(whole_content(path), glob=False)

    def frames() -> Iterator[pl.DataFrame]:
        with file_errors(path, pl.exceptions.PolarsError):
            for start in range(0, rows.select(pl.len()).collect().item(), _BATCH_ROWS):
                yield rows.slice(start, _BATCH_ROWS).collect()

    with file_errors(path, pl.exceptions.PolarsError):
        return _from_frames(str(path), rows.collect_schema().names(), frames, options)
