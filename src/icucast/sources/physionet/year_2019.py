"""The PhysioNet/CinC Challenge 2019 as distributed: a row for each hour of a stay, with its sepsis label."""

from pathlib import Path

import polars as pl

from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Outcome
from icucast.errors import InputError
from icucast.sources.hospital import as_events
from icucast.sources.options import ReadOptions
from icucast.sources.physionet.challenge import Challenge, read_rows, stays_table
from icucast.sources.records import STAYS, Records

_CHALLENGE = Challenge("PhysioNet 2019", sets=r"training(_set[A-Z])?", files=r"[^.].*\.psv", header=b"HR|O2Sat|")
_STATIC = ("Age", "Gender", "Unit1", "Unit2", "HospAdmTime")
_TIME = "ICULOS"
_LABEL = "SepsisLabel"
_LEAD_HOURS = 6  # the label turns on this many hours before the onset

recognise = _CHALLENGE.recognise


def read(paths: list[Path], options: ReadOptions) -> Records:
    audit = Audit()
    files = _CHALLENGE.read(paths)
    header = files[0].content[: files[0].content.index(b"\n") + 1]
    names = header.decode(errors="replace").strip().split("|")
    for file in files:
        if not file.content.startswith(header) or _TIME not in names:
            raise InputError(f"{file.where} lacks {_TIME}, or has other columns than {files[0].where}. Copy it again.")
    rows = read_rows(files, dict.fromkeys(names, pl.Float32()) | {_TIME: pl.Float64()}, "|").rename({_TIME: "time"})
    if rows["time"].has_nulls():
        file = files[rows.filter(pl.col("time").is_null())["stay"][0]]
        raise InputError(f"{file.where} has a row without {_TIME}. Fill or remove it.")
    audit.count("PhysioNet records", KEPT, len(rows))

    # Static columns are read from the first row alone: how often they repeat would tell the record's length.
    first = rows.filter(pl.col("stay").is_first_distinct()).with_columns(time=None)
    events = [_events(first if name in _STATIC else rows, name) for name in names if name not in (_TIME, _LABEL)]
    # The end only says for which hours there is a prediction to make.
    ends = rows.group_by("stay").agg(end=pl.col("time").max())
    stays = stays_table(files, [file.stem for file in files]).with_row_index("stay").drop("end")
    stays = stays.join(ends, on="stay", how="left", maintain_order="left").select(STAYS.names()).cast(STAYS)
    records = Records(pl.concat(events), stays, audit, whole_stays=True)
    if _LABEL in names:
        onset = pl.when(pl.col(_LABEL) == 1).then("time").min().over("stay") + _LEAD_HOURS
        records.set_labels(rows.select("stay", "time", sepsis=_LABEL, sepsis_onset=onset), (Outcome("sepsis"),))
    else:
        records.set_labels(rows.select("stay", "time"))
    return records


def _events(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    filled = rows.select("stay", "time", value=name).drop_nulls("value")
    return as_events(filled, time=pl.col("time"), variable=name, value=pl.col("value"))
