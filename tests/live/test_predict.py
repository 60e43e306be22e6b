"""Which times are scored, in training and in `predict`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from live_stays import assert_agree, every_hour, one_time, some_events
from scipy.special import expit
from typer.testing import CliRunner
from wards import HOURS, small_tables, small_ward

import icucast
from icucast.cli import app
from icucast.cohort.kinds import BINARY
from icucast.cohort.schedule import for_training
from icucast.cohort.times import PredictionTimes
from icucast.stats.calibration import Calibration


def events_until(**last):
    rows = [(stay, time, "lactate", 2.0) for stay, end in last.items() for time in (0.5, end)]
    return pl.DataFrame(rows, ["stay_id", "time", "variable", "value"], orient="row")


def times_of(frame):
    return dict(frame.filter(outcome="shock").group_by("stay_id").agg("time").iter_rows())


def test_one_label_holds_at_each_whole_hour_before_the_end_and_the_onset():
    events = events_until(a=3.0, b=2.0, c=3.0, d=3.0)
    stays = pl.DataFrame({"stay_id": list("abcd"), "end": [None, 2.5, None, None]})
    labels = pl.DataFrame({"stay_id": list("abc"), "shock": [0, 1, 1]})
    cohort = icucast.prepare(events, stays=stays, labels=labels, hours=4, until_end=True)
    onset = np.float32([[np.nan], [np.nan], [3], [np.nan]])
    examples = for_training(replace(cohort, examples=replace(cohort.examples, onset=onset))).examples
    assert examples.time.tolist() == [1, 2, 3, 4, 1, 2, 1, 2, 3, 4, 1, 2, 3, 4]
    np.testing.assert_array_equal(examples.labels[:, 0], [0] * 4 + [1] * 4 + [np.nan] * 6)


def test_hourly_labels_are_used_as_they_are_and_a_few_times_are_refused():
    def labelled_at(*times):
        labels = pl.DataFrame({"stay_id": "a", "time": times, "shock": [0, 0, 1]})
        return for_training(icucast.prepare(events_until(a=3.0), labels=labels))

    assert labelled_at(1, 2, 3).examples.labels[:, 0].tolist() == [0, 0, 1]
    with pytest.raises(icucast.InputError, match="say nothing of the hours between"):
        labelled_at(6, 12, 24)


def test_train_keeps_the_stays_that_ended_early():
    ward = small_tables()
    stays = ward.stays.with_columns(end=pl.when(pl.int_range(pl.len()) < 100).then(4.5))
    reading = {"stays": stays, "labels": ward.labels.head(150), "outcome": "shock", "hours": HOURS}
    run = icucast.train(ward.events, method="logistic", folds=0, every_hour=True, **reading)
    assert run.model.times == PredictionTimes(0, HOURS, ())
    assert run.fingerprints.recognise(small_ward()).labelled[:100].all()


def test_calibration_follows_a_slope_that_changes_with_the_hour():
    random, hours = np.random.default_rng(0), np.tile(np.arange(1.0, 49), 1000)
    score = random.normal(-1, 1.5, len(hours))
    labels = random.random(len(hours)) < expit((0.6 + hours / 60) * score + hours / 48)
    line = Calibration.fit(score, labels, np.ones(len(hours)), BINARY, hours)
    for hour in (4, 24, 40):
        assert (line.at(hour).slope, line.at(hour).intercept) == pytest.approx((0.6 + hour / 60, hour / 48), abs=0.08)
    assert Calibration.fit(score, labels, np.ones(len(hours)), BINARY, np.full(len(hours), 48.0)).drift == (0, 0)
    assert every_hour().calibrations[0].drift != (0, 0)


def test_without_a_time_each_model_takes_its_own():
    events = events_until(early=2.25, middle=7.0, long=30.0)
    assert times_of(icucast.predict(one_time(), events)) == {"early": [12], "middle": [12], "long": [12]}
    assert times_of(icucast.predict(every_hour(), events)) == {"early": [2.25], "middle": [7], "long": [30]}
    few = replace(every_hour(), times=PredictionTimes(4, 12, (4, 8, 12)))
    assert times_of(icucast.predict(few, events.filter(stay_id="middle"))) == {"middle": [4, 8]}
    assert few.follow().add(events.filter(stay_id="middle"))["shock"].time == 8


def test_a_trajectory_runs_to_the_end_or_the_last_event():
    events = events_until(ended=2.25, going=2.25, long=30.0, quiet=1.0)
    stays = pl.DataFrame({"stay_id": ["ended", "going", "long", "quiet"], "end": [2.5, None, None, 4.0]})
    found = times_of(icucast.predict(every_hour(), events, stays=stays, every_hour=True))
    assert found == {"ended": [1, 2], "going": [1, 2, 3], "long": [*range(1, 13)], "quiet": [1, 2, 3, 4]}


def test_each_point_of_a_trajectory_knows_neither_later_events_nor_the_end():
    events = some_events()
    stays = events.select("stay_id").unique().with_columns(end=6.0)
    whole = icucast.predict(every_hour(), events, every_hour=True)
    cut = events.filter(pl.col("time").fill_null(0) <= 5)
    assert_agree(whole.filter(time=5), icucast.predict(every_hour(), cut, stays=stays, hours=5))


def test_times_in_the_labels_are_scored_where_the_model_has_them():
    labels = pl.DataFrame({"stay_id": "a", "time": [2.5, 9.0, 20.0], "shock": [0, 1, 1]})
    found = icucast.predict(every_hour(), events_until(a=9.0), labels=labels)
    assert times_of(found) == {"a": [2.5, 9, 20]}
    assert times_of(found.drop_nulls("prediction")) == {"a": [2.5, 9]}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (one_time, {"every_hour": True}, "hour 12 only.*--every-hour"),
        (one_time, {"hours": 6}, "no risk at hour 6.*--every-hour"),
        (every_hour, {"hours": 13}, "no risk at hour 13"),
        (one_time, {"outcome": "fever"}, "no outcome fever"),
        (every_hour, {"every_hour": "no"}, "True or False"),
        (one_time, {"meds": True}, "one binary outcome"),
        (one_time, {"out": "risks.xlsx"}, "ends in .csv"),
    ],
)
def test_refusals_give_the_remedy(model, options, message):
    with pytest.raises(icucast.InputError, match=message):
        icucast.predict(model(), some_events(), **options)


def test_the_command_writes_safe_text_and_says_what_it_left_out(tmp_path, caplog):
    one_time().save(tmp_path)
    events = pl.concat([events_until(**{"=1+1": 11.0, "007": 11.0, "gone": 3.0}), events_until(gone=2.0)])
    events = pl.concat([events, events.head(1).with_columns(variable=pl.lit("mood"))])
    events.write_csv(tmp_path / "events.csv")
    pl.DataFrame({"stay_id": ["=1+1", "007", "gone"], "end": [20, 20, 4]}).write_csv(tmp_path / "stays.csv")
    given = [
        "predict",
        tmp_path,
        tmp_path / "events.csv",
        "--stays",
        tmp_path / "stays.csv",
        "--outcome",
        "shock",
    ]

    def run(out):
        return CliRunner().invoke(
            app, [*map(str, given), "--variances", "--out", str(tmp_path / out)], catch_exceptions=False
        )

    assert "Predictions: 2 of 3 rows" in run("out.csv").output
    found = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert found["stay_id"].to_list() == ["007", "'=1+1", "gone"]
    assert found.columns == [
        "stay_id",
        "time",
        "outcome",
        "prediction",
        "low",
        "high",
        "epistemic",
        "aleatoric",
        "reason",
    ]
    assert "never saw them: mood" in caplog.text
    assert "1 of 3 rows, from 1 of the stays: the stay ended" in caplog.text
    with pytest.raises(icucast.InputError, match="would replace a part of the data"):
        run("events.csv")


def test_no_table_in_the_datas_folder_is_replaced_but_earlier_predictions_are(tmp_path):
    events_until(**{"1": 11.0}).write_csv(tmp_path / "vitals.csv")
    with pytest.raises(icucast.InputError, match="would replace a part of the data"):
        icucast.predict(one_time(), tmp_path, tmp_path / "vitals.csv")
    first, again = (icucast.predict(one_time(), tmp_path, tmp_path / "predictions.csv") for _ in range(2))
    assert first.equals(again)


def test_meds_predictions(tmp_path):
    events = events_until(**{"1": 11.0, "2": 11.0})
    stays = pl.DataFrame({"stay_id": ["1", "2"], "start": "2031-05-17 08:00"})
    out = tmp_path / "risks.parquet"
    frame = icucast.predict(one_time(), events, out, stays=stays, outcome="shock", meds=True)
    written = pl.read_parquet(out)
    np.testing.assert_allclose(written["predicted_boolean_probability"], frame["prediction"], rtol=1e-6)
    assert written["prediction_time"].dt.hour().to_list() == [20, 20]
