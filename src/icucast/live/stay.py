"""One stay's events so far, given as rows, and its predictions by the path that files take."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np

from icucast.cohort.cohort import NO_START, Cohort, Events, Examples, Stays
from icucast.cohort.hourly import blocks
from icucast.cohort.schedule import current
from icucast.errors import InputError
from icucast.ingest.coding import Coder
from icucast.live.events import LiveEvents
from icucast.live.rows import FieldError, hours_since
from icucast.live.scorer import Scorer
from icucast.recipes.state_cache import StateCache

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
    recorded: LiveEvents = field(default_factory=LiveEvents)

    def with_rows(self, given: Mapping[int, Mapping[str, Any]], correcting: bool = False) -> Self:
        """The stay with more events, which are keyed by the number that an error message gives them.

        When `correcting`, they take the place of all that was recorded for their variables at their times.
        """
        return replace(
            self, recorded=self.recorded.with_rows(given, self.coder, self.model.times, self.start, correcting)
        )

    @property
    def events(self) -> Events:
        return self.recorded.events

    @property
    def ignored(self) -> Counter[tuple[str, str]]:
        """How many events were not used, by variable and reason."""
        return self.recorded.ignored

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
        return self.recorded.unknown()

    def _cohort(self, time: float) -> Cohort:
        example = Examples.unlabelled(np.zeros(1, np.int64), np.array([time], np.float64))
        return Cohort(self.model.variables, (), _ONGOING, self.events, example, self.model.step)
