"""TP-AMTL's baselines: an embedding, a body, a linear head for each outcome, and a weighting of the losses."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.contexts import Context
from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import Scores
from icucast.networks.layers import Linear
from icucast.networks.noise import Noise, NoiseLevels, NoisyNetwork
from icucast.stored import stored

Losses = Float[Array, " outcome"]


@stored("kendall-weighing")
class KendallWeighting(eqx.Module):
    """Equation 28 (Kendall et al., 2018): each loss is divided by a variance that is learned."""

    log_variance: Losses

    def __init__(self, outcomes: int) -> None:
        self.log_variance = jnp.zeros(outcomes)

    def __call__(self, losses: Losses, head: Linear) -> Float[Array, ""]:
        return (jnp.exp(-self.log_variance) * losses + self.log_variance / 2).sum()


@stored("asymmetric-weighing")
class AsymmetricWeighting(eqx.Module):
    """AMTL (Lee et al., 2016): each outcome's head is pulled toward a mix of the others', and an outcome pays
    for its outgoing links in proportion to its loss."""

    links: Float[Array, "source target"]  # before the softplus that keeps them positive
    sparsity: float = eqx.field(static=True)  # their mu
    coupling: float = eqx.field(static=True)  # their lambda

    def __init__(self, outcomes: int, sparsity: float, coupling: float) -> None:
        self.links = jnp.full((outcomes, outcomes), -2.0)
        self.sparsity = sparsity
        self.coupling = coupling

    def __call__(self, losses: Losses, head: Linear) -> Float[Array, ""]:
        links = jax.nn.softplus(self.links) * ~np.eye(len(losses), dtype=bool)
        misfit = ((head.weight - head.weight @ links) ** 2).sum()
        return (1 + self.sparsity * links.sum(axis=1)) @ losses + self.coupling * misfit


Weighting = KendallWeighting | AsymmetricWeighting | None  # none adds the losses up


@stored("multi-task-network")
class MultiTaskNetwork(NoisyNetwork):
    embedding: Linear
    body: Context
    head: Linear
    weighting: Weighting
    noise_levels: NoiseLevels

    def __init__(
        self,
        inputs: int,
        outcomes: int,
        width: int,
        body: Context,
        weighting: Weighting,
        noise_levels: NoiseLevels,
        key: PRNGKeyArray,
    ) -> None:
        embedding_key, head_key = jax.random.split(key)
        self.embedding = Linear(inputs, width, embedding_key, 2.0)
        self.head = Linear(width, outcomes, head_key)
        self.body = body
        self.weighting = weighting
        self.noise_levels = noise_levels

    def scores(self, inputs: Inputs, length: Lengths, noise: Noise) -> Scores:
        scores = self.head(self.body(self.embedding(noise.drop(inputs, 0)), length, noise))
        return jnp.broadcast_to(scores, (len(inputs), *scores.shape[1:]))

    def objective(self, losses: Losses) -> Float[Array, ""]:
        return losses.sum() if self.weighting is None else self.weighting(losses, self.head)
