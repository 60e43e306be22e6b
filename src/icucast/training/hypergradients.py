"""AutoSelect's nested loop, and three estimates of how its weights move the outcome's loss."""

from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import Classifier, OutcomeNetwork, Scores
from icucast.stored import stored
from icucast.training.batches import Labelled, TrainingData, Windows
from icucast.training.loop import Record, TrainState, TrainStep
from icucast.training.relevance import relevance
from icucast.training.steps import ForecastStep, LabelStep

Weights = Float[Array, " channel"]
PROBE_STAYS = 256  # the most stays behind the held-out loss, and behind the forecast losses of Algorithm 1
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


Estimate = tuple[Weights, tuple[InnerState, Record]]  # a slope in the weights, and what the inner loops left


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
        return self.after_forecasts(inner._replace(forecaster=forecaster), forecast, data, label_key)

    def after_forecasts(
        self, inner: InnerState, forecast: Record, data: TrainingData, key: PRNGKeyArray
    ) -> tuple[InnerState, Record]:
        """The second loop, given the first one's forecaster and record."""
        classifier = _with_encoder(inner.classifier, inner.forecaster)
        classifier, labels = self.label_step(classifier, (data.fitting, data.validation), key)
        # Under the name "validation" it would choose a checkpoint, which plain pretraining cannot do.
        held_out = {"outcome loss": labels.pop("validation")}
        return inner._replace(classifier=classifier), labels | forecast | held_out

    def carried_over(self, inner: InnerState) -> InnerState:
        if not self.keep_label_steps:
            return inner
        return inner._replace(forecaster=_with_encoder(inner.forecaster, inner.classifier))


class NestedLoop(TrainStep):
    """The inner loops, then one step on the weights. Its state is the `InnerState` and the weights' logits."""

    inner: InnerLoops
    rate: ArrayLike = eqx.field(converter=jnp.asarray)  # the root mean square of a step on the logits
    estimator: Estimator = eqx.field(static=True)

    @property
    def updates(self) -> int:
        return self.inner.updates

    def __call__(
        self, state: tuple[InnerState, Weights], data: TrainingData, key: PRNGKeyArray
    ) -> tuple[tuple[InnerState, Weights], Record]:
        inner, logits = state
        slope, (inner, record) = self.hypergradient(jax.nn.softmax(logits), inner, data, key)
        # Exponentiated gradient, with one scale for all channels. Adam scales each by its own history, so a
        # channel with a faint chance correlation would rise as fast as one that decides the outcome.
        logits = logits - self.rate * (slope - slope.mean()) / jnp.maximum(slope.std(), 1e-20)
        return (self.inner.carried_over(inner), logits), record | {"weights": jax.nn.softmax(logits)}

    def hypergradient(self, weights: Weights, inner: InnerState, data: TrainingData, key: PRNGKeyArray) -> Estimate:
        """Run the inner loops, and estimate the slope of the outcome's loss in the weights."""
        match self.estimator:
            case Estimator.EXACT:
                return jax.grad(self.outer_loss, has_aux=True)(weights, inner, data, key)
            case Estimator.ALIGNMENT:
                return self._alignment(weights, inner, data, key)
            case Estimator.RECIPROCAL:
                return self._reciprocal(weights, inner, data, key)

    def outer_loss(
        self, weights: Weights, inner: InnerState, data: TrainingData, key: PRNGKeyArray
    ) -> tuple[Array, tuple[InnerState, Record]]:
        """The loss on held-out labels after the inner loops: the objective of equation 2."""
        inner_key, label_key, _ = jax.random.split(key, 3)
        inner, record = self.inner.weighted(weights).unrolled(inner, data, inner_key)
        return _held_out_loss(inner.classifier.network, data.validation, label_key), (inner, record)

    def _alignment(self, weights: Weights, inner: InnerState, data: TrainingData, key: PRNGKeyArray) -> Estimate:
        """How far each channel's gradient lowers the states' `relevance`, to first order, over the forecast steps.

        Equation 2's held-out loss rests on a head a few steps old and on a fifth of the labels, so its slope is
        noisy even where it is exact. `relevance` needs no head, and every label serves it.
        """
        inner_key, relevance_key, _ = jax.random.split(key, 3)
        forecast_key, label_key = jax.random.split(inner_key)
        classifier = _with_encoder(inner.classifier, inner.forecaster).network
        wanted = eqx.filter_grad(relevance)(classifier, (data.fitting, data.validation), relevance_key).encoder
        step = self.inner.weighted(weights).forecast_step
        forecaster, forecast, slope = _aligned_steps(step, inner.forecaster, data.windows, wanted, forecast_key)
        return slope, self.inner.after_forecasts(inner._replace(forecaster=forecaster), forecast, data, label_key)

    def _reciprocal(self, weights: Weights, inner: InnerState, data: TrainingData, key: PRNGKeyArray) -> Estimate:
        """Algorithm 1's c . (1 / a) . b, clipped. It is one number times the losses, whatever the outcome."""
        _, (inner, record) = self.outer_loss(weights, inner, data, key)
        _, label_key, window_key = jax.random.split(key, 3)
        label_gradient = eqx.filter_grad(_held_out_loss)(inner.classifier.network, data.validation, label_key)
        batch = data.windows.draw(window_key, PROBE_STAYS)
        losses, gradient_under = eqx.filter_vjp(lambda network: network.losses(*batch, None), inner.forecaster.network)
        inverse = jax.tree.map(
            lambda part: jnp.sign(part) / jnp.maximum(jnp.abs(part), 1 / _RECIPROCAL_LIMIT),
            gradient_under(weights)[0].encoder,
        )
        return optax.tree.vdot(label_gradient.encoder, inverse) * losses, (inner, record)


