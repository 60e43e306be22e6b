"""Copies of a record, a patient's later stays and a dominant weight must not flatter the evidence."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from wards import HOURS, small_tables, small_ward

import icucast
from icucast import InputError
from icucast.cohort import splits
from icucast.recipes.pretraining import Pretraining
from icucast.validation.checks import refuse_dominant_weights
from icucast.validation.duplicates import with_duplicates_tied
from icucast.validation.folds import Folds

WARD = small_tables()
RANDOM_LABELS = WARD.labels.select("stay_id", coin=np.random.default_rng(1).integers(0, 2, 500))
TIME = pl.col("time")


def copied(table, name="copy"):
    return table.with_columns(stay_id=f"{name} of " + pl.col("stay_id"))


def tied(events):
    return with_duplicates_tied(icucast.prepare(events, hours=HOURS))


@pytest.mark.parametrize(
    ("changed", "least"),
    [
        (lambda events: events, 500),
        (lambda events: events.with_columns(TIME + 0.37), 495),
        (lambda events: events.with_columns(TIME.ceil()), 495),
        (lambda events: events.filter(TIME.fill_null(0) < 9), 480),
        (lambda events: events.filter(pl.col("variable") != WARD.useful[0]), 480),
    ],
    ids=["equal", "shifted", "rounded times", "cut short", "a variable less"],
)
def test_a_copy_is_tied_to_its_original_and_to_nobody_else(changed, least):
    stays = tied(pl.concat([WARD.events, copied(changed(WARD.events))])).stays
    original = np.char.replace(np.array([stays.id, stays.patient], str), "copy of ", "")
    assert (original[0] == original[1]).all()
    assert (stays.id != stays.patient).sum() >= least


def test_an_oversampled_patient_is_one_patient():
    rare = WARD.events.filter(pl.col("stay_id") < "s0-000010")
    assert tied(pl.concat([WARD.events, *(copied(rare, number) for number in range(20))])).patient_count == 500


def test_thin_empty_and_default_records_tie_no_strangers():
    random = np.random.default_rng(0)
    thin = [
        (f"thin {stay}", 1.0, name, float(random.integers(low, high)))
        for stay in range(400)
        for name, low, high in (("heart_rate", 70, 90), ("respiratory_rate", 14, 20), ("gcs", 14, 16))
    ]
    carried = [(f"weighed {stay}", float(hour), "weight", 83.4) for stay in range(2) for hour in range(HOURS)]
    defaults = [(f"default {stay}", 0.0, name, 1.5) for stay in range(12) for name in WARD.useful]
    others = pl.DataFrame(thin + carried + defaults, WARD.events.schema, orient="row")
    events = pl.concat([WARD.events, others])
    stays = pl.DataFrame({"stay_id": [*events["stay_id"].unique(), "empty 1", "empty 2"]})
    cohort = icucast.prepare(events, stays=stays, hours=HOURS)
    assert with_duplicates_tied(cohort) is cohort


def test_random_labels_of_patients_given_twice_are_at_chance():
    events = pl.concat([WARD.events, copied(WARD.events)])
    cohort = icucast.prepare(events, labels=pl.concat([RANDOM_LABELS, copied(RANDOM_LABELS)]), hours=HOURS)
    settings = {"trees": 40, "rate": 0.3}
    run = icucast.train(cohort, method="boosting", folds=3, settings=settings)
    assert run.metrics["outcomes"]["coin"]["auroc"]["value"] == pytest.approx(0.5, abs=0.07)
    assert run.metrics["cohort"]["patients"] == 500
    # Inner folds that split the copies would find the trees well calibrated, and leave the risks bold.
    assert run.model.score(cohort).prediction.std() < 0.25

    study = icucast.compare(cohort, methods="boosting", budgets=300, folds=3, settings=settings, workers=1)
    assert np.mean([row["auroc"] for row in study.rows]) == pytest.approx(0.5, abs=0.07)
    assert {row["labels"] for row in study.rows} == {300}


@pytest.mark.parametrize(
    ("labelled", "readmissions", "pretrainings"),
    [(500, False, 1), (500, True, 4), (100, True, 2)],
    ids=["one time each", "readmissions", "readmissions and few labels"],
)
def test_no_pretraining_reads_a_tested_patient_who_has_several_times(labelled, readmissions, pretrainings):
    cohort = splits.with_budget(small_ward(), labelled, seed=0)
    if not readmissions:
        cohort = replace(cohort, stays=replace(cohort.stays, patient=cohort.stays.id))
    folds = Folds(cohort, splits.folds(cohort, 3, 0), 0, pretrain=lambda _, seen, __: set(seen.patients))
    read = {number: folds.pretrained(Pretraining(), number) for number in (0, 1, 2, None)}
    assert len(set(map(id, read.values()))) == pretrainings
    assert read[None] == set(cohort.patients)
    for number in range(3):
        assert read[number].isdisjoint(folds.holding_out(number).testing.patients) == readmissions


@pytest.mark.parametrize("outcome", ["shock", "days"])
@pytest.mark.parametrize("label", [0, 1])
def test_one_huge_weight_is_refused(outcome, label):
    stay = WARD.labels.filter(shock=label)["stay_id"][0]
    labels = WARD.labels.select("stay_id", outcome, weight=pl.when(stay_id=stay).then(1000).otherwise(1))
    cohort = icucast.prepare(WARD.events, labels=labels, hours=HOURS)
    with pytest.raises(InputError, match=f"'{stay}' has the sampling weight 1000, where 1 is usual"):
        icucast.train(cohort, method="logistic")
    with pytest.raises(InputError, match="sampling weight 1000"):
        icucast.compare(cohort, methods="logistic")


def test_the_weights_of_real_sampling_designs_are_accepted():
    cohort = small_ward()
    shock = cohort.examples.labels[:, 0]
    random = np.random.default_rng(0)
    case_control = np.where(shock, 1, 1000)
    two_phase = np.where(random.random(500) < np.where(shock, 0.03, 0.4), 25, 1)
    inverse_propensity = 1 / random.uniform(0.05, 1, 500)
    for weight in (case_control, two_phase, inverse_propensity):
        refuse_dominant_weights(replace(cohort, examples=replace(cohort.examples, weight=weight.astype(np.float32))))


@pytest.mark.parametrize("values", [(["home", "ward", "rehab"], ["morgue", "hospice"]), (["0", "0.1"], ["-5", "7"])])
@pytest.mark.parametrize("time", [None, 1.0])
def test_a_leak_through_several_levels_or_both_tails_is_refused(values, time):
    random = np.random.default_rng(0)
    cells = [str(random.choice(values[label])) for label in WARD.labels["shock"]]
    leak = WARD.labels.select("stay_id", time=pl.lit(time, pl.Float64), variable=pl.lit("went"), value=pl.Series(cells))
    events = pl.concat([WARD.events.cast({"value": pl.String}), leak])
    with pytest.raises(InputError, match="'went' alone predicts shock"):
        icucast.train(events, labels=WARD.labels, outcome="shock", hours=HOURS, method="logistic", folds=0)
    with pytest.raises(InputError, match="'went' alone predicts shock"):
        icucast.select_forecasts(events, encoder=None, labels=WARD.labels, outcome="shock", hours=HOURS)


def test_labels_timed_at_the_outcome_neither_train_nor_test_a_model():
    hour = np.where(WARD.labels["shock"], np.random.default_rng(0).uniform(5, HOURS - 1, 500), HOURS)
    labels = WARD.labels.select("stay_id", mortality="shock", prediction_time=hour)
    reading = {"labels": labels, "columns": {"time": "prediction_time"}}
    with pytest.raises(InputError, match="time alone predicts mortality"):
        icucast.train(WARD.events, method="logistic", folds=0, **reading)
    with pytest.raises(InputError, match="time alone predicts mortality"):
        icucast.evaluate("builtin", WARD.events, **reading)


def test_selecting_forecasts_leaves_the_test_split_alone():
    cohort = small_ward().with_outcomes([0])
    split = np.full(500, "train", object)
    split[cohort.examples.stay[cohort.examples.labels[:, 0] == 1][1:]] = "held_out"
    with pytest.raises(InputError, match="shock has 1 positive"):
        icucast.select_forecasts(replace(cohort, stays=replace(cohort.stays, split=split)), encoder=None)
