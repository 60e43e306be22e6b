"""Dropout masks and Gaussian draws that are a hash of where they fall.

A draw depends on its seed, layer, hour and unit, and on no array's shape. So a stay meets the same noise in
any batch, under any padding and hour by hour, and a saved model's samples do not rest on JAX's generator.
"""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import OutcomeNetwork, Scores
from icucast.stored import stored

_LEVELS = 2**23  # of a uniform draw; float32 holds each one's midpoint exactly


@stored("noise-levels")
class NoiseLevels(eqx.Module):
    """How noisy a network is. None of it is a float, so training leaves it alone, and all of it is an array,
    so variants of a network share one compiled program."""

    dropout: Int[Array, ""]  # in parts of _LEVELS
    input_dropout: Int[Array, ""]
    gaussian: Bool[Array, ""]

    def __init__(self, dropout: float, input_dropout: float, gaussian: bool) -> None:
        self.dropout = np.asarray(dropout * _LEVELS, np.int32)  # type: ignore[assignment]
        self.input_dropout = np.asarray(input_dropout * _LEVELS, np.int32)  # type: ignore[assignment]
        self.gaussian = np.asarray(gaussian)  # type: ignore[assignment]

    @property
    def masked(self) -> bool:
        return bool(self.dropout or self.input_dropout)


class Noise(NamedTuple):
    """One sample of a network's noise, or none at all. A `layer` is any number that names the place.

    A mask lasts for a whole stay, since it stands for one draw of the weights (Gal and Ghahramani, 2016).
    Gaussian draws differ by the hour and are shared by the stays of a batch, which biases no gradient.
    """

    noise_levels: NoiseLevels | None = None
    mask_seed: UInt32[Array, "#stay"] | None = None
    normal_seed: UInt32[Array, ""] | None = None
    training: bool = False

    def drop(self, values: Float[Array, "hour stay unit"], layer: int) -> Float[Array, "hour stay unit"]:
        """Dropout. Layer 0 is the inputs."""
        return values * self.mask(layer, np.arange(values.shape[-1]))

    def mask(self, layer: int, unit: np.ndarray) -> Float[Array, "... #stay unit"] | float:
        if self.noise_levels is None or self.mask_seed is None:
            return 1.0
        rate = self.noise_levels.dropout if layer else self.noise_levels.input_dropout
        return (_uniform(self.mask_seed[:, None], 2 * layer, unit) >= rate) / (1 - rate / _LEVELS)

    def normal(self, layer: int, *place: Array | np.ndarray) -> Array | float:
        """A standard normal draw at each place, given as integers that broadcast together."""
        if self.noise_levels is None or self.normal_seed is None:
            return 0.0
        chance = (_uniform(self.normal_seed, 2 * layer + 1, *place) + 0.5) / _LEVELS
        return self.noise_levels.gaussian * 2**0.5 * jax.lax.erf_inv(2 * chance - 1)


class NoisyNetwork(OutcomeNetwork):
    noise_levels: eqx.AbstractVar[NoiseLevels]

    @abstractmethod
    def scores(self, inputs: Inputs, length: Lengths, noise: Noise) -> Scores: ...

    def __call__(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Scores:
        noise = Noise(training=True) if key is None else self.training_noise(len(length), key)
        return self.scores(inputs, length, noise)

    def training_noise(self, stays: int, key: PRNGKeyArray) -> Noise:
        seeds = jax.random.bits(key, (stays + 1,), jnp.uint32)
        return Noise(self.noise_levels, seeds[1:], seeds[0], training=True)


def _uniform(seed: Array, *place: int | Array | np.ndarray) -> Int[Array, "..."]:
    """Whole numbers below _LEVELS, by MurmurHash3's finaliser after each coordinate."""
    for coordinate in place:
        seed = seed + (jnp.asarray(coordinate).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
        seed = (seed ^ (seed >> 16)) * np.uint32(0x85EBCA6B)
        seed = (seed ^ (seed >> 13)) * np.uint32(0xC2B2AE35)
        seed = seed ^ (seed >> 16)
    return (seed >> 9).astype(jnp.int32)
