"""Labels whose `time` is when the outcome happened, or follow-up ended, and not when to predict.

Scored at such a time, each stay is seen at its death, and any model looks excellent.
"""

import re

import numpy as np

from icucast.cohort.labels import Labels
from icucast.errors import InputError
from icucast.sources.tables.headers import header_key
from icucast.sources.tables.rows import Table

_SURVIVAL = re.compile(r"(.*(event|status)|censor.*|cens|delta|observed)(observed|flag|indicator)?")
_DEATH = re.compile(r"death|dead|died|deceased|expire|mortality|surviv")
_MIN_TIMES = 5  # with fewer distinct times, they are taken for a schedule of predictions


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
            f"table, rename the column to {labels.outcomes[0].name}_onset. Else leave out --hours."
        )
    vouched = header_key(column).startswith("prediction")
    for outcome, values in zip(labels.outcomes, rows.labels.T, strict=True):
        if outcome.binary and not vouched and (sign := _sign(outcome.name, values, rows.time, record_end)):
            raise InputError(
                f"{table.name} looks like a survival table, as {sign}. Its {column} would be taken as the time of "
                f"the prediction, when {outcome.name} is already known. Rename that column to {outcome.name}_onset "
                "and give --hours. If it is the time to predict at, rename it to prediction_time and pass "
                "--column time=prediction_time."
            )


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
    if _DEATH.search(header_key(name)) and at_end[cases].mean() > 0.5:
        return f"most records with {name} stop at their time"
    if at_end[others].mean() - at_end[cases].mean() > 0.5 and cases.sum() >= 10:
        return f"the time is the end of the record only where {name} is 0"
    return None
