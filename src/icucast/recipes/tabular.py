"""What the methods on columns share: each outcome's labelled rows, and folds within them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import OutcomeKind
from icucast.cohort.splits import class_counts, folds, independent_weights, patient_index, subsample
from icucast.recipes.features.columns import Columns, Features
from icucast.recipes.method import Fit, Predictor
from icucast.workers import parallel_map

MAX_EXAMPLES = 100_000  # past either limit, labels of the commoner class are sampled and reweighted
MAX_CELLS = 80_000_000
HOURS_A_STAY, MAX_HOURS = 10, 30_000  # of hourly labels: more of a stay's hours teach next to nothing
INNER_FOLDS = 4
ENOUGH_EVENTS = 200  # held-out patients of the rarer class; more would hardly sharpen the calibration
Learned = TypeVar("Learned")


class LabelledRows(NamedTuple):
    """The examples that are labelled for one outcome."""

    columns: Columns
    labels: np.ndarray
    weight: np.ndarray  # sampling weights, scaled so that a patient's many hours count as one patient
    kind: OutcomeKind
    example: np.ndarray  # index into the cohort's examples
    sampling: np.ndarray  # the weights before that scaling
    patient: np.ndarray  # index among the cohort's patients
    fold: np.ndarray  # of the inner folds, or -1 for rows that no inner fold holds out

    def where(self, chosen: np.ndarray) -> "LabelledRows":
        columns = Columns(*(part[chosen] for part in self.columns))
        return LabelledRows(
            columns,
            self.labels[chosen],
            self.weight[chosen],
            self.kind,
            *(part[chosen] for part in self[4:]),
        )

    @property
    def events(self) -> float:
        """Patients' worth of the rarer class; for a numeric outcome, half of all."""
        return float(self.kind.events(self.labels, self.weight))


def labelled_rows(cohort: Cohort, features: Features, seed: int) -> list[LabelledRows]:
    """The rows of each outcome."""
    stays = len(np.unique(cohort.examples.stay[cohort.examples.labelled]))
    useful = max(stays, min(HOURS_A_STAY * stays, MAX_HOURS))
    example, weight = subsample(cohort, min(useful, MAX_EXAMPLES, MAX_CELLS // features.widths[1]), seed)
    kept = cohort.subset(example)
    columns, patient, found = features.of(kept), patient_index(kept)[1], []
    for index, outcome in enumerate(cohort.outcomes):
        labels = kept.examples.labels[:, index].astype(np.float64)
        rows = LabelledRows(columns, labels, weight.astype(np.float64), outcome.kind, example, weight, patient, patient)
        known = ~np.isnan(labels)
        rows, own = rows if known.all() else rows.where(known), kept.with_outcomes([index]).subset(known)
        usual = outcome.kind.class_weights(cohort.examples.labels[:, index], cohort.examples.weight)
        tempered = independent_weights(rows.labels, rows.weight, rows.patient, outcome.kind, usual)
        counts = class_counts(own)[0]
        needed = np.ceil(INNER_FOLDS * ENOUGH_EVENTS / max(outcome.kind.events(np.array([0.0, 1.0]), counts), 1))
        fold = folds(own, INNER_FOLDS, f"inner/{seed}")
        found.append(rows._replace(weight=tempered, fold=np.where(fold < needed, fold, -1)))
    return found


def cross_fitted(
    rows: LabelledRows, learn: Callable[[LabelledRows, bool], Learned], score: Callable[[Learned, Columns], np.ndarray]
) -> tuple[Learned, np.ndarray]:
    """`learn(rows, final)` on all rows, and scores [row, ...] from fits that did not see that row's patient."""

    def fit(fold: int | None) -> Learned | np.ndarray:
        if fold is None:
            return learn(rows, True)
        return score(learn(rows.where(rows.fold != fold), False), rows.where(rows.fold == fold).columns)

    held = np.unique(rows.fold[rows.fold >= 0])
    learned, *scores = parallel_map(fit, [None, *held])
    held_out = np.full((len(rows.labels), *np.shape(scores[0])[1:]), np.nan)  # type: ignore[arg-type]
    for fold, part in zip(held, scores, strict=True):
        held_out[rows.fold == fold] = part
    return learned, held_out  # type: ignore[return-value]


def as_fit(predictor: Predictor, cohort: Cohort, outcomes: list[LabelledRows], held_out: Sequence[np.ndarray]) -> Fit:
    """The predictor, with each outcome's held-out scores put back among the cohort's examples."""
    scores, weight = np.full(cohort.examples.labels.shape, np.nan), np.zeros(len(cohort.examples))
    for index, (rows, score) in enumerate(zip(outcomes, held_out, strict=True)):
        scores[rows.example, index], weight[rows.example] = score, rows.sampling
    return Fit(predictor, scores, weight=weight)
