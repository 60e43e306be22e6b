"""A stay that cannot be scored keeps its row and gets the reason, on every interface."""

import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from live_stays import assert_agree, every_hour, fit, one_stay, one_time, serving, some_events
from typer.testing import CliRunner
from wards import HOURS, small_tables, small_ward

import icucast
from icucast.cli import app
from icucast.cohort.schedule import for_training
from icucast.model import ENDED, UNMEASURED

TIME = pl.col("time")
SILENT = "nothing was measured in the 4 hours before this time"
PAST = "the model was trained and checked only at hours 0 to 12"
EVENTS = some_events(1).with_columns(stay_id=pl.lit("1"))
LATER = EVENTS.tail(1).with_columns(time=15.0)


@pytest.fixture(scope="module")
def clients():
    with serving(one_time()) as fixed, serving(every_hour()) as hourly:
        yield {one_time: fixed, every_hour: hourly}


@pytest.mark.parametrize(
    ("model", "events", "options", "time", "reason"),
    [
        (one_time, EVENTS.filter(TIME.is_null()), {}, 12, UNMEASURED),
        (one_time, EVENTS.filter(TIME.fill_null(0) < 3), {}, 12, SILENT),
        (one_time, EVENTS.filter(TIME.fill_null(0) < 3), {"end": 99.0}, 12, SILENT),
        (one_time, EVENTS, {"end": 11.5}, 12, ENDED),
        (every_hour, EVENTS.filter(TIME.is_null()), {}, 0, UNMEASURED),
        (every_hour, EVENTS.filter(TIME.fill_null(0) < 3), {"hours": 10}, 10, SILENT),
        (every_hour, EVENTS, {"hours": 10, "end": 9.0}, 10, ENDED),
        (every_hour, pl.concat([EVENTS, LATER]), {}, 15, PAST),
    ],
)
def test_every_interface_gives_the_same_reason(model, events, options, time, reason, clients, tmp_path):
    hours = options.get("hours")
    stay = {"stay_id": "1", "start": "2031-05-17T08:00", "end": options.get("end")}
    reading = {"stays": pl.DataFrame([stay], schema_overrides={"end": pl.Float64}), "hours": hours}
    expected = [
        {"stay_id": "1", "time": time, "outcome": name, "prediction": None, "low": None, "high": None, "reason": reason}
        for name in ("shock", "days")
    ]
    assert icucast.predict(model(), events, **reading).to_dicts() == expected

    icucast.predict(model(), events, tmp_path / "meds.parquet", meds=True, outcome="shock", **reading)
    meds = pl.read_parquet(tmp_path / "meds.parquet")
    assert meds.select("predicted_boolean_probability", "reason").rows() == [(None, reason)]

    explained = icucast.explain(model(), events, "1", tmp_path / "stay.html", **reading)
    assert explained.predictions.drop("epistemic", "aleatoric").to_dicts() == expected
    assert explained.contributions.is_empty()
    assert reason in explained.summary
    assert reason in (tmp_path / "stay.html").read_text(encoding="utf-8")

    request = {"events": events.to_dicts(), "stays": [stay], "time": hours}
    assert clients[model].post("/predict", json=request).json()["predictions"] == expected

    if reason != ENDED:  # a stay that is being followed has no end
        risk = model().follow().add(events, time=hours)["shock"]
        assert (risk, risk.reason) == ((time, None, None, None), reason)
        assert pickle.loads(pickle.dumps(risk)).reason == reason


