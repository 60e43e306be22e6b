"""A layout file, checked and as dataclasses. docs/databases.md describes its keys.

The name of a table or column that ends in "?" may be absent from the data.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icucast.errors import InputError
from icucast.settings import Allowed, Number, between, check_keys, one_of, read_toml
from icucast.sources.options import SECONDS_IN

SHIPPED = Path(__file__).with_name("shipped")
ANY_OTHER = "*"  # in `values`

Columns = tuple[str, ...]  # in each row, the first of these that is filled counts
Filter = dict[str, tuple[str, ...]]  # by column, cells


@dataclass(frozen=True)
class Target:
    """What a name or a column of the data is read as."""

    name: str  # of a variable or an outcome
    unit: str | None = None  # replaces the table's own
    values: dict[str, str] = field(default_factory=dict)  # what to read in place of some cells; "" is no value


@dataclass(frozen=True)
class Join:
    """A table that adds columns, such as a dictionary of items."""

    table: str
    on: tuple[str, str]  # the column of the rows so far, and the column of this table
    name: str  # as in "name.column"
    where: Filter


@dataclass(frozen=True)
class Rows:
    """The rows of a table that pass its filters, with the columns that its joins add."""

    section: str  # where the layout says so, for messages
    table: str
    join: tuple[Join, ...]
    where: Filter
    unless: Filter


@dataclass(frozen=True)
class StayRows:
    rows: Rows
    id: str
    patient: str | None = None
    start: Columns = ()
    end: Columns = ()
    birth: Columns = ()
    merge_by: str | None = None  # rows that share this and follow each other are one stay
    static: dict[str, Target] = field(default_factory=dict)
    keep: dict[str, Target] = field(default_factory=dict)  # columns that the cohort keeps, and that are no inputs
    otherwise: "StayRows | None" = None  # where these rows are none


@dataclass(frozen=True)
class Discharge:
    """The columns of the stays that say when and how the patient left the hospital."""

    time: Columns = ()
    status: Columns = ()
    died: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    death_time: Columns = ()  # in hospital or later


@dataclass(frozen=True)
class EventRows:
    rows: Rows
    stay: str
    time: Columns | float
    matches: str | None = None  # the column of the stays that `stay` equals, if not their id
    known: str | None = None
    padded_dates: str | None = None  # the column of the kinds of rows, some of which may give a date as its 00:00
    delay: float = 0.0  # hours
    name: Columns = ()
    value: Columns = ()
    unit: Columns = ()
    names: dict[str, Target] = field(default_factory=dict)
    patterns: dict[str, Target] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    others: str = "keep"
    columns: dict[str, Target] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    thin: bool = False
    rates: bool = False


@dataclass(frozen=True)
class LabelRows:
    rows: Rows
    stay: str
    columns: dict[str, Target]
    time: str | None = None
    delay: float = 0.0  # hours


@dataclass(frozen=True)
class Layout:
    path: Path
    stays: StayRows
    events: tuple[EventRows, ...]
    discharge: Discharge | None = None
    labels: LabelRows | None = None
    prefix: str = ""  # that the tables' names may have
    time_unit: str | None = None
    decimal: str | None = None
    min_age: float | None = None
    notes: tuple[str, ...] = ()


_Cell = str | int | float | bool
_COLUMN: Allowed = (str, "the name of a column, in quotes")
_COLUMNS: Allowed = (str | list[str], "the name of a column, or a list of them")
_CELLS: Allowed = (list[_Cell], "a list of cells")
_FILTER: Allowed = (dict[str, _Cell | list[_Cell]], 'cells by column, such as { ward = ["ICU", "CCU"] }')
_TARGETS: Allowed = (dict[str, str | dict], 'a name for each, or a table such as { name = "temperature", unit = "F" }')
_HOURS = between(0, 10_000, float)

_TARGET_KEYS = {
    "name": (str, "a name in quotes"),
    "unit": (str, "a unit in quotes"),
    "values": (dict[str, _Cell], "what to read for some cells, such as { Expired = 1, Alive = 0 }"),
}
_JOIN_KEYS = {
    "table": (str, "the name of a table, in quotes"),
    "on": (str | tuple[str, str], "the column that both tables have, or [this table's column, the other's]"),
    "as": (str, "a name in quotes"),
    "where": _FILTER,
}
_ROWS_KEYS = {
    "table": _JOIN_KEYS["table"],
    "join": (list[dict], 'a list such as [{ table = "items", on = "item_id" }]'),
    "where": _FILTER,
    "unless": _FILTER,
}
_STAY_KEYS = _ROWS_KEYS | {
    **dict.fromkeys(("id", "patient", "merge_by"), _COLUMN),
    **dict.fromkeys(("start", "end", "birth"), _COLUMNS),
    **dict.fromkeys(("static", "keep"), _TARGETS),
    "otherwise": (dict, "a section [stays.otherwise]"),
}
_DISCHARGE_KEYS = {
    **dict.fromkeys(("time", "status", "death_time"), _COLUMNS),
    **dict.fromkeys(("died", "unknown"), _CELLS),
}
_EVENT_KEYS = _ROWS_KEYS | {
    **dict.fromkeys(("stay", "matches", "known", "padded_dates"), _COLUMN),
    "time": (str | list[str] | Number, "the name of a column, a list of them, or one hour for all rows"),
    "delay": _HOURS,
    **dict.fromkeys(("name", "value", "unit"), _COLUMNS),
    **dict.fromkeys(("names", "patterns", "columns"), _TARGETS),
    "units": (dict[str, str], 'a unit for each cell, such as { 8840 = "mg/dL" }'),
    "others": one_of("keep", "catalogue", "skip"),
    "missing": _CELLS,
    **dict.fromkeys(("thin", "rates"), (bool, "true or false")),
}
_LABEL_KEYS = _ROWS_KEYS | {"stay": _COLUMN, "time": _COLUMN, "delay": _HOURS, "columns": _TARGETS}
_FILE_KEYS = {
    "stays": (dict, "a section [stays]"),
    "events": (list[dict], "a section [[events]] for each table"),
    "discharge": (dict, "a section [discharge]"),
    "labels": (dict, "a section [labels]"),
    "prefix": (str, "text in quotes"),
    "time_unit": one_of(*SECONDS_IN),
    "decimal": one_of(".", ","),
    "min_age": between(0, 130, float),
    "notes": (list[str], "a list of sentences"),
}


def load_layout(path: Path) -> Layout:
    content = _checked(read_toml(path), _FILE_KEYS, str(path), "stays", "events")
    if not content["events"]:
        raise InputError(f"{path} has no [[events]]. Add one for each table of measurements.")
    content["stays"] = _stays(content["stays"], f"{path}, [stays]")
    content["events"] = tuple(
        _events(section, f"{path}, [[events]] {section.get('table', number)}")
        for number, section in enumerate(content["events"], 1)
    )
    if "discharge" in content:
        content["discharge"] = _discharge(content["discharge"], f"{path}, [discharge]")
    if "labels" in content:
        where = f"{path}, [labels]"
        section = _checked(content["labels"], _LABEL_KEYS, where, "table", "stay", "columns")
        content["labels"] = LabelRows(_take_rows(section, where), **section)
    return Layout(path, **content)


def _stays(given: dict[str, Any], where: str) -> StayRows:
    section = _checked(given, _STAY_KEYS, where, "table", "id")
    _require(section, where, birth=("start",), merge_by=("start", "end"))
    if "otherwise" in section:
        shared = {key: value for key, value in given.items() if key != "otherwise"}
        section["otherwise"] = _stays(shared | given["otherwise"], f"{where}, otherwise")
    return StayRows(_take_rows(section, where), **section)


def _discharge(given: dict[str, Any], where: str) -> Discharge:
    section = _checked(given, _DISCHARGE_KEYS, where, "time")
    _require(section, where, status=("died",), died=("status",), unknown=("status",))
    if section.get("died") == ():
        raise InputError(f'{where}: died is empty. List the cells of status that mean death, as in ["Expired"].')
    if "status" not in section and "death_time" not in section:
        raise InputError(f"{where} does not say who died. Give status and died, or death_time.")
    if "status" in section:
        section.setdefault("unknown", ("",))
    return Discharge(**section)


def _events(given: dict[str, Any], where: str) -> EventRows:
    section = _checked(given, _EVENT_KEYS, where, "table", "stay", "time")
    if ("name" in section) == ("columns" in section):
        raise InputError(f"{where}: give name and value for a long table, or else columns for a wide one.")
    of_long_tables = dict.fromkeys(("value", "unit", "names", "patterns", "others"), ("name",))
    _require(section, where, name=("value",), units=("unit",), **of_long_tables)
    for pattern in section.get("patterns", ()):
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(f"{where}: the pattern {pattern} is no regular expression ({error}). Mend it.") from None
    if isinstance(section["time"], str):
        section["time"] = (section["time"],)
    return EventRows(_take_rows(section, where), **section)


def _take_rows(section: dict[str, Any], where: str) -> Rows:
    """Remove the keys that choose a table's rows from a section, and return what they say."""
    joins = []
    for given in section.pop("join", ()):
        join = _checked(given, _JOIN_KEYS, f"{where}, join", "table", "on")
        on = (join["on"], join["on"]) if isinstance(join["on"], str) else join["on"]
        joins.append(Join(join["table"], on, join.get("as", join["table"].rstrip("?")), join.get("where", {})))
    return Rows(where, section.pop("table"), tuple(joins), section.pop("where", {}), section.pop("unless", {}))


