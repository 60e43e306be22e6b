"""Task files: outcomes from rules, with the prediction time, cohort and inputs that go with them."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.concepts import Catalogue
from icucast.cohort.cohort import Cohort, Outcome
from icucast.errors import InputError, listing
from icucast.ingest.conditions import CONDITION_KEYS, Entries, Evidence, Observations
from icucast.ingest.horizons import check_count, horizon, keep_labels
from icucast.ingest.rules import OUTCOME_KEYS, Rule, moment
from icucast.settings import Number, check_keys, read_toml
from icucast.sources.options import SPANS

TASK_SETS = Path(__file__).with_name("task_sets")

_RULE_TABLES = {"require": CONDITION_KEYS, "outcomes": OUTCOME_KEYS}
_FILE_KEYS = {
    "extends": (str, "the name of a task set, or a file"),
    "hours": (Number, "the prediction time in hours"),
    "min_age": (Number, "an age in years"),
    "span": (SPANS, '"icu" or "hospital"'),
    "variables": (list[str], "a list of variable names"),
    "drop": (list[str], "a list of variable names"),
    "require": (dict[str, dict], "a table for each rule, such as [require.adult]"),
    "outcomes": (dict[str, dict], "a table for each outcome, such as [outcomes.shock]"),
}


@dataclass(frozen=True)
class TaskSet:
    hours: float | None  # the prediction time
    min_age: float | None  # in place of a MIMIC reader's own
    span: str | None  # the same
    variables: tuple[str, ...] | None  # the inputs to keep; may name the catalogue's lists
    drop: tuple[str, ...]  # the inputs to leave out
    requirements: tuple[Rule, ...]  # a stay that fails one leaves the cohort
    outcomes: tuple[Rule, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        """The variables that the rules read, whether or not they are inputs."""
        return tuple(name for rule in self.requirements + self.outcomes for name in rule.condition.needs)

    @property
    def reach(self) -> float:
        """How many hours past the prediction time the rules read variables."""
        return max((rule.within for rule in self.outcomes if rule.condition.needs), default=0.0)

    @property
    def has_windows(self) -> bool:
        return any(rule.within < math.inf for rule in self.outcomes)

    def within(self, horizons: tuple[float, ...]) -> Self:
        """The set with these windows in place of each rule's own; as it is where there are none."""
        rules = tuple(
            replace(rule, name=horizon(Outcome(rule.name), hours).name, within=hours, family=rule.name)
            for rule in self.outcomes
            for hours in horizons
        )
        check_count(len(rules))
        return replace(self, outcomes=rules or self.outcomes)

    def only(self, outcomes: tuple[str, ...]) -> Self:
        """The set with only the named outcomes, in that order; with all of them where none is named."""
        rules = {rule.name: rule for rule in self.outcomes}
        if unknown := [name for name in outcomes if name not in rules]:
            raise InputError(f"The tasks have no outcome {listing(unknown)}. Choose from {listing(rules)}.")
        return replace(self, outcomes=tuple(rules[name] for name in outcomes or rules))


def task_set_names() -> list[str]:
    return sorted(path.stem for path in TASK_SETS.glob("*.toml"))


def load_tasks(file_or_name: str | Path) -> TaskSet:
    """A task file, or the shipped set of that name."""
    path = _locate(file_or_name, Path())
    content = _read(path, ())
    rules = {
        table: tuple(
            Rule.parse(name, rule, keys, f"{file_or_name}, [{table}.{name}]") for name, rule in content[table].items()
        )
        for table, keys in _RULE_TABLES.items()
    }
    if not 0 < len(rules["outcomes"]) <= limits.OUTCOMES:
        raise InputError(
            f"{path} has {len(rules['outcomes'])} outcomes. Give 1 to {limits.OUTCOMES} "
            "tables such as [outcomes.shock]."
        )
    if not 0 < content.get("hours", 1) < math.inf:
        raise InputError(f"{path}: hours is {content['hours']}. Give the prediction time as hours above 0.")
    return TaskSet(
        hours=float(content["hours"]) if "hours" in content else None,
        min_age=content.get("min_age"),
        span=content.get("span"),
        variables=tuple(content["variables"]) if "variables" in content else None,
        drop=tuple(content["drop"]),
        requirements=rules["require"],
        outcomes=rules["outcomes"],
    )


