"""What `stack` learns: for each outcome, a linear readout and trees, on top of a start from the built-in model."""

from dataclasses import dataclass

import numpy as np

from icucast.cohort.hourly import Hourly
from icucast.recipes.attribution import Borrowed, Contributions
from icucast.recipes.builtin.scorer import Scorer
from icucast.recipes.features.columns import Columns, Features
from icucast.recipes.method import Estimates, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.stack.start import Start
from icucast.recipes.state_cache import StateCache
from icucast.stats.readout import Readout
from icucast.stats.trees import Trees
from icucast.stored import stored


def readout_columns(columns: Columns, directions: np.ndarray, start: Start | None) -> np.ndarray:
    """The standard columns, the source outcomes' scores, and with a `start` the built-in scores and its own."""
    parts = [columns.standard]
    if directions.size:
        parts.append(columns.standard @ directions)
    if start is not None:
        parts += [columns.builtin, start(columns.builtin)[:, None]]
    return np.concatenate(parts, axis=1) if len(parts) > 1 else columns.standard


@stored("stack-head")
@dataclass(frozen=True)
class Head:
    """One outcome's score: a weighted mean of the readout's and the trees'. Each adds to the start, if there is one."""

    readout: Readout  # of `readout_columns`
    sources: tuple[int, ...]  # the other outcomes whose scores it uses
    directions: np.ndarray  # [column, source] turn the standard columns into the sources' scores
    trees: Trees | None = None
    share: float = 0.0  # of the trees
    start: Start | None = None

    def parts(self, columns: Columns) -> np.ndarray:
        """[example, 2]: the readout's score and the trees'."""
        start = 0.0 if self.start is None else self.start(columns.builtin)
        linear = start + self.readout.score(readout_columns(columns, self.directions, self.start))
        return np.column_stack([linear, linear if self.trees is None else start + self.trees.score(columns.table)])

    def score(self, columns: Columns) -> np.ndarray:
        return self.parts(columns) @ [1 - self.share, self.share]

    def variance(self, columns: Columns) -> np.ndarray:
        """The readout's posterior variance, which stands for the trees' too."""
        return self.readout.variance(readout_columns(columns, self.directions, self.start))

    @property
    def weight(self) -> np.ndarray:
        """The readout's weight on each standard column, including what comes through the sources."""
        return self.readout.weight[: len(self.directions)] + self.directions @ self.source_weight

    @property
    def source_weight(self) -> np.ndarray:
        return self.readout.weight[len(self.directions) :][: len(self.sources)]

    @property
    def builtin_weight(self) -> np.ndarray:
        """[score]: how far one standard deviation of each built-in score moves `score`, by every path."""
        if self.start is None:
            return np.zeros(0)
        *of_scores, of_start = self.readout.weight[len(self.directions) + len(self.sources) :] * (1 - self.share)
        return np.array(of_scores) + (1 + of_start) * self.start.weight

    def contributions(self, columns: Columns, features: Features) -> np.ndarray:
        """[example, term + 1]: each of `features.terms`, then the typical score.

        With `columns.builtin @ builtin_weight`, they add up to `score`.
        """
        owners = np.eye(len(features.terms) + 1)[np.append(features.owner, -1)]
        parts = (1 - self.share) * (columns.standard * self.weight @ owners[:-1] + self.readout.intercept * owners[-1])
        if self.trees is not None:
            of_table = owners[[*range(columns.table.shape[1]), -1]]
            parts += self.share * self.trees.contributions(columns.table) @ of_table
        if self.start is not None:
            parts[:, -1] += self.start.intercept * (1 + (1 - self.share) * self.readout.weight[-1])
        return parts


@stored("stack-predictor")
@dataclass(frozen=True)
class StackPredictor(Predictor):
    heads: tuple[Head, ...]
    scorer: Scorer | None = None  # the run's own copy of the built-in model

    @property
    def holds_builtin(self) -> bool:
        return self.scorer is not None

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        columns = pretrained.features.columns(hourly, memory)
        if self.scorer is not None:
            columns = columns._replace(builtin=self.scorer.standardised(self.scorer(hourly)))
        score = np.stack([head.score(columns) for head in self.heads], axis=1)
        variance = np.stack([head.variance(columns) for head in self.heads], axis=1)
        return Estimates.certain(score)._replace(epistemic=variance)

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        features = pretrained.features
        columns = features.columns(hourly)
        parts = np.concatenate([head.contributions(columns, features) for head in self.heads])
        if self.scorer is not None:
            empty, by_variable = self.scorer.shapley_values(hourly)
            weight = np.array([head.builtin_weight for head in self.heads])
            parts[:, : by_variable.shape[1]] += weight / self.scorer.spread @ by_variable
            parts[:, -1] += weight @ self.scorer.standardised(empty)
        return Contributions.exact(parts, features, hourly)

    def transfer(self) -> np.ndarray:
        """[source, target]: how far one standard deviation of the source's score moves the target's readout."""
        amounts = np.zeros((len(self.heads), len(self.heads)))
        for target, head in enumerate(self.heads):
            amounts[list(head.sources), target] = np.abs(head.source_weight)
        return amounts

    def borrowed(self) -> tuple[Borrowed, ...]:
        names = self.scorer.names if self.scorer else ()

        def by_name(values: np.ndarray) -> dict[str, float]:
            return dict(zip(names, values.tolist(), strict=True))

        return tuple(
            Borrowed(by_name(head.builtin_weight), by_name(head.start.chance), head.start.named)
            for head in self.heads
            if head.start is not None
        )
