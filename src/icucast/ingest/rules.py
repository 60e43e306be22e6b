"""One rule of a task file: what to look for, and when, and the label that follows for each stay."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError, listing
from icucast.settings import Number, check_keys

# Findings of the whole stay that are still open at any prediction time, unlike a diagnosis.
SETTLED_AT_THE_END = {"in_hospital_death", "icu_death", "length_of_stay", "survival"}
EVENT_FINDINGS = {"death", "culture", "screen"}

_NAMES = (str | list[str], "a name or a list of names")
_COMPARISONS = {"at_least": np.greater_equal, "above": np.greater, "at_most": np.less_equal, "below": np.less}
CONDITION_KEYS = {
    "variable": _NAMES,
    "finding": _NAMES,
    **dict.fromkeys(_COMPARISONS, (Number, "a number")),
    "equals": (Number | str, "a number or a text"),
    "codes": (list[str], 'a list of beginnings of codes, such as ["ICD10:I50"]'),
}
OUTCOME_KEYS = CONDITION_KEYS | {
    "within": (Number, "the hours after the prediction time"),
    "earlier": (("exclude", "ignore", "count"), '"exclude", "ignore" or "count"'),
    "ended_early": (("negative", "unknown"), '"negative" or "unknown"'),
    "unmeasured": (("negative", "unknown", "positive"), '"negative", "unknown" or "positive"'),
}


class RuleResult(NamedTuple):
    """What a rule says of each of a cohort's stays."""

    positive: np.ndarray
    onset: np.ndarray  # NaN where it is not positive, or has no time
    unknown: dict[str, np.ndarray]  # the stays that get no label, by reason
    recognition: bool  # see `Outcome.recognition`


@dataclass(frozen=True)
class Rule:
    name: str
    where: str  # its place in the task file, for messages
    variables: tuple[str, ...]
    findings: tuple[str, ...]
    tests: dict[str, Any]  # all must hold; with none, any value but 0 does
    within: float
    earlier: Literal["exclude", "ignore", "count"]
    ended_early: Literal["negative", "unknown"]
    unmeasured: Literal["negative", "unknown", "positive"]

    @classmethod
    def parse(cls, name: str, table: dict[str, Any], keys: dict[str, Any], where: str) -> "Rule":
        check_keys(table, keys, where)
        variables, findings = (_several(table.get(key, ())) for key in ("variable", "finding"))
        if bool(variables) == bool(findings):
            raise InputError(f"{where}: give either variable or finding, to say what the rule looks at.")
        if table.get("within", 1) <= 0:
            raise InputError(f"{where}: within is {table['within']}. Give hours above 0.")
        if "ended_early" in table and "within" not in table:
            raise InputError(f"{where}: ended_early has no meaning without a window. Add within.")
        tests = {key: table[key] for key in (*_COMPARISONS, "equals", "codes") if key in table}
        # That nothing was recorded says that an event did not happen, but nothing about a level.
        is_event = not tests or not EVENT_FINDINGS.isdisjoint(findings)
        return cls(
            name=name,
            where=where,
            variables=variables,
            findings=findings,
            tests=tests,
            within=table.get("within", math.inf),
            earlier=table.get("earlier", "exclude"),
            ended_early=table.get("ended_early", "negative"),
            unmeasured=table.get("unmeasured", "negative" if is_event else "unknown"),
        )

    def label(self, seen: "Observations", hours: float, end: np.ndarray) -> RuleResult:
        """The outcome of every stay at the prediction time `hours`, from exact times."""
        timeless = np.isneginf(seen.time)
        if timeless.all() and self.within < math.inf:
            raise InputError(f"{self.where}: {self.subject} has no time, so no window applies. Remove within.")
        before = ~timeless & (seen.time <= hours)
        counted = (seen.time <= hours + self.within) & (~before | (self.earlier == "count"))
        unmeasured = ~seen.stays_with(counted, len(end))
        positive = seen.stays_with(counted & seen.met, len(end))
        if self.unmeasured == "positive":
            positive |= unmeasured
        onset = np.full(len(end), np.nan)
        timed = counted & seen.met & ~timeless
        np.fmin.at(onset, seen.stay[timed], seen.time[timed])

        unknown = {}
        if self.earlier == "exclude" and not timeless.all():
            unknown[f"had happened by hour {hours:g}"] = seen.stays_with(before & seen.met, len(end))
        if self.ended_early == "unknown":
            last = hours + self.within
            unknown[f"the stay ended before hour {last:g}"] = ~positive & (end < last)
        if self.unmeasured == "unknown":
            unknown[f"no {self.subject} to judge by"] = unmeasured
        if timeless.any():
            recognition = bool(self.variables) or not SETTLED_AT_THE_END.issuperset(self.findings)
        else:
            recognition = self.earlier == "count"
        return RuleResult(positive, onset, unknown, recognition)

    def observe(self, cohort: Cohort, findings: pl.DataFrame, catalogue: Catalogue) -> "Observations":
        """The events or findings that the rule looks at. `findings` has the cohort's stay numbers."""
        if self.findings:
            rows = findings.filter(pl.col("finding").is_in(self.findings))
            known = findings["finding"].unique().sort().to_list()
        else:
            rows = _events(cohort, identities_read(self.variables, catalogue), catalogue)
            known = [variable.name for variable in cohort.variables]
        if rows.is_empty():
            raise InputError(
                f"{self.where}: no stay has any {self.subject}. The data's "
                f"{'findings' if self.findings else 'variables'} are: {listing(known) or 'none'}. "
                "Correct the rule, or choose the other outcomes with --outcome."
            )
        time = rows["time"].fill_null(-np.inf).to_numpy()
        return Observations(rows["stay"].to_numpy(), time, self._met(rows))

    @property
    def subject(self) -> str:
        return " or ".join(self.variables + self.findings)

    def _met(self, rows: pl.DataFrame) -> np.ndarray:
        value = rows["value"].to_numpy()
        met = np.ones(len(rows), bool) if self.tests else value != 0
        for key, wanted in self.tests.items():
            textual = isinstance(wanted, str | list)
            if rows["text" if textual else "value"].is_null().all():
                held = "numbers" if textual else "text"
                raise InputError(
                    f"{self.where}: {key} cannot be tested on {self.subject}, which holds "
                    f"{held}. Use a test for {held}."
                )
            if key == "codes":
                text = rows["text"].str.to_lowercase().str.replace_all(".", "", literal=True).fill_null("")
                starts = [text.str.starts_with(code.lower().replace(".", "")).to_numpy() for code in wanted]
                met &= np.any(starts, axis=0)
            elif textual:
                met &= rows["text"].str.to_lowercase().eq_missing(wanted.lower()).to_numpy()
            else:
                # Values are stored in 32 bits, perhaps converted: 100.4 F must be 38 C exactly.
                level = np.where(np.isclose(value, wanted, rtol=1e-6, atol=0), wanted, value)
                met &= _COMPARISONS.get(key, np.equal)(level, wanted)
        return met


