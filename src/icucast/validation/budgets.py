"""The rules for a study's folds: how patients are split, and which labels a budget allows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icucast.cohort.censoring import with_fewer_labels
from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import class_counts, folds, patient_index, shuffle_keys, with_budget
from icucast.errors import InputError
from icucast.validation.checks import MIN_EVENTS
from icucast.validation.folds import Fold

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

    folds: int = 1
    fold: int = 0
    seed: int = 0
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


def budgeted_fold(
    cohort: Cohort,
    split: Split,
    outcomes: Sequence[int],
    budget: str,
    accounting: Accounting,
    seed: int,
    inner: int | None = None,
) -> Fold:
    """The split's fold for these outcomes, with no training label beyond the budget, whose patients `seed` draws.

    For tuning, `inner` holds out that inner fold of the budget's patients, and the split's tested patients
    take no part.
    """
    role = split.roles(cohort)  # by all the outcomes, so that every job of a study has the same folds
    cohort = accounting.relabelled(cohort).with_outcomes(list(outcomes))
    counted = role != TEST  # the examples whose labels the budget counts
    if accounting.free_validation or (split.sizes and budget == "all"):
        counted = role == TRAINING
        marks = np.full(len(cohort.stays.id), "", object)
        marks[cohort.examples.stay[role == VALIDATION]] = "validation"
        cohort = replace(cohort, stays=replace(cohort.stays, split=marks))
    labels = cohort.examples.labels.copy()
    labels[counted] = _within_budget(cohort.subset(counted), budget, seed).examples.labels
    cohort = with_fewer_labels(cohort, labels, counted, seed)

    held_out = role == TEST
    if inner is not None:
        known = counted & cohort.examples.followed
        held_out = np.zeros_like(known)
        held_out[known] = folds(cohort.subset(known), INNER_FOLDS, f"tuning/{seed}") == inner
    fold = Fold.holding_out(cohort, held_out, unused=role == TEST)
    _require_enough_labels(cohort.subset(fold.trains & counted), budget)
    return fold


def labelled_patients(cohort: Cohort) -> int:
    return cohort.subset(cohort.examples.labelled).patient_count


def _within_budget(cohort: Cohort, budget: str, seed: int) -> Cohort:
    if budget == "all":
        return cohort
    available = labelled_patients(cohort)
    size = round(float(budget[:-1]) / 100 * available) if "%" in budget else int(budget)
    if size > available:
        raise InputError(
            f"The budget {size} is more than the {available} labelled patients that a fold trains on. "
            "Give smaller --budgets, or all."
        )
    return with_budget(cohort, size, seed)


def _require_enough_labels(cohort: Cohort, budget: str) -> None:
    for outcome, (negative, positive) in zip(cohort.outcomes, class_counts(cohort), strict=True):
        if len(outcome.kind.classes) == 1:
            enough = positive >= MIN_EVENTS
            found = f"{positive} labelled patients to train on, and needs {MIN_EVENTS}"
        else:
            enough = positive and negative
            found = f"{positive} positive and {negative} negative patients to train on"
        if not enough:
            raise InputError(
                f"With the budget {budget}, {outcome.name} has {found}. "
                "Give larger --budgets, or leave it out with --outcome."
            )
