"""The one error that users can mend."""

from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the data or options. The message says where, what, and how to mend it."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message. Those after the first `most` are only counted."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
