"""Forecasters: an encoder, and a loss for each channel that needs no labels."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from icucast.networks.layers import LSTM, Linear
from icucast.stored import stored

Inputs = Float[Array, "hour stay input"]  # as `Scaling.inputs` lays them out
Lengths = Int[Array, " stay"]
HORIZONS = ((1, 2), (3, 8), (9, 24))  # the first and last step ahead that each forecast covers
STRIDE = 3  # training forecasts from every third hour; neighbours would teach nearly the same


class Forecaster(eqx.Module):
    encoder: eqx.AbstractVar[LSTM]

    @abstractmethod
    def losses(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Float[Array, " channel"]:
        """Each channel's loss, on measured values within `length` only. No key means no dropout."""


@stored("dense-forecaster")
class DenseForecaster(Forecaster):
    """From every hour, forecasts each channel's mean over each horizon, and whether it will be measured."""

    encoder: LSTM
    readout: Linear
    channels: int = eqx.field(static=True)
    hidden: float = eqx.field(static=True)  # the chance that a channel is hidden from the encoder

    def __init__(self, inputs: int, channels: int, width: int, hidden: float, key: PRNGKeyArray) -> None:
        encoder_key, readout_key = jax.random.split(key)
        self.encoder = LSTM(inputs, width, encoder_key)
        self.readout = Linear(width, 2 * len(HORIZONS) * channels, readout_key)
        self.channels = channels
        self.hidden = hidden

    def losses(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Float[Array, " channel"]:
        hours, stays, _ = inputs.shape
        values = inputs[..., : self.channels]
        measured = inputs[..., self.channels : 2 * self.channels]
        origins = np.arange(0, hours, STRIDE)
        ahead = np.arange(hours) - origins[:, None]
        covers = np.stack([(first <= ahead) & (ahead <= last) for first, last in HORIZONS], axis=1)
        count, total = (
            jnp.einsum("thu,usc->tshc", covers.astype(inputs.dtype), part) for part in (measured, measured * values)
        )
        seen = jnp.minimum(count, 1)
        ends = origins[:, None, None] + np.array([last for _, last in HORIZONS])
        complete = (ends < length[:, None])[..., None]  # only then does "not measured" mean anything

        states = self.encoder(hide_channels(inputs, self.channels, self.hidden, key))
        forecasts = self.readout(states[::STRIDE])
        mean, chance = (part.reshape(seen.shape) for part in jnp.split(forecasts, 2, axis=-1))
        value_error = _column_sums(seen * (mean - total / jnp.maximum(count, 1)) ** 2)
        measured_error = _column_sums(complete * (jax.nn.softplus(chance) - seen * chance))
        floor = 0.02 * len(origins) * stays * len(HORIZONS)  # keeps a rare channel's few targets from dominating
        return value_error / (_column_sums(seen) + floor) + 0.5 * measured_error / (complete.sum() + floor)


def hide_channels(inputs: Inputs, channels: int, chance: float, key: PRNGKeyArray | None) -> Inputs:
    """Make whole channels of each stay look never measured, so that each is learned from the others."""
    if key is None:
        return inputs
    shown = jax.random.bernoulli(key, 1 - chance, (inputs.shape[1], channels))
    others = jnp.ones((inputs.shape[1], inputs.shape[2] - 3 * channels), bool)
    return inputs * jnp.concatenate([shown, shown, shown, others], axis=1)


def _column_sums(values: Array) -> Array:
    """A product with ones, which XLA's CPU backend runs several times faster than a sum over rows."""
    rows = values.reshape(-1, values.shape[-2] * values.shape[-1])
    return (jnp.ones((1, len(rows)), rows.dtype) @ rows).reshape(values.shape[-2:]).sum(axis=0)
