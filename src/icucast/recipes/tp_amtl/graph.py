"""The transfer graph of a stay as arrays (section 4.3 of TP-AMTL): its weights, and each feature's variance."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.scaling import Scaling
from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.noise import Noise
from icucast.networks.transfer import Nodes
from icucast.recipes.attribution import TransferGraph
from icucast.recipes.tp_amtl.sampling import Sampler
from icucast.training.batches import apply, padded_hours


def graphs(sampler: Sampler, scaling: Scaling, cohort: Cohort) -> Iterator[tuple[int, TransferGraph]]:
    """Each example's index and its graph, up to its prediction time."""
    for hourly in blocks(cohort, shared=False):
        inputs = scaling.inputs(hourly)
        for example, series in zip(hourly.example, hourly.series, strict=True):
            hours = hourly.length[series]
            own = np.pad(inputs[:hours, [series]], ((0, padded_hours(hours) - hours), (0, 0), (0, 0)))
            weights, linked, epistemic, aleatoric = apply(_graph, sampler, own, np.array([hours], np.int32))
            graph = TransferGraph(
                weights=weights[:, :hours, :, :hours],
                linked=linked[:hours, :hours],
                epistemic=epistemic[:, :hours],
                aleatoric=aleatoric[:, :hours],
            )
            yield int(example), graph


def _graph(sampler: Sampler, inputs: Inputs, length: Lengths) -> tuple[Array, ...]:
    transfer = sampler.network.transfer
    hour = jnp.arange(len(inputs))
    latent = sampler.map(lambda noise: sampler.network.latent(inputs, hour, noise))

    def add(total: Array, sample: tuple[Nodes, Array]) -> tuple[Array, None]:
        nodes, seed = sample
        links = transfer.links(hour, hour, Noise(sampler.noise_levels, normal_seed=seed))
        return total + transfer.weights(nodes, transfer.sources(nodes), links, length)[0], None

    shape = (latent.mean.shape[1], len(hour))
    total = jax.lax.scan(add, jnp.zeros(shape * 2), (latent.nodes, sampler.normal_seeds))[0]
    return (
        total.transpose(2, 3, 0, 1) / len(latent.mean),
        transfer.reach.hours(hour, hour[:, None], length),
        (latent.mean - latent.mean[0]).var(axis=0).mean(axis=(1, 3)),  # centred so that no dropout gives exactly 0
        sampler.noise_levels.gaussian * (latent.spread**2).mean(axis=(0, 2, 4)),
    )
