"""The one fold runner: train on some patients, score the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import patient_index, with_budget
from icucast.model import Model
from icucast.progress import progress
from icucast.recipes.method import Method, Predictions
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.workers import parallel_map


class Candidate(NamedTuple):
    """A method, and how many patients' labels it may use."""

    name: str
    method: Method
    budget: int | None = None


def run_fold(
    candidate: Candidate, training: Cohort, testing: Cohort, pretrained: Pretrained, seed: int
) -> tuple[Model, Predictions]:
    """Fit on `training`, within the contender's budget, and score `testing`."""
    if candidate.budget is not None:
        training = with_budget(training, candidate.budget, seed)
    model = Model.fit(candidate.name, candidate.method, training, pretrained, seed)
    return model, model.score(testing)


@dataclass(frozen=True)
class Validated:
    """One contender's cross-validation."""

    predictions: Predictions  # for each example, from the fold that held it out; NaN where none did
    models: tuple[Model, ...]  # by fold


class Folds:
    """A cohort cut into folds, which remembers its pretrainings so that contenders share them.

    Where each stay has one prediction time, one pretraining on all stays up to that time serves every fold.
    Otherwise a stay's later hours would reveal its earlier ones' outcomes, so each fold gets its own.
    """

    def __init__(
        self,
        cohort: Cohort,
        fold: np.ndarray,
        seed: int,
        pretrain: Callable[[Pretraining, Cohort, int], Pretrained] = Pretraining.run,
    ) -> None:
        """`fold` gives each example's fold; those at -1 are never held out."""
        self.cohort, self.fold, self.seed, self._pretrain = cohort, fold, seed, pretrain
        self.count = int(fold.max(initial=-1)) + 1
        self.shares_pretraining = len(cohort.latest().examples) == len(cohort.examples)
        self._pretrained: dict[tuple[Pretraining, int | None], Pretrained] = {}
        self._locks: dict[tuple[Pretraining, int | None], Lock] = {}
        self._patient = patient_index(cohort)[1]

    def training(self, fold: int | None) -> Cohort:
        """Everyone but the fold's patients; everyone, for the final model's fold `None`."""
        if fold is None:
            return self.cohort
        return self.cohort.subset(~np.isin(self._patient, self._patient[self.fold == fold]))

    def pretrained(self, pretraining: Pretraining, fold: int | None) -> Pretrained:
        fold = None if self.shares_pretraining else fold
        with self._locks.setdefault((pretraining, fold), Lock()):
            if (pretraining, fold) not in self._pretrained:
                self._pretrained[pretraining, fold] = self._pretrain(pretraining, self.training(fold), self.seed)
        return self._pretrained[pretraining, fold]

    def run(self, candidates: Sequence[Candidate], final: bool = False) -> tuple[list[Validated], Model | None]:
        """Cross-validate each contender and, if `final`, fit the first on all labels as well."""
        if self.shares_pretraining or not self.count:
            for candidate in candidates:  # here a pretraining has every core
                self.pretrained(candidate.method.pretraining, None)
        predictions = [Predictions.empty(len(self.fold), len(self.cohort.outcomes)) for _ in candidates]
        jobs: list[tuple[int, int | None]] = [(0, None)] * final
        jobs += [(index, fold) for index in range(len(candidates)) for fold in range(self.count)]

        def fit(job: tuple[int, int | None]) -> Model:
            index, fold = job
            held = np.flatnonzero((self.fold == fold) & self.cohort.examples.labelled)
            pretrained = self.pretrained(candidates[index].method.pretraining, fold)
            model, scored = run_fold(
                candidates[index], self.training(fold), self.cohort.subset(held), pretrained, self.seed
            )
            predictions[index].put(held, scored)
            advance()
            return model

        with progress("fitting", len(jobs)) as advance:
            models = dict(zip(jobs, parallel_map(fit, jobs) if len(jobs) > 1 else map(fit, jobs), strict=True))
        by_fold = [tuple(models[index, fold] for fold in range(self.count)) for index in range(len(candidates))]
        return list(map(Validated, predictions, by_fold)), models.get((0, None))
