"""One outcome's predictions beside its labels, and their metrics with intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import BINARY, OutcomeKind
from icucast.cohort.splits import patient_index
from icucast.stats import metrics
from icucast.stats.metrics import ratio
from icucast.stats.resampling import Estimate, Resampling, estimate, positive_estimate, share_estimate

MAX_RANKS = 200  # in a resample; the figure itself uses every rank


@dataclass(frozen=True)
class Scored:
    """[example] arrays. Every metric respects the weights, and every interval resamples patients."""

    labels: np.ndarray
    prediction: np.ndarray
    weight: np.ndarray
    patient: np.ndarray  # as numbers
    fold: np.ndarray
    example: np.ndarray  # its place in the cohort, or in the arrays given
    resampling: Resampling
    kind: OutcomeKind

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        prediction: np.ndarray,
        weight: np.ndarray | None = None,
        patient: np.ndarray | None = None,
        fold: np.ndarray | None = None,
        kind: OutcomeKind = BINARY,
    ) -> Self:
        """Of the examples that have both. By default each is a patient of weight 1, and all are one fold."""
        example = np.flatnonzero(~np.isnan(labels + prediction))
        weight = np.ones(len(example)) if weight is None else weight[example]
        patient = example if patient is None else patient[example]
        fold = np.zeros(len(example), np.int64) if fold is None else fold[example]
        labels, prediction, weight = (
            part.astype(np.float64) for part in (labels[example], prediction[example], weight)
        )
        return cls(labels, prediction, weight, patient, fold, example, Resampling.of(patient, fold), kind)

    @classmethod
    def of_outcome(cls, cohort: Cohort, outcome: int, prediction: np.ndarray, fold: np.ndarray | None = None) -> Self:
        """From a cohort's [example, outcome] predictions."""
        labels = cohort.examples.labels[:, outcome]
        weight = cohort.examples.weights(outcome)
        kind = cohort.outcomes[outcome].kind
        return cls.of(labels, prediction[:, outcome], weight, patient_index(cohort)[1], fold, kind)

    def instead(self, prediction: np.ndarray) -> Self:
        """The same examples and resamples with another model's predictions, given for the whole cohort."""
        return replace(self, prediction=prediction[self.example].astype(np.float64))

    def where(self, chosen: np.ndarray) -> Self:
        arrays = ("labels", "prediction", "weight", "patient", "fold", "example")
        cut = {name: getattr(self, name)[chosen] for name in arrays}
        return replace(self, resampling=self.resampling.where(chosen), **cut)

    def patients(self, chosen: np.ndarray | slice = slice(None)) -> int:
        """How many patients have an example among those chosen."""
        return int(np.count_nonzero(np.bincount(self.patient[chosen])))

    @cached_property
    def support(self) -> int:
        """The patients that the figures rest on: for a binary outcome, those of the rarer class."""
        return min(self.patients(members) for members in self.kind.by_class(self.labels))

    @property
    def headline(self) -> str:
        """The metric by which models are compared."""
        return self.kind.metrics[0]

    def metric(self, name: str) -> Estimate:
        """One of the kind's metrics, with its interval."""
        return METRICS[name].interval(self.draws[name], self.support)

    def difference(self, other: "Scored", name: str) -> Estimate:
        """This model's metric minus that of `other`, which came from `instead`."""
        return estimate(self.draws[name] - other.draws[name], self.support)

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """[draw] for each of the kind's metrics."""
        return {name: METRICS[name].draws(self) for name in self.kind.metrics}

    def mean(self, values: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        """[draw]: the weighted mean over some of the examples."""
        weight = self.weight * among
        return ratio(self.resampling.total(weight * values), self.resampling.total(weight))

    def share(self, chosen: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        """The weighted share of the examples `among` that are `chosen`."""
        among = np.ones(len(chosen), bool) if among is None else among
        return share_estimate(self.mean(chosen, among), self.patients(among))

    def calibration(self) -> tuple[Estimate, Estimate]:
        """The slope of the labels on the risks' logit, and the intercept with that slope held at 1.

        Each resample takes one Newton step from the full fit.
        """
        score = self.kind.score(self.prediction)
        ones = np.ones((len(self.labels), 1))
        found = []
        for design, offset in ((np.column_stack([score, ones]), 0.0), (ones, score)):
            line, influence = metrics.logistic_fit(design, offset, self.labels, self.weight)
            moves = self.resampling.total(self.weight * influence[:, 0])
            found.append(estimate(line[0] + moves - moves[0], self.support))
        return found[0], found[1]

    @property
    def errors(self) -> np.ndarray:
        return self.prediction - self.labels

    def _r2(self) -> np.ndarray:
        centred = self.labels - self.mean(self.labels)[0]
        variance = self.mean(centred**2) - self.mean(centred) ** 2
        return 1 - ratio(self.mean(self.errors**2), variance)

    @cached_property
    def _rankings(self) -> np.ndarray:
        """[metric, draw]: AUROC and AUPRC, averaged over the folds that hold both classes."""
        by_fold = np.full((self.fold.max(initial=0) + 1, 2, len(self.resampling.counts)), np.nan)
        for number in np.flatnonzero(np.bincount(self.fold)):
            fold = self.where(np.flatnonzero(self.fold == number))
            if fold.support and not np.isnan(fold.prediction).any():
                by_fold[number] = fold._pooled_rankings()
        return ratio(np.nansum(by_fold, axis=0), np.isfinite(by_fold).sum(axis=0))

    def _pooled_rankings(self) -> list[np.ndarray]:
        rank = metrics.ranks(self.prediction)
        exact = metrics.by_rank(self.labels, rank, self.weight)
        if len(exact[0]) > MAX_RANKS:
            mass = sum(part / part.sum() for part in exact) / 2
            rank = ((np.cumsum(mass) - mass) * (MAX_RANKS - 1)).astype(np.int64)[rank]
        drawn = [
            self.resampling.totals(self.weight * own, rank, rank.max() + 1) for own in (self.labels, 1 - self.labels)
        ]
        found = [(metric(*drawn), metric(*exact)) for metric in (metrics.concordance, metrics.average_precision)]
        return [draws - draws[0] + value for draws, value in found]


class Metric(NamedTuple):
    draws: Callable[[Scored], np.ndarray]
    interval: Callable[[np.ndarray, int], Estimate]  # from the draws and the number of patients


METRICS = {
    "auroc": Metric(lambda scored: scored._rankings[0], share_estimate),
    "auprc": Metric(lambda scored: scored._rankings[1], share_estimate),
    "brier": Metric(lambda scored: scored.mean(scored.errors**2), positive_estimate),
    "mae": Metric(lambda scored: scored.mean(np.abs(scored.errors)), positive_estimate),
    "rmse": Metric(lambda scored: np.sqrt(scored.mean(scored.errors**2)), positive_estimate),
    "r2": Metric(Scored._r2, estimate),
    "bias": Metric(lambda scored: scored.mean(scored.errors), estimate),
}
