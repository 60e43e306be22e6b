"""The jobs of a study. Each is a few settings; given the cohort, it does the same work on any machine."""

from dataclasses import dataclass, field, replace

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.model import Model
from icucast.recipes.method import Method
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.reuse import carried_over
from icucast.stored import stored
from icucast.validation.budgets import TEST, Accounting, Split, budgeted_fold, labelled_patients
from icucast.validation.folds import Candidate, Fold


@dataclass(frozen=True)
class PretrainingJob:
    """The label-free work for one set of training patients, which every method with these settings shares."""

    method: Pretraining
    split: Split
    seed: int

    def __call__(self, cohort: Cohort) -> Pretrained:
        return self.method.run(cohort.subset(self.split.roles(cohort) != TEST), self.seed)


@stored("tested")
@dataclass(frozen=True)
class Tested:
    """What a job keeps: its predictions for the held-out patients."""

    example: np.ndarray  # the held-out ones, as indices in the cohort
    prediction: np.ndarray  # [example, outcome of the job]
    labels: int  # the patients whose labels it used, for any purpose


@dataclass(frozen=True)
class Job:
    """One model, fitted and tested. Its `repr` and its method's code decide its result."""

    name: str = field(repr=False)
    method: Method
    budget: str
    split: Split
    seed: int  # draws the budget's patients, and seeds the training
    outcomes: tuple[int, ...]
    accounting: Accounting
    guide: int | None = None  # another outcome, which chooses the forecasts to pretrain on; it has its own budget
    inner: int | None = None  # for tuning: tests this inner fold of the budget's patients instead

    @property
    def repeat_seed(self) -> int:
        """The seed as the user counts them: one for a whole cross-validation."""
        return self.seed if self.split.sizes else self.split.seed

    @property
    def pretraining(self) -> PretrainingJob:
        settings = self.method.pretraining
        return PretrainingJob(settings, self.split, self.seed if settings.encoders else 0)

    def __call__(self, pretrained: Pretrained, cohort: Cohort) -> Tested:
        fold = self.fold(cohort)
        if self.guide is not None:
            guiding = replace(self, outcomes=(self.guide,), inner=None).fold(cohort)
            guide = Model.fit(self.name, self.method, guiding.training, pretrained, self.seed)
            pretrained = carried_over(guide, fold.training)
        _, scored = fold.run(Candidate(self.name, self.method), pretrained, self.seed)
        return Tested(fold.tested, scored.prediction, labelled_patients(fold.training))

    def fold(self, cohort: Cohort) -> Fold:
        return budgeted_fold(cohort, self.split, self.outcomes, self.budget, self.accounting, self.seed, self.inner)
