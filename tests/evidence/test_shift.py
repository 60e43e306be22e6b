"""`evaluate` without labels. `benchmarks/shift.py` measures its false alarms and its power on whole cohorts."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from browser import PHONE, PRINT, open_page  # noqa: F401
from typer.testing import CliRunner

import icucast
from icucast.api.evaluation_data import BUILTIN_PROFILE
from icucast.cli import app
from icucast.evidence.characteristics import characteristics
from icucast.evidence.measurements import measurements
from icucast.evidence.shift import shift
from icucast.recipes.builtin.method import FOLDER

HOURS = 12
MARKED = "<b>marker</b>"  # a variable that the catalogue does not know
NAME = pl.col("variable")


def simulated(stays, seed):
    ward = icucast.simulate(stays, outcomes=("shock",), variables=8, useful=4, hours=HOURS, seed=seed)
    return ward, ward.events.with_columns(NAME.replace("bicarbonate", MARKED))


WARD, EVENTS = simulated(900, 1)
STAYS = WARD.stays.with_columns(start=pl.datetime(2024, pl.int_range(900) // 150 + 1, 10))  # January to June


def in_months(*months):
    return pl.col("stay_id").is_in(STAYS.filter(pl.col("start").dt.month().is_in(months))["stay_id"].implode())


def scaled(variable, factor, where=True):
    return EVENTS.with_columns(pl.col("value") * pl.when(where & NAME.eq(variable)).then(factor).otherwise(1))


def found(result):
    changes = result.metrics["changes"]
    return {(one["kind"], one.get("variable") or one.get("outcome")): one for one in changes}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    ward, events = simulated(600, 0)
    folder = tmp_path_factory.mktemp("shift") / "run"
    return icucast.train(events, folder, labels=ward.labels, hours=HOURS, method="logistic", folds=0).folder


def test_the_command_finds_no_change_in_other_stays_of_the_same_ward(run, tmp_path):
    EVENTS.write_csv(tmp_path / "events.csv")
    STAYS.write_csv(tmp_path / "stays.csv")
    arguments = [run, tmp_path / "events.csv", "--stays", tmp_path / "stays.csv", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert "No change: nothing differs clearly from the training data, overall or in any period." in result.output
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    risks = icucast.predict(run, EVENTS).join(STAYS, "stay_id").group_by("start").agg(pl.mean("prediction"))
    means = [period["predictions"]["shock"]["mean"] for period in metrics["periods"]]
    assert means == pytest.approx(risks.sort("start")["prediction"].to_list(), abs=0.001)


def test_samples_of_one_population_seldom_differ():
    cohort = icucast.prepare(EVENTS, stays=STAYS, hours=HOURS)
    random = np.random.default_rng(0)

    def described(part):
        return {"characteristics": characteristics(part), "measurements": measurements(part), "predictions": None}

    alarms = 0
    for _ in range(100):
        small = random.random(900) < 0.1  # so that chance, and not the least size of a change, sets the limit
        rows = shift(described(cohort.subset(~small)), described(cohort.subset(small))).inputs
        alarms += any(row["large"] for row in rows)
    assert alarms <= 5


@pytest.mark.parametrize(("variable", "factor"), [("creatinine", 88.4), (MARKED, 2.5)])
def test_a_change_of_unit_is_named_and_dated(run, variable, factor):
    events = scaled(variable, factor, in_months(5, 6))
    result = icucast.evaluate(run, events, stays=STAYS)
    assert f"the unit or coding of {variable}" in result.summary
    change = found(result)["unit", variable]
    assert change["periods"] == [4, 5]
    means = events.filter(in_months(5, 6), variable=variable).group_by("stay_id").agg(pl.mean("value"))
    assert change["now"] == pytest.approx(means["value"].mean(), rel=0.05)
    assert "since 2024-05" in result.summary


def test_a_unit_that_is_converted_is_noted_and_is_no_change(run):
    in_fahrenheit = pl.when(variable="temperature").then(pl.col("value") * 1.8 + 32).otherwise("value")
    result = icucast.evaluate(run, EVENTS.with_columns(value=in_fahrenheit))
    assert result.metrics["verdict"] == "unchanged"
    assert "Values of temperature came in another unit" in result.summary


def test_older_patients_are_another_case_mix(run):
    older = EVENTS.filter(NAME == "age", pl.col("value") > 64)
    result = icucast.evaluate(run, EVENTS.join(older, "stay_id", how="semi"))
    assert list(found(result)) == [("case mix", "age")]
    assert "case mix (age)" in result.summary


def test_a_value_that_moves_with_the_tests_given_points_to_case_mix_and_a_broken_feed_does_not(run):
    fewer_labs = ~(NAME.is_in(["lactate", "platelets"]) & in_months(1, 2))
    assert "case mix" not in icucast.evaluate(run, EVENTS.filter(fewer_labs)).summary
    assert "points to another case mix" in icucast.evaluate(run, scaled("mean_bp", 1.1).filter(fewer_labs)).summary


def test_sicker_patients_are_found_in_months_that_are_each_too_small(run):
    """The last three months keep 40 stays each. Alone, no month shows the higher risk, and nor does the whole."""
    sicker = WARD.truth.filter(pl.col("shock") > pl.col("shock").quantile(0.4))
    late = STAYS.filter(in_months(4, 5, 6)).join(sicker, "stay_id", how="semi").group_by("start").head(40)
    stays = pl.concat([STAYS.filter(in_months(1, 2, 3)), late.select(STAYS.columns)])
    result = icucast.evaluate(run, EVENTS.join(stays, "stay_id", how="semi"), stays=stays)
    assert not result.metrics["prediction_shift"][0]["large"]
    assert found(result)["prediction", "shock"]["periods"] == [3, 4, 5]
    assert re.search(r"The mean risk of shock rose from .* since 2024-04", result.summary)


def test_the_page_tells_a_passing_gap_from_a_lasting_change_on_a_phone_and_on_paper(run, tmp_path, open_page):  # noqa: F811
    gap = in_months(2, 3) & (NAME == "temperature")
    thinned = (NAME == "heart_rate") & (pl.col("time").floor() % 2 == 0)
    events = scaled(MARKED, 2.5, in_months(6)).filter(~gap, ~thinned)
    result = icucast.evaluate(run, events, tmp_path / "out", stays=STAYS)
    assert {key: change["periods"] for key, change in found(result).items()} == {
        ("unit", MARKED): [5],
        ("measured", "temperature"): [1, 2],
        ("frequency", "heart_rate"): [],
    }
    for width in (PHONE, PRINT):
        page = open_page(tmp_path / "out/report.html", width)
        assert f"the unit or coding of {MARKED}" in page.inner_text(".verdict")
        assert "to 0% in 2024-03, and also differed in 2024-02" in page.inner_text("body")
    assert page.locator(".folded table").is_visible()


def test_no_figure_rests_on_one_patient(run, tmp_path):
    """One patient is alone in a month, is the only one with platelets, and has values that nobody else has."""
    alone = pl.col("stay_id") == STAYS["stay_id"][0]
    odd = {"platelets": 777.0, "age": 17.0}
    events = EVENTS.filter(NAME != "platelets").with_columns(
        value=pl.when(alone).then(NAME.replace_strict(odd, default=pl.col("value"))).otherwise("value")
    )
    events = pl.concat(
        [events, events.filter(alone).tail(1).with_columns(variable=pl.lit("platelets"), value=odd["platelets"])]
    )
    stays = STAYS.with_columns(start=pl.when(alone).then(pl.datetime(2024, 7, 23)).otherwise("start"))
    result = icucast.evaluate(run, events, tmp_path / "out", stays=stays)
    assert [period["stays"] for period in result.metrics["periods"]] == [149, 150, 150, 150, 150, 151]
    assert "to a handful" in result.summary
    text = (tmp_path / "out/metrics.json").read_text() + (tmp_path / "out/report.html").read_text()
    assert not re.search(r"(?<![\d.])777(?!\d)|s1-0|p1-0|07-23", text)
    with pytest.raises(icucast.InputError, match="only 19 patients"):
        icucast.evaluate(run, EVENTS.filter(pl.col("stay_id") < STAYS["stay_id"][19]))


def test_without_a_reference_the_earliest_months_are_one(run):
    model = icucast.load(run)
    assert icucast.evaluate(model, EVENTS).metrics["verdict"] == "not compared"
    result = icucast.evaluate(model, scaled("mean_bp", 1.15, in_months(4, 5, 6)), stays=STAYS)
    assert found(result)["values", "mean_bp"]["periods"] == [3, 4, 5]
    assert "differ from the stays of 2024-01 to 2024-02 in" in result.summary
    assert re.search(r"The average .*pressure.* rose from \d+.* mmHg to", result.summary)


def test_a_recalibrated_copy_is_compared_with_the_stays_of_its_recalibration(run, tmp_path):
    events = scaled("mean_bp", 1.15)
    icucast.evaluate(run, events.filter(in_months(1, 2)), labels=WARD.labels.head(300), recalibrate=tmp_path / "copy")
    metrics = icucast.evaluate(tmp_path / "copy", events.filter(~in_months(1, 2))).metrics
    assert (metrics["verdict"], metrics["reference"]["kind"]) == ("unchanged", "recalibration")


def test_a_released_run_compares_what_it_kept(tmp_path):
    released = Path(__file__).parents[1] / "stored/version-1/methods/logistic"
    ward = icucast.simulate(200, variables=5, useful=3, hours=6, seed=3)
    result = icucast.evaluate(released, ward.events.filter(NAME != "mean_bp"), tmp_path / "out")
    assert list(found(result)) == [("measured", "mean_bp")]
    assert "stored by an earlier release" in result.summary


def test_damaged_metrics_are_refused(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "run/metrics.json").write_text('{"kind": "training"}')
    with pytest.raises(icucast.InputError, match="is damaged"):
        icucast.evaluate(tmp_path / "run", EVENTS)


def test_the_builtin_model_knows_other_stays_of_its_own_hospital(real_data, tmp_path):
    for record in sorted((real_data("physionet2012-c") / "set-c").iterdir())[:400]:
        shutil.copy(record, tmp_path)
    metrics = icucast.evaluate("builtin", tmp_path).metrics
    assert (metrics["verdict"], metrics["reference"]["kind"]) == ("unchanged", "builtin")


def test_the_builtin_profile_has_every_outcome_and_no_row_of_a_stay():
    shipped = json.loads((FOLDER / BUILTIN_PROFILE).read_text())
    assert list(shipped["predictions"]["outcomes"]) == [one.name for one in icucast.load("builtin").outcomes]
    for row in shipped["measurements"]["rows"]:
        assert row["mean"] is None or row["measured"] * shipped["measurements"]["stays"] >= 20
