"""From names, units and cells to the indices and values of `Events`, given the variables.

Files and live events share this one path. It needs no table library.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from icucast.catalogue.cells import LARGEST, is_missing, key, read_number
from icucast.catalogue.concepts import Catalogue, load_catalogue
from icucast.catalogue.units import SAME, Conversion
from icucast.cohort.audit import KEPT
from icucast.cohort.cohort import Events, Variable
from icucast.errors import InputError, listing

FATES = (
    KEPT,
    NO_NAME := "no variable name",
    UNKNOWN := "variable not in use",
    NO_TIME := "no time, in a timed variable",
    NO_VALUE := "no value",
    NOT_A_NUMBER := "text in a numeric variable",
    NOT_FINITE := "not finite",
    NO_UNIT := "no unit, in a variable that needs one",
    RARE_LEVEL := "rare or unknown category",
    IMPLAUSIBLE := "outside the plausible range",
    OTHER_UNIT := "unit cannot be converted",
)
CHANGES = (
    None,
    CONVERTED := "converted from another unit",
    AT_LIMIT := "read at their limit, as 60 for >60",
    RESCUED := "converted from the only unit that makes them plausible",
    CAPPED := "ages capped at 90",
)
OLDEST = 90.0
HIDDEN_AGE = 400.0  # de-identified databases write about 300 for an age over 89
_POWERS = 10.0 ** np.arange(-46, 40)


class RowForm(NamedTuple):
    """All that decides how an event is coded, but for its number. A file has few distinct kinds."""

    name: str | None
    unit: str | None
    text: str | None  # None where the cell is a plain number of a numeric variable
    static: bool
    at_admission: bool = False  # its time is 0, so it may stand for a static fact


class Route(NamedTuple):
    """What becomes of the events of one kind."""

    fate: int = 0  # index into FATES
    variable: int = -1
    value: float = math.nan  # where the text settles it
    scale: float = 1.0
    offset: float = 0.0
    change: int = 0  # index into CHANGES


class Coded(NamedTuple):
    variable: np.ndarray  # int16; -1 where it is none of the variables
    value: np.ndarray  # float32
    fate: np.ndarray  # index into FATES: 0 where the event is kept
    change: np.ndarray  # index into CHANGES


class Coder:
    """Codes events for fixed variables. An event's result depends on no other event."""

    def __init__(self, variables: Sequence[Variable], catalogue: Catalogue | None = None) -> None:
        self.variables = tuple(variables)
        self.catalogue = catalogue or load_catalogue()
        self._places = {(key(item.name), item.static): place for place, item in enumerate(variables)}
        self.route = lru_cache(maxsize=1 << 16)(self._route)

    def code_rows(self, rows: Iterable[tuple[str | None, str | float | None, str | None, float | None]]) -> Coded:
        """Events given as (name, value, unit, time). A unit that cannot be converted is an error."""
        kinds, numbers = [], []
        for name, value, unit, time in rows:
            kind, number = RowForm(name, unit, None, time is None, time == 0), math.nan
            if isinstance(value, str | bool | None) or not abs(value) <= LARGEST or self._has_levels(kind):
                kind = kind._replace(text="" if value is None else str(value))
            else:
                number = value
            kinds.append(kind)
            numbers.append(number)
        coded = self.code_kinds(kinds, np.arange(len(kinds)), np.array(numbers, np.float32))
        if (refused := np.flatnonzero(coded.fate == FATES.index(OTHER_UNIT))).size:
            raise self.unit_error(kinds[refused[0]])
        return coded

    def code_kinds(self, kinds: Sequence[RowForm], kind: np.ndarray, number: np.ndarray) -> Coded:
        """Events given as an index into `kinds` and a float32, which counts where the kind has no text."""
        routes = np.array([self.route(item) for item in kinds], np.float64).reshape(-1, len(Route._fields))
        fates, places, settled, scales, offsets, changes = routes.T
        variable, fate = places.astype(np.int16)[kind], fates.astype(np.int8)[kind]
        change, value = changes.astype(np.int8)[kind], settled.astype(np.float32)[kind]
        np.copyto(value, number, where=np.isnan(value))
        if (rows := np.flatnonzero(((scales != 1) | (offsets != 0))[kind])).size:
            value[rows] = _converted(value[rows], scales[kind[rows]], offsets[kind[rows]])

        low, high, ages, other_scale, other_offset = self._bounds
        ceiling = np.where(ages, np.float32(OLDEST), high)
        rows = np.flatnonzero(~((value >= low[variable]) & (value <= ceiling[variable])) & (fate == 0))
        if rows.size:
            own, given = variable[rows], value[rows]
            capped = (ages[own] > 0) & (given > OLDEST) & (given <= HIDDEN_AGE)
            value[rows] = np.where(capped, OLDEST, _converted(given, other_scale[own], other_offset[own]))
            change[rows] = np.where(capped, CHANGES.index(CAPPED), CHANGES.index(RESCUED))
            plausible = (value[rows] >= low[own]) & (value[rows] <= high[own])
            fate[rows[~plausible]] = FATES.index(IMPLAUSIBLE)
        return Coded(variable, value + np.float32(0), fate, change)  # adding 0 turns -0 into 0

    def place(self, kind: RowForm) -> int | None:
        """The index of a kind's variable, if it has one."""
        name = key(kind.name or "")
        found = self._places.get((name, kind.static))
        return self._places.get((name, True)) if found is None and kind.at_admission else found

    def unit_error(self, kind: RowForm) -> InputError:
        variable = self.variables[self.route(kind).variable]
        return InputError(
            f"{variable.name} is given in {kind.unit}, which cannot be converted to "
            f"{variable.unit}. Correct the unit, add the conversion with --catalogue, or leave "
            "the variable out with --drop."
        )

    def check_coverage(self, found: Collection[int], unknown: Collection[str], ample: bool = False) -> None:
        """Refuse input that lacks most of the variables, given those `found` and the names of the others.

        One stay, or its first hour, lacks many labs anyway. So unless the input is `ample`, absence is a
        fault only where other names have taken their place.
        """
        absent = [item.name for place, item in enumerate(self.variables) if place not in found]
        timed = [place in found for place, item in enumerate(self.variables) if not item.static]
        renamed = len(unknown) > sum(timed) and 4 * sum(timed) < len(timed)
        if 2 * len(absent) > len(self.variables) and (ample or renamed):
            instead = f" It has {listing(sorted(unknown))} instead." if unknown else ""
            raise InputError(
                f"The data lacks {len(absent)} of the model's {len(self.variables)} variables: "
                f"{listing(absent)}.{instead} Give them under the names used in training."
            )

    def _has_levels(self, kind: RowForm) -> bool:
        place = self.place(kind)
        return place is not None and bool(self.variables[place].levels)

    def _route(self, kind: RowForm) -> Route:
        place, name = self.place(kind), key(kind.name or "")
        if place is None:
            untimed = kind.static and (name, False) in self._places
            return Route(FATES.index(NO_TIME if untimed else UNKNOWN if name else NO_NAME))
        variable, unit = self.variables[place], None if is_missing(kind.unit) else kind.unit
        value, limit = math.nan, False
        if kind.text is not None:
            if is_missing(kind.text):
                return Route(FATES.index(NO_VALUE), place)
            if variable.levels:
                level = _level(variable, kind.text)
                return Route(FATES.index(RARE_LEVEL), place) if level is None else Route(0, place, level)
            number = read_number(kind.text)
            if number is None or (number.unit and not self._conversion(variable, number.unit)):
                return Route(FATES.index(NOT_A_NUMBER), place)
            if math.isinf(number.value):
                return Route(FATES.index(NOT_FINITE), place)
            value, unit, limit = number.value, number.unit or unit, number.limit
        if unit is None and variable.needs_unit:
            return Route(FATES.index(NO_UNIT), place)
        conversion = SAME if unit is None or variable.unit is None else self._conversion(variable, unit)
        if conversion is None:
            return Route(FATES.index(OTHER_UNIT), place)
        change = AT_LIMIT if limit else None if conversion == SAME else CONVERTED
        return Route(0, place, value, *conversion, CHANGES.index(change))

    def _conversion(self, variable: Variable, unit: str | None) -> Conversion | None:
        if unit is None or variable.unit is None:
            return None
        return self.catalogue.conversion(variable.concept, key(unit), key(variable.unit))

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        """By variable, with a last row for none: its range, whether it is an age, and its other unit."""
        rows = []
        for variable in (*self.variables, Variable("")):
            entry = self.catalogue.find(variable.concept) if variable.concept else None
            other = self._conversion(variable, entry.fallback_unit if entry else None)
            bounds = max(variable.low, -LARGEST), min(variable.high, LARGEST)
            rows.append((*bounds, variable.concept == "age", *(other or (math.nan, math.nan))))
        table = np.array(rows).T
        return (*table[:3].astype(np.float32), *table[3:])


