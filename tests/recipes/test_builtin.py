"""The shipped model, and `stack` starting from it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from wards import cohort_of, quick

import icucast
from icucast.cohort.cohort import Outcome, Variable
from icucast.cohort.hourly import blocks
from icucast.model import Model
from icucast.recipes.builtin import method as builtin
from icucast.recipes.builtin.inputs import catalogue_variables
from icucast.recipes.registry import METHODS

HOURS = 6
STAYS = 900
# The usual value, and how far one standard deviation of illness moves it.
ILLNESS = {
    "heart_rate": (88, 14),
    "systolic_bp_noninvasive": (118, -14),
    "respiratory_rate": (20, 3.5),
    "bun": (40, 10),
    "lactate": (3, 0.7),
    "bicarbonate": (23, -3),
}
VARIABLES = catalogue_variables()
PLACE = {variable.name: place for place, variable in enumerate(VARIABLES)}


@cache
def model():
    return icucast.load(builtin.FOLDER)


def stays(*records, hour=HOURS):
    """Each record maps variables to the value that they have at every hour."""
    events = [
        (stay, time, PLACE[name], value)
        for stay, record in enumerate(records)
        for name, value in record.items()
        for time in ([-np.inf] if name == "age" else range(1, hour + 1))
    ]
    return cohort_of(VARIABLES, events, [(stay, hour) for stay in range(len(records))])


def patient(illness=0.0, **others):
    return {name: usual + illness * change for name, (usual, change) in ILLNESS.items()} | {"age": 60} | others


@cache
def ward():
    """Stays whose variables are independent, with deaths drawn from twice the odds of the built-in model's risk."""
    random = np.random.default_rng(0)
    records = [
        {name: usual + change * np.clip(random.normal(), -3, 3) for name, (usual, change) in ILLNESS.items()}
        | {"age": random.uniform(20, 90)}
        for _ in range(STAYS)
    ]
    cohort = stays(*records)
    risk = expit(logit(model().score(cohort).prediction[:, 0]) + np.log(2))
    return cohort, risk, (random.random(STAYS) < risk).astype(np.float32)


def labelled(labels, count, name="mortality", cohort=None):
    cohort = cohort or ward()[0]
    known = np.where(np.arange(STAYS) < count, labels, np.nan).astype(np.float32)[:, None]
    examples = replace(cohort.examples, labels=known, onset=known * np.nan)
    return replace(cohort, outcomes=(Outcome(name),), examples=examples)


def stack(**settings):
    return quick("stack").changed({"pretraining.encoders": 0, "trees": 10} | settings)


def fitted(cohort, **settings):
    method = stack(**settings)
    return Model.fit("stack", method, cohort, method.pretraining.run(cohort, 0), 0)


def test_it_fits_in_the_package():
    assert sum(file.stat().st_size for file in builtin.FOLDER.iterdir()) <= 5_000_000


def test_it_reads_the_catalogue_as_it_is_today():
    assert model().variables == VARIABLES


@pytest.mark.parametrize(
    ("outcome", "finding"),
    [
        ("mortality", {"age": 88, "gcs": 5, "lactate": 8}),
        ("sepsis", {"temperature": 39.2, "wbc": 24}),
        ("hypotension_next_24h", {"mean_bp": 58}),
        ("respiratory_failure_next_24h", {"pao2": 62, "fio2": 0.9}),
        ("liver_dysfunction_next_24h", {"bilirubin": 7}),
        ("low_platelets_next_24h", {"platelets": 60}),
        ("coma_next_24h", {"gcs_eye": 1, "gcs_motor": 2, "gcs_verbal": 1}),
        ("fever_next_24h", {"temperature": 39.2}),
    ],
)
def test_a_finding_raises_the_risk_that_it_should(outcome, finding):
    usual, ill = model().score(stays(patient(), patient(**finding))).prediction
    index = [one.name for one in model().outcomes].index(outcome)
    assert ill[index] > 1.5 * usual[index]


def test_a_stay_scores_the_same_alone_and_live():
    cohort = stays(patient(-1), patient(2, gcs=9), patient(0, urine=20))
    together = model().score(cohort)
    assert np.isnan(together.low).all()
    np.testing.assert_allclose(model().score(stays(patient(2, gcs=9))).prediction[0], together.prediction[1], rtol=1e-5)
    follower = model().follow()
    follower.add({"time": None, "variable": "age", "value": 60})
    for hour in range(1, HOURS + 1):
        record = patient(2, gcs=9).items()
        risks = follower.add([{"time": hour, "variable": name, "value": x} for name, x in record if name != "age"])
    np.testing.assert_allclose([risk.prediction for risk in risks.values()], together.prediction[1], rtol=1e-5)


