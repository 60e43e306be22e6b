"""The mathematics of each network, and nothing about tables or training.

Arrays run hour first. Axes written `...` are optional: a network takes one stay, or a batch of them.
"""

import os
from pathlib import Path

import jax

if jax.config.values["jax_compilation_cache_dir"] is None:  # compiled code only; it holds no data
    _caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    jax.config.update("jax_compilation_cache_dir", str(_caches / "icucast" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
