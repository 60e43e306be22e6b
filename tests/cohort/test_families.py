from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from live_stays import every_hour, fit, some_events
from scipy.special import expit, logit
from wards import small_ward

import icucast
from icucast.cohort.cohort import Outcome
from icucast.cohort.families import joined
from icucast.cohort.kinds import BINARY
from icucast.stats.calibration import Calibration
from icucast.stats.scored import Scored

CLASSES = (Outcome("to=home", family="to", classes=2), Outcome("to=ward", family="to", classes=2))
HORIZONS = (Outcome("late", family="aki", within=72.0), Outcome("soon", family="aki", within=24.0))


def test_classes_add_up_and_horizons_never_fall_and_nothing_else_moves():
    home, ward, other = (Outcome(name, family="to", classes=3) for name in ("to=home", "to=ward", "to=other"))
    outcomes = (home, ward, Outcome("shock"), *HORIZONS, other)
    risks = np.array([[0.2, 0.2, 0.3, 0.1, 0.4, 0.4], [0.5, 0.3, 0.9, 0.6, 0.4, 0.2]])
    expected = [[0.25, 0.25, 0.3, 0.4, 0.4, 0.5], risks[1]]
    np.testing.assert_allclose(expit(joined(outcomes, logit(risks))), expected)
    np.testing.assert_array_equal(joined((home, ward), risks[:, :2]), risks[:, :2])
    assert np.isfinite(joined(CLASSES, np.array([[-900.0, -900.0], [900.0, -900.0]]))).all()


@pytest.mark.parametrize("outcomes", [CLASSES, HORIZONS])
def test_intervals_and_explanations_follow_the_joint_step(outcomes):
    lines = (Calibration(BINARY, 1.0, -3.0), Calibration(BINARY, 1.0, 1.0))
    model = replace(every_hour(), outcomes=outcomes, calibrations=lines)
    events = some_events(1)
    found = icucast.explain(model, events, events["stay_id"][0])
    first, second = risks = found.predictions["prediction"].to_numpy()
    assert first == pytest.approx(1 - second if outcomes is CLASSES else second)
    assert np.allclose(logit(found.predictions.select("low", "high").to_numpy()).mean(axis=1), logit(risks))
    totals = found.contributions.group_by("outcome", maintain_order=True).agg(pl.sum("contribution"))
    np.testing.assert_allclose(totals["contribution"], logit(risks), atol=1e-4)


def test_censoring_weights_reach_the_calibration_and_the_metrics():
    whole = small_ward().with_outcomes([0])
    labels = whole.examples.labels
    lost = (labels == 0) & (np.arange(len(labels))[:, None] % 2 == 0)
    examples = replace(whole.examples, labels=np.where(lost, np.nan, labels), censoring=2 - labels)
    censored = replace(whole, examples=examples).subset(~lost[:, 0])
    model = fit("logistic", censored)
    assert model.score(whole).prediction.mean() == pytest.approx(labels.mean(), abs=0.03)
    scored = Scored.of_outcome(censored, 0, model.score(censored).prediction)
    assert scored.mean(scored.labels)[0] == pytest.approx(labels.mean(), abs=0.01)
    assert scored.labels.mean() > labels.mean() + 0.06