def test_it_refuses_children_sparse_stays_and_hours_that_it_never_saw():
    pressures = {"systolic_bp": 120, "diastolic_bp": 70, "heart_rate": 80}
    predictions, reasons = model().predict(stays(patient(), patient(age=9), pressures, pressures | {"spo2": 97}))
    assert reasons[:, 0].tolist() == ["", builtin.CHILD, builtin.TOO_FEW_INPUTS, ""]
    assert np.isnan(predictions.prediction[:, 0]).tolist() == [False, True, True, False]
    given = model().predict(stays(patient(), hour=60))[1][0] == ""
    assert [outcome.name for outcome, has_risk in zip(model().outcomes, given, strict=True) if has_risk] == ["sepsis"]


def test_contributions_add_up_in_the_patients_own_variables():
    cohort = stays(patient(-1, gcs_eye=1, gcs_motor=1, gcs_verbal=1, lactate=9))
    [hourly] = blocks(cohort)
    parts = model().predictor.contributions(hourly, model().pretrained)
    score = model().predictor.estimates(hourly, model().pretrained).score[0]
    np.testing.assert_allclose(parts.baseline + parts.columns.sum(axis=1), score, atol=1e-4)
    of_death = dict(zip(cohort.channels + cohort.facts, parts.columns[0], strict=True))
    assert of_death["lactate"] > 0.1
    assert of_death["gcs_eye"] + of_death["gcs_motor"] + of_death["gcs_verbal"] > 0.1
    assert of_death["gcs"] == of_death["systolic_bp"] == 0  # not what this site charts


def test_stack_starts_from_the_score_that_the_outcome_is(tmp_path, monkeypatch):
    cohort, risk, died = ward()
    run = fitted(labelled(died, 60, "Hospital_Death"))
    [borrowed] = run.predictor.borrowed()
    assert borrowed.named > 0.8
    assert max(borrowed.weight, key=borrowed.weight.get) == "mortality"
    predicted = run.score(cohort).prediction[:, 0]
    local = fitted(labelled(died, 60), builtin=False).score(cohort).prediction[:, 0]
    assert np.corrcoef(predicted, risk)[0, 1] > 0.97 > np.corrcoef(local, risk)[0, 1]

    [hourly] = blocks(cohort.subset(cohort.examples.stay == 3))
    parts = run.predictor.contributions(hourly, run.pretrained)
    total = parts.baseline + parts.columns.sum(axis=1) + sum(parts.remainders.values())
    np.testing.assert_allclose(total, run.predictor.estimates(hourly, run.pretrained).score[0], atol=1e-4)

    run.save(tmp_path)
    monkeypatch.setattr(builtin, "FOLDER", tmp_path / "gone")  # the run must hold its own copy
    np.testing.assert_array_equal(icucast.load(tmp_path).score(cohort).prediction[:, 0], predicted)


def test_labels_overrule_the_name():
    cohort, _, died = ward()
    survived = labelled(1 - died, 300)
    run = fitted(survived)
    assert run.predictor.borrowed()[0].named < 0.01
    assert stack().known_outcomes(survived) == [False]
    with_it, without = (
        roc_auc_score(1 - died[300:], one.score(cohort).prediction[300:, 0])
        for one in (run, fitted(survived, builtin=False))
    )
    assert with_it > without - 0.01 > 0.6


def test_two_events_train_an_outcome_that_it_knows():
    cohort, risk, died = ward()
    labels = np.full(STAYS, np.nan)
    labels[np.flatnonzero(died)[:2]] = 1
    labels[np.flatnonzero(died == 0)[:8]] = 0
    assert stack().known_outcomes(labelled(labels, STAYS)) == [True]
    assert stack().known_outcomes(labelled(labels, STAYS, "delirium")) == [False]
    assert stack(builtin=False).known_outcomes(labelled(labels, STAYS)) == [False]
    predictions = fitted(labelled(labels, STAYS)).score(cohort)
    slope = np.polyfit(logit(predictions.prediction[:, 0]), logit(risk), 1)[0]
    assert 0.7 < slope < 1.4
    assert np.mean((predictions.low[:, 0] < risk) & (risk < predictions.high[:, 0])) > 0.85


def test_stack_goes_without_it_on_unknown_variables_and_on_children():
    cohort, _, died = ward()
    renamed = tuple(Variable(f"x{place}", static=one.static) for place, one in enumerate(VARIABLES))
    unknown = labelled(died, 100, cohort=replace(cohort, variables=renamed))
    run = fitted(unknown)
    assert run.predictor.scorer is None
    np.testing.assert_array_equal(run.score(unknown), fitted(unknown, builtin=False).score(unknown))
    assert stack().scorer(stays(patient(age=4), patient(age=11))) is None


def test_no_other_method_has_the_setting():
    assert [name for name, entry in METHODS.items() if "builtin" in entry.method.settings()] == ["stack"]
