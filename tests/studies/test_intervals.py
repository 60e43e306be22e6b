"""The intervals over folds and seeds cover the truth, whichever luck dominates."""

import numpy as np
import pytest

from icucast.stats.resampling import Resampling, estimate
from icucast.studies.results import over_repeats

PATIENTS, REPEATS, STUDIES = 200, 5, 300


@pytest.mark.parametrize("training_luck", [0.0, 0.4])
@pytest.mark.parametrize("same_patients", [True, False], ids=["seeds", "folds"])
def test_coverage_of_a_mean_whose_truth_is_zero(same_patients, training_luck):
    random, covered = np.random.default_rng(0), 0
    fold = np.arange(PATIENTS) % REPEATS
    resampling = Resampling.of(np.arange(PATIENTS), fold)
    tested = np.ones((REPEATS, PATIENTS)) if same_patients else (fold == np.arange(REPEATS)[:, None]) * 1.0
    for _ in range(STUDIES):
        values = random.normal(size=PATIENTS) + training_luck * random.normal(size=(REPEATS, 1))
        repeats = (tested * values) @ resampling.counts.T / (tested @ resampling.counts.T)
        found = estimate(*over_repeats(list(repeats), PATIENTS))
        covered += found["low"] < 0 < found["high"]
    assert 0.9 <= covered / STUDIES <= 0.99
