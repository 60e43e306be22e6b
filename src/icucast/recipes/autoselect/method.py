"""`autoselect` (Xue et al. 2020), its two ablations, and `cotrain`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from icucast.networks.heads import Classifier
from icucast.recipes.autoselect.finetuning import FitInputs, Guided
from icucast.recipes.autoselect.gated_head import Start
from icucast.recipes.method import Abilities
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.settings import setting
from icucast.stored import stored
from icucast.training.batches import Windows
from icucast.training.hypergradients import Estimator, InnerLoops, InnerState, NestedLoop
from icucast.training.loop import AdamW, TrainState, train
from icucast.training.steps import JointStep, LabelStep


@dataclass(frozen=True)
class Nested(Guided):
    """In each iteration, a few steps on labels after those on forecasts measure how useful the encoder is."""

    label_steps: int = setting(5, 1, 1000)  # in an iteration: the paper's N_S
    label_rate: float = setting(1e-3, 1e-9, 1e3)
    keep_label_steps: bool = setting(False)  # whether what they do to the encoder carries over
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Guided.presets["paper"] | {"label_steps": 10, "label_rate": 1e-3, "keep_label_steps": True}
    }

    @property
    def abilities(self) -> Abilities:
        return Abilities(forecast_weights=True)

    def inner_loops(self, weights: np.ndarray) -> InnerLoops:
        label_step = LabelStep(AdamW(self.label_rate, self.decay), self.label_steps, self.batch)
        return InnerLoops(self.forecast_step(weights), label_step, self.keep_label_steps)


@stored("auto-select")
@dataclass(frozen=True)
class AutoSelect(Nested):
    estimator: Estimator = setting(Estimator.ALIGNMENT)
    weight_rate: float = setting(0.35, 0, 10)  # the root mean square of an iteration's step on the weights' logs
    weight_limit: float = setting(4.0, 0, 1000)  # the most that the steps add up to, however many there are
    freedom: float = setting(1.5, 0, 10)  # how far the ridge head may move the log of a weight
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": Nested.presets["paper"] | {"weight_rate": 0.01}}

    def start(self, pretrained: Pretrained) -> Start:
        return super().start(pretrained)._replace(freedom=self.freedom)

    def guided(self, start: Start, inputs: FitInputs) -> Start:
        rate = min(self.weight_rate, self.weight_limit / self.iterations)
        loop = NestedLoop(self.inner_loops(start.weights), rate, self.estimator)
        inner = InnerState(TrainState.of(start.forecaster), TrainState.of(self.initial_classifier(start, inputs)))
        state = (inner, np.log(start.weights, dtype=np.float32))
        (inner, _), curve = train(loop, state, inputs.training_data(), inputs.key, self.iterations, "selection")
        freedom = start.freedom / 2  # the labels have moved the weights once already
        return Start(jax.device_get(inner.forecaster.network), curve.records["weights"][-1], freedom, (curve,))


@stored("pretrain-some")
@dataclass(frozen=True)
class PretrainSome(AutoSelect):
    """Pretrains afresh on the channels that AutoSelect ranks highest, or on all the others."""

    on_top: bool = True
    top: float = setting(0.2, 0.01, 0.99)  # the share of channels that count as highest

    def guided(self, start: Start, inputs: FitInputs) -> Start:
        selected = super().guided(start, inputs)
        channels = len(selected.weights)
        rank = np.argsort(np.argsort(-selected.weights))
        is_top = rank < np.clip(round(self.top * channels), 1, channels - 1)
        chosen = (is_top == self.on_top) | (channels == 1)
        weights = chosen / chosen.sum()
        windows = Windows.of(inputs.cohort, inputs.scaling)
        forecaster, curve = self.pretraining.whole().trained(inputs.scaling, windows, weights, inputs.key)
        return Start(forecaster, weights, curves=(*selected.curves, replace(curve, stage="fresh pretraining")))


@stored("co-train")
@dataclass(frozen=True)
class CoTrain(Guided):
    emphasis: float = setting(0.03, 0, 100)  # the weight of the labels' loss, where the forecasts have 1
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": Guided.presets["paper"] | {"emphasis": 10}}

    def guided(self, start: Start, inputs: FitInputs) -> Start:
        plain = self.forecast_step(start.weights)
        both = JointStep(plain.optimiser, jax.numpy.asarray(self.emphasis), plain.updates, plain.batch)
        head: Classifier = eqx.tree_at(lambda it: it.encoder, self.initial_classifier(start, inputs), None)
        state = TrainState.of((start.forecaster, head))
        state, curve = train(both, state, inputs.training_data(), inputs.key, self.iterations, "co-training")
        return Start(jax.device_get(state.network[0]), start.weights, curves=(curve,))
