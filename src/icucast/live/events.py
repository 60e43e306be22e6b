"""One live stay's events so far, coded by the path that files take."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

import numpy as np

from icucast import limits
from icucast.catalogue.cells import spelling
from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Doubt, Events, Variable
from icucast.cohort.repeats import repeated_events, without_events
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError, listing
from icucast.ingest.coding import Coder
from icucast.ingest.doubts import stay_doubts
from icucast.ingest.events import settle_facts, sort_events
from icucast.ingest.magnitudes import ODD
from icucast.ingest.naming import Naming
from icucast.ingest.statuses import AMBIGUOUS, EARLY, LOSSES, NO_VALUE, STATUSES, UNKNOWN, Coded, UnitError
from icucast.live.rows import Clock, FieldError, Row, read_row
from icucast.sources.options import ReadOptions

LATE = "after the model's last hour"
_NO_EVENTS = Events(np.zeros(2, np.int64), np.zeros(0), np.zeros(0, np.int16), np.zeros(0, np.float32))


def live_coder(variables: Sequence[Variable], unit: Any = None, rename: Any = None) -> Coder:
    """The coder of a model's live events. `unit` and `rename` are as in `prepare`, and must name its variables."""
    options = ReadOptions.of(unit=unit, rename=rename)
    coder = Coder(variables, Naming(load_catalogue(carried=variables), options.unit, options.rename))
    for option, names in (("unit", options.unit), ("rename", options.rename)):
        for name in names:
            if not coder.places(name) and not coder.splits(name):
                known = listing((variable.name for variable in variables), 50)
                raise InputError(f"--{option} {name}={names[name]} matches none of the model's variables: {known}.")
    return coder


@dataclass(frozen=True)
class LiveEvents:
    """It is immutable, so a refused event cannot leave it half updated."""

    given: Events = _NO_EVENTS  # with the copies, and the later values of static facts, that a correction may expose
    first_units: Mapping[int, str] = field(default_factory=dict)  # see `Coder.check_unit`
    ignored: Counter[tuple[str, str]] = field(default_factory=Counter)  # events, by variable and reason
    odd: np.ndarray = field(default_factory=lambda: np.zeros(0, ODD))
    clock: Clock = field(default_factory=Clock)

    def with_rows(
        self,
        given: Mapping[int, Mapping[str, Any]],
        coder: Coder,
        times: PredictionTimes,
        start: datetime | None,
        correcting: bool,
    ) -> Self:
        """These events and more. See `LiveStay.with_rows`."""
        read = {number: read_row(cells, start, number) for number, cells in given.items()}
        clock = self.clock.after(read.values())
        rows: list[tuple[int, Row]] = []
        ignored = self.ignored.copy()
        for number, row in zip(read, map(clock.placed, read.values()), strict=True):
            if row.time is None or 0 <= row.time <= times.last:
                parts = coder.parts(row.name, row.value)
                rows += [(number, Row(name, value, row.unit, row.time)) for name, value in parts]
            else:
                ignored[spelling(row.name), EARLY if row.time < 0 else LATE] += 1
        if len(self.given.time) + len(rows) > limits.LIVE_EVENTS:
            raise InputError(f"A live stay may have {limits.LIVE_EVENTS:,} events. Send them less often.")
        forms, form, numbers = coder.forms_of(row[:4] for _, row in rows)
        coded = coder.code_forms(forms, form, numbers)
        first_units = dict(self.first_units)
        for (number, row), own, status in zip(rows, forms, coded.status.tolist(), strict=True):
            try:
                coder.check_unit(coder.route(own), first_units)
            except UnitError as error:
                raise FieldError(("events", number, "unit"), error.unquoted) from None
            if STATUSES[status] == AMBIGUOUS:
                problem = "Its comma may mark thousands or a decimal. Give a number, or text without a comma."
                raise FieldError(("events", number, "value"), problem)
            withdrawn = correcting and STATUSES[status] == NO_VALUE
            if status and not withdrawn:
                ignored[spelling(row.name), STATUSES[status]] += 1

        time = np.array([-np.inf if row.time is None else row.time for _, row in rows], np.float64)
        events, odd = self._joined(coded, coder, coder.stored_times(coded.variable, time), correcting)
        return replace(self, given=events, odd=odd, first_units=first_units, ignored=ignored, clock=clock)

    def settled(self, coder: Coder, hours: float | None, step: float) -> Events:
        """The events as a file would give them, to a model with this one prediction time, if any, and this step."""
        events = self.given
        stay = np.zeros(len(events.time), np.int64)
        keep, time = settle_facts(coder.variables, stay, events.time, events.variable, hours or step, step)
        if time is not events.time:
            events = sort_events(1, stay[keep], time[keep], events.variable[keep], events.value[keep])
        return without_events(events, repeated_events(events, coder.variables))

    def lost(self) -> Counter[tuple[str, str]]:
        """The ignored events that held a value of one of the model's variables."""
        return Counter({(name, reason): count for (name, reason), count in self.ignored.items() if reason in LOSSES})

    def unknown(self) -> set[str]:
        """The names that are none of the model's variables."""
        return {name for name, reason in self.ignored if reason == UNKNOWN}

    def doubts(self, coder: Coder, hours: float | None, step: float) -> tuple[Doubt, ...]:
        """When a variable seems to be in another unit. Where that is clear, the events are refused."""
        try:
            return stay_doubts(self.settled(coder, hours, step), self.odd, coder.expectations) if len(self.odd) else ()
        except UnitError as error:
            raise FieldError(("events",), error.unquoted) from None

    def _joined(self, coded: Coded, coder: Coder, time: np.ndarray, correcting: bool) -> tuple[Events, np.ndarray]:
        """The `given` events and the `odd` values, with the new ones."""
        old = self.given
        odd = self.odd
        remaining = np.ones(len(old.time), bool)
        if correcting:
            for moment, variable in set(zip(time, coded.variable, strict=True)):
                remaining &= (old.time != moment) | (old.variable != variable)
                odd = odd[(odd["time"] != moment) | (odd["variable"] != variable)]
        pairs = ((old.time, time), (old.variable, coded.variable), (old.value, coded.value))
        columns = [np.concatenate([before[remaining], new[coded.status == 0]]) for before, new in pairs]
        events = sort_events(1, np.zeros(len(columns[0]), np.int64), *columns)
        return events, np.append(odd, coder.expectations.odd_values(np.zeros(len(time), np.int64), time, coded))
