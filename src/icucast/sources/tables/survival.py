"""Survival tables: labels whose time is when the outcome happened, or follow-up ended, and not when to predict.

Scored at such a time, each stay is seen at its death, and any model looks excellent.
"""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from icucast.cohort.labels import COMPETING, DEATH, Labels
from icucast.errors import InputError, listing
from icucast.sources.tables.classes import class_names
from icucast.sources.tables.headers import header_key
from icucast.sources.tables.outcomes import filled
from icucast.sources.tables.rows import ROW, Table

ONSET = "_onset"
_UNIT = re.compile(r"(?<![a-z])(second|minute|hour|day|week|month|year)s?(?![a-z])")
_SURVIVAL = re.compile(r"(.*(event|status)|censor.*|cens|delta|observed)(observed|flag|indicator)?")
_MIN_TIMES = 5  # with fewer distinct times, they are taken for a schedule of predictions


def onset_of(column: str) -> str | None:
    """The outcome whose onset a column such as sepsis_onset or "Sepsis Onset" holds."""
    found = re.fullmatch(r"(.+)[_ .-]onset", column, re.IGNORECASE)
    return found[1] if found else None


def with_onsets(table: Table, rows: pl.DataFrame) -> tuple[Table, pl.DataFrame, np.ndarray]:
    """The labels in the form of NAME and NAME_onset, and which rows end in a competing event.

    Under --within, an onset that stands alone gives its own label.
    """
    options = table.options
    competing = np.zeros(len(rows), bool)
    if options.duration and options.event:
        rows, competing = _survival_rows(table, rows, options.duration, options.event)
    elif options.within:
        onsets = {outcome: name for name in table.columns if (outcome := onset_of(name))}
        rows = rows.with_columns(
            filled(rows[onset]).cast(pl.Int8).alias(name) for name, onset in onsets.items() if not table.named(name)
        )
    else:
        return table, rows, competing
    columns = [name for name in rows.columns if name != ROW]
    return replace(table, columns=columns, raw_batches=lambda: iter([rows])), rows, competing


def _survival_rows(table: Table, rows: pl.DataFrame, *names: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The table's ids, weights, event and duration. Its other columns are covariates, and no outcomes."""
    duration, event = (table.named(name) for name in names)
    if duration is None or event is None:
        absent = listing(name for name in names if not table.named(name))
        raise InputError(f"{table.name} has no column {absent}. Its columns are: {listing(table.columns, 30)}.")
    unit = table.options.time_unit or "hours"
    if (named := _UNIT.search(duration.lower())) and f"{named[1]}s" != unit:
        raise InputError(
            f"{table.name}: {duration} seems to be in {named[1]}s, and times are read in {unit}. Convert it to "
            f"{unit}, and name it so."
        )
    if header_key(event).startswith("cens"):
        raise InputError(f"{table.name}: a 1 in {event} may mean censored. Name it after the event, with 1 for that.")
    remedy = "Give the time from admission to the event, or to the end of follow-up."
    table.refuse(rows, filled(rows[event]) & ~filled(rows[duration]), duration, "is empty", remedy)
    negative = rows[duration].cast(pl.String).str.contains(r"^-[\d.,]+$").fill_null(False)
    table.refuse(rows, negative & filled(rows[event]), duration, "is {}", remedy)

    codes = rows[event].cast(pl.String).cast(pl.Float64, strict=False)
    kinds = class_names(rows[event]).drop_nulls().unique().sort()
    if len(kinds) > 2 and not codes.filter(filled(rows[event])).is_in([0.0, 1.0, COMPETING]).fill_null(False).all():
        raise InputError(
            f"{table.name}: {event} has {listing(kinds)}. Give 1 for the event, 2 for any competing one such as "
            "discharge alive, and 0 where follow-up was lost."
        )
    competing = (codes == COMPETING).fill_null(False) & (not table.options.positive)
    if competing.any() and not (codes == 0).any():
        raise InputError(
            f"{table.name}: {event} has 2 and no 0. If 2 is the event and 1 is censoring, as in R, pass --positive 2. "
            f"If 2 is a competing event, give {event} as 1 or 0, and the events' times alone as {event}{ONSET}."
        )
    roles = {table.column(role) for role in ("stay_id", "patient_id", "time", "weight")} | table.id_and_time_columns()
    kept = [name for name in table.columns if name in roles and name not in (duration, event)]
    status = rows[event].cast(pl.String).set(competing, "0")
    return rows.select(ROW, *kept, status, pl.col(duration).alias(event + ONSET)), competing.to_numpy()


def refuse_survival_times(table: Table, column: str, labels: Labels, record_end: np.ndarray, training: bool) -> None:
    """Refuse one time for each stay that contradicts --hours or that depends on the outcome.

    `record_end` is, for each row, the hour at which its stay ended or else that of its last event; NaN if unknown.
    """
    options = table.options
    rows = labels.rows
    distinct = len(np.unique(np.column_stack([rows.stay, np.nan_to_num(rows.time, nan=-1)]), axis=0))
    if not labels.outcomes or not labels.timed or distinct > len(np.unique(rows.stay)):
        return
    # When scoring, `hours` is the model's own.
    if training and options.hours and not np.isnan(rows.time).any() and (rows.time != options.hours).any():
        other = rows.time[rows.time != options.hours][0]
        raise InputError(
            f"--hours {options.hours:g} conflicts with the column {column} of {table.name}, which gives other "
            f"prediction times, such as hour {other:g}. If those are the times of the outcome, as in a survival "
            f"table, pass {_as_survival(column, labels.outcomes[0].name)}. Else leave out --hours."
        )
    vouched = header_key(column).startswith("prediction")
    for outcome, values in zip(labels.outcomes, rows.labels.T, strict=True):
        if outcome.binary and not vouched and (sign := _sign(outcome.name, values, rows.time, record_end)):
            raise InputError(
                f"{table.name} looks like a survival table, as {sign}. Its {column} would be taken as the time of "
                f"the prediction, when {outcome.name} is already known. Pass {_as_survival(column, outcome.name)}. "
                "If it is the time to predict at, rename it to prediction_time and pass "
                "--column time=prediction_time."
            )


def _as_survival(duration: str, event: str) -> str:
    return f"--column duration={duration} --column event={event}, with horizons such as --within 24,72"


def _sign(name: str, labels: np.ndarray, time: np.ndarray, record_end: np.ndarray) -> str | None:
    """What shows that the times are those of the outcome, if anything does."""
    cases = labels == 1
    others = labels == 0
    if _SURVIVAL.fullmatch(header_key(name)) and len(np.unique(time)) > 1:
        return f"it has one time and one {name} for each stay"
    if len(np.unique(time[cases])) < _MIN_TIMES or others.sum() < _MIN_TIMES:
        return None
    if len(np.unique(time[others])) == 1:
        return f"the time varies only where {name} is 1"
    at_end = time >= record_end - 1
    if DEATH.search(header_key(name)) and at_end[cases].mean() > 0.5:
        return f"most records with {name} stop at their time"
    if at_end[others].mean() - at_end[cases].mean() > 0.5 and cases.sum() >= 10:
        return f"the time is the end of the record only where {name} is 0"
    return None