class Observations(NamedTuple):
    stay: np.ndarray
    time: np.ndarray  # -inf for a fact about the whole stay
    met: np.ndarray  # whether it passes the rule's tests

    def stays_with(self, chosen: np.ndarray, stays: int) -> np.ndarray:
        return np.bincount(self.stay[chosen], minlength=stays) > 0


def identities_read(names: tuple[str, ...], catalogue: Catalogue) -> set[str]:
    """What a rule on these variables reads. An amount takes in its parts, as urine does the catheter's."""
    named = {catalogue.identity(name) for name in names}
    amounts = [entry for entry in catalogue.entries if entry.summary == "sum"]
    parts = [entry.name for entry in amounts if entry.counts_as and catalogue.identity(entry.counts_as) in named]
    return named | set(map(catalogue.identity, parts))


def _events(cohort: Cohort, identities: set[str], catalogue: Catalogue) -> pl.DataFrame:
    """The events of some variables, in the columns of findings."""
    events = cohort.events
    frames = []
    for index, variable in enumerate(cohort.variables):
        if catalogue.identity(variable.name) in identities:
            rows = np.flatnonzero(events.variable == index)
            stay = np.searchsorted(events.offsets, rows, side="right") - 1
            value = pl.Series(events.value[rows], dtype=pl.Float64)
            held: dict[str, Any] = (
                {"value": pl.lit(None, pl.Float64), "text": pl.Series(variable.levels)[value.cast(pl.UInt32)]}
                if variable.levels
                else {"value": value, "text": pl.lit(None, pl.String)}
            )
            frames.append(pl.DataFrame({"stay": stay, "time": events.time[rows]}).with_columns(**held))
    return pl.concat(frames) if frames else pl.DataFrame()


def _several(names: str | list[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
