"""Events that were given more than once, as by a join, overlapping exports or a feed that sends again."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from icucast.cohort.cohort import Events, Variable

REPEATED = "repeated"  # the status in the audit


def repeated_events(events: Events, variables: Sequence[Variable], until: np.ndarray | None = None) -> np.ndarray:
    """Which events are copies of another with the same stay, time, variable and value.

    Two equal amounts of a summed variable, such as urine, may both be real. They are copies only where the stay's
    latest measurements, or the amount before them, came as often. The first amount goes by the one after it. No other
    stay has a say, and nothing after a stay's last prediction time, `until`.
    """
    same = (events.time[1:] == events.time[:-1]) & (events.variable[1:] == events.variable[:-1])
    same &= events.value[1:] == events.value[:-1]
    repeated = np.concatenate([[False], same, [False]])
    repeated[events.offsets] = False
    repeated = repeated[: len(events.time)]
    summed = np.array([variable.summary == "sum" and not variable.static for variable in variables], bool)
    doubtful = np.flatnonzero(repeated)
    doubtful = doubtful[summed[events.variable[doubtful]]]
    for stay in np.unique(np.searchsorted(events.offsets, doubtful, "right") - 1):
        rows = slice(events.offsets[stay], events.offsets[stay + 1])
        last = np.inf if until is None else until[stay]
        _keep_real_amounts(repeated[rows], events.time[rows], events.variable[rows], summed, last)
    return repeated


def without_events(events: Events, dropped: np.ndarray) -> Events:
    """The events that are not marked as `dropped`."""
    if not dropped.any():
        return events
    offsets = events.offsets - np.searchsorted(np.flatnonzero(dropped), events.offsets)
    return Events(offsets, events.time[~dropped], events.variable[~dropped], events.value[~dropped])


def _keep_real_amounts(
    repeated: np.ndarray, time: np.ndarray, variable: np.ndarray, summed: np.ndarray, until: float
) -> None:
    """Unmark, among the events of one stay, the equal amounts that are no copies."""
    first = np.flatnonzero(~repeated)
    given = np.diff(first, append=len(repeated))  # how often each distinct event came
    time = time[first]
    variable = variable[first]
    is_amount = summed[variable]

    def latest(others: np.ndarray, amounts: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
        """For each amount, how often all the `others` of the latest time before it came; 0 if there are none."""
        times, starts = np.unique(time[others], return_index=True)
        common = np.append(np.gcd.reduceat(given[others], starts), 0)
        return common[np.searchsorted(times, time[amounts], side) - 1]

    for own in np.unique(variable[is_amount]):
        amounts = np.flatnonzero(variable == own)
        measurements = latest(~is_amount, amounts, "right")
        earlier = latest(amounts, amounts, "left")
        is_first = earlier == 0
        following = amounts[~is_first & (time[amounts] <= until)]
        earlier[is_first] = np.gcd.reduce(given[following[time[following] == time[following].min(initial=np.inf)]])
        copies = np.gcd(given[amounts], np.maximum(measurements, earlier))
        for start, real in zip(first[amounts], given[amounts] // copies, strict=True):
            repeated[start : start + real] = False
