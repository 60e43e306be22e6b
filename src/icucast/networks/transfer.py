"""TP-AMTL (Nguyen, Jeong, Yang and Hwang): each outcome's features draw on every outcome's earlier hours.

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
from icucast.networks.noise import Noise, NoiseLevels, NoisyNetwork
from icucast.stored import stored

Features = Float[Array, "outcome stay hour width"]
Hours = Int[Array, " hour"]  # counted from 0
# A batch goes through the transfer layer in groups of stays with at most this many weights, made again in the
# backward pass. That bounds memory, and on a CPU it is faster too, since a group stays in the cache.
LINKS_AT_ONCE = {"cpu": 160_000, "accelerator": 20_000_000}
LEAK = 0.2
STATES, LATENT, WEIGHTS, HIDDEN = range(1, 5)  # the layers that noise enters


# These three are several times faster on a CPU than jax.nn's, and keep less for the backward pass.


@jax.custom_jvp
def leaky_relu(values: Array) -> Array:
    return jnp.maximum(values, LEAK * values)


@jax.custom_jvp
def softplus(values: Array) -> Array:
    return jnp.maximum(values, 0) + jnp.log(1 + jnp.exp(-jnp.abs(values)))


@jax.custom_jvp
def _gate(values: Array, linked: Array) -> Array:
    """The sigmoid where `linked`, else 0."""
    return jnp.where(linked, 0.5 + 0.5 * jnp.tanh(0.5 * values), 0)


leaky_relu.defjvps(lambda tangent, result, _: tangent * jnp.where(result > 0, 1, LEAK))
softplus.defjvps(lambda tangent, _, values: tangent * (0.5 + 0.5 * jnp.tanh(0.5 * values)))
_gate.defjvps(lambda tangent, result, *_: tangent * (result * (1 - result)), None)


@stored("per-outcome")
class PerOutcome(eqx.Module):
    """A linear layer for each outcome."""

    layers: Linear

    def __init__(self, outcomes: int, inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 2.0) -> None:
        self.layers = jax.vmap(lambda key: Linear(inputs, outputs, key, gain))(jax.random.split(key, outcomes))

    def __call__(self, inputs: Float[Array, "outcome ... input"]) -> Float[Array, "outcome ... output"]:
        return jax.vmap(Linear.__call__)(self.layers, inputs)


@stored("reach")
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
    """The keys and values of some source hours."""

    keys: Float[Array, "stay source hour width"]  # their half of F's inner product
    values: Float[Array, "stay target source hour width"]  # G of their features, for each target outcome


class Links(NamedTuple):
    """What all stays share of a matrix of weights, whose rows are targets' hours and columns sources'."""

    hour: Int[Array, "row 1"]
    source_hour: Int[Array, " column"]
    outcomes: Bool[Array, "row column"]  # whether the two outcomes are linked
    normal: Float[Array, "row column"] | float


@stored("transfer")
class Transfer(eqx.Module):
    """The transfer layer (sections 3.2 and 3.3). F is an inner product, so it works like masked attention."""

    key: PerOutcome
    query: PerOutcome
    value: PerOutcome
    spread: Float[Array, "2"]  # the slope and the intercept from a weight's mean to its spread
    reach: Reach
    tempered: bool = eqx.field(static=True)

    def __init__(self, outcomes: int, width: int, reach: Reach, tempered: bool, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.key, self.query = (PerOutcome(outcomes, width, width, own, 1.0) for own in keys[:2])
        self.value = PerOutcome(outcomes, width, outcomes * width, keys[2])
        self.spread = jnp.zeros(2)
        self.reach = reach
        self.tempered = tempered

    def __call__(self, features: Features, length: Lengths, noise: Noise) -> Features:
        """The combined features C of section 3.3."""
        outcomes, stays, hours, width = features.shape
        hour = jnp.arange(hours)
        links = self.links(hour, hour, noise)

        def received(group: tuple[Features, Lengths]) -> Features:
            features, length = group
            # Transfer from an outcome must not train it. An explanation's gradients do go through.
            source_features = jax.lax.stop_gradient(features) if noise.training else features
            return self.received(features, self.sources(source_features), links, length)

        max_links = LINKS_AT_ONCE["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        max_stays = max(max_links // (outcomes * hours) ** 2, 1)
        if stays <= max_stays:
            return self.combined(features, received((features, length)), hour, length)
        size = max(size for size in range(1, max_stays + 1) if stays % size == 0)
        groups = (features.reshape(outcomes, -1, size, hours, width).swapaxes(0, 1), length.reshape(-1, size))
        by_group = jax.lax.map(jax.checkpoint(received), groups)
        return self.combined(features, by_group.swapaxes(0, 1).reshape(features.shape), hour, length)

    def links(self, hour: Hours, source_hour: Hours, noise: Noise) -> Links:
        """From every outcome at each source hour to every outcome at each `hour`."""
        count = len(self.key.layers.bias)
        target, source = (np.arange(count).repeat(len(hours)) for hours in (hour, source_hour))
        at = jnp.tile(hour, count)[:, None]
        since = jnp.tile(source_hour, count)
        normal = noise.normal(WEIGHTS, at * count + target[:, None], since * count + source)
        return Links(at, since, (jnp.asarray(target)[:, None] == source) | self.reach.other_outcomes, normal)

    def sources(self, features: Features) -> Sources:
        values = leaky_relu(self.value(features)).reshape(*features.shape[:3], len(features), -1)
        return Sources(self._projected(self.key, features), values.transpose(1, 3, 0, 2, 4))

    def weights(
        self, features: Features, sources: Sources, links: Links, length: Lengths
    ) -> Float[Array, "stay target hour source source_hour"]:
        """Equations 8 to 10, and 0 for a source out of reach."""
        outcomes, stays, hours, width = features.shape
        queries = self._projected(self.query, features).reshape(stays, -1, width)
        mean = jnp.einsum("bqw,bkw->bqk", queries, sources.keys.reshape(stays, -1, width))
        spread = softplus(self.spread[0] * mean + self.spread[1])
        linked = links.outcomes & self.reach.hours(links.hour, links.source_hour, length[:, None, None])
        return _gate(mean + spread * links.normal, linked).reshape(stays, outcomes, hours, outcomes, -1)

    def received(self, features: Features, sources: Sources, links: Links, length: Lengths) -> Features:
        """The double sum over these sources."""
        weights = self.weights(features, sources, links, length)
        values = sources.values.reshape(*weights.shape[:2], -1, features.shape[-1])
        return (weights.reshape(*weights.shape[:3], -1) @ values).swapaxes(0, 1)

    def combined(self, features: Features, received: Features, hour: Hours, length: Lengths) -> Features:
        return features + received / self.reach.divisor(len(features), hour, length[:, None])[..., None]

    def _projected(self, projection: PerOutcome, features: Features) -> Float[Array, "stay outcome hour width"]:
        """One side of F. An inner product of leaky ReLUs only grows, until nearly every weight is 1."""
        values = projection(features).swapaxes(0, 1)
        return jnp.tanh(values) * values.shape[-1] ** -0.25 if self.tempered else leaky_relu(values)


class Latent(NamedTuple):
    """All that comes before transfer."""

    embedded: Float[Array, "stay hour width"]
    mean: Features
    spread: Features
    features: Features  # a draw
    carry: Carry  # the LSTM's, after the last hour


@stored("transfer-network")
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
    noise_levels: NoiseLevels
    pretrained: bool = eqx.field(static=True)  # such an encoder reads the inputs, not their embedding

    def __init__(
        self,
        inputs: int,
        outcomes: int,
        width: int,
        layers: int,
        reach: Reach,
        tempered: bool,
        noise_levels: NoiseLevels,
        key: PRNGKeyArray,
        encoder: LSTM | None = None,
    ) -> None:
        keys = jax.random.split(key, 7 + layers)
        self.embedding = Linear(inputs, width, keys[0], 2.0)
        self.encoder = encoder or LSTM(width, width, keys[1])
        self.pretrained = encoder is not None
        self.entry = Linear(self.encoder.width, outcomes * width, keys[2], 2.0)
        self.transfer = Transfer(outcomes, width, reach, tempered, keys[3])
        self.output = PerOutcome(outcomes, width, 1, keys[4], 1.0)
        self.noise_levels = noise_levels
        self.mean, self.spread, self.attention, *hidden = (PerOutcome(outcomes, width, width, own) for own in keys[5:])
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
            mask = jnp.broadcast_to(noise.mask(HIDDEN + layer, unit), values[:, :, 0].shape)
            return leaky_relu(values) * mask[:, :, None]

        first = self.entry(noise.drop(states, STATES)).reshape(*states.shape[:2], len(unit), -1)
        hidden = activated(first.transpose(2, 1, 0, 3), 0)
        for number, layer in enumerate(self.hidden, 1):
            hidden = activated(layer(hidden), number)
        mean = leaky_relu(self.mean(hidden))
        spread = softplus(self.spread(hidden))
        features = mean + spread * noise.normal(LATENT, hour[:, None], unit[:, None])
        return Latent(embedded.swapaxes(0, 1), mean, spread, features, (states[-1], cells[-1]))

    def evidence(self, embedded: Float[Array, "stay hour width"], combined: Features) -> Scores:
        """Each hour's term of equation 13. A score is their mean so far."""
        return self.output(jnp.tanh(self.attention(combined)) * embedded)[..., 0].T
