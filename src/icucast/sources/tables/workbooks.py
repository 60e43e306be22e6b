"""Spreadsheets: the sheet that holds a table, and its cells as the eye reads them."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from icucast.catalogue.cells import key
from icucast.errors import InputError, listing
from icucast.sources.options import ROLES, ReadOptions
from icucast.sources.tables.containers import check_expansion, content_kind, whole_content
from icucast.sources.tables.headers import HEADER_SEARCH_ROWS, check_width, find_header, header_key, is_id
from icucast.sources.tables.rows import file_errors

BESIDE_EVENTS = ("stays", "labels")  # a file or a sheet of such a name is that table
_ERRORS = (fastexcel.FastExcelError, zipfile.BadZipFile, ElementTree.ParseError)
_MERGED = re.compile(rb"mergeCell\s+ref=[\"']([A-Z]+)(\d+):[A-Z]+(\d+)")


class Sheet(NamedTuple):
    name: str  # for messages
    header: list[str]
    rows: pl.DataFrame
    first: int  # the number of the first of the rows


def sheet_names(source: Any) -> dict[str, str]:
    """A workbook's sheets, by their names in lower case. Anything else has none."""
    if not isinstance(source, Path) or not source.is_file() or content_kind(source) != "excel":
        return {}
    with file_errors(source, *_ERRORS):
        return {key(name): name for name in fastexcel.read_excel(_content(source)).sheet_names}


def read_sheet(path: Path, options: ReadOptions, what: str) -> Sheet:
    """The sheet that is named for the table or by --sheet, or else the only one with a stay_id column."""
    sheets = sheet_names(path)
    others = [name for plain, name in sheets.items() if plain not in BESIDE_EVENTS]
    wanted = (what, options.sheet) if what in BESIDE_EVENTS else (options.sheet,)
    named = [sheets[key(name)] for name in wanted if name and key(name) in sheets]
    content = _content(path)
    with file_errors(path, *_ERRORS):
        book = fastexcel.read_excel(content)
        loaded = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in named[:1] or others or sheets.values()
        }
        cells = {name: sheet.to_polars() for name, sheet in loaded.items()}
    headers = {
        name: find_header([[cell or "" for cell in row] for row in rows[:HEADER_SEARCH_ROWS].rows()], options)
        for name, rows in cells.items()
    }
    tables = [name for name, (_, signs) in headers.items() if signs.has_stay_id]
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables in the sheets {listing(tables)}. Choose one with --sheet, or save each as a file of "
            "its own."
        )
    name = (tables or list(cells))[0]
    where = f"{path}, sheet {name}" if len(sheets) > 1 else str(path)
    check_width(where, cells[name].width)
    place, _ = headers[name]
    header = [cell or "" for cell in cells[name].row(place)] if len(cells[name]) else []
    columns = cells[name].get_columns()

    # A merged measurement was made once, so among the events only the cells that place a row are filled down.
    placing = {header_key(title) for role in ROLES for title in (role, *options.columns.get(role, ()))}
    placing -= {header_key(title) for title in ("value", "weight", *options.columns.get("value", ()))}
    gapped = {
        loaded[name].selected_columns[index].absolute_index: index
        for index, title in enumerate(header)
        if (what in BESIDE_EVENTS or header_key(title) in placing or is_id(title))
        and columns[index][place:].has_nulls()
    }
    with file_errors(path, *_ERRORS):
        merged = list(_merged_ranges(content, name)) if gapped else []
    for letter, index in gapped.items():
        source = np.arange(len(columns[index]))
        for column, top, bottom in merged:
            if column == letter:
                source[top : bottom + 1] = top
        columns[index] = columns[index].gather(source)
    body = pl.DataFrame([_dates_without_midnight(column[place + 1 :]) for column in columns])
    return Sheet(where, header, body, first=place + 2)


def _dates_without_midnight(cells: pl.Series) -> pl.Series:
    """A spreadsheet holds a date as its midnight, so a column of nothing but midnights is one of dates."""
    return cells.str.head(10) if cells.str.contains(r"^\d{4}-\d\d-\d\d 00:00:00$").all() else cells


def _content(path: Path) -> Path | bytes:
    """The workbook for the library, which unpacks it whole, once its size is known to be sound."""
    content = whole_content(path)
    if archive := _archive(content):
        with archive:
            check_expansion(path, sum(member.file_size for member in archive.infolist()))
    return content


def _archive(content: Path | bytes) -> zipfile.ZipFile | None:
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    return zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None


def _merged_ranges(content: Path | bytes, sheet: str) -> Iterator[tuple[int, int, int]]:
    """The column, top row and bottom row of each merged range of an .xlsx sheet, from 0. The library omits them."""
    if (archive := _archive(content)) is None:
        return
    with archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
        link = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(other.attrib["Target"] for other in links if other.get("Id") == link)
        with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as file:
            text = b""
            while part := file.read(1 << 22):
                whole, _, text = (text + part).rpartition(b"<")
                for letters, top, bottom in _MERGED.findall(whole):
                    column = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
                    yield column - 1, int(top) - 1, int(bottom) - 1
