"""Curves, thresholds, alerts and tables, against answers worked out another way."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sklearn

import icucast
from icucast.cohort.cohort import Examples
from icucast.cohort.splits import patient_index
from icucast.evidence import curves, performance
from icucast.evidence.alerts import Alerts
from icucast.evidence.characteristics import characteristics, static_facts
from icucast.evidence.measurements import measurements
from icucast.evidence.small_cells import publishable
from icucast.stats.scored import Scored


@pytest.fixture(scope="module")
def scored():
    random = np.random.default_rng(0)
    risks = random.beta(1, 4, 2000)
    return Scored.of((random.random(2000) < risks) * 1.0, risks, random.uniform(0.5, 3, 2000))


@pytest.fixture(scope="module")
def ward():
    """200 stays, with a site that two patients come from."""
    tables = icucast.simulate(200, outcomes=("shock",), variables=3, useful=2, hours=24)
    site = pl.Series("site", ["Tiny Isle"] * 2 + ["north", "south", "west"] * 66)
    stays = tables.stays.drop("patient_id").with_columns(site)
    return tables, icucast.prepare(tables.events, stays=stays, labels=tables.labels, static="site", hours=24)


def test_thresholds_and_net_benefit_equal_a_confusion_matrix(scored):
    thresholds = curves.thresholds(scored)
    assert {0.1, 0.2, 0.3} <= set(thresholds)
    for threshold, benefit in zip(thresholds, curves.net_benefit(scored, np.array(thresholds)), strict=True):
        matrix = sklearn.confusion_matrix(
            scored.labels, scored.prediction >= threshold, sample_weight=scored.weight, normalize="all"
        )
        (quiet, false), (missed, true) = matrix
        row = curves.at_threshold(scored, threshold)
        found = [row[name]["value"] for name in ("flagged", "sensitivity", "specificity", "ppv", "npv")]
        shares = [
            true / (true + missed),
            quiet / (quiet + false),
            true / (true + false),
            quiet / (quiet + missed),
        ]
        assert found == pytest.approx([true + false, *shares])
        assert benefit == pytest.approx(true - false * threshold / (1 - threshold))


def test_curves_equal_scikit_learns(scored):
    drawn, given = curves.ranking_curves(scored), (scored.labels, scored.prediction)
    false, true, _ = sklearn.roc_curve(*given, sample_weight=scored.weight)
    np.testing.assert_allclose(drawn["roc"], np.interp(curves.GRID, false, true), atol=1e-4)
    precision, recall, _ = sklearn.precision_recall_curve(*given, sample_weight=scored.weight)
    expected = [precision[recall >= level - 1e-9][-1] for level in curves.GRID[1:]]
    np.testing.assert_allclose(drawn["precision_recall"][1:], expected, atol=1e-4)


def test_calibration_groups_hold_everyone_and_follow_true_risks(scored):
    groups = performance.calibration_groups(scored)
    assert sum(group["patients"] for group in groups) == 2000
    assert sum(one["observed"]["low"] < one["predicted"] < one["observed"]["high"] for one in groups) >= 8


def test_alerts_equal_a_walk_through_each_stay(ward):
    random, time = np.random.default_rng(1), np.arange(1.0, 25)
    risks, positive = random.random((200, 24)), np.arange(200) < 90
    onset = np.where(positive, random.uniform(8, 30, 200), np.nan).astype(np.float32)
    by_stay = [part.repeat(24)[:, None].astype(np.float32) for part in (positive, onset)]
    examples = Examples(np.arange(200).repeat(24), np.tile(time, 200), by_stay[0], np.ones(4800), by_stay[1])
    cohort = replace(ward[1], examples=examples)
    scored = Scored.of_outcome(cohort, 0, risks.reshape(-1, 1))

    raised, watched, warnings, false = 0, 0, [], 0
    for own, begins in zip(risks, onset, strict=True):
        above = [hour for hour, risk in zip(time, own, strict=True) if risk >= 0.93 and not hour >= begins]
        watched += sum(not hour >= begins for hour in time)
        raised += sum(not any(0 < hour - earlier <= 6 for earlier in above) for hour in above)
        if above and np.isnan(begins):
            false += 1
        elif above:
            warnings.append(begins - above[0])
    found = Alerts(scored, cohort, 0).at(0.93)
    assert found["per_patient_day"]["value"] == pytest.approx(24 * raised / watched)
    assert found["caught"]["value"] == pytest.approx(len(warnings) / 90)
    assert found["falsely_alerted"]["value"] == pytest.approx(false / 110)
    assert found["warning_hours"][1] == pytest.approx(np.quantile(warnings, 0.5, method="lower"), abs=0.051)

    bands = performance.by_hour(scored, cohort)
    assert [(band["first"], band["last"]) for band in bands] == [(hour, hour + 2) for hour in range(1, 25, 3)]
    expected = sklearn.roc_auc_score(positive.repeat(3), risks[:, :3].ravel())
    assert bands[0]["auroc"]["value"] == pytest.approx(expected)


def test_subgroups_equal_scikit_learn_and_hide_the_small(ward):
    tables, cohort = ward
    risks = tables.truth["shock"].to_numpy()
    scored = Scored.of_outcome(cohort, 0, risks[:, None])
    found = performance.subgroups(scored, static_facts(cohort, patient_index(cohort)[1]))
    groups = {row["group"]: row for row in found}
    age = tables.events.filter(variable="age")["value"].to_numpy()
    middle = (age >= 50) & (age < 65)
    expected = sklearn.roc_auc_score(scored.labels[middle], risks[middle])
    assert groups["50 to under 65"]["auroc"]["value"] == pytest.approx(expected)
    assert groups["other values"] == {"variable": "site", "group": "other values", "patients": None}
    assert "Tiny Isle" not in str(found) + str(characteristics(cohort))


def test_the_cohorts_tables_equal_polars(ward):
    tables, cohort = ward
    table = characteristics(cohort)
    assert [column["name"] for column in table["columns"]] == ["All stays", "Without shock", "With shock"]
    age = tables.events.filter(variable="age").join(tables.labels, on="stay_id").filter(shock=1)["value"]
    assert table["rows"][0]["cells"][2]["quartiles"][1] == age.median()

    hourly = tables.events.filter(variable="creatinine").group_by("stay_id", pl.col("time").ceil())
    hourly = hourly.agg(pl.col("value").mean())
    [row] = [row for row in measurements(cohort)["rows"] if row["variable"] == "creatinine"]
    assert row["measured"] == pytest.approx(hourly["stay_id"].n_unique() / 200)
    assert row["steps"] == pytest.approx(len(hourly) / (200 * 24))
    means = hourly.group_by("stay_id").agg(pl.col("value").mean())["value"]
    assert row["quartiles"][1] == pytest.approx(means.median(), rel=0.005)


def test_one_small_cell_cannot_be_had_by_subtraction():
    assert publishable(np.array([[40, 2], [50, 9], [30, 20]])).tolist() == [False, False, True]
    assert publishable(np.array([[40, 2], [50, 0], [30, 6]])).tolist() == [False, False, True]
    assert publishable(np.array([[5, 5], [9, 9]])).all()
