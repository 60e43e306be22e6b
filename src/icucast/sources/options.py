"""The options that say how to read data. Every verb takes them, so this imports nothing heavy."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Self

from icucast import limits
from icucast.errors import InputError, listing

DEFAULT_MAX_VARIABLES = 200  # the variables kept where there are more, unless max_variables says otherwise
ROLES = ("stay_id", "time", "date", "variable", "value", "unit", "patient_id", "start", "end", "weight")
SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
CHOICES = {"time_unit": tuple(SECONDS_IN), "date_order": ("dmy", "mdy"), "decimal": (".", ",")}
NAMES = ("outcome", "static", "variables", "drop", "category", "without")
_INTERNAL = ("until_end", "facts", "default_min_age")


@dataclass(frozen=True)
class ReadOptions:
    """How to read data. Build it with `of`, which checks the options and tidies their types."""

    format: str | None = None  # None: recognised from the files
    stays: Any = None  # a path or a frame
    labels: Any = None  # a path or a frame; replaces the source's own
    outcome: tuple[str, ...] = ()  # the outcomes to keep; all by default
    static: tuple[str, ...] = ()  # columns of the stays table that are inputs, or of a wide table that never change
    hours: float | None = None  # the prediction time; None: 48, or the source's or the task file's own
    step: float | str | None = None  # "1h", "30m" or hours; always hours after `of`. None: one hour
    tasks: str | Path | None = None
    catalogue: Path | None = None  # a file that extends the built-in catalogue
    variables: tuple[str, ...] = ()  # keep only these
    drop: tuple[str, ...] = ()
    category: tuple[str, ...] = ()  # variables whose numbers are codes
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # role -> its names in the files
    time_unit: str | None = None  # of times given as numbers; None: hours
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None  # None: UTF-8
    sheet: str | None = None  # of an Excel workbook
    max_variables: int | None = None  # None: COMMONEST
    min_age: float | None = None  # MIMIC; None: adults only
    without: tuple[str, ...] = ()  # MIMIC tables to go on without
    split: str | None = None  # keep only the stays of this split of the source
    # Set by the API, not by users:
    default_min_age: float | None = None  # the task file's
    until_end: bool = False  # a stay that ended before `hours` is predicted at its end, not excluded
    facts: tuple[str, ...] | None = (
        None  # when scoring: the model's static variables, read from the stays table where it has them
    )

    @classmethod
    def of(cls, **given: Any) -> Self:
        """The options as a user gives them: one name or several, a step as text, None for the default."""
        known = [option.name for option in fields(cls)]
        if unknown := set(given) - set(known):
            known = [name for name in known if name not in _INTERNAL]
            raise InputError(
                f"There is no option {listing(sorted(unknown))}. Those for reading data are "
                f"{listing(known, len(known))}."
            )
        given = {name: value for name, value in given.items() if value is not None}
        tidy = dict.fromkeys(NAMES, _names) | {
            "step": _step,
            "columns": _columns,
            "catalogue": Path,
            "encoding": _encoding,
        }
        options = cls(**{name: tidy.get(name, lambda same: same)(value) for name, value in given.items()})
        options._check()
        return options

    def given(self, *names: str) -> list[str]:
        """Those of the named options that were set, spelled as on the command line."""
        values = {name: getattr(self, name) for name in names}
        empty = [
            name for name, value in values.items() if value is None or (isinstance(value, tuple | dict) and not value)
        ]
        return [flag(name) for name in names if name not in empty]

    def _check(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                allowed = listing(map(repr, choices))
                raise InputError(f"{flag(name)} is {getattr(self, name)!r}. Give one of {allowed}.")
        if self.hours is not None and not (isinstance(self.hours, Real) and 0 < self.hours < float("inf")):
            raise InputError(f"--hours is {self.hours!r}. Give the prediction time as hours above 0.")
        if self.max_variables is not None and not 0 < self.max_variables <= limits.VARIABLES:
            raise InputError(f"--max-variables is {self.max_variables}. Give 1 to {limits.VARIABLES}.")


def flag(option: str) -> str:
    return "--column" if option == "columns" else "--" + option.replace("_", "-")


def _names(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(map(str, names)))


def _step(step: float | str) -> float:
    written = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(m|min|h|d|)\s*", str(step).lower())
    if not written or float(written[1]) == 0:
        raise InputError(f"--step is {step!r}. Give a length such as 1h, 30m or 2h.")
    return float(written[1]) * {"m": 1, "min": 1, "d": 1440}.get(written[2], 60) / 60


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise InputError(f"There is no encoding {name}. Give one such as cp1252 or utf-16.") from None


def _columns(mapping: Any) -> dict[str, tuple[str, ...]]:
    """From a dict of role to name or names, or from texts such as "time=charttime"."""
    if isinstance(mapping, Mapping):
        pairs = [(role, name) for role, names in mapping.items() for name in _names(names)]
    else:
        pairs = [(text.partition("=")[0].strip(), text.partition("=")[2]) for text in _names(mapping)]
    for role, name in pairs:
        if role not in ROLES or not name.strip():
            raise InputError(
                f"--column {role}={name} is not understood. Write ROLE=NAME, such as "
                f"time=charttime. The roles are {listing(ROLES, len(ROLES))}."
            )
    return {role: tuple(name for other, name in pairs if other == role) for role, _ in pairs}
