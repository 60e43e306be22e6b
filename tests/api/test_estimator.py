"""The scikit-learn estimators, under scikit-learn's own tools."""

import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_score

import icucast
from icucast import InputError, StayClassifier, StayRegressor

WARD = icucast.simulate(120, outcomes=("shock", "days"), variables=3, useful=3, hours=6)
COHORT = icucast.prepare(WARD.events, stays=WARD.stays, labels=WARD.labels, outcome="shock", hours=6)
CLASSIFIER = StayClassifier(COHORT, method="logistic")
STAYS = CLASSIFIER.stays()
IDS = STAYS["stay_id"].to_numpy()
SHOCK = STAYS["shock"].to_numpy()


def test_a_fit_is_that_of_train_on_those_stays_alone_and_survives_pickling():
    flipped = COHORT.with_labels(1 - COHORT.examples.labels)  # so that a label from the cohort would show
    fitted = StayClassifier(flipped, method="logistic").fit(IDS[:72][::-1, None], SHOCK[:72][::-1])
    tables = {name: getattr(WARD, name).filter(pl.col("stay_id") < IDS[72]) for name in ("events", "stays", "labels")}
    run = icucast.train(tables.pop("events"), **tables, outcome="shock", hours=6, method="logistic", folds=0)
    expected = icucast.predict(run, WARD.events)["prediction"].to_numpy()[72:]
    risks = pickle.loads(pickle.dumps(fitted)).predict_proba(IDS[72:][::-1])
    assert risks[::-1, 1] == pytest.approx(expected)

    copy = clone(fitted)
    assert copy.cohort is flipped
    with pytest.raises(NotFittedError):
        copy.predict(IDS)


def test_a_grid_search_tries_each_setting():
    grid = {"settings": [{"c": 1e-6}, {"c": 0.1}], "seed": [1]}
    split = PredefinedSplit(np.where(np.arange(120) < 72, -1, 0))
    search = GridSearchCV(CLASSIFIER, grid, scoring="roc_auc", cv=split, refit=False, error_score="raise")
    scores = search.fit(STAYS.select("stay_id"), STAYS["shock"]).cv_results_["mean_test_score"]
    assert scores[0] != scores[1]
    assert scores.min() > 0.7


def test_a_patient_on_both_sides_of_a_split_does_not_inflate_the_score(caplog):
    """Half the patients have a copy of their record under another id. The labels are noise that trees can learn."""
    copies = WARD.events.filter(pl.col("stay_id") < IDS[60]).with_columns(pl.col("stay_id") + "b")
    estimator = StayClassifier(icucast.prepare(pl.concat([WARD.events, copies]), hours=6), method="boosting")
    noise = np.random.default_rng(0).integers(2, size=120)
    ids = np.append(IDS, IDS[:60] + "b")
    split = PredefinedSplit([-1] * 120 + [0] * 60)
    [score] = cross_val_score(estimator, ids, np.append(noise, noise[:60]), cv=split, scoring="roc_auc")
    assert 0.3 < score < 0.7
    assert "whose patients have other stays outside X" in caplog.text


def test_classes_and_numbers_are_learned():
    days = WARD.labels["days"].to_numpy()
    assert cross_val_score(StayRegressor(COHORT, "days", "logistic"), IDS, days, cv=KFold(2)).min() > 0
    names = np.array(["short", "medium", "long"])[np.digitize(days, np.quantile(days, [1 / 3, 2 / 3]))]
    fitted = StayClassifier(COHORT, method="logistic", unlabelled=IDS[96:]).fit(IDS[:96], names[:96])
    assert fitted.run_.metrics["cohort"]["stays"] == 120
    assert fitted.predict_proba(IDS).sum(axis=1) == pytest.approx(1)
    assert (fitted.predict(IDS[96:]) == names[96:]).mean() > 0.4


def test_a_stay_without_a_risk_is_not_listed_and_is_refused():
    events = WARD.events.filter((pl.col("stay_id") != IDS[0]) | pl.col("time").is_null())
    estimator = replace(CLASSIFIER, cohort=icucast.prepare(events, hours=6))
    assert estimator.stays()["stay_id"].to_list() == IDS[1:].tolist()
    with pytest.raises(InputError, match=f"no risk, such as {IDS[0]}"):
        estimator.fit(IDS, SHOCK)


@pytest.mark.parametrize(
    ("changes", "stays", "labels", "message"),
    [
        ({}, np.ones((120, 3)), SHOCK, "one column of stay ids"),
        ({}, IDS, SHOCK[1:], "119 labels"),
        ({}, IDS, np.where(SHOCK, 1, np.nan), "a label for every stay"),
        ({"unlabelled": IDS[:1]}, IDS, SHOCK, "given twice"),
        ({"cohort": icucast.prepare(COHORT, every_hour=True)}, IDS, SHOCK, "several a stay"),
    ],
)
def test_mistakes_are_refused(changes, stays, labels, message):
    with pytest.raises(InputError, match=message):
        replace(CLASSIFIER, **changes).fit(stays, labels)
