"""The stays table: patients, starts and ends, and the static facts that the user names."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.catalogue import plain_name
from icucast.errors import InputError, listing
from icucast.sources.columns import Numbers, read_ids
from icucast.sources.files import ROW, Table, open_table
from icucast.sources.options import Reading
from icucast.sources.times import HOUR, Clock

_BIRTH = ("dob", "birthdate", "dateofbirth", "birth", "born")
_YEAR = 365.25 * 24 * HOUR


@dataclass
class StaysTable:
    name: str
    rows: pl.DataFrame  # stay_id, patient_id, start (microseconds), end (the same, or hours), split
    facts: pl.DataFrame | None  # stay_id, variable, value, text
    clocks: list[Clock]


def read_stays(reading: Reading, audit: Audit) -> StaysTable:
    table = open_table(reading.stays, reading, "stays")
    id_column = table.require("stay_id")
    rows = table.whole(audit, "stays")
    numbers = Numbers(
        table, [name for name in table.columns if name not in (id_column, table.column("patient_id"))]
    )
    nothing = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    columns = {"stay_id": read_ids(table, rows, id_column), "patient_id": nothing, "split": nothing}
    if name := table.column("patient_id"):
        columns["patient_id"] = read_ids(table, rows, name, required=False)
    if name := table.named("split"):
        columns["split"] = rows[name].cast(pl.String) if reading.split else nothing

    clocks = []
    for role in ("start", "end"):
        columns[role] = nothing.cast(pl.Float64)
        if name := table.column(role):
            clocks.append(Clock(table, name, role == "end", numbers, audit))
            columns[role] = clocks[-1].read(rows)
    start, end = columns["start"], columns["end"]
    if start.dtype == pl.Float64:
        remedy = "Give a timestamp, or remove the column: times given as numbers count from admission."
        table.refuse(rows, start != 0, table.column("start") or "", "is {}", remedy)
        columns["start"] = start = nothing.cast(pl.Int64)
    backwards = end < (start if end.dtype == pl.Int64 else 0)
    table.refuse(
        rows, backwards, table.column("end") or "", "is {}, before the start", "Correct or empty it."
    )

    facts = _facts(table, rows, start, numbers, audit)
    stays = pl.DataFrame(columns)
    repeats = ~stays["stay_id"].is_first_distinct()
    remedy = "Keep one row for each stay."
    distinct = stays.with_columns(pl.struct(*fact).alias(f"fact {name}") for name, fact in facts.items())
    first = distinct.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    table.refuse(
        rows.select(ROW, id_column), repeats & first, id_column, "{} is listed again, differently", remedy
    )
    audit.count("stays", "repeated", repeats.sum())  # type: ignore[arg-type]
    audit.count("stays", KEPT, (~repeats).sum())  # type: ignore[arg-type]
    used = {table.column(role) for role in ("stay_id", "patient_id", "start", "end")} | set(facts)
    if not reading.facts and (unused := [name for name in table.columns if name not in used]):
        audit.notes.append(
            f"These columns of the stays table are not inputs, as --static does not name them: "
            f"{listing(unused)}."
        )
    events = [
        fact.with_columns(stay_id=stays["stay_id"], variable=pl.lit(name, pl.Categorical)).filter(~repeats)
        for name, fact in facts.items()
    ]
    return StaysTable(table.name, stays.filter(~repeats), pl.concat(events) if events else None, clocks)


def one_patient_each(pairs: pl.DataFrame, where: str) -> pl.DataFrame:
    """The distinct rows of stay_id and patient_id, once no stay is seen to have two patients."""
    pairs = pairs.drop_nulls().unique()
    for stay in pairs.filter(pl.col("stay_id").is_duplicated())["stay_id"].sort().head(1):
        patients = pairs.filter(stay_id=stay)["patient_id"].sort()
        raise InputError(
            f"{where}: stay {stay} belongs to the patients {listing(patients)}. Give each stay one "
            "patient_id, and the stays of different patients different ids."
        )
    return pairs


def _facts(
    table: Table, rows: pl.DataFrame, start: pl.Series, numbers: Numbers, audit: Audit
) -> dict[str, pl.DataFrame]:
    """The value and text of each static fact. A date of birth gives the age at the start."""
    birth = next((name for name in table.columns if plain_name(name) in _BIRTH), None)
    facts = {}
    for name in (*table.reading.static, *table.reading.facts):
        column = table.named(name)
        if birth and (column == birth or (column is None and plain_name(name) == "age")):
            born = Clock(table, birth, False, numbers, Audit()).read(rows)
            if born.dtype != pl.Int64 or start.is_null().all():
                raise InputError(
                    f"{table.name}: an age needs dates in {birth} and in start. Add them, or an age column."
                )
            age = pl.Series(np.floor((start - born).to_numpy() / _YEAR), dtype=pl.Float32, nan_to_null=True)
            facts["age"] = pl.DataFrame({"value": age}).with_columns(text=pl.lit(None, pl.Categorical))
        elif column:
            facts[column] = numbers.values(rows, column)
        elif name in table.reading.static:
            raise InputError(f"{table.name} has no column {name} for --static. Its columns are: "
                             f"{listing(table.columns, 30)}.")  # fmt: skip
    return facts
