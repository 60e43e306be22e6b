"""One stay's events so far, given as rows, and its predictions by the path that files take."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np

from icucast import limits
from icucast.catalogue.cells import spelling
from icucast.cohort.cohort import NO_START, Cohort, Events, Examples, Stays
from icucast.cohort.hourly import blocks
from icucast.cohort.schedule import current
from icucast.errors import InputError
from icucast.ingest.coding import NO_VALUE, STATUSES, UNKNOWN, Coder, UnitError, sort_events
from icucast.ingest.gathering import EARLY
from icucast.live.rows import FieldError, Row, hours_since, read_row
from icucast.live.scorer import Scorer
from icucast.recipes.state_cache import StateCache

LATE = "after the model's last hour"
_NO_EVENTS = Events(np.zeros(2, np.int64), np.zeros(0), np.zeros(0, np.int16), np.zeros(0, np.float32))
_UNNAMED = np.array([""], object)
_ONGOING = Stays(_UNNAMED, _UNNAMED, np.array([NO_START]), np.array([np.nan]), _UNNAMED)


class Risk(NamedTuple):
    """The prediction of one outcome, as in a row of the predictions table.

    Attributes
    ----------
    time : float
        The prediction time, in hours since admission.
    prediction : float
        The probability of a binary outcome, or the estimate of a numeric one.
    low, high : float or None
        The ends of a 90% interval. They are None where the method has no interval.
    """

    time: float
    prediction: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class LiveStay:
    """One stay's coded events. It is immutable, so a refused event cannot leave it half updated."""

    model: Scorer
    coder: Coder
    start: datetime | None = None
    events: Events = _NO_EVENTS
    first_units: Mapping[int, str] = field(default_factory=dict)  # see `Coder.check_unit`
    ignored: Counter[tuple[str, str]] = field(default_factory=Counter)  # events, by variable and reason

    def with_rows(self, given: Mapping[int, Mapping[str, Any]], correcting: bool = False) -> Self:
        """The stay with more events, which are keyed by the number that an error message gives them.

        When `correcting`, they take the place of all that was recorded for their variables at their times.
        """
        rows: dict[int, Row] = {}
        ignored = self.ignored.copy()
        for number, cells in given.items():
            row = read_row(cells, self.start, number)
            if row.time is None or 0 <= row.time <= self.model.times.last:
                rows[number] = row
            else:
                ignored[spelling(row.name), EARLY if row.time < 0 else LATE] += 1
        if len(self.events.time) + len(rows) > limits.LIVE_EVENTS:
            raise InputError(f"A live stay may have {limits.LIVE_EVENTS:,} events. Send them less often.")
        coded = self.coder.code_rows(rows.values())
        first_units = dict(self.first_units)
        for (number, row), place, status in zip(
            rows.items(), coded.variable.tolist(), coded.status.tolist(), strict=True
        ):
            try:
                self.coder.check_unit(place, status, row.unit, first_units)
            except UnitError as error:
                raise FieldError(("events", number, "unit"), error.unquoted) from None
            withdrawn = correcting and STATUSES[status] == NO_VALUE
            if status and not withdrawn:
                ignored[spelling(row.name), STATUSES[status]] += 1

        static = np.array([variable.static for variable in self.model.variables])[coded.variable]
        time = np.where(static, -np.inf, np.array([row.time for row in rows.values()], np.float64))
        old = self.events
        remaining = np.ones(len(old.time), bool)
        if correcting:
            for moment, variable in set(zip(time, coded.variable, strict=True)):
                remaining &= (old.time != moment) | (old.variable != variable)
        pairs = ((old.time, time), (old.variable, coded.variable), (old.value, coded.value))
        columns = [np.concatenate([before[remaining], new[coded.status == 0]]) for before, new in pairs]
        events = sort_events(1, np.zeros(len(columns[0]), np.int64), *columns)
        return replace(self, events=events, first_units=first_units, ignored=ignored)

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

    def risks(self, time: float, cache: StateCache | None = None) -> dict[str, Risk]:
        [hourly] = blocks(self._cohort(time))
        found = np.array(self.model.score_block(hourly, cache)[:3])[:, 0].T.tolist()  # [outcome, (value, low, high)]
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
