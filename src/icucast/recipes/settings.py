"""Settings of methods: frozen dataclasses whose fields users may change by name."""

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from typing import Any, Self

from icucast.errors import InputError, listing
from icucast.settings import between, check, one_of


def setting(default: Any, low: float = 0, high: float = 1e9, choices: tuple[str, ...] = ()) -> Any:
    """Declare a field that users may set: a number from `low` to `high`, a switch, an enum or one of `choices`."""
    return field(default=default, metadata={"low": low, "high": high, "choices": choices})


@dataclass(frozen=True)
class Settings:
    """Users may change the fields declared by `setting`. Those of a nested `Settings` are named `outer.inner`."""

    def settings(self) -> dict[str, Any]:
        """Give the name and value of every setting."""
        found: dict[str, Any] = {}
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, Settings):
                found |= {f"{spec.name}.{name}": inner for name, inner in value.settings().items()}
            elif spec.metadata:
                found[spec.name] = value.value if isinstance(value, Enum) else value
        return found

    def changed(self, changes: dict[str, Any]) -> Self:
        """Make a copy with some settings changed. Values may be text, as from a command line."""
        if unknown := [name for name in changes if name not in self.settings()]:
            raise InputError(f"There is no setting {listing(unknown)}. Choose from {listing(self.settings(), 40)}.")
        values = {}
        for spec in fields(self):
            current = getattr(self, spec.name)
            prefix = f"{spec.name}."
            if inner := {name.removeprefix(prefix): changes[name] for name in changes if name.startswith(prefix)}:
                values[spec.name] = current.changed(inner)
            elif spec.name in changes:
                values[spec.name] = _parsed(spec.name, changes[spec.name], current, **spec.metadata)
        return replace(self, **values)


def _parsed(name: str, given: Any, current: Any, low: float, high: float, choices: tuple[str, ...]) -> Any:
    """Convert the given value to the type of the current one, and check it."""
    named: dict[str, Any] = {choice: choice for choice in choices}
    if isinstance(current, bool):
        named = {"true": True, "false": False}
    elif isinstance(current, Enum):
        named = {member.value: member for member in type(current)}
    if named:
        text = str(given.value if isinstance(given, Enum) else given).lower()
        check(f"The setting {name}", text, one_of(*named))
        return named[text]
    with suppress(ValueError):  # text that is no such number is refused below
        given = type(current)(str(given))
    check(f"The setting {name}", given, between(low, high, type(current)))
    return given
