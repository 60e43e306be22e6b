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
from icucast.training.batches import Labelled, Windows
from icucast.training.loop import AdamW, Record, Round, TrainState
from icucast.training.rounds import OnForecasts, OnLabels

Weights = Float[Array, " channel"]
PROBE = 256  # the most stays behind each of the two gradients that an estimator compares
_RECIPROCAL_LIMIT = 1e3


@stored("estimator")
class Estimator(Enum):
    ALIGNMENT = "alignment"
    EXACT = "exact"
    RECIPROCAL = "reciprocal"


class TrainingData(NamedTuple):
    """What a nested loop learns from."""

    windows: Windows
    fitting: Labelled
    validation: Labelled


class Pair(NamedTuple):
    """Two learners whose networks each hold an encoder of one shape."""

    forecaster: TrainState
    classifier: TrainState


class InnerLoops(Round):
    """Steps on the weighted forecasts, then steps on labels from the encoder that they left (equation 3)."""

    on_forecasts: OnForecasts
    on_labels: OnLabels
    keeps: bool = eqx.field(static=True)  # whether what the labels did to the encoder carries over

    @property
    def steps(self) -> int:
        return self.on_forecasts.steps

    def weighted(self, weights: Any) -> "InnerLoops":
        return eqx.tree_at(lambda loops: loops.on_forecasts.weights, self, weights)

    def __call__(self, pair: Pair, material: TrainingData, key: PRNGKeyArray) -> tuple[Pair, Record]:
        pair, record = self.unrolled(pair, material, key)
        return self.carried(pair), record

    def unrolled(self, pair: Pair, material: TrainingData, key: PRNGKeyArray) -> tuple[Pair, Record]:
        """The forecaster after the first loop, and the classifier after the second."""
        forecast_key, label_key = jax.random.split(key)
        forecaster, forecast = self.on_forecasts(pair.forecaster, material.windows, forecast_key)
        classifier = with_encoder(pair.classifier, forecaster)
        classifier, labels = self.on_labels(classifier, (material.fitting, material.validation), label_key)
        # Under the name "validation" it would choose a checkpoint, which plain pretraining cannot do.
        held_out = {"outcome loss": labels.pop("validation")}
        return Pair(forecaster, classifier), labels | forecast | held_out

    def carried(self, pair: Pair) -> Pair:
        return pair._replace(forecaster=with_encoder(*pair)) if self.keeps else pair


class NestedLoop(Round):
    """The inner loops, then one step on the weights' logits. Its state is a `Pair` and their learner."""

    inner: InnerLoops
    optimiser: AdamW
    estimator: Estimator = eqx.field(static=True)

    @property
    def steps(self) -> int:
        return self.inner.steps

    def __call__(
        self, state: tuple[Pair, TrainState], material: TrainingData, key: PRNGKeyArray
    ) -> tuple[tuple[Pair, TrainState], Record]:
        pair, logits = state
        slope, (pair, record) = self.hypergradient(logits.network, pair, material, key)
        logits, _ = self.optimiser.descend(lambda logits, _: slope @ logits, logits, key, 1)
        return (self.inner.carried(pair), logits), record | {"weights": jax.nn.softmax(logits.network)}

    def response(
        self, logits: Weights, pair: Pair, material: TrainingData, key: PRNGKeyArray
    ) -> tuple[Array, tuple[Pair, Record]]:
        """The loss on held-out labels after the inner loops: the objective of equation 2."""
        inner_key, label_key, _ = jax.random.split(key, 3)
        pair, record = self.inner.weighted(jax.nn.softmax(logits)).unrolled(pair, material, inner_key)
        return _held_out_loss(pair.classifier.network, material.validation, label_key), (pair, record)

    def hypergradient(
        self, logits: Weights, pair: Pair, material: TrainingData, key: PRNGKeyArray
    ) -> tuple[Weights, tuple[Pair, Record]]:
        """The slope of `response` in the logits, by this loop's estimator."""
        if self.estimator is Estimator.EXACT:
            return jax.grad(self.response, has_aux=True)(logits, pair, material, key)
        _, (pair, record) = self.response(logits, pair, material, key)
        _, label_key, window_key = jax.random.split(key, 3)
        wanted = eqx.filter_grad(_held_out_loss)(pair.classifier.network, material.validation, label_key)

        forecaster, batch = pair.forecaster.network, material.windows.draw(window_key, PROBE)
        losses, gradient_under = eqx.filter_vjp(
            lambda encoder: eqx.tree_at(_encoder, forecaster, encoder).losses(*batch, None),
            forecaster.encoder,
        )
        weights, to_logits = jax.vjp(jax.nn.softmax, logits)
        if self.estimator is Estimator.ALIGNMENT:
            reach = self.inner.on_forecasts.optimiser.rate * self.steps
            slope = -reach * _alignment(wanted.encoder, pair.forecaster, gradient_under, weights)
        else:
            slope = _reciprocal(wanted.encoder, gradient_under(weights)[0]) * losses
        return to_logits(slope)[0], (pair, record)


def with_encoder(learner: TrainState, source: TrainState) -> TrainState:
    return learner._replace(network=eqx.tree_at(_encoder, learner.network, source.network.encoder))


def _encoder(network: Any) -> Any:
    return network.encoder


def _held_out_loss(classifier: Classifier, labels: Labelled, key: PRNGKeyArray) -> Array:
    """Without dropout, on all the labels or a large batch of them."""
    if sum(len(bucket.length) for bucket in labels.buckets) <= PROBE:
        return labels.assess(classifier)[0]
    steady: Any = lambda inputs, length, _: classifier(inputs, length, None)  # noqa: E731
    return labels.batch_losses(steady, key, PROBE).sum()


def _alignment(wanted: Any, forecaster: TrainState, gradient_under: Callable, weights: Weights) -> Weights:
    """For each channel, the product of its loss's gradient with `wanted`, as Adam would scale the two.

    The gradient is linear in the weights, so transposing it gives every channel's product in one pass, with
    no forward mode.
    """
    adam = forecaster.moments[1]
    squares = optax.tree.bias_correction(adam.nu.encoder, 0.999, adam.count)
    scaled = jax.tree.map(lambda want, square: want / jnp.sqrt(square + 1e-12), wanted, squares)
    return jax.vjp(gradient_under, weights)[1]((scaled,))[0]


def _reciprocal(wanted: Any, gradient: Any) -> Array:
    """Algorithm 1's c . (1 / a), clipped. It is one number, so it cannot tell the channels apart."""

    def inverse(values: Array) -> Array:
        return jnp.sign(values) / jnp.maximum(jnp.abs(values), 1 / _RECIPROCAL_LIMIT)

    return optax.tree.vdot(wanted, jax.tree.map(inverse, gradient))
