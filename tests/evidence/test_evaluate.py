import json
import shutil

import numpy as np
import polars as pl
import pytest
from browser import open_page  # noqa: F401
from sklearn import metrics as sklearn
from typer.testing import CliRunner
from wards import small_tables

import icucast
from icucast.cli import app
from icucast.validation.fingerprints import FILE

HOURS = 24


def simulated(stays, seed):
    return icucast.simulate(stays, outcomes=("shock", "days"), variables=8, useful=2, hours=HOURS, seed=seed)


@pytest.fixture(scope="module")
def home():
    return simulated(360, 0)


@pytest.fixture(scope="module")
def away():
    return simulated(800, 1)


@pytest.fixture(scope="module")
def run(home, tmp_path_factory):
    """With the labels of the first 240 stays."""
    folder = tmp_path_factory.mktemp("evaluate") / "run"
    reading = {"stays": home.stays, "labels": home.labels.head(240), "hours": HOURS}
    return icucast.train(home.events, folder, method="logistic", folds=0, **reading).folder


def test_the_command_gives_the_figures_of_predict(run, away, tmp_path):
    away.write(tmp_path)
    arguments = [run, tmp_path / "events.csv", "--labels", tmp_path / "labels.csv", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    found = json.loads((tmp_path / "out" / "metrics.json").read_text())
    predicted = icucast.predict(run, away.events)
    shock, days = predicted.filter(outcome="shock"), predicted.filter(outcome="days")
    expected = sklearn.roc_auc_score(away.labels["shock"], shock["prediction"])
    assert found["outcomes"]["shock"]["auroc"]["value"] == pytest.approx(expected)
    assert f"{expected:.3f}" in result.output
    inside = away.labels["days"].is_between(days["low"], days["high"]).mean()
    assert found["outcomes"]["days"]["coverage"]["value"] == pytest.approx(inside)
    assert found["overlap"] == {"checked": True, "labelled": 0, "seen_later": 0, "unlabelled": 0}
    assert not any(row["large"] for row in found["shift"])


def test_training_patients_are_left_out_under_other_ids(run, home):
    events, labels = (table.with_columns(pl.col("stay_id") + "x") for table in (home.events, home.labels))
    result = icucast.evaluate(run, events, labels=labels)
    assert result.metrics["overlap"] == {"checked": True, "labelled": 240, "seen_later": 0, "unlabelled": 120}
    assert "leave out 240 stays" in result.summary
    fresh = icucast.evaluate(run, events, labels=labels.tail(120))
    assert result.metrics["outcomes"] == fresh.metrics["outcomes"]
    with pytest.raises(icucast.InputError, match="All 240 labelled stays overlap"):
        icucast.evaluate(run, events, labels=labels.head(240))


def test_a_run_without_its_private_file_says_so(run, home, tmp_path):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns(FILE, "metrics.json"))
    result = icucast.evaluate(tmp_path / "run", home.events, tmp_path / "out", labels=home.labels)
    assert result.metrics["outcomes"]["shock"]["stays"] == 360
    assert "could not be checked" in result.summary
    assert "could not be checked" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_shift_is_named_and_a_recalibrated_copy_mends_it(run, away, tmp_path, open_page):  # noqa: F811
    def moved(ward):
        value = pl.col("value") + 15 * (pl.col("variable") == "mean_bp")
        return ward.events.with_columns(value).filter(pl.col("variable") != "platelets")

    result = icucast.evaluate(run, moved(away), tmp_path / "out", labels=away.labels, recalibrate=tmp_path / "copy")
    assert {row["variable"] for row in result.metrics["shift"] if row["large"]} == {"mean_bp", "platelets"}
    assert "Risks run too low" in result.summary
    assert "recalibrated copy" in open_page(tmp_path / "out" / "report.html", 360).inner_text("body")

    third = simulated(800, 2)
    before, after = (
        icucast.evaluate(model, moved(third), labels=third.labels).metrics for model in (run, tmp_path / "copy")
    )
    for name, key in (("shock", "calibration_intercept"), ("days", "bias")):
        old, new = (found["outcomes"][name][key]["value"] for found in (before, after))
        assert abs(new) < 0.25 < abs(old)
    assert after["outcomes"]["shock"]["auroc"] == pytest.approx(before["outcomes"]["shock"]["auroc"])
    assert after["shift"] == before["shift"]
    with pytest.raises(icucast.InputError, match="overlap"):
        icucast.evaluate(tmp_path / "copy", moved(away), labels=away.labels)


