"""`pretrain-all`: pretrain on every forecast, then fine-tune. AutoSelect and its other baselines change only
how the encoder is pretrained, so all have one budget of forecast steps, one head and one checkpoint rule."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.scaling import Scaling
from icucast.errors import InputError
from icucast.networks.forecaster import Forecaster
from icucast.networks.heads import Classifier
from icucast.recipes.autoselect.gated_head import Start, with_gated_head
from icucast.recipes.method import Fit, Method
from icucast.recipes.neural import Checkpointed, LabelSplit, NetworkPredictor
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import setting
from icucast.stored import stored
from icucast.training.batches import TrainingData, Windows
from icucast.training.compilation import random_key
from icucast.training.curve import TrainingCurve
from icucast.training.loop import TrainState, init_state
from icucast.training.steps import ForecastStep

PRETRAINING: dict[str, Any] = {"encoders": 1, "steps": 1200, "batch": 64, "hidden": 0.3, "columns": "basic"}
RIDGE_EPOCHS = 8
PAPER = {
    **{"pretraining.network": "sequence", "pretraining.scaling": "z-scores", "pretraining.width": 70},
    **{"pretraining.steps": 5000, "pretraining.batch": 32, "pretraining.rate": 5e-3, "pretraining.hidden": 0},
    **{"ridge": False, "patience": 10, "batch": 32, "rate": 1e-3, "decay": 0, "dropout": 0},
}


class FitInputs(NamedTuple):
    """One fit's labels and inputs."""

    cohort: Cohort
    scaling: Scaling
    split: LabelSplit
    seed: int

    @property
    def key(self) -> jax.Array:
        return random_key(self.seed)

    def training_data(self) -> TrainingData:
        return TrainingData(Windows.of(self.cohort, self.scaling), self.split.fitting, self.split.validation)


@stored("fine-tuned")
@dataclass(frozen=True)
class FineTuned(NetworkPredictor):
    forecaster: Forecaster  # as it was before fine-tuning, for other outcomes to start from
    weights: np.ndarray  # [channel] that it was trained with

    def forecasters(self, pretrained: Pretrained) -> tuple[Forecaster, ...]:
        return (self.forecaster,)

    def forecast_weights(self, pretrained: Pretrained) -> np.ndarray:
        return self.weights


@stored("pretrain-all")
@dataclass(frozen=True)
class PretrainAll(Checkpointed):
    pretraining: Pretraining = Pretraining(**PRETRAINING)
    epochs: float = setting(0.0, 0, 1e6)  # of fine-tuning, at most; 0 is 8 with the ridge head, and no limit without
    patience: int = setting(4, 1)
    rate: float = setting(3e-4, 1e-9, 1e3)
    ridge: bool = setting(True)  # fit the head in closed form before fine-tuning, and on all labels after it
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}

    def __post_init__(self) -> None:
        if self.pretraining.encoders != 1:
            raise InputError("This method fine-tunes one encoder. Leave pretraining.encoders at 1.")

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        inputs = FitInputs(cohort, pretrained.scaling, self.split(cohort, pretrained.scaling, seed), seed)
        start = self.start(pretrained)
        if pretrained.weights is None:  # another run's encoder gets no new pretraining
            start = self.guided(start, inputs)
        classifier = self.initial_classifier(start, inputs)
        shortened = replace(self, steps=self._fine_tuning_steps(inputs.split))
        classifier, curve = shortened.trained(TrainState.of(classifier), inputs.split, inputs.key, "fine-tuning")
        weights = np.tile(start.weights, (len(cohort.outcomes), 1))
        stand_in = classifier  # scores the held-out patients, for calibration
        if self.ridge:
            # The saved head learns from all labels, so one fitted in the same way without theirs stands in for it.
            stand_in, _ = with_gated_head(classifier, start, cohort.subset(~inputs.split.held), inputs.scaling, seed)
            classifier, weights = with_gated_head(classifier, start, cohort, inputs.scaling, seed)
        return Fit(
            predictor=FineTuned(classifier, start.forecaster, start.weights),
            held_out=self.held_out_scores(NetworkPredictor(stand_in), cohort, pretrained, inputs.split),
            curves=(*start.curves, curve),
            forecast_weights=weights if self.abilities.forecast_weights else None,
        )

    def _fine_tuning_steps(self, split: LabelSplit) -> int:
        """From a fitted head, a few labels overfit within a few steps. An untrained head needs many more."""
        if not (self.epochs or self.ridge):
            return self.steps
        stays = sum(int(bucket.used) for bucket in split.fitting.buckets)
        steps = (self.epochs or RIDGE_EPOCHS) * stays / self.batch
        return min(self.interval * ceil(steps / self.interval), self.steps)

    def start(self, pretrained: Pretrained) -> Start:
        weights = pretrained.equal_weights if pretrained.weights is None else pretrained.weights
        return Start(pretrained.forecasters[0], weights)

    def guided(self, start: Start, inputs: FitInputs) -> Start:
        """Run the part of pretraining that labels guide. Here there is none."""
        return start

    def initial_classifier(self, start: Start, inputs: FitInputs) -> Classifier:
        """A classifier whose head has seen no held-out label."""
        outcomes = len(inputs.cohort.outcomes)
        classifier = init_state(Classifier, start.forecaster.encoder, outcomes, self.dropout, inputs.key).network
        if not self.ridge:
            return classifier
        fitting = inputs.cohort.subset(~inputs.split.held)
        return with_gated_head(classifier, start, fitting, inputs.scaling, inputs.seed)[0]


@stored("warm-up")
@dataclass(frozen=True)
class WarmUp(Pretraining):
    """A pretraining that runs only its first steps without labels, so that folds and budgets share them."""

    unguided: float = setting(0.5, 0.01, 0.9)  # their share of `steps`

    @property
    def unguided_steps(self) -> int:
        return max(round(self.unguided * self.steps), 1)

    @property
    def guided_steps(self) -> int:
        return max(self.steps - self.unguided_steps, 1)

    def whole(self) -> Pretraining:
        """The plain pretraining that runs all the steps without labels."""
        return Pretraining(**{name: getattr(self, name) for name in Pretraining().settings()})

    def trained(
        self, scaling: Scaling, windows: Windows, weights: np.ndarray, key: jax.Array
    ) -> tuple[Forecaster, TrainingCurve]:
        return Pretraining.trained(replace(self, steps=self.unguided_steps), scaling, windows, weights, key)


@dataclass(frozen=True)
class Guided(PretrainAll):
    """Labels guide the rest of the pretraining."""

    pretraining: WarmUp = WarmUp(**PRETRAINING)
    forecast_steps: int = setting(50, 1, 10_000)  # in an iteration: the paper's N_P
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": PAPER | {"pretraining.unguided": 0.02, "forecast_steps": 100}
    }

    @property
    def labels_guide_encoder(self) -> bool:
        return True

    def unguided(self) -> Method:
        return replace(self, pretraining=self.pretraining.whole())  # type: ignore[arg-type]

    @property
    def iterations(self) -> int:
        return ceil(self.pretraining.guided_steps / self.forecast_steps)

    def forecast_step(self, weights: np.ndarray) -> ForecastStep:
        """One of the `iterations`, which share out the guided steps."""
        return self.pretraining.step(weights, self.iterations, self.pretraining.guided_steps // self.iterations)
