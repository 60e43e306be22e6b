"""Tables of events, long or wide, read batch by batch into compact columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from icucast import limits
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.catalogue import load_catalogue, plain_name
from icucast.errors import InputError, listing
from icucast.sources.columns import Numbers, read_ids
from icucast.sources.files import Table
from icucast.sources.records import EVENTS
from icucast.sources.times import Clock

# Columns that give away a long table under other names, which would otherwise pass for a wide one.
_OF_LONG_TABLES = {"itemid", "item", "parameter", "valuenum", "numericvalue", "valueuom",
                   "result", "resultvalue", "variablename", "measurement", "conceptid", "testname", "labname",
                   "labresult"}  # fmt: skip
_NAME_AND_UNIT = r"(.+?) ?[(\[]([^()\[\]]+)[)\]]"


@dataclass
class EventRows:
    audit: Audit
    ids: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))  # by stay number
    batches: list[pl.DataFrame] = field(default_factory=list)  # as EVENTS, but a timestamp is still Int64
    patients: list[pl.DataFrame] = field(default_factory=list)
    clocks: list[Clock] = field(default_factory=list)

    def add(self, table: Table) -> None:
        stay, patient = table.require("stay_id"), table.column("patient_id")
        date = table.named("date")
        time = table.column("time") or date or table.require("time")
        date = None if date == time else date
        wide = table.reading.format == "wide" or not (table.column("variable") or table.column("value"))
        columns = [name for name in table.columns if name not in (stay, patient, time, date)]
        if not wide or not columns:
            table.require("variable")
            columns = [table.require("value")]
        numbers = Numbers(table, [time, *columns])
        self.clocks.append(clock := Clock(table, time, True, numbers, self.audit, date))

        name, count = "rows of wide tables" if wide else "events", 0
        for rows in table.batches(self.audit, name):
            ids = read_ids(table, rows, stay)
            keys = pl.DataFrame({"stay": self._numbered(ids), "time": clock.read(rows)})
            if patient:
                named = {"stay_id": ids, "patient_id": read_ids(table, rows, patient, required=False)}
                self.patients.append(pl.DataFrame(named).unique())
            if wide and not count and table.reading.format != "wide":
                _check_wide(table, rows, keys, columns)
            for events in (
                _wide(table, rows, keys, columns, numbers) if wide else _long(table, rows, keys, numbers)
            ):
                self.batches.append(events.select(EVENTS.names()))
            count += len(rows)
        if not count and table.reading.stays is None:
            raise InputError(f"{table.name} has a header and no rows. Export it again.")
        self.audit.count(name, KEPT, count * wide)
        self.batches.append(pl.DataFrame(schema=EVENTS))

    def _numbered(self, ids: pl.Series) -> pl.Series:
        distinct = ids.unique(maintain_order=True)
        self.ids = pl.concat([self.ids, distinct.filter(~distinct.is_in(self.ids.implode()))], rechunk=True)
        if len(self.ids) > limits.STAYS:
            raise InputError(
                f"The events have more than {limits.STAYS:,} stays, which is the limit. Give fewer, "
                "or check that stay_id is the right column."
            )
        numbers = self.ids.to_frame("id").with_row_index("stay")
        return ids.to_frame("id").join(numbers, on="id", how="left", maintain_order="left")["stay"]


def _long(table: Table, rows: pl.DataFrame, keys: pl.DataFrame, numbers: Numbers) -> Iterator[pl.DataFrame]:
    names, unit = rows[table.require("variable")], table.column("unit") or table.named("units")
    if names.dtype.is_float():
        names = names.cast(pl.String).str.strip_suffix(".0")
    units = pl.lit(rows[unit] if unit else None).cast(pl.String)
    events = keys.hstack(numbers.values(rows, table.require("value")))
    yield events.with_columns(
        variable=names.cast(pl.String).cast(pl.Categorical), unit=units.cast(pl.Categorical)
    )


def _wide(
    table: Table, rows: pl.DataFrame, keys: pl.DataFrame, columns: list[str], numbers: Numbers
) -> Iterator[pl.DataFrame]:
    """An event for each filled cell. A header such as "Temp (F)" gives the unit of a known variable."""
    catalogue = load_catalogue(table.reading.catalogue)
    for column in columns:
        name, unit = column, None
        if (parts := re.fullmatch(_NAME_AND_UNIT, column)) and (entry := catalogue.find(parts[1])):  # noqa: SIM102
            if entry.unit and catalogue.conversion(entry.name, parts[2], entry.unit):
                name, unit = parts.groups()
        events = keys.hstack(numbers.values(rows, column)).filter(rows[column].is_not_null())
        yield events.with_columns(variable=pl.lit(name, pl.Categorical), unit=pl.lit(unit, pl.Categorical))


def _check_wide(table: Table, rows: pl.DataFrame, keys: pl.DataFrame, columns: list[str]) -> None:
    """Refuse what may be a long table: read as wide, all its variables would be pooled into one."""
    full = [name for name in columns if not rows[name].has_nulls()]
    stacked = 2 <= len(columns) <= 4 and len(full) >= 2 and 3 * keys.n_unique() <= 2 * len(keys)
    words = [
        name for name in full if rows[name].dtype == pl.String and rows[name].str.contains(r"^\p{L}").all()
    ]
    varying = any(
        keys.with_columns(rows[name].alias("word")).n_unique(["stay", "word"]) > 2 * keys["stay"].n_unique()
        for name in words
    )
    if stacked or (varying and len(columns) <= 3) or _OF_LONG_TABLES.intersection(map(plain_name, columns)):
        raise InputError(
            f"{table.name} has no variable and value columns. Its columns are: "
            f"{listing(table.columns, 30)}. Say which they are with --column variable=NAME --column "
            "value=NAME or, if each column is a variable, pass --format wide."
        )
