"""The one error that users can mend."""

import re
from collections.abc import Iterable

# A URL's user and password, even after `Path` has made one slash of its two, and a password among its parameters.
_PASSWORD = re.compile(r"(?:(?<=:/)|(?<=://))[^/\s:]+:\S*(?=@)|(?<=password=)[^&\s]+")


class InputError(ValueError):
    """A mistake in the data or options. The message says where, what, and how to mend it."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_passwords(message))


def without_passwords(message: str) -> str:
    """A message may quote a database's URL that was given where a file belongs."""
    return _PASSWORD.sub("***", message)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message. Those after the first `most` are only counted."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
