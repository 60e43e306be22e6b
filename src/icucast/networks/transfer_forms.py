"""The two forms of TP-AMTL's transfer layer. F gives each link its weight, and G what passes along it."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Lengths
from icucast.networks.transfer import (
    Features,
    Hours,
    Links,
    Nodes,
    PerOutcome,
    Reach,
    Sources,
    Transfer,
    Weights,
    gate,
    leaky_relu,
    softplus,
)
from icucast.stored import stored

UNITS = 8  # in each hidden layer of the published F, as in the authors' configuration, whatever the width


@stored("transfer")
class PreprintTransfer(Transfer):
    """Equations 8 to 12. F is an inner product of the two features' projections, so it works like masked attention."""

    key: PerOutcome
    query: PerOutcome
    value: PerOutcome
    spread: Float[Array, "2"]  # the slope and the intercept from a weight's mean to its spread
    reach: Reach
    tempered: bool = eqx.field(static=True)
    cells_per_link: ClassVar[int] = 1

    def __init__(self, outcomes: int, width: int, reach: Reach, tempered: bool, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.key, self.query = (PerOutcome(outcomes, width, width, own, 1.0) for own in keys[:2])
        self.value = PerOutcome(outcomes, width, outcomes * width, keys[2])
        self.spread = jnp.zeros(2)
        self.reach = reach
        self.tempered = tempered

    def sources(self, nodes: Nodes, training: bool = False) -> Sources:
        features = jax.lax.stop_gradient(nodes.features) if training else nodes.features
        values = _by_outcome(leaky_relu(self.value(features))).transpose(1, 3, 0, 2, 4)
        return Sources(self._projected(self.key, features), values)

    def weights(self, nodes: Nodes, sources: Sources, links: Links, length: Lengths, training: bool = False) -> Weights:
        outcomes, stays, hours, width = nodes.features.shape
        queries = self._projected(self.query, nodes.features).reshape(stays, -1, width)
        mean = jnp.einsum("bqw,bkw->bqk", queries, sources.keys.reshape(stays, -1, width))
        spread = softplus(self.spread[0] * mean + self.spread[1])
        weights = gate(mean + spread * links.normal, self.linked(links, length))
        return weights.reshape(stays, outcomes, hours, outcomes, -1)

    def received(self, weights: Weights, sources: Sources) -> Features:
        values = sources.values.reshape(*weights.shape[:2], -1, sources.values.shape[-1])
        return (weights.reshape(*weights.shape[:3], -1) @ values).swapaxes(0, 1)

    def combined(self, features: Features, received: Features, hour: Hours, length: Lengths) -> Features:
        divisor = self.reach.hour_divisor(hour, length[:, None]) * self.reach.outcome_divisor(len(features))
        return features + received / divisor[..., None]

    def _projected(self, projection: PerOutcome, features: Features) -> Float[Array, "stay outcome hour width"]:
        """One side of F. An inner product of leaky ReLUs only grows, until nearly every weight is 1."""
        values = projection(features).swapaxes(0, 1)
        return jnp.tanh(values) * values.shape[-1] ** -0.25 if self.tempered else leaky_relu(values)


@stored("published-transfer")
class PublishedTransfer(Transfer):
    """The form of AAAI 2021, as the authors' code has it.

    F is the softplus of a ReLU network for each ordered pair of outcomes, which reads both features and both
    variances. G is the source's layer and a unit norm before the sum over hours, and the target's layer after it.
    """

    key: PerOutcome  # F's first layer is the sum of a source's part and a target's, so each is computed once
    query: PerOutcome
    hidden: PerOutcome  # for each pair, target first
    output: PerOutcome
    value: PerOutcome
    arrival: PerOutcome
    reach: Reach
    cells_per_link: ClassVar[int] = UNITS

    def __init__(self, outcomes: int, width: int, reach: Reach, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 6)
        self.key, self.query = (PerOutcome(outcomes, 2 * width, outcomes * UNITS, own, 1.5) for own in keys[:2])
        self.hidden = PerOutcome(outcomes**2, UNITS, UNITS, keys[2])
        self.output = PerOutcome(outcomes**2, UNITS, 1, keys[3])
        self.value, self.arrival = (PerOutcome(outcomes, width, width, own) for own in keys[4:])
        self.reach = reach

    def sources(self, nodes: Nodes, training: bool = False) -> Sources:
        def directions(features: Features) -> Float[Array, "stay 1 source hour width"]:
            values = leaky_relu(self.value(features)).swapaxes(0, 1)[:, None]
            return values * jax.lax.rsqrt((values**2).sum(axis=-1, keepdims=True) + 1e-12)

        own = directions(nodes.features)
        others = directions(jax.lax.stop_gradient(nodes.features)) if training else own
        is_own = np.eye(len(nodes.features), dtype=bool)[..., None, None]
        keys = _by_outcome(self.key(_with_variance(nodes, training))).transpose(1, 3, 0, 2, 4)
        return Sources(keys, jnp.where(is_own, own, others))

    def weights(self, nodes: Nodes, sources: Sources, links: Links, length: Lengths, training: bool = False) -> Weights:
        outcomes, stays, hours, _ = nodes.features.shape
        # The units come before the links, [target, source, unit, stay, hour], so that the long axis is the last.
        queries = _by_outcome(self.query(_with_variance(nodes, training))).transpose(0, 3, 4, 1, 2)
        keys = sources.keys.transpose(1, 2, 4, 0, 3)
        first = jax.nn.relu(queries[..., None] + keys[..., None, :]).reshape(outcomes**2, UNITS, -1)
        second = jax.nn.relu(_across_units(self.hidden, first))
        weights = softplus(_across_units(self.output, second))
        weights = weights.reshape(outcomes, outcomes, stays, hours, -1).transpose(2, 0, 3, 1, 4)
        return jnp.where(self.linked(links, length).reshape(weights.shape), weights, 0)

    def received(self, weights: Weights, sources: Sources) -> Float[Array, "target stay hour source width"]:
        return jnp.einsum("bdtji,bdjiw->dbtjw", weights, sources.values)

    def combined(self, features: Features, received: Array, hour: Hours, length: Lengths) -> Features:
        outcomes = len(features)
        received = received / self.reach.hour_divisor(hour, length[:, None])[..., None, None]
        arrived = leaky_relu(self.arrival(received)) * self.reach.outcomes(outcomes)[:, None, None, :, None]
        return features + arrived.sum(axis=3) / self.reach.outcome_divisor(outcomes)


def _by_outcome(values: Array) -> Float[Array, "outcome stay hour other_outcome unit"]:
    """The result of a layer that holds a part for each other outcome, side by side."""
    return values.reshape(*values.shape[:3], len(values), -1)


def _with_variance(nodes: Nodes, training: bool) -> Array:
    """What the published F reads. It trains neither the features nor their variances."""
    assert nodes.variance is not None
    inputs = jnp.concatenate([nodes.features, nodes.variance], axis=-1)
    return jax.lax.stop_gradient(inputs) if training else inputs


def _across_units(pairs: PerOutcome, inputs: Float[Array, "pair input link"]) -> Float[Array, "pair output link"]:
    return pairs.layers.weight.swapaxes(1, 2) @ inputs + pairs.layers.bias[..., None]
