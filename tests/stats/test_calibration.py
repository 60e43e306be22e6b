import numpy as np
import pytest
from scipy.special import expit

from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.stats.calibration import Calibration
from icucast.stats.newton import Newton


def fitted_slopes(patients, slope):
    """In 40 samples whose true logits are `slope` times the scores."""
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2, (40, patients))
    labels = (random.random(logits.shape) < expit(logits)).astype(float)
    return [
        Calibration.fit(own / slope, known, np.ones(patients), BINARY).slope
        for own, known in zip(logits, labels, strict=True)
    ]


@pytest.mark.parametrize("slope", [0.25, 1, 4])
def test_a_score_that_is_clearly_too_bold_or_too_timid_is_corrected(slope):
    assert np.median(fitted_slopes(300, slope)) == pytest.approx(slope, rel=0.15)


def test_a_few_labels_hardly_move_a_score_that_is_right():
    assert np.std(fitted_slopes(30, 1)) < 0.2


def test_the_slope_can_rise_and_fall_again_with_the_hour():
    random = np.random.default_rng(0)
    hours = np.tile([1.0, 24.0, 120.0], 4000)
    slopes = np.tile([0.7, 1.2, 0.4], 4000)
    score = random.normal(-1, 1.5, len(hours))
    labels = random.random(len(hours)) < expit(slopes * score)
    line = Calibration.fit(score, labels, np.ones(len(hours)), BINARY, hours)
    assert line.at(hours[:3]).slope == pytest.approx(slopes[:3], abs=0.08)
    assert not Calibration.fit(score, labels, np.ones(len(hours)), BINARY, 48.0).bends


@pytest.mark.parametrize("rows", [200, 2000])
def test_an_almost_exact_fit_of_collinear_columns_is_solved(rows):
    """As with a numeric label that nearly equals a variable, where the noise is tiny beside the prior."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(rows, 2))
    design = (factors @ random.normal(size=(2, 450))).astype(np.float32)
    fit = Newton(design, factors[:, 0], np.ones(rows), NUMERIC)
    for _ in range(3):
        fit.step(np.full(450, 1e3))
    np.testing.assert_allclose(fit.score, factors[:, 0], atol=1e-3)
