"""JAX's settings are global and its cache opens once, so each test has a process of its own."""

import json
import os
import subprocess
import sys

from icucast.training.compilation import MAX_CACHE_BYTES

COMPILE = """
import jax, json, numpy
from icucast.training import compilation

compilation.MIN_COMPILE_SECONDS = 0
jax.numpy.ones(2)  # the user's own compile, before any of icucast's
compilation.compiled(lambda values: values * 2)(numpy.ones(3))
print(json.dumps([jax.config.jax_compilation_cache_dir, jax.config.jax_compilation_cache_max_size]))
"""
IMPORT_ALL = """
import importlib, json, pkgutil, jax

before = dict(jax.config.values)
import icucast

for module in pkgutil.walk_packages(icucast.__path__, "icucast."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(json.dumps([name for name in before if jax.config.values[name] != before[name]]))
"""


def printed(program, caches, **variables):
    environment = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    environment |= {"XDG_CACHE_HOME": str(caches), **variables}
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=environment))


def test_importing_changes_no_setting_of_jax(tmp_path):
    assert printed(IMPORT_ALL, tmp_path) == []


def test_the_first_compile_turns_a_bounded_cache_on(tmp_path):
    folder = tmp_path / "icucast" / "jax"
    assert printed(COMPILE, tmp_path) == [str(folder), MAX_CACHE_BYTES]
    assert len(list(folder.glob("*-cache"))) == len(list(folder.glob("*-atime"))) == 1  # JAX evicts by these times


def test_a_cache_of_the_users_own_is_left_as_it_is(tmp_path):
    own = str(tmp_path / "own")
    assert printed(COMPILE, tmp_path, JAX_COMPILATION_CACHE_DIR=own) == [own, -1]
    assert not (tmp_path / "icucast").exists()
