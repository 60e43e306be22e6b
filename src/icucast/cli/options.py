"""The options for reading data, written once for every command that reads any."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from icucast.sources.options import DEFAULT_MAX_VARIABLES, flag

_SEVERAL = list[str]
_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "format": (
        str,
        "NAME",
        "table, wide, physionet2012, physionet2019, mimic3, mimic4 or meds; else recognised.",
    ),
    "stays": (Path, "FILE", "A table with stay_id and any of patient_id, start and end."),
    "labels": (Path, "FILE", "A table with stay_id and a column for each outcome."),
    "outcome": (_SEVERAL, "NAME", "Use only this outcome. Repeat for several."),
    "static": (
        _SEVERAL,
        "NAME",
        "A column of the stays, or of a wide table, that is a static input. Repeat for several.",
    ),
    "hours": (float, "N", "The prediction time, where the labels give none.  [default: 48]"),
    "step": (str, "LENGTH", "The length of a step, such as 30m or 2h.  [default: 1h]"),
    "tasks": (str, "FILE|NAME", "Derive the outcomes by the rules of a task file or a shipped set."),
    "catalogue": (Path, "FILE", "A TOML file that adds variables, units and ranges to the catalogue."),
    "variables": (
        _SEVERAL,
        "NAME",
        "Use only this variable, or this list of the catalogue. Repeat for several.",
    ),
    "drop": (_SEVERAL, "NAME", "Leave this variable out. Repeat for several."),
    "category": (_SEVERAL, "NAME", "Read this variable's numbers as codes. Repeat for several."),
    "columns": (
        _SEVERAL,
        "ROLE=NAME",
        "A column's name in your files, as in time=charttime. Repeat for several.",
    ),
    "time_unit": (
        str,
        "UNIT",
        "Of times given as numbers: seconds, minutes, hours or days.  [default: hours]",
    ),
    "date_order": (str, "dmy|mdy", "For dates such as 03/04/2021."),
    "decimal": (str, ".|,", "The decimal mark, for numbers such as 1,250."),
    "encoding": (str, "NAME", "Of text files, such as cp1252.  [default: utf-8]"),
    "sheet": (str, "NAME", "The sheet to read, where a workbook has several tables."),
    "max_variables": (int, "N", f"Keep the variables that most stays have.  [default: {DEFAULT_MAX_VARIABLES}]"),
    "min_age": (float, "YEARS", "MIMIC: the youngest patients to keep.  [default: 18]"),
    "without": (_SEVERAL, "TABLE", "MIMIC: go on without this table. Repeat for several."),
    "split": (str, "NAME", "Use only the stays of this split of the data, such as set-a or held_out."),
}

Data = Annotated[
    list[Path],
    typer.Argument(metavar="DATA", help="Tables of events, a folder of them, a known database or a cohort."),
]


def reads_data(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a command's parameter `reading` with these options. It receives a dict of those given."""
    own = [item for item in inspect.signature(command).parameters.values() if item.name != "reading"]
    added = [name for name in _OPTIONS if name not in {item.name for item in own}]

    @wraps(command)
    def with_options(**given: Any) -> Any:
        options = {name: given.pop(name) for name in added}
        return command(**given, reading={name: value for name, value in options.items() if value not in (None, [])})

    for name in added:
        kind, metavar, text = _OPTIONS[name]
        option = typer.Option(flag(name), metavar=metavar, help=text, show_default=False)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    with_options.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    with_options.__annotations__ = {item.name: item.annotation for item in own}
    return with_options
