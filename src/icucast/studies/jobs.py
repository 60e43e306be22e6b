"""The jobs of a study. Each is a few settings; given the cohort, it does the same work on any machine."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import class_counts, folds, patient_index, shuffle_keys, with_budget
from icucast.errors import InputError
from icucast.model import Model
from icucast.recipes.method import Method
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.reuse import carried_over
from icucast.stored import stored
from icucast.validation.checks import MIN_EVENTS
from icucast.validation.folds import Candidate, run_fold

TRAINING, VALIDATION, TEST = range(3)
INNER_FOLDS = 3  # within the training patients, for tuning


def budget_of(given: object) -> str:
    """A label budget in its one spelling: "300", "10%" or "all"."""
    text = str(given).strip().lower().replace(" ", "")
    if text == "all":
        return text
    if re.fullmatch(r"[0-9]{1,9}", text) and int(text):
        return str(int(text))
    if re.fullmatch(r"[0-9]*\.?[0-9]+%", text) and 0 < float(text[:-1]) <= 100:
        return f"{float(text[:-1]):g}%"
    raise InputError(
        f"The budget {given!r} is not understood. Give a number of labelled patients, a percentage of the "
        "training patients, or all: --budgets 100,10%,all."
    )


class Split(NamedTuple):
    """Who trains, validates and is tested: one fold of several or, where `sizes` are given, a fixed split."""

    folds: int
    fold: int
    seed: int
    sizes: tuple[int, ...] = ()  # of the three parts, in proportion
    in_order: bool = False  # of their ids, and not at random

    def roles(self, cohort: Cohort) -> np.ndarray:
        """For each example. Among folds, the one after the tested one validates."""
        if not self.sizes:
            after = (folds(cohort, self.folds, self.seed) - self.fold) % self.folds
            return np.select([after == 0, after == 1], [TEST, VALIDATION], TRAINING)
        patients, patient_of = patient_index(cohort)
        place = np.argsort(np.argsort(patients if self.in_order else shuffle_keys(patients, self.seed)))
        ends = np.round(np.cumsum(self.sizes) / sum(self.sizes) * len(patients))
        return np.searchsorted(ends, place, "right")[patient_of]


class Accounting(NamedTuple):
    """How labels are counted: our way, or a paper's."""

    name: str = "ours"
    free_validation: bool = False  # the validation patients' labels come on top of the budget
    unknown_positive: tuple[str, ...] = ()  # outcomes whose unknown labels count as positive

    @property
    def meaning(self) -> str:
        if self.free_validation:
            return "The paper's accounting: the validation patients' labels come on top of the budget."
        if self.unknown_positive:
            return f"The paper's accounting: an unknown {' or '.join(self.unknown_positive)} counts as positive."
        return "Our accounting: a budget counts every label used, and an unknown label is left out."

    def relabelled(self, cohort: Cohort) -> Cohort:
        filled = np.array([outcome.name in self.unknown_positive for outcome in cohort.outcomes])
        labels = cohort.examples.labels
        return cohort.with_labels(np.where(filled & np.isnan(labels), np.float32(1), labels))


@dataclass(frozen=True)
class PretrainingJob:
    """The label-free work for one set of training patients, which every method with these settings shares."""

    pretraining: Pretraining
    cut: Split
    seed: int

    def __call__(self, cohort: Cohort) -> Pretrained:
        return self.pretraining.run(cohort.subset(self.cut.roles(cohort) != TEST), self.seed)


@stored("tested")
@dataclass(frozen=True)
class Tested:
    """What a job keeps."""

    example: np.ndarray  # the held-out ones, as places in the cohort
    prediction: np.ndarray  # [example, outcome of the job]
    labels: int  # the patients whose labels it used, for any purpose