def _checked(section: dict[str, Any], keys: dict[str, Allowed], where: str, *required: str) -> dict[str, Any]:
    """A section's values as the dataclasses hold them."""
    check_keys(section, keys, where)
    for key in required:
        if key not in section:
            raise InputError(f"{where} has no {key}. Give {keys[key][1]}.")
    return {key: _converted(value, keys[key], f"{where}, {key}") for key, value in section.items()}


def _converted(value: Any, allowed: Allowed, where: str) -> Any:
    if allowed is _TARGETS:
        return {name: _target(name, target, f"{where}, {name}") for name, target in value.items()}
    if allowed is _FILTER:
        return {column: _texts(cells) for column, cells in value.items()}
    if allowed in (_COLUMNS, _CELLS):
        return _texts(value)
    return tuple(value) if isinstance(value, list) else value


def _target(own_name: str, given: str | dict[str, Any], where: str) -> Target:
    if isinstance(given, str):
        return Target(given)
    check_keys(given, _TARGET_KEYS, where)
    values = {cell: str(value) for cell, value in given.get("values", {}).items()}
    return Target(given.get("name", own_name.rstrip("?")), given.get("unit"), values)


def _texts(cells: Any) -> tuple[str, ...]:
    return tuple(map(str, cells if isinstance(cells, list) else [cells]))


def _require(section: dict[str, Any], where: str, **needs: tuple[str, ...]) -> None:
    """Refuse a key that is given without the keys that it needs."""
    for key, others in needs.items():
        for other in others:
            if key in section and other not in section:
                raise InputError(f"{where} has {key} and no {other}. Give both, or neither.")
