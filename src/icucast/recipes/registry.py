"""The one registry. It feeds the command line, the loader, the docs' table and the contract tests."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from icucast.errors import InputError, listing
from icucast.recipes.classical import Boosting, Logistic
from icucast.recipes.method import Method
from icucast.recipes.neural import Supervised
from icucast.recipes.stack import Stack


class Entry(NamedTuple):
    method: Method
    description: str


METHODS: dict[str, Entry] = {
    "stack": Entry(Stack(), "pretrained forecasts, a selecting readout and trees (the default)"),
    "logistic": Entry(Logistic(), "ridge regression on summaries of each variable"),
    "boosting": Entry(Boosting(), "LightGBM on the same summaries"),
    "supervised": Entry(Supervised(), "an LSTM trained on the labels alone"),
    # AutoSelect, its baselines and its ablations
    # TP-AMTL, its ablations and its baselines
}


def configured(name: str, preset: str | None = None, settings: dict[str, Any] | None = None) -> Method:
    """The method of that name, with a preset and then single settings applied."""
    if name not in METHODS:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, METHODS, 1))
        raise InputError(f"There is no method {name!r}.{hint} `icucast methods` lists them.")
    method = METHODS[name].method
    if preset is not None and preset not in method.presets:
        raise InputError(
            f"{name} has no preset {preset!r}. Its presets: {listing(method.presets) or 'none'}."
        )
    return method.changed({**method.presets.get(preset or "", {}), **(settings or {})})


def methods() -> list[dict[str, Any]]:
    """Every method: its name, description, abilities, presets and default settings."""
    return [
        {"name": name, "description": description, **method.abilities._asdict()}
        | {"presets": list(method.presets), "settings": method.settings()}
        for name, (method, description) in METHODS.items()
    ]
