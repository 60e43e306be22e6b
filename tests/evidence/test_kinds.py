"""Every kind of outcome has its statistics, its evidence and its view."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from icucast.cohort.kinds import BINARY, KINDS, NUMERIC
from icucast.evidence.kinds import evidence_for
from icucast.report.kinds import VIEWS
from icucast.report.verdicts import verdict


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_evidence_and_view_name_only_the_kinds_own_metrics(kind):
    view = VIEWS[kind]({})
    assert {view.chance[0], *view.study_metrics, *evidence_for(kind).rank_metrics} <= set(kind.metrics)
    assert set(kind.metrics) <= {key for key, _, _ in view.table_rows()}


def test_a_figure_that_cannot_be_estimated_is_explained_in_its_kinds_words():
    unknown = {"value": np.nan}
    assert verdict("shock", {"binary": True, "auroc": unknown}).startswith("The ranking of shock")
    assert verdict("days", {"binary": False, "mae": unknown}).startswith("The error in days")


def test_a_binary_outcomes_strength_is_auroc_in_either_direction():
    random = np.random.default_rng(0)
    labels = (random.random(200) < 0.3) * 1.0
    values = labels + random.normal(size=200)
    ranks = values.argsort().argsort() - 99.5
    strength = BINARY.strength(labels, np.column_stack([ranks, -ranks]), np.zeros(2))
    assert strength == pytest.approx([roc_auc_score(labels, values)] * 2)


def test_a_shortage_counts_patients_and_not_hours():
    patient = np.arange(6).repeat(2)
    labels = np.array([0, 1, 0, 1, 0, 1, 0, 0, 0, 0, np.nan, np.nan])
    assert BINARY.shortage(labels, patient, needed=3, folds=0) is None
    assert "3 positive and 5 negative patients" in BINARY.shortage(labels, patient, needed=4, folds=0)
    assert NUMERIC.shortage(labels, patient, needed=2, folds=0) is None
    assert "5 labelled patients, and needs 6" in NUMERIC.shortage(labels, patient, needed=3, folds=0)
