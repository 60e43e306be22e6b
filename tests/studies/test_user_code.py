"""Any edit that can change a user's method changes its version, and no other edit does."""

import sys
import threading

import pytest

from icucast.errors import InputError
from icucast.studies.user_code import method_version, pickled

CELL = """
import functools, threading
from dataclasses import dataclass
import jax, numpy as np
import tools
from icucast.recipes.classical import Logistic

TABLE, LOCK, UNUSED = np.full(5000, 1.0), threading.Lock(), 0
TABLE[2500] = 2

@jax.jit
def compiled(x): return x + 3
@functools.cache
def cached(x=4): return x
mapped = jax.vmap(lambda x: x * 5)

class Helper:
    @property
    def size(self): return 6
    @staticmethod
    def names(name): return name in {"a", "b", "c"}

@dataclass(frozen=True)
class Base(Logistic):
    def check(self, cohort): return 7

@dataclass(frozen=True)
class Mine(Base):
    def fit(self, cohort, pretrained, seed):
        from late import scale
        with LOCK:
            return [compiled(mapped(x)) for x in TABLE], cached(), Helper(), tools.shift(), scale, super().fit
"""
MODULES = {"tools": "def shift(): return 8", "late": "scale = 9"}


@pytest.fixture
def version(tmp_path, monkeypatch):
    def after_edit(old="", new=""):
        for name, source in MODULES.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(tmp_path)
        namespace = {"__name__": "__main__"}
        exec(CELL.replace(old, new), namespace)
        return method_version(namespace["Mine"]())

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield after_edit
    for name in MODULES:
        del sys.modules[name]


@pytest.mark.parametrize("old", ["= 2", "+ 3", "x=4", "* 5", "return 6", "return 7", "return 8", "= 9"])
def test_an_edit_to_what_the_method_uses_changes_its_version(version, old):
    assert version(old, old + "0") != version()


@pytest.mark.parametrize(("old", "new"), [("class Helper", "# a comment\n\nclass Helper"), ("(), 0", "(), 1")])
def test_other_edits_do_not(version, old, new):
    assert version(old, new) == version()


def test_a_value_that_cannot_reach_a_worker_is_named():
    with pytest.raises(InputError, match=r"lock.*--workers 1"):
        pickled(threading.Lock())
