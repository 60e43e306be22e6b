"""Columns of ids and of numbers, as people type them."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

import polars as pl

from icucast import limits
from icucast.catalogue.cells import MISSING
from icucast.errors import InputError, listing
from icucast.sources.stays import plain_id
from icucast.sources.tables.rows import Table

_BEFORE = r"^[<>=≤≥+\-\u2212 ]*"  # a comparison or a sign
_AFTER = r"(([ %°*(]|[\p{L}--[eE]]).*)?$"  # a unit or a flag
_SPACE = r"[ '\u2019\u00a0\u202f]"
# For each decimal mark, the numbers that can be read with that mark alone.
_UNAMBIGUOUS = {
    ".": r"(\d+\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+|\d{1,3}(,\d{3})+\.\d+|\d{1,3}(,\d{3}){2,})",
    ",": r"(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d{1,3}(\.\d{3})+,\d+|\d{1,3}(\.\d{3}){2,})",
}
# For each decimal mark, the numbers that have to be respelled before they are parsed.
_TO_RESPELL = {
    ".": rf"[1-9]\d{{0,2}}((,|{_SPACE})\d{{3}})+(\.\d+)?",
    ",": rf"([1-9]\d{{0,2}}((\.|{_SPACE})\d{{3}})+(,\d+)?|\d*,\d+([eE][+-]?\d+)?)",
}
_PROSE = r"\p{L}[\s。]+\p{L}"
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"


def nulls(rows: int, dtype: type[pl.DataType] = pl.Float64) -> pl.Series:
    return pl.repeat(None, rows, dtype=dtype, eager=True)


def missing_as_null(cells: pl.Series) -> pl.Series:
    """Replace NA, NULL and the like with null."""
    return cells.set(cells.str.to_lowercase().is_in(MISSING), None)


def as_text(cells: pl.Series) -> pl.Series:
    """The cells as they would be written in a text file: 4.0 is 4."""
    return cells.cast(pl.String).str.strip_suffix(".0") if cells.dtype.is_float() else cells.cast(pl.String)


def without_zero_decimals(text: pl.Series) -> pl.Series:
    """The text with a whole number such as 4.00 written as 4."""
    return text.str.replace(r"^(-?\d+)\.0+$", "$1")


def read_ids(table: Table, rows: pl.DataFrame, column: str, required: bool = True) -> pl.Series:
    """Ids as text, as they were typed. A ".0" is removed only where the whole column was saved as floats."""
    ids = rows[column]
    if ids.dtype.is_float():
        exact = 2**24 if ids.dtype == pl.Float32 else 2**53
        table.refuse(rows, ids.abs() >= exact, column, "is {}, too long for a float", "Read ids as text.")
    ids = as_text(ids)
    if (distinct := ids.unique()).str.contains("\0", literal=True).any():  # fixed-width exports pad with it
        ids = ids.str.strip_chars("\0 ")
        distinct = ids.unique()
    if distinct.str.contains(_ROUNDED).any():
        exact_ids = {text: plain_id(text) for text in distinct.filter(distinct.str.contains(_ROUNDED))}
        ids = ids.replace(exact_ids)
        distinct = distinct.replace(exact_ids)
        remedy = "A spreadsheet has rounded it: export the ids as text."
        table.refuse(rows, ids.str.contains(_ROUNDED), column, "is {}", remedy)
    if (filled := missing_as_null(distinct)).has_nulls():
        ids = missing_as_null(ids)
    if filled.str.contains(r"^\d+\.0+$").all():
        ids = ids.str.replace(r"\.0+$", "")
    if required:
        table.refuse(rows, ids.is_null(), column, "is empty", "Fill or remove such rows.")
    return ids


def unmatched_ids_error(table: str, ids: Iterable[str], others: Iterable[str]) -> InputError:
    return InputError(
        f"{table}: no stay_id matches the events. It has {listing(islice(ids, 3))}, and they have "
        f"{listing(islice(others, 3))}. Ids are text: 007 is not 7."
    )


class NumberParser:
    """Reads the numbers of one table, whose first rows show which decimal mark it uses."""

    def __init__(self, table: Table, columns: list[str]) -> None:
        self.table = table
        self.columns = columns  # those that may hold numbers

    def respelled(self, rows: pl.DataFrame, column: str) -> pl.Series:
        """The text of a column, with every number written as 1250.5."""
        cells = rows[column]
        marks = self._marks
        if marks == ["."] and not cells.str.contains(rf"\d(,|{_SPACE})\d").any():
            return cells
        if len(marks) != 1:
            ambiguous = "[.,]" if marks or self.table.separator == ";" else ","
            unclear = cells.str.contains(rf"{_BEFORE}[1-9]\d{{0,2}}{ambiguous}\d{{3}}{_AFTER}")
            remedy = "Say which mark is decimal, with --decimal . or --decimal ,"
            self.table.refuse(rows, unclear, column, "is {}, which may be thousands or a decimal", remedy)
        for mark in marks or ["."]:
            found = cells.str.contains(_BEFORE + _TO_RESPELL[mark] + _AFTER).arg_true()
            grouping = "," if mark == "." else r"\."
            plain = cells[found].str.replace_all(rf"(?:{grouping}|{_SPACE})(\d{{3}})", "$1")
            cells = cells.clone().scatter(found, plain.str.replace(",", ".", literal=True))
        return cells

    def floats(self, rows: pl.DataFrame, column: str) -> pl.Series:
        """A column as Float64, with null for whatever is no number."""
        if rows[column].dtype != pl.String:
            return rows[column].cast(pl.Float64)
        cells = self.respelled(rows, column)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            numbers = cells.str.normalize("NFKC").str.replace("\u2212", "-").cast(pl.Float64, strict=False)
        return numbers.fill_nan(None)

    def values(self, rows: pl.DataFrame, column: str) -> pl.DataFrame:
        """A column as the `value` and `text` of `EVENTS`."""
        dtype = rows[column].dtype
        if not (dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime, pl.Time)):
            raise InputError(f"{self.table.name}: {column} holds {dtype}. Give numbers or text, or remove it.")
        cells = rows[column]
        if dtype == pl.String:
            if (too_long := cells.str.len_bytes() > limits.CELL).any():  # a note may be, as it is never a value
                self.table.refuse_long(rows.filter(too_long & ~cells.str.contains(_PROSE)), column)
            cells = self.respelled(rows, column)
        if dtype.is_temporal():
            cells = cells.cast(pl.String)
        cell = pl.col("cell")
        number = cell.cast(pl.Float64, strict=False).cast(pl.Float32)
        is_number = number.is_finite().fill_null(False)
        # A number's text is kept too wherever it may be a code, and a Float32 may not give it back.
        if dtype.is_numeric():
            may_be_code = number.abs() >= 2**24 if dtype.is_integer() else False
        else:
            is_number &= ~cell.str.contains(r"^0\d")
            # Codes are short or whole. Long decimals are too many to keep the spelling of each.
            may_be_code = (cell.str.len_bytes() < 8) | ~cell.str.contains(".", literal=True)
        text = pl.when(~is_number | may_be_code).then(cell).cast(pl.String).cast(pl.Categorical)
        return cells.to_frame("cell").lazy().select(value=pl.when(is_number).then(number), text=text).collect()

    @cached_property
    def _marks(self) -> list[str]:
        """The decimal marks that the first rows use. With none or both, a number such as 1,250 is ambiguous."""
        if self.table.options.decimal:
            return [self.table.options.decimal]
        first = self.table.first_batch()
        texts = [first[name].unique() for name in self.columns if first[name].dtype == pl.String]
        cells = pl.concat([pl.Series(dtype=pl.String), *texts], rechunk=True)
        counts = {mark: int(cells.str.contains(_BEFORE + form + _AFTER).sum()) for mark, form in _UNAMBIGUOUS.items()}
        if self.table.separator == "," and counts["."] >= max(counts[","], 1):
            return ["."]
        return [mark for mark, count in counts.items() if 10 * count > max(counts.values())]
