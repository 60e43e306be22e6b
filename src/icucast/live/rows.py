"""Reading one event that comes as a mapping. Errors name the field, and quote nothing that it holds."""

import math
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from icucast.catalogue.cells import LARGEST, is_missing
from icucast.errors import InputError

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_HOUR = timedelta(hours=1)


class FieldError(InputError):
    """An error in one field of the input. `place` is the path to it, as in ("events", 3, "time")."""

    def __init__(self, place: tuple[str | int, ...], problem: str) -> None:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        super().__init__(f"{path.removeprefix('.')}: {problem}")
        self.place = place
        self.problem = problem


class Row(NamedTuple):
    name: str
    value: str | float | None
    unit: str | None
    time: float | None  # hours since admission; None for a static fact


def read_row(cells: Mapping[str, Any], start: datetime | None, number: int) -> Row:
    field = "time"
    try:
        time = hours_since(start, cells.get("time"))
        field = "variable"
        name = as_id(cells.get("variable"))
        field = "value"
        if "value" not in cells:
            raise InputError("It is missing. Give a number or text.")
        value = _cell(cells["value"])
        field = "unit"
        unit = _cell(cells.get("unit"))
    except InputError as error:
        raise FieldError(("events", number, field), str(error)) from None
    return Row(name, value, None if unit is None else str(unit), time)


def as_id(cell: Any) -> str:
    """Text as typed, and a whole number as its digits."""
    cell = _cell(cell)
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        cell = int(cell)
    if type(cell) not in (str, int) or not str(cell).strip():
        raise InputError("Give text, or a whole number.")
    return str(cell).strip()


def hours_since(start: datetime | None, time: Any) -> float | None:
    """Hours since the start, from hours or a timestamp; None for an empty cell."""
    found = read_time(time)
    if not isinstance(found, datetime):
        return found
    if start is None:
        raise InputError("A timestamp needs the stay's start. Give that, or hours since admission.")
    return elapsed(start, found) / _HOUR


def elapsed(start: datetime, time: datetime) -> timedelta:
    if (start.tzinfo is None) != (time.tzinfo is None):
        raise InputError("Some timestamps of this stay have an offset from UTC and some none. Give all alike.")
    return time - start


def read_start(start: Any) -> datetime | None:
    found = read_time(start, day_ends=False)
    if isinstance(found, float):
        raise InputError("Give the start as a timestamp, such as 2031-05-17T08:30.")
    return found


def read_time(time: Any, day_ends: bool = True) -> float | datetime | None:
    """Hours or a timestamp. With `day_ends`, a date without a time means the end of that day."""
    if type(time) is float and math.isfinite(time):  # the usual case, at a fifth of the cost
        return time
    if isinstance(time, np.datetime64 | np.timedelta64):
        time = time.astype(f"{type(time).__name__}[us]").item()
    if isinstance(time, date | timedelta):
        # As text a zone becomes an offset. Two times of one zone would be subtracted by the wall clock.
        time = time.isoformat() if isinstance(time, date) else time / _HOUR
    time = _cell(time)
    try:
        if isinstance(time, str) and _DAY.match(text := time.strip()):
            found = datetime.fromisoformat(text)
            return found + timedelta(days=1) if day_ends and _DAY.fullmatch(text) else found
        if time is None or (isinstance(time, str) and is_missing(time)):
            return None
        if not isinstance(time, bool) and math.isfinite(hours := float(time)):
            return hours
    except (ValueError, OverflowError):
        pass
    raise InputError("Give hours since admission, or an ISO 8601 timestamp such as 2031-05-17T08:30.")


def _cell(cell: Any) -> Any:
    """A plain Python value, with None for whatever a frame calls missing."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(cell)
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, int):
        return cell if abs(cell) <= LARGEST else math.inf
    if isinstance(cell, Real | Decimal):
        return _cell(float(cell))
    if not is_missing(str(cell)):  # as pandas' NA is
        raise InputError("Give a number or text.")
    return None
