"""From names, units and cells to the indices and values of `Events`, given the variables.

Files and live events share this one path. It needs no table library.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from icucast.catalogue.cells import LARGEST, key, read_pressures, stated_unit
from icucast.catalogue.concepts import load_catalogue
from icucast.catalogue.sentinels import SENTINELS, sentinels_beyond
from icucast.catalogue.units import SAME, convert
from icucast.cohort.audit import KEPT
from icucast.cohort.cohort import Variable
from icucast.errors import InputError, listing
from icucast.ingest import statuses
from icucast.ingest.derived import unseen_variable
from icucast.ingest.magnitudes import Expectations
from icucast.ingest.naming import PRESSURE_PARTS, Matcher, Naming
from icucast.ingest.statuses import CHANGES, STATUSES, Coded, UnitError
from icucast.ingest.values import ValueReader

OLDEST = 90.0
HIDDEN_AGE = 400.0  # de-identified databases write about 300 for an age over 89
_POWERS = 10.0 ** np.arange(-46, 40)


class RowForm(NamedTuple):
    """All that decides how an event is coded, but for its number. A file has few distinct forms."""

    name: str | None
    unit: str | None
    text: str | None  # None where the cell is a plain number of a numeric variable
    static: bool


class Route(NamedTuple):
    """How the events of one form are coded."""

    status: int = 0  # index into STATUSES
    variable: int = -1
    value: float = math.nan  # where the text settles it
    scale: float = 1.0
    offset: float = 0.0
    change: int = 0  # index into CHANGES
    assumed: bool = False  # neither the row nor the user says what its unit is
    unit: str | None = None


class Coder:
    """Codes events for fixed variables, by the catalogue that they carry. An event's result depends on no other."""

    def __init__(self, variables: Sequence[Variable], naming: Naming | None = None) -> None:
        self.variables = tuple(variables)
        self.naming = naming or Naming(load_catalogue(carried=variables))
        self.catalogue = self.naming.catalogue
        self.matcher = Matcher(variables, self.naming)
        self.readers = [ValueReader(item, self.catalogue) for item in variables]
        self.expectations = Expectations(self.readers)
        self.static = np.array([*(item.static for item in variables), False])  # the last is for the index -1
        self.route = lru_cache(maxsize=1 << 16)(self._route)

    def places(self, name: str) -> list[int]:
        """The indices of the variables that a name may stand for."""
        return [place for place in self.matcher.match(name)[:2] if place is not None]

    def reads_text(self, name: str) -> bool:
        """Whether the name's numbers are codes, so that their forms need their text."""
        return any(self.readers[place].reads_text for place in self.places(name))

    def splits(self, name: str) -> bool:
        """Whether a cell such as 120/80 under this name holds values of several variables."""
        return not self.reads_text(name) and any(self.places(f"{name} {part}") for part in PRESSURE_PARTS)

    def parts(self, name: str, value: str | float | None) -> list[tuple[str, str | float | None]]:
        """The name and value of each event that a cell holds."""
        pressures = read_pressures(value) if isinstance(value, str) else ()
        if value is None and not self.places(name) and self.splits(name):  # it may withdraw them all
            return [(f"{name} {part}", None) for part in PRESSURE_PARTS]
        if pressures and self.splits(name):
            return [(f"{name} {part}", cell) for part, cell in zip(PRESSURE_PARTS, pressures, strict=False)]
        return [(name, value)]

    def forms_of(
        self, rows: Iterable[tuple[str, str | float | None, str | None, float | None]]
    ) -> tuple[list[RowForm], np.ndarray, np.ndarray]:
        """The arguments of `code_forms`, for events given as (name, value, unit, time)."""
        forms = []
        numbers = []
        for name, value, unit, time in rows:
            if isinstance(value, str | bool | None) or not abs(value) <= LARGEST or self.reads_text(name):
                forms.append(RowForm(name, unit, "" if value is None else str(value), static=time is None))
                numbers.append(math.nan)
            else:
                forms.append(RowForm(name, unit, None, static=time is None))
                numbers.append(value)
        return forms, np.arange(len(forms)), np.array(numbers, np.float32)

    def code_forms(self, forms: Sequence[RowForm], form: np.ndarray, number: np.ndarray) -> Coded:
        """Code events given as an index into `forms` and a float32 number, which is used if the form has no text."""
        width = len(Route._fields) - 1  # all but the unit
        routes = np.array([self.route(item)[:width] for item in forms], np.float64).reshape(-1, width)
        routed, places, settled, scales, offsets, changes, assumed = routes.T
        written = settled.astype(np.float32)[form]
        np.copyto(written, number, where=np.isnan(written))
        coded = Coded(
            variable=places.astype(np.int16)[form],
            value=written + np.float32(0),  # adding 0 turns -0 into 0
            status=routed.astype(np.int8)[form],
            change=changes.astype(np.int8)[form],
            number=written,
            assumed=assumed.astype(bool)[form],
        )
        if (rows := np.flatnonzero(((scales != 1) | (offsets != 0))[form])).size:
            coded.value[rows] = _converted(written[rows], scales[form[rows]], offsets[form[rows]])
        self._drop_sentinels(coded)
        self._apply_ranges(coded)
        return coded

    def stored_times(self, variable: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The times of coded events, given with -inf for none. Admission and no time stand for each other."""
        return np.where(time > 0, time, np.where(self.static[variable], -np.inf, 0.0))

    def check_unit(self, route: Route, first_units: dict[int, str]) -> None:
        """Refuse a unit that cannot be converted or is a variable's second, and a code whose meaning is unknown.

        A variable that was learned without a unit takes any one, but never two. `first_units` remembers it.
        """
        status = STATUSES[route.status]
        if status not in (KEPT, statuses.OTHER_UNIT, statuses.UNCLEAR_CODE):
            return
        variable = self.variables[route.variable]
        if status == statuses.UNCLEAR_CODE:
            raise UnitError(self.readers[route.variable].unclear_code(), variable=variable.name)
        if status == statuses.OTHER_UNIT:
            raise UnitError(
                f"{variable.name} is given in {route.unit}, which cannot be converted to {variable.unit}. Correct "
                "the unit, add the conversion with --catalogue, or leave the variable out with --drop.",
                unquoted=f"It cannot be converted to {variable.unit}, the unit of {variable.name}. Give that.",
                variable=variable.name,
            )
        if route.unit and variable.unit is None:
            first = first_units.setdefault(route.variable, route.unit)
            if convert(route.unit, first) != SAME:
                raise UnitError(
                    f"{variable.name} is given in both {first} and {route.unit}, and had no unit in training. "
                    "Convert it to the unit of the training data.",
                    unquoted=f"{variable.name} had no unit in training, and now has two. Keep to one.",
                    variable=variable.name,
                )

    def check_coverage(self, found: Collection[int], unknown: Collection[str], ample: bool = False) -> None:
        """Refuse input that lacks most of the variables, given those `found` and the names of the others.

        One stay, or its first hour, lacks many labs anyway. So unless the input is `ample`, absence is a
        fault only where other names have taken their place. An optional variable's absence is none.
        """
        absent = [item for place, item in enumerate(self.variables) if place not in found]
        lacking = sum(not item.optional for item in absent)
        timed = [place in found for place, item in enumerate(self.variables) if not item.static]
        renamed = len(unknown) > sum(timed) and 4 * sum(timed) < len(timed)
        required = sum(not item.optional for item in self.variables)
        too_few = 2 * lacking > required or (not any(timed) and 2 * len(absent) > len(self.variables))
        if too_few and (ample or renamed):
            instead = f" It has {listing(sorted(unknown))} instead." if unknown else ""
            raise InputError(
                f"The data lacks {len(absent)} of the model's {len(self.variables)} variables: "
                f"{listing(item.name for item in absent)}.{instead} "
                "Give them under the names used in training, or use --rename."
            )

    def _route(self, form: RowForm) -> Route:
        name = form.name or ""
        if not key(name):
            return Route(STATUSES.index(statuses.NO_NAME))
        match = self.matcher.match(name)
        left_out = self.matcher.is_left_out(name, form.static)
        own, other = (match.static, match.timed) if form.static else (match.timed, match.static)
        place = other if own is None else own
        if own is None and other is not None and form.static and (left_out or not self.readers[other].entry.steady):
            return Route(STATUSES.index(statuses.NO_TIME), other)
        if place is None or left_out:
            return Route(STATUSES.index(statuses.UNKNOWN))
        stated = stated_unit(form.unit)
        if match.factor is None:
            cell = self.readers[place].read(form.text, stated, match.unit, match.exact)
        else:
            cell = self._part_reader(name).read(form.text, stated, match.unit, match.exact)
            if cell.status == statuses.NO_UNIT:  # then it is not known to be that part
                return Route(STATUSES.index(statuses.UNKNOWN))
            scale, offset = cell.conversion
            cell = cell._replace(conversion=(scale * match.factor, offset * match.factor))
        assumed = not (stated or cell.unit != match.unit or self.naming.given_unit(name))
        status = STATUSES.index(cell.status)
        return Route(status, place, cell.value, *cell.conversion, CHANGES.index(cell.change), assumed, cell.unit)

    def _part_reader(self, name: str) -> ValueReader:
        entry = self.naming.entry(name)
        assert entry is not None
        return ValueReader(unseen_variable(entry), self.catalogue)

    def _drop_sentinels(self, coded: Coded) -> None:
        rows = np.flatnonzero((coded.number <= -1) | (coded.number >= 999))
        rows = rows[np.isin(coded.number[rows], SENTINELS) & (coded.status[rows] == 0)]
        own = coded.variable[rows]
        known = self._sentinels[own, np.searchsorted(SENTINELS, coded.number[rows])]
        low, high = self.expectations.extremes[:, own]
        usual = (coded.value[rows] != coded.number[rows]) & (coded.value[rows] >= low) & (coded.value[rows] <= high)
        coded.status[rows[known & ~usual]] = STATUSES.index(statuses.SENTINEL)  # 9999 cells/uL are 9.999 K/uL

    def _apply_ranges(self, coded: Coded) -> None:
        """Drop values outside their range, unless they are ages to cap or in the variable's fallback unit."""
        low, high, ages, presence, other_scale, other_offset = self._bounds
        ceiling = np.where(ages, np.float32(OLDEST), high)
        inside = (coded.value >= low[coded.variable]) & (coded.value <= ceiling[coded.variable])
        rows = np.flatnonzero(~inside & (coded.status == 0))
        own = coded.variable[rows]
        given = coded.value[rows]
        capped = (ages[own] > 0) & (given > OLDEST) & (given <= HIDDEN_AGE)
        mended = np.where(capped, OLDEST, _converted(given, other_scale[own], other_offset[own]))
        plausible = (mended >= low[own]) & (mended <= high[own])
        coded.value[rows] = np.where(plausible, mended, given)
        coded.change[rows] = np.where(capped, CHANGES.index(statuses.CAPPED), CHANGES.index(statuses.RESCUED))
        zero = coded.number[rows] == 0
        coded.status[rows] = np.select(
            [plausible, zero & (presence[own] > 0), zero | np.isin(coded.number[rows], SENTINELS)],
            [STATUSES.index(status) for status in (KEPT, statuses.DID_NOT_OCCUR, statuses.SENTINEL)],
            STATUSES.index(statuses.IMPLAUSIBLE),
        )

    @cached_property
    def _sentinels(self) -> np.ndarray:
        """[variable, sentinel]: whether it meant "missing" in training, or is far from all that training had."""
        table = np.zeros((len(self.variables), len(SENTINELS)), bool)
        for row, item in zip(table, self.variables, strict=True):
            beyond = sentinels_beyond(item.quantiles[0], item.quantiles[-1], item.low) if item.quantiles else ()
            row[:] = np.isin(SENTINELS, np.array([*item.sentinels, *beyond], np.float32))
        return table

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        """Each variable's low and high, whether it is an age, whether it is only ever 1, and its fallback conversion.

        The last entry is for the index -1, which stands for no variable.
        """
        rows = []
        for reader in (*self.readers, ValueReader(Variable(""), self.catalogue)):
            variable = reader.variable
            fallback = reader.conversion(reader.entry.fallback_unit) or (math.nan, math.nan)
            # Such a model has learned from whether it is recorded, so it would take a 0 for a 1.
            presence = reader.entry.occurrence and set(variable.quantiles) == {1}
            low = 0.5 if presence else max(variable.low, -LARGEST)
            rows.append((low, min(variable.high, LARGEST), variable.concept == "age", presence, *fallback))
        table = np.array(rows).T
        return (*table[:4].astype(np.float32), *table[4:])


def _converted(value: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The values in another unit, to six digits, so that 100.4 F equals 38 C exactly."""
    exact = value.astype(np.float64) * scale + offset
    digit = _POWERS[np.searchsorted(_POWERS, np.abs(exact)).clip(6, len(_POWERS) - 1) - 6]
    with np.errstate(over="ignore"):
        return (np.round(exact / digit) * digit).astype(np.float32)
