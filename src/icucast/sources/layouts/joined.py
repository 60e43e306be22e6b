"""The tables of a folder or database by name, and one table's rows as a layout joins and filters them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.sources.hospital import read_ahead
from icucast.sources.layouts.layout import ANY_OTHER, Filter, Join, Rows
from icucast.sources.options import ReadOptions
from icucast.sources.sql import Database
from icucast.sources.tables.columns import as_text, nulls, read_ids, without_zero_decimals
from icucast.sources.tables.containers import TABLE_FILES
from icucast.sources.tables.files import open_table, suffix
from icucast.sources.tables.headers import header_key
from icucast.sources.tables.rows import ROW, Table

FILTERED = "left out by the layout's filter"
_KEY = "\0key"


@dataclass
class Store:
    """A folder of files or a database. Its tables are found whatever their case, punctuation and suffix."""

    place: Path | Database
    options: ReadOptions
    prefix: str = ""

    @cached_property
    def sources(self) -> dict[str, Any]:
        """Each file or SQL table, by its full name."""
        if isinstance(self.place, Database):
            return self.place.tables
        if not self.place.is_dir():
            raise InputError(f"{self.place} is a file. Name the folder or the database that holds the tables.")
        files = [path for path in sorted(self.place.iterdir()) if _is_table(path)]
        unpacked = {packed for path in files for packed in (f"{path.name}.gz", f"{path.name}.zip")}
        return {path.name: path for path in files if path.name not in unpacked and not path.name.startswith((".", "~"))}

    def find(self, name: str) -> str | None:
        """The full name of a table, if it is there."""
        if name in self.sources:
            return name
        wanted = [table_key(name.rstrip("?")), table_key(self.prefix + name.rstrip("?"))]
        found = [full for full in self.sources if table_key(full) in wanted]
        if len(found) > 1:
            raise InputError(f"{self.place} holds {listing(found)}, which may be one table twice. Remove one.")
        return found[0] if found else None

    def open(self, name: str, key: str, section: str) -> Table | None:
        """The table, or None for an optional one that is absent. Its header is the row that has the column `key`."""
        if found := self.find(name):
            return open_table(self.sources[found], replace(self.options, columns={"stay_id": (key,)}), "events")
        if name.endswith("?"):
            return None
        raise InputError(
            f"{self.place} has no table {name}, which {section} reads. Its tables are: "
            f"{listing(self.sources, 40) or 'none'}. Add the table, or correct the layout."
        )


def _is_table(path: Path) -> bool:
    return path.is_file() and (suffix(path) in TABLE_FILES or path.suffix.lower() == ".zip")


def table_key(name: str) -> str:
    """A table's name without its case, punctuation and suffix."""
    name = name.lower().removesuffix(".zip")
    if suffix(Path(name)) in TABLE_FILES:
        name = name[: name.rindex(suffix(Path(name)))]
    return header_key(name)


