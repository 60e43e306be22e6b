"""Predicting by sampling a network's noise, with the two kinds of variance kept apart.

Samples come in pairs that share their dropout masks. Within a pair only the Gaussian draws differ, which
measures aleatoric variance; what varies between pairs beyond that is epistemic. Neither says how far the score
would move with other labels, which is much further, so they give a risk no interval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, UInt32

from icucast.cohort.hourly import Hourly
from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import Scores
from icucast.networks.noise import Noise, NoiseLevels, NoisyNetwork
from icucast.recipes.attribution import Contributions
from icucast.recipes.integrated_gradients import integrated
from icucast.recipes.method import Estimates, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.state_cache import StateCache
from icucast.stored import stored
from icucast.training.batches import apply_to_stays


@stored("sampler")
class Sampler(eqx.Module):
    """A network with fixed samples of its noise, which are the same for every stay."""

    network: Any
    noise_levels: NoiseLevels
    mask_seeds: UInt32[Array, "sample 1"]
    normal_seeds: UInt32[Array, " sample"]

    def __init__(self, network: NoisyNetwork, noise_levels: NoiseLevels, samples: int, seed: int) -> None:
        """An odd number of samples is rounded up. Where nothing is random, one sample is enough."""
        pairs = ceil(samples / 2)
        masks, normals = np.random.default_rng(seed).integers(2**32, size=(2, 2 * pairs), dtype=np.uint32)
        if noise_levels.gaussian:
            masks = masks[:pairs].repeat(2)
        count = 2 * pairs if noise_levels.gaussian or noise_levels.masked else 1
        self.network = network
        self.noise_levels = noise_levels
        self.mask_seeds = masks[:count, None]
        self.normal_seeds = normals[:count]

    def map(self, function: Callable[..., Any], *by_sample: Any) -> Any:
        """`function(noise, *items)` for one sample after another."""
        return jax.lax.map(
            jax.checkpoint(lambda own: function(Noise(self.noise_levels, *own[:2]), *own[2:])),
            (self.mask_seeds, self.normal_seeds, *by_sample),
        )

    def scores(self, inputs: Inputs, length: Lengths) -> Array:
        """[hour, stay, outcome, sample]"""
        return self.map(lambda noise: self.network.scores(inputs, length, noise)).transpose(1, 2, 3, 0)

    def __call__(self, inputs: Inputs, length: Lengths, key: None = None) -> Scores:
        """The mean score, called like a network's. Gradients reach the inputs by every path."""
        return self.scores(inputs, length).mean(axis=-1)

    def summary(self, samples: np.ndarray) -> Estimates:
        """The mean and the variances over the last axis. A kind that is not sampled is NaN."""
        samples = samples.astype(np.float64)
        found = Estimates.certain(samples.mean(axis=-1))
        if samples.shape[-1] == 1:
            return found
        if not self.noise_levels.gaussian:
            return found._replace(epistemic=samples.var(axis=-1, ddof=1))
        if not self.noise_levels.masked:
            return found._replace(aleatoric=samples.var(axis=-1, ddof=1))
        pairs = samples.reshape(*samples.shape[:-1], -1, 2)
        aleatoric = pairs.var(axis=-1, ddof=1).mean(axis=-1)
        epistemic = np.maximum(pairs.mean(axis=-1).var(axis=-1, ddof=1) - aleatoric / 2, 0)
        return Estimates(found.score, epistemic, aleatoric)


@stored("sampled-predictor")
@dataclass(frozen=True)
class SampledPredictor(Predictor):
    sampler: Sampler

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        samples = apply_to_stays(Sampler.scores, self.sampler, pretrained.scaling.inputs(hourly), hourly.length)
        return self.sampler.summary(samples[hourly.last, hourly.series])

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        return integrated(super().contributions(hourly, pretrained), self.sampler, hourly, pretrained.scaling)
