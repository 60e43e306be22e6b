"""Figures as text, for pages and for the terminal."""

from collections.abc import Callable, Mapping, Sequence
from math import floor, isfinite, log10
from typing import Any

UNKNOWN = "\N{EN DASH}"
Format = Callable[[float], str]


def known(value: float | None) -> bool:
    return value is not None and isfinite(value)


def fixed(value: float | None, digits: int = 3, sign: str = "") -> str:
    if value is None or not isfinite(value):
        return UNKNOWN
    return f"{value:{sign}z,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def signed(value: float | None, digits: int = 3) -> str:
    """What rounds to zero has no sign, as its own may be the other."""
    rounds_away = value is not None and round(value, digits) == 0
    return fixed(value, digits, "" if rounds_away else "+")


def decimals(value: float | None) -> int:
    """The places that show three significant digits."""
    return min(max(2 - floor(log10(abs(value))), 0), 9) if value and isfinite(value) else 0


def number(value: float | None) -> str:
    """To three significant digits, or whole where it has more."""
    text = fixed(value, decimals(value))
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(share: float | None, digits: int = 0) -> str:
    """A share that is neither 0 nor 1 gets a digit more before it would read as one of them."""
    if share is None or not isfinite(share):
        return UNKNOWN
    rounds_away = 0 < min(share, 1 - share) < 0.01
    return fixed(100 * share, max(digits, int(rounds_away))) + "%"


def fine_percent(share: float) -> str:
    return number(100 * share) + "%"


def count(value: float | None) -> str:
    return fixed(value, 0)


def counted(value: int, noun: str) -> str:
    return f"1 {noun}" if value == 1 else f"{value:,} {noun}s"


def joined(names: Sequence[str], conjunction: str = "and") -> str:
    """Such as "A, B and C"."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def heading(name: str) -> str:
    """A name as it begins a line. One such as "pH" or "my_score" keeps its spelling."""
    first_word = name.partition(" ")[0].rstrip(":,")
    return name[0].upper() + name[1:] if first_word.isalpha() and first_word.islower() else name


def span(estimate: Mapping[str, Any], form: Format = fixed) -> str:
    if not known(estimate["low"]):
        return "no interval"
    return f"{form(estimate['low']).removesuffix('%')} to {form(estimate['high'])}"


def interval(estimate: Mapping[str, Any] | None, form: Format = fixed) -> str:
    """Such as "0.831 (0.790 to 0.866)"."""
    if estimate is None or not known(estimate["value"]):
        return "not estimable"
    return f"{form(estimate['value'])} ({span(estimate, form)})"
