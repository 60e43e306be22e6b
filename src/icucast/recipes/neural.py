"""Methods that train a network on labels. All choose their checkpoint by the same rule: the lowest loss on
a share of the labelled patients, who also serve for calibration."""

from abc import abstractmethod
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import jax
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, blocks, step_of
from icucast.cohort.scaling import Scaling
from icucast.cohort.splits import holdout, patient_index, sampled
from icucast.networks.heads import Classifier, OutcomeNetwork
from icucast.networks.layers import LSTM
from icucast.recipes.attribution import Contributions
from icucast.recipes.integrated_gradients import integrated
from icucast.recipes.method import Estimates, Fit, Method, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.settings import setting
from icucast.recipes.state_cache import StateCache
from icucast.stored import stored
from icucast.training.batches import Labelled, apply_to_stays
from icucast.training.compilation import random_key
from icucast.training.curve import TrainingCurve
from icucast.training.loop import AdamW, TrainState, init_state, train
from icucast.training.steps import LabelStep

LABELLED_CELLS = 400_000_000  # the most input cells held for training; a larger cohort is sampled


@stored("network-predictor")
@dataclass(frozen=True)
class NetworkPredictor(Predictor):
    network: OutcomeNetwork

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        scores = apply_to_stays(_scores, self.network, pretrained.scaling.inputs(hourly), hourly.length)
        return Estimates.certain(scores[hourly.last, hourly.series])

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        return integrated(super().contributions(hourly, pretrained), self.network, hourly, pretrained.scaling)


def _scores(network: OutcomeNetwork, inputs: jax.Array, length: jax.Array) -> jax.Array:
    return network(inputs, length, None)


class LabelSplit(NamedTuple):
    """The labels in two parts, by patient."""

    fitting: Labelled
    validation: Labelled
    held: np.ndarray  # [example] which are in `validation`


@dataclass(frozen=True)
class Checkpointed(Method):
    """Trains a network that a subclass supplies."""

    steps: int = setting(2000, 1)  # on labels, at most
    interval: int = setting(20, 1)  # steps between checkpoints
    patience: int = setting(10, 1)  # checkpoints without a better one before it stops
    batch: int = setting(64, 1, 4096)
    rate: float = setting(2e-3, 1e-9, 1e3)
    decay: float = setting(0.05, 0, 100)
    dropout: float = setting(0.3, 0, 0.95)
    validation: float = setting(0.2, 0.02, 0.5)  # the share of labelled patients

    @property
    def trains_networks(self) -> bool:
        return True

    def split(self, cohort: Cohort, scaling: Scaling, seed: int) -> LabelSplit:
        """Patients whose stays carry the source's own split "validation" are those held out, if there are any."""
        labelled = cohort.examples.labelled
        held = labelled & (cohort.stays.split[cohort.examples.stay] == "validation")
        if not held.any() or (held == labelled).all():
            held = labelled.copy()
            held[labelled] = holdout(cohort.subset(labelled), self.validation, f"validation/{seed}")
        patient = patient_index(cohort)[1]
        held = labelled & np.isin(patient, patient[held])

        def on_device(chosen: np.ndarray) -> Labelled:
            part = cohort.subset(chosen)
            causal = self.abilities.causal
            hours = step_of((part.latest() if causal else part).examples.time, cohort.step).sum()
            max_stays = int(part.stay_count * LABELLED_CELLS / (hours * scaling.width))
            return Labelled.of(sampled(part, max(max_stays, 1), seed), scaling, causal)

        return LabelSplit(on_device(labelled & ~held), on_device(held), held)

    def trained(
        self, state: TrainState, split: LabelSplit, key: jax.Array, stage: str = "training"
    ) -> tuple[Any, TrainingCurve]:
        """The network at its best checkpoint."""
        updates = min(self.interval, self.steps)
        step = LabelStep(AdamW(self.rate, self.decay), updates, self.batch)
        data = (split.fitting, split.validation)
        state, curve = train(step, state, data, key, ceil(self.steps / updates), stage, self.patience)
        return jax.device_get(state.network), curve

    def held_out_scores(
        self, predictor: Predictor, cohort: Cohort, pretrained: Pretrained, split: LabelSplit
    ) -> np.ndarray:
        """[example, outcome] scores of the held-out patients, and NaN for the others."""
        scores = np.full(cohort.examples.labels.shape, np.nan)
        for hourly in blocks(cohort.subset(split.held), self.abilities.causal):
            scores[np.flatnonzero(split.held)[hourly.example]] = predictor.estimates(hourly, pretrained).score
        return scores


@dataclass(frozen=True)
class Neural(Checkpointed):
    """Trains a new network."""

    @abstractmethod
    def network(self, inputs: int, outcomes: int, key: jax.Array) -> OutcomeNetwork:
        """An untrained network."""

    def predictor(self, network: Any, seed: int) -> Predictor:
        return NetworkPredictor(network)

    def initial_state(self, pretrained: Pretrained, outcomes: int, key: jax.Array) -> TrainState:
        return init_state(self.network, pretrained.scaling.width, outcomes, key)

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        key = random_key(seed)
        state = self.initial_state(pretrained, len(cohort.outcomes), key)
        split = self.split(cohort, pretrained.scaling, seed)
        network, curve = self.trained(state, split, key)
        predictor = self.predictor(network, seed)
        return Fit(predictor, self.held_out_scores(predictor, cohort, pretrained, split), (curve,))


@stored("supervised")
@dataclass(frozen=True)
class Supervised(Neural):
    """An LSTM trained on the labels alone."""

    width: int = setting(70, 2, 512)

    def network(self, inputs: int, outcomes: int, key: jax.Array) -> OutcomeNetwork:
        encoder_key, head_key = jax.random.split(key)
        return Classifier(LSTM(inputs, self.width, encoder_key), outcomes, self.dropout, head_key)
