"""TP-AMTL's online update (section 3.3): a new hour draws on the cached sources of the hours before it.

The cache is a list of pages of one shape, so a longer stay compiles nothing.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from icucast.networks.layers import Carry
from icucast.networks.noise import Noise
from icucast.networks.transfer import Nodes, Sources
from icucast.networks.transfer_network import Latent
from icucast.recipes.state_cache import StateCache
from icucast.recipes.tp_amtl.sampling import Sampler
from icucast.training.batches import apply

PAGE = 24  # hours


class StayState(NamedTuple):
    """A stay after some hour. Arrays run sample first."""

    carry: tuple[np.ndarray, np.ndarray]
    total: np.ndarray  # [sample, outcome] of the evidence so far
    pages: list[Sources]  # one list for all hours: each writes its own row, over whatever a redone hour left


def online_samples(sampler: Sampler, inputs: np.ndarray, memory: StateCache) -> np.ndarray:
    """What `Sampler.scores` gives for one series, computing only the hours that `memory` lacks."""
    zeros = np.zeros((len(sampler.normal_seeds), 1, sampler.network.encoder.width), np.float32)
    states = memory.states(partial(_advance, sampler), StayState((zeros, zeros), np.zeros(()), []), inputs)
    return np.stack([state.total.T[None] / hours for hours, state in enumerate(states, 1)])


def _advance(sampler: Sampler, before: StayState, inputs: np.ndarray, number: int) -> StayState:
    hour = np.array([number], np.int32)
    page, row = divmod(number, PAGE)
    pages = before.pages
    latent, sources = apply(_sources, sampler, inputs[None], hour, before.carry)
    if page == len(pages):
        pages.append(jax.tree.map(lambda part: np.zeros_like(part).repeat(PAGE, axis=-2), sources))
    for whole, part in zip(pages[page], sources, strict=True):
        whole[..., row : row + 1, :] = part
    received = sum(
        apply(_received, sampler, latent.nodes, hour, pages[index], np.int32(index * PAGE)) for index in range(page + 1)
    )
    return StayState(latent.carry, before.total + apply(_evidence, sampler, latent, received, hour), pages)


def _sources(sampler: Sampler, inputs: Array, hour: Array, carry: Carry) -> tuple[Latent, Sources]:
    def of_sample(noise: Noise, carry: Carry) -> tuple[Latent, Sources]:
        latent = sampler.network.latent(inputs, hour, noise, carry)
        return latent, sampler.network.transfer.sources(latent.nodes)

    return sampler.map(of_sample, carry)


def _received(sampler: Sampler, nodes: Nodes, hour: Array, page: Sources, first: Array) -> Array:
    transfer = sampler.network.transfer

    def of_sample(noise: Noise, nodes: Nodes, page: Sources) -> Array:
        links = transfer.links(hour, first + jnp.arange(PAGE), noise)
        return transfer.received(transfer.weights(nodes, page, links, hour + 1), page)

    return sampler.map(of_sample, nodes, page)


def _evidence(sampler: Sampler, latent: Latent, received: Array, hour: Array) -> Array:
    def of_sample(latent: Latent, received: Array) -> Array:
        combined = sampler.network.transfer.combined(latent.nodes.features, received, hour, hour + 1)
        return sampler.network.evidence(latent.embedded, combined)[0, 0]

    return jax.vmap(of_sample)(latent, received)
