"""Adds the reading options to every command that reads data."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from icucast.sources.options import OPTIONS, flag

Data = Annotated[
    list[str],  # not Path, which would drop a slash of a URL
    typer.Argument(metavar="DATA", help="Tables of events, a folder of them, a database or its URL, or a cohort."),
]


def reads_data(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a command's parameter `reading` with the reading options. It receives a dict of those given."""
    own = [item for item in inspect.signature(command).parameters.values() if item.name != "reading"]
    added = [name for name in OPTIONS if name not in {item.name for item in own}]

    @wraps(command)
    def with_options(**given: Any) -> Any:
        options = {name: given.pop(name) for name in added}
        return command(**given, reading={name: value for name, value in options.items() if value not in (None, [])})

    parameters = [*own, *map(_parameter, added)]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {item.name: item.annotation for item in parameters}
    return with_options


def _parameter(name: str) -> inspect.Parameter:
    option = OPTIONS[name]
    text = f"{option.help} Repeat for several." if option.parsed_as == list[str] else option.help
    declared = typer.Option(flag(name), metavar=option.metavar, help=text, show_default=False)
    annotation = Annotated[option.parsed_as | None, declared]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
