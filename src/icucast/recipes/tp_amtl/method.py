"""`tp-amtl`, and its six ablations as settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.errors import InputError
from icucast.networks.layers import LSTM
from icucast.networks.noise import NoiseLevels
from icucast.networks.transfer import Reach, Transfer
from icucast.networks.transfer_forms import PreprintTransfer, PublishedTransfer
from icucast.networks.transfer_network import TransferNetwork
from icucast.recipes.attribution import TransferGraph
from icucast.recipes.method import Abilities, Estimates, Method, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.settings import setting
from icucast.recipes.state_cache import StateCache
from icucast.recipes.tp_amtl.baselines import PAPER, MultiTask, longest_series
from icucast.recipes.tp_amtl.graph import graphs
from icucast.recipes.tp_amtl.online import online_samples
from icucast.recipes.tp_amtl.sampling import SampledPredictor, Sampler
from icucast.stored import stored
from icucast.training.batches import CHUNK, padded_hours
from icucast.training.loop import TrainState, init_state

NODES = 16 * 384  # outcomes times padded steps; one stay has the square of this many transfer weights
PUBLISHED_NODES = 16 * 96  # its weights each have hidden layers of their own
FEATURE_CELLS = CHUNK * NODES * 32 * 2  # in one batch, over the per-outcome layers


@stored("transfer-predictor")
@dataclass(frozen=True)
class TransferPredictor(SampledPredictor):
    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        if memory is None:
            return super().estimates(hourly, pretrained)
        if self.sampler.network.transfer.reach.later_hours:
            raise InputError(
                "tp-amtl-unconstrained lets each new hour change all the earlier ones, so it has no online "
                "update. Use `predict`, or train tp-amtl."
            )
        samples = online_samples(self.sampler, pretrained.scaling.inputs(hourly), memory)
        return self.sampler.summary(samples[hourly.last, hourly.series])

    def transfer_graphs(self, cohort: Cohort, pretrained: Pretrained) -> Iterator[TransferGraph]:
        return (graph for _, graph in graphs(self.sampler, pretrained.scaling, cohort))


@stored("tp-amtl")
@dataclass(frozen=True)
class TpAmtl(MultiTask):
    form: str = setting(
        "preprint", choices=("preprint", "published")
    )  # of the transfer layer; the second sees variances
    kl: float = setting(0.1, 0, 100)  # the weight of the penalty that holds the features' variances near 1
    layers: int = setting(2, 1, 6)  # of each outcome's own network
    samples: int = setting(20, 4, 200)  # for each prediction
    averaged: bool = setting(True)  # divides what a target receives by its number of sources
    tempered: bool = setting(True)  # keeps the preprint form's transfer weights from saturating
    other_outcomes: bool = True
    earlier_hours: bool = True
    later_hours: bool = False
    epistemic: bool = True  # dropout stays on in prediction; every variant trains with it
    aleatoric: bool = True  # features and transfer weights are drawn from Gaussians
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER | {"kl": 0, "averaged": False, "tempered": False}}

    @property
    def abilities(self) -> Abilities:
        return Abilities(causal=not self.later_hours, transfer_graph=True)

    def warm_started(self) -> Method:
        return self.changed({"pretraining.encoders": 1})

    def check(self, cohort: Cohort) -> None:
        if self.pretraining.encoders > 1:
            raise InputError("TP-AMTL starts from one pretrained encoder. Set pretraining.encoders to 0 or 1.")
        outcomes = len(cohort.outcomes)
        steps = longest_series(cohort)
        nodes = outcomes * padded_hours(steps)
        if nodes > NODES:
            raise InputError(
                f"TP-AMTL links every outcome and step to every other, and {outcomes} outcomes over "
                f"{steps} steps are too many: it takes 16 over 384 steps, 8 over 768, and so on. "
                "Name fewer with --outcome, or use a longer --step."
            )
        if self.form == "published" and nodes > PUBLISHED_NODES:
            raise InputError(
                f"The published form of TP-AMTL runs a network for every link, and {outcomes} outcomes over "
                f"{steps} steps are too many: it takes 16 over 96 steps, 8 over 192, and so on. "
                "Set form=preprint, name fewer with --outcome, or use a longer --step."
            )
        if max(self.batch, CHUNK) * nodes * self.width * max(self.layers, 2) > FEATURE_CELLS:
            raise InputError(
                f"{outcomes} outcomes over {steps} steps need too much memory with batch={self.batch}, "
                f"width={self.width} and layers={self.layers}. Lower these settings, or use a longer --step."
            )

    @property
    def sampled_noise(self) -> NoiseLevels:
        """The noise that stays on in prediction."""
        return self.noise_levels(gaussian=self.aleatoric, masked=self.epistemic)

    def transfer(self, outcomes: int, key: jax.Array) -> Transfer:
        reach = Reach(*jnp.array([self.other_outcomes, self.earlier_hours, self.later_hours, self.averaged]))
        if self.form == "published":
            return PublishedTransfer(outcomes, self.width, reach, key)
        return PreprintTransfer(outcomes, self.width, reach, self.tempered, key)

    def network(self, inputs: int, outcomes: int, key: jax.Array, encoder: LSTM | None = None) -> TransferNetwork:
        return TransferNetwork(
            inputs,
            outcomes,
            self.width,
            self.layers,
            transfer=partial(self.transfer, outcomes),
            noise_levels=self.noise_levels(self.aleatoric),
            seen_noise=self.sampled_noise if self.form == "published" else None,
            kl=self.kl,
            key=key,
            encoder=encoder,
        )

    def predictor(self, network: Any, seed: int) -> Predictor:
        return TransferPredictor(Sampler(network, self.sampled_noise, self.samples, seed))

    def initial_state(self, pretrained: Pretrained, outcomes: int, key: jax.Array) -> TrainState:
        encoder = pretrained.forecasters[0].encoder if self.pretraining.encoders else None
        return init_state(self.network, pretrained.scaling.width, outcomes, key, encoder)
