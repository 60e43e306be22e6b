"""Variables that are a weighted sum of others, such as the norepinephrine equivalent of the running vasopressors.

They are derived from coded events, so every source and a live stay get the same values.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from icucast.catalogue.concepts import Catalogue, Concept
from icucast.cohort.cohort import Events, Variable

HOLD_HOURS = 12  # a part keeps its value until its next, but no longer than this


def derivable(names: Iterable[str], catalogue: Catalogue) -> list[str]:
    """The sums that have a part among these variables."""
    present = {entry.name for entry in map(catalogue.find, names) if entry}
    return [entry.name for entry in catalogue.entries if present & entry.sum_of.keys()]


def with_parts(names: tuple[str, ...], catalogue: Catalogue) -> tuple[str, ...]:
    """The names, and the variables that they are derived from."""
    entries = filter(None, map(catalogue.find, catalogue.expand(names)))
    return (*names, *(part for entry in entries for part in entry.sum_of))


def with_derived_variables(
    variables: tuple[Variable, ...], catalogue: Catalogue, wanted: Callable[[str], bool]
) -> tuple[Variable, ...]:
    """Add each wanted sum that has a part among the variables, and its other parts, which later data may have."""
    present = {catalogue.identity(variable.name) for variable in variables if not variable.static}
    places = _places(variables)
    added = []
    for entry in catalogue.entries:
        if catalogue.identity(entry.name) in present or not (places.keys() & entry.sum_of and wanted(entry.name)):
            continue
        parts = [name for name in entry.sum_of if catalogue.identity(name) not in present and wanted(name)]
        added += [entry, *filter(None, map(catalogue.find, parts))]
    return (*variables, *map(unseen_variable, added))


def unseen_variable(entry: Concept) -> Variable:
    """The variable of a concept that the data itself does not have."""
    return Variable(
        entry.name,
        entry.unit,
        concept=entry.name,
        low=entry.low,
        high=entry.high,
        needs_unit=True,
        optional=True,
        definition=entry.definition,
    )


def with_derived_events(events: Events, variables: Sequence[Variable], catalogue: Catalogue) -> Events:
    """Add a sum's value at every time when a part has one, until the stay has a value of the sum's own."""
    places = _places(variables)
    for concept, place in places.items():
        entry = catalogue.find(concept)
        factors = {places[part]: factor for part, factor in (entry.sum_of if entry else {}).items() if part in places}
        if factors:
            events = _with_sum(events, place, factors)
    return events


def _places(variables: Sequence[Variable]) -> dict[str, int]:
    return {one.concept: place for place, one in enumerate(variables) if one.concept and not one.static}


def _with_sum(events: Events, target: int, factors: dict[int, float]) -> Events:
    rows = np.flatnonzero(np.isin(events.variable, [target, *factors]))
    stay = np.searchsorted(events.offsets, rows, side="right") - 1
    time = events.time[rows]
    variable = events.variable[rows]

    def latest(place: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the last one so far that has this variable, and whether it is of the same stay."""
        last = np.maximum.accumulate(np.where(variable == place, np.arange(len(rows)), -1))
        return last, (last >= 0) & (stay[last] == stay)

    total = np.zeros(len(rows))
    for place, factor in factors.items():
        last, found = latest(place)
        total += np.where(found & (time - time[last] <= HOLD_HOURS), factor * events.value[rows[last]], 0)
    last_of_its_time = (np.diff(stay, append=-1) != 0) | (np.diff(time, append=np.nan) != 0)
    new = last_of_its_time & ~latest(target)[1]
    if not new.any():
        return events

    # The events of one stay and time are in order of their variable.
    moves_on = np.append(True, events.time[1:] != events.time[:-1])
    moves_on[events.offsets[events.offsets < len(moves_on)]] = True
    moment = np.cumsum(moves_on) << 16
    at = np.searchsorted(moment + events.variable, moment[rows[new]] + target)
    return Events(
        offsets=events.offsets + np.searchsorted(stay[new], np.arange(len(events.offsets))),
        time=np.insert(events.time, at, time[new]),
        variable=np.insert(events.variable, at, target),
        value=np.insert(events.value, at, total[new]),
    )
