"""Reading one event that comes as a mapping. Errors name the field, and quote nothing that it holds."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from icucast.catalogue.cells import LARGEST, is_missing
from icucast.errors import InputError
from icucast.sources.stays import plain_id

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_HOUR = timedelta(hours=1)
_LAST_HOUR = 2 * 365 * 24  # a larger number is something else, such as a spreadsheet's date
_LONGEST_CELL = 10_000  # characters
_NEAR_MIDNIGHT = 6  # hours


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
    written: time_of_day | None = None  # the clock of its timestamp, if it has one
    is_date: bool = False  # it has a date and no clock, so its time is the end of that day


@dataclass(frozen=True)
class Clock:
    """How a stay's timestamps are written, which tells whether a bare date is a midnight that lost its 00:00."""

    spells_midnight: bool = False
    whole_hours: frozenset[float] = frozenset()  # the times of the timestamps that are on the hour
    names: frozenset[str] = frozenset()  # of the variables that came with a time of day

    def after(self, rows: Iterable[Row]) -> Self:
        stamped = [(row.name, row.time or 0.0, row.written) for row in rows if row.written is not None]
        return type(self)(
            self.spells_midnight or any(clock == time_of_day(0) for *_, clock in stamped),
            self.whole_hours | {time for _, time, clock in stamped if clock == time_of_day(clock.hour)},
            self.names | {name for name, *_ in stamped},
        )

    def placed(self, row: Row) -> Row:
        """The row, at the start of its day if its bare date stands for midnight."""
        if row.time is None or not row.is_date or self.spells_midnight or row.name not in self.names:
            return row
        midnight = row.time - 24
        hourly = any(abs(time - midnight) <= _NEAR_MIDNIGHT for time in self.whole_hours)
        return row._replace(time=midnight) if hourly else row


def read_row(cells: Mapping[str, Any], start: datetime | None, number: int) -> Row:
    field = "time"
    try:
        time = hours_since(start, cells.get("time"))
        field = "variable"
        name = _as_text(cells.get("variable"))
        field = "value"
        if "value" not in cells:
            raise InputError("It is missing. Give a number or text.")
        value = _cell(cells["value"])
        field = "unit"
        unit = _cell(cells.get("unit"))
    except InputError as error:
        raise FieldError(("events", number, field), str(error)) from None
    row = Row(name, value, None if unit is None else str(unit), time)
    if start is None or not isinstance(stamp := read_time(cells.get("time"), day_ends=False), datetime):
        return row
    is_date = stamp != read_time(cells.get("time"))
    return row._replace(written=None if is_date else stamp.time(), is_date=is_date)


def as_id(cell: Any) -> str:
    """A stay's id, as a file would give it."""
    return plain_id(_as_text(cell))


def _as_text(cell: Any) -> str:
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
    if isinstance(found, float) and found > _LAST_HOUR:
        raise InputError("It is years after admission. Give hours since admission, or an ISO 8601 timestamp.")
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
    if isinstance(cell, str) and len(cell) > _LONGEST_CELL:
        raise InputError(f"It is longer than {_LONGEST_CELL:,} characters, which is the limit.")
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
