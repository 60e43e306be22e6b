"""TP-AMTL (Nguyen, Jeong, Yang and Hwang): each outcome's features borrow from every outcome's earlier hours.

Past the shared LSTM, arrays run outcome first, which makes each per-outcome layer one batched product.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import Scores
from icucast.networks.layers import LSTM, Carry, Linear, mean_so_far
from icucast.networks.noise import Jitter, Noise, NoisyNetwork
from icucast.stored import stored

Features = Float[Array, "outcome stay hour width"]
Hours = Int[Array, " hour"]  # counted from 0
LINKS_AT_ONCE = 20_000_000  # past this many transfer weights, a batch goes through a few stays at a time
_STATES, _LATENT, _WEIGHTS, _HIDDEN = range(1, 5)  # the layers that noise enters


def leaky_relu(values: Array) -> Array:
    return jax.nn.leaky_relu(values, 0.2)


@stored
class PerOutcome(eqx.Module):
    """A linear layer for each outcome."""

    layers: Linear

    def __init__(
        self, outcomes: int, inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 2.0
    ) -> None:
        self.layers = jax.vmap(lambda key: Linear(inputs, outputs, key, gain))(
            jax.random.split(key, outcomes)
        )

    def __call__(self, inputs: Float[Array, "outcome ... input"]) -> Float[Array, "outcome ... output"]:
        return jax.vmap(Linear.__call__)(self.layers, inputs)


@stored
class Reach(eqx.Module):
    """Which sources a target draws on. The switches are arrays, so the ablations compile only once."""

    other_outcomes: Bool[Array, ""]
    earlier_hours: Bool[Array, ""]
    later_hours: Bool[Array, ""]
    averaged: Bool[Array, ""]  # the paper adds the sources up

    def hours(self, target: Array, source: Array, length: Array) -> Array:
        later = (source > target) & (source < length) & self.later_hours
        return (source == target) | ((source < target) & self.earlier_hours) | later

    def divisor(self, outcomes: int, target: Array, length: Array) -> Array:
        hours = 1 + self.earlier_hours * target + self.later_hours * jnp.maximum(length - 1 - target, 0)
        return jnp.where(self.averaged, hours * jnp.where(self.other_outcomes, outcomes, 1), 1)


class Sources(NamedTuple):
    """What some hours offer to others."""

    keys: Float[Array, "stay source hour width"]  # their half of F's inner product
    gifts: Float[Array, "stay target source hour width"]  # G of their features, for each target outcome


@stored
class Transfer(eqx.Module):
    """The transfer layer (sections 3.2 and 3.3). F is an inner product, so it works like masked attention."""

    key: PerOutcome
    query: PerOutcome
    gift: PerOutcome
    doubt: Float[Array, "2"]  # the slope and the intercept from a weight's mean to its spread
    reach: Reach

    def __init__(self, outcomes: int, width: int, reach: Reach, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.key, self.query = (PerOutcome(outcomes, width, width, own, 1.0) for own in keys[:2])
        self.gift = PerOutcome(outcomes, width, outcomes * width, keys[2])
        self.doubt, self.reach = jnp.zeros(2), reach

    def __call__(self, features: Features, length: Lengths, noise: Noise) -> Features:
        """The combined features C of section 3.3."""
        outcomes, stays, hours, _ = features.shape
        hour = jnp.arange(hours)

        def received(features: Features, length: Lengths) -> Features:
            # Borrowing from an outcome must not train it. An explanation's gradients do go through.
            lent = jax.lax.stop_gradient(features) if noise.training else features
            return self.received(features, hour, self.sources(lent), hour, length, noise)

        def of_stay(stay: tuple[Array, Array]) -> Array:
            return received(stay[0][:, None], stay[1][None])[:, 0]

        fitting = max(LINKS_AT_ONCE // (outcomes * hours) ** 2, 1)
        if stays <= fitting:
            return self.combined(features, received(features, length), hour, length)
        by_stay = jax.lax.map(jax.checkpoint(of_stay), (features.swapaxes(0, 1), length), batch_size=fitting)
        return self.combined(features, by_stay.swapaxes(0, 1), hour, length)

    def sources(self, features: Features) -> Sources:
        gifts = leaky_relu(self.gift(features)).reshape(*features.shape[:3], len(features), -1)
        return Sources(leaky_relu(self.key(features)).swapaxes(0, 1), gifts.transpose(1, 3, 0, 2, 4))

    def weights(
        self, features: Features, hour: Hours, keys: Array, source_hour: Hours, length: Lengths, noise: Noise
    ) -> Float[Array, "stay target hour source source_hour"]:
        """Equations 8 to 10, and 0 for a source out of reach."""
        outcomes, stays, hours, width = features.shape
        queries = leaky_relu(self.query(features)).swapaxes(0, 1).reshape(stays, -1, width)
        mean = jnp.einsum("bqw,bkw->bqk", queries, keys.reshape(stays, -1, width))
        target, source = (
            np.arange(outcomes).repeat(hours)[:, None],
            np.arange(outcomes).repeat(len(source_hour)),
        )
        at, since = jnp.tile(hour, outcomes)[:, None], jnp.tile(source_hour, outcomes)
        spread = jax.nn.softplus(self.doubt[0] * mean + self.doubt[1])
        drawn = noise.perturb(mean, spread, _WEIGHTS, at * outcomes + target, since * outcomes + source)
        linked = self.reach.hours(at, since, length[:, None, None]) & (
            (target == source) | self.reach.other_outcomes
        )
        return (linked * (1 + jnp.tanh(drawn / 2)) / 2).reshape(stays, outcomes, hours, outcomes, -1)

    def received(
        self,
        features: Features,
        hour: Hours,
        sources: Sources,
        source_hour: Hours,
        length: Lengths,
        noise: Noise,
    ) -> Features:
        """The double sum over these sources."""
        weights = self.weights(features, hour, sources.keys, source_hour, length, noise)
        gifts = sources.gifts.reshape(*weights.shape[:2], -1, features.shape[-1])
        return (weights.reshape(*weights.shape[:3], -1) @ gifts).swapaxes(0, 1)

    def combined(self, features: Features, received: Features, hour: Hours, length: Lengths) -> Features:
        return features + received / self.reach.divisor(len(features), hour, length[:, None])[..., None]


class Latent(NamedTuple):
    """All that comes before transfer."""

    embedded: Float[Array, "stay hour width"]
    mean: Features
    spread: Features
    features: Features  # a draw
    carry: Carry  # the LSTM's, after the last hour


@stored
class TransferNetwork(NoisyNetwork):
    embedding: Linear
    encoder: LSTM
    entry: Linear  # the first layer of every outcome, side by side
    hidden: tuple[PerOutcome, ...]
    mean: PerOutcome
    spread: PerOutcome
    transfer: Transfer
    attention: PerOutcome
    output: PerOutcome
    jitter: Jitter
    pretrained: bool = eqx.field(static=True)  # such an encoder reads the inputs, not their embedding

    def __init__(
        self,
        inputs: int,
        outcomes: int,
        width: int,
        layers: int,
        reach: Reach,
        jitter: Jitter,
        key: PRNGKeyArray,
        encoder: LSTM | None = None,
    ) -> None:
        keys = jax.random.split(key, 7 + layers)
        self.embedding = Linear(inputs, width, keys[0], 2.0)
        self.encoder, self.pretrained = encoder or LSTM(width, width, keys[1]), encoder is not None
        self.entry = Linear(self.encoder.width, outcomes * width, keys[2], 2.0)
        self.transfer = Transfer(outcomes, width, reach, keys[3])
        self.output, self.jitter = PerOutcome(outcomes, width, 1, keys[4], 1.0), jitter
        self.mean, self.spread, self.attention, *hidden = (
            PerOutcome(outcomes, width, width, own) for own in keys[5:]
        )
        self.hidden = tuple(hidden)

    def scores(self, inputs: Inputs, length: Lengths, noise: Noise) -> Scores:
        latent = self.latent(inputs, jnp.arange(len(inputs)), noise)
        return mean_so_far(self.evidence(latent.embedded, self.transfer(latent.features, length, noise)))

    def latent(self, inputs: Inputs, hour: Hours, noise: Noise, carry: Carry | None = None) -> Latent:
        """Equations 1 to 6."""
        inputs = noise.drop(inputs, 0)
        embedded = self.embedding(inputs)
        states, cells = self.encoder.run(inputs if self.pretrained else embedded, carry)
        unit = np.arange(len(self.entry.bias)).reshape(-1, 1, embedded.shape[-1])  # [outcome, 1, width]

        def activated(values: Features, layer: int) -> Features:
            mask = jnp.broadcast_to(noise.mask(_HIDDEN + layer, unit), values[:, :, 0].shape)
            return leaky_relu(values) * mask[:, :, None]

        first = self.entry(noise.drop(states, _STATES)).reshape(*states.shape[:2], len(unit), -1)
        hidden = activated(first.transpose(2, 1, 0, 3), 0)
        for number, layer in enumerate(self.hidden, 1):
            hidden = activated(layer(hidden), number)
        mean, spread = leaky_relu(self.mean(hidden)), jax.nn.softplus(self.spread(hidden))
        features = noise.perturb(mean, spread, _LATENT, hour[:, None], unit[:, None])
        return Latent(embedded.swapaxes(0, 1), mean, spread, features, (states[-1], cells[-1]))

    def evidence(self, embedded: Float[Array, "stay hour width"], combined: Features) -> Scores:
        """Each hour's term of equation 13. A score is their mean so far."""
        return self.output(jnp.tanh(self.attention(combined)) * embedded)[..., 0].T
