"""Compiling with JAX, and keeping the compiled code on disk so that later runs start quickly."""

import os
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import equinox as eqx
import jax

MAX_CACHE_BYTES = 256 * 2**20  # past this, JAX deletes the code that was used least recently
MIN_COMPILE_SECONDS = 0.05  # quicker compiles are not worth a file


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit`, which also turns the compile cache on when the function is called."""
    jitted = eqx.filter_jit(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        _enable_cache()
        return jitted(*arguments)

    return call


def random_key(seed: int) -> jax.Array:
    """The key that a training starts from. Making it is the first compile, so this turns the cache on."""
    _enable_cache()
    return jax.random.key(seed)


@cache
def _enable_cache() -> None:
    """Point JAX at icucast's cache, unless the user has chosen one. It holds compiled code only, and no data."""
    current = jax.config.values
    if current["jax_compilation_cache_dir"] is not None or not current["jax_enable_compilation_cache"]:
        return
    if current["jax_compilation_cache_max_size"] == -1:  # these two are JAX's defaults
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
    if current["jax_persistent_cache_min_compile_time_secs"] == 1:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_COMPILE_SECONDS)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # The folder is set last, because a compile in another thread opens the cache as soon as it has one.
    jax.config.update("jax_compilation_cache_dir", str(caches / "icucast" / "jax"))
