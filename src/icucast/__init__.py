"""Predict clinical outcomes from ICU time series when labels are scarce.

Research software, not a medical device.
"""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that `icucast --help` loads neither JAX nor Polars.
_HOMES = {
    "InputError": "errors",
    "Model": "model",
    "compare": "verbs.compare",
    "demo": "verbs.demo",
    "evaluate": "verbs.evaluate",
    "explain": "verbs.explain",
    "fetch": "verbs.fetch",
    "load": "model",
    "methods": "recipes.registry",
    "predict": "verbs.predict",
    "prepare": "verbs.prepare",
    "reproduce": "verbs.reproduce",
    "select_forecasts": "verbs.select",
    "serve": "verbs.serve",
    "simulate": "sources.simulate",
    "train": "verbs.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'icucast' has no attribute {name!r}")
    return getattr(import_module(f"icucast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
