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
from icucast.catalogue.units import SAME, Conversion, convert
from icucast.cohort.audit import KEPT
from icucast.cohort.cohort import Events, Variable
from icucast.errors import InputError, listing

# What became of an event. Arrays hold an index into `STATUSES`, which is 0 for an event that is kept.
NO_NAME = "no variable name"
UNKNOWN = "variable not in use"
NO_TIME = "no time, in a timed variable"
NO_VALUE = "no value"
NOT_A_NUMBER = "text in a numeric variable"
NOT_FINITE = "not finite"
NO_UNIT = "no unit, in a variable that needs one"
RARE_LEVEL = "rare or unknown category"
IMPLAUSIBLE = "outside the plausible range"
OTHER_UNIT = "unit cannot be converted"
STATUSES = (KEPT, NO_NAME, UNKNOWN, NO_TIME, NO_VALUE, NOT_A_NUMBER, NOT_FINITE, NO_UNIT, RARE_LEVEL, IMPLAUSIBLE,
         OTHER_UNIT)  # fmt: skip

# How the value of a kept event was changed.
CONVERTED = "converted from another unit"
AT_LIMIT = "read at their limit, as 60 for >60"
RESCUED = "converted from the only unit that makes them plausible"
CAPPED = "ages capped at 90"
CHANGES = (None, CONVERTED, AT_LIMIT, RESCUED, CAPPED)

OLDEST = 90.0
HIDDEN_AGE = 400.0  # de-identified databases write about 300 for an age over 89
_POWERS = 10.0 ** np.arange(-46, 40)


class UnitError(InputError):
    """A unit that cannot be used. `unquoted` says so without quoting the input, which the service never does."""

    def __init__(self, message: str, unquoted: str = "") -> None:
        super().__init__(message)
        self.unquoted = unquoted


class RowForm(NamedTuple):
    """All that decides how an event is coded, but for its number. A file has few distinct forms."""

    name: str | None
    unit: str | None
    text: str | None  # None where the cell is a plain number of a numeric variable
    static: bool
    at_admission: bool = False  # its time is 0, so it may stand for a static fact


class Route(NamedTuple):
    """How the events of one form are coded."""

    status: int = 0  # index into STATUSES
    variable: int = -1
    value: float = math.nan  # where the text settles it
    scale: float = 1.0
    offset: float = 0.0
    change: int = 0  # index into CHANGES


class Coded(NamedTuple):
    """Coded events, with an entry for each in every array."""

    variable: np.ndarray  # int16; -1 where it is none of the variables
    value: np.ndarray  # float32
    status: np.ndarray  # index into STATUSES: 0 where the event is kept
    change: np.ndarray  # index into CHANGES


