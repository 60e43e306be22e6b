"""Outcomes of several classes and numeric outcomes, from the labels to the report."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from live_stays import assert_agree

import icucast
from icucast.errors import InputError

HOURS = 4
PLACES = np.array(["home", "ward", "other unit"])


@cache
def ward(stays=600, seed=0):
    """Tomorrow's marker is today's times some noise, and the place follows the pulse. A tenth lack the marker."""
    random = np.random.default_rng(seed)
    ids = [f"{seed}-{number:04}" for number in range(stays)]
    marker = np.exp(random.normal(size=stays))
    pulse = random.normal(size=stays)
    measured = pl.DataFrame({"stay_id": ids, "time": 3.5, "variable": "marker", "value": marker})
    others = pl.DataFrame({"stay_id": ids, "time": HOURS * 1.0, "variable": "beat", "value": pulse})
    place = (np.outer(pulse, [-1, 0, 1]) + random.gumbel(size=(stays, 3))).argmax(axis=1)
    tomorrow = marker * np.exp(0.15 * pulse + random.normal(0, 0.25, stays))
    labels = pl.DataFrame({"stay_id": ids, "place": PLACES[place], "code": place, "tomorrow": tomorrow})
    return pl.concat([measured.filter(pl.Series(np.arange(stays) % 10 > 0)), others]), labels


@cache
def run():
    events, labels = ward()
    return icucast.train(events, labels=labels.drop("code"), hours=HOURS, method="logistic", folds=0)


def outcomes(labels, **options):
    cohort = icucast.prepare(ward()[0], labels=labels, hours=HOURS, **options)
    return [outcome.name for outcome in cohort.outcomes]


def predicted(model, events, outcome):
    return icucast.predict(model, events, outcome=outcome)


def test_text_is_classes_however_it_is_capitalised():
    labels = ward()[1].select("stay_id", "place")
    shouted = labels.with_columns(
        pl.when(pl.int_range(pl.len()) < 9).then(pl.col("place").str.to_uppercase()).otherwise("place")
    )
    assert outcomes(shouted) == ["place=home", "place=other unit", "place=ward"]
    assert outcomes(labels, outcome="place=ward") == ["place=ward"]


def test_a_few_whole_numbers_need_a_word_on_what_they_are():
    labels = ward()[1].select("stay_id", "code")
    with pytest.raises(InputError, match=r"code holds only .*--classes code, or a quantity, with --numeric code"):
        outcomes(labels)
    assert outcomes(labels, classes="code") == ["code=0", "code=1", "code=2"]
    assert outcomes(labels, numeric="code") == ["code"]
    with pytest.raises(InputError, match="--classes cod is no outcome"):
        outcomes(labels, classes="cod")


def test_a_rare_or_unknown_class_is_named_and_remarks_are_no_outcome():
    events, labels = ward()
    labels = labels.with_columns(labels["place"].clone().scatter([0, 1], "hospice"), remark=pl.col("stay_id") + " seen")
    with pytest.raises(InputError, match=r"place=hospice has 2 positive.*too rare"):
        icucast.train(events, labels=labels, outcome="place", hours=HOURS)
    with pytest.raises(InputError, match=r"hospice.*which the model lacks"):
        icucast.evaluate(run(), events, labels=labels)
    with pytest.raises(InputError, match=r"hospice.*which the model lacks"):
        icucast.evaluate(run(), icucast.prepare(events, labels=labels, outcome="place", hours=HOURS))
    cohort = icucast.prepare(events, labels=labels.drop("code"), hours=HOURS)
    assert [outcome.name for outcome in cohort.outcomes] == ["tomorrow"]
    assert any("too rare to learn" in note and "hospice" in note for note in cohort.audit.notes)


def test_the_risks_of_the_classes_add_up_and_are_near_the_truth():
    events, _ = ward(2000, 1)
    risks = predicted(run(), events, "place")["prediction"].to_numpy().reshape(-1, 3)
    odds = np.exp(np.outer(events.filter(variable="beat")["value"], [-1, 1, 0]))
    np.testing.assert_allclose(risks.sum(axis=1), 1)
    assert np.abs(risks - odds / odds.sum(axis=1, keepdims=True)).mean() < 0.05


def test_a_last_value_passes_through_and_intervals_follow_the_doubt():
    events, labels = ward(2000, 1)
    value, low, high = predicted(run(), events, "tomorrow").select("prediction", "low", "high").to_numpy().T
    truth = labels["tomorrow"].to_numpy()
    held = (low <= truth) & (truth <= high)
    unmeasured = np.arange(len(truth)) % 10 == 0
    assert low.min() >= 0
    for part in (*np.array_split(value.argsort(), 3), unmeasured):
        assert 0.84 < held[part].mean() < 0.96
    extreme = events.filter(stay_id="1-0001").with_columns(value=pl.Series([200.0, 0.0]))
    assert predicted(run(), extreme, "tomorrow")["prediction"].item() == pytest.approx(200, rel=0.25)


def test_explain_and_follow_agree_with_predict():
    events = ward(2000, 1)[0].filter(stay_id="1-0001")
    expected = icucast.predict(run(), events)
    follower = run().model.follow()
    follower.add(events.drop("stay_id").to_dicts())
    assert_agree(follower.risks(), expected)
    parts = icucast.explain(run(), events, "1-0001").contributions.filter(outcome="tomorrow")
    assert parts["contribution"].sum() == pytest.approx(expected.filter(outcome="tomorrow")["prediction"].item(), 1e-4)


def test_recalibration_moves_classes_and_numbers_to_another_ward(tmp_path):
    events, labels = ward(2000, 1)
    moved = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit("home")).otherwise("place")
    labels = labels.with_columns(pl.col("tomorrow") * 2, place=moved)
    found = icucast.evaluate(run(), events, tmp_path / "report", labels=labels, recalibrate=tmp_path / "copy")
    assert found.metrics["outcomes"]["tomorrow"]["baselines"]["last_value"]["variable"] == "marker"
    assert "above that of the last marker alone" in found.summary
    after = icucast.evaluate(icucast.load(tmp_path / "copy"), events, labels=labels)
    assert "the last marker alone" not in after.summary
    assert after.metrics["outcomes"]["tomorrow"]["coverage"]["value"] == pytest.approx(0.9, abs=0.01)
    for name in PLACES:
        one = after.metrics["outcomes"][f"place={name}"]
        assert one["predicted"] == pytest.approx(one["observed"]["value"], abs=0.01)
