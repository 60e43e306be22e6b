"""`train` with the built-in model, whose own training patients are never evidence."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import icucast
from icucast.cohort import splits
from icucast.recipes.stack.method import Stack
from icucast.validation import contamination
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.folds import Candidate

QUICK = {"pretraining.encoders": 0, "trees": 0}
HOURS = 24


@cache
def ward(seed=0):
    return icucast.simulate(420, outcomes=("mortality",), variables=8, hours=HOURS, seed=seed)


def prepared(ids=None, labels=None, seed=0):
    """The ward as a cohort, perhaps under other `ids`."""
    tables = [ward(seed).events, ward(seed).labels if labels is None else labels]
    if ids is not None:
        other = pl.col("stay_id").replace_strict(ward(seed).stays["stay_id"], list(map(str, ids)))
        tables = [table.with_columns(other) for table in tables]
    return icucast.prepare(tables[0], labels=tables[1], hours=HOURS)


@pytest.fixture
def trained_on(monkeypatch):
    """`trained_on(count)` makes that many of the ward's stays pass for the built-in model's training stays."""

    def pretend(count):
        prints = Fingerprints.of(prepared().subset(np.arange(count)), compact=True)
        monkeypatch.setattr(contamination, "_fingerprints", lambda: prints)

    return pretend


def test_evaluate_leaves_out_its_training_stays_under_other_ids(trained_on):
    holding = icucast.train(prepared(seed=1), folds=0, settings=QUICK)
    without = icucast.train(prepared(seed=1), folds=0, settings=QUICK | {"builtin": False})
    cohort = prepared(ids=range(420))
    trained_on(100)
    for run in ("builtin", holding, holding.model):
        metrics = icucast.evaluate(run, cohort).metrics
        assert metrics["overlap"]["builtin"] == 100
        assert metrics["cohort"]["stays"] == pytest.approx(320, abs=3)
    assert "builtin" not in icucast.evaluate(without, cohort).metrics["overlap"]
    trained_on(400)  # the other 20 are then taken for records that failed to match
    with pytest.raises(icucast.InputError, match="overlap with the built-in model's training data"):
        icucast.evaluate("builtin", cohort)


def test_train_drops_a_handful_of_labels_and_else_goes_without(trained_on):
    trained_on(2)
    run = icucast.train(prepared(), folds=0, settings=QUICK)
    assert run.model.holds_builtin
    assert run.metrics["cohort"]["stays"] - run.metrics["cohort"]["labelled_stays"] == 2
    assert "trained on 2 of these patients" in run.summary
    trained_on(10)
    run = icucast.train(prepared(), folds=0, settings=QUICK)
    assert not run.model.holds_builtin
    assert run.metrics["method"]["settings"]["builtin"] is False
    assert "not used, as it was trained on 10 of" in run.summary


def test_compare_goes_without_it_and_says_so(trained_on):
    trained_on(50)
    options = {"methods": "stack", "folds": 2, "workers": 1}
    study = icucast.compare(prepared(), settings=QUICK, **options)
    assert "built-in model was not used" in study.summary
    assert study.tables == icucast.compare(prepared(), settings=QUICK | {"builtin": False}, **options).tables


def test_an_export_of_mimic_is_known_by_its_ids():
    mimic3 = prepared(ids=range(200_003, 299_999, 200)[:420])
    assert "MIMIC-III" in icucast.train(mimic3, folds=0, settings=QUICK).summary
    with pytest.raises(icucast.InputError, match="MIMIC-III"):
        icucast.evaluate("builtin", mimic3)
    assert "MIMIC-IV" in icucast.evaluate("builtin", prepared(ids=range(30_000_153, 40_000_000, 20_000)[:420])).summary
    assert "MIMIC" not in icucast.evaluate("builtin", prepared(ids=range(200_001, 200_421))).summary


def test_the_public_training_stays_are_recognised(real_data):
    folder = real_data("physionet2012") / "set-a"
    files = sorted(folder.glob("1*.txt"))[:200]
    labels = pl.DataFrame({"stay_id": [file.stem for file in files], "mortality": np.arange(200) % 2})
    set_a = icucast.prepare(files, labels=labels)
    assert not icucast.train(set_a, folds=0, settings=QUICK).model.holds_builtin
    with pytest.raises(icucast.InputError, match="overlap"):
        icucast.evaluate("builtin", set_a)


def test_mimic_3_under_other_ids_is_known_by_its_blood_tests(real_data):
    cohort = icucast.prepare(real_data("mimic3-demo"), hours=HOURS)
    cohort = replace(cohort, source="table", stays=replace(cohort.stays, id="stay " + cohort.stays.id))
    cleared = contamination.cleared_for_training(cohort, [Candidate("stack", Stack())])
    assert not cleared.candidates[0].method.uses_builtin
    assert contamination.cleared_for_testing(cohort)[1] > 30


def test_two_events_train_a_known_outcome_but_claim_no_figure():
    ranked = ward().labels.join(ward().truth, on="stay_id", suffix="_risk").sort("mortality_risk", descending=True)
    labels = pl.concat([ranked.filter(mortality=1).head(2), ranked.filter(mortality=0).tail(28)])[:, :2]
    run = icucast.train(prepared(labels=labels), settings=QUICK)
    assert "auroc" not in run.metrics["outcomes"]["mortality"]
    assert "too few events for 5 folds" in run.summary
    assert roc_auc_score(ward().labels["mortality"], icucast.predict(run, ward().events)["prediction"]) > 0.7
    with pytest.raises(icucast.InputError, match="has 2 positive"):
        icucast.train(prepared(labels=labels.rename({"mortality": "delirium"})), settings=QUICK)


def test_a_known_outcome_does_not_excuse_another_with_too_few_events():
    labels = ward().labels.select("stay_id", "mortality", delirium=(pl.int_range(pl.len()) < 4).cast(int))
    with pytest.raises(icucast.InputError, match="delirium has 4 positive"):
        icucast.train(prepared(labels=labels), settings=QUICK)


def test_the_report_says_what_was_borrowed_and_what_it_gained(tmp_path):
    cohort = prepared(labels=ward().labels.head(150))
    run = icucast.train(cohort, tmp_path / "run", folds=2, settings=QUICK)
    found = run.metrics["outcomes"]["mortality"]
    assert found["borrowed"]["same_as"] == "mortality"
    for text in (run.summary, (tmp_path / "run" / "report.html").read_text()):
        assert "Borrowed most from the built-in model" in text

    risks = icucast.predict("builtin", cohort, hours=HOURS, outcome="mortality")["prediction"].to_numpy()
    labels = cohort.examples.labels[:, 0]
    fold = np.where(cohort.examples.labelled, splits.folds(cohort, 2, 0), -1)
    expected = np.mean([roc_auc_score(labels[fold == number], risks[fold == number]) for number in (0, 1)])
    assert found["baselines"]["builtin"]["auroc"]["value"] == pytest.approx(expected, abs=1e-3)

    # Without trees the model is its linear readout, so the refits have to agree with the real runs.
    alone = icucast.train(cohort, folds=2, settings=QUICK | {"builtin": False}).metrics["outcomes"]["mortality"]
    assert found["borrowing"]["with"]["value"] == pytest.approx(found["auroc"]["value"], abs=2e-3)
    assert found["borrowing"]["without"]["value"] == pytest.approx(alone["auroc"]["value"], abs=2e-3)
    assert found["learning_curve"][-1]["auroc"] == found["borrowing"]["with"]
    assert alone["borrowed"] is None
