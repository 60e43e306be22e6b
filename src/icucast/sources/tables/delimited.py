"""Text files whose cells are set apart by commas, semicolons, tabs or bars."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from icucast.errors import InputError
from icucast.sources.options import ReadOptions
from icucast.sources.tables.headers import HEADER_SEARCH_ROWS, column_names, find_header
from icucast.sources.tables.rows import ROW, Table, file_errors

_SEPARATORS = ",;\t|"
_BATCH_CHARACTERS = 1 << 24
_MAX_LINES_IN_CELL = 1000
_IGNORED_LINE = re.compile(r"(\(\d+ rows?( affected)?\))?")  # blank, or the last line from a database's client


def open_delimited(path: Path, options: ReadOptions) -> Table:
    with _opened(path, options) as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, HEADER_SEARCH_ROWS)]
        if lines and "\0" in lines[0]:
            raise UnicodeError  # UTF-16 that is read as UTF-8 is full of nulls
        first_rows = {mark: [_cells(line, mark) for line in lines] for mark in _SEPARATORS}
    # The separator is the one that gives the likeliest header or, between equals, the earliest.
    places, signs = zip(*(find_header(rows, options) for rows in first_rows.values()), strict=True)
    best = max(range(len(_SEPARATORS)), key=lambda index: (signs[index], -places[index]))
    separator = _SEPARATORS[best]
    place = places[best]
    names = column_names(str(path), first_rows[separator][place] if lines else [])

    def batches() -> Iterator[pl.DataFrame]:
        with _opened(path, options) as file:
            start = 1 + len(list(islice(file, place + 1)))
            while text := _read_batch(file):
                batch, rows = _parse(path, text, separator, names, start)
                start += rows
                yield batch

    return Table(str(path), [name for name in names if name], batches, options, separator)


@contextmanager
def _opened(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    encoding = options.encoding or "utf-8"
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        with (
            file_errors(path, EOFError, zlib.error, gzip.BadGzipFile, csv.Error),
            opener(path, "rt", encoding=encoding) as file,
        ):
            yield file
    except UnicodeError as error:
        remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
        raise InputError(f"{path} is not {encoding} text. {remedy}") from error


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_batch(file: TextIO) -> str:
    """The next batch of text, which does not end at a line break inside a quoted cell."""
    text = file.read(_BATCH_CHARACTERS) + file.readline()
    if text.count('"') % 2:
        for line in islice(file, _MAX_LINES_IN_CELL):
            text += line
            if line.count('"') % 2:
                break
    return text


def _parse(path: Path, text: str, separator: str, names: list[str | None], start: int) -> tuple[pl.DataFrame, int]:
    """Parse text into a batch, and count its rows. PyArrow is used because it reports a row that is cut short."""
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    quoted = '"' in text
    if quoted and separator != "\t":  # Arrow sees no quote that follows a space
        text = re.sub(f'(?<=[{separator}]) "(?=[^{separator}\\n])', '"', text)
    keys = [name or f"\0{place}" for place, name in enumerate(names)]
    # An empty row is added, so that a quote that is never closed shows by swallowing it.
    empty_row = ("" if text.endswith("\n") else "\n") + separator * (len(keys) - 1) + "\n"
    table = pa.csv.read_csv(
        io.BytesIO((text + empty_row).encode()),
        pa.csv.ReadOptions(use_threads=False, column_names=keys, block_size=1 << 30),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=[name for name in names if name],
        ),
    )
    for row in uneven:
        if not _IGNORED_LINE.fullmatch(row.text.strip(f" \t\x1a{separator}")):
            raise InputError(
                f"{path}, row {start + row.number - 1}: there are {row.actual_columns} cells, and the "
                f"header has {row.expected_columns}. If the file is cut off, export it again; else "
                f"mend or remove that row, and put quotes around cells that hold {separator!r}."
            )
    rows = len(table) + len(uneven)
    numbers = np.delete(np.arange(start, start + rows), [row.number - 1 for row in uneven])
    batch = pl.DataFrame(table).with_columns(pl.Series(ROW, numbers))
    if not len(batch) or any(batch.row(-1)[:-1]):
        raise InputError(
            f"{path}, row {start + rows - 1}: a quote is never closed. If the file is cut off, export "
            "it again; else close or remove the quote."
        )
    if quoted and rows <= text.count("\n"):
        _check_quotes(path, text, separator, start)
    return batch[:-1], rows - 1


def _check_quotes(path: Path, text: str, separator: str, start: int) -> None:
    """Refuse two stray quotes, which would make one cell of all the rows between them."""
    row = start
    try:
        for _ in csv.reader(io.StringIO(text), delimiter=separator, strict=True):
            row += 1
    except csv.Error as error:
        raise InputError(f"{path}, row {row}: a quote runs on into later rows. Close or remove it.") from error
