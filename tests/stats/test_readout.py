import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.stats.calibration import Calibration
from icucast.stats.readout import Prior, fit_readout


def planted(rows, width, intercept=-1.0):
    random = np.random.default_rng(0)
    columns = random.normal(size=(rows, width)).astype(np.float32)
    labels = random.random(rows) < expit(intercept + columns[:, :4].sum(axis=1))
    return columns, labels.astype(float), random.uniform(0.5, 2, rows)


@pytest.mark.parametrize(("rows", "width", "intercept"), [(300, 20, -1), (60, 200, -1), (3000, 8, -7)])
def test_with_a_fixed_prior_it_is_ridge_logistic_regression(rows, width, intercept):
    columns, labels, weight = planted(rows, width, intercept)
    readout = fit_readout(columns, labels, weight, BINARY, Prior(np.zeros(width, int), np.array([0.3 * width]), 0))
    expected = LogisticRegression(C=0.3, tol=1e-10, max_iter=2000).fit(columns.astype(float), labels, weight)
    np.testing.assert_allclose(readout.score(columns), expected.decision_function(columns), atol=0.02)


def test_its_variance_is_the_laplace_posteriors():
    columns, labels, weight = planted(300, 20)
    readout = fit_readout(columns, labels, weight, BINARY, Prior(np.zeros(20, int), np.array([6.0]), 0))
    design, risk = np.c_[columns, np.ones(300)], expit(readout.score(columns))
    covariance = np.linalg.inv(design.T * (weight * risk * (1 - risk)) @ design + np.diag([1 / 0.3] * 20 + [0]))
    np.testing.assert_allclose(readout.variance(columns), (design @ covariance * design).sum(axis=1), rtol=0.05)


@pytest.mark.parametrize("binary", [True, False])
def test_it_finds_the_groups_that_matter(binary):
    columns, labels, weight = planted(300, 60)
    group = np.arange(60) // 2
    readout = fit_readout(columns, labels, weight, BINARY if binary else NUMERIC, Prior(group, np.full(30, 0.07), 1.2))
    variances = np.bincount(group, readout.prior)
    assert variances[:2].min() > 5 * np.median(variances[2:])
    assert set(np.argsort(-variances)[:2]) == {0, 1}


def test_calibration_recovers_the_true_line():
    random = np.random.default_rng(0)
    score = random.normal(size=40_000) * 2
    labels = (random.random(len(score)) < expit(0.6 * score - 1)).astype(float)
    line = Calibration.fit(score, labels, np.ones(len(score)), BINARY)
    assert (line.slope, line.intercept) == pytest.approx((0.6, -1), abs=0.03)


def test_numeric_intervals_hold_nine_in_ten_of_skewed_values():
    random = np.random.default_rng(0)
    score = random.normal(size=20_000)
    values = score + random.exponential(size=len(score))
    _, low, high = Calibration.fit(score[:2000], values[:2000], np.ones(2000), NUMERIC)(score, score * np.nan)
    assert ((low < values) & (values < high)).mean() == pytest.approx(0.9, abs=0.02)
