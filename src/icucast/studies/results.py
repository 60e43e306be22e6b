"""From held-out predictions to the rows of results.csv, and to tables with intervals."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import patient_index
from icucast.stats.metrics import ratio
from icucast.stats.resampling import Estimate, estimate
from icucast.stats.scored import METRICS, Scored
from icucast.studies.jobs import Job, Tested
from icucast.studies.plan import AVERAGE, Plan, ResultTable

REPORTED = ("auroc", "auprc", "brier", "mae", "rmse", "r2")
COLUMNS = ("method", "budget", "fold", "outcome", *REPORTED, "seed", "labels", "tested", "accounting", "tuned")
TABLE_COLUMNS = (
    *("table", "accounting", "outcome", "budget", "labels", "method", "metric", "value", "low", "high"),
    *("reference", "difference", "difference_low", "difference_high", "paper"),
)
Draws = dict[int, np.ndarray]  # by repeat: a figure, and its value in each resample of the patients


class StudyResults:
    """Every job's metrics under one resampling of the patients, so that any two are paired."""

    def __init__(self, plan: Plan, cohort: Cohort, tested: dict[Job, Tested], tuned: dict[Job, str]) -> None:
        self.plan = plan
        self.rows: list[dict[str, Any]] = []
        self._draws: dict[tuple[str, ...], Draws] = defaultdict(dict)
        self._labels: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._support: dict[tuple[str, str], int] = {}
        held = np.full(len(cohort.examples), -1)
        for job, result in tested.items():
            held[result.example] = job.split.fold
        blank = np.zeros(len(held))
        everyone = Scored.of(blank, blank, cohort.examples.weight, patient_index(cohort)[1], held)
        everyone = replace(everyone, fold=np.zeros_like(held))
        labels = {one: one.relabelled(cohort).examples.labels.astype(np.float64) for one in plan.accountings}
        for job, result in tested.items():
            own = everyone.where(result.example)
            for index, prediction in zip(job.outcomes, result.prediction.T, strict=True):
                outcome = cohort.outcomes[index]
                truth = labels[job.accounting][:, index]
                if (job.accounting.name, outcome.name) not in self._support:
                    among = replace(everyone, labels=truth, kind=outcome.kind).where((held >= 0) & ~np.isnan(truth))
                    self._support[job.accounting.name, outcome.name] = among.support
                scored = replace(own, labels=truth[result.example], prediction=prediction, kind=outcome.kind)
                scored = replace(scored, weight=cohort.examples.weights(index)[result.example].astype(np.float64))
                self._add(job, outcome.name, scored.where(~np.isnan(scored.labels)), result.labels, tuned[job])

    def _add(self, job: Job, outcome: str, scored: Scored, labels: int, tuned: str) -> None:
        cell = (job.accounting.name, job.name, job.budget, outcome)
        draws = scored.draws
        figures = {name: draws[name] for name in REPORTED if name in draws and np.isfinite(draws[name][0])}
        for name, figure in figures.items():
            self._draws[*cell, name][job.seed] = figure
        self._labels[cell].append(labels)
        row = {"method": job.name, "budget": job.budget, "fold": job.split.fold, "outcome": outcome}
        row |= {name: round(float(figures[name][0]), 6) if name in figures else None for name in REPORTED}
        row |= {"seed": job.repeat_seed, "labels": labels, "tested": scored.patients()}
        self.rows.append(row | {"accounting": job.accounting.name, "tuned": tuned})

    def tables(self) -> list[dict[str, Any]]:
        return [self._table(table, one.name) for table in self.plan.tables for one in self.plan.accountings]

    def _table(self, table: ResultTable, accounting: str) -> dict[str, Any]:
        outcomes = [column for column in table.columns if column != AVERAGE]
        columns = {column: outcomes if column == AVERAGE else [column] for column in table.columns}

        def draws(name: str, budget: str, column: str) -> Draws:
            parts = [self._draws[accounting, name, budget, one, table.metric] for one in columns[column]]
            return {seed: np.mean([part[seed] for part in parts], axis=0) for seed in _common(parts)}

        cells = []
        for place, budget in enumerate(table.budgets):
            for name, row in table.rows.items():
                for column, among in columns.items():
                    own = draws(name, budget, column)
                    if not own or column not in row:
                        continue
                    support = min(self._support[accounting, one] for one in among)
                    rivals = {one: draws(one, budget, column) for one in table.rows if column in table.rows[one]}
                    rivals[table.reference] = draws(table.reference, budget, column)
                    differences = _differences(own, {one: rivals[one] for one in rivals if one != name}, support)
                    cell = {
                        "method": name,
                        "budget": budget,
                        "outcome": column,
                        "repeats": len(own),
                        "labels": round(np.mean(self._labels[accounting, name, budget, among[0]])),
                        **METRICS[table.metric].interval(*over_repeats(list(own.values()), support)),
                        "difference": differences.get(table.reference),
                        "differences": differences,
                        "paper": row[column][place] if row[column] else None,
                    }
                    cells.append(cell)
        about = {"title": table.title, "metric": table.metric, "accounting": accounting}
        return about | {"reference": table.reference, "outcomes": list(columns), "cells": cells}


def table_rows(tables: list[dict[str, Any]]) -> Iterator[list[Any]]:
    """The rows of tables.csv: one for each cell, under `TABLE_COLUMNS`."""
    for table in tables:
        for cell in sorted(table["cells"], key=lambda cell: table["outcomes"].index(cell["outcome"])):
            gap = cell["difference"] or {}
            row = table | cell | {"table": table["title"], "difference": gap.get("value")}
            row |= {"difference_low": gap.get("low"), "difference_high": gap.get("high")}
            values = [row[name] for name in TABLE_COLUMNS]
            yield [round(value, 4) if isinstance(value, float) else value for value in values]


def over_repeats(repeats: list[np.ndarray], patients: int) -> tuple[np.ndarray, int]:
    """Draws of the mean over folds and seeds, and the sample size that its interval should assume.

    Resampling shows the luck of the tested patients. Whatever the repeats differ by beyond that is the luck
    of the labels and of the training, and widens the draws.
    """
    figures = np.array([draws[0] for draws in repeats])
    deviations = np.array(repeats)[:, 1:] - figures[:, None]
    known = np.isfinite(deviations)
    mean_deviation = ratio(np.nansum(deviations, axis=0), known.sum(axis=0))
    usable = mean_deviation[np.isfinite(mean_deviation)]
    count = len(repeats)
    if count > 1 and len(usable) and (test_variance := usable.var()) > 0:
        explained = np.nansum((deviations - mean_deviation) ** 2) / max((known.sum(axis=0) - 1).clip(0).sum(), 1)
        training_variance = max(figures.var(ddof=1) - explained, 0) / count
        mean_deviation = mean_deviation * np.sqrt(1 + training_variance / test_variance)
        denominator = test_variance**2 / max(patients - 1, 1) + training_variance**2 / (count - 1)
        patients = 1 + max(round((test_variance + training_variance) ** 2 / denominator), 1)  # Satterthwaite
    return figures.mean() + np.append(0, mean_deviation), patients


def _differences(own: Draws, rivals: dict[str, Draws], patients: int) -> dict[str, Estimate]:
    """From each rival, over the repeats that both finished."""
    gaps = {name: [own[seed] - other[seed] for seed in _common([own, other])] for name, other in rivals.items()}
    return {name: estimate(*over_repeats(repeats, patients)) for name, repeats in gaps.items() if repeats}


def _common(parts: list[Draws]) -> list[int]:
    return sorted(set.intersection(*map(set, parts))) if parts else []
