"""The stays table: patients, starts and ends, and the static facts that the user names."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from icucast.catalogue.concepts import load_catalogue, plain_name
from icucast.cohort.audit import KEPT, Audit
from icucast.errors import InputError, listing
from icucast.sources.hospital import age_at
from icucast.sources.options import ReadOptions
from icucast.sources.records import HOUR
from icucast.sources.tables.columns import NumberParser, missing_as_null, nulls, read_ids
from icucast.sources.tables.files import open_table
from icucast.sources.tables.headers import is_id, is_patient_id
from icucast.sources.tables.midnights import restore_ends
from icucast.sources.tables.patients import patient_links
from icucast.sources.tables.rows import Table
from icucast.sources.tables.times import LONGEST_STAY, TimeParser, refuse_spreadsheet_dates

_BIRTH = ("dob", "birthdate", "dateofbirth", "birth", "born")


@dataclass
class StaysTable:
    """What was read from the stays table."""

    table: Table
    rows: pl.DataFrame  # stay_id, patient_id, start (microseconds), end (the same, or hours), split
    facts: pl.DataFrame | None  # stay_id, variable, value, text
    time_parsers: list[TimeParser]
    links: pl.DataFrame  # the ids of patients
    others: dict[str, pl.Series]  # beside `rows`: the columns that may be a site, a unit or an existing score

    def others_of(self, ids: pl.Series) -> dict[str, pl.Series]:
        places = ids.replace_strict(self.rows["stay_id"], range(len(self.rows)), default=None, return_dtype=pl.UInt32)
        return {name: cells.gather(places) for name, cells in self.others.items()}

    def gives(self, fact: str) -> bool:
        return _column_of(self.table, fact) is not None


def read_stays(options: ReadOptions, audit: Audit) -> StaysTable:
    table = open_table(options.stays, options, "stays")
    id_column = table.require("stay_id")
    rows = table.read_all(audit, "stays")
    numbers = NumberParser(
        table, [name for name in table.columns if name not in (id_column, table.column("patient_id"))]
    )
    empty = nulls(len(rows), pl.String)
    columns = {"stay_id": read_ids(table, rows, id_column), "patient_id": empty, "split": empty}
    if name := table.column("patient_id"):
        columns["patient_id"] = read_ids(table, rows, name, required=False)
    if options.split and (name := table.named("split")):
        columns["split"] = rows[name].cast(pl.String)

    parsers = []
    for role in ("start", "end"):
        columns[role] = nulls(len(rows))
        if name := table.column(role):
            parsers.append(TimeParser(table, name, end_of_day=role == "end", numbers=numbers, audit=audit))
            columns[role] = parsers[-1].read(rows)
    start = columns["start"]
    end = columns["end"]
    if start.dtype == pl.Float64:
        remedy = "Give a timestamp, or remove the column: times given as numbers count from admission."
        table.refuse(rows, start != 0, table.column("start") or "", "is {}", remedy)
        columns["start"] = start = nulls(len(rows), pl.Int64)
    if table.column("end"):
        columns["end"] = end = plausible_ends(parsers[-1], rows, start, end)
    backwards = end < (start if end.dtype == pl.Int64 else 0)
    table.refuse(rows, backwards, table.column("end") or "", "is {}, before the start", "Correct or empty it.")

    stays = pl.DataFrame(columns)
    facts = _facts(table, rows, start, numbers)
    repeats = _repeats(table, rows, stays, facts)
    audit.count("stays", "repeated", repeats.sum())
    audit.count("stays", KEPT, (~repeats).sum())
    used = {table.column(role) for role in ("stay_id", "patient_id", "start", "end")} | set(facts)
    used |= {name for name in table.columns if is_patient_id(name)}
    unused = [name for name in table.columns if name not in used and name not in options.set_aside]
    if options.facts is None and unused:
        note = f"The stays' other columns are not inputs, as --static does not name them: {listing(unused)}."
        if age := _column_of(table, "age"):
            named = "age" if plain_name(age) in _BIRTH else shlex.quote(age)
            note += f" Add --static {named}, unless the events have the age." if age in unused else ""
        audit.notes.append(note)
    events = [
        fact.with_columns(stay_id=stays["stay_id"], variable=pl.lit(name, pl.Categorical)).filter(~repeats)
        for name, fact in facts.items()
    ]
    links = patient_links(table, rows, stays["stay_id"])
    roles = used - set(facts)
    others = _groups_and_scores(rows.filter(~repeats), [name for name in table.columns if name not in roles], numbers)
    others |= columns_set_aside(table, rows.filter(~repeats), roles, numbers)
    return StaysTable(table, stays.filter(~repeats), pl.concat(events) if events else None, parsers, links, others)


def columns_set_aside(
    table: Table, rows: pl.DataFrame, taken: Collection[str | None], numbers: NumberParser
) -> dict[str, pl.Series]:
    """The columns that --against and --split-by name, other than those `taken` for something else."""
    found = {}
    for name in map(table.named, table.options.set_aside):
        if name is not None and name not in taken:
            if rows[name].dtype.is_nested():
                raise InputError(f"{table.name}: {name} holds {rows[name].dtype}. Give numbers or text.")
            is_text = rows[name].dtype == pl.String
            found[name] = missing_as_null(numbers.respelled(rows, name)) if is_text else rows[name]
    return found


def _groups_and_scores(rows: pl.DataFrame, columns: list[str], numbers: NumberParser) -> dict[str, pl.Series]:
    """The columns whose cells repeat or are numbers. Names, record numbers and notes stay out of the cohort."""
    found = {}
    for name in columns:
        cells = rows[name]
        if plain_name(name) in _BIRTH or not (cells.dtype == pl.String or cells.dtype.is_numeric()):
            continue
        if cells.dtype == pl.String:
            try:
                cells = missing_as_null(numbers.respelled(rows, name))
            except InputError:  # ambiguous numbers, in a column that nobody has asked for
                continue
        filled = cells.drop_nulls()
        is_score = not is_id(name) and not filled.cast(pl.Float64, strict=False).has_nulls()
        if is_score or 2 * filled.n_unique() <= len(filled):
            found[name] = cells
    return found


def plausible_ends(times: TimeParser, rows: pl.DataFrame, start: pl.Series, end: pl.Series) -> pl.Series:
    """The ends, with none that makes a stay of years. A mistyped one, or 9999 for "not yet", becomes unknown."""
    if end.dtype == pl.Float64:
        refuse_spreadsheet_dates(times, rows, end, start)
        return end
    if times.may_omit_midnight:
        restored = restore_ends(end)
        times.recount_midnights(int((restored != end).sum()))
        end = restored
    still_open = end.cast(pl.Datetime("us")).dt.year() >= 2999
    too_long = ((end - start > LONGEST_STAY * HOUR) & ~still_open).fill_null(False)
    if 10 * too_long.sum() > len(end):
        remedy = "Check the years here and in the start, and --date-order."
        times.table.refuse(rows, too_long, times.column, "is {}, years after the start", remedy)
    unknown = too_long | still_open.fill_null(False)
    times.audit.change("ends that are years after the start, taken as unknown", unknown.sum())
    return end.set(unknown, None)


def _repeats(table: Table, rows: pl.DataFrame, stays: pl.DataFrame, facts: dict[str, pl.DataFrame]) -> pl.Series:
    """Which rows repeat an earlier one. A stay may not be listed again with other contents."""
    repeats = ~stays["stay_id"].is_first_distinct()
    contents = stays.with_columns(pl.struct(*fact).alias(f"fact {name}") for name, fact in facts.items())
    new = contents.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    remedy = "Keep one row for each stay."
    table.refuse(rows, repeats & new, table.require("stay_id"), "{} is listed again, differently", remedy)
    return repeats


def _facts(table: Table, rows: pl.DataFrame, start: pl.Series, numbers: NumberParser) -> dict[str, pl.DataFrame]:
    """The value and text of each static fact that the table has. A date of birth gives the age."""
    facts = {}
    for name in (*table.options.static, *(table.options.facts or ())):
        column = _column_of(table, name)
        if column and plain_name(column) in _BIRTH:
            age = _age(table, rows, column, start, numbers)
            facts["age"] = age.to_frame("value").with_columns(text=pl.lit(None, pl.Categorical))
        elif column:
            facts[column] = numbers.values(rows, column)
    return facts


def _column_of(table: Table, fact: str) -> str | None:
    catalogue = load_catalogue(table.options.catalogue)
    entry = catalogue.find(fact)
    spellings = [name for name in table.columns if entry and catalogue.find(catalogue.split_unit(name)[0]) is entry]
    births = [name for name in table.columns if plain_name(name) in _BIRTH and plain_name(fact) == "age"]
    return table.named(fact) or next(iter(spellings + births), None)


def _age(table: Table, rows: pl.DataFrame, birth: str, start: pl.Series, numbers: NumberParser) -> pl.Series:
    """The age in whole years at the start of each stay."""
    born = TimeParser(table, birth, end_of_day=False, numbers=numbers, audit=Audit()).read(rows)
    if born.dtype != pl.Int64 or start.is_null().all():
        raise InputError(f"{table.name}: an age needs dates in {birth} and in start. Add them, or an age column.")
    table.refuse(rows, born > start, birth, "is after the start", "Correct it, or write its year with four digits.")
    dates = pl.DataFrame({"start": start, "birth": born}).cast(pl.Datetime("us"))
    return dates.select(age_at(pl.col("birth")).cast(pl.Float32)).to_series()
