"""What TP-AMTL shares with its baselines, and the nine baselines as settings of one method."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import jax
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, step_of
from icucast.cohort.scaling import Scaling
from icucast.cohort.splits import class_counts
from icucast.errors import InputError
from icucast.networks.contexts import HEADS, Context, Recurrent, Retain, Transformer
from icucast.networks.multitask import AsymmetricWeighting, KendallWeighting, MultiTaskNetwork, Weighting
from icucast.networks.noise import NoiseLevels
from icucast.recipes.attribution import Contributions
from icucast.recipes.method import Abilities, Estimates, Fit, Predictor, TuningRanges
from icucast.recipes.neural import LabelSplit, Neural
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.settings import setting
from icucast.recipes.state_cache import StateCache
from icucast.recipes.tp_amtl.sampling import SampledPredictor, Sampler
from icucast.stored import stored
from icucast.training.batches import CHUNK, Labelled, padded_hours

PAPER = {"rate": 1e-3, "dropout": 0.3, "steps": 100_000, "pretraining.scaling": "z-scores"}
ATTENTION_CELLS = CHUNK * HEADS * 768**2  # of the Transformer, in one batch


@dataclass(frozen=True)
class MultiTask(Neural):
    """The width and the regularisation, which are the same for TP-AMTL, its ablations and its baselines."""

    width: int = setting(32, 2, 256)
    rate: float = setting(4e-3, 1e-9, 1e3)
    input_dropout: float = setting(0.0, 0, 0.95)
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
    tuning_ranges: ClassVar[TuningRanges] = {  # TP-AMTL's appendix A.4
        "width": (8, 16, 32, 64),
        "layers": (2, 3, 6),
        "batch": (32, 64, 128, 256),
        "rate": (0.01, 0.001, 0.0001),
        "decay": (0.02, 0.002, 0.0002, 0.0),
        "dropout": (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5),
    }

    def noise_levels(self, gaussian: bool, masked: bool = True) -> NoiseLevels:
        if not masked:
            return NoiseLevels(dropout=0, input_dropout=0, gaussian=gaussian)
        return NoiseLevels(self.dropout, self.input_dropout, gaussian)

    def split(self, cohort: Cohort, scaling: Scaling, seed: int) -> LabelSplit:
        """An outcome counts by its labelled patients, as in the paper's likelihood. Weighted equally, a
        scarce outcome would bend the shared layers to its few labels."""
        split = super().split(cohort, scaling, seed)
        patients = class_counts(cohort).sum(axis=1)

        def reweighted(part: Labelled) -> Labelled:
            share = (patients / patients.max()).astype(np.float32)
            return part._replace(buckets=tuple(own._replace(weight=own.weight * share) for own in part.buckets))

        return LabelSplit(reweighted(split.fitting), reweighted(split.validation), split.held)


def longest_series(cohort: Cohort) -> int:
    """The number of steps up to the latest prediction time."""
    return int(step_of(cohort.examples.time, cohort.step).max(initial=1))


@stored("separate-predictor")
@dataclass(frozen=True)
class SeparatePredictor(Predictor):
    """A predictor for each outcome."""

    parts: tuple[Predictor, ...]

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        return Estimates(*np.concatenate([part.estimates(hourly, pretrained) for part in self.parts], axis=-1))

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        found = [part.contributions(hourly, pretrained) for part in self.parts]
        return Contributions(
            reference=found[0].reference,
            baseline=np.concatenate([own.baseline for own in found]),
            columns=np.concatenate([own.columns for own in found]),
            remainders={name: np.concatenate([own.remainders[name] for own in found]) for name in found[0].remainders},
        )


@stored("multi-task-baseline")
@dataclass(frozen=True)
class Baseline(MultiTask):
    body: Literal["lstm", "retain", "transformer"] = "lstm"
    separate: bool = False  # each outcome gets a network, and a checkpoint, of its own
    kendall: bool = False

    @property
    def abilities(self) -> Abilities:
        return Abilities(causal=self.body == "lstm")

    def check(self, cohort: Cohort) -> None:
        if self.pretraining.encoders:
            raise InputError("This baseline starts from no pretrained encoder. Leave pretraining.encoders at 0.")
        steps = longest_series(cohort)
        if self.body == "transformer" and max(self.batch, CHUNK) * HEADS * padded_hours(steps) ** 2 > ATTENTION_CELLS:
            raise InputError(
                f"The Transformer's memory grows with the square of a stay's steps, and {steps} steps in "
                f"batches of {self.batch} are too many (768 fit in batches of {CHUNK}). Use a longer --step."
            )

    def context(self, key: jax.Array) -> Context:
        return {"lstm": Recurrent, "retain": Retain, "transformer": Transformer}[self.body](self.width, key)

    def weighting(self, outcomes: int) -> Weighting:
        return KendallWeighting(outcomes) if self.kendall else None

    def network(self, inputs: int, outcomes: int, key: jax.Array) -> MultiTaskNetwork:
        body_key, key = jax.random.split(key)
        noise_levels = self.noise_levels(gaussian=True)
        return MultiTaskNetwork(
            inputs, outcomes, self.width, self.context(body_key), self.weighting(outcomes), noise_levels, key
        )

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        if not self.separate:
            return super().fit(cohort, pretrained, seed)
        single = replace(self, separate=False)
        fits = [single.fit(cohort.with_outcomes([index]), pretrained, seed) for index in range(len(cohort.outcomes))]
        curves = tuple(
            replace(fit.curves[0], stage=f"training on {outcome.name}")
            for fit, outcome in zip(fits, cohort.outcomes, strict=True)
        )
        held_out = np.concatenate([fit.held_out for fit in fits], axis=1)
        return Fit(SeparatePredictor(tuple(fit.predictor for fit in fits)), held_out, curves)


@stored("uncertain-baseline")
@dataclass(frozen=True)
class UncertainBaseline(Baseline):
    """UA, which samples its attention and its dropout when it predicts."""

    body: Literal["retain"] = "retain"
    samples: int = setting(30, 4, 200)

    def context(self, key: jax.Array) -> Context:
        return Retain(self.width, key, uncertain=True)

    def predictor(self, network: Any, seed: int) -> Predictor:
        return SampledPredictor(Sampler(network, network.noise_levels, self.samples, seed))


@stored("asymmetric-baseline")
@dataclass(frozen=True)
class AsymmetricBaseline(Baseline):
    sparsity: float = setting(0.1, 0, 100)
    coupling: float = setting(0.01, 0, 100)

    def weighting(self, outcomes: int) -> Weighting:
        return AsymmetricWeighting(outcomes, self.sparsity, self.coupling)
