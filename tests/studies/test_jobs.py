"""The rules of evidence, job by job: who trains, which labels count, and what held-out patients can touch."""

from dataclasses import replace

import numpy as np
import pytest
from wards import quick, small_ward

import icucast
from icucast.errors import InputError
from icucast.model import Model
from icucast.studies.jobs import Job
from icucast.studies.store import code_version
from icucast.validation.budgets import TEST, TRAINING, VALIDATION, Accounting, Split, budget_of


def job(budget="all", split=Split(5, 0, 0), accounting=Accounting(), method="logistic", **more):  # noqa: B008
    return Job(method, quick(method), budget, split, 0, (0,), accounting, **more)


def paired_ward():
    """200 patients with two stays each."""
    ward = small_ward().subset(np.arange(400))
    patients = ward.stays.patient.copy()
    patients[ward.examples.stay] = [f"p{place // 2}" for place in range(400)]
    return replace(ward, stays=replace(ward.stays, patient=patients))


def labelled(cohort):
    return set(cohort.patients[cohort.examples.labelled])


def test_each_patient_is_tested_once_and_never_trains_in_that_fold():
    ward, tested = paired_ward(), []
    for fold in range(5):
        own = job(split=Split(5, fold, 0)).fold(ward)
        training, testing = own.training, own.testing
        assert not set(training.patients) & set(testing.patients)
        tested += set(testing.patients)
    assert sorted(tested) == sorted(set(ward.patients))


def test_the_model_is_given_no_held_out_label(monkeypatch):
    given, score = [], Model.score
    monkeypatch.setattr(Model, "score", lambda model, cohort: given.append(cohort) or score(model, cohort))
    job()(job().pretraining(small_ward()), small_ward())
    assert not given[-1].outcomes


def test_jobs_for_different_outcomes_test_the_same_patients():
    first, second = (replace(job(), outcomes=(index,)).fold(small_ward()).trains for index in (0, 1))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, job().split.roles(small_ward()) != TEST)


def test_a_fixed_split_in_order_follows_the_ids():
    ward = small_ward().subset(np.arange(400))
    roles = Split(1, 0, 0, (2800, 400, 800), in_order=True).roles(ward)
    assert roles[np.argsort(ward.patients)].tolist() == [TRAINING] * 280 + [VALIDATION] * 40 + [TEST] * 80


@pytest.mark.parametrize(("budget", "patients"), [("60", 60), ("25%", 40), ("all", 160)])
def test_a_budget_counts_patients_and_hides_only_labels(budget, patients):
    training = job(budget).fold(paired_ward()).training
    assert len(labelled(training)) == patients
    assert len(set(training.patients)) == 160


def test_the_papers_validation_labels_come_on_top_and_are_the_ones_held_out():
    ward, paper = (
        small_ward(),
        job("60", accounting=Accounting("paper", free_validation=True), method="supervised"),
    )
    training = paper.fold(ward).training
    validating = set(ward.patients[paper.split.roles(ward) == VALIDATION])
    assert len(labelled(training) - validating) == 60 and validating <= labelled(training)
    scaling = paper.pretraining(ward).scaling
    assert set(training.patients[paper.method.split(training, scaling, 0).held]) == validating


def test_tuning_divides_the_budgets_own_patients():
    ward = paired_ward()
    budget, inner_tested = labelled(job("60").fold(ward).training), []
    for inner in range(3):
        own = job("60", inner=inner).fold(ward)
        training, testing = own.training, own.testing
        assert labelled(training) == budget - set(testing.patients)
        assert not set(training.patients) & set(testing.patients)
        inner_tested += set(testing.patients)
    assert sorted(inner_tested) == sorted(budget)


def test_unknown_labels_count_as_positive_only_in_the_papers_accounting():
    ward = small_ward()
    labels = ward.examples.labels.copy()
    labels[:10] = np.nan
    relabelled = Accounting("paper", unknown_positive=("shock",)).relabelled(ward.with_labels(labels))
    assert (relabelled.examples.labels[:10, 0] == 1).all() and np.isnan(relabelled.examples.labels[:10, 1]).all()
    assert np.isnan(Accounting().relabelled(ward.with_labels(labels)).examples.labels[:10]).all()


def test_held_out_patients_touch_neither_pretraining_nor_training():
    """Half of them get wild values, and all get the opposite label. The other half's risks do not move."""
    ward, one = small_ward(), job("100", Split(1, 0, 0, (7, 1, 2)), method="stack")
    tested = np.flatnonzero(one.split.roles(ward) == TEST)
    owner = np.repeat(np.arange(len(ward.stays.id)), np.diff(ward.events.offsets))
    textual = np.array([bool(variable.levels) for variable in ward.variables])[ward.events.variable]
    wild = np.isin(owner, ward.examples.stay[tested[::2]]) & ~textual
    labels = ward.examples.labels.copy()
    labels[tested, 0] = 1 - labels[tested, 0]
    changed = replace(
        ward.with_labels(labels),
        events=replace(ward.events, value=ward.events.value * (1 + 9 * wild).astype(np.float32)),
    )
    before, after = (one(one.pretraining(cohort), cohort).prediction for cohort in (ward, changed))
    np.testing.assert_array_equal(before[1::2], after[1::2])
    assert (before[::2] != after[::2]).all()


def test_budgets_have_one_spelling():
    assert [budget_of(text) for text in (100, " 0100", "ALL", "2.50 %")] == ["100", "100", "all", "2.5%"]
    for text in ("0", "-5", "0.1", "101%", "many", ""):
        with pytest.raises(InputError, match="not understood"):
            budget_of(text)


@pytest.mark.parametrize(
    ("file", "counts"),
    [("stored.py", True), ("validation/checks.py", True), ("recipes/builtin/weights.bin", True), ("cli/app.py", False)],
)
def test_the_code_version_follows_every_file_that_a_job_can_depend_on(file, counts, tmp_path, monkeypatch):
    monkeypatch.setattr(icucast, "__file__", str(tmp_path / "__init__.py"))
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    versions = set()
    for content in (b"one", b"two"):
        (tmp_path / file).write_bytes(content)
        versions.add(code_version.__wrapped__())
    assert (len(versions) == 2) == counts
