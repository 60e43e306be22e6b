"""The NumPy scorer of trees, against LightGBM's own."""

import lightgbm
import numpy as np
import pytest

from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.stats.trees import fit_trees


@pytest.mark.parametrize(("rows", "kind"), [(6, BINARY), (40, BINARY), (3000, BINARY), (600, NUMERIC)])
def test_scores_equal_lightgbms(rows, kind):
    """Six rows give a tree of one leaf, and 40 give trees of several sizes."""
    random = np.random.default_rng(rows)
    table = random.normal(size=(rows, 12)).round(1).astype(np.float32)
    signal = table[:, 0] - table[:, 7] + random.normal(size=rows)
    table[:, :6][random.random((rows, 6)) < 0.3] = np.nan  # the other columns are never missing in training
    labels = (signal > np.median(signal)).astype(float) if kind is BINARY else signal
    trees = fit_trees(table, labels, np.ones(rows), kind, seed=0, count=60, rate=0.1)
    booster = lightgbm.Booster(model_str=trees.text)

    thresholds = np.array(booster.trees_to_dataframe()["threshold"].dropna().clip(-9, 9).tolist() or [0], np.float32)
    at_the_edges = np.concatenate([thresholds, np.nextafter(thresholds, 99), np.nextafter(thresholds, -99)])
    usual = at_the_edges[np.abs(at_the_edges) > 1e-30]  # LightGBM takes smaller numbers for 0
    new = random.choice([*usual, *[0, np.nan] * (len(usual) // 4 + 1)], (2500, 12)).astype(np.float32)
    for part in (new, new[:1], table):
        np.testing.assert_allclose(trees.score(part), booster.predict(part, raw_score=True), rtol=0, atol=1e-12)
    assert trees.score(new[:0]).shape == (0,)
