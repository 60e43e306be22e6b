"""`builtin` in place of a run, on every interface."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from live_stays import assert_agree, serving
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import icucast
from icucast.cli import app

UNCHECKED = "has not been checked at this hospital"
LAST_HOURS = {"mortality": 48, "fever_next_24h": 24}


@cache
def ward():
    return icucast.simulate(200, outcomes=("mortality",), variables=8, hours=60)


def first_stays(count=3):
    return ward().events.filter(pl.col("stay_id").is_in(ward().stays["stay_id"][:count].to_list()))


def with_age(events, age, where=True):
    return events.with_columns(value=pl.when((pl.col("variable") == "age") & where).then(age).otherwise("value"))


def test_without_a_time_each_outcome_has_one_risk_at_its_latest_hour(caplog):
    events = first_stays()
    found = icucast.predict("builtin", events)
    assert UNCHECKED in caplog.text
    assert found["prediction"].count() == len(found) == 3 * len(icucast.load("builtin").outcomes)
    last = events.group_by("stay_id", maintain_order=True).agg(pl.col("time").max())
    assert found.filter(outcome="sepsis")["time"].to_list() == last["time"].to_list()
    for outcome, hour in LAST_HOURS.items():
        assert_agree(found.filter(outcome=outcome), icucast.predict("builtin", events, hours=hour, outcome=outcome))


def test_an_outcome_has_no_rows_past_its_hours_unless_it_is_asked_for(caplog):
    events = first_stays()
    assert set(icucast.predict("builtin", events, hours=30)["outcome"]) == {"mortality", "sepsis", "long_stay"}
    assert "No rows after hour 24" in caplog.text
    hourly = icucast.predict("builtin", events, every_hour=True)
    ends = dict(hourly.group_by("outcome").agg(pl.col("time").max()).rows())
    assert ends.items() >= (LAST_HOURS | {"sepsis": 60}).items()
    asked = icucast.predict("builtin", events, hours=30, outcome=["Mortality", "fever_next_24h"])
    assert asked.filter(outcome="fever_next_24h")["reason"].str.contains("hours 0 to 24").sum() == 3
    with pytest.raises(icucast.InputError, match="hours 0 to 48"):
        icucast.predict("builtin", events, hours=50, outcome="mortality")


def test_the_service_and_a_follower_give_the_same_risks_and_the_caution(caplog):
    events = first_stays(1)
    model = icucast.load("builtin")
    follower = model.follow()
    assert UNCHECKED in caplog.text
    assert UNCHECKED in follower.caution
    assert "hours 0 to 48" in follower.add(events)["mortality"].reason  # the stay has reached hour 60
    with serving(model) as client:
        assert UNCHECKED in client.get("/model").json()["caution"]
        for name, time, expected in icucast.predict(model, events).select("outcome", "time", "prediction").rows():
            answer = client.post("/predict", json={"events": events.to_dicts(), "time": time}).json()
            served = {row["outcome"]: row["prediction"] for row in answer["predictions"]}
            assert [served[name], follower.risks(time)[name].prediction] == pytest.approx([expected] * 2, abs=1e-5)
    assert UNCHECKED in answer["caution"]


def test_the_command_and_the_stay_page_say_that_it_is_unchecked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first_stays().write_csv("events.csv")
    assert UNCHECKED in CliRunner().invoke(app, ["predict", "builtin", "events.csv", "--out", "risks.csv"]).stdout
    found = icucast.explain("builtin", "events.csv", "s0-000000", "stay.html")
    assert UNCHECKED in (tmp_path / "stay.html").read_text()
    expected = pl.read_csv("risks.csv").filter(stay_id="s0-000000", outcome="mortality")
    assert found.predictions.filter(outcome="mortality")["prediction"][0] == pytest.approx(expected["prediction"][0])


def test_a_folder_of_that_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    icucast.train(ward().events, "builtin", labels=ward().labels, method="logistic", folds=0)
    assert icucast.load("builtin").name == "logistic"
    assert icucast.load("builtin").caution is None


def test_children_and_too_few_variables_are_refused_by_what_is_needed():
    events = first_stays()
    one_child = icucast.predict("builtin", with_age(events, 9, pl.col("stay_id") == "s0-000001"), outcome="mortality")
    assert one_child["reason"].str.contains("under 18").to_list() == [None, True, None]
    with pytest.raises(icucast.InputError, match="under 18"):
        icucast.predict("builtin", with_age(events, 9))
    few = ward().events.filter(pl.col("variable").is_in(["age", "lactate", "mean_bp"]))
    with pytest.raises(icucast.InputError, match=r"at least 3 .* It found age, lactate, mean_bp"):
        icucast.evaluate("builtin", few, labels=ward().labels)


def test_evaluate_tests_one_time_with_labels_of_any_name():
    labels = ward().labels
    risks = icucast.predict("builtin", ward().events, hours=48, outcome="mortality")["prediction"]
    expected = roc_auc_score(labels["mortality"], risks)
    for column, options in {"MORTALITY": {}, "died": {"rename": "died=mortality", "outcome": "died"}}.items():
        found = icucast.evaluate("builtin", ward().events, labels=labels.rename({"mortality": column}), **options)
        assert found.metrics["design"]["times"] == "hour 48"
        assert found.metrics["outcomes"]["mortality"]["auroc"]["value"] == pytest.approx(expected)
    prepared = icucast.prepare(ward().events, labels=labels, hours=12)
    assert icucast.evaluate("builtin", prepared).metrics["design"]["times"] == "hour 12"
    fever = labels.rename({"mortality": "fever_next_24h"})
    assert icucast.evaluate("builtin", ward().events, labels=fever).metrics["design"]["times"] == "hour 24"


def test_a_recalibrated_copy_is_an_ordinary_run_of_the_checked_outcomes(tmp_path, caplog):
    labels = ward().labels
    found = icucast.evaluate("builtin", ward().events, tmp_path / "check", labels=labels, recalibrate=tmp_path / "run")
    for text in (found.summary, *((tmp_path / "check" / name).read_text() for name in ("report.html", "metrics.json"))):
        assert UNCHECKED in text
    risks = icucast.predict(tmp_path / "run", ward().events)
    assert UNCHECKED not in caplog.text + (tmp_path / "run" / "report.html").read_text()
    assert risks.select("outcome", "time").unique().rows() == [("mortality", 48)]
    np.testing.assert_allclose(risks["prediction"].mean(), labels["mortality"].mean(), atol=0.01)
    with pytest.raises(icucast.InputError, match="overlap"):
        icucast.evaluate(tmp_path / "run", ward().events, labels=labels)


def grid():
    """Thirty stays in a wide table, with hourly vital signs and labs twice a day."""
    random = np.random.default_rng(0)
    stay, hour = np.divmod(np.arange(30 * 48), 48)
    labs = {"BUN": 20, "lactate": 2, "bilirubin": 0.6}
    columns = {name: median * random.lognormal(0, 0.1, len(stay)) for name, median in {"HR": 85, **labs}.items()}
    columns |= {name: np.where(hour % 12 == 1, columns[name], np.nan) for name in labs}
    return pl.DataFrame({"stay_id": stay, "time": hour + 1.0, **columns}, nan_to_null=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("time") / 24, "--time-unit days"),
        (pl.when(pl.col("time") < 10).then(pl.col("time") * 60).otherwise(-1), "--time-unit minutes"),
        (pl.col("time") + 100, "counts from the admission"),
        (pl.col("BUN").fill_null(0), "Most values of bun are 0"),
        (pl.col("bilirubin") * 17.1, "--unit bilirubin=umol/L"),
    ],
)
def test_times_and_values_that_would_give_wrong_risks_are_refused(change, message):
    with pytest.raises(icucast.InputError, match=message):
        icucast.predict("builtin", grid().with_columns(change), outcome="mortality")


def test_training_drops_padding_and_asks_for_the_unit_of_a_doubtful_bilirubin():
    padded = icucast.prepare(grid().fill_null(0))
    assert np.array_equal(padded.events.value, icucast.prepare(grid()).events.value)
    with pytest.raises(icucast.InputError, match="rare in mg/dL and usual in umol/L"):
        icucast.prepare(grid().with_columns(pl.col("bilirubin") * 17.1))


def test_the_summary_counts_the_stays_that_ended_early():
    stays = pl.DataFrame({"stay_id": range(30), "end": [20.0] * 6 + [60.0] * 24})
    labels = stays.select("stay_id", mortality=pl.col("stay_id") % 2)
    assert "Left out 6 of 30 stays" in icucast.evaluate("builtin", grid(), stays=stays, labels=labels).summary
