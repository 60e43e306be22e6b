"""What every registered method promises."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from wards import HOURS, quick, small_ward

import icucast
from icucast.cohort.hourly import blocks
from icucast.model import Model
from icucast.recipes.registry import METHODS


def fitted(name, cohort):
    method = quick(name)
    return Model.fit(name, method, cohort, method.pretraining.run(cohort, 0), 0)


@pytest.fixture(scope="module")
def cohorts():
    """Half to train on, with some labels missing, and half to score."""
    cohort = small_ward()
    training = cohort.subset(cohort.examples.stay % 2 == 0)
    labels = training.examples.labels.copy()
    labels[::7, 0] = labels[::5, 1] = np.nan
    return training.with_labels(labels), cohort.subset(cohort.examples.stay % 2 == 1)


@pytest.mark.parametrize("name", METHODS)
def test_contract(name, cohorts, tmp_path):
    """One test to a method, because fitting is what takes the time."""
    training, testing = cohorts
    model = fitted(name, training)
    scored = model.score(testing)
    learns_the_planted_signal(scored, testing)
    gives_the_intervals_it_claims(model, scored)
    ignores_later_events(model, testing)
    ignores_the_other_stays(model, testing, scored)
    if model.method.abilities.causal:
        scores_all_hours_in_one_pass_as_it_does_alone(model, testing)

    model.save(tmp_path)
    np.testing.assert_array_equal(icucast.load(tmp_path).score(testing), scored)
    np.testing.assert_array_equal(fitted(name, training).score(testing), scored)


def learns_the_planted_signal(scored, cohort):
    shock, days = cohort.examples.labels.T
    assert roc_auc_score(shock, scored.prediction[:, 0]) > 0.8
    assert np.corrcoef(days, scored.prediction[:, 1])[0, 1] > 0.45
    assert abs(scored.prediction[:, 0].mean() - shock.mean()) < 0.12


def gives_the_intervals_it_claims(model, scored):
    has_interval = (scored.low < scored.prediction) & (scored.prediction < scored.high)
    assert has_interval[:, 1].all()
    if model.method.abilities.intervals:
        # A learned variance can shrink until it rounds to 0, as tp-amtl-aleatoric's does for a few stays.
        assert ((scored.low <= scored.prediction) & (scored.prediction <= scored.high)).all()
        assert has_interval[scored.epistemic[:, 0] > 0, 0].all()
        assert has_interval[:, 0].mean() > 0.9
    else:
        assert np.isnan(scored.low[:, 0]).all()
    assert (model.forecast_weights is not None) == model.method.abilities.forecast_weights


def ignores_later_events(model, cohort):
    """Scored half an hour early, the rest of that hour changes nothing, and the part before it does."""
    early = replace(cohort, examples=replace(cohort.examples, time=cohort.examples.time - 0.5))

    def with_changed(chosen):
        events = replace(cohort.events, value=np.where(chosen, 0.6, 1).astype(np.float32) * cohort.events.value)
        return model.score(replace(early, events=events)).prediction

    time, before = cohort.events.time, model.score(early).prediction
    np.testing.assert_array_equal(with_changed(time > HOURS - 0.5), before)
    assert (with_changed((time > HOURS - 1) & (time <= HOURS - 0.5)) != before).any()


def ignores_the_other_stays(model, cohort, scored):
    few = np.array([3, 70, 71])
    np.testing.assert_allclose(model.score(cohort.subset(few)), np.array(scored)[:, few], atol=1e-5)
    shorter = replace(cohort.examples, time=np.where(cohort.examples.stay % 3, HOURS, 5.0))
    mixed = replace(cohort, examples=shorter)
    alone = model.score(mixed.subset(shorter.time == 5))
    np.testing.assert_allclose(alone, np.array(model.score(mixed))[:, shorter.time == 5], atol=1e-5)


def scores_all_hours_in_one_pass_as_it_does_alone(model, cohort):
    examples = cohort.examples[np.repeat([0, 1], HOURS)]
    hourly = replace(cohort, examples=replace(examples, time=np.tile(np.arange(1.0, HOURS + 1), 2)))
    [together], [apart] = blocks(hourly), blocks(hourly, shared=False)
    assert len(together.length) == 2
    expected = np.array(model.score_block(apart))[:, np.argsort(apart.example)]
    np.testing.assert_allclose(model.score_block(together), expected, atol=1e-5)
