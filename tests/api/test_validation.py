"""What a reviewer asks for: the held-out predictions, an existing score, and other sites and years."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import icucast
from icucast import InputError
from icucast.recipes.pretraining import Pretraining
from icucast.validation.folds import Folds

WARD = icucast.simulate(240, outcomes=("shock",), variables=3, useful=3, hours=6)


def trained(out=None, events=WARD.events, **options):
    defaults = {"labels": WARD.labels, "hours": 6, "method": "logistic", "folds": 2}
    return icucast.train(events, out, **defaults | options)


def mean_auroc(rows, column="prediction"):
    folds = rows.partition_by("fold")
    return np.mean([roc_auc_score(fold["label"], fold[column], sample_weight=fold["weight"]) for fold in folds])


def test_the_held_out_predictions_give_the_reported_figures(tmp_path):
    labels = WARD.labels.rename({"shock": "=shock"}).with_columns(weight=1 + pl.int_range(pl.len()) % 3)
    file = tmp_path / "held-out.csv"
    file.write_text("stay_id,time,outcome,prediction\n")
    run = trained(labels=labels, predictions=file)
    rows = pl.read_csv(file)
    reported = run.metrics["outcomes"]["=shock"]
    assert set(rows["outcome"]) == {"'=shock"}
    assert dict(run.predictions["stay_id", "label"].rows()) == dict(
        labels["stay_id", "=shock"].cast({"stay_id": str}).rows()
    )
    assert mean_auroc(rows) == pytest.approx(reported["auroc"]["value"])
    brier = brier_score_loss(rows["label"], rows["prediction"], sample_weight=rows["weight"])
    assert brier == pytest.approx(reported["brier"]["value"])


@pytest.mark.parametrize(
    ("name", "folds", "message"),
    [
        ("labels.csv", 2, "part of the data"),
        ("patient.csv", 2, "holds no predictions"),
        ("run/held-out.csv", 2, "must hold no ids"),
        ("held-out.txt", 2, "ends in"),
        ("held-out.csv", 0, "No patient is held out"),
    ],
)
def test_a_file_of_predictions_that_would_do_harm_is_refused(tmp_path, name, folds, message):
    for table in ("labels.csv", "patient.csv"):
        WARD.labels.write_csv(tmp_path / table)
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "run", labels=tmp_path / "labels.csv", folds=folds, predictions=tmp_path / name)


SCORE = "<b>Old</b> RISK"
SCORES = WARD.truth.select("stay_id", pl.when(pl.int_range(pl.len()) % 4 > 0).then("shock").alias(SCORE))


def test_a_model_that_loses_to_a_risk_among_the_labels_says_so(tmp_path):
    labels = WARD.labels.join(SCORES, "stay_id").with_columns((pl.col(SCORE) + pl.col("shock")) / 2).reverse()
    run = trained(tmp_path / "run", labels=labels, against=SCORE)
    assert list(run.metrics["outcomes"]) == ["shock"]
    rows = run.predictions.join(labels, "stay_id").drop_nulls(SCORE)
    assert rows["against"].to_list() == rows[SCORE].to_list()
    baseline = run.metrics["outcomes"]["shock"]["baselines"][SCORE]
    assert baseline["patients"] == 180
    assert baseline["model"]["auroc"]["value"] == pytest.approx(mean_auroc(rows))
    assert baseline["difference"]["auroc"]["value"] == pytest.approx(mean_auroc(rows) - mean_auroc(rows, SCORE))
    assert baseline["brier"]["value"] == pytest.approx(brier_score_loss(rows["label"], rows[SCORE]))
    assert f"who have {SCORE}, the model was worse than it" in run.summary
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;Old&lt;/b&gt; RISK, the model was worse than it" in page
    assert "Decision curves" in page
    assert "<b>old" not in page.lower()


def test_points_among_the_stays_are_only_ranked_and_a_backward_score_is_named(tmp_path):
    stays = SCORES.select("stay_id", coma=15 - (12 * pl.col(SCORE)).round())
    model = trained(folds=0).model
    result = icucast.evaluate(model, WARD.events, tmp_path / "out", stays=stays, labels=WARD.labels, against="coma")
    baseline = result.metrics["outcomes"]["shock"]["baselines"]["coma"]
    rows = stays.join(WARD.labels, "stay_id").drop_nulls()
    assert baseline["auroc"]["value"] == pytest.approx(roc_auc_score(rows["shock"], rows["coma"]))
    assert "brier" not in baseline
    assert "coma ranks worse than chance" in result.summary
    assert "Decision curves" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (pl.col(SCORE), {"against": "sofa"}, "no column.*Choose from old"),
        (pl.col(SCORE), {"against": "shock", "outcome": "shock"}, "is an outcome"),
        (pl.col(SCORE), {"static": "old"}, "is an input"),
        (pl.lit(3), {}, "is 3 in every"),
        (pl.col("stay_id"), {}, "not a score"),
        (pl.col(SCORE).fill_null(-1), {}, "missing score"),
        (pl.int_range(pl.len()) + 7000, {}, "looks like an id"),
        (WARD.labels["shock"], {}, "copy of the labels"),
    ],
)
def test_a_column_that_is_no_existing_score_is_refused(cells, options, message):
    with pytest.raises(InputError, match=message):
        trained(stays=SCORES.select("stay_id", old=cells), **{"against": "old"} | options)


PLACE = pl.int_range(pl.len())
# The last stay is the first patient's second. It is the latest of all, and at another site.
STAYS = WARD.stays.with_columns(
    patient_id=pl.when(PLACE < 239).then("stay_id").otherwise(pl.col("stay_id").first()),
    site=pl.Series(["<i>North</i>"] * 100 + ["Cottage"] + ["East"] * 50 + ["South"] * 89),
    start=pl.datetime(2020, 1, 1) + pl.duration(days=PLACE),
)


def test_sites_are_held_out_whole_and_a_small_one_is_not_shown(tmp_path):
    run = trained(tmp_path / "run", stays=STAYS.join(SCORES, "stay_id"), split_by="site", against=SCORE)
    rows = run.predictions.join(STAYS, "stay_id")
    assert set(STAYS["stay_id"]) - set(rows["stay_id"]) == {STAYS["stay_id"][-1]}
    assert rows["site", "fold"].n_unique() == 4
    by_site = run.metrics["outcomes"]["shock"]["by_site"]
    shown = {row["site"]: row for row in by_site["rows"]}
    assert {name: row["patients"] for name, row in shown.items()} == {"<i>North</i>": 100, "South": 88, None: 51}
    figures = [mean_auroc(rows.filter(site=name)) for name in ("<i>North</i>", "South")]
    assert shown["South"]["auroc"]["value"] == pytest.approx(figures[1])
    assert [by_site["spread"]["least"], by_site["spread"]["most"]] == pytest.approx(sorted(figures))
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;i&gt;North" in page
    assert "Cottage" not in page + (tmp_path / "run/metrics.json").read_text()


def test_a_static_fact_splits_too_and_years_as_groups_are_no_test_of_the_future():
    years = STAYS.select("stay_id", time=None, variable=pl.lit("year"), value=2020 + PLACE // 80)
    run = trained(events=pl.concat([WARD.events, years], how="vertical_relaxed"), split_by="year", folds=3)
    rows = run.predictions.join(years, "stay_id")
    assert rows["value", "fold"].n_unique() == rows["fold"].n_unique() == 3
    assert "train on later ones too" in run.summary


def test_where_every_site_is_small_the_pools_give_the_range():
    run = trained(stays=WARD.stays.select("stay_id", site=pl.format("ward {}", PLACE % 40)), split_by="site")
    least, most = sorted(mean_auroc(fold) for fold in run.predictions.partition_by("fold"))
    assert "40 held-out groups are too small" in run.summary
    assert f"Over the 2 results, AUROC ran from {least:.3f} to {most:.3f}" in run.summary


def test_the_future_is_tested_without_the_patients_of_the_past(tmp_path):
    run = trained(tmp_path / "run", stays=STAYS, split_by="start", folds=4)
    assert run.predictions["stay_id"].to_list() == STAYS["stay_id"][180:239].to_list()
    assert run.metrics["outcomes"]["shock"]["auroc"]["value"] == pytest.approx(mean_auroc(run.predictions))
    assert "latest stays, from 2020-06" in run.summary


@pytest.mark.parametrize("column", ["site", "start"])
def test_pretraining_reads_nothing_of_what_is_held_out(column, monkeypatch):
    read = []

    def recording(pretraining, cohort, seed):
        read.append(set(cohort.stays.id[cohort.examples.stay]))
        return Pretraining.run(pretraining, cohort, seed)

    monkeypatch.setattr("icucast.api.train.Folds", partial(Folds, pretrain=recording))
    rows = trained(stays=STAYS, labels=WARD.labels.gather_every(2), split_by=column).predictions.join(STAYS, "stay_id")
    for fold in rows.partition_by("fold"):
        inside = pl.col("site").is_in(set(fold["site"])) if column == "site" else pl.col("start") >= fold["start"].min()
        held_out = set(STAYS.filter(inside)["stay_id"])
        assert any(not stays & held_out for stays in read)


@pytest.mark.parametrize(
    ("cells", "column", "message"),
    [
        (pl.col("site"), "ward", "no column.*--split-by start"),
        (pl.col("start"), "site", "holds dates.*--split-by start"),
        (pl.col("site"), "stay_id", "who or when"),
        (PLACE, "site", "another value for most patients"),
        (pl.lit("North"), "site", "the same in every"),
        (pl.when(PLACE > 2).then("site"), "site", "empty in 3 of"),
        (PLACE / 7, "site", "holds measurements"),
        (pl.col("site"), "start", "needs a date"),
    ],
)
def test_a_column_that_cannot_split_the_stays_is_refused(cells, column, message):
    with pytest.raises(InputError, match=message):
        trained(stays=STAYS.select("stay_id", site=cells), split_by=column)
