"""The estimators against finite differences and plain loops, in float64."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from sklearn.metrics import log_loss, roc_auc_score

from icucast.networks.forecaster import DenseForecaster
from icucast.networks.heads import Classifier
from icucast.networks.sequence import HORIZON, SequenceForecaster
from icucast.training.batches import Bucket, Labelled, TrainingData, Windows, mean_auroc
from icucast.training.hypergradients import PROBE_STAYS, Estimator, InnerLoops, InnerState, NestedLoop
from icucast.training.loop import AdamW, TrainState
from icucast.training.steps import ForecastStep, LabelStep

STAYS, HOURS, CHANNELS, INPUTS = 64, 5, 3, 10
LOGITS = np.array([0.3, -0.2, 0.1])


def some_inputs(random, hours=HOURS):
    inputs = random.normal(size=(STAYS, hours, INPUTS))
    inputs[..., CHANNELS : 2 * CHANNELS] = random.random((STAYS, hours, CHANNELS)) < 0.7
    return inputs


def some_labels(random):
    inputs, weight = some_inputs(random), np.zeros((STAYS, HOURS, 1))
    weight[:, -1] = 1 / STAYS
    bucket = Bucket(inputs, np.full(STAYS, HOURS), 1.0 * (inputs[..., :1] > 0), weight, np.int32(STAYS))
    return Labelled((bucket,), np.array([0]))


@pytest.fixture(scope="module")
def toy():
    """A loop, and the arguments of its hypergradient."""

    @eqx.filter_jit
    def untrained(key):
        forecaster = DenseForecaster(INPUTS, CHANNELS, 3, 0.2, key)
        return InnerState(TrainState.of(forecaster), TrainState.of(Classifier(forecaster.encoder, 1, 0.1, key)))

    with jax.enable_x64():
        random, key = np.random.default_rng(0), jax.random.key(0)
        windows = Windows(some_inputs(random), np.full(STAYS, HOURS), np.int32(STAYS))
        data = jax.device_put(TrainingData(windows, some_labels(random), some_labels(random)))
        inner = InnerLoops(ForecastStep(AdamW(0.02), LOGITS, 6, 16), LabelStep(AdamW(0.05), 3, 16), False)
        yield NestedLoop(inner, AdamW(0.1), Estimator.EXACT), (untrained(key), data, key)


def test_exact_agrees_with_finite_differences(toy):
    loop, arguments = toy
    slope, _ = eqx.filter_jit(NestedLoop.hypergradient)(loop, LOGITS, *arguments)

    def loss(logits):
        return float(eqx.filter_jit(NestedLoop.outer_loss)(loop, logits, *arguments)[0])

    expected = [(loss(LOGITS + nudge) - loss(LOGITS - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(CHANNELS)]
    assert slope.dtype == np.float64
    np.testing.assert_allclose(slope, expected, rtol=1e-4)


@eqx.filter_jit
def cheap_estimates(loop, pair, data, key):
    """Alignment and reciprocal, then what they are made of, with each channel's gradient taken on its own."""
    arguments = (LOGITS, pair, data, key)
    alignment, (pair, _) = replace(loop, estimator=Estimator.ALIGNMENT).hypergradient(*arguments)
    reciprocal, _ = replace(loop, estimator=Estimator.RECIPROCAL).hypergradient(*arguments)
    batch, forecaster = data.windows.draw(jax.random.split(key, 3)[2], PROBE_STAYS), pair.forecaster.network
    gradients = jax.jacrev(lambda network: network.losses(*batch, None))(forecaster).encoder
    wanted = jax.grad(lambda network: data.validation.evaluate(network)[0])(pair.classifier.network)
    flat = [ravel_pytree(one.encoder)[0] for one in (wanted, pair.forecaster.moments[1].nu)]
    rows = jax.vmap(lambda one: ravel_pytree(one)[0])(gradients)
    return alignment, reciprocal, rows, *flat, forecaster.losses(*batch, None)


