"""A study's plan: the tables that it fills, and from them its jobs."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError, listing
from icucast.studies.jobs import Job
from icucast.validation.budgets import INNER_FOLDS, Accounting, Split
from icucast.validation.folds import Candidate

MAX_JOBS = 200_000
AVERAGE = "(average)"


class ResultTable(NamedTuple):
    title: str
    metric: str
    budgets: tuple[str, ...]
    rows: dict[str, dict[str, list[str]]]  # candidate -> outcome -> a paper's figure for each budget, or none
    reference: str  # the candidate that the others' paired differences are taken from

    @property
    def columns(self) -> list[str]:
        """Outcomes, and perhaps `AVERAGE`, their mean."""
        return list(dict.fromkeys(outcome for row in self.rows.values() for outcome in row))

    def at(self, budgets: tuple[str, ...]) -> "ResultTable":
        """The table at other budgets. It keeps the paper's figures for those that the paper has."""

        def moved(figures: list[str]) -> list[str]:
            return [dict(zip(self.budgets, figures, strict=False)).get(budget, "") for budget in budgets]

        rows = {name: {column: moved(row[column]) for column in row} for name, row in self.rows.items()}
        return self._replace(budgets=budgets, rows=rows)


@dataclass(frozen=True)
class Plan:
    title: str
    candidates: dict[str, Candidate]
    tables: tuple[ResultTable, ...]
    repeats: tuple[tuple[Split, int], ...]  # each with its jobs' seed
    accountings: tuple[Accounting, ...] = (Accounting(),)
    apart: bool = False  # each outcome gets a model of its own
    trials: int = 0  # of tuning, for each job
    notes: tuple[str, ...] = ()

    def described(self) -> list[str]:
        """The notes, and what the options that all studies share mean for this one."""
        notes = list(self.notes)
        if len(self.repeats) == 1:
            notes.append("With one seed, the intervals cannot show the luck of the training.")
        if self.trials:
            notes.append(f"Every model was tuned in {self.trials} trials, by {INNER_FOLDS} folds of its own labels.")
        return notes + [accounting.meaning for accounting in self.accountings]

    def jobs(self, cohort: Cohort) -> list[Job]:
        """The jobs, each once, however many tables show it."""
        names = [outcome.name for outcome in cohort.outcomes]
        cells: dict[tuple[Any, ...], None] = {}  # a set that keeps its order
        for table in self.tables:
            for (name, row), budget in product(table.rows.items(), table.budgets):
                models = [[outcome] for outcome in row] if self.apart else [names]
                for outcomes in models:
                    cells[name, budget, tuple(map(names.index, outcomes))] = None
        count = len(cells) * len(self.accountings) * len(self.repeats)
        if count * max(self.trials, 1) > MAX_JOBS:
            raise InputError(
                f"{count} models with {self.trials} trials each are past the limit of {MAX_JOBS:,} in one "
                "study. Use fewer methods, budgets, folds, seeds or trials."
            )
        jobs = []
        for (name, budget, outcomes), accounting, (split, seed) in product(cells, self.accountings, self.repeats):
            candidate = self.candidates[name]
            guide = names.index(candidate.guide) if candidate.guide else None
            jobs.append(Job(name, candidate.method, budget, split, seed, outcomes, accounting, guide))
        return jobs


def fold_repeats(folds: int, seeds: range) -> tuple[tuple[Split, int], ...]:
    """A cross-validation for each seed. Each fold draws its own labels, so no one lucky draw decides."""
    return tuple((Split(folds, fold, seed), (seed * folds + fold) % 2**31) for seed in seeds for fold in range(folds))


def with_settings(candidates: dict[str, Candidate], settings: dict[str, Any]) -> dict[str, Candidate]:
    """A setting changes every candidate that has it; one written `method:setting` changes that one."""
    changed = {}
    used = set()
    for name, candidate in candidates.items():
        spellings = {prefix + key: key for prefix in ("", f"{name}:") for key in candidate.method.settings()}
        own = {key: settings[spelling] for spelling, key in spellings.items() if spelling in settings}
        changed[name] = candidate._replace(method=candidate.method.changed(own), fixed=(*candidate.fixed, *own))
        used |= set(spellings)
    if unknown := [key for key in settings if key not in used]:
        raise InputError(f"None of these methods has the setting {listing(unknown)}. `icucast methods` lists them.")
    return changed


def listed(given: Any) -> list[str]:
    """A list of names, from one value, several, or text with commas."""
    several = [given] if isinstance(given, str | int | float) else given
    return [part.strip() for item in several for part in str(item).split(",") if part.strip()]
