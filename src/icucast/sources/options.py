"""The options that say how to read data. The command line imports this, so it imports nothing heavy.

An option is an entry in `ReadKeywords`, which gives its flag, check and help, and a field of `ReadOptions`.
"""

import codecs
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypedDict, TypeVar

from icucast import limits
from icucast.errors import InputError, listing
from icucast.settings import Allowed, between, check, matches, one_of

DEFAULT_MAX_VARIABLES = 200
ROLES = ("stay_id", "time", "date", "variable", "value", "unit", "patient_id", "start", "end", "weight")
SURVIVAL_ROLES = ("duration", "event")  # of the labels alone, and only where --column names them
SPANS = ("icu", "hospital")  # what a stay lasts for
SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}

Text = str | None
Names = str | Iterable[str] | None
File = str | PathLike[str] | None
Function = TypeVar("Function", bound=Callable[..., Any])

_FILE = (str | PathLike, "a path")
_TABLE = (object, "a path or a frame")  # checked when it is read
_HOURS = (lambda hours: matches(hours, float) and 0 < hours < math.inf, "the prediction time as hours above 0")
_LENGTH = (lambda step: _in_hours(step) > 0, "a length such as 1h, 30m or 2h")
_WITHIN = (lambda given: min([0 < one < math.inf for one in _horizons(given)], default=False), "hours, such as 24,72")


class Option(NamedTuple):
    """How a reading option is shown, checked and converted."""

    metavar: str
    help: str
    allowed: Allowed = (str, "a name in quotes")
    convert: Callable[[Any], Any] = lambda value: value
    parsed_as: Any = str  # on the command line


def _several(metavar: str, help: str, convert: Callable[[Any], Any] | None = None) -> Option:
    return Option(metavar, help, (Iterable, "a name or a list of names"), convert or _names, list[str])


def _names(names: Any) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (str(names),)
    return tuple(dict.fromkeys(map(str, names)))


def _in_hours(length: float | str) -> float:
    """Convert a length such as "30m" or 2 to hours. Give NaN for anything else."""
    written = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(m|min|h|d|)\s*", str(length).lower())
    if not written:
        return math.nan
    minutes_in_unit = {"m": 1, "min": 1, "d": 1440}.get(written[2], 60)
    return float(written[1]) * minutes_in_unit / 60


def _horizons(given: Any) -> tuple[float, ...]:
    """Convert 24, "24,72" or [24, 72] to rising hours."""
    return tuple(sorted({_in_hours(part) for name in _names(given) for part in name.split(",")}))


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise InputError(f"There is no encoding {name}. Give one such as cp1252 or utf-16.") from None


def _columns(mapping: Any) -> dict[str, tuple[str, ...]]:
    """Give each role's column names, from a dict of role to name or names, or from texts such as "time=charttime"."""
    if isinstance(mapping, Mapping):
        pairs = [(role, name) for role, names in mapping.items() for name in _names(names)]
    else:
        pairs = [(text.partition("=")[0].strip(), text.partition("=")[2]) for text in _names(mapping)]
    for role, name in pairs:
        if role not in ROLES + SURVIVAL_ROLES or not name.strip():
            raise InputError(
                f"--column {role}={name} is not understood. Write ROLE=NAME, such as "
                f"time=charttime. The roles are {listing(ROLES + SURVIVAL_ROLES, 20)}."
            )
    return {role: tuple(name for other, name in pairs if other == role) for role, _ in pairs}


def _by_name(option: str, metavar: str, example: str, help: str) -> Option:
    """An option that says one thing of each name: a dict in Python, or texts such as "glucose=mmol/L"."""

    def convert(given: Any) -> dict[str, str]:
        # A name from an export may hold "=", and what is said of it does not.
        pairs = given.items() if isinstance(given, Mapping) else (text.rpartition("=")[::2] for text in _names(given))
        found: dict[str, str] = {}
        for name, value in pairs:
            if not str(name).strip() or not isinstance(value, str) or not value.strip():
                written = f"{name}={value}".removeprefix("=")
                raise InputError(f"{flag(option)} {written} is not understood. Write {metavar}, such as {example}.")
            if found.setdefault(str(name).strip(), value.strip()) != value.strip():
                raise InputError(f"{flag(option)} names {name} twice, differently. Keep one.")
        return found

    return _several(metavar, f"{help}, as in {example}.", convert)


