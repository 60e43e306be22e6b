"""What the service answers. Nothing of a request outlives it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from icucast import limits
from icucast.cohort.cohort import Variable
from icucast.cohort.hourly import step_of
from icucast.errors import InputError
from icucast.ingest.coding import Coder
from icucast.live.rows import FieldError, as_id, elapsed, hours_since, read_start, read_time
from icucast.live.stay import LiveStay
from icucast.model import Model
from icucast.service import schema
from icucast.sources.stays import inferred_start
from icucast.training.batches import padded_hours


def warm_up(model: Model, coder: Coder) -> None:
    """Compile for every length that a stay can be padded to. Stays are scored one by one, so that is all."""
    first, last = step_of(np.array([model.times.first, model.times.last]), model.step)
    for hours in {padded_hours(steps) for steps in range(first, last + 2)}:
        LiveStay(model, coder).compile(hours * model.step)


def answer(model: Model, coder: Coder, request: schema.Request) -> schema.Answer:
    stays = {name: LiveStay(model, coder, start).with_rows(rows) for name, (start, rows) in _by_stay(request).items()}
    for number, listed in enumerate(request.get("stays", [])):
        name = as_id(listed["stay_id"])
        with _naming_field("stays", number, "end"):
            if (end := hours_since(stays[name].start, listed.get("end"))) is not None:
                stays[name] = replace(stays[name], end=end)
    with _naming_field("events"):
        found = {int(place) for stay in stays.values() for place in set(stay.events.variable)}
        coder.check_coverage(found, {name for stay in stays.values() for name in stay.unknown()})
    result: schema.Answer = {
        "predictions": [
            schema.Prediction(stay_id=name, outcome=outcome, reason=risk.reason, **risk._asdict())  # type: ignore[typeddict-item]
            for name, stay in stays.items()
            for time in stay.times(request.get("time"))
            for outcome, risk in stay.risks(time).items()
        ]
    }
    ignored = Counter[tuple[str, str]]()
    for stay in stays.values():
        ignored.update(stay.ignored)
    if ignored:
        result["ignored"] = [
            {"variable": name, "reason": reason, "events": count} for (name, reason), count in ignored.items()
        ]
    if model.caution:
        result["caution"] = model.caution
    return result


def description(model: Model) -> schema.Description:
    described: schema.Description = {
        "method": model.name,
        "outcomes": [{"name": outcome.name, "binary": outcome.binary} for outcome in model.outcomes],
        "variables": [_described(variable) for variable in model.variables],
        "hours": model.hours,
        "times": {"first": model.times.first, "last": model.times.last, "only": list(model.times.only)},
        "step": model.step,
    }
    if model.caution:
        described["caution"] = model.caution
    return described


def _described(variable: Variable) -> schema.Variable:
    return {
        "name": variable.name,
        "unit": variable.unit,
        "static": variable.static,
        "levels": list(variable.levels),
        "low": variable.low if math.isfinite(variable.low) else None,
        "high": variable.high if math.isfinite(variable.high) else None,
    }


def _by_stay(request: schema.Request) -> dict[str, tuple[datetime | None, dict[int, Any]]]:
    """In order of id: each stay's start, and its events under their places in the request."""
    starts: dict[str, datetime | None] = {}
    events: dict[str, dict[int, Any]] = {}
    names: dict[Any, str] = {}  # each id as text, by how it was given
    for number, stay in enumerate(request.get("stays", [])):
        with _naming_field("stays", number, "stay_id"):
            if (name := as_id(stay["stay_id"])) in starts:
                raise InputError("This stay is listed twice. Keep one row.")
        with _naming_field("stays", number, "start"):
            starts[name] = read_start(stay.get("start"))
        events[name] = {}
    for number, event in enumerate(request["events"]):
        if event["stay_id"] not in names:
            with _naming_field("events", number, "stay_id"):
                names[event["stay_id"]] = as_id(event["stay_id"])
                if starts and names[event["stay_id"]] not in starts:
                    raise InputError("It is not among `stays`. List every stay there, or none.")
        events.setdefault(names[event["stay_id"]], {})[number] = event
    if not 0 < len(events) <= limits.REQUEST_STAYS:
        raise FieldError(("events",), f"Give those of 1 to {limits.REQUEST_STAYS} stays.")
    return {name: (starts.get(name) or _inferred_start(events[name]), events[name]) for name in sorted(events)}


def _inferred_start(events: dict[int, Any]) -> datetime | None:
    """The start that a file with these events would get; None where their times are hours."""
    stamps: list[datetime] = []
    offsets = []  # in microseconds, from the first timestamp that is listed
    has_hours = False
    for number, event in events.items():
        try:
            time = read_time(event.get("time"))
            has_hours = has_hours or isinstance(time, float)
            if isinstance(time, datetime):
                stamps.append(time)
                offsets.append(elapsed(stamps[0], time) // timedelta.resolution)
            if has_hours and stamps:
                raise InputError("This stay mixes hours and timestamps. Use one kind, or give its start.")
        except InputError as error:
            raise FieldError(("events", number, "time"), str(error)) from None
    return stamps[offsets.index(inferred_start(np.array(offsets)))] if stamps else None


@contextmanager
def _naming_field(*place: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(place, str(error)) from None
