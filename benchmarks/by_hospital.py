"""Validate by hospital against APACHE IVa, and check the report's figures with scikit-learn.

python benchmarks/by_hospital.py eicu-demo
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

import icucast

SCORE = "apache_mortality"


def recomputed(rows, column):
    folds = rows.partition_by("fold")
    return {
        "auroc": np.mean([roc_auc_score(fold["label"], fold[column]) for fold in folds]),
        "auprc": np.mean([average_precision_score(fold["label"], fold[column]) for fold in folds]),
        "brier": brier_score_loss(rows["label"], rows[column]),
    }


def main(folder):
    run = icucast.train(folder, hours=24, split_by="site", against=SCORE)
    print(run.summary)
    people = pl.read_csv(next(folder.glob("patient.csv*")), infer_schema=False)
    rows = run.predictions.join(people, left_on="stay_id", right_on="patientunitstayid")
    for column in ("uniquepid", "hospitalid"):
        assert rows[column, "fold"].n_unique() == rows[column].n_unique(), f"a {column} is in two folds"

    outcome = run.metrics["outcomes"]["mortality"]
    apache = outcome["baselines"][SCORE]
    compared = rows.drop_nulls("against")
    for title, reported, own, column in (
        ("The model", outcome, rows, "prediction"),
        ("The model, where there is APACHE IVa", apache["model"], compared, "prediction"),
        ("APACHE IVa", apache, compared, "against"),
    ):
        print(f"{title}: {len(own):,} stays, {own['label'].sum():.0f} deaths")
        for metric, expected in recomputed(own, column).items():
            np.testing.assert_allclose(reported[metric]["value"], expected, rtol=1e-6)
            print("  {}: {value:.3f} ({low:.3f} to {high:.3f})".format(metric, **reported[metric]))
    print("AUROC by group:", ", ".join(f"{row['auroc']['value']:.2f}" for row in outcome["by_site"]["rows"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