class ReadKeywords(TypedDict, total=False):
    """The keywords of every function that reads data. None stands for the default."""

    format: Annotated[
        Text,
        Option(
            "NAME",
            "table, wide, physionet2012, physionet2019, mimic3, mimic4, meds, eicu, clif, omop or yaib; "
            "else recognised.",
        ),
    ]
    layout: Annotated[File, Option("FILE", "A TOML file that describes the tables of your own database.", _FILE, Path)]
    stays: Annotated[Any, Option("FILE", "A table with stay_id and any of patient_id, start and end.", _TABLE)]
    labels: Annotated[Any, Option("FILE", "A table with stay_id and a column for each outcome.", _TABLE)]
    outcome: Annotated[Names, _several("NAME", "Use only this outcome.")]
    positive: Annotated[
        Names, _several("[OUTCOME=]LABEL", "The label that counts as 1, such as Expired. The others count as 0.")
    ]
    classes: Annotated[Names, _several("NAME", "An outcome whose few whole numbers are classes.")]
    numeric: Annotated[Names, _several("NAME", "An outcome whose few whole numbers are a quantity, such as days.")]
    static: Annotated[Names, _several("NAME", "A column of the stays, or of a wide table, that is a static input.")]
    hours: Annotated[
        float | None,
        Option("N", "The prediction time, where the labels give none.  [default: 48]", _HOURS, parsed_as=float),
    ]
    within: Annotated[
        float | str | Iterable[float] | None,
        Option(
            "HOURS",
            "Predict whether each outcome begins within these hours, such as 24 or 24,72,168.",
            _WITHIN,
            _horizons,
        ),
    ]
    step: Annotated[
        float | Text, Option("LENGTH", "The length of a step, such as 30m or 2h.  [default: 1h]", _LENGTH, _in_hours)
    ]
    tasks: Annotated[
        File, Option("FILE|NAME", "Derive the outcomes by the rules of a task file or a shipped set.", _FILE)
    ]
    catalogue: Annotated[
        File, Option("FILE", "A TOML file that adds variables, units and ranges to the catalogue.", _FILE, Path)
    ]
    variables: Annotated[Names, _several("NAME", "Use only this variable, or this list of the catalogue.")]
    drop: Annotated[Names, _several("NAME", "Leave this variable out.")]
    category: Annotated[Names, _several("NAME", "Read this variable's numbers as codes.")]
    unit: Annotated[
        Mapping[str, str] | Names,
        _by_name("unit", "NAME=UNIT", "glucose=mmol/L", "The unit of a variable that comes without one"),
    ]
    rename: Annotated[
        Mapping[str, str] | Names,
        _by_name("rename", "NAME=VARIABLE", "Puls=heart_rate", "The variable that a name in your data stands for"),
    ]
    columns: Annotated[
        Mapping[str, Names] | Names,
        _several("ROLE=NAME", "A column's name in your files, as in time=charttime.", _columns),
    ]
    time_unit: Annotated[
        Text,
        Option(
            "UNIT",
            "The unit of times given as numbers: seconds, minutes, hours or days.  [default: hours]",
            one_of(*SECONDS_IN),
        ),
    ]
    date_order: Annotated[
        Text, Option("ORDER", "dmy, mdy or ymd, for dates such as 03/04/2021 or 21-03-11.", one_of("dmy", "mdy", "ymd"))
    ]
    decimal: Annotated[Text, Option(".|,", "The decimal mark, for numbers such as 1,250.", one_of(".", ","))]
    encoding: Annotated[
        Text, Option("NAME", "The encoding of text files, such as cp1252.  [default: utf-8]", convert=_encoding)
    ]
    sheet: Annotated[Text, Option("NAME", "The sheet to read, where a workbook has several tables.")]
    max_variables: Annotated[
        int | None,
        Option(
            "N",
            f"Keep this many variables: the catalogue's, then the commonest.  [default: {DEFAULT_MAX_VARIABLES}]",
            between(1, limits.VARIABLES),
            parsed_as=int,
        ),
    ]
    min_age: Annotated[
        float | None,
        Option("YEARS", "Databases: the youngest patients to keep.  [default: 18]", (float, "an age"), parsed_as=float),
    ]
    span: Annotated[
        Text,
        Option(
            "icu|hospital",
            "MIMIC: a stay is one ICU stay, or lasts from the first until discharge from hospital.  [default: icu]",
            one_of(*SPANS),
        ),
    ]
    without: Annotated[Names, _several("TABLE", "Databases: go on without this table.")]
    split: Annotated[Text, Option("NAME", "Use only the stays of this split of the data, such as set-a or held_out.")]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in ReadKeywords.__annotations__.items()}


