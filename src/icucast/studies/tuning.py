"""Tuning with Optuna. Each job searches on its own, among the labelled patients of its own budget."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.stats.metrics import auroc
from icucast.studies.executors import Failure
from icucast.studies.jobs import Job, Tested
from icucast.studies.plan import Plan
from icucast.studies.running import Runner
from icucast.validation.budgets import INNER_FOLDS

try:
    import optuna
except ImportError:
    raise InputError("--trials needs Optuna. In icucast's checkout: pip install '.[tune]'") from None


class _Search:
    """The first trial is the method as given, so tuning must beat it to change it."""

    def __init__(self, job: Job, fixed: Sequence[str]) -> None:
        given = job.method.settings()
        unused = () if job.method.pretraining.encoders else ("pretraining.rate", "pretraining.width")
        self.ranges = {
            name: tuple(dict.fromkeys((given[name], *choices)))
            for name, choices in job.method.tuning_ranges.items()
            if name in given and name not in (*fixed, *unused)
        }
        sampler = optuna.samplers.TPESampler(seed=job.seed, n_startup_trials=5)
        self.job = job
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.study.enqueue_trial({name: given[name] for name in self.ranges})
        self.best: tuple[float, dict[str, Any]] = (-np.inf, {})

    def ask(self) -> list[Job]:
        self.trial = self.study.ask()
        settings = {name: self.trial.suggest_categorical(name, choices) for name, choices in self.ranges.items()}
        method = self.job.method.changed(settings)
        return [replace(self.job, method=method, inner=inner) for inner in range(INNER_FOLDS)]

    def tell(self, results: list[Any], cohort: Cohort) -> None:
        scores = []
        if not any(isinstance(result, Failure) for result in results):
            scores = [score for result in results for score in _scores(self.job, result, cohort) if np.isfinite(score)]
        if not scores:
            self.study.tell(self.trial, state=optuna.trial.TrialState.FAIL)
            return
        score = float(np.mean(scores))
        self.study.tell(self.trial, score)
        if score > self.best[0]:
            self.best = (score, self.trial.params)


def tuned(plan: Plan, jobs: Sequence[Job], cohort: Cohort, run: Runner) -> dict[Job, dict[str, Any] | Failure]:
    """Each job's best settings. The searches are seeded and their trials stored, so a resumed one replays."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    searches = {job: _Search(job, plan.candidates[job.name].fixed) for job in jobs}
    broken: dict[Job, Failure] = {}
    for trial in range(plan.trials):
        asked = {job: search.ask() for job, search in searches.items() if job not in broken}
        results = run([inner for own in asked.values() for inner in own], f"trial {trial + 1} of {plan.trials}")
        for job, own in asked.items():
            found = [results[inner] for inner in own]
            searches[job].tell(found, cohort)
            # A trial that diverges is a bad trial. One that was lost must not change which settings win.
            if lost := [result for result in found if isinstance(result, Failure) and not result.certain]:
                broken[job] = lost[0]
    return {job: broken.get(job, search.best[1]) for job, search in searches.items()}


def _scores(job: Job, tested: Tested, cohort: Cohort) -> list[float]:
    """For each outcome, the AUROC; for a numeric one, the share of its variance explained."""
    fold = job.fold(cohort)  # so that the censoring weights too come from the budget's patients alone
    examples = fold.training.examples[np.flatnonzero(fold.trains).searchsorted(tested.example)]
    scores = []
    for index, prediction in enumerate(tested.prediction.T):
        known = ~np.isnan(examples.labels[:, index])
        labels = examples.labels[known, index]
        weight = examples.weights(index)[known]
        if "auroc" in fold.training.outcomes[index].kind.metrics:
            scores.append(auroc(labels, prediction[known], weight))
        elif len(labels) and labels.var():
            scores.append(1 - float(np.average((prediction[known] - labels) ** 2, weights=weight) / labels.var()))
    return scores
