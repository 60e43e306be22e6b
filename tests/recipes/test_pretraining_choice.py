"""`stack` pretrains only where the built-in model cannot stand in for that."""

import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest

import icucast
from icucast.recipes.registry import configured

HOURS = 12


@cache
def ward(seed=0):
    return icucast.simulate(300, outcomes=("mortality",), variables=8, hours=HOURS, seed=seed)


def prepared(seed=0, renamed=0):
    """The ward, with that many of its timed variables under names that the catalogue lacks."""
    events = ward(seed).events
    names = events.drop_nulls("time")["variable"].unique().sort()[:renamed]
    events = events.with_columns(pl.col("variable").replace({name: f"own {place}" for place, name in enumerate(names)}))
    return icucast.prepare(events, labels=ward(seed).labels, hours=HOURS)


@pytest.mark.parametrize(
    ("renamed", "settings", "encoders"),
    [
        (0, {}, 0),
        (2, {}, 0),
        (3, {}, 2),
        (0, {"builtin": False}, 2),
        (0, {"pretrain": "always"}, 2),
        (0, {"pretraining.steps": 50}, 2),
        (0, {"pretraining.encoders": 2}, 2),
    ],
)
def test_it_pretrains_for_uncatalogued_variables_or_when_asked(renamed, settings, encoders):
    method = configured("stack", settings=settings).for_cohort(prepared(renamed=renamed))
    assert method.pretraining.encoders == encoders


def test_a_run_without_an_encoder_still_hands_on_its_forecast_weights():
    first = icucast.train(prepared(), folds=0, settings={"trees": 0})
    second = icucast.train(prepared(seed=1), folds=0, settings={"trees": 0}, start=first)
    assert not first.model.pretrained.forecasters
    halfway = (first.model.forecast_weights[0] + 1 / 8) / 2
    np.testing.assert_allclose(second.model.pretrained.weights, halfway, rtol=1e-6)


def test_the_default_trains_without_jax_and_predicts_without_lightgbm(tmp_path):
    def imported(code):
        code = f"import sys, icucast; {code}; print(*sorted({{'jax', 'lightgbm'}} & set(sys.modules)))"
        return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()

    ward().write(tmp_path)
    training = (
        f"icucast.train('events.csv', 'run', labels='labels.csv', hours={HOURS}, folds=2, settings={{'trees': 5}})"
    )
    assert imported(training) == ["lightgbm"]
    assert imported("icucast.predict('run', 'events.csv'); icucast.predict('builtin', 'events.csv')") == []
