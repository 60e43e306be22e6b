"""Marks: hashes by which a stay's record is known again, wherever it turns up.

A mark is a hash of a run: the first few values of one variable in one stay, with the minutes between them. It
survives other ids, another order of rows, absent variables, another prediction time and another start of the clock.
A variable counts by its concept and in the catalogue's unit, so other names and units change nothing either.
A mark may also be a hash of a panel: the results of one blood draw. That survives other times too, as in a copy that
was averaged by hour, or in another extract of the same database.
Stored runs hold these hashes, so the way that they are made is part of the format.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import ranges
from icucast.cohort.splits import shuffle_keys

LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 16)  # of the runs that are hashed
FIRST_EVENTS = 400  # of a stay
BLOCK = 2048  # stays
# The concepts of each panel, and the decimals to which laboratories give them.
PANELS = (
    {"platelets": 0, "wbc": 1, "hematocrit": 1},
    {"bun": 0, "creatinine": 1, "potassium": 1, "glucose": 0},
)
SAME_DRAW = 2.0  # hours between the results of one panel, at most
_STAYS_APART = 2.0**16  # hours, so that one number can stand for a stay and a time


class Runs(NamedTuple):
    """[run] arrays for a block of stays, in order of variable, stay and length."""

    mark: np.ndarray
    stay: np.ndarray  # its place among the stays asked for
    variable: np.ndarray
    length: np.ndarray
    changes: np.ndarray  # how many of its values differ from the one before
    end: np.ndarray  # the hour of its last value
    stays: np.ndarray  # [stay] those of the block that have events
    whole: np.ndarray  # [stay] a mark of each one's id and record


class Panels(NamedTuple):
    """[panel] arrays. A stay has each mark once."""

    mark: np.ndarray
    stay: np.ndarray  # its place among the stays asked for
    time: np.ndarray
    bits: np.ndarray  # -log2 of the chance that a stranger's is the same


def runs_of(cohort: Cohort, stays: np.ndarray, names: np.ndarray) -> Iterator[Runs]:
    """The runs of some stays, block by block. A variable whose hash in `names` is 0 is passed over."""
    events = cohort.events
    for start in range(0, len(stays), BLOCK):
        block = stays[start : start + BLOCK]
        counts = np.minimum(events.offsets[block + 1] - events.offsets[block], FIRST_EVENTS)
        stay, event = ranges(events.offsets[block], counts)
        order = np.argsort(events.variable[event], kind="stable")
        order = order[names[events.variable[event[order]]] != 0]
        stay = stay[order]
        event = event[order]
        variable = events.variable[event]
        time = np.maximum(events.time[event], 0)
        value = (events.value[event].view(np.uint32).astype(np.uint64) + 256) >> 9  # four digits or so

        begins = (np.diff(stay, prepend=-1) != 0) | (np.diff(variable, prepend=-1) != 0)
        first = np.flatnonzero(begins)[np.cumsum(begins) - 1]
        length = np.arange(len(stay)) - first + 1
        minutes = np.rint((time - time[first]) * 60).astype(np.uint64)
        hashed = _mixed(names[variable] + _mixed(value + (minutes << 32)))
        changed = begins | (value != np.roll(value, 1))
        mark = _running_sum(hashed, first)
        # A lone value is common, so it is tied to its time as well.
        mark[begins] += _mixed(np.rint(time[begins] * 60).astype(np.uint64))

        whole = shuffle_keys(cohort.stays.id[block], "fingerprint").copy()
        np.add.at(whole, stay, hashed)
        kept = np.isin(length, LENGTHS)
        filled = np.flatnonzero(np.bincount(stay))
        yield Runs(
            mark=mark[kept],
            stay=start + stay[kept],
            variable=variable[kept],
            length=length[kept],
            changes=_running_sum(changed.astype(np.int64), first)[kept],
            end=time[kept],
            stays=start + filled,
            whole=whole[filled],
        )


def panels_of(cohort: Cohort, stays: np.ndarray) -> Panels:
    """The complete panels of some stays."""
    places = np.full(len(cohort.stays.id), -1)
    places[stays] = np.arange(len(stays))
    parts = [_panels(cohort, places, decimals) for decimals in PANELS]
    panels = Panels(*map(np.concatenate, zip(*parts, strict=True)))
    first = np.unique(panels.mark + _mixed(panels.stay.astype(np.uint64)), return_index=True)[1]
    return Panels(*(column[first] for column in panels))


def _panels(cohort: Cohort, places: np.ndarray, decimals: dict[str, int]) -> Panels:
    """Each result of the panel's first concept, with the nearest result of every other."""
    events = cohort.events
    results = []
    for concept in decimals:
        own = np.array([one.concept == concept and not one.static for one in cohort.variables])
        rows = np.flatnonzero(own[events.variable])
        stay = np.searchsorted(events.offsets, rows, "right") - 1
        results.append((stay, events.time[rows], events.value[rows]))
    stay, time, _ = results[0]
    moment = stay * _STAYS_APART + time
    complete = places[stay] >= 0
    mark = np.zeros(len(stay), np.uint64)
    bits = np.zeros(len(stay))
    for (own_stay, own_time, value), digits in zip(results, decimals.values(), strict=True):
        moments = np.concatenate([[-np.inf], own_stay * _STAYS_APART + own_time, [np.inf]])
        after = moments.searchsorted(moment)
        nearest = after - (moment - moments[after - 1] <= moments[after] - moment)
        complete &= np.abs(moments[nearest] - moment) <= SAME_DRAW
        rounded = np.rint(np.abs(np.pad(value, 1)[nearest]) * 10**digits)
        mark = _mixed(mark + rounded.astype(np.uint64))
        shares = np.unique(rounded, return_counts=True)[1] / max(len(rounded), 1)
        bits -= np.log2(max(float(shares @ shares), 1e-30))
    return Panels(mark[complete], places[stay[complete]], time[complete], bits[complete])


def bits_per_value(cohort: Cohort) -> np.ndarray:
    """For each variable, -log2 of the chance that two of its values are equal."""
    every = max(len(cohort.events.value) // 500_000, 1)
    variable = cohort.events.variable[::every]
    value = cohort.events.value[::every]
    distinct, counts = np.unique((variable.astype(np.int64) << 32) + value.view(np.uint32), return_counts=True)
    total, pairs = (np.bincount(distinct >> 32, counts**power, len(cohort.variables)) for power in (1.0, 2.0))
    return np.log2(np.maximum(total**2, 1) / np.maximum(pairs, 1))


def variable_hashes(cohort: Cohort) -> np.ndarray:
    """A hash for each variable, or 0 for a text variable, whose codes differ between cohorts."""
    names = [f"{one.static}/{one.concept or one.name.casefold()}" for one in cohort.variables]
    return np.where([bool(one.levels) for one in cohort.variables], 0, shuffle_keys(np.array(names), "variable"))


def _running_sum(terms: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The sum of each term and those before it, back to the index in `first`."""
    sums = terms.cumsum()
    return sums - (sums - terms)[first]


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> 31)
