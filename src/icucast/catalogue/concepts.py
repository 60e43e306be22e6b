"""The catalogue of clinical variables: names, MIMIC item ids, units and plausible ranges."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from icucast.catalogue.cells import key
from icucast.catalogue.units import SAME, Conversion, chain, convert, inverse, is_unit
from icucast.cohort.cohort import Variable
from icucast.errors import InputError
from icucast.settings import Number, check_keys, read_toml

BUILT_IN = Path(__file__).with_name("variables.toml")
_VALUES = Path(__file__).with_name("values.toml")
_NAME_AND_UNIT = re.compile(r"(.+?) ?[(\[]([^()\[\]]+)[)\]]")
_LEVEL = re.compile(r"(.+)[ _](?:level|lvl)", re.IGNORECASE)

_FILE_KEYS = {
    "variables": (dict[str, dict], "a table for each variable, such as [variables.lactate]"),
    "lists": (dict[str, list[str]], "lists of variable names"),
}
_ENTRY_KEYS = {
    "unit": (str, "a unit in quotes"),
    "range": (tuple[Number, Number], "[lowest, highest]"),
    "summary": (("mean", "sum"), '"mean" or "sum"'),
    "aliases": (list[str], "a list of names"),
    "loinc": (list[str], 'a list of LOINC codes, such as ["2160-0"]'),
    "counts_as": (str, "a variable's name in quotes"),
    "sum_of": (dict[str, Number], "factors by variable, such as { dopamine = 0.01 }"),
    "needs_unit": (bool, "true or false"),
    "conversions": (dict[str, Number], 'factors by unit, such as { "umol/L" = 0.0113 }'),
    "fallback_unit": (str, "a unit in quotes"),
    "usual": (tuple[Number, Number], "[lowest, highest]"),
    "median": (tuple[Number, Number], "[lowest, highest]"),
    "other_units": (list[str], "a list of units"),
    "words": (dict[str, Number], "numbers by word, such as { trace = 15 }"),
    "steady": (bool, "true or false"),
    "items": (list[int], "a list of MIMIC item ids"),
    "items_in": (dict[str, list[int]], "lists of item ids by unit, such as { F = [678] }"),
    "occurrence": (bool, "true or false"),
    "laboratory": (bool, "true or false"),
}


@dataclass(frozen=True)
class Concept:
    """What is known of one variable."""

    name: str
    unit: str | None = None
    summary: Literal["mean", "sum"] = "mean"
    low: float = -math.inf
    high: float = math.inf
    aliases: tuple[str, ...] = ()
    conversions: dict[str, float] = field(default_factory=dict)  # one of that unit is so many of `unit`
    fallback_unit: str | None = None  # of a value that is impossible in `unit`; the two cannot be confused
    usual: tuple[float, float] | None = None  # holds the values of nearly every patient, however ill
    median: tuple[float, float] | None = None  # holds the median of any ICU's patients
    other_units: tuple[str, ...] = ()  # that hospitals use, and so that numbers without a unit may be in
    words: dict[str, float] = field(default_factory=dict)  # the value of a result in words, in `unit`
    steady: bool = False  # it changes slowly, so that a value without a time is the one at admission
    definition: str = field(default="", repr=False)  # its table as JSON, for a model to carry
    items: dict[int, str | None] = field(default_factory=dict)  # MIMIC item ids, each with its true unit
    occurrence: bool = False  # any MIMIC row of its items is a 1, whatever the row's value
    laboratory: bool = False  # its result comes some time after the sample, also where it is charted
    loinc: tuple[str, ...] = ()
    counts_as: str | None = None  # the broader variable that takes its values where it is not in use itself
    sum_of: dict[str, float] = field(default_factory=dict)  # the variables that it is derived from, with factors
    needs_unit: bool = False  # a number without a unit is not known to be this variable


@dataclass(frozen=True)
class Catalogue:
    entries: tuple[Concept, ...]  # a later entry wins a name or an item from an earlier one
    lists: dict[str, tuple[str, ...]]  # named selections of variables

    @cached_property
    def items(self) -> dict[int, Concept]:
        """The variable of each MIMIC item."""
        return {item: entry for entry in self.entries for item in entry.items}

    @cached_property
    def _names(self) -> dict[str, Concept]:
        aliases = {plain_name(alias): entry for entry in self.entries for alias in entry.aliases}
        return aliases | {plain_name(entry.name): entry for entry in self.entries}

    @cached_property
    def _by_words(self) -> dict[tuple[str, ...], Concept]:
        names = {_words(name): entry for entry in self.entries for name in (*entry.aliases, entry.name)}
        return {words: entry for words, entry in names.items() if len(words) > 1}

    @cached_property
    def loinc(self) -> dict[str, Concept]:
        """The variable of each LOINC code."""
        return {code: entry for entry in self.entries for code in entry.loinc}

    def find(self, name: str) -> Concept | None:
        """The entry with this LOINC code, name or alias, whatever its case, punctuation and order of words."""
        return self.loinc.get(_as_code(name)) or self._named(name) or self._with_remark(name)

    def _named(self, name: str) -> Concept | None:
        return self._names.get(plain_name(name)) or self._by_words.get(_words(name))

    def _with_remark(self, name: str) -> Concept | None:
        """The entry of a name such as "Sodium level" or "Haemoglobin (Hb)"."""
        if parts := _LEVEL.fullmatch(name):
            entry = self._named(parts[1])
            return entry if entry and entry.laboratory else None  # a drug's level is not its dose
        if (parts := _NAME_AND_UNIT.fullmatch(name)) and (entry := self._named(parts[1])) is self._named(parts[2]):
            # "Magnesium (mg)" may be a dose.
            return None if is_unit(parts[2]) else entry
        return None

    def expand(self, names: tuple[str, ...] | list[str]) -> tuple[str, ...]:
        """The names, with each name of a list replaced by its members."""
        return tuple(dict.fromkeys(member for name in names for member in self.lists.get(name, (name,))))

    def identity(self, name: str) -> str:
        """What all the spellings of one variable have in common, in the catalogue or not."""
        entry = self.find(name)
        return plain_name(entry.name if entry else name)

    def split_unit(self, name: str) -> tuple[str, str | None]:
        """A name such as "Temp (F)" as a name and a unit, where both are known."""
        if parts := _NAME_AND_UNIT.fullmatch(name):
            entry = self.find(parts[1])
            if entry and entry.unit and self.conversion(entry.name, parts[2], entry.unit):
                return parts[1], parts[2]
        return name, None

    def conversion(self, concept: str | None, unit: str, target: str) -> Conversion | None:
        """The (scale, offset) that turns values in `unit` into `target`; None where there is none."""
        entry = self.find(concept) if concept else None
        if entry is not None:
            into, out_of = _into(entry, unit), _into(entry, target)
            if into and out_of:
                return SAME if into == out_of else chain(into, inverse(out_of))
        return convert(unit, target)


def load_catalogue(extra: Path | Catalogue | None = None, carried: Iterable[Variable] = ()) -> Catalogue:
    """The built-in catalogue, under the entries that a model's variables carry, under a user's file.

    A user's file adds variables and lists, or replaces single keys of them.
    """
    if isinstance(extra, Catalogue):
        return extra
    catalogue = _built_in()
    entries = {entry.name: entry for entry in catalogue.entries}
    for variable in carried:
        if variable.concept and variable.definition:
            entries.pop(variable.concept, None)
            entries[variable.concept] = _entry(variable.concept, json.loads(variable.definition), "The model")
            catalogue = Catalogue(tuple(entries.values()), catalogue.lists)
    return catalogue if extra is None else _with_file(catalogue, Path(extra))


@lru_cache(maxsize=1 << 14)
def plain_name(name: str) -> str:
    # "%" and "#" tell a share from a count, as in "Neut %" and "Neut #". Ca++ is not total calcium.
    return re.sub(r"[^\w%#]|_", "", key(name).replace("++", "2")) or name


@lru_cache(maxsize=1 << 14)
def _words(name: str) -> tuple[str, ...]:
    """A name's words in any order, other than a ratio's. What is measured in serum may be in plasma or whole blood."""
    return tuple(sorted(re.findall(r"[%#]|(?:[^\W_]|[/:])+", re.sub("plasma|whole blood", "serum", key(name)))))


@lru_cache(maxsize=1 << 14)
def _as_code(name: str) -> str:
    return re.sub(r"(?i)^loinc[/: ]+", "", name.strip())


@cache
def _built_in() -> Catalogue:
    return _with_file(_with_file(Catalogue((), {}), BUILT_IN), _VALUES)


def _with_file(catalogue: Catalogue, path: Path) -> Catalogue:
    content = read_toml(path)
    check_keys(content, _FILE_KEYS, str(path))
    entries = {entry.name: entry for entry in catalogue.entries}
    for name, table in content.get("variables", {}).items():
        where = f"{path}, [variables.{name}]"
        check_keys(table, _ENTRY_KEYS, where)
        earlier = json.loads(entries.pop(name).definition) if name in entries else {}
        if "unit" in earlier and table.get("unit", earlier["unit"]) != earlier["unit"]:
            raise InputError(
                f"{where}: its unit stays {earlier['unit']}, which task rules and severity "
                "scores rely on. Add yours under conversions."
            )
        entries[name] = _entry(name, earlier | table, where)
    lists = {name: tuple(names) for name, names in content.get("lists", {}).items()}
    return Catalogue(tuple(entries.values()), catalogue.lists | lists)


def _entry(name: str, table: dict[str, Any], where: str) -> Concept:
    unit = table.get("unit")
    others = table.get("items_in", {})
    low, high = table.get("range", (-math.inf, math.inf))
    items = dict.fromkeys(table.get("items", ()), unit)
    entry = Concept(
        name=name,
        unit=unit,
        summary=table.get("summary", "mean"),
        low=float(low),
        high=float(high),
        aliases=tuple(table.get("aliases", ())),
        conversions=table.get("conversions", {}),
        fallback_unit=table.get("fallback_unit"),
        usual=tuple(table.get("usual", ())) or None,
        median=tuple(table.get("median", ())) or None,
        other_units=tuple(table.get("other_units", ())),
        words={word.casefold(): value for word, value in table.get("words", {}).items()},
        steady=table.get("steady", False),
        definition=json.dumps(table),
        items=items | {item: other for other, ids in others.items() for item in ids},
        occurrence=table.get("occurrence", False),
        laboratory=table.get("laboratory", False),
        loinc=tuple(table.get("loinc", ())),
        counts_as=table.get("counts_as"),
        sum_of=table.get("sum_of", {}),
        needs_unit=table.get("needs_unit", False),
    )
    if low >= high:
        raise InputError(f"{where}: range is [{low}, {high}]. Give [lowest, highest].")
    if entry.conversions and (unit is None or min(entry.conversions.values()) <= 0):
        raise InputError(f"{where}: conversions need a unit to convert into, and factors above 0.")
    for other in (*others, *entry.other_units, *filter(None, [entry.fallback_unit])):
        if _into(entry, other) is None:
            raise InputError(f"{where}: {other} cannot be converted into {unit}. Add it to conversions.")
    return entry


def _into(entry: Concept, unit: str) -> Conversion | None:
    """From `unit` into the entry's own, directly or by way of one of its conversions."""
    if entry.unit is None:
        return None
    for bridge, factor in {entry.unit: 1.0, **entry.conversions}.items():
        if step := convert(unit, bridge):
            return chain(step, (factor, 0.0))
    return None
