"""A record that stops early has ended, and sparse records that go on are kept."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

import icucast
from icucast.cohort.schedule import for_training
from icucast.cohort.silence import max_silence, min_variables, observed, silences, too_few_variables
from icucast.validation.leaks import refuse_stopped_records

STAYS = 600
IDS = np.array([f"{number:03d}" for number in range(STAYS)])
DIED = np.random.default_rng(0).random(STAYS) < 0.3
STOPS = DIED & (np.arange(STAYS) % 2 == 0)
LABELS = pl.DataFrame({"stay_id": IDS, "died": DIED.astype(int)})


@cache
def records(gap=1.0, stop=(10, 44), regular=False):
    """Noise, measured about every `gap` hours. The records of half the deaths stop at an hour within `stop`."""
    random = np.random.default_rng(1)
    shape = (STAYS, int(96 / gap) + 1)
    if regular:
        time = np.arange(shape[1]) * gap + random.uniform(0, gap / 4, shape)
    else:
        time = random.exponential(gap, shape).cumsum(axis=1)
    stay, place = np.nonzero(time <= np.where(STOPS, random.uniform(*stop, STAYS), 48)[:, None])
    values = random.normal(80, 5, len(stay))
    return pl.DataFrame({"stay_id": IDS[stay], "time": time[stay, place], "variable": "heart_rate", "value": values})


def kept(cohort):
    return np.isin(IDS, cohort.stays.id[observed(cohort).examples.stay])


def test_the_silence_is_the_time_since_the_last_measurement():
    cohort = for_training(icucast.prepare(records(gap=6.0), labels=LABELS))
    some = cohort.subset(cohort.examples.stay < 9)
    expected = [
        hour - max(records(gap=6.0).filter(pl.col("time") <= hour, stay_id=stay)["time"], default=-np.inf)
        for stay, hour in zip(some.stays.id[some.examples.stay], some.examples.time, strict=True)
    ]
    np.testing.assert_allclose(silences(some), expected)


@pytest.mark.parametrize("end", ["no table", "no column", "some empty", "long after"])
@pytest.mark.parametrize(("gap", "stop"), [(1.0, (10, 44)), (4.0, (10, 41)), (0.5, (44, 47))])
def test_stopped_records_are_left_out_whatever_the_stays_table_says(gap, stop, end):
    stays = {
        "no table": None,
        "no column": pl.DataFrame({"stay_id": IDS}),
        "some empty": pl.DataFrame({"stay_id": IDS, "end": np.where(DIED, np.nan, 90)}, nan_to_null=True),
        "long after": pl.DataFrame({"stay_id": IDS, "end": 90.0}),
    }[end]
    cohort = icucast.prepare(records(gap, stop, regular=True), stays=stays, labels=LABELS)
    np.testing.assert_array_equal(kept(cohort), ~STOPS)


@pytest.mark.parametrize(("gap", "regular"), [(0.3, False), (2.0, False), (5.0, False), (9.0, False), (24.0, True)])
def test_records_that_go_on_are_kept_however_sparse(gap, regular):
    cohort = icucast.prepare(records(gap, (48, 48), regular), labels=LABELS)
    assert kept(cohort).mean() > 0.97
    assert (silences(cohort) <= max_silence(observed(cohort))).mean() > 0.97
    refuse_stopped_records(observed(cohort))


@pytest.mark.parametrize("padding", ["last value", "zero", "a fact on each row", "a counter"])
def test_a_stopped_record_is_found_under_the_padding_of_an_hourly_grid(padding):
    measured = records(stop=(10, 41), regular=True).with_columns(pl.col("time").floor())
    grid = LABELS.select("stay_id").join(pl.DataFrame({"time": np.arange(48.0)}), how="cross")
    grid = grid.join(measured.select("stay_id", "time", pulse="value"), on=["stay_id", "time"], how="left")
    filled = {
        "last value": pl.col("pulse").forward_fill(),
        "zero": pl.col("pulse").fill_null(0),
        "a fact on each row": pl.lit(3).alias("comorbidities"),
        "a counter": (pl.col("time") / 24).alias("days_so_far"),
    }[padding]
    cohort = icucast.prepare(grid.sort("stay_id", "time").with_columns(filled), labels=LABELS, format="wide")
    np.testing.assert_array_equal(kept(cohort), ~STOPS)


def test_a_closing_entry_in_every_record_does_not_hide_a_stop():
    closing = pl.DataFrame({"stay_id": IDS, "time": 47.5, "variable": "chart_checked", "value": 1.0})
    cohort = icucast.prepare(pl.concat([records(stop=(10, 41), regular=True), closing]), labels=LABELS)
    np.testing.assert_array_equal(kept(cohort), ~STOPS)


def test_a_score_that_stands_still_is_no_padding():
    events = records(stop=(48, 48), regular=True)
    moves = (pl.col("value") > 86).cum_sum().over("stay_id")
    scores = events.with_columns(variable=pl.lit("gcs"), value=(10 + moves).clip(upper_bound=15))
    assert kept(icucast.prepare(scores, labels=LABELS)).all()


def test_an_extract_that_is_cut_for_everyone_is_judged_from_the_cut():
    cohort = icucast.prepare(records(stop=(4, 18), regular=True).filter(pl.col("time") <= 24), labels=LABELS)
    np.testing.assert_array_equal(kept(cohort), ~STOPS)
    assert (silences(observed(cohort)) <= max_silence(observed(cohort))).all()


def test_later_events_and_labels_do_not_change_who_is_kept():
    events = records()
    later = events.unique("stay_id").with_columns(time=60.0)
    changed = icucast.prepare(pl.concat([events, later]), labels=LABELS.with_columns(died=1 - pl.col("died")))
    np.testing.assert_array_equal(kept(changed), kept(icucast.prepare(events, labels=LABELS)))


def test_a_database_that_knows_the_end_is_believed_and_one_stopped_record_does_not_set_the_limit():
    cohort = icucast.prepare(records(regular=True), stays=pl.DataFrame({"stay_id": IDS, "end": 90.0}), labels=LABELS)
    database = replace(cohort, source="mimic4")
    assert kept(database).all()
    assert max_silence(database) <= 13


def test_every_hour_keeps_a_stopped_record_up_to_its_last_event():
    events = records(regular=True)
    hourly = observed(for_training(icucast.prepare(events, labels=LABELS)))
    last_event = events.group_by("stay_id").agg(pl.col("time").max()).sort("stay_id")["time"].to_numpy()
    np.testing.assert_array_equal(hourly.latest().examples.time, np.where(STOPS, np.floor(last_event), 48))


def test_random_labels_stay_at_chance_in_train_compare_and_evaluate():
    events = records(gap=0.5)
    run = icucast.train(events, labels=LABELS, method="logistic", folds=2)
    study = icucast.compare(events, labels=LABELS, methods="logistic", folds=2, workers=1)
    assert run.metrics["outcomes"]["died"]["auroc"]["value"] < 0.58
    assert np.mean([row["auroc"] for row in study.rows]) < 0.58
    assert "still being measured" in run.metrics["cohort"]["flow"][-1][0]

    # This model is told that every stay lasted, so it learns the silence, and allows one of half a day.
    cohort = icucast.prepare(events, stays=pl.DataFrame({"stay_id": IDS, "end": 90.0}), labels=LABELS)
    misled = icucast.train(replace(cohort, source="mimic4"), method="logistic", folds=2)
    assert misled.metrics["outcomes"]["died"]["auroc"]["value"] > 0.68
    assert icucast.evaluate(misled.model, events, labels=LABELS).metrics["outcomes"]["died"]["auroc"]["value"] < 0.6


def test_sparse_records_that_stop_at_the_outcome_are_refused_until_their_end_is_given():
    events = records(12.0, (5, 30), regular=True).filter(pl.col("time") % 24 < 12)
    training = {"labels": LABELS, "method": "logistic", "folds": 0}
    with pytest.raises(icucast.InputError, match=r"last measurement alone predict died.*`end`"):
        icucast.train(events, **training)
    stays = pl.DataFrame({"stay_id": IDS, "end": np.where(STOPS, 30.0, 90.0)})
    assert icucast.train(events, stays=stays, **training).metrics["cohort"]["stays"] == (~STOPS).sum()
    discharges = LABELS.select("stay_id", end=500)
    with pytest.raises(icucast.InputError, match="last measurement alone predict died"):
        icucast.train(events, stays=discharges, **training)
    days = LABELS.select(
        "stay_id", days=pl.Series(np.random.default_rng(0).uniform(2, 3, STAYS)) - 1.9 * pl.col("died")
    )
    with pytest.raises(icucast.InputError, match="last measurement alone predict days"):
        icucast.train(events, **training | {"labels": days})
    allowed = icucast.train(events, allow="silence", **training)
    assert allowed.metrics["cohort"]["stays"] == STAYS

    with pytest.raises(icucast.InputError, match="last measurement alone predict died"):
        icucast.select_forecasts(events, encoder=None, labels=LABELS)
    with pytest.raises(icucast.InputError, match="last measurement alone predict died"):
        icucast.evaluate(allowed.model, events, labels=LABELS)
    assert icucast.evaluate(allowed.model, events, labels=LABELS, allow="silence").metrics["cohort"]["stays"] > 550


def test_physionet_2012_keeps_its_risks(real_data):
    cohort = icucast.prepare(real_data("physionet2012") / "set-a")
    labs = icucast.prepare(cohort, variables=["Creatinine", "BUN", "Glucose", "Na", "K", "WBC", "HCT", "Lactate"])
    assert observed(cohort).stay_count == 4000
    for data, limit, share in ((cohort, 10, 0.990), (replace(cohort, source="table"), 4, 0.978), (labs, 25, 0.976)):
        assert max_silence(observed(data)) == limit
        enough = ~too_few_variables(data, min_variables(observed(data)))
        assert ((silences(data) <= limit) & enough).mean() == pytest.approx(share, abs=0.001)
