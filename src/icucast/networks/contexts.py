"""The bodies of TP-AMTL's baselines (its appendix A.2). Each turns a stay's embedded hours into a context."""

from abc import abstractmethod
from math import ceil

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Lengths
from icucast.networks.layers import LSTM, Linear, mean_so_far
from icucast.networks.noise import Noise
from icucast.stored import stored

Embedded = Float[Array, "hour stay width"]
HEADS = 4


class Context(eqx.Module):
    @abstractmethod
    def __call__(self, embedded: Embedded, length: Lengths, noise: Noise) -> Float[Array, "#hour stay width"]:
        """A context for every hour or, from a body that is not causal, one for the whole stay."""


@stored("recurrent")
class Recurrent(Context):
    """Equation 19: an LSTM's states gate the embedding."""

    encoder: LSTM

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        self.encoder = LSTM(width, width, key)

    def __call__(self, embedded: Embedded, length: Lengths, noise: Noise) -> Float[Array, "#hour stay width"]:
        return mean_so_far(jnp.tanh(noise.drop(self.encoder(embedded), 1)) * embedded)


@stored("retain")
class Retain(Context):
    """RETAIN (Choi et al., 2016): two LSTMs run backward from the last hour; one weighs hours, one features.

    When `uncertain` it is UA (Heo et al., 2018), which draws both logits from Gaussians that it learns.
    """

    encoders: LSTM  # two, stacked
    of_hours: Linear
    of_features: Linear
    uncertain: bool = eqx.field(static=True)

    def __init__(self, width: int, key: PRNGKeyArray, uncertain: bool = False) -> None:
        keys = jax.random.split(key, 4)
        self.uncertain = uncertain
        self.encoders = jax.vmap(lambda key: LSTM(width, width, key))(keys[:2])
        moments = 2 if uncertain else 1  # a mean, and perhaps a spread
        self.of_hours = Linear(width, moments, keys[2])
        self.of_features = Linear(width, moments * width, keys[3])

    def __call__(self, embedded: Embedded, length: Lengths, noise: Noise) -> Float[Array, "#hour stay width"]:
        back = np.arange(len(embedded))[:, None, None]
        hour = length[:, None] - 1 - back
        embedded = jnp.take_along_axis(embedded, jnp.maximum(hour, 0), axis=0)
        states = jax.vmap(lambda encoder: encoder(embedded))(self.encoders)

        def logits(linear: Linear, states: Embedded, layer: int) -> Array:
            values = linear(noise.drop(states, layer))
            if not self.uncertain:
                return values
            mean, spread = jnp.split(values, 2, axis=-1)
            return mean + jax.nn.softplus(spread) * noise.normal(layer, back, np.arange(mean.shape[-1]))

        of_hours = jax.nn.softmax(logits(self.of_hours, states[0], 1), axis=0, where=hour >= 0)
        of_features = jnp.tanh(logits(self.of_features, states[1], 2))
        return (of_hours * of_features * embedded).sum(axis=0, keepdims=True)


@stored("transformer")
class Transformer(Context):
    """Equations 20 to 22: one block of Vaswani et al. (2017) over the whole stay, then its hours' mean."""

    projection: Linear  # to queries, keys and values
    merge: Linear
    widen: Linear
    narrow: Linear
    gains: Float[Array, "2 width"]  # of the two layer norms
    shifts: Float[Array, "2 width"]

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        inner = HEADS * ceil(width / HEADS)
        self.projection = Linear(width, 3 * inner, keys[0])
        self.merge = Linear(inner, width, keys[1])
        self.widen = Linear(width, 4 * width, keys[2])
        self.narrow = Linear(4 * width, width, keys[3])
        self.gains = jnp.ones((2, width))
        self.shifts = jnp.zeros((2, width))

    def __call__(self, embedded: Embedded, length: Lengths, noise: Noise) -> Float[Array, "#hour stay width"]:
        hours, stays, width = embedded.shape
        present = np.arange(hours)[:, None] < length

        def add_and_norm(state: Embedded, change: Embedded, number: int) -> Embedded:
            total = state + noise.drop(change, 1 + number)
            normal = jax.nn.standardize(total, variance=total.var(axis=-1, keepdims=True))
            return normal * self.gains[number] + self.shifts[number]

        state = embedded + _positions(hours, width)[:, None]
        query, key, value = self.projection(state).reshape(hours, stays, 3, HEADS, -1).transpose(2, 1, 0, 3, 4)
        attended = jax.nn.dot_product_attention(query, key, value, mask=present.T[:, None, None])
        state = add_and_norm(state, self.merge(attended.reshape(stays, hours, -1).swapaxes(0, 1)), 0)
        state = add_and_norm(state, self.narrow(jax.nn.relu(self.widen(state))), 1)
        return (state * (present / length)[..., None]).sum(axis=0, keepdims=True)


def _positions(hours: int, width: int) -> np.ndarray:
    unit = np.arange(width)
    angle = np.arange(hours)[:, None] / 10_000 ** (unit // 2 * 2 / width)
    return np.where(unit % 2, np.cos(angle), np.sin(angle)).astype(np.float32)
