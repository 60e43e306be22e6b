"""What a cell of text says: nothing, a number, or a word. Files and live events are read by these rules."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from icucast.catalogue.units import is_unit

# "None" is absent from these because it is a real answer, as for an oxygen device.
MISSING = (
    "", "-", "--", ".", "?", "na", "n/a", "nan", "nat", "null", "<na>", "\\n",
    "#n/a", "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
LARGEST = 3.4e38  # the largest number that 32 bits hold

# Results that say that there is none of what was looked for. "None" and "ND" may also mean that nobody looked.
ZERO_WORDS = ("neg", "negative", "nil", "absent", "not detected", "none detected", "none seen", "undetectable")

_NO_UNIT = ("none", "...", "no unit", "no units", "unitless", "unknown", "no matching concept")
_TRUTH = {"yes": True, "y": True, "true": True, "1": True, "no": False, "n": False, "false": False, "0": False}
_FEMALE = ("f", "female", "woman", "w", "weiblich", "femme", "féminin", "femenino", "mujer", "vrouw")
_MALE = ("m", "male", "man", "männlich", "homme", "masculin", "masculino", "hombre")
SEX_CODES = {"male:1": ("male", "female"), "female:1": ("female", "male")}  # what 1 means, and what 0 or 2 means

_NUMBER = re.compile(
    r"(?:[~≈=] ?)?(?P<limit>[<>]=?|[≤≥]|(?i:less than|greater than|more than))? ?"
    r"(?P<number>[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf(?:inity)?$)))(?P<rest>.*)",
    re.ASCII,
)
_FLAG_WORDS = r"h|hh|l|ll|ch|cl|a|aa|n|high|low|hi|lo|normal|crit|critical|abn|abnormal|panic"
_MARKS = re.compile(rf"\*+(?!\d+/)|[!↑↓]+|[(\[](?:{_FLAG_WORDS}|[*!])[)\]]|^[HL] (?=[<>\d])", re.IGNORECASE)
_LAST_FLAG = re.compile(rf"(?<=\S) (?:{_FLAG_WORDS})$", re.IGNORECASE)
_ONLY_FLAG = re.compile(rf" ?(?!a$)(?:{_FLAG_WORDS}|t)| c", re.IGNORECASE)
_ALSO_UNITS = ("l", "L", "h", "a", "c", "C", "cl", "cL")
_GRADE = re.compile(r"(\d\d?)(?:\.0)? ?[-=:(]? ?[^\W\d]")
_COMA_PARTS = re.compile(r"E ?([1-4])[ ,/+]*V ?([1-5T])[ ,/+]*M ?([1-6])", re.IGNORECASE)
_PRESSURES = re.compile(r"(\d{1,3}(?:\.\d)?) ?/ ?(\d{1,3}(?:\.\d)?)(?: ?[(/] ?(\d{1,3}(?:\.\d)?) ?\)?)?([^\d/]*)")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=(?:\d{1,2}|\d{4,})(?!\d))")  # 1,250 could also be thousands
_REFERENCE_RANGE = re.compile(r"(?<=\S) [(\[] ?\d[\d.,]* ?- ?\d[\d.,]* ?[)\]]$")  # as in "1.2 (0.6-1.1)"
_MINUS = str.maketrans("\u2212\u2013", "--")
_FINAL_STOP = re.compile(r"(?<=[a-z])\.$")
_INVISIBLE = dict.fromkeys(map(ord, "\x00\u200b\u200e\u200f\ufeff"))


class Number(NamedTuple):
    value: float  # infinite where it is too large to hold
    unit: str | None  # written after it, as in "88 bpm"
    limit: bool  # written as a bound, as in ">60"
    padded: bool  # written with leading zeros, as codes are
    flagged: bool = False  # as in "9 H" or "3T"

    @property
    def may_be_flag(self) -> bool:
        """Whether its `unit` may also be a flag, as L may be litres or low."""
        return self.flagged and self.unit in _ALSO_UNITS


@lru_cache(maxsize=1 << 14)
def spelling(text: str) -> str:
    """The text as typed, less stray spaces and invisible characters."""
    if text.isascii() and "\0" not in text:
        return " ".join(text.split())
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


@lru_cache(maxsize=1 << 14)
def key(text: str) -> str:
    """The text in the form in which names and categories are compared: case and a final full stop are ignored."""
    return _FINAL_STOP.sub("", spelling(unicodedata.normalize("NFKC", text)).casefold())


def is_missing(text: str | None) -> bool:
    return text is None or key(text) in MISSING


def stated_unit(text: str | None) -> str | None:
    """The unit in a cell of the unit column, if it holds one."""
    return None if text is None or is_missing(text) or key(text) in _NO_UNIT else spelling(text)


@lru_cache(maxsize=1 << 14)
def read_number(text: str) -> Number | None:
    """The number in a cell, which may have a bound's sign before it, and a unit or a laboratory's flag after it."""
    tidy = spelling(unicodedata.normalize("NFKC", text)).translate(_MINUS).removeprefix("'")  # as Excel marks text
    tidy = _REFERENCE_RANGE.sub("", tidy)
    unmarked = spelling(_MARKS.sub(" ", tidy))
    found = _NUMBER.fullmatch(_DECIMAL_COMMA.sub(".", unmarked, count=1))
    if not found:
        return None
    rest = _LAST_FLAG.sub("", found["rest"])
    flagged = unmarked != tidy or rest != found["rest"]
    unit = rest.strip()
    if _ONLY_FLAG.fullmatch(rest):
        flagged = True
        unit = unit if unit in _ALSO_UNITS else ""
    elif rest and not _may_be_unit(rest):
        return None
    value = float(found["number"])
    padded = re.match(r"0\d", found["number"]) is not None
    return Number(value if abs(value) <= LARGEST else math.inf, unit or None, bool(found["limit"]), padded, flagged)


def _may_be_unit(rest: str) -> bool:
    """Whether what follows a number may be its unit. After a space, an unknown word or two will do."""
    if re.match(r" ?(?:[-:.,(/] ?\d|\d(?!0\S+/))", rest):  # a range, a clock, a date or a ratio
        return False
    return rest == "+" or is_unit(rest) or re.fullmatch(r"(?: (?![(-])|(?=[%°]))\S+(?: \S+)?", rest) is not None


def read_grade(text: str, highest: float) -> float | None:
    """A score with its meaning, as "4 Spontaneously", out of its `highest`, as "14/15", or in parts, as "E4V5M6"."""
    text = spelling(text)
    if highest == 15 and (parts := _COMA_PARTS.fullmatch(text)):
        return sum(float(part) if part.isdigit() else 1 for part in parts.groups())  # T, for a tube, is 1 as in 3T
    found = _GRADE.match(text) or re.fullmatch(rf"(\d\d?) ?/ ?{highest:g}", text)
    return float(found[1]) if found else None


def read_either_way(text: str) -> tuple[float, ...]:
    """Both readings of a number such as 1,250, whose comma may mark thousands or a decimal."""
    found = re.fullmatch(r"([1-9]\d{0,2}),(\d{3})", spelling(text))
    return (float(found[1] + found[2]), float(f"{found[1]}.{found[2]}")) if found else ()


@lru_cache(maxsize=1 << 14)
def read_pressures(text: str) -> tuple[str, ...]:
    """The systolic, diastolic and perhaps mean pressure of a cell such as "120/80 (93)", each as a cell of its own."""
    found = _PRESSURES.fullmatch(spelling(text))
    return tuple(number + found[4] for number in found.groups()[:3] if number) if found else ()


def read_truth(text: str) -> bool | None:
    return _TRUTH.get(key(text).removesuffix(".0"))


def read_sex(text: str, code: str | None = None) -> str | None:
    """The word "female" or "male", for one of its spellings or for a number in one of `SEX_CODES`."""
    word = key(text).removesuffix(".0")
    if word in _FEMALE + _MALE:
        return "female" if word in _FEMALE else "male"
    if code in SEX_CODES and word in ("0", "1", "2"):
        return SEX_CODES[code][word != "1"]
    return None