class Joined:
    """The rows that a section of a layout chooses, with the columns named as the section names them.

    A column is that of the first table that has it, unless it is written as "table.column". An optional column
    that no table has is empty.
    """

    def __init__(self, store: Store, rows: Rows, key: str, columns: Iterable[str | None]) -> None:
        self.rows = rows
        self.name = store.find(rows.table) or rows.table  # in the audit
        base = store.open(rows.table.rstrip("?"), key, rows.section)
        self._tables = [base, *(store.open(join.table, join.on[1], rows.section) for join in rows.join)]
        self._aliases = [rows.table, *(join.name for join in rows.join)]
        keys = [join.on[0] for join in rows.join]
        wanted = dict.fromkeys(filter(None, [key, *columns, *keys, *rows.where, *rows.unless]))
        self._homes = {column: self._home(column) for column in wanted}
        self._lookups = [self._lookup(place, join) for place, join in enumerate(rows.join, 1)]
        assert base is not None
        self._base = base
        # For the readers of ids, numbers and times, which name the table in messages and may look ahead in it.
        self.table = replace(base, columns=list(wanted), raw_batches=lambda: self.batches(Audit()))

    def has(self, column: str) -> bool:
        return self._homes[column] is not None

    def batches(self, audit: Audit) -> Iterator[pl.DataFrame]:
        own = self._columns_of(0)
        for batch in _narrowed(self._base, own.values()).batches(audit, self.name):
            columns = [batch[column].alias(name) for name, column in own.items()]
            absent = [nulls(len(batch), pl.String).alias(name) for name in self._homes if not self.has(name)]
            batch = pl.DataFrame([batch[ROW], *columns, *absent])
            for join, lookup in zip(self.rows.join, self._lookups, strict=True):
                if lookup is not None:
                    keys = read_ids(self.table, batch, join.on[0], required=False).alias(_KEY)
                    batch = batch.with_columns(keys).join(lookup, on=_KEY, how="left", maintain_order="left").drop(_KEY)
            chosen = _passing(batch, self.rows.where, self.rows.unless)
            audit.count(self.name, FILTERED, len(batch) - len(chosen))
            yield chosen

    def read_all(self, audit: Audit) -> pl.DataFrame:
        batches = [batch for batch in self.batches(audit) if len(batch)]
        if not batches:
            filters = listing(f"{column} in {listing(cells)}" for column, cells in self.rows.where.items())
            problem = f"has no row with {filters}" if filters else "has no rows to read"
            raise InputError(f"{self.table.name} {problem}. Check the table against {self.rows.section}.")
        return pl.concat(batches)

    def _home(self, written: str) -> tuple[int, str] | None:
        """Which of the tables has a column, and under what name."""
        for name in dict.fromkeys([written, written.rstrip("?")]):
            alias, _, column = name.partition(".")
            named = [(place, column) for place, own in enumerate(self._aliases) if column and own == alias]
            for place, column in named or [(place, name) for place in range(len(self._tables))]:
                table = self._tables[place]
                if table and (found := table.named(column)):
                    return place, found
        if written.endswith("?"):
            return None
        raise self._missing_column(written, [table for table in self._tables if table])

    def _missing_column(self, column: str, tables: list[Table]) -> InputError:
        columns = listing(dict.fromkeys(name for table in tables for name in table.columns), 40)
        return InputError(
            f"There is no column {column} in {' or '.join(table.name for table in tables)}, and {self.rows.section} "
            f"reads one. The columns are: {columns}. Add it, or correct the layout."
        )

    def _columns_of(self, place: int) -> dict[str, str]:
        return {name: home[1] for name, home in self._homes.items() if home and home[0] == place}

    def _lookup(self, place: int, join: Join) -> pl.DataFrame | None:
        """The columns that a joined table gives, with one row for each key."""
        table = self._tables[place]
        if table is None:
            return None
        if (home := self._homes[join.on[0]]) and home[0] >= place:
            raise self._missing_column(join.on[0], [earlier for earlier in self._tables[:place] if earlier])

        def spelled(name: str) -> str:
            if found := table.named(name):
                return found
            raise self._missing_column(name, [table])

        key = spelled(join.on[1])
        where = {spelled(column): cells for column, cells in join.where.items()}
        own = self._columns_of(place)
        parts = []
        for batch in _narrowed(table, [key, *own.values(), *where]).batches():
            batch = _passing(batch, where, {})
            keys = read_ids(table, batch, key, required=False).alias(_KEY)
            parts.append(pl.DataFrame([keys, *(batch[column].alias(name) for name, column in own.items())]))
        if not parts:
            return pl.DataFrame(schema=dict.fromkeys([_KEY, *own], pl.String))
        lookup = pl.concat(parts).drop_nulls(_KEY).unique()
        if repeated := lookup.filter(pl.col(_KEY).is_duplicated())[_KEY].min():
            raise InputError(
                f"{table.name} has different rows for {key} {repeated!s}, so {self.rows.section} cannot join it. "
                "Keep one row for each, or choose with the join's where."
            )
        return lookup


def first_filled(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    """In each row, the first of the columns that is filled."""
    found = [rows[column] for column in columns if not rows[column].is_null().all()]
    if len({cells.dtype for cells in found}) > 1:
        found = [as_text(cells) for cells in found]
    return pl.select(pl.coalesce(found)).to_series() if found else nulls(len(rows), pl.String)


def is_one_of(cells: pl.Series, choices: Iterable[str]) -> pl.Series:
    """Which cells are among the choices. Case and a final ".0" are ignored, and "" is an empty cell."""
    text = as_text(cells).fill_null("")
    distinct = text.unique()
    chosen = _comparable(distinct).is_in(_comparable(pl.Series(list(choices), dtype=pl.String)).implode())
    return text.is_in(distinct.filter(chosen).implode())


def recoded(cells: pl.Series, values: dict[str, str]) -> pl.Series:
    """The cells with the `values` of a layout in place of theirs."""
    if not values:
        return cells
    text = as_text(cells)
    others = text.set(text.is_not_null(), values[ANY_OTHER]) if ANY_OTHER in values else text
    replacements = dict(zip(_comparable(pl.Series(list(values))), values.values(), strict=True))
    new = _comparable(text).replace_strict(replacements, default=None, return_dtype=pl.String).fill_null(others)
    return new.replace("", None).alias(cells.name)


def _comparable(cells: pl.Series) -> pl.Series:
    return without_zero_decimals(as_text(cells)).str.to_lowercase().fill_null("")


def _passing(rows: pl.DataFrame, where: Filter, unless: Filter) -> pl.DataFrame:
    for column, cells in where.items():
        rows = rows.filter(is_one_of(rows[column], cells))
    for column, cells in unless.items():
        rows = rows.filter(~is_one_of(rows[column], cells))
    return rows


def _narrowed(table: Table, columns: Iterable[str]) -> Table:
    """The table with only some of its columns, so that no time goes into tidying the rest."""
    kept = list(dict.fromkeys(columns))
    options = replace(table.options, columns={"stay_id": (kept[0],)})
    return replace(table, columns=kept, raw_batches=lambda: read_ahead(table.raw_batches()), options=options)
