"""Which stays seem to have a variable in another unit, and whether a whole file does.

A stay is judged at each time by its own values so far, so a file and a live feed give it the same fate.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from icucast.catalogue.units import Conversion
from icucast.cohort.cohort import Doubt, Events
from icucast.cohort.hourly import ranges
from icucast.errors import listing
from icucast.ingest.magnitudes import MANY_STAYS, Expectations, check_median, other_unit
from icucast.ingest.statuses import UnitError
from icucast.ingest.values import ValueReader

MANY_VALUES = 3  # fewer may be artefacts or slips of the pen
MANY_ZEROS = 20  # in a file, of one variable
STRAY_SHARE = 0.03  # of stays; where more seem to be in another unit, the file is at fault
SAMPLED_STAYS = 1000  # whose median is compared with that of training


class _Series(NamedTuple):
    """The verdicts on one stay's values of one variable, after each time at which it has any."""

    stay: int
    variable: int
    units: list[str]  # that most of the odd values fit
    time: np.ndarray
    mostly_odd: np.ndarray
    firm: np.ndarray  # and these are many
    doubted: np.ndarray  # that, or one of them is far off and would be used


def stay_doubts(events: Events, odd: np.ndarray, expectations: Expectations) -> tuple[Doubt, ...]:
    """The doubts about a live stay, given its `odd` values. Events that leave a firm one are refused."""
    doubts: list[Doubt] = []
    for series in _judged(events, odd, expectations):
        reader = expectations.readers[series.variable]
        if series.firm[-1]:
            raise other_unit(reader.variable, series.units, mixed=False)
        doubts += _spans(series, reader)
    return tuple(doubts)


def file_doubts(
    events: Events, odd: np.ndarray, expectations: Expectations, until: np.ndarray
) -> tuple[tuple[Doubt, ...], list[str]]:
    """The doubts about a file's stays, and a note on them. More than a few, by each stay's `until`, are an error."""
    doubts: list[Doubt] = []
    suspects: dict[int, list[tuple[_Series, bool]]] = {}  # by variable, each with whether it is doubted
    for series in _judged(events, odd, expectations):
        doubts += _spans(series, expectations.readers[series.variable])
        last = (series.time <= until[series.stay]).sum() - 1
        if last >= 0 and (series.doubted[last] or (series.mostly_odd[last] and series.units)):
            suspects.setdefault(series.variable, []).append((series, bool(series.doubted[last])))

    names = []
    for place, found in sorted(suspects.items()):
        variable = expectations.readers[place].variable
        stays = len({*_stays_with(events, place, until), *(series.stay for series, _ in found)})
        doubted = sum(is_doubted for _, is_doubted in found)
        if len(found) >= max(STRAY_SHARE * stays, 3) or 2 * doubted >= stays:
            units = [unit for unit, _ in Counter(unit for series, _ in found for unit in series.units).most_common()]
            raise other_unit(variable, units, mixed=2 * len(found) <= stays)
        if doubted:
            names.append(f"{variable.name} ({doubted:,})")
    notes = [f"A model gives no risk to the stays that seem to have another unit for {listing(names, 50)}."]
    return tuple(doubts), notes if names else []


def check_medians(
    events: Events, expectations: Expectations, until: np.ndarray, assumed: Mapping[int, Conversion]
) -> None:
    """Refuse a variable whose median stay is unlike that of training.

    `assumed` has the conversion that was applied to each variable whose unit nobody stated.
    """
    readers = expectations.readers
    if not any(reader.variable.quantiles for reader in readers):
        return
    chosen = np.arange(0, len(until), len(until) // SAMPLED_STAYS + 1)
    stay, rows = ranges(events.offsets[chosen], np.diff(events.offsets)[chosen])
    visible = events.time[rows] <= until[chosen][stay]
    used = visible & (events.value[rows] != 0)
    zeros = np.bincount(events.variable[rows[visible & ~used]], minlength=len(readers))
    cell = events.variable[rows[used]] * np.int64(len(chosen)) + stay[used]
    logs = np.log(np.abs(events.value[rows[used]]))
    shape = len(readers), len(chosen)
    counts, sums = (np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape) for weights in (None, logs))
    for place, reader in enumerate(readers):
        if zeros[place] > max(counts[place].sum(), MANY_ZEROS):
            _refuse_padding(reader)
        seen = counts[place] > 0
        if seen.sum() >= 5 and reader.variable.quantiles and not reader.reads_text:
            median = np.median(np.exp(sums[place, seen] / counts[place, seen]))  # of the stays' geometric means
            check_median(reader, median, assumed.get(place) if seen.sum() >= MANY_STAYS else None)


def _refuse_padding(reader: ValueReader) -> None:
    """Refuse a measurement that is mostly 0, if it never came near 0 in training. Doses and amounts may well be."""
    variable = reader.variable
    if not variable.quantiles or reader.reads_text or variable.summary == "sum" or reader.entry.needs_unit:
        return
    lowest, _, median, _, highest = variable.quantiles
    if 0 < median / 10 < lowest < highest:
        raise UnitError(
            f"Most values of {variable.name} are 0, which it never was in training. If 0 stands for missing, empty "
            "those cells, in every variable. Else leave it out with --drop.",
            variable=variable.name,
        )


def _judged(events: Events, odd: np.ndarray, expectations: Expectations) -> Iterator[_Series]:
    if not len(odd):
        return
    odd = np.unique(odd)  # sorted by stay and variable, and without copies
    starts = np.flatnonzero((np.diff(odd["stay"]) != 0) | (np.diff(odd["variable"]) != 0)) + 1
    for own in np.split(odd, starts):
        if len(own) < MANY_VALUES and not own["units"].any() and not own["far"].any():
            continue
        stay = int(own["stay"][0])
        place = int(own["variable"][0])
        rows = np.arange(events.offsets[stay], events.offsets[stay + 1])
        rows = rows[(events.variable[rows] == place) & (events.value[rows] != 0)]
        if (events.time[rows] < own["time"][0]).sum() >= len(own):  # slips after as many good values
            continue
        dropped = own[~own["kept"]]
        time = np.concatenate([events.time[rows], dropped["time"]])
        is_odd = np.append(np.isin(events.value[rows], own["value"]), np.ones(len(dropped), bool))
        is_far = np.append(np.isin(events.value[rows], own["value"][own["far"]]), np.zeros(len(dropped), bool))
        times, moment = np.unique(time, return_inverse=True)
        values, odd_values, far_values = (np.bincount(moment, marks).cumsum() for marks in (None, is_odd, is_far))
        mostly_odd = 2 * odd_values > values
        if mostly_odd.any():
            firm = mostly_odd & (odd_values >= MANY_VALUES)
            known = enumerate(expectations.readers[place].units)
            units = [unit for index, unit in known if 2 * np.count_nonzero(own["units"] & 1 << index) > len(own)]
            yield _Series(stay, place, units, times, mostly_odd, firm, firm | (mostly_odd & (far_values > 0)))


def _spans(series: _Series, reader: ValueReader) -> list[Doubt]:
    edges = np.flatnonzero(np.diff(series.doubted, prepend=False, append=False))
    spans = np.append(series.time, np.inf)[edges].reshape(-1, 2).tolist()
    name = reader.variable.name
    return [Doubt(series.stay, name, start, stop) for start, stop in spans]


def _stays_with(events: Events, place: int, until: np.ndarray) -> list[int]:
    rows = np.flatnonzero(events.variable == place)
    stay = np.searchsorted(events.offsets, rows, "right") - 1
    return np.unique(stay[events.time[rows] <= until[stay]]).tolist()
