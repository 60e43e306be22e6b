"""The built-in model's scores, for any site's variables."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import BLOCK_CELLS, Hourly, blocks
from icucast.cohort.scaling import Scale
from icucast.networks.perceptron import Perceptron
from icucast.recipes.builtin.inputs import INPUTS, Pooling, measured, summary_table
from icucast.stats.trees import Trees
from icucast.stored import stored
from icucast.workers import parallel_map

SEPSIS = "sepsis"
SEPSIS_WITH_TREND = "sepsis_with_2019_trend"
ORDERS = 8  # in which the variables are revealed for Shapley values, each forwards and backwards


@stored("builtin-scorer")
@dataclass(frozen=True)
class Scorer:
    """Gives a logit for each of `names`: the mean of some networks' and, for a few scores, of trees'.

    PhysioNet 2019 cuts most records without sepsis by hour 58, which makes sepsis look ten times as common after it.
    `SEPSIS` is free of that trend. `SEPSIS_WITH_TREND` has it, for labels that come from records cut the same way.
    """

    pooling: Pooling
    ranks: Scale  # of the summary table
    networks: tuple[Perceptron, ...]
    learned: tuple[str, ...]  # the networks' outputs
    base: np.ndarray  # [learned] the logit of each label's rate, which the networks and trees add to
    trees: dict[str, Trees]
    tree_share: float
    sepsis_trend: np.ndarray  # [hour] from hour 1; the last stands for all later ones
    centre: np.ndarray  # [score] its mean in the public data
    spread: np.ndarray  # [score] its standard deviation there

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.learned, SEPSIS_WITH_TREND)

    def for_cohort(self, cohort: Cohort) -> Self:
        """The same scorer, reading this cohort's variables at its step."""
        return replace(self, pooling=Pooling.of(cohort.variables, cohort.step))

    def __call__(self, hourly: Hourly) -> np.ndarray:
        """[example, score]"""
        table = summary_table(self.pooling(hourly), self.pooling.step)
        return self.of_table(table, (hourly.last + 1) * self.pooling.step)

    def of(self, cohort: Cohort) -> np.ndarray:
        """[example, score] for all of a cohort."""
        scores = np.empty((len(cohort.examples), len(self.names)), np.float32)

        def fill(hourly: Hourly) -> None:
            scores[hourly.example] = self(hourly)

        parallel_map(fill, blocks(cohort))
        return scores

    def standardised(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) / self.spread

    def of_table(self, table: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """[example, score] from a `summary_table` and each row's hour."""
        inputs = network_inputs(self.ranks(table))
        scores = np.mean([network(inputs) for network in self.networks], axis=0)
        for name, trees in self.trees.items():
            column = self.learned.index(name)
            scores[:, column] += self.tree_share * (trees.score(table) - scores[:, column])
        scores += self.base
        trend = np.interp(hours, np.arange(len(self.sepsis_trend)) + 1, self.sepsis_trend)
        return np.column_stack([scores, scores[:, self.learned.index(SEPSIS)] + trend]).astype(np.float32)

    def shapley_values(self, hourly: Hourly) -> tuple[np.ndarray, np.ndarray]:
        """Split the scores of the block's one example among the site's variables.

        Returns the scores [score] of a stay with nothing recorded, and the parts [score, column] of the channels and
        then the facts, which add up to the rest. A part is the mean change on revealing that variable, over some
        orders of revealing them. The model was trained with variables hidden, so each such stay is one that it knows.
        """
        values = hourly.values[: hourly.last[0] + 1, hourly.series[0]]
        facts = hourly.facts[hourly.series[0]]
        channels = values.shape[1]
        known = [channel for channel in self.pooling.channels if not np.isnan(values[:, channel]).all()]
        if self.pooling.age is not None:
            known.append(channels + self.pooling.age)
        random = np.random.default_rng(0)
        orders = [random.permutation(np.array(known, int)) for _ in range(ORDERS)]
        orders += [order[::-1] for order in orders]

        parts = np.zeros((channels + len(facts), len(self.names)))
        for order in orders:
            shown = np.zeros((len(order) + 1, len(parts)), bool)
            shown[1:, order] = np.tri(len(order), dtype=bool)
            scores = self._showing(values, facts, shown)
            parts[order] += np.diff(scores, axis=0) / len(orders)
        return scores[0], parts.T

    def _showing(self, values: np.ndarray, facts: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """[copy, score] of one stay, with only the columns that each row of `shown` marks."""
        hours, channels = values.shape
        size = max(BLOCK_CELLS // (hours * max(channels, len(INPUTS))), 1)
        scores = []
        for part in np.split(shown, range(size, len(shown), size)):
            copies = np.arange(len(part))
            hourly = Hourly(
                values=np.where(part[:, :channels], values[:, None], np.nan),
                facts=np.where(part[:, channels:], facts, np.nan),
                length=np.full(len(part), hours),
                example=copies,
                series=copies,
                last=np.full(len(part), hours - 1),
            )
            scores.append(self(hourly))
        return np.concatenate(scores).astype(np.float64)


def network_inputs(ranks: Any, xp: ModuleType = np) -> Any:
    """The ranks of a summary table, with 0 for what was not measured, and a flag for each input that was."""
    return xp.concatenate([xp.where(xp.isnan(ranks), 0, ranks), measured(ranks)], axis=1, dtype=xp.float32)
