"""The command line, Python, `follow` and HTTP on PhysioNet stays, with events shuffled and late."""

import csv
import shutil

import polars as pl
import pytest
from live_stays import arriving_late, assert_agree, fit, serving
from typer.testing import CliRunner
from wards import quick

import icucast
from icucast.cli import app
from icucast.cohort.schedule import for_training
from icucast.recipes.registry import METHODS

EVERY_HOUR = (
    "stack",
    "boosting",
    "supervised",
    "tp-amtl",
)  # the others have one time, which compiles fewer lengths
# These differ from a method that is tested only in how they train, or in a part that another tested method has too.
SCORED_ALIKE = (
    *("pretrain-all", "pretrain-top", "pretrain-down", "cotrain", "autosem"),
    *("stl-retain", "stl-ua", "mtl-retain-kendall", "amtl-lstm"),
)
DESCRIPTORS = ("Age", "Gender", "Height", "ICUType")
BRIEF = {"steps": 20, "pretraining.steps": 20}


def copied(files, folder):
    folder.mkdir()
    for file in files:
        shutil.copy(file, folder)
    return folder


def rows_of(file):
    """Read without icucast."""
    with file.open() as text:
        return [
            {
                "stay_id": int(file.stem),
                "time": None if name in DESCRIPTORS else (int(clock[:2]) * 60 + int(clock[3:])) / 60,
                "variable": name,
                "value": float(value),
            }
            for clock, name, value in list(csv.reader(text))[1:]
            if name not in ("", "RecordID") and value != "-1"
        ]


@pytest.fixture(scope="module")
def physionet(real_data, tmp_path_factory):
    """A small cohort with two outcomes, and three other stays as a folder and as rows."""
    source, folder = real_data("physionet2012"), tmp_path_factory.mktemp("agreement")
    files = sorted((source / "set-a").iterdir())
    shutil.copy(source / "Outcomes-a.txt", folder)
    cohort = icucast.prepare(copied(files[:80], folder / "training"), outcome=["mortality", "length_of_stay"])
    return cohort, copied(files[80:83], folder / "scored"), [rows_of(file) for file in files[80:83]]


@pytest.mark.parametrize("name", [name for name in METHODS if name not in SCORED_ALIKE])
def test_every_interface_gives_the_same_risks(name, physionet, tmp_path):
    cohort, folder, stays = physionet
    method = quick(name)
    method = method.changed({key: value for key, value in BRIEF.items() if key in method.settings()})
    model = fit(name, for_training(cohort) if name in EVERY_HOUR else cohort, method)
    expected = icucast.predict(model, folder)
    assert expected["prediction"].n_unique() == 6

    model.save(tmp_path)
    given = ["predict", str(tmp_path), str(folder), "--out", str(tmp_path / "risks.csv")]
    assert CliRunner().invoke(app, given, catch_exceptions=False).exit_code == 0
    assert_agree(pl.read_csv(tmp_path / "risks.csv"), expected)

    shuffled = [row for batch in arriving_late([row for rows in stays for row in rows]) for row in batch]
    with serving(icucast.load(tmp_path)) as client:
        assert_agree(client.post("/predict", json={"events": shuffled}).json()["predictions"], expected)

    if name != "tp-amtl-unconstrained":
        follower = model.follow()
        for batch in arriving_late(stays[0], batches=4):
            follower.add(batch)
        assert_agree(follower.risks(), expected.head(2))


def test_physionet_2019_is_scored_at_every_row_and_a_record_cut_short_scores_the_same(real_data, tmp_path):
    files = sorted((real_data("physionet2019") / "training_setA").iterdir())[:200]
    folder = copied(files, tmp_path / "whole")
    model = icucast.train(folder, method="logistic", folds=0, every_hour=True).model
    found = icucast.predict(model, folder)
    assert len(found) == sum(len(file.read_text().splitlines()) - 1 for file in files)

    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / files[0].name).write_text("".join(files[0].read_text().splitlines(True)[:11]))
    assert_agree(icucast.predict(model, tmp_path / "cut"), found.head(10))
