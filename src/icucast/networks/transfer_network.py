"""TP-AMTL (Nguyen, Jeong, Yang and Hwang): each outcome's features draw on every outcome's earlier hours."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import Scores
from icucast.networks.layers import LSTM, Carry, Linear, mean_so_far
from icucast.networks.noise import Noise, NoiseLevels, NoisyNetwork
from icucast.networks.transfer import (
    HIDDEN,
    LATENT,
    STATES,
    Features,
    Hours,
    Nodes,
    PerOutcome,
    Transfer,
    leaky_relu,
    softplus,
)
from icucast.stored import stored

States = Float[Array, "hour stay state"]
PASSES = 5  # that a feature's variance is taken over, as in the authors' code


class Latent(NamedTuple):
    """All that comes before transfer."""

    embedded: Float[Array, "stay hour width"]
    mean: Features
    spread: Features
    nodes: Nodes  # their features are a draw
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
    seen_noise: NoiseLevels | None = None  # the noise whose variance the transfer weights see, if they see any
    # The penalty's weight in millionths. Like a noise level, it is not trained and changing it compiles nothing.
    kl: Int[ArrayLike, ""] = 0

    def __init__(
        self,
        inputs: int,
        outcomes: int,
        width: int,
        layers: int,
        transfer: Callable[[PRNGKeyArray], Transfer],
        noise_levels: NoiseLevels,
        seen_noise: NoiseLevels | None,
        kl: float,
        key: PRNGKeyArray,
        encoder: LSTM | None = None,
    ) -> None:
        keys = jax.random.split(key, 7 + layers)
        self.embedding = Linear(inputs, width, keys[0], 2.0)
        self.encoder = encoder or LSTM(width, width, keys[1])
        self.pretrained = encoder is not None
        self.entry = Linear(self.encoder.width, outcomes * width, keys[2], 2.0)
        self.transfer = transfer(keys[3])
        self.output = PerOutcome(outcomes, width, 1, keys[4], 1.0)
        self.noise_levels = noise_levels
        self.seen_noise = seen_noise
        self.kl = np.asarray(round(kl * 1e6), np.int32)
        self.mean, self.spread, self.attention, *hidden = (PerOutcome(outcomes, width, width, own) for own in keys[5:])
        self.hidden = tuple(hidden)

    def scores(self, inputs: Inputs, length: Lengths, noise: Noise) -> Scores:
        return self._scores(self.latent(inputs, jnp.arange(len(inputs)), noise), length, noise)

    def penalised(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray) -> tuple[Scores, Scores | float]:
        """The penalty is the KL divergence of a feature's Gaussian from the standard one, averaged over an outcome's
        features and hours so far. The paper has none, and then nothing gives the spreads a scale.
        """
        noise = self.training_noise(len(length), key)
        latent = self.latent(inputs, jnp.arange(len(inputs)), noise)
        divergence = (latent.mean**2 + latent.spread**2 - 1) / 2 - jnp.log(latent.spread + 1e-6)
        weight = self.noise_levels.gaussian * self.kl / 1e6
        return self._scores(latent, length, noise), weight * mean_so_far(divergence.mean(axis=-1).T)

    def latent(self, inputs: Inputs, hour: Hours, noise: Noise, carry: Carry | None = None) -> Latent:
        """Equations 1 to 6."""
        inputs = noise.drop(inputs, 0)
        embedded = self.embedding(inputs)
        states, cells = self.encoder.run(inputs if self.pretrained else embedded, carry)
        mean, spread = self.gaussians(states, noise)
        features = mean + spread * noise.normal(LATENT, hour[:, None], self._units[:, None])
        nodes = Nodes(features, self.variance(states))
        return Latent(embedded.swapaxes(0, 1), mean, spread, nodes, (states[-1], cells[-1]))

    def gaussians(self, states: States, noise: Noise) -> tuple[Features, Features]:
        """Equations 3, 5 and 6: each feature's mean and spread under one draw of the dropout masks."""

        def activated(values: Features, layer: int) -> Features:
            mask = jnp.broadcast_to(noise.mask(HIDDEN + layer, self._units), values[:, :, 0].shape)
            return leaky_relu(values) * mask[:, :, None]

        first = self.entry(noise.drop(states, STATES)).reshape(*states.shape[:2], len(self._units), -1)
        hidden = activated(first.transpose(2, 1, 0, 3), 0)
        for number, layer in enumerate(self.hidden, 1):
            hidden = activated(layer(hidden), number)
        return leaky_relu(self.mean(hidden)), softplus(self.spread(hidden))

    def variance(self, states: States) -> Features | None:
        """Each feature's variance between dropout masks, plus that of its Gaussian.

        The masks are always the same, so the weights see the same variances in training, in validation, which
        draws no noise, and in every sample of a prediction.
        """
        levels = self.seen_noise
        if levels is None:
            return None
        seeds = np.arange(PASSES, dtype=np.uint32)[:, None]
        means, spreads = zip(*(self.gaussians(states, Noise(levels, seed)) for seed in seeds), strict=True)
        centre = sum(means) / PASSES
        epistemic = sum((mean - centre) ** 2 for mean in means) / (PASSES - 1)
        aleatoric = sum(spread**2 for spread in spreads) / PASSES
        return epistemic + levels.gaussian * aleatoric

    def evidence(self, embedded: Float[Array, "stay hour width"], combined: Features) -> Scores:
        """Each hour's term of equation 13. A score is their mean so far."""
        return self.output(jnp.tanh(self.attention(combined)) * embedded)[..., 0].T

    def _scores(self, latent: Latent, length: Lengths, noise: Noise) -> Scores:
        return mean_so_far(self.evidence(latent.embedded, self.transfer(latent.nodes, length, noise)))

    @property
    def _units(self) -> np.ndarray:
        """[outcome, 1, width]: a number for each feature, which places its noise."""
        return np.arange(len(self.entry.bias)).reshape(-1, 1, len(self.embedding.bias))
