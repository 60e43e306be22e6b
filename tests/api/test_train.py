"""The main job from end to end, and what it must refuse."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from wards import HOURS, quick_settings, small_tables, small_ward

import icucast
from icucast import InputError

WARD = small_tables()
OUTCOME = "aki:48h/../x"


def command(*words, cwd):
    return subprocess.run([sys.executable, "-m", "icucast", *map(str, words)], cwd=cwd, capture_output=True, text=True)


def trained(events=WARD.events, labels=WARD.labels, **options):
    return icucast.train(events, labels=labels, **{"hours": HOURS, "method": "logistic", "folds": 0} | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The default method, trained from the command line on shuffled rows."""
    folder = tmp_path_factory.mktemp("job")
    WARD.events.sample(fraction=1, shuffle=True, seed=0).write_csv(folder / "events.csv")
    WARD.labels.rename({"shock": OUTCOME}).reverse().write_csv(folder / "labels.csv")
    settings = [f"--set={name}={value}" for name, value in quick_settings("stack").items()]
    done = command(
        "train",
        "events.csv",
        "--labels",
        "labels.csv",
        "--out",
        "run",
        "--hours",
        HOURS,
        "--folds",
        3,
        *settings,
        cwd=folder,
    )
    assert done.returncode == 0, done.stderr
    assert "report.html" in done.stdout
    return folder / "run"


def test_a_run_holds_its_evidence_and_no_ids(run):
    auroc = json.loads((run / "metrics.json").read_text())["outcomes"][OUTCOME]["auroc"]
    assert 0.75 < auroc["low"] < auroc["value"] < auroc["high"] < 1
    weights = pl.read_csv(run / "forecast_weights.csv").filter(outcome=OUTCOME)
    assert weights["weight"].sum() == pytest.approx(1)
    assert set(weights["variable"][:2]) == set(WARD.useful)
    assert not any(b"s0-000" in path.read_bytes() for path in run.iterdir())


def test_a_new_process_other_row_order_and_a_moved_run_change_nothing(run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "elsewhere")
    labels = WARD.labels.rename({"shock": OUTCOME})
    again = trained(labels=labels, method="stack", settings=quick_settings("stack")).model
    expected, found = (icucast.predict(model, WARD.events) for model in (again, moved))
    assert found.columns == ["stay_id", "time", "outcome", "prediction", "low", "high", "reason"]
    np.testing.assert_allclose(found[:, 3:6], expected[:, 3:6], atol=1e-5)


def cut_short(folder):
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-99])


def pickled(folder):
    (folder / "model.json").write_bytes(pickle.dumps({"weights": [1.0]}))


def newer(folder):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | {"version": 99}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(cut_short, "cut short"), (pickled, "damaged or not icucast"), (newer, "version 99")],
)
def test_a_damaged_run_is_refused_with_the_cause(run, tmp_path, damage, cause):
    damage(shutil.copytree(run, tmp_path / "run"))
    with pytest.raises(InputError, match=cause):
        icucast.load(tmp_path / "run")


