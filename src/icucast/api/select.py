"""`select_forecasts`: AutoSelect's weight learning, around an encoder of the user's own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Unpack

import equinox as eqx
import jax
import numpy as np

from icucast.api.train import prepare_for_training
from icucast.cohort.scaling import Scaling
from icucast.display import Displayed
from icucast.errors import InputError, listing
from icucast.model import Model
from icucast.networks.forecaster import DenseForecaster, Forecaster, Inputs
from icucast.recipes.autoselect.finetuning import WarmUp
from icucast.recipes.registry import configured
from icucast.reuse import forecasters_of
from icucast.settings import SEED, check
from icucast.sources.options import ReadKeywords, documents_reading
from icucast.training.compilation import random_key
from icucast.validation.checks import require_labels
from icucast.validation.leaks import refuse_leaks

BuildEncoder = Callable[[int, jax.Array], Any]  # (inputs at each hour, key) -> an untrained encoder
HEAVIEST_SHOWN = 5  # variables in a summary, for each outcome


@dataclass(frozen=True, repr=False)
class Selection(Displayed):
    """What `select_forecasts` learned.

    Attributes
    ----------
    weights : dict of str to dict of str to float
        The weight of each variable's forecast, by outcome and then by variable, highest first.
    encoder : equinox.Module
        Your encoder, as the selection left it and before fine-tuning.
    model : Model
        The fine-tuned and calibrated model. It predicts, but cannot be saved, as a run cannot hold your class.
    summary : str
        Each outcome's heaviest variables, as text.
    """

    weights: dict[str, dict[str, float]]
    encoder: Any
    model: Model

    @property
    def summary(self) -> str:
        lines = [f"forecasts selected for {listing(self.weights)}"]
        for outcome, weights in self.weights.items():
            heaviest = list(weights.items())[:HEAVIEST_SHOWN]
            lines.append(f"{outcome}: " + ", ".join(f"{variable} {weight:.2f}" for variable, weight in heaviest))
        return "\n".join(lines)


@documents_reading
def select_forecasts(
    data: Any,
    encoder: BuildEncoder,
    *,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    allow: Collection[str] = (),
    **reading: Unpack[ReadKeywords],
) -> Selection:
    """Run `autoselect` with another encoder in place of its LSTM.

    Parameters
    ----------
    data : path, frame, list of these, or Cohort
        Data with labels: anything that `prepare` reads.
    encoder : callable
        `encoder(inputs, key)` makes an untrained Equinox module that maps one stay's [hour, input] array to
        [hour, state]. No state may depend on a later hour.
    seed : int, default 0
        Fixes the initial weights, the batches and the patients held out.
    settings : dict, optional
        Changes to the settings of `autoselect`, by name. `methods` lists them.
    allow : collection of str, optional
        Variables to keep although they predict a label almost perfectly.

    Returns
    -------
    Selection
        The weights of the forecasts, the trained encoder, and a model built on it.
    """
    check("seed", seed, SEED)
    method = configured("autoselect", None, settings)
    if method.pretraining.network != "dense":
        raise InputError("An encoder of your own needs the dense forecaster. Leave out pretraining.network.")
    cohort = prepare_for_training(data, **reading)
    if not cohort.outcomes:
        raise InputError("Selecting forecasts takes labels. Give some with labels=.")
    require_labels(cohort, 0)
    refuse_leaks(cohort, allow)
    inputs = Scaling.fit(cohort).width
    width = _checked_width(encoder(inputs, random_key(seed)), inputs)
    pretraining = replace(_OwnEncoderWarmUp(**method.pretraining.settings(), build=encoder), width=width)
    method = replace(method, pretraining=pretraining)
    model = Model.fit("autoselect", method, cohort, pretraining.run(cohort, seed), seed)
    assert model.forecast_weights is not None
    weights = {
        outcome.name: {cohort.channels[channel]: float(row[channel]) for channel in np.argsort(-row)}
        for outcome, row in zip(model.outcomes, model.forecast_weights, strict=True)
    }
    batched: Any = forecasters_of(model)[0].encoder
    return Selection(weights, batched.encoder, model)


class _Batched(eqx.Module):
    encoder: Any
    width: int = eqx.field(static=True)

    def __call__(self, inputs: Inputs) -> jax.Array:
        return jax.vmap(self.encoder, in_axes=1, out_axes=1)(inputs)


@dataclass(frozen=True, kw_only=True)
class _OwnEncoderWarmUp(WarmUp):
    build: BuildEncoder

    def forecaster(self, inputs: int, channels: int, key: jax.Array) -> Forecaster:
        own_key, readout_key = jax.random.split(key)
        forecaster = DenseForecaster(inputs, channels, self.width, self.hidden, readout_key)
        encoder = _Batched(self.build(inputs, own_key), self.width)
        return eqx.tree_at(lambda it: it.encoder, forecaster, encoder)


def _checked_width(encoder: Any, inputs: int) -> int:
    """Check that the encoder's states have the right shape and depend on no later hour, and return their width."""
    stay = np.random.default_rng(0).normal(size=(12, inputs)).astype(np.float32)
    states = np.asarray(encoder(stay))
    if states.ndim != 2 or len(states) != len(stay):
        raise InputError(
            f"The encoder turned inputs of shape {stay.shape} into {states.shape}. "
            "It must give one row of states for each hour."
        )
    if not np.allclose(encoder(np.concatenate([stay[:6], -stay[6:]]))[:6], states[:6], atol=1e-5):
        raise InputError(
            "The encoder's states depend on later hours, so it could read its forecasts from the future. "
            "Make it causal."
        )
    return states.shape[1]
