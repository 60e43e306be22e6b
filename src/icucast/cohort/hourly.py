"""Events to dense grids, a block of stays at a time.

A series is one stay's grid up to some time. Examples on step boundaries share their stay's series, since a
causal method scores them all in one pass. An example between two boundaries gets a series of its own, cut
at its exact time.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort, Variable

BLOCK_CELLS = 1_000_000  # small enough for a block's intermediate arrays to stay near the cache
_ROUNDING = 1e-12  # a step such as 20 minutes is not a whole float


class Hourly(NamedTuple):
    """Some series, and where each of their examples is read. An "hour" is one step of the cohort."""

    values: np.ndarray  # [hour, series, channel]; NaN where not measured, and past the series' length
    facts: np.ndarray  # [series, fact]; NaN where unknown
    length: np.ndarray  # [series]
    example: np.ndarray  # [example] index into the cohort's examples
    series: np.ndarray  # [example]
    last: np.ndarray  # [example] the last hour that it may see, counted from 0


def step_of(time: np.ndarray, step: float) -> np.ndarray:
    """The step, counted from 1, that holds each time."""
    return np.maximum(np.ceil(time / step - _ROUNDING), 1).astype(np.int64)


def ranges(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, j) with first[i] <= j < first[i] + count[i], as an array of i and one of j."""
    owner = np.repeat(np.arange(len(first)), count)
    return owner, np.arange(len(owner)) + (first - np.cumsum(count) + count)[owner]


def blocks(cohort: Cohort, shared: bool = True) -> Iterator[Hourly]:
    """Every example once, in blocks of series of like length. Unless `shared`, each has its own series."""
    examples = cohort.examples
    steps = step_of(examples.time, cohort.step)
    on_boundary = (steps - examples.time / cohort.step < _ROUNDING) & shared
    owner = np.where(on_boundary, -1 - examples.stay, np.arange(len(examples)))
    owners, series = np.unique(owner, return_inverse=True)
    stay = np.zeros(len(owners), np.int64)
    stay[series] = examples.stay
    until = np.zeros(len(owners))
    np.maximum.at(until, series, examples.time)

    # Series are put in order of falling length, and `place` is where each example's series then stands.
    length = step_of(until, cohort.step)
    order = np.lexsort((until, stay, -length))
    place = np.argsort(order)[series]
    by_place = np.argsort(place, kind="stable")
    bounds = np.searchsorted(place[by_place], np.arange(len(order) + 1))
    width = max(len(_layout(cohort.variables).timed), 1)
    start = 0
    while start < len(order):
        stop = min(start + _block_size(length[order[start]], width), len(order))
        chosen = order[start:stop]
        example = by_place[bounds[start] : bounds[stop]]
        values, facts = grid(cohort, stay[chosen], until[chosen])
        yield Hourly(values, facts, length[chosen], example, place[example] - start, steps[example] - 1)
        start = stop


def grid(cohort: Cohort, stay: np.ndarray, until: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values [hour, series, channel] and facts [series, fact] from what was recorded up to and at `until`."""
    events = cohort.events
    layout = _layout(cohort.variables)
    series, event = ranges(events.offsets[stay], events.offsets[stay + 1] - events.offsets[stay])
    visible = events.time[event] <= until[series]
    series = series[visible]
    event = event[visible]
    variable = events.variable[event]
    value = events.value[event]

    # Static facts go in hour 0's row, under columns of their own.
    shape = (int(step_of(until.max(), cohort.step)), len(stay), len(layout.variable))
    row = (step_of(events.time[event], cohort.step) - 1) * len(stay) + series
    is_text = layout.is_text[variable]
    column = layout.first[variable] + np.where(is_text, value, 0).astype(np.int64)
    rows = shape[0] * shape[1]
    total = np.bincount(row * shape[2] + column, np.where(is_text, 1, value), rows * shape[2]).reshape(shape)
    seen = np.bincount(row * len(layout.first) + variable, minlength=rows * len(layout.first))
    seen = seen.reshape(*shape[:2], len(layout.first)).take(layout.variable, axis=2)
    with np.errstate(invalid="ignore"):
        cells = (total / np.minimum(seen, layout.max_divisor)).astype(np.float32)
    return cells.take(layout.timed, axis=2), cells[0].take(layout.static, axis=1)


def _block_size(hours: int, width: int) -> int:
    fitting = max(BLOCK_CELLS // (int(hours) * width), 1)
    return 1 << (fitting.bit_length() - 1)


class _Layout(NamedTuple):
    first: np.ndarray  # [variable] its first column
    is_text: np.ndarray  # [variable]
    variable: np.ndarray  # [column]
    max_divisor: np.ndarray  # [column] 1 where a step's values add up; infinite where they are averaged
    timed: np.ndarray  # columns
    static: np.ndarray


@lru_cache(maxsize=8)
def _layout(variables: tuple[Variable, ...]) -> _Layout:
    widths = np.array([len(variable.channels) for variable in variables], np.int64)
    owner = np.repeat(np.arange(len(variables)), widths)
    static = np.array([variable.static for variable in variables], bool)[owner]
    summed = np.array([variable.summary == "sum" for variable in variables], bool)[owner]
    is_text = np.array([bool(variable.levels) for variable in variables], bool)
    max_divisor = np.where(summed, 1.0, np.inf)
    timed = np.flatnonzero(~static)
    return _Layout(np.cumsum(widths) - widths, is_text, owner, max_divisor, timed, np.flatnonzero(static))