def test_a_mistake_is_one_message_and_no_output(run):
    done = command("train", "events.csv", "--labels", "absent.csv", "--out", "other", cwd=run.parent)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "absent.csv" in done.stderr
    assert not (run.parent / "other").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, icucast.cli; print(*{'jax', 'polars', 'numpy', 'lightgbm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize("positives", [0, 3])
def test_too_few_positives_are_refused_with_the_counts(positives):
    labels = WARD.labels.select("stay_id", rare=pl.int_range(pl.len()) < positives)
    with pytest.raises(InputError, match=f"rare has {positives} positive and {500 - positives} negative"):
        trained(labels=labels, folds=5)


@pytest.mark.parametrize("only_when_positive", [False, True])
def test_a_variable_that_gives_the_label_away_stops_training(only_when_positive):
    leak = WARD.labels.select("stay_id", time=3.0, variable=pl.lit("noradrenaline"), value=pl.col("shock").cast(float))
    events = pl.concat([WARD.events, leak.filter(pl.col("value") >= only_when_positive)])
    with pytest.raises(InputError, match="'noradrenaline' alone predicts shock"):
        trained(events)
    assert "noradrenaline" in [variable.name for variable in trained(events, allow=["Noradrenaline"]).model.variables]
    assert len(trained(events, drop=["noradrenaline"]).model.variables) == 5


@pytest.mark.parametrize("name", ["stack", "supervised"])
def test_constant_and_rare_variables_and_empty_stays_give_finite_risks(name):
    flat = pl.when(variable="creatinine").then(1.0).otherwise("value")
    kept = (pl.col("variable") != "respiratory_rate") | (pl.col("stay_id") == "s0-000001")
    events = WARD.events.with_columns(value=flat).filter(kept, pl.col("stay_id") != "s0-000002")
    model = trained(events, method=name, settings=quick_settings(name)).model
    found = icucast.predict(model, events, stays=WARD.stays)
    assert len(found) == 1000
    assert found["prediction"].is_finite().all()


def test_an_allowed_variable_that_nearly_equals_a_numeric_label_gives_a_model():
    leak = WARD.labels.select("stay_id", time=3.0, variable=pl.lit("estimate"), value=pl.col("days") + 1e-3)
    settings = {"pretraining.encoders": 0, "trees": 0}
    events = pl.concat([WARD.events, leak])
    model = trained(events, outcome="days", method="stack", settings=settings, allow="estimate").model
    assert np.corrcoef(icucast.predict(model, events)["prediction"], WARD.labels["days"])[0, 1] > 0.95


def test_batches_without_a_label_for_one_outcome_give_finite_losses():
    """With 8 of 500 labelled, most batches of 32 have none."""
    labels = WARD.labels.with_columns(days=pl.when(pl.int_range(pl.len()) < 8).then("days"))
    model = trained(labels=labels, method="supervised", settings=quick_settings("supervised")).model
    assert np.isfinite(model.curves[0].records["loss"]).all()
    assert icucast.predict(model, WARD.events)["prediction"].is_finite().all()


def test_outcomes_labelled_at_different_hours_each_have_their_evidence(tmp_path):
    apart = [WARD.labels.select("stay_id", "shock", time=6), WARD.labels.select("stay_id", "days", time=12)]
    outcomes = trained(labels=pl.concat(apart, how="diagonal"), out=tmp_path, folds=2).metrics["outcomes"]
    assert outcomes["shock"]["auroc"]["low"] > 0.7
    assert outcomes["days"]["r2"]["low"] > 0.1


def test_impossible_settings_are_named():
    with pytest.raises(InputError, match=r"rate is 'fast'. Give a number"):
        trained(method="supervised", settings={"rate": "fast"})
    with pytest.raises(InputError, match="Did you mean stack"):
        trained(method="stak")


def test_physionet_from_raw_files_to_risks(real_data, tmp_path):
    data = real_data("physionet2012")
    deaths = {
        name: pl.read_csv(data / f"Outcomes-{name}.txt").select(
            stay_id=pl.col("RecordID").cast(str), mortality="In-hospital_death"
        )
        for name in "ab"
    }
    options = {"labels": deaths["a"].head(300), "folds": 0, "settings": {"pretraining.steps": 50}}
    run = icucast.train(data / "set-a", tmp_path / "run", **options)
    found = icucast.predict(run.folder, data / "set-b").join(deaths["b"], on="stay_id")
    assert len(found) == 4000
    found = found.drop_nulls("prediction")
    assert len(found) >= 0.97 * 4000
    assert roc_auc_score(found["mortality"], found["prediction"]) > 0.825


def test_every_hour_refuses_a_cohort_that_lost_its_short_stays_labels():
    """Otherwise the early hours would be learned from those who went on to stay."""
    stays = WARD.stays.with_columns(end=pl.when(pl.int_range(pl.len()) < 50).then(5.0).otherwise("end"))
    cohort = icucast.prepare(WARD.events, stays=stays, labels=WARD.labels, hours=HOURS)
    with pytest.raises(InputError, match="no labels for the stays that ended"):
        trained(cohort, labels=None, every_hour=True)
    assert trained(cohort, every_hour=True).metrics["cohort"]["labelled_stays"] == 500


def test_case_control_weights_shift_the_risks_and_nothing_else():
    weights = WARD.labels.select("stay_id", "shock", weight=20 - 19 * pl.col("shock"))
    plain, weighted = (
        icucast.predict(trained(labels=labels, method="stack", settings=quick_settings("stack")).model, WARD.events)
        for labels in (weights.drop("weight"), weights)
    )
    np.testing.assert_allclose(
        logit(weighted[:, 3:6].to_numpy()), logit(plain[:, 3:6].to_numpy()) - np.log(20), atol=1e-3
    )


def test_a_time_that_gives_the_label_away_stops_training():
    labels = WARD.labels.select("stay_id", "shock", time=HOURS - 0.5 * pl.col("shock"))
    with pytest.raises(InputError, match="time alone predicts shock"):
        trained(labels=labels, hours=None)


def test_no_risk_is_given_at_a_time_that_lacked_labels():
    stray = WARD.labels.with_columns(time=pl.when(pl.int_range(pl.len()) == 0).then(2).otherwise(HOURS))
    assert trained(labels=stray, hours=None).model.times.only == (HOURS,)


def test_huge_numeric_labels_only_change_the_unit():
    usual, huge = (trained(labels=WARD.labels.select("stay_id", pl.col("days") * unit)).model for unit in (1, 1e20))
    found, expected = (icucast.predict(model, WARD.events)["prediction"] for model in (huge, usual))
    np.testing.assert_allclose(found / 1e20, expected, rtol=1e-3)


def test_a_run_never_replaces_its_cohort(tmp_path):
    icucast.prepare(small_ward(), tmp_path / "cohort")
    with pytest.raises(InputError, match="holds a prepared cohort"):
        icucast.train(tmp_path / "cohort", tmp_path / "cohort", overwrite=True)


def test_scoring_says_which_of_the_models_variables_are_absent(caplog):
    model = trained().model
    icucast.predict(model, WARD.events)
    assert "No stay has" not in caplog.text
    icucast.predict(model, WARD.events.filter(pl.col("variable") != "age"))
    assert "No stay has age" in caplog.text


def test_results_show_their_summary_and_not_their_arrays():
    run = trained(labels=WARD.labels.select("stay_id", pl.col("shock").alias("<b>")))
    evaluation = icucast.evaluate(run.model, WARD.events, labels=WARD.labels.rename({"shock": "<b>"}), outcome="<b>")
    assert repr(run) == f"<Run: logistic at hour {HOURS}: 500 stays, 500 labelled>"
    assert repr(evaluation) == f"<Evaluation: logistic at hour {HOURS}: 500 stays, 500 labelled>"
    assert "AUROC" in str(evaluation)
    assert "&lt;b&gt;: 500 patients" in run._repr_html_()
