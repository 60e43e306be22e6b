"""Which variable a name in the data stands for, and in what unit its numbers are where they state none."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from icucast.catalogue.cells import key, spelling
from icucast.catalogue.concepts import Catalogue, Concept, plain_name
from icucast.cohort.cohort import Variable

PRESSURE_PARTS = ("systolic", "diastolic", "mean")  # "BP" with the value 120/80 becomes "BP systolic" and so on
# What a format's documentation says of numbers that state no unit.
SOURCE_UNITS = {"physionet2012": {"Gender": "male:1"}, "physionet2019": {"Gender": "male:1"}}

_PRESSURE_PART = re.compile(rf"(.+) ({'|'.join(PRESSURE_PARTS)})")
_BLOOD_PRESSURE = re.compile(
    r"(?:(?P<cuff>n|ni|noninvasive|cuff|manual)|a|i|art|arterial|invasive|aline|artline|arterialline)?"
    r"(?:bp|bloodpressure|(?<=.{3})pressure)(?:(?P<after>noninvasive|cuff|manual)|invasive|arterial)?(?:mmhg)?"
)


class Naming:
    """What names mean, by the catalogue and by the user's --unit and --rename."""

    def __init__(
        self, catalogue: Catalogue, units: Mapping[str, str] | None = None, renames: Mapping[str, str] | None = None
    ) -> None:
        self.catalogue = catalogue
        self.units = units or {}
        self.renames = renames or {}
        self._renames = {_loose(name): variable for name, variable in self.renames.items()}
        self.meaning = lru_cache(maxsize=1 << 14)(self._meaning)
        self.entry = lru_cache(maxsize=1 << 14)(self._entry)
        self.identity = lru_cache(maxsize=1 << 14)(self._identity)
        self.other_names = lru_cache(maxsize=1 << 14)(self._other_names)
        self._units_by_name = {_loose(name): unit for name, unit in self.units.items()}
        self._units_by_identity = {self.identity(name): unit for name, unit in self.units.items()}

    def renamed(self, name: str) -> str:
        return self._renames.get(_loose(name), name) if self._renames else name

    def _entry(self, name: str) -> Concept | None:
        return self.catalogue.find(self.meaning(name)[0])

    def _identity(self, name: str) -> str:
        """What all the spellings of one variable have in common."""
        entry = self.entry(name)
        return _loose(entry.name if entry else self.meaning(name)[0])

    def given_unit(self, name: str) -> str | None:
        """The unit that the user gave for this name, for another of its spellings, or for the whole of a part."""
        if not self.units:
            return None
        part = _PRESSURE_PART.fullmatch(name)
        unit = self._units_by_name.get(_loose(name)) or self._units_by_identity.get(self.identity(name))
        return unit or (self._units_by_name.get(_loose(part[1])) if part else None)

    def _other_names(self, name: str) -> list[str]:
        """The names by which an option may refer to this one: itself, its meaning, and the whole of a part."""
        part = _PRESSURE_PART.fullmatch(name)
        return list(dict.fromkeys([name, self.meaning(name)[0], *([part[1]] if part else [])]))

    def blood_pressure(self, name: str) -> str | None:
        """If the name is that of a blood pressure, how its concepts end: "_bp" or "_bp_noninvasive"."""
        name = self.renamed(name)
        entry = self.catalogue.find(name)
        if entry and entry.name.startswith("systolic_bp"):
            return entry.name.removeprefix("systolic")
        if found := _BLOOD_PRESSURE.fullmatch(plain_name(name)):
            return "_bp_noninvasive" if found["cuff"] or found["after"] else "_bp"
        return None

    def _meaning(self, name: str) -> tuple[str, str | None]:
        """The name of the variable, and any unit that was part of the name, as in "Temp (F)"."""
        name = spelling(self.renamed(name))
        if self.catalogue.find(name):
            return name, None
        if (part := _PRESSURE_PART.fullmatch(name)) and (ending := self.blood_pressure(part[1])):
            return part[2] + ending, None
        return self.catalogue.split_unit(name)


class Match(NamedTuple):
    """The variables that a name may stand for, as indices."""

    timed: int | None = None
    static: int | None = None
    unit: str | None = None  # of its numbers that state none
    exact: bool = False  # training knew it under this name
    factor: float | None = None  # where the name is the only thing that the variable is derived from, as urea is


class Matcher:
    """Finds fixed variables: under their names in training, else by concept, else by a broader or derived one."""

    def __init__(self, variables: Sequence[Variable], naming: Naming) -> None:
        self.naming = naming
        self.match = lru_cache(maxsize=1 << 14)(self._match)
        self._exact: dict[tuple[str, bool], int] = {}
        self._by_identity: dict[tuple[str, bool], int] = {}
        self._broader: dict[str, int] = {}
        self._derived: dict[str, tuple[int, float]] = {}  # by its only part, a variable and that part's factor
        self._units = {key(name): unit for item in variables for name, unit in item.spellings}
        self._left_out = {(key(name), static) for item in variables for name, static in item.left_out}
        as_trained = Naming(naming.catalogue)
        for place, item in enumerate(variables):
            for name in (item.name, *dict(item.spellings)):
                self._exact.setdefault((key(name), item.static), place)
            identity = _loose(item.concept) if item.concept else as_trained.identity(item.name)
            self._by_identity.setdefault((identity, item.static), place)
            pools = item.definition or item.optional  # a run of format 1 learned from no pooled values
            if item.concept and pools and not item.static:
                self._broader[item.concept] = place
                if (entry := naming.catalogue.find(item.concept)) and len(entry.sum_of) == 1:
                    self._derived |= {part: (place, factor) for part, factor in entry.sum_of.items()}

    def is_left_out(self, name: str, static: bool) -> bool:
        """Whether training had such rows too, and did not use them."""
        return (key(name), static) in self._left_out

    def _match(self, name: str) -> Match:
        naming = self.naming
        own = key(naming.renamed(name))
        entry = naming.entry(name)
        identity = naming.identity(name)
        timed = self._exact.get((own, False), self._by_identity.get((identity, False)))
        static = self._exact.get((own, True), self._by_identity.get((identity, True)))
        if timed is None and static is None and entry and entry.counts_as:
            timed = self._broader.get(entry.counts_as)
        factor = None
        if timed is None and static is None and entry and entry.name in self._derived:
            timed, factor = self._derived[entry.name]
        if timed is None and static is None:
            return Match()
        exact = (own, False) in self._exact or (own, True) in self._exact
        implied = self._units.get(key(name)) if exact else naming.meaning(name)[1]
        return Match(timed, static, naming.given_unit(name) or implied, exact, factor)


def with_left_out(
    variables: Sequence[Variable], names: Iterable[tuple[str, bool]], naming: Naming
) -> tuple[Variable, ...]:
    """The variables, each of which remembers the unused (name, static) pairs that would otherwise be read into it."""
    matcher = Matcher(variables, naming)
    left_out = [set(variable.left_out) for variable in variables]
    for name, static in names:
        for place in matcher.match(name)[:2]:
            if place is not None:
                left_out[place].add((name, static))
    return tuple(replace(item, left_out=tuple(sorted(own))) for item, own in zip(variables, left_out, strict=True))


def _loose(name: str) -> str:
    """A name in which spaces and underscores are alike. Other punctuation may tell codes apart."""
    return key(name).replace("_", " ")
