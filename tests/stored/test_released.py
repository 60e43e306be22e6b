"""Cohorts and runs of every released format still open, whole. The fixtures hold simulated stays.

Commit 4875a39 wrote `version-1/methods`: a tiny run of each family of methods, and its first predictions.
"""

import dataclasses
import json
import re
import subprocess
import sys
from enum import Enum
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import icucast
import icucast.model
from icucast import stored
from icucast.migration import from_version_1

VERSION_1 = Path(__file__).parent / "version-1"
COHORT = VERSION_1 / "cohort"
METHODS = VERSION_1 / "methods"


def assert_same_predictions(found, expected):
    keys, figures = ["stay_id", "time", "outcome"], ["prediction", "low", "high"]
    assert found[keys].equals(expected[keys])
    np.testing.assert_allclose(found[figures].to_numpy(), expected[figures].to_numpy(), atol=1e-5)


def test_every_class_and_field_of_version_1_still_has_a_place():
    for name, fields in json.loads((VERSION_1 / "fields.json").read_text()).items():
        migrated = from_version_1({"class": name, "fields": dict.fromkeys(fields, 1)})
        now = stored.class_of(migrated["tag"])
        if issubclass(now, Enum):
            assert set(fields) <= {member.value for member in now}
        else:
            required = {field.name for field in dataclasses.fields(now) if field.default is dataclasses.MISSING}
            assert required <= set(migrated["fields"]) <= {field.name for field in dataclasses.fields(now)}, name


def test_a_new_process_finds_every_class_that_a_run_may_hold():
    sources = [path for path in Path(icucast.__file__).parent.rglob("*.py") if path.parent.name != "studies"]
    tags = [tag for path in sources for tag in re.findall(r'(?m)^@\S*stored\("(.+)"\)', path.read_text("utf-8"))]
    assert "sequence-forecaster" in tags
    script = "import sys, icucast.model, icucast.stored; [*map(icucast.stored.class_of, sys.argv[1:])]"
    subprocess.run([sys.executable, "-c", script, *tags], check=True)


def test_a_released_run_scores_a_released_cohort_as_it_did():
    assert_same_predictions(icucast.predict(VERSION_1 / "run", COHORT), pl.read_csv(VERSION_1 / "predictions.csv"))
    assert icucast.prepare(COHORT).examples.labelled.sum() == 60


@pytest.mark.parametrize("method", sorted(path.name for path in METHODS.iterdir() if path.is_dir()))
def test_a_released_run_of_each_family_predicts_as_it_did_and_saves_again(method, tmp_path):
    expected = pl.read_csv(METHODS / "predictions.csv").filter(run=method)
    if method in ("tp-amtl", "mtl-ua"):  # the intervals of their risks were far too narrow, and are no longer given
        expected = expected.with_columns(pl.when(pl.col("outcome") != "shock").then(pl.col("low", "high")))
    icucast.load(METHODS / method).save(tmp_path)
    for run in (METHODS / method, tmp_path):
        assert_same_predictions(icucast.predict(run, COHORT).head(len(expected)), expected)


def test_a_released_stack_does_not_claim_the_builtin_model():
    model = icucast.load(VERSION_1 / "run")
    assert model.method.settings()["builtin"] is False
    assert not model.holds_builtin


def test_a_released_tp_amtl_does_not_claim_a_penalty_that_it_never_had():
    settings = icucast.load(METHODS / "tp-amtl").method.settings()
    assert (settings["form"], settings["kl"]) == ("preprint", 0)


def test_a_released_run_still_recognises_its_training_patients():
    with pytest.raises(icucast.InputError, match="overlap with the model's training data"):
        icucast.evaluate(METHODS / "logistic", COHORT)


def test_a_class_can_be_renamed_without_changing_what_is_stored(tmp_path):
    files = (tmp_path / "outline.json", tmp_path / "arrays.safetensors", "test")

    def defined(name):
        return stored.stored("renamed-in-a-test")(dataclasses.make_dataclass(name, ["size"]))

    stored.write(defined("Before")(3), *files)
    after = defined("After")
    assert stored.read(*files) == after(3)
