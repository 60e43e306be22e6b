"""AutoSelect's nested loop, and three estimates of how its weights move the loss on held-out labels."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.heads import Classifier
from icucast.stored import stored
from icucast.training.batches import Labelled, TrainingData
from icucast.training.loop import AdamW, Record, TrainState, TrainStep
from icucast.training.steps import ForecastStep, LabelStep

Weights = Float[Array, " channel"]
PROBE_STAYS = 256  # the most stays behind each of the two gradients that an estimator compares
_RECIPROCAL_LIMIT = 1e3


@stored("estimator")
class Estimator(Enum):
    ALIGNMENT = "alignment"
    EXACT = "exact"
    RECIPROCAL = "reciprocal"


class InnerState(NamedTuple):
    """The states of the two inner loops. Each network holds an encoder of the same shape."""

    forecaster: TrainState
    classifier: TrainState


class InnerLoops(TrainStep):
    """Steps on the weighted forecasts, then steps on labels from the encoder that they left (equation 3)."""

    forecast_step: ForecastStep
    label_step: LabelStep
    keep_label_steps: bool = eqx.field(static=True)  # whether what the labels did to the encoder carries over

    @property
    def updates(self) -> int:
        return self.forecast_step.updates

    def weighted(self, weights: Any) -> "InnerLoops":
        return eqx.tree_at(lambda loops: loops.forecast_step.weights, self, weights)

    def __call__(self, inner: InnerState, data: TrainingData, key: PRNGKeyArray) -> tuple[InnerState, Record]:
        inner, record = self.unrolled(inner, data, key)
        return self.carried_over(inner), record

    def unrolled(self, inner: InnerState, data: TrainingData, key: PRNGKeyArray) -> tuple[InnerState, Record]:
        """The forecaster after the first loop, and the classifier after the second."""
        forecast_key, label_key = jax.random.split(key)
        forecaster, forecast = self.forecast_step(inner.forecaster, data.windows, forecast_key)
        classifier = _with_encoder(inner.classifier, forecaster)
        classifier, labels = self.label_step(classifier, (data.fitting, data.validation), label_key)
        # Under the name "validation" it would choose a checkpoint, which plain pretraining cannot do.
        held_out = {"outcome loss": labels.pop("validation")}
        return InnerState(forecaster, classifier), labels | forecast | held_out

    def carried_over(self, inner: InnerState) -> InnerState:
        if not self.keep_label_steps:
            return inner
        return inner._replace(forecaster=_with_encoder(inner.forecaster, inner.classifier))


class NestedLoop(TrainStep):
    """The inner loops, then one step on the weights' logits. Its state is the `InnerState` and the logits'."""

    inner: InnerLoops
    optimiser: AdamW
    estimator: Estimator = eqx.field(static=True)

    @property
    def updates(self) -> int:
        return self.inner.updates

    def __call__(
        self, state: tuple[InnerState, TrainState], data: TrainingData, key: PRNGKeyArray
    ) -> tuple[tuple[InnerState, TrainState], Record]:
        inner, logits = state
        slope, (inner, record) = self.hypergradient(logits.network, inner, data, key)
        logits, _ = self.optimiser.descend(lambda logits, _: slope @ logits, logits, key, 1)
        return (self.inner.carried_over(inner), logits), record | {"weights": jax.nn.softmax(logits.network)}

    def outer_loss(
        self, logits: Weights, inner: InnerState, data: TrainingData, key: PRNGKeyArray
    ) -> tuple[Array, tuple[InnerState, Record]]:
        """The loss on held-out labels after the inner loops: the objective of equation 2."""
        inner_key, label_key, _ = jax.random.split(key, 3)
        inner, record = self.inner.weighted(jax.nn.softmax(logits)).unrolled(inner, data, inner_key)
        return _held_out_loss(inner.classifier.network, data.validation, label_key), (inner, record)

    def hypergradient(
        self, logits: Weights, inner: InnerState, data: TrainingData, key: PRNGKeyArray
    ) -> tuple[Weights, tuple[InnerState, Record]]:
        """The slope of `outer_loss` in the logits, by this loop's estimator."""
        if self.estimator is Estimator.EXACT:
            return jax.grad(self.outer_loss, has_aux=True)(logits, inner, data, key)
        _, (inner, record) = self.outer_loss(logits, inner, data, key)
        _, label_key, window_key = jax.random.split(key, 3)
        label_gradient = eqx.filter_grad(_held_out_loss)(inner.classifier.network, data.validation, label_key)

        forecaster = inner.forecaster.network
        batch = data.windows.draw(window_key, PROBE_STAYS)
        losses, gradient_under = eqx.filter_vjp(
            lambda encoder: eqx.tree_at(_encoder, forecaster, encoder).losses(*batch, None),
            forecaster.encoder,
        )
        weights, to_logits = jax.vjp(jax.nn.softmax, logits)
        if self.estimator is Estimator.ALIGNMENT:
            distance = self.inner.forecast_step.optimiser.rate * self.updates
            slope = -distance * _alignment(label_gradient.encoder, inner.forecaster, gradient_under, weights)
        else:
            slope = _reciprocal(label_gradient.encoder, gradient_under(weights)[0]) * losses
        return to_logits(slope)[0], (inner, record)


def _with_encoder(state: TrainState, source: TrainState) -> TrainState:
    return state._replace(network=eqx.tree_at(_encoder, state.network, source.network.encoder))


def _encoder(network: Any) -> Any:
    return network.encoder


def _held_out_loss(classifier: Classifier, labels: Labelled, key: PRNGKeyArray) -> Array:
    """Without dropout, on all the labels or a large batch of them."""
    if sum(len(bucket.length) for bucket in labels.buckets) <= PROBE_STAYS:
        return labels.evaluate(classifier)[0]
    without_dropout: Any = lambda inputs, length, _: classifier(inputs, length, None)  # noqa: E731
    return labels.batch_losses(without_dropout, key, PROBE_STAYS).sum()


def _alignment(label_gradient: Any, forecaster: TrainState, gradient_under: Callable, weights: Weights) -> Weights:
    """For each channel, the product of its loss's gradient with `label_gradient`, as Adam would scale the two.

    The gradient is linear in the weights, so transposing it gives every channel's product in one pass, with
    no forward mode.
    """
    adam = forecaster.moments[1]
    squares = optax.tree.bias_correction(adam.nu.encoder, 0.999, adam.count)
    scaled = jax.tree.map(lambda part, square: part / jnp.sqrt(square + 1e-12), label_gradient, squares)
    return jax.vjp(gradient_under, weights)[1]((scaled,))[0]


def _reciprocal(label_gradient: Any, gradient: Any) -> Array:
    """Algorithm 1's c . (1 / a), clipped. It is one number, so it cannot tell the channels apart."""

    def inverse(values: Array) -> Array:
        return jnp.sign(values) / jnp.maximum(jnp.abs(values), 1 / _RECIPROCAL_LIMIT)

    return optax.tree.vdot(label_gradient, jax.tree.map(inverse, gradient))
