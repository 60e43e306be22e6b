"""A user's table, whatever holds it: columns known by their roles, and tidy rows in batches."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from icucast import limits
from icucast.catalogue.cells import key
from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.tables.headers import header_key, is_id

ROW = "\0row"  # the column of row numbers, as an editor or spreadsheet shows them
_TOTALS = ("total", "totals", "grand total", "sum")
_ALIASES = {
    "patient_id": ("subject_id",),  # missing it would put one patient on both sides of a split
    # missing it would pool values in different units
    "unit": (
        "units", "uom", "valueuom", "unit_of_measure", "units_of_measure", "unit_of_measurement", "result_unit",
        "result_units", "value_unit", "value_units", "lab_unit", "reference_unit", "unit_source_value",
    ),
}  # fmt: skip


@dataclass
class Table:
    """A table that has been opened. Its rows are read anew each time that they are asked for."""

    name: str  # for messages
    columns: list[str]
    raw_batches: Callable[[], Iterator[pl.DataFrame]]
    options: ReadOptions
    separator: str | None = None

    def __post_init__(self) -> None:
        self._first: pl.DataFrame | None = None
        self._by_key: dict[str, list[str]] = {}
        for column in self.columns:
            self._by_key.setdefault(header_key(column), []).append(column)

    def column(self, role: str) -> str | None:
        """The column that has a role, under the name given with --column or else under the role's own."""
        for name in (*self.options.columns.get(role, ()), role, *_ALIASES.get(role, ())):
            if found := self.named(name):
                return found
        return None

    def named(self, name: str) -> str | None:
        """The column of this name. Case and punctuation are ignored, unless they alone tell two columns apart."""
        alike = self._by_key.get(header_key(name), [])
        found = [column for column in alike if key(column) == key(name)] or alike
        if len(found) > 1:
            raise InputError(f"{self.name} has the columns {listing(found)}, which are one name. Keep one.")
        return found[0] if found else None

    def require(self, role: str) -> str:
        if found := self.column(role):
            return found
        raise InputError(
            f"{self.name} has no {role} column. Its columns are: {listing(self.columns, 30)}. "
            f"Say which it is with --column {role}=NAME."
        )

    def id_and_time_columns(self) -> set[str]:
        """The columns of ids, starts and ends, which are neither inputs nor outcomes unless the user says so."""
        times = (self.column("start"), self.column("end"))
        return {name for name in self.columns if is_id(name) or name in times}

    def batches(self, audit: Audit | None = None, table: str = "") -> Iterator[pl.DataFrame]:
        """Rows with text trimmed and empty cells null.

        Blank rows, repeats of the header and totals are dropped, and counted in the audit under `table`.
        """
        audit = audit or Audit()
        for batch in self.raw_batches():
            schema = batch.schema
            batch = batch.select(ROW, *(_tidy(name, schema[name]) for name in self.columns))
            batch = self._within_limit(batch)
            blank = pl.all_horizontal(pl.col(_escaped(name)).is_null() for name in self.columns)
            if all(dtype == pl.String for dtype in batch.dtypes[1:]):
                blank |= pl.all_horizontal(pl.col(_escaped(name)).eq_missing(name) for name in self.columns[:2])
            dropped = batch.select(blank).to_series()
            audit.count(table, "blank, or the header again", dropped.sum())
            batch = batch.filter(~dropped) if dropped.any() else batch
            if len(batch) > 1 and key(str(batch[self.require("stay_id")][-1])).rstrip(":") in _TOTALS:
                audit.count(table, "a row of totals", 1)
                batch = batch[:-1]
            if self._first is None:
                self._first = batch
            yield batch

    def first_batch(self) -> pl.DataFrame:
        return next(self.batches()) if self._first is None else self._first

    def _within_limit(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Refuse a huge id, time, name or unit. Other cells are cut just past the limit, as they may never be used."""
        for longest in batch.select(pl.col(pl.String).str.len_bytes().max()):
            if (longest.item() or 0) > limits.CELL:
                if longest.name in map(self.column, ("stay_id", "patient_id", "time", "variable", "unit")):
                    self.refuse_long(batch, longest.name)
                batch = batch.with_columns(batch[longest.name].str.head(limits.CELL + 1))
        return batch

    def refuse_long(self, rows: pl.DataFrame, column: str) -> None:
        problem = f"is longer than {limits.CELL:,} bytes, which is the limit"
        self.refuse(rows, rows[column].str.len_bytes() > limits.CELL, column, problem, "Shorten or remove it.")

    def read_all(self, audit: Audit, table: str) -> pl.DataFrame:
        batches = list(self.batches(audit, table))
        if not sum(map(len, batches)):
            raise InputError(f"{self.name} has a header and no rows. Export it again.")
        return pl.concat(batches)

    def refuse(self, rows: pl.DataFrame, wrong: pl.Series, column: str, problem: str, remedy: str) -> None:
        """If any row is `wrong`, raise an error that names the first. "{}" in `problem` stands for its cell."""
        if wrong.any():
            first = wrong.arg_true()[0]
            if "{}" in problem:
                problem = problem.replace("{}", repr(str(rows[column][first])[:60]))
            such = f" ({wrong.sum()} such rows)" if wrong.sum() > 1 else ""
            raise InputError(f"{self.name}, row {rows[ROW][first]}: {column} {problem}{such}. {remedy}")


@contextmanager
def file_errors(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Report the `errors` that a library raises for a damaged file as an `InputError`."""
    try:
        yield
    except errors as error:
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(
            f"{path} is cut off, damaged or not what its name says ({reason}). Export it again."
        ) from error


def _escaped(name: str) -> str:
    """Escape a column name such as "*" or "^a$", which Polars would read as a pattern."""
    return f"^{re.escape(name)}$" if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def _tidy(name: str, dtype: pl.DataType) -> pl.Expr:
    cell = pl.col(_escaped(name))
    if dtype.is_float():
        return cell.fill_nan(None)
    if dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null):
        return cell
    cell = cell.cast(pl.String).str.strip_chars()
    return pl.when(cell != "").then(cell)
