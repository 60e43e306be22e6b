"""Following one stay as its events arrive."""

import logging
from collections.abc import Mapping
from typing import Any

from icucast.errors import InputError, listing
from icucast.live.events import live_coder
from icucast.live.model import LiveModel
from icucast.live.rows import FieldError, as_id, read_start
from icucast.live.stay import LiveStay, Risk
from icucast.recipes.state_cache import StateCache


class Follower:
    """Scores one stay as its events arrive. `Model.follow` makes one; use it for one stay, from one thread.

    It keeps the stay's events and the model's state after each hour.

    Parameters
    ----------
    model : Model
        The model that scores the stay.
    start : timestamp, optional
        The time of admission. With it, times may be given as timestamps as well as hours since admission.
    unit : dict of str to str, optional
        The unit of each variable that comes without one, as in {"glucose": "mmol/L"}.
    rename : dict of str to str, optional
        The variable that each name in the events stands for, as in {"Puls": "heart_rate"}.
    """

    def __init__(self, model: LiveModel, start: Any = None, *, unit: Any = None, rename: Any = None) -> None:
        self._stay = LiveStay(model, live_coder(model.variables, unit, rename), read_start(start))
        # A model of fixed times looks past the new event, and then one pass beats redoing hour after hour.
        self._cache = None if model.times.only and model.method.abilities.causal else StateCache()
        self._id: str | None = None
        self._stay.compile(self._stay.times()[-1], self._cache)  # a method that cannot follow says so now
        if model.caution:
            logging.getLogger("icucast").warning("%s", model.caution)

    def add(self, events: Any, time: Any = None) -> dict[str, Risk]:
        """Take new measurements, in any order, and predict. If one is refused, none of them is kept.

        Parameters
        ----------
        events : mapping, list of mappings, or a pandas or Polars frame
            Rows of the events table: `time` (None for a static fact), `variable`, `value` and perhaps `unit`.
        time : float or timestamp, optional
            The prediction time, as in `risks`.

        Returns
        -------
        dict of str to Risk
            The prediction of each outcome.
        """
        return self._update(events, time, correcting=False)

    def correct(self, events: Any, time: Any = None) -> dict[str, Risk]:
        """Replace what was recorded for the same variable at the same time, and predict.

        Parameters
        ----------
        events : mapping, list of mappings, or a pandas or Polars frame
            As in `add`. A value of None withdraws the earlier one.
        time : float or timestamp, optional
            The prediction time, as in `risks`.

        Returns
        -------
        dict of str to Risk
            The prediction of each outcome.
        """
        return self._update(events, time, correcting=True)

    def risks(self, time: Any = None) -> dict[str, Risk]:
        """Predict from the events so far.

        Parameters
        ----------
        time : float or timestamp, optional
            The prediction time. By default it is the model's own or, for an every-hour model, the last event's.

        Returns
        -------
        dict of str to Risk
            The prediction of each outcome.
        """
        return self._stay.risks(self._stay.times(time)[-1], self._cache)

    @property
    def ignored(self) -> dict[tuple[str, str], int]:
        """How many events were not used, by variable and reason."""
        return dict(self._stay.ignored)

    @property
    def caution(self) -> str | None:
        """What to show beside the risks: that the built-in model has not been checked here. Else None."""
        return self._stay.model.caution

    def _update(self, events: Any, time: Any, correcting: bool) -> dict[str, Risk]:
        rows = dict(enumerate(_rows(events)))
        stay_id = self._id
        for number, row in rows.items():
            if not isinstance(row, Mapping):
                raise FieldError(("events", number), "Give a mapping with time, variable and value.")
            if "time" not in row:
                problem = f"It is missing, among {listing(row)}. For a static fact give None."
                raise FieldError(("events", number, "time"), problem)
            if "stay_id" in row:
                stay_id = stay_id or as_id(row["stay_id"])
                if as_id(row["stay_id"]) != stay_id:
                    raise FieldError(("events", number, "stay_id"), "It is another stay's. Follow each by itself.")
        stay = self._stay.with_rows(rows, correcting)
        risks = stay.risks(stay.times(time)[-1], self._cache)
        if unknown := stay.unknown() - self._stay.unknown():
            logging.getLogger("icucast").warning("Ignored, as the model never saw them: %s.", listing(sorted(unknown)))
        if lost := stay.recorded.lost() - self._stay.recorded.lost():
            reasons = listing(f"{name} ({reason})" for name, reason in sorted(lost))
            logging.getLogger("icucast").warning("Values that cannot be used are ignored: %s.", reasons)
        self._stay = stay
        self._id = stay_id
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
