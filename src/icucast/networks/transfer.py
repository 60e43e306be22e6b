"""What the two forms of TP-AMTL's transfer layer share: which features are linked, and the sum over the links.

Arrays run outcome first, which makes each per-outcome layer one batched product.
"""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from icucast.networks.forecaster import Lengths
from icucast.networks.layers import Linear
from icucast.networks.noise import Noise
from icucast.stored import stored

Features = Float[Array, "outcome stay hour width"]
Weights = Float[Array, "stay target hour source source_hour"]
Hours = Int[Array, " hour"]  # counted from 0
# A batch goes through the transfer layer in groups of stays whose links hold at most this many numbers, made again
# in the backward pass. That bounds memory, and on a CPU it is faster too, since a group stays in the cache.
CELLS_AT_ONCE = {"cpu": 160_000, "accelerator": 20_000_000}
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
def gate(values: Array, linked: Array) -> Array:
    """The sigmoid where `linked`, else 0."""
    return jnp.where(linked, 0.5 + 0.5 * jnp.tanh(0.5 * values), 0)


leaky_relu.defjvps(lambda tangent, result, _: tangent * jnp.where(result > 0, 1, LEAK))
softplus.defjvps(lambda tangent, _, values: tangent * (0.5 + 0.5 * jnp.tanh(0.5 * values)))
gate.defjvps(lambda tangent, result, *_: tangent * (result * (1 - result)), None)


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

    def outcomes(self, count: int) -> Bool[Array, "target source"]:
        return self.other_outcomes | np.eye(count, dtype=bool)

    def hour_divisor(self, target: Array, length: Array) -> Array:
        hours = 1 + self.earlier_hours * target + self.later_hours * jnp.maximum(length - 1 - target, 0)
        return jnp.where(self.averaged, hours, 1)

    def outcome_divisor(self, count: int) -> Array:
        return jnp.where(self.averaged & self.other_outcomes, count, 1)


class Nodes(NamedTuple):
    """Each outcome at each hour, as the transfer layer sees it."""

    features: Features
    variance: Features | None = None  # for the form whose weights see it


class Sources(NamedTuple):
    """What some source hours offer to later ones."""

    keys: Float[Array, "stay ... hour unit"]  # their half of the input to F
    values: Float[Array, "stay target source hour width"]  # G of their features, for each target outcome


class Links(NamedTuple):
    """What all stays share of a matrix of weights, whose rows are targets' hours and columns sources'."""

    hour: Int[Array, "row 1"]
    source_hour: Int[Array, " column"]
    outcomes: Bool[Array, "row column"]  # whether the two outcomes are linked
    normal: Float[Array, "row column"] | float


class Transfer(eqx.Module):
    """The transfer layer (sections 3.2 and 3.3), in stages that the online update also calls one by one."""

    reach: eqx.AbstractVar[Reach]
    value: eqx.AbstractVar[PerOutcome]
    cells_per_link: eqx.AbstractClassVar[int]  # the numbers that F holds at once for one weight

    @abstractmethod
    def sources(self, nodes: Nodes, training: bool = False) -> Sources:
        """In training, transfer from an outcome must not train it. An explanation's gradients do go through."""

    @abstractmethod
    def weights(self, nodes: Nodes, sources: Sources, links: Links, length: Lengths, training: bool = False) -> Weights:
        """F for each link, and 0 for a source out of reach."""

    @abstractmethod
    def received(self, weights: Weights, sources: Sources) -> Float[Array, "outcome stay hour ..."]:
        """The weighted sum of these sources. Sums over separate source hours may be added up."""

    @abstractmethod
    def combined(self, features: Features, received: Array, hour: Hours, length: Lengths) -> Features:
        """The combined features C, given the sum over all source hours."""

    def __call__(self, nodes: Nodes, length: Lengths, noise: Noise) -> Features:
        outcomes, stays, hours, _ = nodes.features.shape
        hour = jnp.arange(hours)
        links = self.links(hour, hour, noise)

        def of_group(group: tuple[Nodes, Lengths]) -> Features:
            nodes, length = group
            sources = self.sources(nodes, noise.training)
            weights = self.weights(nodes, sources, links, length, noise.training)
            return self.combined(nodes.features, self.received(weights, sources), hour, length)

        max_cells = CELLS_AT_ONCE["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        max_stays = max(max_cells // (self.cells_per_link * (outcomes * hours) ** 2), 1)
        if stays <= max_stays:
            return of_group((nodes, length))
        size = max(size for size in range(1, max_stays + 1) if stays % size == 0)
        groups = jax.tree.map(lambda part: part.reshape(outcomes, -1, size, *part.shape[2:]).swapaxes(0, 1), nodes)
        by_group = jax.lax.map(jax.checkpoint(of_group), (groups, length.reshape(-1, size)))
        return by_group.swapaxes(0, 1).reshape(nodes.features.shape)

    def links(self, hour: Hours, source_hour: Hours, noise: Noise) -> Links:
        """From every outcome at each source hour to every outcome at each `hour`."""
        count = len(self.value.layers.bias)
        target, source = (np.arange(count).repeat(len(hours)) for hours in (hour, source_hour))
        at = jnp.tile(hour, count)[:, None]
        since = jnp.tile(source_hour, count)
        normal = noise.normal(WEIGHTS, at * count + target[:, None], since * count + source)
        return Links(at, since, (jnp.asarray(target)[:, None] == source) | self.reach.other_outcomes, normal)

    def linked(self, links: Links, length: Lengths) -> Bool[Array, "stay row column"]:
        return links.outcomes & self.reach.hours(links.hour, links.source_hour, length[:, None, None])
