"""What every registered method promises."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from wards import HOURS, quick, small_tables, small_ward

import icucast
from icucast.cohort.hourly import blocks
from icucast.cohort.splits import patient_index
from icucast.recipes.registry import METHODS
from icucast.validation.folds import Candidate, Folds

WARD = small_ward()
PATIENT = patient_index(WARD)[1]
HELD = PATIENT % 2 == 1
READMITTED = HELD & (np.diff(PATIENT, prepend=-1) == 0)  # the held-out patients' second stays
TESTING = WARD.subset(HELD)
TRUE_RISK = small_tables().truth["shock"].to_numpy()[TESTING.examples.stay]


def fitted(name, cohort, held=HELD):
    """The model of the fold that holds out `held`, by the path that `train` takes."""
    labels = cohort.examples.labels.copy()
    labels[::7, 0] = labels[::5, 1] = np.nan
    folds = Folds(cohort.with_labels(labels), np.where(held, 0, -1), seed=0)
    [validated], _ = folds.run([Candidate(name, quick(name))])
    return validated.models[0]


@pytest.mark.parametrize("name", METHODS)
def test_contract(name, tmp_path):
    """One test to a method, because fitting is what takes the time."""
    model = fitted(name, WARD)
    scored = model.score(TESTING)
    learns_the_planted_signal(scored, TESTING)
    is_calibrated(scored.prediction[:, 0])
    learns_nothing_from_held_out_patients(name, scored)
    numeric_intervals_cover_the_labels(scored)
    if model.method.abilities.intervals:
        risk_intervals_cover_the_truth(name, scored)
    else:
        assert np.isnan([scored.low[:, 0], scored.high[:, 0]]).all()
    assert (model.forecast_weights is not None) == model.method.abilities.forecast_weights
    ignores_later_events(model, TESTING)
    ignores_the_other_stays(model, TESTING, scored)
    if model.method.abilities.causal:
        scores_all_hours_in_one_pass_as_it_does_alone(model, TESTING)

    model.save(tmp_path)
    np.testing.assert_array_equal(icucast.load(tmp_path).score(TESTING), scored)


def learns_the_planted_signal(scored, cohort):
    shock, days = cohort.examples.labels.T
    assert roc_auc_score(shock, scored.prediction[:, 0]) > 0.8
    assert np.corrcoef(days, scored.prediction[:, 1])[0, 1] > 0.45
    assert abs(scored.prediction[:, 0].mean() - shock.mean()) < 0.12


def is_calibrated(risk):
    """The slope is taken against the true risks, so the only luck in it is that of the training labels."""
    line = LogisticRegression(C=1e6).fit(
        np.tile(logit(risk), 2)[:, None], np.repeat([1, 0], len(risk)), np.append(TRUE_RISK, 1 - TRUE_RISK)
    )
    assert 0.5 < line.coef_.item() < 1.6


def learns_nothing_from_held_out_patients(name, scored):
    """A second fit, with their labels flipped and their later stays changed, gives the very same model."""
    labels = np.where(HELD[:, None], 1 - WARD.examples.labels, WARD.examples.labels)
    later = np.repeat(READMITTED, np.diff(WARD.events.offsets))
    events = replace(WARD.events, value=np.where(later, WARD.events.value / 2, WARD.events.value))
    np.testing.assert_array_equal(fitted(name, replace(WARD.with_labels(labels), events=events)).score(TESTING), scored)


def numeric_intervals_cover_the_labels(scored):
    days = TESTING.examples.labels[:, 1]
    assert ((scored.low < scored.prediction) & (scored.prediction < scored.high))[:, 1].all()
    assert 0.8 < np.mean((scored.low[:, 1] <= days) & (days <= scored.high[:, 1])) < 0.98


def risk_intervals_cover_the_truth(name, scored):
    """The records show a stay's state only through noise, so even ideal intervals miss some of its true risks."""
    low, high = scored.low[:, 0], scored.high[:, 0]
    assert ((low < scored.prediction[:, 0]) & (scored.prediction[:, 0] < high)).all()
    assert np.mean((low <= TRUE_RISK) & (high >= TRUE_RISK)) > 0.65
    other = fitted(name, WARD, held=~HELD).score(TESTING)
    assert np.mean((other.low[:, 0] <= high) & (low <= other.high[:, 0])) > 0.95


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
    np.testing.assert_allclose(model.score(cohort.subset(few)), np.array(scored)[:, few], rtol=1e-5, atol=1e-5)
    shorter = replace(cohort.examples, time=np.where(cohort.examples.stay % 3, HOURS, 5.0))
    mixed = replace(cohort, examples=shorter)
    alone = model.score(mixed.subset(shorter.time == 5))
    np.testing.assert_allclose(alone, np.array(model.score(mixed))[:, shorter.time == 5], rtol=1e-5, atol=1e-5)


def scores_all_hours_in_one_pass_as_it_does_alone(model, cohort):
    examples = cohort.examples[np.repeat([0, 1], HOURS)]
    hourly = replace(cohort, examples=replace(examples, time=np.tile(np.arange(1.0, HOURS + 1), 2)))
    [together], [apart] = blocks(hourly), blocks(hourly, shared=False)
    assert len(together.length) == 2
    expected = np.array(model.score_block(apart))[:, np.argsort(apart.example)]
    np.testing.assert_allclose(model.score_block(together), expected, rtol=1e-5, atol=1e-5)
