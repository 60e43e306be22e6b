"""`stack`, the default: pretrained forecasts, a readout that selects among them, and trees."""

from dataclasses import dataclass

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.recipes.features import POOLED, SEVERITY, Columns, Features
from icucast.recipes.memory import Memory
from icucast.recipes.method import Abilities, Estimates, Fit, Method, Predictor
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.readout import Prior, Readout, fit_readout
from icucast.recipes.settings import setting
from icucast.recipes.tabular import Rows, as_fit, cross_fitted, labelled_rows
from icucast.recipes.trees import Trees, fit_trees
from icucast.stored import stored


@stored
@dataclass(frozen=True)
class Head:
    """One outcome's score: a weighted mean of the readout's and the trees'."""

    readout: Readout
    trees: Trees | None
    share: float  # of the trees

    def score(self, columns: Columns) -> np.ndarray:
        linear = self.readout.score(columns.standard)
        return (
            linear if self.trees is None else linear + self.share * (self.trees.score(columns.table) - linear)
        )

    def contributions(self, columns: Columns, features: Features) -> np.ndarray:
        """[example, term + 1]: each of `features.terms`, then the typical score. They add up to `score`."""
        owners = np.eye(len(features.terms) + 1)[np.append(features.owner, -1)]
        linear = np.column_stack(
            [columns.standard * self.readout.weight, np.full(len(columns.table), self.readout.intercept)]
        )
        parts = (1 - self.share) * linear @ owners
        if self.trees is not None:
            parts += (
                self.share
                * self.trees.contributions(columns.table)
                @ owners[[*range(columns.table.shape[1]), -1]]
            )
        return parts


@stored
@dataclass(frozen=True)
class StackPredictor(Predictor):
    heads: tuple[Head, ...]

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: Memory | None = None) -> Estimates:
        columns = pretrained.features.columns(hourly, memory)
        score = np.stack([head.score(columns) for head in self.heads], axis=1)
        variance = np.stack([head.readout.variance(columns.standard) for head in self.heads], axis=1)
        return Estimates.certain(score)._replace(epistemic=variance)


@stored
@dataclass(frozen=True)
class Stack(Method):
    pretraining: Pretraining = Pretraining()  # noqa: RUF009 (frozen)
    trees: int = setting(200, 0, 100_000)  # 0 leaves the readout alone
    freedom: float = setting(1.5, 0, 10)  # how far the variables' weights may differ, in natural logs

    @property
    def abilities(self) -> Abilities:
        return Abilities(intervals=True, forecast_weights=True)

    def prior(self, features: Features) -> Prior:
        variance = np.array(
            [{SEVERITY: 1.5, POOLED: 1}.get(term, 2 / len(features.terms)) for term in features.terms]
        )
        return Prior(features.owner, variance, self.freedom)

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        features = pretrained.features
        outcomes = labelled_rows(cohort, features, seed)
        prior = self.prior(features)
        if pretrained.weights is not None:  # carried over from another run
            prior.variance[: len(cohort.channels)] *= len(cohort.channels) * pretrained.weights

        def learn(rows: Rows, final: bool) -> Head:
            readout = fit_readout(rows.columns.standard, rows.labels, rows.weight, rows.binary, prior, final)
            if not self.trees:
                return Head(readout, None, 0.0)
            trees = fit_trees(
                rows.columns.table, rows.labels, rows.weight, rows.binary, seed, self.trees, 0.04
            )
            return Head(readout, trees, 0.6 * rows.events / (rows.events + 100))

        heads, held_out = zip(*(cross_fitted(rows, learn, Head.score) for rows in outcomes), strict=True)
        weights = np.stack(
            [np.bincount(features.owner, head.readout.prior)[: len(cohort.channels)] for head in heads]
        )
        fit = as_fit(StackPredictor(heads), cohort, outcomes, held_out)
        return fit._replace(forecast_weights=weights / weights.sum(axis=1, keepdims=True))
