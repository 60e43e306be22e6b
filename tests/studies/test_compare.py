"""`compare` as a user meets it: its files, resuming, failures, tuning and refusals."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from wards import quick, small_ward

import icucast
from icucast.cohort.splits import folds, with_budget
from icucast.errors import InputError
from icucast.model import Model
from icucast.recipes.classical import Logistic
from icucast.recipes.pretraining import Pretraining
from icucast.recipes.registry import METHODS, Entry
from icucast.studies import store
from icucast.studies.executors import Failure, Local, Task

STUDY = {
    "methods": "logistic,boosting",
    "budgets": "60,all",
    "folds": 3,
    "settings": {"trees": 10},
    "workers": 1,
}
ONE = {"methods": "logistic", "folds": 2, "workers": 1, "outcome": "shock"}
JOBS = 2 * 2 * 3


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return icucast.compare(small_ward(), tmp_path_factory.mktemp("compare") / "study", **STUDY)


@pytest.fixture
def out(first, tmp_path):
    return shutil.copytree(first.folder, tmp_path / "study")


def results(folder):
    with (folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_row_is_what_fitting_that_fold_by_hand_gives(first):
    ward, method = small_ward(), quick("logistic")
    tested = folds(ward, 3, 0) == 1
    training = with_budget(ward.subset(~tested), 60, seed=1)
    model = Model.fit("logistic", method, training, method.pretraining.run(training, 0), seed=1)
    prediction, labels = model.score(ward.subset(tested)).prediction, ward.examples.labels[tested]
    rows = {tuple(row.values())[:4]: row for row in results(first.folder)}
    shock, days = rows["logistic", "60", "1", "shock"], rows["logistic", "60", "1", "days"]
    assert len(rows) == 2 * JOBS and list(shock)[:6] == [
        "method",
        "budget",
        "fold",
        "outcome",
        "auroc",
        "auprc",
    ]
    assert float(shock["auroc"]) == pytest.approx(roc_auc_score(labels[:, 0], prediction[:, 0]), abs=1e-6)
    assert float(shock["auprc"]) == pytest.approx(average_precision_score(labels[:, 0], prediction[:, 0]), abs=1e-6)
    assert float(days["mae"]) == pytest.approx(np.abs(labels - prediction)[:, 1].mean(), abs=1e-5)
    assert (days["auroc"], shock["labels"]) == ("", "60")


def test_tables_hold_the_means_and_paired_differences_of_the_rows(first):
    table = json.loads((first.folder / "summary.json").read_text())["tables"][0]
    cell = next(cell for cell in table["cells"] if (cell["method"], cell["budget"]) == ("boosting", "60"))
    boosting, logistic = (
        np.mean(
            [
                row["auroc"]
                for row in first.rows
                if (row["method"], row["budget"], row["outcome"]) == (name, "60", "shock")
            ]
        )
        for name in ("boosting", "logistic")
    )
    assert cell["low"] < cell["value"] == pytest.approx(boosting, abs=1e-5)
    assert cell["difference"]["high"] > cell["difference"]["value"] == pytest.approx(boosting - logistic, abs=1e-5)
    with (first.folder / "tables.csv").open() as file:
        written = {(row["metric"], row["outcome"], row["method"], row["budget"]): row for row in csv.DictReader(file)}
    row = written["auroc", "shock", "boosting", "60"]
    assert [float(row["value"]), float(row["difference"])] == pytest.approx([boosting, boosting - logistic], abs=1e-4)
    assert (row["reference"], written["auroc", "shock", "logistic", "60"]["difference"]) == ("logistic", "")
    page = (first.folder / "report.html").read_text()
    assert all(text in page for text in (f"{boosting:.3f}", "Label efficiency", "Paired differences"))


def test_the_conclusion_on_a_number_names_the_method_with_the_least_error(first):
    rows = [row for row in first.rows if (row["outcome"], row["budget"]) == ("days", "all")]
    errors = {name: np.mean([row["mae"] for row in rows if row["method"] == name]) for name in ("logistic", "boosting")}
    best = min(errors, key=errors.get)
    sentence = f"For days with all labels, {best} had the lowest mean absolute error, {errors[best]:.3f}. It was "
    assert sentence in first.summary
    assert "worse than" not in first.summary
    assert sentence in (first.folder / "report.html").read_text()


def test_a_study_shows_itself(first):
    assert repr(first) == "<Study: Comparing logistic, boosting>"
    assert f"{first.tables[0]['cells'][0]['value']:.3f}" in first._repr_html_()


def test_label_free_work_is_done_once_for_each_fold(first):
    assert first.ran == JOBS + 3


def test_resuming_runs_only_what_is_missing_or_damaged(first, out):
    assert icucast.compare(small_ward(), out, **STUDY).ran == 0
    fits = [path for path in sorted(out.glob("jobs/*.json")) if '"tested"' in path.read_text()]
    fits[0].unlink()
    fits[1].write_text("{")
    fits[2].with_suffix(".safetensors").write_bytes(b"cut short")
    (out / "mine.txt").write_text("kept")
    assert icucast.compare(small_ward(), out, **STUDY).ran == 3
    assert results(out) == results(first.folder) and (out / "mine.txt").exists()
    assert {path.suffix for path in out.glob("jobs/*")} == {".json", ".safetensors", ".txt"}


def test_another_study_needs_overwrite_and_reuses_the_common_jobs(out):
    smaller = STUDY | {"budgets": "60"}
    with pytest.raises(InputError, match="holds another study"):
        icucast.compare(small_ward(), out, **smaller)
    assert len(results(out)) == 2 * JOBS
    assert icucast.compare(small_ward(), out, overwrite=True, **smaller).ran == 0
    assert len(results(out)) == JOBS and len(list(out.glob("jobs/*.json"))) == JOBS / 2 + 3


def test_other_data_or_code_reuses_nothing(tmp_path, monkeypatch):
    ward = small_ward()
    icucast.compare(ward, tmp_path, **ONE)
    labels = ward.examples.labels.copy()
    labels[0, 0] = 1 - labels[0, 0]
    assert icucast.compare(ward.with_labels(labels), tmp_path, overwrite=True, **ONE).ran == 4
    monkeypatch.setattr(store, "code_version", lambda: "another")
    assert icucast.compare(ward.with_labels(labels), tmp_path, **ONE).ran == 4


def test_a_folder_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        icucast.compare(small_ward(), tmp_path, overwrite=True, **ONE)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@dataclass(frozen=True)
class Brittle(Logistic):
    def fit(self, cohort, pretrained, seed):
        if seed == 1 and os.environ.get("BRITTLE"):
            raise MemoryError("<no room>")
        return super().fit(cohort, pretrained, seed)


def test_a_failed_job_is_reported_loses_no_other_and_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "brittle", Entry(Brittle(), ""))
    monkeypatch.setenv("BRITTLE", "yes")
    study = icucast.compare(small_ward(), tmp_path, **ONE | {"methods": "logistic,brittle"})
    assert [(one["method"], one["fold"], one["error"]) for one in study.failures] == [
        ("brittle", 1, "MemoryError: <no room>")
    ]
    assert len(results(tmp_path)) == 3
    page = (tmp_path / "report.html").read_text()
    assert "&lt;no room&gt;" in page and "only 1 of 2" in page
    monkeypatch.delenv("BRITTLE")
    study = icucast.compare(small_ward(), tmp_path, **ONE | {"methods": "logistic,brittle"})
    assert (study.ran, study.failures, len(study.rows)) == (1, [], 4)


def test_a_failed_pretraining_fails_its_jobs(monkeypatch):
    monkeypatch.setattr(Pretraining, "run", lambda *_: 1 / 0)
    study = icucast.compare(small_ward(), **ONE)
    assert len(study.failures) == 2 and not study.rows


def test_tuning_gives_each_method_equal_trials_and_replays(tmp_path, monkeypatch):
    """From a prior so wide that the ridge overfits, the search must move."""
    monkeypatch.setitem(METHODS, "logistic", Entry(Logistic(c=1e4), ""))
    tuning = ONE | {"methods": "logistic,boosting", "budgets": 90, "trials": 2, "settings": {"trees": 10}}
    study = icucast.compare(small_ward(), tmp_path, **tuning)
    assert study.ran == 2 + 2 * 2 * (2 * 3 + 1)
    assert all(row["labels"] == 90 and "trees" not in row["tuned"] for row in study.rows)
    assert all(float(row["tuned"].removeprefix("c=")) <= 1 for row in study.rows if row["method"] == "logistic")
    again = icucast.compare(small_ward(), tmp_path, **tuning)
    assert (again.ran, again.rows) == (0, study.rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "logistc"}, "Did you mean logistic"),
        ({"methods": ""}, "Name the methods"),
        ({"budgets": "400"}, "more than the 2.. labelled"),
        ({"budgets": "1"}, "0 positive"),
        ({"folds": 1}, "--folds"),
        ({"settings": {"boosting:c": 1}}, "None of these methods"),
        ({"preset": "paper"}, "no preset"),
        ({"workers": 0}, "--workers"),
        ({"trials": 10**6}, "past the limit"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        icucast.compare(small_ward(), tmp_path / "study", **ONE | options)
    assert not list(tmp_path.iterdir())


def test_on_a_gpu_like_tasks_form_batches_that_fit():
    executor = Local(small_ward())
    executor.on_cpu, executor.capacity, executor.workers = False, 8, 2
    batches = executor._batches([Task(len, place % 2 if place < 4 else 0) for place in range(8)])
    assert [list(batch) for batch in batches] == [[0, 2, 4], [5, 6, 7], [1, 3]]


def test_a_batch_reports_each_task():
    executor, found = Local(small_ward(), 1), {}
    executor.on_cpu, executor.capacity = False, 8
    executor.run([Task(lambda cohort: len(cohort.examples), 0), Task(lambda _: 1 / 0, 0)], found.__setitem__)
    assert found == {0: len(small_ward().examples), 1: Failure("ZeroDivisionError: division by zero")}


def test_the_command_gives_the_same_in_processes_without_polars_or_lightgbm(first, tmp_path):
    for name in ("polars", "lightgbm"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on this node')")
    (tmp_path / "cohort").mkdir()
    small_ward().save(tmp_path / "cohort")
    command = "compare cohort --methods logistic --budgets 60,all --folds 3 --workers 2 --out study"
    done = subprocess.run(
        [sys.executable, "-m", "icucast", *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert results(tmp_path / "study") == [row for row in results(first.folder) if row["method"] == "logistic"]
    assert f"{first.tables[0]['cells'][0]['value']:.3f}" in done.stdout