@dataclass(frozen=True)
class Job:
    """One model, fitted and tested. Its `repr` is all that decides its result."""

    name: str = field(repr=False)
    method: Method
    budget: str
    cut: Split
    seed: int  # draws the budget's patients, and seeds the training
    outcomes: tuple[int, ...]
    accounting: Accounting
    guide: int | None = None  # another outcome, which chooses the forecasts to pretrain on; it has its own budget
    inner: int | None = None  # for tuning: tests this inner fold of the budget's patients instead

    @property
    def repeat_seed(self) -> int:
        """The seed as the user counts them: one for a whole cross-validation."""
        return self.seed if self.cut.sizes else self.cut.seed

    @property
    def pretraining(self) -> PretrainingJob:
        settings = self.method.pretraining
        return PretrainingJob(settings, self.cut, self.seed if settings.encoders else 0)

    def __call__(self, pretrained: Pretrained, cohort: Cohort) -> Tested:
        training, testing, example = self.sides(cohort)
        if self.guide is not None:
            guiding = replace(self, outcomes=(self.guide,), inner=None).sides(cohort)[0]
            guide = Model.fit(self.name, self.method, guiding, pretrained, self.seed)
            pretrained = carried_over(guide, training)
        _, scored = run_fold(Candidate(self.name, self.method), training, testing, pretrained, self.seed)
        return Tested(example, scored.prediction, _labelled_patients(training))

    def sides(self, cohort: Cohort) -> tuple[Cohort, Cohort, np.ndarray]:
        """The training cohort, with no label beyond the budget; the tested one; and its examples' places."""
        role = self.cut.roles(cohort)
        cohort = self.accounting.relabelled(cohort).with_outcomes(list(self.outcomes))
        trains, tested = role != TEST, role == TEST
        counted = trains
        if self.accounting.free_validation or (self.cut.sizes and self.budget == "all"):
            counted, split = role == TRAINING, np.full(len(cohort.stays.id), "", object)
            split[cohort.examples.stay[role == VALIDATION]] = "validation"
            cohort = replace(cohort, stays=replace(cohort.stays, split=split))
        labels = cohort.examples.labels.copy()
        labels[counted] = self._within_budget(cohort.subset(counted)).examples.labels
        cohort = cohort.with_labels(labels)
        if self.inner is not None:
            known, tested = counted & cohort.examples.labelled, np.zeros_like(tested)
            tested[known] = folds(cohort.subset(known), INNER_FOLDS, f"tuning/{self.seed}") == self.inner
            patient = patient_index(cohort)[1]
            trains = trains & ~np.isin(patient, patient[tested])
        self._require_both_classes(cohort.subset(trains & counted))
        example = np.flatnonzero(tested & cohort.examples.labelled)
        return cohort.subset(trains), cohort.subset(example).with_outcomes([]), example

    def _within_budget(self, cohort: Cohort) -> Cohort:
        if self.budget == "all":
            return cohort
        available = _labelled_patients(cohort)
        size = round(float(self.budget[:-1]) / 100 * available) if "%" in self.budget else int(self.budget)
        if size > available:
            raise InputError(
                f"The budget {size} is more than the {available} labelled patients that a fold trains on. "
                "Give smaller --budgets, or all."
            )
        return with_budget(cohort, size, self.seed)

    def _require_both_classes(self, cohort: Cohort) -> None:
        for outcome, (negative, positive) in zip(cohort.outcomes, class_counts(cohort), strict=True):
            if not outcome.binary and positive < MIN_EVENTS:
                raise InputError(
                    f"With the budget {self.budget}, {outcome.name} has {positive} labelled patients to train on, "
                    f"and needs {MIN_EVENTS}. Give larger --budgets, or leave it out with --outcome."
                )
            if outcome.binary and not (positive and negative):
                raise InputError(
                    f"With the budget {self.budget}, {outcome.name} has {positive} positive and {negative} "
                    "negative patients to train on. Give larger --budgets, or leave it out with --outcome."
                )


def _labelled_patients(cohort: Cohort) -> int:
    return len(set(cohort.patients[cohort.examples.labelled]))
