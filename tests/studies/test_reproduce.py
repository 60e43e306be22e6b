"""The named studies: their designs, their cohort filters, and that each runs."""

from dataclasses import replace

import mimic_layout
import numpy as np
import pytest
from wards import QUICK, small_ward

import icucast
from icucast.cohort.cohort import Outcome
from icucast.cohort.kinds import NUMERIC
from icucast.errors import InputError
from icucast.ingest.tasks import load_tasks
from icucast.studies.named import NamedStudy, _best_recorded, study_names
from icucast.studies.plan import AVERAGE
from icucast.validation.budgets import TEST

slow = pytest.mark.slow
TINY = {"workers": 1, "seeds": 1, "steps": 2}


@pytest.mark.parametrize("name", study_names())
def test_a_study_names_only_methods_and_outcomes_that_exist(name):
    named = NamedStudy(name)
    tasks = load_tasks(named.content["reading"]["tasks"])
    outcomes = {rule.name for rule in tasks.outcomes}
    assert tasks.hours == named.content["hours"]
    for table in named.tables(()):
        assert table.reference in table.rows and set(table.columns) <= {*outcomes, AVERAGE}
        for method, row in table.rows.items():
            assert {named.candidate(method, published).guide for published in (True, False)} <= {
                *outcomes,
                None,
            }
            assert all(len(figures) in (0, len(table.budgets)) for figures in row.values())


@pytest.mark.parametrize("name", [name for name in study_names() if name.startswith("tp-amtl")])
def test_the_papers_averages_agree_with_its_figures(name):
    """A slip in copying would break this. The paper's average for MTL-LSTM on heart failure is off."""
    for table in NamedStudy(name).tables(()):
        for method, row in table.rows.items():
            *figures, average = (float(figures[0].split()[0]) for figures in row.values())
            slip = 0.0078 * ((name, method) == ("tp-amtl-heart-failure", "mtl-lstm"))
            assert np.mean(figures) + slip == pytest.approx(average, abs=2e-4)


def test_the_physionet_study_renames_the_papers_outcomes_and_budgets():
    table = NamedStudy("autoselect-physionet").tables(["2"])[0]
    assert table.budgets == ("100", "300", "all")
    assert table.rows["autoselect"]["low_blood_pressure"] == [
        "0.838 (0.022)",
        "0.833 (0.018)",
        "0.899 (0.021)",
    ]
    assert table.at(("300", "50")).rows["supervised"]["mortality"] == ["0.853 (0.016)", ""]


@pytest.mark.parametrize("as_published", [True, False])
def test_the_2019_study_has_the_ridge_head_only_where_a_row_says_so(as_published):
    named = NamedStudy("autoselect-physionet2019")
    tables = named.tables(())
    for name in {name for table in tables for name in table.rows} - {"supervised"}:
        assert named.candidate(name, as_published).method.ridge == name.endswith("with ridge")
    assert tables[0].columns == ["low_blood_pressure", "kidney_failure", "liver_failure"]
    assert tables[0].rows["autoselect"]["liver_failure"][0] == "0.822 (0.013)"


def test_the_best_recorded_stays_are_kept():
    ward = small_ward()
    events = {
        stay: int((ward.events.time[slice(*ward.events.offsets[stay : stay + 2])] <= 12).sum())
        for stay in ward.examples.stay
    }
    kept = _best_recorded(ward, 100).examples.stay
    assert sorted(events[stay] for stay in kept) == sorted(events.values())[-100:]


def test_a_cohort_made_by_other_rules_is_refused():
    ward = replace(small_ward(), outcomes=(Outcome("mortality"), Outcome("days", NUMERIC)))
    with pytest.raises(InputError, match=r"lacks the outcome low_blood.*not hour 24.*--tasks physionet-organs"):
        icucast.reproduce("autoselect-physionet", ward)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": "7"}, "no table 7"),
        ({"methods": "stack"}, "no method stack"),
        ({"folds": 2}, "from 3"),
        ({"accounting": "mine"}, "ours, paper, both"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        icucast.reproduce("autoselect-physionet", small_ward(), **options)


@pytest.fixture(scope="module")
def mimic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mimic")
    mimic_layout.simulate(stays=300, seed=0).write(folder)
    return folder


@slow
@pytest.mark.parametrize(("name", "outcomes"), [("tp-amtl-infection", 3), ("tp-amtl-heart-failure", 4)])
def test_tp_amtls_studies_run_on_simulated_mimic(name, outcomes, mimic):
    study = icucast.reproduce(name, mimic, methods="mtl-lstm", **TINY)
    assert not study.failures and len(study.rows) == outcomes
    *cells, average = study.tables[0]["cells"]
    assert average["value"] == pytest.approx(np.mean([cell["value"] for cell in cells]))
    assert {
        "Reduced: 1 in place of 5 seeds.",
        "Reduced: at most 2 steps in each stage of training.",
    } <= set(study.notes)


@slow
def test_autoselects_study_runs_on_simulated_mimic(mimic):
    settings = {"pretraining.width": QUICK["width"]}
    methods = "pretrain-all,autoselect guided by mortality"
    study = icucast.reproduce(
        "autoselect-mimic", mimic, methods=methods, budgets="100", folds=3, settings=settings, **TINY
    )
    assert not study.failures and len(study.tables) == 5
    assert {(row["method"], row["outcome"]) for row in study.rows if "guided" in row["method"]} == {
        ("autoselect guided by mortality", outcome) for outcome in ("shock", "kidney_failure")
    }


def test_tp_amtls_physionet_cohort_is_the_papers(real_data):
    """Its counts: 554, 111, 874 and 1,068 positives in set A, of which the last 800 records are tested."""
    named, folder = NamedStudy("tp-amtl-physionet"), real_data("physionet2012")
    cohort = named.fitted_to(icucast.prepare(folder, **named.content["reading"]), ["mortality"])
    paper, ours = (np.nansum(one.relabelled(cohort).examples.labels, axis=0) for one in named.accountings(None))
    assert (paper.tolist(), ours.tolist()) == ([554, 111, 874, 1068], [554, 51, 874, 1068])
    cut = named.repeats(None, None)[0][0][0]
    records = sorted(int(path.stem) for path in (folder / "set-a").glob("*.txt"))
    assert sorted(map(int, cohort.patients[cut.roles(cohort) == TEST])) == records[3200:]
    assert len(cohort.variables) == 29