class Coder:
    """Codes events for fixed variables. An event's result depends on no other event."""

    def __init__(self, variables: Sequence[Variable], catalogue: Catalogue | None = None) -> None:
        self.variables = tuple(variables)
        self.catalogue = catalogue or load_catalogue()
        self._places = {(key(item.name), item.static): place for place, item in enumerate(variables)}
        self.route = lru_cache(maxsize=1 << 16)(self._route)

    def code_rows(self, rows: Iterable[tuple[str | None, str | float | None, str | None, float | None]]) -> Coded:
        """Code events given as (name, value, unit, time)."""
        forms = []
        numbers = []
        for name, value, unit, time in rows:
            form = RowForm(name, unit, text=None, static=time is None, at_admission=time == 0)
            if isinstance(value, str | bool | None) or not abs(value) <= LARGEST or self._has_levels(form):
                forms.append(form._replace(text="" if value is None else str(value)))
                numbers.append(math.nan)
            else:
                forms.append(form)
                numbers.append(value)
        return self.code_forms(forms, np.arange(len(forms)), np.array(numbers, np.float32))

    def code_forms(self, forms: Sequence[RowForm], form: np.ndarray, number: np.ndarray) -> Coded:
        """Code events given as an index into `forms` and a float32 number, which is used if the form has no text."""
        routes = np.array([self.route(item) for item in forms], np.float64).reshape(-1, len(Route._fields))
        statuses, places, settled, scales, offsets, changes = routes.T
        variable = places.astype(np.int16)[form]
        status = statuses.astype(np.int8)[form]
        change = changes.astype(np.int8)[form]
        value = settled.astype(np.float32)[form]
        np.copyto(value, number, where=np.isnan(value))
        if (rows := np.flatnonzero(((scales != 1) | (offsets != 0))[form])).size:
            value[rows] = _converted(value[rows], scales[form[rows]], offsets[form[rows]])

        # A value outside its range may be an age to cap, or be in the variable's fallback unit.
        low, high, ages, other_scale, other_offset = self._bounds
        ceiling = np.where(ages, np.float32(OLDEST), high)
        rows = np.flatnonzero(~((value >= low[variable]) & (value <= ceiling[variable])) & (status == 0))
        if rows.size:
            own = variable[rows]
            given = value[rows]
            capped = (ages[own] > 0) & (given > OLDEST) & (given <= HIDDEN_AGE)
            value[rows] = np.where(capped, OLDEST, _converted(given, other_scale[own], other_offset[own]))
            change[rows] = np.where(capped, CHANGES.index(CAPPED), CHANGES.index(RESCUED))
            plausible = (value[rows] >= low[own]) & (value[rows] <= high[own])
            status[rows[~plausible]] = STATUSES.index(IMPLAUSIBLE)
        return Coded(variable, value + np.float32(0), status, change)  # adding 0 turns -0 into 0

    def _place(self, form: RowForm) -> int | None:
        """The index of a form's variable, if it has one."""
        name = key(form.name or "")
        found = self._places.get((name, form.static))
        return self._places.get((name, True)) if found is None and form.at_admission else found

    def check_unit(self, place: int, status: int, unit: str | None, first_units: dict[int, str]) -> None:
        """Refuse the unit of a coded event if it cannot be converted, or if it is a variable's second.

        A variable that was learned without a unit takes any one, but never two. `first_units` remembers it.
        """
        if unit is None or is_missing(unit) or STATUSES[status] not in (KEPT, OTHER_UNIT):
            return
        variable = self.variables[place]
        if STATUSES[status] == OTHER_UNIT:
            raise UnitError(
                f"{variable.name} is given in {unit}, which cannot be converted to {variable.unit}. Correct the "
                "unit, add the conversion with --catalogue, or leave the variable out with --drop.",
                unquoted=f"It cannot be converted to {variable.unit}, the unit of {variable.name}. Give that.",
            )
        if variable.unit is None and not variable.levels:
            first = first_units.setdefault(place, unit)
            if convert(key(unit), key(first)) != SAME:
                raise UnitError(
                    f"{variable.name} is given in both {first} and {unit}, and had no unit in training. "
                    "Convert it to the unit of the training data.",
                    unquoted=f"{variable.name} had no unit in training, and now has two. Keep to one.",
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

    def _has_levels(self, form: RowForm) -> bool:
        place = self._place(form)
        return place is not None and bool(self.variables[place].levels)

    def _route(self, form: RowForm) -> Route:
        place = self._place(form)
        if place is None:
            name = key(form.name or "")
            if form.static and (name, False) in self._places:
                return Route(STATUSES.index(NO_TIME))
            return Route(STATUSES.index(UNKNOWN if name else NO_NAME))
        variable = self.variables[place]
        unit = None if is_missing(form.unit) else form.unit
        value = math.nan
        change = None
        if form.text is not None:
            if is_missing(form.text):
                return Route(STATUSES.index(NO_VALUE), place)
            if variable.levels:
                level = _level(variable, form.text)
                return Route(STATUSES.index(RARE_LEVEL), place) if level is None else Route(0, place, level)
            number = read_number(form.text)
            if number is None or (number.unit and not self._conversion(variable, number.unit)):
                return Route(STATUSES.index(NOT_A_NUMBER), place)
            if math.isinf(number.value):
                return Route(STATUSES.index(NOT_FINITE), place)
            value = number.value
            unit = number.unit or unit
            change = AT_LIMIT if number.limit else None
        if unit is None and variable.needs_unit:
            return Route(STATUSES.index(NO_UNIT), place)
        conversion = SAME if unit is None or variable.unit is None else self._conversion(variable, unit)
        if conversion is None:
            return Route(STATUSES.index(OTHER_UNIT), place)
        if change is None and conversion != SAME:
            change = CONVERTED
        return Route(0, place, value, *conversion, CHANGES.index(change))

    def _conversion(self, variable: Variable, unit: str | None) -> Conversion | None:
        if unit is None or variable.unit is None:
            return None
        return self.catalogue.conversion(variable.concept, key(unit), key(variable.unit))

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        """Each variable's low, high, whether it is an age, and the scale and offset from its fallback unit.

        The last entry is for the index -1, which stands for no variable.
        """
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
    time = time + 0.0  # turns -0 into 0
    # One sort by a 64-bit key is several times quicker than one by four columns. The key holds the time in
    # 32 bits and no value, so the few moments that this leaves out of order are sorted again in full.
    # From the top, its bits are the stay, 31 of the time and 11 of the variable.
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
    """The index of a category, by spelling or else by number: a frame or JSON may hold "4" as 4.0."""
    keys = [key(level) for level in variable.levels]
    if key(text) in keys:
        return keys.index(key(text))
    number = read_number(text)
    if number is None or not (text.endswith(".0") or text.isdigit()):
        return None
    equal = [place for place, level in enumerate(variable.levels) if read_number(level) == number]
    return equal[0] if len(equal) == 1 else None


def _converted(value: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The values in another unit, to six digits, so that 100.4 F equals 38 C exactly."""
    exact = value.astype(np.float64) * scale + offset
    digit = _POWERS[np.searchsorted(_POWERS, np.abs(exact)).clip(6, len(_POWERS) - 1) - 6]
    with np.errstate(over="ignore"):
        return (np.round(exact / digit) * digit).astype(np.float32)
