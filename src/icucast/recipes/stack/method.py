"""`stack`, the default: pretrained forecasts, a readout that selects among them, and trees."""

from dataclasses import dataclass, replace

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.recipes.attribution import Contributions
from icucast.recipes.features.columns import POOLED, SEVERITY, TIME, Columns, Features
from icucast.recipes.method import Abilities, Estimates, Fit, LinearReadout, Method, Predictor
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import setting
from icucast.recipes.stack.transfer import source_directions
from icucast.recipes.state_cache import StateCache
from icucast.recipes.tabular import LabelledRows, as_fit, cross_fitted, labelled_rows
from icucast.stats.calibration import Calibration
from icucast.stats.readout import Prior, Readout, fit_readout
from icucast.stats.trees import Trees, fit_trees
from icucast.stored import stored
from icucast.workers import parallel_map

# The variance of the logit that each term is expected to explain, before any label is seen.
PRIORS = {SEVERITY: 1.5, POOLED: 1.0, TIME: 0.5}
VARIABLES_PRIOR = 2.0  # shared among all the variables
SOURCE_PRIOR = 2.0  # of each source outcome's score
MAX_RANKING_ROWS = 10_000  # at most, for ranking the variables
TREE_SHARES = np.linspace(0, 1, 11)


@stored("stack-head")
@dataclass(frozen=True)
class Head:
    """One outcome's score: a weighted mean of the readout's and the trees'."""

    readout: Readout  # of the standard columns, then the sources' scores
    sources: tuple[int, ...]  # the other outcomes whose scores it uses
    directions: np.ndarray  # [column, source] turn the standard columns into the sources' scores
    trees: Trees | None = None
    share: float = 0.0  # of the trees

    def parts(self, columns: Columns) -> np.ndarray:
        """[example, 2]: the readout's score and the trees'."""
        linear = columns.standard @ self.weight + self.readout.intercept
        return np.column_stack([linear, linear if self.trees is None else self.trees.score(columns.table)])

    def score(self, columns: Columns) -> np.ndarray:
        return self.parts(columns) @ [1 - self.share, self.share]

    def variance(self, columns: Columns) -> np.ndarray:
        """The readout's posterior variance, which stands for the trees' too."""
        return self.readout.variance(_with_sources(columns.standard, self.directions))

    @property
    def weight(self) -> np.ndarray:
        """The readout's weight on each standard column, including what comes through the sources."""
        own, of_sources = np.split(self.readout.weight, [len(self.directions)])
        return own + self.directions @ of_sources

    def contributions(self, columns: Columns, features: Features) -> np.ndarray:
        """[example, term + 1]: each of `features.terms`, then the typical score. They add up to `score`."""
        owners = np.eye(len(features.terms) + 1)[np.append(features.owner, -1)]
        parts = (1 - self.share) * (columns.standard * self.weight @ owners[:-1] + self.readout.intercept * owners[-1])
        if self.trees is not None:
            of_table = owners[[*range(columns.table.shape[1]), -1]]
            parts += self.share * self.trees.contributions(columns.table) @ of_table
        return parts


@stored("stack-predictor")
@dataclass(frozen=True)
class StackPredictor(Predictor):
    heads: tuple[Head, ...]

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        columns = pretrained.features.columns(hourly, memory)
        score = np.stack([head.score(columns) for head in self.heads], axis=1)
        variance = np.stack([head.variance(columns) for head in self.heads], axis=1)
        return Estimates.certain(score)._replace(epistemic=variance)

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        features = pretrained.features
        columns = features.columns(hourly)
        parts = np.concatenate([head.contributions(columns, features) for head in self.heads])
        return Contributions.exact(parts, features, hourly)

    def transfer(self) -> np.ndarray:
        """[source, target]: how far one standard deviation of the source's score moves the target's readout."""
        amounts = np.zeros((len(self.heads), len(self.heads)))
        for target, head in enumerate(self.heads):
            amounts[list(head.sources), target] = np.abs(head.readout.weight[len(head.directions) :])
        return amounts


