"""The one check of the values that users give: in TOML files, as options, and as a method's settings.

A slip is an error that says what to give, and never a silent default.
"""

import tomllib
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from types import FunctionType, GenericAlias, UnionType
from typing import Any, get_args, get_origin

from icucast.errors import InputError, listing

Number = int | float
# What a value may be (a type, a tuple of choices or a predicate), and the words that follow "Give" in a refusal.
Allowed = tuple[Any, str]


def between(low: float, high: float, kind: type = int) -> Allowed:
    """Allow the numbers from `low` to `high`, both included."""
    noun = "a whole number" if kind is int else "a number"
    return (lambda value: matches(value, kind) and low <= value <= high), f"{noun} from {low:.10g} to {high:.10g}"


def one_of(*choices: str) -> Allowed:
    return choices, f"one of {listing(map(repr, choices), most=20)}"


SEED = between(0, 2**31 - 1)
SWITCH = (lambda value: value in (True, False), "True or False")


def check(name: str, value: Any, allowed: Allowed) -> None:
    """Refuse a value that is not allowed. `name` says where the user gave it."""
    kind, description = allowed
    if not matches(value, kind):
        raise InputError(f"{name} is {value!r}. Give {description}.")


def check_keys(table: dict[str, Any], keys: Mapping[str, Allowed], where: str) -> None:
    """Refuse a TOML table's unknown keys, and its values that are not allowed."""
    for key, value in table.items():
        if key not in keys:
            raise InputError(f"{where}: unknown key '{key}'. The keys are {listing(keys, most=20)}.")
        check(f"{where}: {key}", value, keys[key])


def matches(value: Any, kind: Any) -> bool:
    """Like `isinstance`, but `kind` may also be a type such as `list[str]`, a tuple of choices or a predicate."""
    if isinstance(kind, tuple):
        return isinstance(value, str) and value in kind
    if isinstance(kind, FunctionType):
        return bool(kind(value))
    if isinstance(kind, UnionType):
        return any(matches(value, choice) for choice in get_args(kind))
    if kind in (int, float):  # NumPy's numbers count as numbers; True and NaN do not
        return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool) and value == value
    if not isinstance(kind, GenericAlias):
        return isinstance(value, kind)
    members = get_args(kind)
    if get_origin(kind) is tuple:
        return isinstance(value, list) and len(value) == len(members) and all(map(matches, value, members))
    if get_origin(kind) is dict:
        return isinstance(value, dict) and all(matches(member, members[1]) for member in value.values())
    return isinstance(value, list) and all(matches(member, members[0]) for member in value)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Mend that line.") from None
