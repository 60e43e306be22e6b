"""Reading the TOML files that users write, so that a slip is an error and never a silent default."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Any, get_args, get_origin

from icucast.errors import InputError, listing

Number = int | float


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Mend that line.") from None


def check_keys(table: dict[str, Any], keys: Mapping[str, tuple[Any, str]], where: str) -> None:
    """Refuse unknown keys and values of the wrong kind. `keys` gives each key's type and its description."""
    for key, value in table.items():
        if key not in keys:
            raise InputError(f"{where}: unknown key '{key}'. The keys are {listing(keys, most=20)}.")
        kind, description = keys[key]
        if not _is(value, kind):
            raise InputError(f"{where}: {key} is {value!r}. Give {description}.")


def _is(value: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return value in kind
    if isinstance(kind, UnionType):
        return any(_is(value, choice) for choice in get_args(kind))
    if not isinstance(kind, GenericAlias):
        return type(value) is kind and value == value  # TOML can spell NaN
    origin, members = get_origin(kind), get_args(kind)
    if origin is tuple:
        return isinstance(value, list) and len(value) == len(members) and all(map(_is, value, members))
    if origin is dict:
        return isinstance(value, dict) and all(_is(member, members[1]) for member in value.values())
    return isinstance(value, list) and all(_is(member, members[0]) for member in value)
