"""The papers' studies, read from the data files in `named/`."""

import re
import tomllib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import shuffle_keys
from icucast.errors import InputError, listing
from icucast.recipes.registry import configured
from icucast.settings import between, check
from icucast.studies.plan import ResultTable, fold_repeats
from icucast.validation.budgets import Accounting, Split
from icucast.validation.folds import Candidate

FILES = Path(__file__).with_name("named")


def study_names() -> list[str]:
    return sorted(path.stem for path in FILES.glob("*.toml"))


class NamedStudy:
    """One study.

    A file may start from another with `extends`, under the words that `renames` gives and without the outcomes in
    `left_out`. Its own tables and candidates are added to the other's. `settings` go to every method that has them.
    """

    def __init__(self, name: str) -> None:
        if name not in study_names():
            raise InputError(f"There is no study {name!r}. Choose from {listing(study_names())}.")
        content = tomllib.loads((FILES / f"{name}.toml").read_text(encoding="utf-8"))
        if "extends" in content:
            content = _extended(content)
        self.name = name
        self.content = content

    def tables(self, chosen: Sequence[str]) -> list[ResultTable]:
        shown = self.content.get("shown", list(self.content["tables"]))
        if unknown := [name for name in chosen if name not in shown]:
            raise InputError(f"{self.name} has no table {listing(unknown)}. Choose from {listing(shown)}.")
        tables = [self.content["tables"][name] for name in dict.fromkeys(chosen or shown)]
        return [ResultTable(**table | {"budgets": tuple(table["budgets"])}) for table in tables]

    def candidate(self, name: str, as_published: bool) -> Candidate:
        """With the paper's settings, or with icucast's defaults."""
        own = self.content.get("candidates", {}).get(name, {})
        method = own.get("method", name)
        known = configured(method).settings()
        settings = {key: value for key, value in self.content.get("settings", {}).items() if key in known}
        settings |= own.get("settings", {})
        preset = "paper" if as_published and "paper" in configured(method).presets else None
        published = own.get("paper_settings", {}) if as_published else {}
        return Candidate(name, configured(method, preset, published | settings), own.get("guide"), tuple(settings))

    def accountings(self, chosen: str | None) -> tuple[Accounting, ...]:
        rules = self.content.get("paper_accounting", {})
        paper = Accounting("paper", rules.get("free_validation", False), tuple(rules.get("unknown_positive", ())))
        choices: dict[str, tuple[Accounting, ...]] = {"ours": (Accounting(),)}
        if rules:
            choices |= {"paper": (paper,), "both": (paper, Accounting())}
        chosen = chosen or self.content.get("accounting", "ours")
        if chosen not in choices:
            raise InputError(f"--accounting is {chosen!r}. For {self.name}, choose from {listing(choices)}.")
        return choices[chosen]

    def repeats(self, folds: int | None, seeds: int | None) -> tuple[tuple[tuple[Split, int], ...], list[str]]:
        """The splits and seeds, and a note for each count that is not the study's own."""
        own = {"folds": self.content.get("folds"), "seeds": self.content.get("seeds", 1)}
        if folds is not None and not own["folds"]:
            raise InputError(f"{self.name} has one fixed split, so --folds does not apply. Use --seeds.")
        if folds is not None:
            check("--folds", folds, between(3, 100))
        if seeds is not None:
            check("--seeds", seeds, between(1, 100))
        notes = [
            f"{'Reduced' if count < own[what] else 'Changed'}: {count} in place of {own[what]} {what}."
            for what, count in (("folds", folds), ("seeds", seeds))
            if count and count != own[what]
        ]
        if own["folds"]:
            return fold_repeats(folds or own["folds"], range(seeds or own["seeds"])), notes
        split = Split(sizes=tuple(self.content["split"]), in_order=self.content.get("in_order", False))
        return tuple((split, seed) for seed in range(seeds or own["seeds"])), notes

    def fitted_to(self, cohort: Cohort, outcomes: Sequence[str]) -> Cohort:
        """The paper's cohort. A prepared cohort must have been made by the study's rules."""
        names = [outcome.name for outcome in cohort.outcomes]
        inputs = {variable.name.casefold() for variable in cohort.variables}
        faults = [f"it lacks the outcome {name}" for name in dict.fromkeys(outcomes) if name not in names]
        faults += [
            f"it has {name} as an input" for name in self.content.get("never_inputs", ()) if name.casefold() in inputs
        ]
        if (cohort.examples.time != self.content["hours"]).any():
            faults.append(f"its prediction time is not hour {self.content['hours']}")
        if faults:
            options = " ".join(f"--{option} {value}" for option, value in self.content["reading"].items())
            raise InputError(
                f"This cohort does not suit {self.name}: {listing(faults)}. "
                f"Give the raw data, or prepare it with {options}."
            )
        rows = [row for table in self.content["tables"].values() for row in table["rows"].values()]
        cohort = cohort.with_outcomes([at for at, name in enumerate(names) if any(name in row for row in rows)])
        if split := self.content.get("source_split"):
            in_split = cohort.stays.split[cohort.examples.stay] == split
            if in_split.any() and not in_split.all():
                cohort = cohort.subset(in_split).after(f"in the split {split}")
        return _best_recorded(cohort, self.content.get("best_recorded", len(cohort.examples)))


def _extended(content: dict[str, Any]) -> dict[str, Any]:
    text = (FILES / f"{content['extends']}.toml").read_text(encoding="utf-8")
    renames = content["renames"]
    words = rf"(?<!\w)({'|'.join(map(re.escape, renames))})(?!\w)"
    base = tomllib.loads(re.sub(words, lambda word: renames[word[0]], text))
    for table, outcome in product(base["tables"].values(), content.get("left_out", ())):
        for row in table["rows"].values():
            row.pop(outcome, None)
    return base | content | {part: base[part] | content.get(part, {}) for part in ("tables", "candidates")}


def _best_recorded(cohort: Cohort, most: int) -> Cohort:
    """TP-AMTL keeps stays with "sufficient amount of features". We keep as many, by number of events."""
    if len(cohort.examples) <= most:
        return cohort
    seen = np.append(0, np.cumsum(cohort.events.time <= cohort.examples.time[0]))
    events = np.diff(seen[cohort.events.offsets])
    stays = cohort.examples.stay
    kept = np.lexsort((shuffle_keys(cohort.stays.id[stays], 0), -events[stays]))[:most]
    return cohort.subset(np.sort(kept)).after(f"among the {most:,} with the most events")


def within_steps(candidate: Candidate, most: int) -> Candidate:
    """No stage of training takes more than `most` steps."""
    stages = ("steps", "pretraining.steps") if candidate.method.pretraining.encoders else ("steps",)
    fewer = {name: min(value, most) for name, value in candidate.method.settings().items() if name in stages}
    return candidate._replace(method=candidate.method.changed(fewer))
