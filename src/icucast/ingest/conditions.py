"""What a rule looks for: tests on values, on their change or rate, and combinations of these over time.

Whether a condition is met at a time depends on nothing later, so an onset is when it could first be known.
It needs no table library, since a live stay is judged by it too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError, listing
from icucast.settings import Number, check_keys, matches

DEFAULT_HOLDS = 12.0  # hours
DECIMALS = 5  # of a change or a rate: stored in 32 bits, 1.2 is not quite 0.3 above 0.9

_NAMES = (str | list[str], "a name or a list of names")
_HOURS = (lambda hours: matches(hours, float) and 0 < hours < np.inf, "hours above 0")
_PARTS = (list[dict], 'a list of conditions, such as [{ variable = "lactate", at_least = 2 }]')
_COMPARISONS = {"at_least": np.greater_equal, "above": np.greater, "at_most": np.less_equal, "below": np.less}
_TESTS = (*_COMPARISONS, "equals", "codes")
CONDITION_KEYS = {
    "variable": _NAMES,
    "finding": _NAMES,
    "any": _PARTS,
    "all": _PARTS,
    **dict.fromkeys(_COMPARISONS, (Number, "a number")),
    "equals": (Number | str, "a number or a text"),
    "codes": (list[str], 'a list of beginnings of codes, such as ["ICD10:I50"]'),
    "measure": (("rise", "ratio", "rate"), '"rise", "ratio" or "rate"'),
    "over": _HOURS,
    "per": (str, 'a variable, such as "weight"'),
    "holds": _HOURS,
    "sustained": (lambda hours: matches(hours, float) and 0 <= hours < np.inf, "hours, or 0 for one reading"),
}


class Observations(NamedTuple):
    """The moments at which a condition can be judged, sorted by stay and time."""

    stay: np.ndarray
    time: np.ndarray  # -inf for a fact about the whole stay
    met: np.ndarray

    def where(self, chosen: np.ndarray) -> "Observations":
        return Observations(*(column[chosen] for column in self))

    def after(self, stay: np.ndarray, time: Any) -> np.ndarray:
        """For each stay and time, the place of the first observation after it, which may be a later stay's."""
        return np.searchsorted(_moments(self.stay, self.time), _moments(stay, time), "right")

    def first(self, stay: np.ndarray, after: Any, until: Any) -> np.ndarray:
        """For each stay, the time of its first observation in a window that holds its end; NaN if there is none."""
        place = self.after(stay, after)
        return np.where(place < self.after(stay, until), np.append(self.time, np.nan)[place], np.nan)


class Entries(NamedTuple):
    """Events or findings. Each has a number or a text."""

    stay: np.ndarray
    time: np.ndarray  # -inf for a fact about the whole stay
    value: np.ndarray  # NaN where there is none
    text: np.ndarray  # dtype object; None where there is none

    def where(self, chosen: np.ndarray) -> "Entries":
        return Entries(*(column[chosen] for column in self))


_NO_ENTRIES = Entries(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0, object))


@dataclass(frozen=True)
class Evidence:
    """What conditions may read."""

    cohort: Cohort
    findings: Mapping[str, Entries]  # by name, with the cohort's stay numbers
    catalogue: Catalogue

    def entries(self, variables: tuple[str, ...], findings: tuple[str, ...] = ()) -> Entries:
        """Some variables' events, or some findings, in order of stay and time."""
        parts = [self.findings.get(name, _NO_ENTRIES) for name in findings]
        identities = identities_read(variables, self.catalogue)
        parts += [self._events(place) for place, identity in enumerate(self._identities) if identity in identities]
        entries = Entries(*map(np.concatenate, zip(_NO_ENTRIES, *parts, strict=True)))
        return entries.where(np.lexsort((entries.value, entries.time, entries.stay)))

    @cached_property
    def _identities(self) -> list[str]:
        return [self.catalogue.identity(variable.name) for variable in self.cohort.variables]

    def _events(self, place: int) -> Entries:
        events = self.cohort.events
        rows = np.flatnonzero(events.variable == place)
        stay = np.searchsorted(events.offsets, rows, side="right") - 1
        value = events.value[rows].astype(np.float64)
        if levels := self.cohort.variables[place].levels:
            return Entries(stay, events.time[rows], value * np.nan, np.array(levels, object)[value.astype(int)])
        return Entries(stay, events.time[rows], value, np.full(len(rows), None))


