"""Cohorts and runs of every released format still open, whole. Run this file to write the current version's."""

import dataclasses
import json
from enum import Enum
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import icucast
import icucast.model
from icucast import stored

HERE = Path(__file__).parent
RELEASED = sorted(HERE.glob("version-*"))
SMALL = {"pretraining.steps": 50, "pretraining.width": 4, "pretraining.encoders": 1, "trees": 10}


def current_fields():
    return {
        name: [member.value for member in kind]
        if issubclass(kind, Enum)
        else [f.name for f in dataclasses.fields(kind)]
        for name, kind in sorted(stored._CLASSES.items())
        if kind.__module__.startswith("icucast.")
    }


def test_what_is_stored_has_not_changed_under_the_same_version():
    released = json.loads((HERE / f"version-{stored.VERSION}" / "fields.json").read_text())
    current = current_fields()
    assert {name: current.get(name) for name in released} == released


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_released_run_scores_a_released_cohort_as_it_did(folder):
    found, expected = icucast.predict(folder / "run", folder / "cohort"), pl.read_csv(folder / "predictions.csv")
    assert found[:, :3].equals(expected[:, :3])
    np.testing.assert_allclose(found[:, 3:], expected[:, 3:], atol=1e-5)
    assert icucast.prepare(folder / "cohort").examples.labelled.sum() == 60


if __name__ == "__main__":
    folder = HERE / f"version-{stored.VERSION}"
    (folder / "run").mkdir(parents=True)
    ward = icucast.simulate(60, outcomes=("shock", "days"), variables=5, useful=3, hours=6)
    cohort = icucast.prepare(ward.events, folder / "cohort", stays=ward.stays, labels=ward.labels, hours=6)
    icucast.train(cohort, folds=0, settings=SMALL).model.save(folder / "run")
    icucast.predict(folder / "run", cohort, folder / "predictions.csv")
    rows = (f" {json.dumps(name)}: {json.dumps(fields)}" for name, fields in current_fields().items())
    (folder / "fields.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
