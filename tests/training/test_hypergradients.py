"""The estimators against finite differences and plain loops, in float64."""

from dataclasses import replace
from functools import partial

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
from icucast.training.hypergradients import (
    PROBE_STAYS,
    Estimator,
    InnerLoops,
    InnerState,
    NestedLoop,
    _aligned_steps,
    _held_out_loss,
)
from icucast.training.loop import AdamW, TrainState, init_state
from icucast.training.relevance import VARIANCE_FLOOR, relevance
from icucast.training.steps import ForecastStep, LabelStep

STAYS, HOURS, CHANNELS, INPUTS = 64, 5, 3, 10
WEIGHTS = np.array([0.5, 0.2, 0.3])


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
        inner = InnerLoops(ForecastStep(AdamW(0.02), WEIGHTS, 6, 16), LabelStep(AdamW(0.05), 3, 16), False)
        yield NestedLoop(inner, 0.1, Estimator.EXACT), (untrained(key), data, key)


def test_exact_agrees_with_finite_differences(toy):
    loop, arguments = toy
    slope, _ = eqx.filter_jit(NestedLoop.hypergradient)(loop, WEIGHTS, *arguments)

    def loss(weights):
        return float(eqx.filter_jit(NestedLoop.outer_loss)(loop, weights, *arguments)[0])

    expected = [(loss(WEIGHTS + nudge) - loss(WEIGHTS - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(CHANNELS)]
    assert slope.dtype == np.float64
    np.testing.assert_allclose(slope, expected, rtol=1e-4)


def test_alignment_is_the_slope_of_relevance_when_steps_are_small(toy):
    """Finite differences through the plain forecast steps. Adam has a long history, so its scales stand still."""
    loop, (inner, data, key) = toy
    loop = eqx.tree_at(lambda it: it.inner.forecast_step.optimiser, loop, AdamW(1e-6))
    clipping, adam = inner.forecaster.moments
    scales = jax.tree.map(lambda part: np.random.default_rng(0).uniform(1, 100, part.shape), adam.nu)
    adam = adam._replace(count=adam.count + 10_000, nu=scales)
    inner = inner._replace(forecaster=inner.forecaster._replace(moments=(clipping, adam)))
    # Momentum spreads an update over those that follow, so over 200 of them nearly all is felt.
    loop = replace(loop, inner=replace(loop.inner, forecast_step=replace(loop.inner.forecast_step, updates=200)))
    estimate = eqx.filter_jit(NestedLoop.hypergradient)
    slope, (after, _) = estimate(replace(loop, estimator=Estimator.ALIGNMENT), WEIGHTS, inner, data, key)

    @eqx.filter_jit
    def plain_steps(weights):
        forecast_key = jax.random.split(jax.random.split(key, 3)[0])[0]
        state, _ = loop.inner.weighted(weights).forecast_step(inner.forecaster, data.windows, forecast_key)
        classifier = eqx.tree_at(lambda it: it.encoder, inner.classifier.network, state.network.encoder)
        return relevance(classifier, (data.fitting, data.validation), key), ravel_pytree(state.network)[0]

    falls = [plain_steps(WEIGHTS - nudge)[0] - plain_steps(WEIGHTS + nudge)[0] for nudge in 1e-3 * np.eye(CHANNELS)]
    expected = np.array(falls) / 2e-3 / (200 * 1e-6)
    assert np.linalg.norm(slope - expected) < 0.1 * np.linalg.norm(expected)
    np.testing.assert_allclose(ravel_pytree(after.forecaster.network)[0], plain_steps(WEIGHTS)[1], atol=1e-12)


def test_reciprocal_is_algorithm_1(toy):
    @eqx.filter_jit
    def estimate_and_parts(loop, inner, data, key):
        slope, (inner, _) = loop.hypergradient(WEIGHTS, inner, data, key)
        batch, forecaster = data.windows.draw(jax.random.split(key, 3)[2], PROBE_STAYS), inner.forecaster.network
        forecasts = jax.grad(lambda network: WEIGHTS @ network.losses(*batch, None))(forecaster)
        labels = jax.grad(lambda network: data.validation.evaluate(network)[0])(inner.classifier.network)
        return slope, *(ravel_pytree(one.encoder)[0] for one in (forecasts, labels)), forecaster.losses(*batch, None)

    slope, a, c, b = jax.device_get(estimate_and_parts(replace(toy[0], estimator=Estimator.RECIPROCAL), *toy[1]))
    np.testing.assert_allclose(slope, c @ np.clip(1 / a, -1e3, 1e3) * b, rtol=1e-5)


def test_many_held_out_labels_are_sampled_without_dropout(toy):
    """The stays are all alike, so any sample has the loss of the first."""
    _, (inner, _, key) = toy
    classifier, stays = inner.classifier.network, 2 * PROBE_STAYS
    labels = one_hour_labels(np.ones((stays, INPUTS)), np.ones(stays), stays)
    score = eqx.filter_jit(classifier)(np.ones((1, 1, INPUTS)), np.ones(1), None).item()
    assert eqx.filter_jit(_held_out_loss)(classifier, labels, key) == pytest.approx(np.logaddexp(0, -score))


class InputsAsStates(eqx.Module):
    def pooled(self, inputs):
        return inputs


def one_hour_labels(states, labels, rows):
    """Padded to so many rows."""
    inputs, padded, weight = np.zeros((rows, 1, states.shape[1])), np.zeros((rows, 1, 1)), np.zeros((rows, 1, 1))
    inputs[: len(labels), 0], padded[: len(labels), 0, 0], weight[: len(labels)] = states, labels, 1 / len(labels)
    return Labelled((Bucket(inputs, np.ones(rows, np.int32), padded, weight, np.int32(len(labels))),), np.array([0]))


def relevance_by_pairs(states, labels):
    """The mean over pairs of different stays."""
    products = (states - states.mean(axis=0)) * (labels - labels.mean())[:, None]
    pairs = np.einsum("iu,ij,ju->u", products, 1 - np.eye(len(labels)), products, optimize=True) / len(labels) ** 2
    variance = states.var(axis=0)
    return np.mean(pairs / (labels.var() * (variance + VARIANCE_FLOOR * variance.mean())))


def test_relevance_pools_the_parts_and_pairs_no_stay_with_itself():
    random = np.random.default_rng(0)
    labels = 1.0 * (random.random(50) < 0.3)
    states = random.normal(size=(50, 3)) + np.outer(labels, [1, 0, 0]) + 2
    parts = (one_hour_labels(states[:40], labels[:40], 64), one_hour_labels(states[40:], labels[40:], 64))
    found = jax.jit(relevance)(InputsAsStates(), parts, jax.random.key(0))
    assert found == pytest.approx(relevance_by_pairs(states, labels), rel=1e-3)


def test_a_sample_gives_the_relevance_of_all_the_stays_for_a_rare_outcome():
    """A uniform sample would hold only about 10 of the 30 events."""
    labels = 1.0 * (np.arange(3000) < 30)
    states = np.random.default_rng(0).normal(size=(3000, 2)) + labels[:, None]
    parts = jax.device_put((one_hour_labels(states, labels, 3072),))
    found = jax.jit(jax.vmap(partial(relevance, InputsAsStates(), parts)))(jax.random.split(jax.random.key(0), 5))
    np.testing.assert_allclose(found, relevance_by_pairs(states, labels), rtol=0.2)


def test_alignment_is_of_ordinary_size_for_the_papers_network():
    """At these sizes, and in 32 bits, one form of the compiled loop gave slopes of 1e26."""
    with jax.enable_x64(False):
        key, inputs = jax.random.key(0), np.random.default_rng(0).random((64, 48, 119), np.float32)
        state = init_state(SequenceForecaster, 119, 37, 70, 0.0, key)
        windows = Windows(inputs, np.full(64, 48, np.int32), np.int32(64))
        step = ForecastStep(AdamW(5e-3), np.full(37, 1 / 37, np.float32), 3, 32)
        slope = eqx.filter_jit(_aligned_steps)(step, state, windows, state.network.encoder, key)[2]
    assert 0 < np.abs(slope).max() < 1e8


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
