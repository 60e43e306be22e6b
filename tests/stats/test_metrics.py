import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest, norm
from sklearn import metrics as sklearn
from sklearn.linear_model import LogisticRegression

from icucast.cohort.kinds import NUMERIC
from icucast.stats import metrics
from icucast.stats.scored import Scored


def drawn(size, seed=0, digits=2):
    """Labels, risks with ties, and weights."""
    random = np.random.default_rng(seed)
    score = random.normal(-1.5, 1.3, size)
    labels = (random.random(size) < expit(0.8 * score)).astype(float)
    return labels, expit(score).round(digits).clip(0.001, 0.999), random.uniform(0.2, 4, size)


@pytest.mark.parametrize(("size", "digits"), [(40, 1), (3000, 2), (3000, 9)])
def test_binary_metrics_equal_scikit_learn(size, digits):
    labels, risks, weight = drawn(size, digits=digits)
    scored = Scored.of(labels, risks, weight)
    for name, theirs in (
        ("auroc", sklearn.roc_auc_score),
        ("auprc", sklearn.average_precision_score),
        ("brier", sklearn.brier_score_loss),
    ):
        expected = pytest.approx(theirs(labels, risks, sample_weight=weight))
        if name != "brier":
            assert getattr(metrics, name)(labels, risks, weight) == expected
        assert scored.metric(name)["value"] == expected


def test_numeric_metrics_equal_scikit_learn():
    _, labels, weight = drawn(300)
    values = labels + np.random.default_rng(1).normal(0.05, 0.1, 300)
    scored = Scored.of(labels, values, weight, kind=NUMERIC)
    for name, theirs in (
        ("mae", sklearn.mean_absolute_error),
        ("rmse", sklearn.root_mean_squared_error),
        ("r2", sklearn.r2_score),
    ):
        found = scored.metric(name)
        assert found["value"] == pytest.approx(theirs(labels, values, sample_weight=weight))
        assert found["low"] < found["value"] < found["high"]


def test_ranking_is_averaged_over_folds_and_ignores_unknown_labels():
    labels, risks, _ = drawn(600)
    fold = np.arange(600) % 3
    expected = np.mean([sklearn.roc_auc_score(labels[fold == k][1:], risks[fold == k][1:]) for k in range(3)])
    labels[:3] = np.nan
    assert Scored.of(labels, risks + fold, fold=fold).metric("auroc")["value"] == pytest.approx(expected)


def test_calibration_equals_a_logistic_regression():
    labels, risks, weight = drawn(4000)
    slope, intercept = Scored.of(labels, risks, weight).calibration()
    theirs = LogisticRegression(C=1e12, tol=1e-10).fit(logit(risks)[:, None], labels, weight)
    assert slope["value"] == pytest.approx(theirs.coef_[0, 0], abs=1e-5)
    assert weight @ expit(logit(risks) + intercept["value"]) == pytest.approx(weight @ labels)
    assert slope["low"] < 0.8 < slope["high"] < 1


def delong(labels, *scores):
    """The standard error of one AUROC, or of the difference of two."""
    wins = [np.sign(score[labels == 1, None] - score[labels == 0]) / 2 for score in scores]
    wins = wins[0] - sum(wins[1:])
    return np.sqrt(wins.mean(1).var(ddof=1) / len(wins) + wins.mean(0).var(ddof=1) / wins.shape[1])


@pytest.mark.parametrize("size", [600, 4000])
def test_intervals_are_as_wide_as_delongs(size):
    labels, risks, _ = drawn(size, digits=9)
    other = expit(logit(risks) + np.random.default_rng(2).normal(0, 0.5, size))
    scored = Scored.of(labels, risks)
    alone, paired = scored.metric("auroc"), scored.difference(scored.instead(other), "auroc")
    assert alone["high"] - alone["low"] == pytest.approx(2 * 1.96 * delong(labels, risks), rel=0.1)
    assert paired["high"] - paired["low"] == pytest.approx(2 * 1.96 * delong(labels, risks, other), rel=0.1)
    assert paired["value"] == pytest.approx(alone["value"] - sklearn.roc_auc_score(labels, other))


def test_repeating_a_patients_rows_does_not_narrow_the_interval():
    labels, risks, _ = drawn(300)
    repeated = Scored.of(labels.repeat(20), risks.repeat(20), patient=np.arange(300).repeat(20))
    assert repeated.metric("auroc") == pytest.approx(Scored.of(labels, risks).metric("auroc"))


def test_the_interval_covers_the_true_auroc_of_small_cohorts():
    random, covered = np.random.default_rng(3), 0
    labels, truth = (np.arange(100) < 15).astype(float), norm.cdf(1.5 / np.sqrt(2))
    for _ in range(100):
        found = Scored.of(labels, random.normal(1.5 * labels), fold=np.arange(100) % 5).metric("auroc")
        covered += found["low"] < truth < found["high"]
    assert covered >= 90


def test_a_perfect_share_keeps_its_doubt_and_one_class_gives_nothing():
    labels = (np.arange(50) < 12).astype(float)
    scored = Scored.of(labels, 0.1 + labels / 2)
    exact = binomtest(12, 12).proportion_ci()
    assert scored.share(labels == 1, labels == 1) == pytest.approx({"value": 1, "low": exact.low, "high": 1})
    assert scored.metric("auroc")["low"] < 0.8
    assert np.isnan(scored.calibration()[0]["value"])
    assert np.isnan(list(scored.where(labels == 0).metric("auroc").values())).all()
    assert np.isnan(metrics.auprc(np.ones(3), np.arange(3.0)))
