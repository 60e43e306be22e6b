"""AutoSelect's sequence-to-sequence forecaster (section 3.1)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Forecaster, Inputs, Lengths, hide_channels
from icucast.networks.layers import LSTM, Linear
from icucast.stored import stored

HORIZON = 10  # steps


@stored("sequence-forecaster")
class SequenceForecaster(Forecaster):
    """Encodes a stay up to a random hour; from that state a second LSTM decodes the steps that follow."""

    encoder: LSTM
    decoder: LSTM  # its only input says how far ahead it is
    readout: Linear
    channels: int = eqx.field(static=True)
    hidden: float = eqx.field(static=True)  # the chance that a channel is hidden from the encoder

    def __init__(self, inputs: int, channels: int, width: int, hidden: float, key: PRNGKeyArray) -> None:
        encoder_key, decoder_key, readout_key = jax.random.split(key, 3)
        self.encoder = LSTM(inputs, width, encoder_key)
        self.decoder = LSTM(HORIZON, width, decoder_key)
        self.readout = Linear(width, channels, readout_key)
        self.channels = channels
        self.hidden = hidden

    def losses(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Float[Array, " channel"]:
        stays = np.arange(len(length))
        if key is None:
            place = jnp.asarray((stays + 0.5) / len(stays))
        else:
            key, cut_key = jax.random.split(key)
            place = jax.random.uniform(cut_key, stays.shape)
        last = (place * (length - 1)).astype(int)  # the last hour that the encoder sees
        states, cells = self.encoder.run(hide_channels(inputs, self.channels, self.hidden, key))
        ahead = jnp.eye(HORIZON, dtype=inputs.dtype)[:, None].repeat(len(stays), axis=1)
        forecasts = self.readout(self.decoder.run(ahead, (states[last, stays], cells[last, stays]))[0])

        hour = last + 1 + np.arange(HORIZON)[:, None]
        future = inputs[jnp.minimum(hour, len(inputs) - 1), stays]
        measured = future[..., self.channels : 2 * self.channels] * (hour < length)[..., None]
        return (measured * (forecasts - future[..., : self.channels]) ** 2).mean(axis=(0, 1))
