"""The one registry. It feeds the command line, the loader, the docs' table and the contract tests."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from icucast.errors import InputError, listing
from icucast.recipes.autoselect.autosem import AutoSem
from icucast.recipes.autoselect.finetuning import PretrainAll
from icucast.recipes.autoselect.method import AutoSelect, CoTrain, PretrainSome
from icucast.recipes.classical import Boosting, Logistic
from icucast.recipes.method import Method
from icucast.recipes.neural import Supervised
from icucast.recipes.stack.method import Stack
from icucast.recipes.tp_amtl.baselines import AsymmetricBaseline, Baseline, UncertainBaseline
from icucast.recipes.tp_amtl.method import TpAmtl


class Entry(NamedTuple):
    method: Method
    description: str


METHODS: dict[str, Entry] = {
    "stack": Entry(Stack(), "the built-in scores, pretrained forecasts, a readout and trees (the default)"),
    "logistic": Entry(Logistic(), "ridge regression on summaries of each variable"),
    "boosting": Entry(Boosting(), "LightGBM on the same summaries"),
    "supervised": Entry(Supervised(), "an LSTM trained on the labels alone"),
    # AutoSelect, its baselines and its ablations
    "autoselect": Entry(AutoSelect(), "learns which forecasts to pretrain on, then fine-tunes"),
    "pretrain-all": Entry(PretrainAll(), "pretrains on every forecast alike, then fine-tunes"),
    "pretrain-top": Entry(PretrainSome(), "pretrains on the forecasts that autoselect ranks highest"),
    "pretrain-down": Entry(PretrainSome(on_top=False), "pretrains on all the other forecasts"),
    "cotrain": Entry(CoTrain(), "trains on forecasts and labels together, then fine-tunes"),
    "autosem": Entry(AutoSem(), "a bandit picks the forecasts and a Gaussian process mixes them"),
    # TP-AMTL, its ablations and its baselines
    "tp-amtl": Entry(TpAmtl(), "outcomes borrow each other's uncertain features, from past to future"),
    "amtl-intratask": Entry(TpAmtl(other_outcomes=False), "tp-amtl with transfer within each outcome only"),
    "amtl-samestep": Entry(TpAmtl(earlier_hours=False), "tp-amtl with transfer within each hour only"),
    "td-amtl": Entry(TpAmtl(epistemic=False, aleatoric=False), "tp-amtl without uncertainty"),
    "tp-amtl-unconstrained": Entry(TpAmtl(later_hours=True), "tp-amtl with transfer from later hours too"),
    "tp-amtl-epistemic": Entry(TpAmtl(aleatoric=False), "tp-amtl that samples dropout only"),
    "tp-amtl-aleatoric": Entry(TpAmtl(epistemic=False), "tp-amtl that samples Gaussian noise only"),
    "stl-lstm": Entry(Baseline(separate=True), "an LSTM for each outcome"),
    "stl-retain": Entry(Baseline(body="retain", separate=True), "a RETAIN network for each outcome"),
    "stl-ua": Entry(UncertainBaseline(separate=True), "uncertainty-aware attention for each outcome"),
    "mtl-lstm": Entry(Baseline(), "one LSTM for all outcomes"),
    "mtl-transformer": Entry(Baseline(body="transformer"), "one Transformer block for all outcomes"),
    "mtl-retain": Entry(Baseline(body="retain"), "one RETAIN network for all outcomes"),
    "mtl-ua": Entry(UncertainBaseline(), "one uncertainty-aware attention network for all outcomes"),
    "mtl-retain-kendall": Entry(Baseline(body="retain", kendall=True), "mtl-retain with learned loss weights"),
    "amtl-lstm": Entry(AsymmetricBaseline(), "mtl-lstm with transfer between its heads, led by their losses"),
}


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
        {"name": name, "description": description, **method.abilities._asdict()}
        | {"presets": list(method.presets), "settings": method.settings()}
        for name, (method, description) in METHODS.items()
    ]