def test_one_class_and_one_outcome_give_a_report_without_a_ranking(run, away, tmp_path):
    labels = away.labels.filter(shock=0).head(6).with_columns(days=pl.when(pl.int_range(6) < 2).then("days"))
    result = icucast.evaluate(run, away.events, tmp_path / "out", labels=labels)
    assert list(result.metrics["outcomes"]) == ["shock"]
    assert result.metrics["outcomes"]["shock"]["auroc"]["value"] is None
    assert "cannot be judged" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_mistakes_are_refused_and_leave_nothing(run, away, tmp_path):
    out, few = tmp_path / "out", away.labels.head(5)
    for message, options in (
        ("no labels for days, shock", {"out": out, "recalibrate": tmp_path / "copy"}),
        ("would replace the run", {"out": run, "labels": few, "overwrite": True}),
        ("folders of their own", {"out": out, "recalibrate": out / "copy", "labels": few}),
        ("Fewer than 5 patients", {"out": out, "labels": few.head(1)}),
        ("needs at least", {"out": out, "recalibrate": tmp_path / "copy", "labels": few}),
        ("no risk at hour 12", {"out": out, "labels": few, "hours": 12}),
    ):
        with pytest.raises(icucast.InputError, match=message):
            icucast.evaluate(run, away.events, **options)
    assert not list(tmp_path.iterdir())


def test_an_every_hour_model_is_judged_at_every_hour(home, away, tmp_path, open_page):  # noqa: F811
    reading = {"labels": home.labels.head(120), "outcome": "shock", "hours": 8}
    run = icucast.train(home.events, tmp_path / "run", method="logistic", folds=2, every_hour=True, **reading)
    assert not run.metrics["design"]["shares_pretraining"]
    assert "Alerts per patient-day" in open_page(run.folder / "report.html", 360).inner_text("body")

    found = icucast.evaluate(run, away.events, labels=away.labels).metrics["outcomes"]["shock"]
    risks = icucast.predict(run, away.events, every_hour=True).filter(time=8)["prediction"]
    first_measured = away.events.group_by("stay_id").agg(pl.col("time").min().ceil())["time"]
    assert found["examples"] == (9 - first_measured).sum()
    assert found["by_hour"][-1]["auroc"]["value"] == pytest.approx(sklearn.roc_auc_score(away.labels["shock"], risks))
    assert np.diff([row["caught"]["value"] for row in found["alerts"]]).max() <= 0

    seen = icucast.evaluate(run, home.events, labels=home.labels.tail(100), hours=8).metrics["overlap"]
    assert seen["unlabelled"] == 100
    with pytest.raises(icucast.InputError, match="overlap"):  # training read their later hours
        icucast.evaluate(run, home.events, labels=home.labels.tail(100))


@pytest.mark.parametrize(
    ("columns", "within"),
    [
        ({"fall": (pl.int_range(500) % 3).replace_strict({0: "none", 1: "soft", 2: "hard"})}, None),
        ({"fall": "shock", "fall_onset": 20 * pl.col("shock").replace(0, None)}, [10, 24]),
    ],
    ids=["classes", "horizons"],
)
def test_labels_under_another_name_test_a_whole_family(columns, within):
    ward = small_tables()
    labels = ward.labels.select("stay_id", **columns)
    model = icucast.train(ward.events, labels=labels, hours=12, within=within, method="logistic", folds=0).model
    expected = icucast.evaluate(model, ward.events, labels=labels).metrics["outcomes"]
    renamed = labels.rename(lambda name: name.replace("fall", "Sturz"))
    found = icucast.evaluate(model, ward.events, labels=renamed, rename={"Sturz": "fall"}).metrics["outcomes"]
    assert len(found) == len(model.outcomes) > 1
    assert found == expected
