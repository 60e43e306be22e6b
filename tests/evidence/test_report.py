"""What `train` writes about its model: metrics.json, the summary and report.html."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import wards
from browser import open_page  # noqa: F401
from sklearn import metrics as sklearn

import icucast
from icucast.cohort import splits
from icucast.recipes.registry import METHODS
from icucast.validation.folds import Candidate, Folds

MARKUP = "<img src=x onerror=alert(1)>"


def page_text(run):
    return " ".join((run.folder / "report.html").read_text(encoding="utf-8").split())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`stack` on a binary and a numeric outcome, with markup for names."""
    ward = wards.small_tables()
    events = ward.events.with_columns(pl.col("variable").replace("lactate", f"{MARKUP}v"))
    labels = ward.labels.head(300).rename({"shock": f"{MARKUP}o"})
    reading = {"stays": ward.stays, "labels": labels, "hours": wards.HOURS}
    folder = tmp_path_factory.mktemp("report") / "run"
    return icucast.train(events, folder, folds=3, settings=wards.quick_settings("stack"), **reading)


def test_metrics_json_holds_the_model_beside_both_baselines(run):
    found = json.loads((run.folder / "metrics.json").read_text(encoding="utf-8"))
    assert found == run.metrics
    shock, days = found["outcomes"].values()
    assert 0.7 < shock["auroc"]["low"] < shock["auroc"]["value"] < shock["auroc"]["high"] < 1
    for name in ("logistic", "boosting"):
        theirs = shock["baselines"][name]
        assert theirs["difference"]["auroc"]["value"] == pytest.approx(
            shock["auroc"]["value"] - theirs["auroc"]["value"]
        )
    assert days["coverage"]["low"] < 0.9 < days["coverage"]["high"]
    assert shock["selection"]["heaviest"][0]["variable"] in (f"{MARKUP}v", "mean_bp")
    assert f"{shock['auroc']['value']:.3f}" in run.summary


def test_the_learning_curve_rises_to_the_readout_of_the_ablation(run):
    for outcome, key, better in zip(run.metrics["outcomes"].values(), ("auroc", "mae"), (1, -1), strict=True):
        first, *_, last = outcome["learning_curve"]
        assert last["patients"] == pytest.approx(2 / 3 * outcome["patients"], abs=1)
        assert better * (last[key]["value"] - first[key]["value"]) > 0
        assert last[key] == outcome["pretraining"]["with"] != outcome["pretraining"]["without"]
        assert last[key]["value"] == pytest.approx(outcome[key]["value"], rel=0.08)


def test_the_figures_are_those_of_the_held_out_predictions():
    weight = np.random.default_rng(0).uniform(1, 5, 500).astype(np.float32)
    labels = wards.small_tables().labels.select("stay_id", "shock", weight=weight)
    cohort = icucast.prepare(wards.small_ward(), labels=labels)
    found = icucast.train(cohort, method="logistic", folds=2).metrics["outcomes"]["shock"]

    fold = splits.folds(cohort, 2, 0)
    [validated], _ = Folds(cohort, fold, 0).run([Candidate("logistic", METHODS["logistic"].method)])
    truth, risks = cohort.examples.labels[:, 0], validated.predictions.prediction[:, 0]
    by_fold = [
        sklearn.roc_auc_score(truth[own], risks[own], sample_weight=weight[own]) for own in (fold == 0, fold == 1)
    ]
    assert found["auroc"]["value"] == pytest.approx(np.mean(by_fold))
    assert found["brier"]["value"] == pytest.approx(sklearn.brier_score_loss(truth, risks, sample_weight=weight))
    assert list(found["baselines"]) == ["boosting"]


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_is_self_contained_and_markup_stays_text(run, open_page, width):  # noqa: F811
    page = open_page(run.folder / "report.html", width)
    text = page.inner_text("body")
    assert f"{MARKUP}o" in page.inner_text("h1")
    assert f"{MARKUP}v" in text
    assert page.locator("img, script").count() == 0
    assert page.locator(".plot path.stroke").count() > 15
    assert "not a medical device" in text
    assert "no fold's pretraining read any patient that it was tested on" in text  # some are readmitted
    for anchor in page.locator("a").all():
        assert page.locator(anchor.get_attribute("href")).count() == 1


def test_nothing_that_travels_holds_an_id(run):
    for name in ("report.html", "metrics.json", "model.json"):
        text = (run.folder / name).read_text(encoding="utf-8")
        assert "s0-0" not in text
        assert "p0-0" not in text


def test_few_events_and_a_near_leak_are_doubted(tmp_path):
    ward = wards.small_tables()
    positive, negative = (ward.labels.filter(shock=label) for label in (1, 0))
    labels = pl.concat([positive.head(7), negative.head(60)]).select("stay_id", "shock")
    tell = labels.select("stay_id", time=1.0, variable=pl.lit("vasopressor"), value=pl.col("shock") * 1.0)
    events = pl.concat([ward.events, tell])
    run = icucast.train(
        events, tmp_path / "run", labels=labels, hours=wards.HOURS, method="logistic", allow="vasopressor"
    )
    for doubt in ("Only 7 patients had the outcome", "vasopressor alone tells shock"):
        assert doubt in run.summary
        assert doubt in page_text(run)
    assert "not estimable" in page_text(run)


def test_runs_without_folds_or_labels_say_what_is_not_known(tmp_path):
    unchecked = icucast.train(wards.small_ward(), tmp_path / "final", method="logistic", folds=0)
    assert "auroc" not in unchecked.metrics["outcomes"]["shock"]
    assert "not cross-validated" in page_text(unchecked)
    assert "not cross-validated" in unchecked.summary
    bare = icucast.train(wards.small_ward().with_outcomes([]), tmp_path / "bare", method="logistic")
    assert bare.metrics["outcomes"] == {}
    assert "predicts nothing" in page_text(bare)


def test_an_outcome_inside_the_input_window_is_called_recognition(tmp_path):
    cohort = icucast.prepare(wards.small_ward(), outcome="shock")
    cohort = replace(cohort, outcomes=(replace(cohort.outcomes[0], recognition=True),))
    run = icucast.train(cohort, tmp_path / "run", method="logistic", folds=0)
    assert "Recognising shock" in page_text(run)
    assert "recognition, not prediction" in run.summary


def test_what_a_scarce_outcome_borrowed_is_drawn(tmp_path):
    ward = icucast.simulate(1200, variables=4, useful=2, hours=wards.HOURS)
    labels = ward.labels.with_columns(mortality=pl.when(pl.int_range(1200) < 100).then("mortality"))
    settings = {"pretraining.encoders": 0, "trees": 0}
    run = icucast.train(ward.events, tmp_path / "run", labels=labels, hours=wards.HOURS, folds=0, settings=settings)
    [_, to_shock], [to_mortality, _] = run.metrics["transfer"]["weights"]
    assert to_shock == 0 < to_mortality
    assert "Transfer between outcomes" in page_text(run)
    assert re.search("This run went without [^.]*pretrained forecasts", page_text(run))