@dataclass(frozen=True)
class ReadOptions:
    """The `ReadKeywords`, checked and converted, as the readers get them. Build it with `of`."""

    format: str | None = None
    layout: Path | None = None
    stays: Any = None
    labels: Any = None  # replaces the source's own
    outcome: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    hours: float | None = None  # None: 48, or the source's or the task file's own
    within: tuple[float, ...] = ()
    step: float | None = None  # in hours
    tasks: str | Path | None = None
    catalogue: Path | None = None
    variables: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    unit: Mapping[str, str] = field(default_factory=dict)  # by the name as the user typed it
    rename: Mapping[str, str] = field(default_factory=dict)  # the same
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each role's names in the files
    time_unit: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    max_variables: int | None = None
    min_age: float | None = None
    span: str | None = None
    without: tuple[str, ...] = ()
    split: str | None = None
    # From `columns`:
    duration: str | None = None
    event: str | None = None
    # Set by the API, not by users:
    default_min_age: float | None = None  # the task file's
    default_span: str | None = None  # the model's, or else the task file's
    until_end: bool = False  # a stay that ended before `hours` is predicted at its end, not excluded
    set_aside: tuple[str, ...] = ()  # columns of the stays or labels that validation uses, such as an existing score
    facts: tuple[str, ...] | None = None  # when scoring: the model's static variables, to read from the stays table

    @classmethod
    def of(cls, *, until_end: bool = False, set_aside: tuple[str, ...] = (), **given: Any) -> Self:
        """Check and convert the keywords that a user gave."""
        if unknown := sorted(given.keys() - OPTIONS.keys()):
            known = listing(OPTIONS, len(OPTIONS))
            raise InputError(f"There is no option {listing(unknown)}. Those for reading data are {known}.")
        converted = {}
        for name, value in given.items():
            if value is not None:
                check(flag(name), value, OPTIONS[name].allowed)
                converted[name] = OPTIONS[name].convert(value)
        columns = converted.get("columns", {})
        survival = {role: columns.pop(role)[-1] for role in SURVIVAL_ROLES if role in columns}
        if survival and (len(survival) < len(SURVIVAL_ROLES) or "labels" not in converted):
            raise InputError("A survival table needs --labels, --column duration=NAME and --column event=NAME.")
        return cls(until_end=until_end, set_aside=set_aside, **converted, **survival)

    def given(self, *names: str) -> list[str]:
        """List those of the named options that were set, spelled as on the command line."""
        return [flag(name) for name in names if _is_set(getattr(self, name))]


def _is_set(value: Any) -> bool:
    return bool(value) if isinstance(value, tuple | dict) else value is not None


def flag(option: str) -> str:
    return "--column" if option == "columns" else "--" + option.replace("_", "-")


def documents_reading(function: Function) -> Function:
    """Add the reading options to the docstring of a function that takes `**reading`."""
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Other Parameters", "----------------"]
    for name, option in OPTIONS.items():
        lines.append(f"{name} : {option.allowed[1]}\n    {option.help}")
    function.__doc__ = "\n".join(lines)
    return function
