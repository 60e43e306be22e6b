"""Tables of events, long or wide, read batch by batch into compact columns."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import polars as pl

from icucast import limits
from icucast.catalogue.cells import MISSING
from icucast.catalogue.concepts import load_catalogue, plain_name
from icucast.cohort.audit import KEPT, Audit
from icucast.errors import InputError, listing
from icucast.sources.records import EVENTS
from icucast.sources.tables.columns import NumberParser, as_text, read_ids, unmatched_ids_error
from icucast.sources.tables.midnights import restore_midnights
from icucast.sources.tables.patients import patient_links
from icucast.sources.tables.rows import ROW, Table
from icucast.sources.tables.times import TimeParser

# These columns show that a table is long, although it has none named variable or value.
_LONG_TABLE_COLUMNS = {
    "itemid", "item", "parameter", "valuenum", "numericvalue", "valueuom", "result", "resultvalue", "variablename",
    "measurement", "conceptid", "testname", "labname", "labresult",
}  # fmt: skip
_STACKED_CELLS = 1 << 18
_KNOWN_AT_ADMISSION = ("age", "sex")  # a wide table repeats them on each row


@dataclass
class EventCollector:
    """Gathers the events of one or more tables, and numbers their stays in the order in which they appear."""

    audit: Audit
    ids: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))  # by stay number
    batches: list[pl.DataFrame] = field(default_factory=list)  # as EVENTS, but a timestamp is still Int64
    links: list[pl.DataFrame] = field(default_factory=list)  # the ids of patients
    time_parsers: list[TimeParser] = field(default_factory=list)
    static: list[str] = field(default_factory=list)  # the names given with --static that a wide table had

    def add(self, table: Table, outcomes: Collection[str] = ()) -> None:
        """Read a table. Where it holds the labels too, the columns of its `outcomes` are no inputs."""
        stay = table.require("stay_id")
        patient = table.column("patient_id")
        date = table.column("date")
        time = table.column("time") or date or table.require("time")
        wide = table.options.format == "wide" or not (table.column("variable") or table.column("value"))
        columns = [name for name in table.columns if name not in (stay, patient, time, date)]
        if not wide or not columns:
            table.require("variable")
            columns = [table.require("value")]
        inputs = self._inputs(table, columns, outcomes) if wide else columns
        numbers = NumberParser(table, [time, *inputs])
        separate_date = None if date == time else date
        times = TimeParser(table, time, end_of_day=True, numbers=numbers, audit=self.audit, date=separate_date)
        self.time_parsers.append(times)

        name = "rows of wide tables" if wide else "events"
        earlier_stays = len(self.ids)
        first_batch = len(self.batches)
        count = 0
        for rows in table.batches(self.audit, name):
            ids = read_ids(table, rows, stay)
            keys = pl.DataFrame({"stay": self._numbered(ids), "time": times.read(rows)})
            self.links.append(patient_links(table, rows, ids))
            if wide and not count and table.options.format != "wide":
                _check_wide(table, rows, keys, columns)
            found = _wide(table, rows, keys, inputs, numbers) if wide else [_long(table, rows, keys, numbers)]
            if parts := [events.select(EVENTS.names()) for events in found]:
                self.batches.append(pl.concat(parts, rechunk=wide))
            count += len(rows)
        self._check_spelling_of_ids(table, earlier_stays)
        if times.may_omit_midnight:
            self.batches[first_batch:], moved = restore_midnights(self.batches[first_batch:])
            times.recount_midnights(moved)
        if wide:
            self.audit.count(name, KEPT, count)
            self._make_static(table, inputs, first_batch)
        self.batches.append(pl.DataFrame(schema=EVENTS))

    def _inputs(self, table: Table, columns: list[str], outcomes: Collection[str]) -> list[str]:
        """The columns of a wide table that are measurements. The stay's `end` is not, as it would leak the future."""
        options = table.options
        asked = {table.named(name) for name in (*options.static, *options.variables, *options.category)}
        labels = {table.named(name) for outcome in outcomes for name in (outcome, f"{outcome}_onset")}
        catalogue = load_catalogue(options.catalogue)
        ids = {name for name in table.id_and_time_columns() - asked if not catalogue.find(name)}
        if others := [name for name in columns if name in ids or name in labels]:
            self.audit.notes.append(
                f"Ids, starts, ends and outcomes among the events are not inputs: {listing(others)}."
            )
        left_out = {*others, *(_unit_column(table, name) for name in columns)}
        return [name for name in columns if name not in left_out]

    def _make_static(self, table: Table, columns: list[str], first: int) -> None:
        """Reduce age, sex and each column that --static names to one fact a stay, in the batches from `first` on."""
        catalogue = load_catalogue(table.options.catalogue)
        asked = {table.named(name): name for name in table.options.static}
        for column in columns:
            name = _name_and_unit(table, column)[0]
            if column not in asked and catalogue.identity(name) not in _KNOWN_AT_ADMISSION:
                continue
            own = pl.col("variable") == name
            timed = [batch.filter(own) for batch in self.batches[first:]]
            if not timed:
                continue
            facts = pl.concat(batch.with_columns(pl.col("time").cast(pl.Float64)) for batch in timed)
            facts = facts.sort("time", "value", pl.col("text").cast(pl.String))
            facts = facts.with_columns(time=pl.lit(None, pl.Float64)).unique(maintain_order=True)
            if column in asked:
                self.static.append(asked[column])
                if len(changing := facts.filter(pl.col("stay").is_duplicated())["stay"].sort()):
                    stay = self.ids[changing[0]]
                    raise InputError(f"{table.name}: {column} changes within stay {stay}. Leave it out of --static.")
            filled = facts.filter(~pl.col("text").cast(pl.String).str.to_lowercase().is_in(MISSING).fill_null(False))
            earliest = filled.unique("stay", keep="first")
            self.batches[first:] = [*(batch.filter(~own) for batch in self.batches[first:]), earliest]

    def _check_spelling_of_ids(self, table: Table, earlier: int) -> None:
        """Refuse a table whose new stays are the `earlier` ones, with the leading zeros of their ids lost or added."""
        new = self.ids[earlier:]
        if earlier and len(new) > 2:
            stripped = self.ids.str.strip_chars_start("0")
            if stripped[earlier:].is_in(stripped[:earlier].implode()).sum() > len(new) / 2:
                raise unmatched_ids_error(table.name, new, self.ids[:earlier])

    def _numbered(self, ids: pl.Series) -> pl.Series:
        """The number of each id's stay. An id that has not been seen before gets the next number."""
        distinct = ids.unique(maintain_order=True)
        self.ids = pl.concat([self.ids, distinct.filter(~distinct.is_in(self.ids.implode()))], rechunk=True)
        if len(self.ids) > limits.STAYS:
            raise InputError(
                f"The events have more than {limits.STAYS:,} stays, which is the limit. Give fewer, "
                "or check that stay_id is the right column."
            )
        numbers = self.ids.to_frame("id").with_row_index("stay")
        return ids.to_frame("id").join(numbers, on="id", how="left", maintain_order="left")["stay"]


