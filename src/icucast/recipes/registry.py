"""The one registry. It feeds the command line, the loader, the docs' table and the contract tests."""

from collections.abc import Callable
from difflib import get_close_matches
from importlib import import_module
from typing import Any, NamedTuple

from icucast import recipes, stored
from icucast.errors import InputError, listing
from icucast.recipes.classical import Boosting, Logistic
from icucast.recipes.method import Method
from icucast.recipes.stack.method import Stack


class Entry(NamedTuple):
    given: Method | Callable[[], Method]  # a function puts off importing JAX until the method is wanted
    description: str

    @property
    def method(self) -> Method:
        return self.given if isinstance(self.given, Method) else self.given()


METHODS: dict[str, Entry] = {
    "stack": Entry(Stack(), "the built-in scores, pretrained forecasts, a readout and trees (the default)"),
    "logistic": Entry(Logistic(), "ridge regression on summaries of each variable"),
    "boosting": Entry(Boosting(), "LightGBM on the same summaries"),
    "supervised": Entry(lambda: recipes.Supervised(), "an LSTM trained on the labels alone"),
    # AutoSelect, its baselines and its ablations
    "autoselect": Entry(lambda: recipes.AutoSelect(), "learns which forecasts to pretrain on, then fine-tunes"),
    "pretrain-all": Entry(lambda: recipes.PretrainAll(), "pretrains on every forecast alike, then fine-tunes"),
    "pretrain-top": Entry(lambda: recipes.PretrainSome(), "pretrains on the forecasts that autoselect ranks highest"),
    "pretrain-down": Entry(lambda: recipes.PretrainSome(on_top=False), "pretrains on all the other forecasts"),
    "cotrain": Entry(lambda: recipes.CoTrain(), "trains on forecasts and labels together, then fine-tunes"),
    "autosem": Entry(lambda: recipes.AutoSem(), "a bandit picks the forecasts and a Gaussian process mixes them"),
    # TP-AMTL, its ablations and its baselines
    "tp-amtl": Entry(lambda: recipes.TpAmtl(), "outcomes borrow each other's uncertain features, from past to future"),
    "amtl-intratask": Entry(
        lambda: recipes.TpAmtl(other_outcomes=False), "tp-amtl with transfer within each outcome only"
    ),
    "amtl-samestep": Entry(lambda: recipes.TpAmtl(earlier_hours=False), "tp-amtl with transfer within each hour only"),
    "td-amtl": Entry(lambda: recipes.TpAmtl(epistemic=False, aleatoric=False), "tp-amtl without uncertainty"),
    "tp-amtl-unconstrained": Entry(
        lambda: recipes.TpAmtl(later_hours=True), "tp-amtl with transfer from later hours too"
    ),
    "tp-amtl-epistemic": Entry(lambda: recipes.TpAmtl(aleatoric=False), "tp-amtl that samples dropout only"),
    "tp-amtl-aleatoric": Entry(lambda: recipes.TpAmtl(epistemic=False), "tp-amtl that samples Gaussian noise only"),
    "stl-lstm": Entry(lambda: recipes.Baseline(separate=True), "an LSTM for each outcome"),
    "stl-retain": Entry(lambda: recipes.Baseline(body="retain", separate=True), "a RETAIN network for each outcome"),
    "stl-ua": Entry(lambda: recipes.UncertainBaseline(separate=True), "uncertainty-aware attention for each outcome"),
    "mtl-lstm": Entry(lambda: recipes.Baseline(), "one LSTM for all outcomes"),
    "mtl-transformer": Entry(lambda: recipes.Baseline(body="transformer"), "one Transformer block for all outcomes"),
    "mtl-retain": Entry(lambda: recipes.Baseline(body="retain"), "one RETAIN network for all outcomes"),
    "mtl-ua": Entry(lambda: recipes.UncertainBaseline(), "one uncertainty-aware attention network for all outcomes"),
    "mtl-retain-kendall": Entry(
        lambda: recipes.Baseline(body="retain", kendall=True), "mtl-retain with learned loss weights"
    ),
    "amtl-lstm": Entry(
        lambda: recipes.AsymmetricBaseline(), "mtl-lstm with transfer between its heads, led by their losses"
    ),
}
stored.IMPORTERS.append(lambda: [entry.method for entry in METHODS.values()])
stored.IMPORTERS.append(lambda: import_module("icucast.networks.sequence"))  # only a setting chooses it


def configured(name: str, preset: str | None = None, settings: dict[str, Any] | None = None) -> Method:
    """The method of that name, with a preset and then single settings applied."""
    if name not in METHODS:
        close = get_close_matches(name, METHODS, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(f"There is no method {name!r}.{hint} `icucast methods` lists them.")
    method = METHODS[name].method
    if preset is not None and preset not in method.presets:
        raise InputError(f"{name} has no preset {preset!r}. Its presets: {listing(method.presets) or 'none'}.")
    return method.changed({**method.presets.get(preset or "", {}), **(settings or {})})


def methods() -> list[dict[str, Any]]:
    """List every method that `train` and `compare` accept.

    Returns
    -------
    list of dict
        For each method, its `name` and `description`, the names of its `presets`, its default `settings`, and
        four abilities: whether it is `causal` (it scores every hour of a stay in one pass), and whether it gives
        `intervals` for a risk, `forecast_weights` and a `transfer_graph`.
    """
    return [
        {"name": name, "description": entry.description, **entry.method.abilities._asdict()}
        | {"presets": list(entry.method.presets), "settings": entry.method.settings()}
        for name, entry in METHODS.items()
    ]
