"""One stay's events so far, given as rows, and its predictions by the path that files take."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np

from icucast import limits
from icucast.catalogue.cells import is_missing, spelling
from icucast.catalogue.units import convert
from icucast.cohort.cohort import NO_START, Cohort, Events, Examples, Stays
from icucast.cohort.hourly import blocks
from icucast.cohort.schedule import current
from icucast.errors import InputError
from icucast.ingest.coding import FATES, NO_VALUE, OTHER_UNIT, UNKNOWN, Coder, RowForm, sort_events
from icucast.live.rows import FieldError, Row, hours_since, read_row
from icucast.live.scorer import Scorer
from icucast.recipes.state_cache import StateCache

EARLY, LATE = "before admission", "after the model's last hour"
_NO_EVENTS = Events(np.zeros(2, np.int64), np.zeros(0), np.zeros(0, np.int16), np.zeros(0, np.float32))
_UNNAMED = np.array([""], object)
_ONGOING = Stays(_UNNAMED, _UNNAMED, np.array([NO_START]), np.array([np.nan]), _UNNAMED)


class Risk(NamedTuple):
    """As in the predictions table. `low` and `high` are None where the method has no interval."""

    time: float
    prediction: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class LiveStay:
    """It never changes, so a refused event cannot leave it half updated."""

    model: Scorer
    coder: Coder
    start: datetime | None = None
    events: Events = _NO_EVENTS
    units: Mapping[int, str] = field(default_factory=dict)  # the first seen, of variables learned with none
    ignored: Counter[tuple[str, str]] = field(default_factory=Counter)  # events, by variable and reason

    def with_rows(self, given: Mapping[int, Mapping[str, Any]], correcting: bool = False) -> Self:
        """With more events, each under the number that an error would call it by.

        When `correcting`, they take the place of all that was recorded for their variables at their times.
        """
        rows, ignored, last = dict[int, Row](), self.ignored.copy(), self.model.times.last
        for number, cells in given.items():
            row = read_row(cells, self.start, number)
            if row.time is None or 0 <= row.time <= last:
                rows[number] = row
            else:
                ignored[spelling(row.name), EARLY if row.time < 0 else LATE] += 1
        if len(self.events.time) + len(rows) > limits.LIVE_EVENTS:
            raise InputError(f"A live stay may have {limits.LIVE_EVENTS:,} events. Send them less often.")
        units, ordered = self._checked_units(rows), list(rows.values())
        coded = self.coder.code_rows(ordered)
        for place in np.flatnonzero(coded.fate):
            if not (correcting and FATES[coded.fate[place]] == NO_VALUE):
                ignored[spelling(ordered[place].name), FATES[coded.fate[place]]] += 1

        static = np.array([variable.static for variable in self.model.variables])[coded.variable]
        time = np.where(static, -np.inf, np.array([row.time for row in ordered], np.float64))
        old, stays = self.events, np.ones(len(self.events.time), bool)
        if correcting:
            for moment, variable in set(zip(time, coded.variable, strict=True)):
                stays &= (old.time != moment) | (old.variable != variable)
        pairs = ((old.time, time), (old.variable, coded.variable), (old.value, coded.value))
        columns = [np.concatenate([before[stays], new[coded.fate == 0]]) for before, new in pairs]
        events = sort_events(1, np.zeros(len(columns[0]), np.int64), *columns)
        return replace(self, events=events, units=units, ignored=ignored)

    def times(self, asked: Any = None) -> list[float]:
        """The time asked for, if the model has it, or else those at which `predict` would score the stay."""
        try:
            time = hours_since(self.start, asked)
            if time is None:
                return current(self._cohort(0), self.model.times).examples.time.tolist()
            self.model.times.require(np.array([time]))
        except InputError as error:
            raise FieldError(("time",), str(error)) from None
        return [time]

    def risks(self, time: float, memory: StateCache | None = None) -> dict[str, Risk]:
        [hourly] = blocks(self._cohort(time))
        found = np.array(self.model.score_block(hourly, memory)[:3])[:, 0].T.tolist()
        return {
            outcome.name: Risk(time, prediction, *(None if math.isnan(end) else end for end in ends))
            for outcome, (prediction, *ends) in zip(self.model.outcomes, found, strict=True)
        }

    def unknown(self) -> set[str]:
        """The names that are none of the model's variables."""
        return {name for name, reason in self.ignored if reason == UNKNOWN}

    def _cohort(self, time: float) -> Cohort:
        example = Examples.unlabelled(np.zeros(1, np.int64), np.array([time], np.float64))
        return Cohort(self.model.variables, (), _ONGOING, self.events, example, self.model.step)

    def _checked_units(self, rows: Mapping[int, Row]) -> dict[int, str]:
        units = dict(self.units)
        for number, (name, _, unit, time) in rows.items():
            if unit is None or is_missing(unit):
                continue
            route = self.coder.route(RowForm(name, unit, None, time is None, time == 0))
            if route.variable < 0 or (variable := self.model.variables[route.variable]).levels:
                continue
            if FATES[route.fate] == OTHER_UNIT:
                problem = f"It cannot be converted to {variable.unit}, the unit of {variable.name}. Give that."
                raise FieldError(("events", number, "unit"), problem)
            if variable.unit is None and convert(unit, units.setdefault(route.variable, unit)) != (1.0, 0.0):
                problem = f"{variable.name} had no unit in training, and now has two. Keep to one."
                raise FieldError(("events", number, "unit"), problem)
        return units
