"""What the methods on columns share: each outcome's labelled rows, and folds within them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import class_counts, class_weights, folds, independent_weights, patient_index, thinning
from icucast.recipes.features import Columns, Features
from icucast.recipes.method import Fit, Predictor
from icucast.workers import each

MOST_EXAMPLES = 100_000  # past either limit, labels of the commoner class are sampled and reweighted
MOST_CELLS = 80_000_000
HOURS_A_STAY, MOST_HOURS = 10, 30_000  # of hourly labels: more of a stay's hours teach next to nothing
INNER_FOLDS = 4
ENOUGH_EVENTS = 200  # held-out patients of the rarer class; more would hardly sharpen the calibration
Learned = TypeVar("Learned")


class Rows(NamedTuple):
    """The examples that are labelled for one outcome."""

    columns: Columns
    labels: np.ndarray
    weight: np.ndarray  # sampling weights, scaled so that a patient's many hours count as one patient
    binary: bool
    example: np.ndarray  # index into the cohort's examples
    sampling: np.ndarray  # the weights before that scaling
    patient: np.ndarray  # index among the cohort's patients
    fold: np.ndarray  # of the inner folds, or -1 for rows that no inner fold holds out

    def where(self, chosen: np.ndarray) -> "Rows":
        columns = Columns(*(part[chosen] for part in self.columns))
        return Rows(
            columns,
            self.labels[chosen],
            self.weight[chosen],
            self.binary,
            *(part[chosen] for part in self[4:]),
        )

    @property
    def events(self) -> float:
        """Patients' worth of the rarer class; for a numeric outcome, half of all."""
        return float(
            min(self.weight @ self.labels, self.weight @ (1 - self.labels)) if self.binary else self.weight.sum() / 2
        )


def labelled_rows(cohort: Cohort, features: Features, seed: int) -> list[Rows]:
    """The rows of each outcome."""
    stays = len(np.unique(cohort.examples.stay[cohort.examples.labelled]))
    useful = max(stays, min(HOURS_A_STAY * stays, MOST_HOURS))
    example, weight = thinning(cohort, min(useful, MOST_EXAMPLES, MOST_CELLS // features.widths[1]), seed)
    kept = cohort.subset(example)
    columns, patient, found = features.of(kept), patient_index(kept)[1], []
    for index, outcome in enumerate(cohort.outcomes):
        labels = kept.examples.labels[:, index].astype(np.float64)
        rows = Rows(columns, labels, weight.astype(np.float64), outcome.binary, example, weight, patient, patient)
        known = ~np.isnan(labels)
        rows, own = rows if known.all() else rows.where(known), kept.with_outcomes([index]).subset(known)
        usual = class_weights(cohort.examples.labels[:, index], cohort.examples.weight, outcome.binary)
        balanced = rows.weight / np.where(rows.labels == 1, usual[1], usual[0])
        tempered = independent_weights(rows.labels, balanced, rows.patient, outcome.binary)
        counts = class_counts(own)[0]
        needed = np.ceil(INNER_FOLDS * ENOUGH_EVENTS / max(counts.min() if outcome.binary else counts[1] / 2, 1))
        fold = folds(own, INNER_FOLDS, f"inner/{seed}")
        found.append(rows._replace(weight=tempered, fold=np.where(fold < needed, fold, -1)))
    return found


def cross_fitted(
    rows: Rows, learn: Callable[[Rows, bool], Learned], score: Callable[[Learned, Columns], np.ndarray]
) -> tuple[Learned, np.ndarray]:
    """`learn(rows, final)` on all rows, and scores [row, ...] from fits that did not see that row's patient."""

    def fit(fold: int | None) -> Learned | np.ndarray:
        if fold is None:
            return learn(rows, True)
        return score(learn(rows.where(rows.fold != fold), False), rows.where(rows.fold == fold).columns)

    held = np.unique(rows.fold[rows.fold >= 0])
    learned, *scores = each(fit, [None, *held])
    held_out = np.full((len(rows.labels), *np.shape(scores[0])[1:]), np.nan)  # type: ignore[arg-type]
    for fold, part in zip(held, scores, strict=True):
        held_out[rows.fold == fold] = part
    return learned, held_out  # type: ignore[return-value]


def as_fit(predictor: Predictor, cohort: Cohort, outcomes: list[Rows], held_out: Sequence[np.ndarray]) -> Fit:
    """The predictor, with each outcome's held-out scores put back among the cohort's examples."""
    scores, weight = np.full(cohort.examples.labels.shape, np.nan), np.zeros(len(cohort.examples))
    for index, (rows, score) in enumerate(zip(outcomes, held_out, strict=True)):
        scores[rows.example, index], weight[rows.example] = score, rows.sampling
    return Fit(predictor, scores, weight=weight)
