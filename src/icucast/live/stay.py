"""One stay's events so far, given as rows, and its predictions by the path that files take."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from icucast.cohort.cohort import NO_START, Cohort, Doubt, Events, Examples, Stays
from icucast.cohort.hourly import blocks
from icucast.cohort.schedule import current, last_events
from icucast.errors import InputError
from icucast.ingest.coding import Coder
from icucast.ingest.derived import with_derived_events
from icucast.live.events import LATE, LiveEvents
from icucast.live.model import LiveModel
from icucast.live.rows import FieldError, hours_since
from icucast.recipes.state_cache import StateCache

_UNNAMED = np.array([""], object)


class _Figures(NamedTuple):
    time: float
    prediction: float | None
    low: float | None
    high: float | None


class Risk(_Figures):
    """The prediction of one outcome, as in a row of the predictions table. As a tuple it has the first four.

    Attributes
    ----------
    time : float
        The prediction time, in hours since admission.
    prediction : float or None
        The probability of a binary outcome, or the estimate of a numeric one. None if the stay cannot be scored.
    low, high : float or None
        The ends of a 90% interval. They are None where the method has no interval.
    reason : str or None
        Why there is no prediction.
    """

    reason: str | None = None

    def __repr__(self) -> str:
        if self.reason:
            return f"Risk(time={self.time}, prediction=None, reason={self.reason!r})"
        return super().__repr__()


@dataclass(frozen=True)
class LiveStay:
    """One stay's coded events. It is immutable, so a refused event cannot leave it half updated."""

    model: LiveModel
    coder: Coder
    start: datetime | None = None
    end: float = math.nan  # in hours, where it is known
    recorded: LiveEvents = field(default_factory=LiveEvents)
    overrun: LiveEvents = field(default_factory=LiveEvents)  # has those past the model's hours, to tell the time
    doubts: tuple[Doubt, ...] = ()

    def with_rows(self, given: Mapping[int, Mapping[str, Any]], correcting: bool = False) -> Self:
        """The stay with more events, which are keyed by the number that an error message gives them.

        When `correcting`, they take the place of all that was recorded for their variables at their times.
        """
        times = self.model.times
        recorded = self.recorded.with_rows(given, self.coder, times, self.start, correcting)
        overrun = self.overrun
        if not times.only and any(reason == LATE for _, reason in recorded.ignored - self.ignored):
            overrun = overrun.with_rows(given, self.coder, replace(times, last=math.inf), self.start, correcting)
        return replace(
            self,
            recorded=recorded,
            overrun=overrun,
            doubts=recorded.doubts(self.coder, self.model.hours, self.model.step),
        )

    @cached_property
    def events(self) -> Events:
        return self.recorded.settled(self.coder, self.model.hours, self.model.step)

    @property
    def ignored(self) -> Counter[tuple[str, str]]:
        """How many events were not used, by variable and reason."""
        return self.recorded.ignored

    def times(self, asked: Any = None) -> list[float]:
        """The time asked for, if the model has it, or else those at which `predict` would score the stay."""
        try:
            time = hours_since(self.start, asked)
            if time is None:
                return self._own_times()
            self.model.times.require(np.array([time]))
        except InputError as error:
            raise FieldError(("time",), str(error)) from None
        return [time]

    def risks(self, time: float, cache: StateCache | None = None) -> dict[str, Risk]:
        """The risk of each outcome at one of `times`."""
        predictions, reasons = self.model.predict(self._cohort(time), cache)
        figures = np.array(predictions[:3])[:, 0].T.tolist()  # [outcome, (prediction, low, high)]
        risks = {}
        for outcome, numbers, reason in zip(self.model.outcomes, figures, reasons[0], strict=True):
            risk = Risk(time, *(None if math.isnan(number) else number for number in numbers))
            risk.reason = reason or None
            risks[outcome.name] = risk
        return risks

    def compile(self, time: float, cache: StateCache | None = None) -> None:
        """Run the model on a stay of this length, so that no real one waits for the compiler."""
        [hourly] = blocks(self._cohort(time))
        self.model.score_block(hourly, cache)

    def unknown(self) -> set[str]:
        """The names that are none of the model's variables."""
        return self.recorded.unknown()

    def _own_times(self) -> list[float]:
        cohort = self._cohort(0)
        if len(self.overrun.given.time):
            [latest] = last_events(replace(cohort, events=self.overrun.given), cohort.examples.stay).tolist()
            if latest > self.model.times.last:
                return [latest]
        return current(cohort, self.model.times).examples.time.tolist()

    def _cohort(self, time: float) -> Cohort:
        stays = Stays(_UNNAMED, _UNNAMED, np.array([NO_START]), np.array([self.end]), _UNNAMED)
        example = Examples.unlabelled(np.zeros(1, np.int64), np.array([time], np.float64))
        events = with_derived_events(self.events, self.coder.variables, self.coder.catalogue)
        return Cohort(self.model.variables, (), stays, events, example, self.model.step, doubts=self.doubts)
