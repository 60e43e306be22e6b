"""Options are declared once, and a wrong value is refused before any data is read."""

from dataclasses import fields

import numpy as np
import pytest
import typer

import icucast
from icucast.cli import app
from icucast.sources.options import OPTIONS, ReadOptions, flag


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"hours": "24"}, "--hours is '24'"),
        ({"hours": True}, "--hours is True"),
        ({"hours": float("nan")}, "--hours is nan"),
        ({"max_variables": "x"}, "--max-variables is 'x'. Give a whole number from 1 to 2000"),
        ({"min_age": "adult"}, "--min-age is 'adult'"),
        ({"step": "soon"}, "--step is 'soon'"),
        ({"step": 0}, "--step is 0"),
        ({"date_order": "ydm"}, "Give one of 'dmy', 'mdy'"),
        ({"drop": 3}, "--drop is 3"),
        ({"catalogue": 3}, "--catalogue is 3"),
        ({"encoding": 1252}, "--encoding is 1252"),
        ({"horus": 24}, "no option horus"),
        ({"folds": 2.5}, "--folds is 2.5"),
        ({"folds": 1}, "--folds is 1"),
        ({"seed": -1}, "--seed is -1. Give a whole number from 0 to 2147483647"),
        ({"settings": "pretraining.steps=5"}, "settings is 'pretraining.steps=5'"),
        ({"settings": {"pretraining.steps": 2.5}}, "steps is 2.5. Give a whole number"),
        ({"settings": {"transfer": "maybe"}}, "transfer is 'maybe'. Give one of 'true', 'false'"),
    ],
)
def test_a_wrong_value_is_refused_by_name(given, message):
    with pytest.raises(icucast.InputError, match=message):
        icucast.train("absent.csv", **given)


@pytest.mark.parametrize("port", ["8000", 65536])
def test_a_wrong_port_is_refused(port):
    with pytest.raises(icucast.InputError, match="--port is"):
        icucast.serve("absent", port=port)


def test_numpy_values_and_none_are_accepted():
    given = {"hours": np.float32(24), "max_variables": np.int64(5), "drop": np.array(["a", "b"]), "split": None}
    assert ReadOptions.of(**given, step="30m") == ReadOptions(hours=24, max_variables=5, drop=("a", "b"), step=0.5)


def test_each_option_reaches_the_readers_and_the_command_line():
    assert OPTIONS.keys() <= {field.name for field in fields(ReadOptions)}
    train = typer.main.get_command(app).commands["train"]
    assert {flag(name) for name in OPTIONS} <= {spelling for option in train.params for spelling in option.opts}
