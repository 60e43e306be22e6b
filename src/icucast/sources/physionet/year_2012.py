"""The PhysioNet/CinC Challenge 2012 as distributed: 48 hours of each stay, with the outcomes beside them."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Outcome
from icucast.cohort.kinds import NUMERIC
from icucast.errors import InputError
from icucast.sources.hospital import as_events, finding
from icucast.sources.options import ReadOptions
from icucast.sources.physionet.challenge import Challenge, StayFile, read_rows, stays_table
from icucast.sources.records import Records

_CHALLENGE = Challenge("PhysioNet 2012", sets=r"set-[a-c]", files=r"\d+\.txt", header=b"Time,Parameter,Value")
_DESCRIPTORS = ("Age", "Gender", "Height", "ICUType")  # Weight is also charted later, so it is timed
_FINDINGS = {"In-hospital_death": "in_hospital_death", "Length_of_stay": "length_of_stay", "Survival": "survival"}
_UNKNOWN = -1
_TABLE = "PhysioNet records"

recognise = _CHALLENGE.recognise


def read(paths: list[Path], options: ReadOptions) -> Records:
    audit = Audit()
    files = _CHALLENGE.read(paths)
    stays = stays_table(files, [_record_id(file) for file in files])
    rows = read_rows(files, {"clock": pl.Categorical(), "variable": pl.Categorical(), "value": pl.Float64()}, ",")
    name = pl.col("variable")
    value = pl.col("value")
    is_id = name.eq_missing("RecordID")
    unknown = value.eq_missing(_UNKNOWN)
    audit.count(_TABLE, "the stay's id", rows.select(is_id.sum()).item())
    audit.count(_TABLE, "-1, for unknown", rows.select((unknown & ~is_id).sum()).item())
    rows = rows.with_columns(time=_hours(rows, files)).filter(~is_id & ~unknown)
    audit.count(_TABLE, KEPT, len(rows))

    time = pl.when(~name.is_in(_DESCRIPTORS).fill_null(False)).then("time")
    events = as_events(rows, time=time, variable=name, value=value)
    outcomes = _read_outcomes(paths, stays, audit)
    known = outcomes.unpivot(index="stay", variable_name="finding").filter(value != _UNKNOWN)
    findings = [
        finding(known, pl.col("finding"), value=value),
        finding(rows.filter(name == "ICUType"), "icu_type", value=value),
    ]
    records = Records(events, stays, audit, pl.concat(findings), categories=("ICUType",), horizon=48.0)
    if len(outcomes):
        days = pl.col("length_of_stay").replace(_UNKNOWN, None)
        labels = outcomes.select("stay", mortality="in_hospital_death", length_of_stay=days)
        asked = [Outcome("length_of_stay", NUMERIC)] if "length_of_stay" in options.outcome else []
        records.set_labels(labels, (Outcome("mortality"), *asked))
    return records


def _record_id(file: StayFile) -> str:
    found = re.search(rb",RecordID,(\d+)", file.content)
    return found[1].decode() if found else file.stem


def _hours(rows: pl.DataFrame, files: list[StayFile]) -> np.ndarray:
    """The time of each row, from its hours:minutes. Each distinct time is parsed once."""
    clocks = rows["clock"].fill_null("")
    distinct = clocks.unique()
    hours = np.zeros(max(distinct.to_physical(), default=0) + 1)
    for clock, code in zip(distinct, distinct.to_physical(), strict=True):
        if not (found := re.fullmatch(r"(\d+):(\d\d)", clock)):
            file = files[rows.filter(clocks == clock)["stay"][0]]
            raise InputError(f"{file.where}: the time {clock!r} is not hours:minutes. Correct it.")
        hours[code] = (int(found[1]) * 60 + int(found[2])) / 60
    return hours[clocks.to_physical().to_numpy()]


def _read_outcomes(paths: list[Path], stays: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """The outcomes of these stays, from the files in or beside their folders. Severity scores are left out."""
    schema = {"RecordID": pl.String(), **dict.fromkeys(_FINDINGS, pl.Float64())}
    folders = {folder for path in paths for folder in (path.resolve(), path.resolve().parent)}
    tables = [pl.DataFrame(schema=schema)]
    for file in sorted(file for folder in folders for file in folder.glob("Outcomes*.txt")):
        try:
            table = pl.read_csv(file.read_bytes().rstrip(), schema_overrides=schema).select(*schema)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{file} is not as distributed ({str(error).splitlines()[0]}). Copy it again.") from error
        if table["In-hospital_death"].has_nulls():
            raise InputError(f"{file} is cut off, or a row lacks In-hospital_death. Copy it again.")
        ours = table.filter(pl.col("RecordID").is_in(stays["stay_id"].implode()))
        if len(ours):
            audit.count(file.name, "matches no stay", len(table) - len(ours))
            audit.count(file.name, KEPT, len(ours))
            tables.append(ours)
    numbered = stays.select(RecordID="stay_id").with_row_index("stay")
    return pl.concat(tables).join(numbered, on="RecordID").drop("RecordID").rename(_FINDINGS)
