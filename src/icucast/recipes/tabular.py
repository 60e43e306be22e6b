"""What the methods on columns share: each outcome's labelled rows, and folds within them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import OutcomeKind
from icucast.cohort.splits import class_counts, folds, independent_weights, patient_index, subsample
from icucast.recipes.builtin.scorer import Scorer
from icucast.recipes.features.columns import Columns, Features
from icucast.recipes.method import Fit, Predictor
from icucast.workers import parallel_map

MAX_EXAMPLES = 100_000  # past either limit, labels of the commoner class are sampled and reweighted
MAX_CELLS = 80_000_000
HOURS_A_STAY = 10  # of hourly labels; more of a stay's hours teach next to nothing
MAX_HOURS = 30_000
INNER_FOLDS = 4
ENOUGH_EVENTS = 200  # held-out patients of the rarer class; more would hardly sharpen the calibration
Learned = TypeVar("Learned")


class LabelledRows(NamedTuple):
    """The examples that are labelled for one outcome."""

    columns: Columns
    labels: np.ndarray
    weight: np.ndarray  # sampling and censoring weights, scaled so that a patient's many hours count as one patient
    kind: OutcomeKind
    example: np.ndarray  # index into the cohort's examples
    sampling: np.ndarray  # the sampling weights alone, unscaled
    patient: np.ndarray  # index among the cohort's patients
    fold: np.ndarray  # of the inner folds, or -1 for rows that no inner fold holds out

    def where(self, chosen: np.ndarray) -> "LabelledRows":
        arrays = {name: value[chosen] for name, value in self._asdict().items() if isinstance(value, np.ndarray)}
        return self._replace(columns=Columns(*(part[chosen] for part in self.columns)), **arrays)

    @property
    def events(self) -> float:
        """Patients' worth of the rarer class; for a numeric outcome, half of all."""
        return self.kind.events(self.labels, self.weight)


def labelled_rows(cohort: Cohort, features: Features, seed: int, scorer: Scorer | None = None) -> list[LabelledRows]:
    """The rows of each outcome. With a `scorer`, their columns include its scores."""
    stays = cohort.subset(cohort.examples.labelled).stay_count
    useful = max(stays, min(HOURS_A_STAY * stays, MAX_HOURS))
    example, sampling = subsample(cohort, min(useful, MAX_EXAMPLES, MAX_CELLS // features.widths[1]), seed)
    kept = cohort.subset(example)
    columns = features.of(kept)
    if scorer is not None:
        columns = columns._replace(builtin=scorer.standardised(scorer.of(kept)))
    patient = patient_index(kept)[1]

    def rows_of(index: int) -> LabelledRows:
        kind = cohort.outcomes[index].kind
        known = ~np.isnan(kept.examples.labels[:, index])
        labels = kept.examples.labels[known, index].astype(np.float64)
        class_weights = kind.class_weights(cohort.examples.labels[:, index], cohort.examples.weights(index))
        weight = kept.examples.weights(index, sampling)[known]
        return LabelledRows(
            columns=columns if known.all() else Columns(*(part[known] for part in columns)),
            labels=labels,
            weight=independent_weights(labels, weight, patient[known], kind, class_weights),
            kind=kind,
            example=example[known],
            sampling=sampling[known],
            patient=patient[known],
            fold=_inner_folds(kept.with_outcomes([index]).subset(known), seed),
        )

    return [rows_of(index) for index in range(len(cohort.outcomes))]


def _inner_folds(cohort: Cohort, seed: int) -> np.ndarray:
    """Each example's fold in a cohort of one outcome, or -1 past the folds that hold `ENOUGH_EVENTS`."""
    events = cohort.outcomes[0].kind.events(np.array([0.0, 1.0]), class_counts(cohort)[0])
    needed = np.ceil(INNER_FOLDS * ENOUGH_EVENTS / max(events, 1))
    fold = folds(cohort, INNER_FOLDS, f"inner/{seed}")
    return np.where(fold < needed, fold, -1)


def cross_fitted(
    rows: LabelledRows, learn: Callable[[LabelledRows, bool], Learned], score: Callable[[Learned, Columns], np.ndarray]
) -> tuple[Learned, np.ndarray]:
    """The result of `learn(rows, final)` on all rows, and each row's score from a fit without its patient."""

    def fit(fold: int | None) -> Any:
        if fold is None:
            return learn(rows, True)
        return score(learn(rows.where(rows.fold != fold), False), rows.where(rows.fold == fold).columns)

    held = np.unique(rows.fold[rows.fold >= 0])
    learned, *scores = parallel_map(fit, [None, *held])
    held_out = np.full((len(rows.labels), *np.shape(scores[0])[1:]), np.nan)
    for fold, part in zip(held, scores, strict=True):
        held_out[rows.fold == fold] = part
    return learned, held_out


def as_fit(predictor: Predictor, cohort: Cohort, outcomes: list[LabelledRows], held_out: Sequence[np.ndarray]) -> Fit:
    """The predictor, with each outcome's held-out scores put back among the cohort's examples."""
    scores = np.full(cohort.examples.labels.shape, np.nan)
    weight = np.zeros(len(cohort.examples))
    for index, (rows, score) in enumerate(zip(outcomes, held_out, strict=True)):
        scores[rows.example, index] = score
        weight[rows.example] = rows.sampling
    return Fit(predictor, scores, weight=weight)
