"""From labels and the stays to examples: who is predicted, and when."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icucast import limits
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import DEFAULT_HOURS, Examples, Outcome, Stays
from icucast.cohort.labels import Labels
from icucast.errors import InputError

NOT_ENDED = "had not ended before the prediction time"


class Schedule(NamedTuple):
    """Who is predicted, when, and with what labels."""

    outcomes: tuple[Outcome, ...]
    examples: Examples
    hours: float | None
    own_times: bool


def make_examples(
    labels: Labels,
    stays: Stays,
    last: np.ndarray,
    hours: float | None,
    step: float,
    audit: Audit,
    until_end: bool = False,
    keep_ended: bool = False,
) -> Examples:
    """The labels' examples, and unlabelled ones for every other stay.

    Those are at `hours` or, where that is None, at every step up to the `last` event. With `until_end`, a
    stay that ended before the default time is predicted at its end rather than excluded. With
    `keep_ended` none is excluded, since the model that scores them says why it gives no risk.
    """
    default = np.full(len(stays.id), hours or DEFAULT_HOURS)
    if until_end:
        default = np.fmin(default, stays.end.clip(0))
    given = labels.rows
    given = replace(given, time=np.where(np.isnan(given.time), default[given.stay], given.time))
    others = np.setdiff1d(np.arange(len(stays.id)), given.stay)
    time = default[others]
    if hours is None:
        others, time = _steps(others, np.fmin(np.ceil(last[others] / step), stays.end[others] / step), step)
    rest = Examples.unlabelled(others, time, len(labels.outcomes))
    both = given.extended(rest)
    examples = _merged(both[np.lexsort((both.time, both.stay))], labels.outcomes, stays)

    ended = (stays.end[examples.stay] < examples.time) & (not keep_ended)
    if ended.all():
        raise InputError(
            f"Every stay ended before its prediction time; the longest lasted {stays.end.max():g} hours. Give an "
            "earlier time, with --hours or in the labels."
        )
    if ended.any():
        if labelled := int((ended & examples.labelled).sum()):
            audit.notes.append(f"{labelled} labels are not used, as their stay ended before the prediction time.")
        examples = examples[~ended]
        audit.flow.append((NOT_ENDED, len(np.unique(examples.stay))))
    check_steps(examples.time.max(), step)
    return examples


def every_step(labels: Labels, stays: Stays, last: np.ndarray, limit: float, step: float) -> Labels:
    """Unlabelled rows at every step of every stay, up to the time of its row in `labels`, or else the `limit`.

    A stay without an end goes on to the step that holds its `last` event.
    """
    until = np.full(len(stays.id), limit, np.float64)
    until[labels.rows.stay] = np.nan_to_num(labels.rows.time, nan=limit)
    weight = np.ones(len(stays.id), np.float32)
    weight[labels.rows.stay] = labels.rows.weight
    recorded = np.ceil(last / step)
    lasted = np.where(np.isnan(stays.end), recorded, np.minimum(stays.end / step, recorded.max()))
    stay, time = _steps(np.arange(len(stays.id)), np.minimum(lasted, until / step), step)
    return Labels(replace(Examples.unlabelled(stay, time), weight=weight[stay]))


def check_steps(hours: float, step: float) -> None:
    if hours > limits.STEPS * step:
        raise InputError(
            f"A prediction at hour {hours:g} needs {np.ceil(hours / step):,.0f} steps, and the limit "
            f"is {limits.STEPS:,}. Give a longer --step or an earlier time, or check --time-unit."
        )


def last_times(examples: Examples, stays: int) -> np.ndarray:
    """The last prediction time of each stay; NaN where it has none."""
    until = np.full(stays, np.nan)
    np.fmax.at(until, examples.stay, examples.time)
    return until


def _steps(stay: np.ndarray, length: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The stay and time of each whole step within a `length` in steps, and of the first step at least."""
    steps = np.floor(length + 1e-9).clip(1, limits.STEPS).astype(np.int64)
    number = np.arange(steps.sum()) - np.repeat(np.cumsum(steps) - steps, steps) + 1
    return np.repeat(stay, steps), number * step


def _merged(rows: Examples, outcomes: Sequence[Outcome], stays: Stays) -> Examples:
    """One example for each stay and time. Rows may repeat or complete each other, but not disagree."""
    first = np.flatnonzero(np.append(True, (np.diff(rows.stay) != 0) | (np.diff(rows.time) != 0)))
    if len(first) == len(rows):
        return rows
    values = np.column_stack([rows.labels, rows.weight])
    least = np.fmin.reduceat(values, first)
    most = np.fmax.reduceat(values, first)
    if (least < most).any():
        row, column = np.argwhere(least < most)[0]
        name = [*(outcome.name for outcome in outcomes), "weight"][column]
        raise InputError(
            f"The labels give stay {stays.id[rows.stay[first[row]]]} two values of {name} at hour "
            f"{rows.time[first[row]]:g}: {least[row, column]:g} and {most[row, column]:g}. Keep one, "
            "or give each its own time."
        )
    return replace(rows[first], labels=least[:, :-1], onset=np.fmin.reduceat(rows.onset, first))