def _long(table: Table, rows: pl.DataFrame, keys: pl.DataFrame, numbers: NumberParser) -> pl.DataFrame:
    """An event for each row."""
    names = as_text(rows[table.require("variable")])
    unit = table.column("unit")
    units = pl.lit(rows[unit] if unit else None).cast(pl.String)
    events = keys.hstack(numbers.values(rows, table.require("value")))
    return events.with_columns(variable=names.cast(pl.Categorical), unit=units.cast(pl.Categorical))


def _wide(
    table: Table, rows: pl.DataFrame, keys: pl.DataFrame, columns: list[str], numbers: NumberParser
) -> Iterator[pl.DataFrame]:
    """An event for each filled cell. Short columns of one type are read together, as each pass has a fixed cost."""
    schema = rows.schema
    together = max(1, _STACKED_CELLS // max(len(rows), 1))
    for dtype in dict.fromkeys(schema[column] for column in columns):
        alike = [column for column in columns if schema[column] == dtype]
        for start in range(0, len(alike), together):
            yield _stacked(table, rows, keys, alike[start : start + together], numbers)


def _stacked(
    table: Table, rows: pl.DataFrame, keys: pl.DataFrame, columns: list[str], numbers: NumberParser
) -> pl.DataFrame:
    """The events of several columns of one type."""
    cells = pl.concat([rows[column] for column in columns], rechunk=True)
    filled = cells.is_not_null().arg_true()
    row = filled % max(len(rows), 1)
    place = filled // max(len(rows), 1)
    try:
        values = numbers.values(pl.DataFrame([rows[ROW].gather(row), cells.gather(filled)]), columns[0])
    except InputError:
        for column in columns:  # so that the message names the right one
            numbers.values(rows, column)
        raise
    names, units = zip(*(_name_and_unit(table, column) for column in columns), strict=True)
    unit = pl.Series(units, dtype=pl.Categorical).gather(place)
    for index, column in enumerate(columns):
        if stated := _unit_column(table, column):
            unit = rows[stated].cast(pl.String).cast(pl.Categorical).gather(row).zip_with(place == index, unit)
    variable = pl.Series(names, dtype=pl.Categorical).gather(place)
    return keys[row].hstack(values).with_columns(variable=variable, unit=unit)


def _unit_column(table: Table, column: str) -> str | None:
    return table.named(f"{column}_unit") or table.named(f"{column}_units")


def _name_and_unit(table: Table, column: str) -> tuple[str, str | None]:
    """Split a header such as "Temp (F)" into a name and a unit, where the catalogue knows both."""
    if not column.endswith((")", "]")):  # a user's catalogue is slow to load for each of many columns
        return column, None
    return load_catalogue(table.options.catalogue).split_unit(column)


def _check_wide(table: Table, rows: pl.DataFrame, keys: pl.DataFrame, columns: list[str]) -> None:
    """Refuse what may be a long table: read as wide, all its variables would be pooled into one."""
    full = [name for name in columns if not rows[name].has_nulls()]
    # A long table has few columns, and repeats its times or has a column of words that vary within a stay.
    repeated_times = 2 <= len(columns) <= 4 and len(full) >= 2 and 3 * keys.n_unique() <= 2 * len(keys)
    words = [name for name in full if rows[name].dtype == pl.String and rows[name].str.contains(r"^\p{L}").all()]
    varying = len(columns) <= 3 and any(
        keys.with_columns(rows[name].alias("word")).n_unique(["stay", "word"]) > 2 * keys["stay"].n_unique()
        for name in words
    )
    if repeated_times or varying or _LONG_TABLE_COLUMNS.intersection(map(plain_name, columns)):
        raise InputError(
            f"{table.name} has no variable and value columns. Its columns are: "
            f"{listing(table.columns, 30)}. Say which they are with --column variable=NAME --column "
            "value=NAME or, if each column is a variable, pass --format wide."
        )
