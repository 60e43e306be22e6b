"""What a reviewer asks for: the held-out predictions, an existing score, and other sites and years."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import icucast
from icucast import InputError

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