def test_the_command_keeps_a_row_for_every_stay_and_the_others_keep_their_risks(tmp_path):
    one_time().save(tmp_path)
    whole = some_events(2)
    pl.concat([whole, EVENTS.filter(TIME < 3)]).write_csv(tmp_path / "events.csv")
    pl.DataFrame({"stay_id": ["1", "empty", *whole["stay_id"].unique()]}).write_csv(tmp_path / "stays.csv")
    for name, read in (("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet)):
        given = ["predict", tmp_path, tmp_path / "events.csv", "--stays", tmp_path / "stays.csv", "--out"]
        assert CliRunner().invoke(app, [*map(str, given), str(tmp_path / name)]).exit_code == 0
        found = read(tmp_path / name)
        assert found["reason"].to_list() == [SILENT] * 2 + [UNMEASURED] * 2 + [None] * 4
        assert found["prediction"].head(4).is_null().all()
        assert_agree(found.tail(4), icucast.predict(one_time(), whole))


def test_a_prepared_cohort_keeps_the_row_of_a_stay_that_it_excluded():
    events = some_events(2)
    stays = events.select(pl.col("stay_id").unique().sort()).with_columns(end=pl.Series([5.0, 50.0]))
    found = icucast.predict(one_time(), icucast.prepare(events, stays=stays, hours=HOURS), outcome="shock")
    assert found["reason"].to_list() == [ENDED, None]


def test_a_trajectory_has_no_risk_before_the_first_measurement_nor_in_a_long_silence():
    rows = [("quiet", 1.5), ("quiet", 8.5), ("brief", 0.2)]
    events = pl.DataFrame(rows, ["stay_id", "time"], orient="row").with_columns(variable=pl.lit("lactate"), value=2.0)
    stays = pl.DataFrame({"stay_id": ["quiet", "brief"], "end": [None, 0.5]})
    found = icucast.predict(every_hour(), events, stays=stays, every_hour=True, outcome="shock")
    assert found.filter(stay_id="brief")["reason"].to_list() == [ENDED]
    assert found.filter(stay_id="quiet")["reason"].to_list() == [UNMEASURED, *[None] * 4, *[SILENT] * 3, None]


def test_a_follower_past_the_last_hour_still_gives_earlier_risks_and_a_mistyped_time_can_be_withdrawn():
    follower = every_hour().follow()
    before = follower.add(one_stay())
    mistyped = {"time": 99, "variable": "lactate", "value": 2.0}
    assert follower.add(mistyped)["shock"].reason == PAST
    assert follower.ignored == {("lactate", "after the model's last hour"): 1}
    assert follower.risks(before["shock"].time) == before
    assert follower.correct(mistyped | {"value": None}) == before


def test_an_outcome_has_a_risk_only_at_the_hours_of_its_own_labels(tmp_path):
    ward = for_training(small_ward().subset(small_ward().examples.stay < 200))
    labels = ward.examples.labels.copy()
    labels[ward.examples.time > 4, 0] = np.nan
    fit("logistic", ward.with_labels(labels)).save(tmp_path)
    model = icucast.load(tmp_path)

    found = icucast.predict(model, EVENTS, every_hour=True).drop_nulls("prediction")
    assert found.group_by("outcome").agg(TIME.max()).sort("outcome").rows() == [("days", 12), ("shock", 4)]
    risks = model.follow().add(EVENTS)
    assert risks["shock"].reason == "this outcome was trained and checked only at hours 0 to 4"
    assert risks["days"].prediction is not None
    explained = icucast.explain(model, EVENTS, "1", tmp_path / "stay.html")
    assert set(explained.contributions["outcome"]) == {"days"}

    tables = small_tables()
    copy = tmp_path / "copy"
    evaluation = icucast.evaluate(model, tables.events, labels=tables.labels.tail(200), recalibrate=copy)
    assert 700 < evaluation.metrics["outcomes"]["shock"]["examples"] <= 4 * 200
    assert [times.last for times in icucast.load(copy).outcome_times] == [4, 12]


def test_a_predictor_adds_reasons_of_its_own(monkeypatch):
    def refusals(self, hourly, pretrained):
        return np.where(hourly.facts[hourly.series] < 18, "the patient is a child", "")

    monkeypatch.setattr(type(one_time().predictor), "refusals", refusals)
    child = EVENTS.with_columns(value=pl.when(variable="age").then(9).otherwise("value"))
    found = icucast.predict(one_time(), pl.concat([child, some_events(2)]), outcome="shock")
    assert found["reason"].to_list() == ["the patient is a child", None, None]
    assert found["prediction"].is_null().to_list() == [True, False, False]


def test_evaluate_counts_the_labels_that_get_no_risk():
    tables = small_tables()
    cut = pl.col("stay_id").is_in(tables.stays["stay_id"].head(20).implode()) & (TIME.fill_null(0) > 9)
    strict = replace(one_time(), max_silence=3)
    metrics = icucast.evaluate(strict, tables.events.filter(~cut), labels=tables.labels).metrics
    assert metrics["outcomes"]["shock"]["stays"] <= 480
    assert metrics["cohort"]["flow"][-1][1] == metrics["outcomes"]["shock"]["stays"]
    with pytest.raises(icucast.InputError, match="no risk for any of these labels: nothing was measured"):
        icucast.evaluate(one_time(), tables.events.filter(TIME.fill_null(0) < 3), labels=tables.labels)
