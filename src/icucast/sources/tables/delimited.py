"""Text files whose cells are set apart by commas, semicolons, tabs or bars."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from icucast import limits
from icucast.errors import InputError
from icucast.sources.options import ReadOptions
from icucast.sources.tables.containers import check_expansion, unpacked
from icucast.sources.tables.headers import HEADER_SEARCH_ROWS, column_names, find_header
from icucast.sources.tables.rows import ROW, Table, file_errors

_SEPARATORS = ",;\t|"
_BATCH_CHARACTERS = 1 << 24
_MAX_LINES_IN_CELL = 1000
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# No text begins with four nulls, or has nine control codes near its start.
_CONTROL = re.compile(rb"(?s)\A(?:\0{4}|(?:[^\x01-\x08\x10-\x19]*+.){9})")
_IGNORED_LINE = re.compile(r"(\(\d+ rows?( affected)?\))?")  # blank, or the last line from a database's client


def open_delimited(path: Path, options: ReadOptions) -> Table:
    with _opened(path, options) as file:
        lines = [line.lstrip("\ufeff") for line in _lines(path, file, HEADER_SEARCH_ROWS)]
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
            size = 0
            while text := _read_batch(path, file):
                size += len(text)
                check_expansion(path, size, file.buffer)
                batch, rows = _parse(path, text, separator, names, start)
                start += rows
                yield batch

    return Table(str(path), [name for name in names if name], batches, options, separator)


@contextmanager
def _opened(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    with unpacked(path) as file, file_errors(path, csv.Error):
        head = file.read(4096)
        file.seek(0)
        # A byte order mark states the encoding, so --encoding is for the files that have none.
        stated = next((name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), None)
        encoding = stated or options.encoding or "utf-8"
        if not encoding.startswith(("utf-16", "utf-32")) and _CONTROL.search(head):
            raise InputError(f"{path} is not text, nor Parquet or Excel. Export the table as one of these.")
        try:
            yield io.TextIOWrapper(file, encoding)
        except UnicodeError as error:
            remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16-le, or save it as UTF-8."
            raise InputError(f"{path} is not {encoding} text. {remedy}") from error


def _lines(path: Path, file: TextIO, most: int) -> Iterator[str]:
    """The next lines, none of which is read beyond the limit."""
    for line in islice(iter(lambda: file.readline(limits.LINE), ""), most):
        if len(line) == limits.LINE:
            raise InputError(
                f"{path} has a line longer than {limits.LINE:,} characters, which is the limit. Check that it is a "
                "table, and remove any huge cell."
            )
        yield line


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a huge cell, which the whole line is under a wrong separator
        return line.split(separator)


def _read_batch(path: Path, file: TextIO) -> str:
    """The next batch of text, which does not end at a line break inside a quoted cell."""
    text = file.read(_BATCH_CHARACTERS) + "".join(_lines(path, file, 1))
    if text.count('"') % 2:
        for line in _lines(path, file, _MAX_LINES_IN_CELL):
            text += line
            if line.count('"') % 2 or len(text) > 2 * _BATCH_CHARACTERS:
                break
    return text


def _parse(path: Path, text: str, separator: str, names: list[str | None], start: int) -> tuple[pl.DataFrame, int]:
    """Parse text into a batch, and count its rows. PyArrow is used because it reports a row that is cut short."""
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip" if _IGNORED_LINE.fullmatch(row.text.strip(f" \t\x1a{separator}")) else "error"

    quoted = '"' in text
    if quoted and separator != "\t":  # Arrow sees no quote that follows a space
        text = re.sub(f'(?<=[{separator}]) "(?=[^{separator}\\n])', '"', text)
    keys = [name or f"\0{place}" for place, name in enumerate(names)]
    # An empty row is added, so that a quote that is never closed shows by swallowing it.
    empty_row = ("" if text.endswith("\n") else "\n") + separator * (len(keys) - 1) + "\n"
    try:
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
    except pa.ArrowInvalid as error:
        if not uneven:
            raise InputError(f"{path} cannot be read as a table. Export it again.") from error
        row = uneven[-1]
        raise InputError(
            f"{path}, row {start + row.number - 1}: there are {row.actual_columns} cells, and the "
            f"header has {row.expected_columns}. If the file is cut off, export it again; else "
            f"mend or remove that row, and put quotes around cells that hold {separator!r}."
        ) from None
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
