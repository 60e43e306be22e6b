"""What a layout cannot say of YAIB's cohorts: which task a folder holds, and for which hours it has labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from icucast.sources.layouts.layout import Layout, Target
from icucast.sources.options import ReadOptions
from icucast.sources.records import Records
from icucast.sources.sql import Database

_FIRST_DAY = 24.0
_LEAD_HOURS = 6  # the label of sepsis or kidney injury turns on this many hours before the onset
# By the name of the task's folder: the outcome's name here, and what it is.
_TASKS = {
    "mortality24": ("mortality", "death in the ICU, which is rarer than death in hospital"),
    "aki": ("aki", "kidney injury, from 6 hours before its onset to 6 after, so the later hours test only detection"),
    "sepsis": ("sepsis", "sepsis, from 6 hours before its onset to 6 after, so the later hours test only detection"),
    "kidney_function": ("kidney_function", "the creatinine of the second day, in mg/dL"),
    "los": ("remaining_stay", "the hours left in the ICU, up to 168"),
}


def named_for_task(layout: Layout, place: Path | Database) -> Layout:
    """The layout, with the outcome named after the task. The files call it "label", and only their folder tells."""
    folders = place.resolve().parts[-2:] if isinstance(place, Path) else ()
    task = next((name.lower() for name in reversed(folders) if name.lower() in _TASKS), None)
    if task is None or layout.labels is None:
        return layout
    name, meaning = _TASKS[task]
    labels = replace(layout.labels, columns={"label": Target(name)})
    return replace(layout, labels=labels, notes=(*layout.notes, f"The outcome {name} is {meaning}."))


def set_prediction_times(records: Records, options: ReadOptions) -> None:
    """Predict at every labelled hour in an hourly task, and after the first day in the others."""
    labels = records.labels
    rows = labels.rows
    if not len(rows):
        return
    if labels.timed:
        # The end only says for which hours there is a prediction to make.
        end = np.full(len(records.stays), np.nan)
        np.fmax.at(end, rows.stay, rows.time)
        records.stays = records.stays.with_columns(end=pl.Series(end, nan_to_null=True))
        records.whole_stays = True
        if labels.outcomes[0].name in ("aki", "sepsis"):
            first = np.full(len(end), np.nan, np.float32)
            np.fmin.at(first, rows.stay, np.where(rows.labels[:, 0] == 1, rows.time, np.nan))
            rows = replace(rows, onset=first[rows.stay, None] + _LEAD_HOURS)
    else:
        # These cohorts hold only stays that outlast their records.
        records.horizon = max(_FIRST_DAY, records.events.select(pl.col("time").max()).item() or 0)
        if labels.outcomes[0].name == "kidney_function":  # the row of hour 24 holds creatinine of the second day
            records.horizon = _FIRST_DAY
        records.stays = records.stays.with_columns(end=records.horizon)
        rows = replace(rows, time=np.full(len(rows), options.hours or _FIRST_DAY, np.float64))
    records.labels = replace(labels, rows=rows)
