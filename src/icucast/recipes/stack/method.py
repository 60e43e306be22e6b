"""`stack`, the default: pretrained forecasts, a readout that selects among them, and trees."""

from dataclasses import dataclass, replace

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.recipes.features.columns import POOLED, SEVERITY, TIME, Columns, Features
from icucast.recipes.method import Abilities, Estimates, Fit, Method, Predictor
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import setting
from icucast.recipes.stack.borrowing import Loan, loans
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
LOAN_PRIOR = 2.0  # of each borrowed score
WORTH_ROWS = 10_000  # at most, for ranking the variables
SHARES = np.linspace(0, 1, 11)


@stored("stack-head")
@dataclass(frozen=True)
class Head:
    """One outcome's score: a weighted mean of the readout's and the trees'."""

    readout: Readout  # of the standard columns, then the borrowed scores
    lenders: tuple[int, ...]
    directions: np.ndarray  # [column, lender] turn the standard columns into the borrowed scores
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
        return self.readout.variance(_with_borrowed(columns.standard, self.directions))

    @property
    def weight(self) -> np.ndarray:
        """The readout's weight on each standard column, borrowed ones included."""
        own, borrowed = np.split(self.readout.weight, [len(self.directions)])
        return own + self.directions @ borrowed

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

    @property
    def borrowed(self) -> np.ndarray:
        """[source, target]: how far one standard deviation of the source's score moves the target's readout."""
        amounts = np.zeros((len(self.heads), len(self.heads)))
        for target, head in enumerate(self.heads):
            amounts[list(head.lenders), target] = np.abs(head.readout.weight[len(head.directions) :])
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

    def prior(self, features: Features) -> Prior:
        variance = [PRIORS.get(term, VARIABLES_PRIOR / len(features.terms)) for term in features.terms]
        return Prior(features.owner, np.array(variance), self.freedom)

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        features, channels = pretrained.features, len(cohort.channels)
        outcomes, prior = labelled_rows(cohort, features, seed), self.prior(features)
        if pretrained.weights is not None:  # carried over from another run
            prior.variance[:channels] *= channels * pretrained.weights
        heads, held_out = [], []
        for index, rows in enumerate(outcomes):
            offered = loans(outcomes, index, prior) if self.transfer else []
            head, scores = _fit_linear(rows, prior, [])
            if offered:
                borrowing = _fit_linear(rows, prior, offered)
                head, scores = min((head, scores), borrowing, key=lambda fit: _loss(fit[1], rows))
            if self.trees:
                head, scores = self._with_trees(head, scores, rows, seed)
            heads.append(head)
            held_out.append(scores)
        fit = as_fit(StackPredictor(tuple(heads)), cohort, outcomes, held_out)
        weights = np.stack(parallel_map(lambda rows: _worth(rows, prior, features)[:channels], outcomes))
        return fit._replace(forecast_weights=weights / weights.sum(axis=1, keepdims=True))

    def _with_trees(self, head: Head, linear: np.ndarray, rows: LabelledRows, seed: int) -> tuple[Head, np.ndarray]:
        """The trees' share is the mean of all shares, each weighted by its likelihood on held-out labels."""
        count = self.trees * (2 if len(rows.labels) > 2000 else 1)
        trees, scores = cross_fitted(
            rows,
            lambda part, _: fit_trees(part.columns.table, part.labels, part.weight, part.kind, seed, count, 0.03),
            lambda trees, columns: trees.score(columns.table),
        )
        losses = np.array([_loss(linear + share * (scores - linear), rows) for share in SHARES])
        belief = np.exp(losses.min() - losses)
        share = float(np.average(SHARES, weights=belief))
        return replace(head, trees=trees, share=share), linear + share * (scores - linear)


def _fit_linear(rows: LabelledRows, prior: Prior, borrowed: list[Loan]) -> tuple[Head, np.ndarray]:
    """A head without trees, and its held-out scores."""
    lenders, count = tuple(loan.source for loan in borrowed), len(borrowed)
    directions = np.array([loan.direction for loan in borrowed], np.float32).reshape(count, len(prior.group)).T
    group = np.append(prior.group, len(prior.variance) + np.arange(count))
    extended = Prior(group, np.append(prior.variance, [LOAN_PRIOR] * count), prior.freedom)

    def learn(part: LabelledRows, final: bool) -> Head:
        columns = _with_borrowed(part.columns.standard, directions)
        return Head(fit_readout(columns, part.labels, part.weight, part.kind, extended, final), lenders, directions)

    return cross_fitted(rows, learn, Head.score)


def _worth(rows: LabelledRows, prior: Prior, features: Features) -> np.ndarray:
    """[term] the variance that a readout of the variables alone gives each. Beside the severity scores and the
    pooled states, which speak for many variables at once, a useful one can look needless."""
    rows = rows.where(np.arange(0, len(rows.labels), len(rows.labels) // WORTH_ROWS + 1))
    own = ~np.isin(features.terms, (SEVERITY, POOLED))[features.owner]
    alone = prior._replace(group=features.owner[own])
    readout = fit_readout(rows.columns.standard[:, own], rows.labels, rows.weight, rows.kind, alone, False)
    return np.bincount(alone.group, readout.prior)


def _with_borrowed(standard: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.concatenate([standard, standard @ directions], axis=1) if directions.size else standard


def _loss(scores: np.ndarray, rows: LabelledRows) -> float:
    """Minus the log likelihood of the held-out labels, once the scores are calibrated."""
    held = rows.fold >= 0
    labels, weight = rows.labels[held], rows.weight[held]
    fitted = Calibration.fit(scores[held], labels, weight, rows.kind).linear(scores[held])
    return rows.kind.total_loss(fitted, labels, weight)
