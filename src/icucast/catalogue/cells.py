"""What a cell of text says: nothing, a number, or a word. Files and live events are read by these rules."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# "None" is absent from these because it is a real answer, as for an oxygen device.
MISSING = (
    "", "-", "--", ".", "?", "na", "n/a", "nan", "nat", "null", "<na>", "\\n",
    "#n/a", "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
LARGEST = 3.4e38  # the largest number that 32 bits hold

_NUMBER = re.compile(
    r"(?P<limit>[<>]=?|[≤≥])? ?(?P<number>[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf(?:inity)?)))"
    r"(?P<unit>(?: (?=[^\d\s(/-]|/\w)|(?=[%°]))\S+(?: \S+)?)?",
    re.ASCII,
)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=(?:\d{1,2}|\d{4,})\b)")  # 1,250 could also be thousands
_INVISIBLE = dict.fromkeys(map(ord, "\x00\u200b\u200e\u200f\ufeff"))


class Number(NamedTuple):
    value: float  # infinite where it is too large to hold
    unit: str | None  # written after it, as in "88 bpm"
    limit: bool  # written as a bound, as in ">60"
    padded: bool  # written with leading zeros, as codes are


def spelling(text: str) -> str:
    """The text as typed, less stray spaces and invisible characters."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


@lru_cache(maxsize=1 << 14)
def key(text: str) -> str:
    """The text in the form in which names and categories are compared: case and a final full stop are ignored."""
    return re.sub(r"(?<=[a-z])\.$", "", spelling(unicodedata.normalize("NFKC", text)).casefold())


def is_missing(text: str | None) -> bool:
    return text is None or key(text) in MISSING


@lru_cache(maxsize=1 << 14)
def read_number(text: str) -> Number | None:
    tidy = spelling(unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    found = _NUMBER.fullmatch(_DECIMAL_COMMA.sub(".", tidy, count=1))
    if not found:
        return None
    value = float(found["number"])
    padded = re.match(r"0\d", found["number"]) is not None
    unit = found["unit"].strip() if found["unit"] else None
    return Number(value if abs(value) <= LARGEST else math.inf, unit, bool(found["limit"]), padded)
