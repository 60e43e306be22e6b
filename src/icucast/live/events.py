"""One live stay's events so far, coded by the path that files take."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

import numpy as np

from icucast import limits
from icucast.catalogue.cells import spelling
from icucast.cohort.cohort import Events
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.ingest.coding import NO_VALUE, STATUSES, UNKNOWN, Coder, UnitError, sort_events
from icucast.ingest.gathering import EARLY
from icucast.live.rows import FieldError, Row, read_row

LATE = "after the model's last hour"
_NO_EVENTS = Events(np.zeros(2, np.int64), np.zeros(0), np.zeros(0, np.int16), np.zeros(0, np.float32))


@dataclass(frozen=True)
class LiveEvents:
    """It is immutable, so a refused event cannot leave it half updated."""

    events: Events = _NO_EVENTS
    first_units: Mapping[int, str] = field(default_factory=dict)  # see `Coder.check_unit`
    ignored: Counter[tuple[str, str]] = field(default_factory=Counter)  # events, by variable and reason

    def with_rows(
        self,
        given: Mapping[int, Mapping[str, Any]],
        coder: Coder,
        times: PredictionTimes,
        start: datetime | None,
        correcting: bool,
    ) -> Self:
        """These events and more. See `LiveStay.with_rows`."""
        rows: dict[int, Row] = {}
        ignored = self.ignored.copy()
        for number, cells in given.items():
            row = read_row(cells, start, number)
            if row.time is None or 0 <= row.time <= times.last:
                rows[number] = row
            else:
                ignored[spelling(row.name), EARLY if row.time < 0 else LATE] += 1
        if len(self.events.time) + len(rows) > limits.LIVE_EVENTS:
            raise InputError(f"A live stay may have {limits.LIVE_EVENTS:,} events. Send them less often.")
        coded = coder.code_rows(rows.values())
        first_units = dict(self.first_units)
        for (number, row), place, status in zip(
            rows.items(), coded.variable.tolist(), coded.status.tolist(), strict=True
        ):
            try:
                coder.check_unit(place, status, row.unit, first_units)
            except UnitError as error:
                raise FieldError(("events", number, "unit"), error.unquoted) from None
            withdrawn = correcting and STATUSES[status] == NO_VALUE
            if status and not withdrawn:
                ignored[spelling(row.name), STATUSES[status]] += 1

        static = np.array([variable.static for variable in coder.variables])[coded.variable]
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

    def unknown(self) -> set[str]:
        """The names that are none of the model's variables."""
        return {name for name, reason in self.ignored if reason == UNKNOWN}