def test_alignment_points_as_exact_does_when_steps_are_small(toy):
    """It is a first-order estimate, so with the toy's own large steps the two often part."""
    loop, (pair, data, key) = toy
    loop = eqx.tree_at(
        lambda it: (it.inner.forecast_step.optimiser, it.inner.label_step.optimiser), loop, (AdamW(1e-3),) * 2
    )
    cosines = []
    for turn in jax.random.split(key, 20):
        rough = cheap_estimates(loop, pair, data, turn)[0]
        exact, (pair, _) = eqx.filter_jit(NestedLoop.hypergradient)(loop, LOGITS, pair, data, turn)
        cosines.append(np.dot(rough, exact) / np.linalg.norm(rough) / np.linalg.norm(exact))
    assert np.mean(cosines) > 0.5


def test_the_cheap_estimators_follow_their_formulas(toy):
    alignment, reciprocal, gradients, wanted, squares, losses = jax.device_get(cheap_estimates(toy[0], *toy[1]))
    weights = np.exp(LOGITS) / np.exp(LOGITS).sum()
    to_logits = np.diag(weights) - np.outer(weights, weights)
    scaled = wanted / np.sqrt(squares / (1 - 0.999**6) + 1e-12)
    np.testing.assert_allclose(alignment, to_logits @ (-0.02 * 6 * gradients @ scaled), rtol=1e-5)
    inverse = np.clip(1 / (weights @ gradients), -1e3, 1e3)
    np.testing.assert_allclose(reciprocal, to_logits @ (wanted @ inverse * losses), rtol=1e-5)


def test_the_sequence_loss_counts_only_values_measured_after_the_cut():
    inputs = some_inputs(np.random.default_rng(1), 14)[:4].swapaxes(0, 1).astype(np.float32)
    length, cuts = np.array([14, 1, 9, 14]), [1, 0, 5, 11]  # with no key, the cuts are spread evenly

    @jax.jit
    def losses_and_forecasts(key):
        network = SequenceForecaster(INPUTS, CHANNELS, 3, 0.0, key)
        alone = [
            network.encoder.run(inputs[:, stay] * (np.arange(14) <= cut)[:, None]) for stay, cut in enumerate(cuts)
        ]
        carry = [jnp.stack([run[part][cut] for run, cut in zip(alone, cuts, strict=True)]) for part in (0, 1)]
        decoded = network.decoder.run(jnp.eye(HORIZON, dtype=carry[0].dtype)[:, None].repeat(4, 1), tuple(carry))
        return network.losses(jnp.asarray(inputs), jnp.asarray(length), None), network.readout(decoded[0])

    losses, forecasts = jax.device_get(losses_and_forecasts(jax.random.key(0)))
    expected = np.zeros(CHANNELS)
    for stay, cut in enumerate(cuts):
        for ahead, row in enumerate(inputs[cut + 1 : length[stay], stay][:HORIZON]):
            expected += row[CHANNELS : 2 * CHANNELS] * (forecasts[ahead, stay] - row[:CHANNELS]) ** 2
    np.testing.assert_allclose(losses, expected / (4 * HORIZON), rtol=1e-4)


def test_the_auroc_of_curves_matches_scikit_learn():
    random = np.random.default_rng(0)
    labels = np.column_stack([random.random(500) < 0.2, random.normal(size=500), np.zeros(500)])
    scores = (labels + random.normal(size=labels.shape)).round(1)
    weight = random.random(labels.shape) * (random.random(labels.shape) < 0.8)
    found = jax.jit(mean_auroc)(scores, labels, weight, np.array([True, False, True]))
    assert found == pytest.approx(roc_auc_score(labels[:, 0], scores[:, 0], sample_weight=weight[:, 0]), 1e-5)


def test_each_outcome_has_the_loss_of_its_kind_and_all_mixes_share_a_program():
    scores = np.random.default_rng(0).normal(size=(64, 1, 2)).astype(np.float32)
    labels = (scores[::-1] > 0).astype(np.float32)
    bucket = Bucket(scores, np.ones(64, np.int32), labels, np.full(labels.shape, 1 / 64, np.float32), np.int32(64))
    total = jax.jit(lambda data: data.evaluate(lambda inputs, length, key: inputs)[0])
    for binary, kinds in enumerate(([0, 1], [1, 0])):
        cross_entropy = log_loss(labels[:, 0, binary], 1 / (1 + np.exp(-scores[:, 0, binary])))
        squared_error = np.mean((scores - labels)[..., 1 - binary] ** 2) / 2
        assert total(Labelled((bucket,), np.array(kinds))) == pytest.approx(cross_entropy + squared_error, 1e-5)
    assert total._cache_size() == 1