@dataclass(frozen=True)
class Condition:
    where: str  # its place in the task file, for messages
    variables: tuple[str, ...]
    findings: tuple[str, ...]
    tests: dict[str, Any]  # all must hold; with none, any value but 0 does
    parts: tuple[Self, ...]  # in place of the three above
    needs_all: bool  # of the parts
    measure: str | None  # what is tested in place of the value
    over: float  # the hours that the measure looks back
    per: str | None  # the variable by whose first value it is divided
    holds: float  # the hours for which an observation stands, unless another follows
    sustained: float  # the hours for which it must have been met without a break

    @classmethod
    def parse(cls, table: dict[str, Any], keys: dict[str, Any], where: str) -> Self:
        check_keys(table, keys, where)
        if sum(bool(table.get(key)) for key in ("variable", "finding", "any", "all")) != 1:
            raise InputError(f"{where}: give either variable or finding, or else any or all, to say what to look at.")
        if ("measure" in table) != ("over" in table):
            raise InputError(f"{where}: measure and over go together. Give both, or neither.")
        parts = table.get("any") or table.get("all", ())
        if parts and (stray := [key for key in (*_TESTS, "measure", "per") if key in table]):
            raise InputError(f"{where}: {listing(stray)} cannot apply to a list of conditions. Move it into them.")
        return cls(
            where=where,
            variables=_several(table.get("variable", ())),
            findings=_several(table.get("finding", ())),
            tests={key: table[key] for key in _TESTS if key in table},
            parts=tuple(cls.parse(part, CONDITION_KEYS, where) for part in parts),
            needs_all="all" in table,
            measure=table.get("measure"),
            over=table.get("over", 0),
            per=table.get("per"),
            holds=table.get("holds", DEFAULT_HOLDS),
            sustained=table.get("sustained", 0),
        )

    @property
    def needs(self) -> tuple[str, ...]:
        """The variables that it reads."""
        return (*self.variables, *_several(self.per or ()), *(name for part in self.parts for name in part.needs))

    @property
    def subject(self) -> str:
        return " or ".join(dict.fromkeys((*self.variables, *self.findings, *(part.subject for part in self.parts))))

    def absent(self, evidence: Evidence) -> list[str]:
        """What no stay has, and without which the condition cannot be judged."""
        if self.parts:
            absent = [part.absent(evidence) for part in self.parts]
            return [name for names in absent for name in names] if self.needs_all or all(absent) else []
        if not len(evidence.entries(self.variables, self.findings).stay):
            return [self.subject]
        return [self.per] if self.per and not len(evidence.entries((self.per,)).stay) else []

    def check(self, evidence: Evidence) -> None:
        """Refuse what the data cannot mean, and note in the audit the parts for which it has nothing."""
        for part in self.parts:
            if absent := part.absent(evidence):
                evidence.cohort.audit.notes.append(f"{self.where} is judged without {absent[0]}, which no stay has.")
            else:
                part.check(evidence)
        if not self.parts:
            self._check_tests(evidence.entries(self.variables, self.findings))
        if self.sustained and np.isinf(self._momentary(evidence).time).any():
            raise InputError(f"{self.where}: {self.subject} has no time, so it cannot last. Remove sustained.")

    def observe(self, evidence: Evidence) -> Observations:
        seen = self._momentary(evidence)
        return self._lasting(seen) if self.sustained else seen

    def _check_tests(self, entries: Entries) -> None:
        has_numbers = not np.isnan(entries.value).all()
        if self.measure and (np.isinf(entries.time).all() or not has_numbers):
            raise InputError(f"{self.where}: {self.subject} is no series of numbers, so it has no {self.measure}.")
        for key, wanted in self.tests.items():
            textual = isinstance(wanted, str | list)
            if not (any(entries.text) if textual else has_numbers):
                held = "numbers" if textual else "text"
                raise InputError(
                    f"{self.where}: {key} cannot be tested on {self.subject}, which holds "
                    f"{held}. Use a test for {held}."
                )

    def _momentary(self, evidence: Evidence) -> Observations:
        return self._combined(evidence) if self.parts else self._tested(evidence)

    def _tested(self, evidence: Evidence) -> Observations:
        entries = evidence.entries(self.variables, self.findings)
        if self.measure:
            entries = entries._replace(value=self._measured(entries))
        if self.per:
            divisors = evidence.entries((self.per,))
            divisors = divisors.where(divisors.value > 0)
            stays, first = np.unique(divisors.stay, return_index=True)
            divisor, since = np.full((2, len(evidence.cohort.stays.id)), np.nan)
            divisor[stays] = divisors.value[first]
            since[stays] = divisors.time[first]
            entries = entries.where(entries.time >= since[entries.stay])
            entries = entries._replace(value=entries.value / divisor[entries.stay])
        if self.measure or self.per:
            entries = entries._replace(value=entries.value.round(DECIMALS)).where(np.isfinite(entries.value))
        return Observations(entries.stay, entries.time, self._met(entries))

    def _measured(self, entries: Entries) -> np.ndarray:
        """Each value's rise or ratio over the lowest of the hours before, or the hourly rate up to it; else NaN."""
        stay, time, value, _ = entries
        moments = _moments(stay, time)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.measure == "rate":
                # An amount has gathered since the one before it, so the span starts at an earlier entry.
                start = moments.searchsorted(_moments(stay, time - self.over + 1e-9), "right") - 1
                total = np.nancumsum(value)
                span = time - time[start]
                usable = (start >= 0) & (stay[start] == stay) & (span <= self.over + self.holds)
                amount = total[moments.searchsorted(moments, "right") - 1] - total[start]
                return np.where(usable, amount / span, np.nan)
            start = moments.searchsorted(_moments(stay, time - self.over - 1e-9))
            stop = moments.searchsorted(moments)
            lowest = np.fmin.reduceat(value, np.column_stack([start, stop]).ravel())[::2]
            baseline = np.where(start < stop, lowest, value)  # a first value is its own baseline
            return value - baseline if self.measure == "rise" else value / baseline

    def _met(self, entries: Entries) -> np.ndarray:
        value = entries.value
        met = np.ones(len(value), bool) if self.tests else value != 0
        for key, wanted in self.tests.items():
            if key == "codes":
                starts = tuple(map(_plain_code, wanted))
                met &= np.array([_plain_code(text or "").startswith(starts) for text in entries.text], bool)
            elif isinstance(wanted, str):
                met &= np.array([text is not None and text.lower() == wanted.lower() for text in entries.text], bool)
            else:
                # Values are stored in 32 bits, perhaps converted: 100.4 F must be 38 C exactly.
                level = np.where(np.isclose(value, wanted, rtol=1e-6, atol=0), wanted, value)
                met &= _COMPARISONS.get(key, np.equal)(level, wanted)
        return met

    def _combined(self, evidence: Evidence) -> Observations:
        """The parts' states at every moment at which one of them is observed."""
        observed = [(part, _by_moment(part.observe(evidence))) for part in self.parts]
        moments = np.unique(np.concatenate([_moments(seen.stay, seen.time) for _, seen in observed]))
        stay = moments.real.astype(np.int64)
        time = moments.imag
        known = np.zeros((len(observed), len(moments)), bool)
        met = known.copy()
        for index, (part, seen) in enumerate(observed):
            if len(seen.stay):
                latest = seen.where(seen.after(stay, time) - 1)
                recent = (latest.time <= time) & ((time <= latest.time + part.holds) | np.isneginf(latest.time))
                known[index] = (latest.stay == stay) & recent
                met[index] = known[index] & latest.met
        if not self.needs_all:
            return Observations(stay, time, np.logical_or.reduce(met))
        settled = np.logical_and.reduce(known) | np.logical_or.reduce(known & ~met)
        return Observations(stay, time, np.logical_and.reduce(met)).where(settled)

    def _lasting(self, seen: Observations) -> Observations:
        """Met only where an unbroken run of observations has been for `sustained` hours."""
        stay, time, met = _by_moment(seen)
        continues = (np.diff(stay, prepend=-1) == 0) & (np.diff(time, prepend=0) <= self.holds) & np.roll(met, 1)
        start = np.maximum.accumulate(np.where(continues, 0, np.arange(len(stay))))
        return Observations(stay, time, met & (time - time[start] >= self.sustained - 1e-9))


def identities_read(names: tuple[str, ...], catalogue: Catalogue) -> set[str]:
    """What a rule on these variables reads. An amount takes in its parts, as urine does the catheter's."""
    named = {catalogue.identity(name) for name in names}
    amounts = [entry for entry in catalogue.entries if entry.summary == "sum"]
    parts = [entry.name for entry in amounts if entry.counts_as and catalogue.identity(entry.counts_as) in named]
    return named | set(map(catalogue.identity, parts))


def _by_moment(seen: Observations) -> Observations:
    """One observation for each stay and time, which is met if any of them is."""
    first = np.unique(_moments(seen.stay, seen.time), return_index=True)[1]
    return seen.where(first)._replace(met=np.logical_or.reduceat(seen.met, first))


def _moments(stay: np.ndarray, time: Any) -> np.ndarray:
    """Stays and times as complex numbers, which NumPy sorts and searches by the one and then the other."""
    moments = stay.astype(np.complex128)
    moments.imag = time
    return moments


def _plain_code(code: str) -> str:
    return code.lower().replace(".", "")


def _several(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
