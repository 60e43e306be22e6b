"""`select_forecasts`: AutoSelect's weight learning, around an encoder of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from icucast.api.prepare import prepare
from icucast.cohort.scaling import Scaling
from icucast.errors import InputError
from icucast.model import Model
from icucast.networks.forecaster import DenseForecaster, Forecaster, Inputs
from icucast.recipes.autoselect.finetuning import WarmUp
from icucast.recipes.registry import configured
from icucast.reuse import forecasters_of
from icucast.validation.checks import require_labels

Build = Callable[[int, jax.Array], Any]  # (inputs at each hour, key) -> an untrained encoder


class Selection(NamedTuple):
    weights: dict[str, dict[str, float]]  # by outcome, then by variable, highest first
    encoder: Any  # the user's, as the selection left it
    model: Model  # fine-tuned and calibrated; it predicts, but a user's class cannot be saved in a run


def select_forecasts(
    data: Any, encoder: Build, *, seed: int = 0, settings: dict[str, Any] | None = None, **reading: Any
) -> Selection:
    """Run `autoselect` with another encoder in place of its LSTM.

    `encoder(inputs, key)` makes an Equinox module that maps one stay's [hour, input] array to
    [hour, state], where no state depends on a later hour. `reading` is as for `prepare`.
    """
    method = configured("autoselect", None, settings)
    if method.pretraining.network != "dense":
        raise InputError("An encoder of your own needs the dense forecaster. Leave out pretraining.network.")
    cohort = prepare(data, **reading)
    if not cohort.outcomes:
        raise InputError("Selecting forecasts takes labels. Give some with labels=.")
    require_labels(cohort, 0)
    inputs = Scaling.fit(cohort).width
    width = _width(encoder(inputs, jax.random.key(seed)), inputs)
    pretraining = replace(_Around(**method.pretraining.settings(), build=encoder), width=width)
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
class _Around(WarmUp):
    build: Build

    def forecaster(self, inputs: int, channels: int, key: jax.Array) -> Forecaster:
        own_key, readout_key = jax.random.split(key)
        forecaster = DenseForecaster(inputs, channels, self.width, self.hidden, readout_key)
        encoder = _Batched(self.build(inputs, own_key), self.width)
        return eqx.tree_at(lambda it: it.encoder, forecaster, encoder)


def _width(encoder: Any, inputs: int) -> int:
    """Of its states, once they have the right shape and look only backward."""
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
