"""Following one stay as its events arrive."""

import logging
from collections.abc import Mapping
from typing import Any

from icucast.errors import InputError, listing
from icucast.ingest.coding import Coder
from icucast.live.rows import FieldError, as_id, read_start
from icucast.live.scorer import Scorer
from icucast.live.stay import LiveStay, Risk
from icucast.recipes.state_cache import StateCache


class Follower:
    """Keeps one stay's events and the model's state after each hour. Use one to a stay, from one thread.

    Events are rows of the events table: a mapping, several, or a pandas or Polars frame. They may come in
    any order. If one is refused, none of that call's are kept.
    """

    def __init__(self, model: Scorer, start: Any = None) -> None:
        """`start`, the time of admission, lets times be given as timestamps."""
        self._stay = LiveStay(model, Coder(model.variables), read_start(start))
        # A model of fixed times looks past the new event, and then one pass beats redoing hour after hour.
        self._memory = None if model.times.only and model.method.abilities.causal else StateCache()
        self._id: str | None = None
        self.risks()  # a method that cannot follow says so now, and the others compile

    def add(self, events: Any, time: Any = None) -> dict[str, Risk]:
        """Take new measurements, late ones too, and return `risks(time)`."""
        return self._update(events, time, correcting=False)

    def correct(self, events: Any, time: Any = None) -> dict[str, Risk]:
        """As `add`, but these replace what was recorded for the same variable at the same time.

        A value of None withdraws it.
        """
        return self._update(events, time, correcting=True)

    def risks(self, time: Any = None) -> dict[str, Risk]:
        """By outcome. Without `time`: at the model's own time or, for an every-hour model, the last event."""
        return self._stay.risks(self._stay.times(time)[-1], self._memory)

    @property
    def ignored(self) -> dict[tuple[str, str], int]:
        """How many events were not used, by variable and reason."""
        return dict(self._stay.ignored)

    def _update(self, events: Any, time: Any, correcting: bool) -> dict[str, Risk]:
        rows, own = dict(enumerate(_rows(events))), self._id
        for number, row in rows.items():
            if not isinstance(row, Mapping):
                raise FieldError(("events", number), "Give a mapping with time, variable and value.")
            if "time" not in row:
                problem = f"It is missing, among {listing(row)}. For a static fact give None."
                raise FieldError(("events", number, "time"), problem)
            if "stay_id" in row and (own := own or as_id(row["stay_id"])) != as_id(row["stay_id"]):
                raise FieldError(("events", number, "stay_id"), "It is another stay's. Follow each by itself.")
        stay = self._stay.with_rows(rows, correcting)
        risks = stay.risks(stay.times(time)[-1], self._memory)
        if unknown := stay.unknown() - self._stay.unknown():
            logging.getLogger("icucast").warning("Ignored, as the model never saw them: %s.", listing(sorted(unknown)))
        self._stay, self._id = stay, own
        return risks


def _rows(events: Any) -> list[Any]:
    if isinstance(events, Mapping):
        return [events]
    if hasattr(events, "columns"):
        return events.to_dicts() if hasattr(events, "to_dicts") else events.to_dict("records")
    try:
        return list(events)
    except TypeError:
        raise InputError("Give events as a mapping, a list of them, or a frame.") from None
