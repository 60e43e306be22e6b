"""One rule of a task file: a condition and a window, and the label that follows for each example."""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError, listing
from icucast.ingest.conditions import CONDITION_KEYS, Condition, Evidence, Observations
from icucast.settings import Number

# Findings of the whole stay that are still open at any prediction time, unlike a diagnosis.
SETTLED_AT_THE_END = {"in_hospital_death", "icu_death", "length_of_stay", "survival"}
EVENT_FINDINGS = {"death", "culture", "screen"}

OUTCOME_KEYS = CONDITION_KEYS | {
    "within": (Number, "the hours after the prediction time"),
    "earlier": (("exclude", "ignore", "count"), '"exclude", "ignore" or "count"'),
    "ended_early": (("negative", "unknown"), '"negative" or "unknown"'),
    "unmeasured": (("negative", "unknown", "positive"), '"negative", "unknown" or "positive"'),
}


class RuleResult(NamedTuple):
    """What a rule says of each of a cohort's examples."""

    positive: np.ndarray
    onset: np.ndarray  # NaN where it is not positive, or has no time
    unknown: dict[str, np.ndarray]  # the examples that get no label, by reason
    recognition: bool  # see `Outcome.recognition`
    rule: str  # see `Outcome.rule`


@dataclass(frozen=True)
class Rule:
    name: str
    condition: Condition
    within: float
    earlier: Literal["exclude", "ignore", "count"]
    ended_early: Literal["negative", "unknown"]
    unmeasured: Literal["negative", "unknown", "positive"]
    definition: str  # its condition, as JSON
    family: str = ""  # the rule of which --within made this one horizon

    @classmethod
    def parse(cls, name: str, table: dict[str, Any], keys: dict[str, Any], where: str) -> Self:
        condition = Condition.parse(table, keys, where)
        if table.get("within", 1) <= 0:
            raise InputError(f"{where}: within is {table['within']}. Give hours above 0.")
        if "ended_early" in table and "within" not in table:
            raise InputError(f"{where}: ended_early has no meaning without a window. Add within.")
        # That nothing was recorded says that an event did not happen, but nothing about a level.
        is_event = not (condition.tests or condition.parts) or not EVENT_FINDINGS.isdisjoint(condition.findings)
        return cls(
            name=name,
            condition=condition,
            within=table.get("within", math.inf),
            earlier=table.get("earlier", "exclude"),
            ended_early=table.get("ended_early", "negative"),
            unmeasured=table.get("unmeasured", "negative" if is_event else "unknown"),
            definition=json.dumps({key: table[key] for key in table if key in CONDITION_KEYS}),
        )

    @property
    def where(self) -> str:
        return self.condition.where

    def observe(self, evidence: Evidence) -> Observations:
        if absent := self.condition.absent(evidence):
            if self.condition.findings:
                known = f"findings are: {listing(sorted(evidence.findings)) or 'none'}"
            else:
                known = f"variables are: {listing(item.name for item in evidence.cohort.variables) or 'none'}"
            raise InputError(
                f"{self.where}: no stay has any {listing(dict.fromkeys(absent))}. The data's {known}. "
                "Correct the rule, or choose the other outcomes with --outcome."
            )
        self.condition.check(evidence)
        return self.condition.observe(evidence)

    def label(self, seen: Observations, cohort: Cohort) -> RuleResult:
        """The outcome of every example, from exact times. Its window starts at its own prediction time."""
        condition = self.condition
        stay = cohort.examples.stay
        time = cohort.examples.time
        timeless = np.isneginf(seen.time)
        has_times = not len(timeless) or not timeless.all()
        if not has_times and self.within < math.inf:
            raise InputError(
                f"{self.where}: {condition.subject} has no time, so no window applies. Remove within, or choose the "
                "other outcomes with --outcome."
            )
        opens = -np.inf if self.earlier == "count" else time
        closes = time + self.within
        met = seen.where(seen.met)
        onset = met.first(stay, opens, closes)
        positive = ~np.isnan(onset) | np.isin(stay, seen.stay[timeless & seen.met])
        unmeasured = np.isnan(seen.first(stay, opens, closes)) & ~np.isin(stay, seen.stay[timeless])
        if self.unmeasured == "positive":
            positive |= unmeasured

        unknown = {}
        ends_risk = self.earlier == "exclude" and has_times
        if ends_risk:
            unknown[f"had happened by {moment(cohort.hours)}"] = ~np.isnan(met.first(stay, -np.inf, time))
        if condition.needs and self.within < math.inf:
            unknown[f"the records stop at hour {cohort.horizon:g}"] = closes > cohort.horizon
        if self.ended_early == "unknown":
            reason = f"the stay ended before {moment(cohort.hours, self.within)}"
            unknown[reason] = ~positive & (cohort.stays.end[stay] < closes)
        if self.unmeasured == "unknown":
            unknown[f"no {condition.subject} to judge by"] = unmeasured
        if timeless.any():
            recognition = not condition.findings or not SETTLED_AT_THE_END.issuperset(condition.findings)
        else:
            recognition = self.earlier == "count"
        carried = self.definition if ends_risk and condition.needs else ""
        return RuleResult(positive, onset, unknown, recognition, carried)


def moment(hours: float | None, later: float = 0) -> str:
    """In words, a prediction time or the end of its window. `hours` is None where every step is one."""
    if hours is None:
        return "the window's end" if later else "the prediction time"
    return f"hour {hours + later:g}"