def apply_tasks(
    tasks: TaskSet, cohort: Cohort, findings: pl.DataFrame, stay_rows: np.ndarray, catalogue: Catalogue
) -> Cohort:
    """Label a cohort that has the examples of each eligible stay, and still has every variable and hour.

    `stay_rows` gives the cohort's stay for each stay number in `findings`, or -1. The audit's flow gains
    the requirements. A stay without one outcome's label stays in the cohort, so each outcome has a table.
    """
    findings = findings.with_columns(stay=stay_rows[findings["stay"].to_numpy()]).filter(pl.col("stay") >= 0)
    evidence = Evidence(cohort, _by_name(findings), catalogue)
    for rule in tasks.requirements:
        seen = rule.observe(evidence)
        since = np.full(len(cohort.stays.id), np.inf)
        np.minimum.at(since, seen.stay[seen.met], seen.time[seen.met])
        met = since[cohort.examples.stay] <= cohort.examples.time
        if not met.any():
            raise InputError(f"{rule.where}: no stay meets this requirement. Loosen or remove it.")
        cohort = cohort.subset(met)
        cohort.audit.flow.append((f"meets the requirement {rule.name}", cohort.stay_count))

    labels, onsets = np.full((2, len(cohort.examples), len(tasks.outcomes)), np.nan, np.float32)
    outcomes = []
    observed: dict[str, Observations] = {}  # once for all the horizons of a rule
    for column, rule in enumerate(tasks.outcomes):
        if rule.where not in observed:
            observed[rule.where] = rule.observe(evidence)
        found = rule.label(observed[rule.where], cohort)
        known, last_reason = keep_labels(rule.name, np.ones(len(labels), bool), found.unknown, cohort.audit)
        if last_reason:
            raise InputError(f'{rule.where}: no stay keeps a label after "{last_reason}". Loosen that rule.')
        labels[known, column] = found.positive[known]
        onsets[known, column] = found.onset[known]
        within = rule.within if rule.family else None
        outcomes.append(
            Outcome(rule.name, recognition=found.recognition, family=rule.family, within=within, rule=found.rule)
        )
        cohort.audit.notes.extend(_assumptions(rule, cohort.hours))
    cohort.audit.notes[:] = dict.fromkeys(cohort.audit.notes)
    examples = replace(cohort.examples, labels=labels, onset=onsets)
    return replace(cohort, outcomes=tuple(outcomes), examples=examples)


def _by_name(findings: pl.DataFrame) -> dict[str, Entries]:
    findings = findings.with_columns(pl.col("time").fill_null(-np.inf))
    return {
        str(name): Entries(*(own[column].to_numpy() for column in Entries._fields))
        for (name,), own in findings.group_by("finding")
    }


def _assumptions(rule: Rule, hours: float | None) -> list[str]:
    cases = {}
    if rule.ended_early == "negative" and rule.within < math.inf:
        cases[f"ends before {moment(hours, rule.within)} without it"] = "negative"
    if rule.unmeasured != "unknown" and (rule.condition.tests or rule.condition.parts):
        cases[f"has no {rule.condition.subject} to judge by"] = rule.unmeasured
    return [f"For {rule.name}, a stay that {case} counts as {label}." for case, label in cases.items()]


def _locate(file_or_name: str | Path, folder: Path) -> Path:
    if file_or_name in task_set_names():
        return TASK_SETS / f"{file_or_name}.toml"
    if not (folder / file_or_name).is_file():
        raise InputError(
            f"{folder / file_or_name} is neither a task file nor a task set. "
            f"The sets are {listing(task_set_names(), most=20)}."
        )
    return folder / file_or_name


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    """A file's content laid over that of the file it extends, key by key."""
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself, directly or through another file. Remove one extends.")
    content = read_toml(path)
    check_keys(content, _FILE_KEYS, str(path))
    base: dict[str, Any] = {table: {} for table in _RULE_TABLES}
    if "extends" in content:
        base = _read(_locate(content["extends"], path.parent), (*extended_by, path.resolve()))
    # Dropped inputs add up: what leaks an outcome in the base still does so here.
    merged = base | content | {"drop": [*base.get("drop", ()), *content.get("drop", ())]}
    for table in _RULE_TABLES:
        own = content.get(table, {})
        merged[table] = base[table] | {name: base[table].get(name, {}) | rule for name, rule in own.items()}
    return merged
