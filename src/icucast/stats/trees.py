"""Gradient-boosted trees on summaries, kept in LightGBM's text format."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from icucast.cohort.kinds import OutcomeKind
from icucast.stats.forest import Forest
from icucast.stored import stored


@stored("trees")
@dataclass(frozen=True)
class Trees:
    text: str

    @cached_property
    def _forest(self) -> Forest:
        return Forest.parse(self.text)

    def score(self, table: np.ndarray) -> np.ndarray:
        return self._forest.score(table)

    def contributions(self, table: np.ndarray) -> np.ndarray:
        """[example, column + 1]: SHAP values, then the expected score. They add up to `score`."""
        import lightgbm

        return np.asarray(lightgbm.Booster(model_str=self.text).predict(table, pred_contrib=True, num_threads=1))


def fit_trees(
    table: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    kind: OutcomeKind,
    seed: int,
    count: int,
    rate: float,
    offset: np.ndarray | None = None,
    options: dict[str, float] | None = None,
) -> Trees:
    """Small, heavily randomised trees, which suit few labels and many correlated columns.

    With an `offset` for each row, they learn what to add to it. `options` replace single ones of LightGBM's.
    """
    import lightgbm

    usual = {
        "objective": kind.objective,
        "learning_rate": rate,
        "num_leaves": 15,
        "extra_trees": True,
        "feature_fraction": min(max(0.2, 8 / table.shape[1]), 1),
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "lambda_l2": 5,
        "min_data_in_leaf": int(np.clip(len(labels) // 30, 5, 40)),
        "max_bin": 63,
        "feature_pre_filter": False,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbosity": -1,
    }
    booster = lightgbm.train(
        usual | (options or {}),
        lightgbm.Dataset(table, labels, weight=weight / weight.mean(), init_score=offset),
        count,
        keep_training_booster=True,
    )
    return Trees(_without_ranges(booster.model_to_string()))


def _without_ranges(text: str) -> str:
    """LightGBM notes each column's least and greatest value. Each is one patient's, and scoring needs neither."""
    return re.sub(r"(?m)^feature_infos=.*$", lambda line: re.sub(r"\[\S+\]", "none", line[0]), text)
