"""The classical baselines, on summaries of each variable and the static facts."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.recipes.attribution import Contributions
from icucast.recipes.features.columns import Columns
from icucast.recipes.method import Estimates, Fit, Method, Predictor, TuningRanges
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import setting
from icucast.recipes.state_cache import StateCache
from icucast.recipes.tabular import LabelledRows, as_fit, cross_fitted, labelled_rows
from icucast.stats.readout import Prior, Readout, fit_readout
from icucast.stats.trees import Trees, fit_trees
from icucast.stored import stored


@stored("classical-predictor")
@dataclass(frozen=True)
class ClassicalPredictor(Predictor):
    learned: tuple[Readout | Trees, ...]  # for each outcome

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        columns = pretrained.features.columns(hourly, memory)
        return Estimates.certain(np.stack([_score(one, columns) for one in self.learned], axis=1))

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        features = pretrained.features
        columns = features.columns(hourly)
        parts = []
        for learned in self.learned:
            *by_column, baseline = _column_contributions(learned, columns)
            by_term = np.bincount(features.owner[: len(by_column)], by_column, len(features.terms))
            parts.append(np.append(by_term, baseline))
        return Contributions.exact(np.stack(parts), features, hourly)


def _column_contributions(learned: Readout | Trees, columns: Columns) -> np.ndarray:
    if isinstance(learned, Trees):
        return learned.contributions(columns.table)[0]
    return np.append(columns.standard[0] * learned.weight, learned.intercept)


def _score(learned: Readout | Trees, columns: Columns) -> np.ndarray:
    return learned.score(columns.table if isinstance(learned, Trees) else columns.standard)


@dataclass(frozen=True)
class Classical(Method):
    pretraining: Pretraining = Pretraining(encoders=0, columns="basic")

    @abstractmethod
    def learn(self, rows: LabelledRows, label_count: int, seed: int) -> Readout | Trees:
        """Fit one outcome on these rows. It has `label_count` in all, which a fold must not change."""

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        outcomes = labelled_rows(cohort, pretrained.features, seed)

        def of_outcome(rows: LabelledRows) -> tuple[Readout | Trees, np.ndarray]:
            return cross_fitted(rows, lambda part, _: self.learn(part, len(rows.labels), seed), _score)

        learned, held_out = zip(*map(of_outcome, outcomes), strict=True)
        return as_fit(ClassicalPredictor(learned), cohort, outcomes, held_out)


@stored("logistic")
@dataclass(frozen=True)
class Logistic(Classical):
    """Ridge logistic (or linear) regression on Gaussian ranks."""

    c: float = setting(0.01, 1e-9)  # each weight's prior variance: scikit-learn's C
    tuning_ranges: ClassVar[TuningRanges] = {"c": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)}

    def learn(self, rows: LabelledRows, label_count: int, seed: int) -> Readout:
        width = rows.columns.standard.shape[1]
        variance = self.c * width / (8 if rows.kind.least_squares else 1)
        prior = Prior(np.zeros(width, np.int64), np.array([variance]), freedom=0)
        return fit_readout(rows.columns.standard, rows.labels, rows.weight, rows.kind, prior, intervals=False)


@stored("boosting")
@dataclass(frozen=True)
class Boosting(Classical):
    """LightGBM. It grows twice the trees when there are over 2,000 labels."""

    trees: int = setting(300, 1, 100_000)
    rate: float = setting(0.02, 1e-9, 1)
    tuning_ranges: ClassVar[TuningRanges] = {"rate": (0.005, 0.01, 0.02, 0.05, 0.1), "trees": (100, 200, 300, 600)}

    def learn(self, rows: LabelledRows, label_count: int, seed: int) -> Trees:
        count = self.trees * (2 if label_count > 2000 else 1)
        return fit_trees(rows.columns.table, rows.labels, rows.weight, rows.kind, seed, count, self.rate)