def sort_events(stays: int, stay: np.ndarray, time: np.ndarray, variable: np.ndarray, value: np.ndarray) -> Events:
    """Kept events, in any order, as `Events`. A static fact has the time -inf."""
    time = time + 0.0
    # One sort by a 64-bit key is several times quicker than one by four columns. The key holds the time in
    # 32 bits and no value, so the few moments that this leaves out of order are sorted again in full.
    rough = (time.astype(np.float32).view(np.int32).astype(np.int64) + 1).clip(0)
    keys = (stay.astype(np.int64) << 31 | rough) << 11 | variable
    order = np.argsort(keys)
    keys, time, value = keys[order], time[order], value[order]
    same = (keys[1:] >> 11) == (keys[:-1] >> 11)
    unsure = same & ((time[1:] != time[:-1]) | (keys[1:] == keys[:-1]) & (value[1:] < value[:-1]))
    variable = (keys & 2047).astype(np.int16)
    if unsure.any():
        moment = np.concatenate([[0], np.cumsum(~same)])
        again = np.zeros(moment[-1] + 1, bool)
        again[moment[1:][unsure]] = True
        rows = np.flatnonzero(again[moment])
        right = rows[np.lexsort((value[rows], variable[rows], time[rows], moment[rows]))]
        time[rows], variable[rows], value[rows] = time[right], variable[right], value[right]
    return Events(np.searchsorted(keys, np.arange(stays + 1) << 42), time, variable, value)


def _level(variable: Variable, text: str) -> int | None:
    """By spelling, or else by number, since a frame or JSON may hold the category "4" as 4.0."""
    keys = [key(level) for level in variable.levels]
    if key(text) in keys:
        return keys.index(key(text))
    number = read_number(text)
    if number is None or not (text.endswith(".0") or text.isdigit()):
        return None
    equal = [place for place, level in enumerate(variable.levels) if read_number(level) == number]
    return equal[0] if len(equal) == 1 else None


def _converted(value: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """In another unit, to six digits, so that 100.4 F equals 38 C exactly."""
    exact = value.astype(np.float64) * scale + offset
    digit = _POWERS[np.searchsorted(_POWERS, np.abs(exact)).clip(6, len(_POWERS) - 1) - 6]
    with np.errstate(over="ignore"):
        return (np.round(exact / digit) * digit).astype(np.float32)