def _aligned_steps(
    step: ForecastStep, state: TrainState, windows: Windows, wanted: Any, key: PRNGKeyArray
) -> tuple[TrainState, Record, Weights]:
    """Do what `step` does, and average each channel's gradient times `wanted`, as Adam scales the two.

    The products come from the updates' own batches and hidden channels. There the encoder's jitter about its optimum
    cancels from one update to the next, whereas it swamps a product that is taken once, on however large a batch.
    """
    arrays, fixed = eqx.partition(state, eqx.is_array)

    def update(arrays: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        state = eqx.combine(arrays, fixed)
        draw_key, noise_key = jax.random.split(key)
        batch = windows.draw(draw_key, step.batch)
        losses, gradient_under = eqx.filter_vjp(lambda network: network.losses(*batch, noise_key), state.network)

        def of_encoder(weights: Weights) -> tuple[Any, Any]:
            (gradient,) = gradient_under(weights)
            return gradient.encoder, gradient

        # The gradient is linear in the weights, so its transpose gives every channel's product in one pass.
        # Only the encoder's part is transposed: given zeros for the rest, the compiled loop has returned garbage.
        _, products_with, gradient = jax.vjp(of_encoder, step.weights, has_aux=True)
        state, _ = step.optimiser.descend(partial(_with_gradient, gradient), state, key, 1)

        scaled = jax.tree.map(jnp.divide, wanted, state.gradient_scales().encoder)
        (products,) = products_with(scaled)
        return eqx.filter(state, eqx.is_array), (step.weights @ losses, products)

    arrays, (losses, products) = jax.lax.scan(update, arrays, jax.random.split(key, step.updates))
    return eqx.combine(arrays, fixed), {"loss": losses.mean()}, products.mean(axis=0)


def _with_gradient(gradient: Any, network: Any, _: PRNGKeyArray) -> Array:
    """A loss whose gradient is the one given."""
    return optax.tree.vdot(gradient, eqx.filter(network, eqx.is_inexact_array))


def _with_encoder(state: TrainState, source: TrainState) -> TrainState:
    return state._replace(network=eqx.tree_at(_encoder, state.network, source.network.encoder))


def _encoder(network: Any) -> Any:
    return network.encoder


def _held_out_loss(classifier: Classifier, labels: Labelled, key: PRNGKeyArray) -> Array:
    """Without dropout, on all the labels or a large batch of them."""
    if sum(len(bucket.length) for bucket in labels.buckets) <= PROBE_STAYS:
        return labels.evaluate(classifier)[0]
    return labels.batch_losses(_WithoutDropout(classifier), key, PROBE_STAYS).sum()


class _WithoutDropout(OutcomeNetwork):
    classifier: Classifier

    def __call__(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Scores:
        return self.classifier(inputs, length, None)