@stored("stack")
@dataclass(frozen=True)
class Stack(Method):
    pretraining: Pretraining = Pretraining()
    trees: int = setting(200, 0, 100_000)  # twice as many with over 2,000 labels; 0 leaves the readout alone
    freedom: float = setting(1.2, 0, 10)  # how far the variables' weights may differ, in natural logs
    transfer: bool = setting(True)  # an outcome with few labels may borrow from those with many

    @property
    def abilities(self) -> Abilities:
        return Abilities(intervals=True, forecast_weights=True)

    @property
    def linear_readout(self) -> LinearReadout:
        return LinearReadout(self.pretraining, self.prior)

    def prior(self, features: Features) -> Prior:
        variance = [PRIORS.get(term, VARIABLES_PRIOR / len(features.terms)) for term in features.terms]
        return Prior(features.owner, np.array(variance), self.freedom)

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        features = pretrained.features
        channels = len(cohort.channels)
        outcomes = labelled_rows(cohort, features, seed)
        prior = self.prior(features)
        if pretrained.weights is not None:  # carried over from another run
            prior.variance[:channels] *= channels * pretrained.weights
        heads, held_out = zip(*(self._fit_head(rows, outcomes, prior, seed) for rows in outcomes), strict=True)
        fit = as_fit(StackPredictor(heads), cohort, outcomes, held_out)
        weights = np.stack(parallel_map(lambda rows: _importance(rows, prior, features)[:channels], outcomes))
        return fit._replace(forecast_weights=weights / weights.sum(axis=1, keepdims=True))

    def _fit_head(
        self, rows: LabelledRows, outcomes: list[LabelledRows], prior: Prior, seed: int
    ) -> tuple[Head, np.ndarray]:
        """One outcome's head and its held-out scores. It uses other outcomes only if that lowers the held-out loss."""
        candidates = [_fit_linear(rows, prior, {})]
        if self.transfer and (sources := source_directions(outcomes, rows, prior)):
            candidates.append(_fit_linear(rows, prior, sources))
            candidates.sort(key=lambda candidate: _loss(candidate[1], rows))
        head, scores = candidates[0]
        return self._with_trees(head, scores, rows, seed) if self.trees else (head, scores)

    def _with_trees(self, head: Head, linear: np.ndarray, rows: LabelledRows, seed: int) -> tuple[Head, np.ndarray]:
        """The trees' share is the mean of all shares, each weighted by its likelihood on held-out labels."""
        count = self.trees * (2 if len(rows.labels) > 2000 else 1)
        trees, scores = cross_fitted(
            rows,
            lambda part, _: fit_trees(part.columns.table, part.labels, part.weight, part.kind, seed, count, 0.03),
            lambda trees, columns: trees.score(columns.table),
        )
        losses = np.array([_loss(linear + share * (scores - linear), rows) for share in TREE_SHARES])
        likelihood = np.exp(losses.min() - losses)
        share = float(np.average(TREE_SHARES, weights=likelihood))
        return replace(head, trees=trees, share=share), linear + share * (scores - linear)


def _fit_linear(rows: LabelledRows, prior: Prior, sources: dict[int, np.ndarray]) -> tuple[Head, np.ndarray]:
    """A head without trees, and its held-out scores."""
    count = len(sources)
    directions = np.array(list(sources.values()), np.float32).reshape(count, len(prior.group)).T
    group = np.append(prior.group, len(prior.variance) + np.arange(count))
    extended = Prior(group, np.append(prior.variance, [SOURCE_PRIOR] * count), prior.freedom)

    def learn(part: LabelledRows, final: bool) -> Head:
        columns = _with_sources(part.columns.standard, directions)
        readout = fit_readout(columns, part.labels, part.weight, part.kind, extended, intervals=final)
        return Head(readout, tuple(sources), directions)

    return cross_fitted(rows, learn, Head.score)


def _importance(rows: LabelledRows, prior: Prior, features: Features) -> np.ndarray:
    """[term] the variance that a readout of the variables alone gives each. Beside the severity scores and the
    pooled states, which speak for many variables at once, a useful one can look needless."""
    rows = rows.where(np.arange(0, len(rows.labels), len(rows.labels) // MAX_RANKING_ROWS + 1))
    own = ~np.isin(features.terms, (SEVERITY, POOLED))[features.owner]
    alone = prior._replace(group=features.owner[own])
    readout = fit_readout(rows.columns.standard[:, own], rows.labels, rows.weight, rows.kind, alone, intervals=False)
    return np.bincount(alone.group, readout.prior)


def _with_sources(standard: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.concatenate([standard, standard @ directions], axis=1) if directions.size else standard


def _loss(scores: np.ndarray, rows: LabelledRows) -> float:
    """Minus the log likelihood of the held-out labels, once the scores are calibrated."""
    held = rows.fold >= 0
    labels = rows.labels[held]
    weight = rows.weight[held]
    fitted = Calibration.fit(scores[held], labels, weight, rows.kind).linear(scores[held])
    return rows.kind.total_loss(fitted, labels, weight)
