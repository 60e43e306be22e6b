"""The transfer layer and the baselines' parts against their formulas, in plain loops."""

from itertools import product

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from icucast.networks import transfer
from icucast.networks.contexts import Retain
from icucast.networks.layers import Linear
from icucast.networks.multitask import AsymmetricWeighting, KendallWeighting
from icucast.networks.noise import Noise, NoiseLevels
from icucast.networks.transfer import HIDDEN, STATES, Nodes, Reach, Transfer
from icucast.networks.transfer_forms import UNITS, PreprintTransfer, PublishedTransfer
from icucast.networks.transfer_network import PASSES
from icucast.recipes.registry import configured

OUTCOMES, STAYS, HOURS, WIDTH = 3, 4, 5, 4
LENGTH = np.array([5, 3, 1, 4], np.int32)
FEATURES = np.random.default_rng(0).standard_normal((OUTCOMES, STAYS, HOURS, WIDTH), np.float32)
NODES = Nodes(FEATURES, np.random.default_rng(3).exponential(size=FEATURES.shape).astype(np.float32))
FORMS = ("preprint", "published")
NOISE = Noise(NoiseLevels(0.3, 0.1, True), np.arange(STAYS, dtype=np.uint32), np.asarray(7, np.uint32))
called = eqx.filter_jit(lambda function, *arguments: function(*arguments))


def random_like(build, *arguments):
    """Every weight drawn at random, biases included, with nothing compiled."""
    random = np.random.default_rng(1)
    shapes = eqx.filter_eval_shape(build, *arguments)
    return jax.tree.map(lambda leaf: random.normal(0, 0.6, leaf.shape).astype(leaf.dtype), shapes)


def layer_with(form, other_outcomes=True, earlier_hours=True, later_hours=False, paper=True):
    reach = Reach(*map(np.asarray, (other_outcomes, earlier_hours, later_hours, not paper)))
    if form == "published":
        layer = random_like(PublishedTransfer, OUTCOMES, WIDTH, reach, jax.random.key(0))
    else:
        layer = random_like(PreprintTransfer, OUTCOMES, WIDTH, reach, not paper, jax.random.key(0))
    return eqx.tree_at(lambda layer: layer.reach, layer, reach)


def affine(part, index, values):
    return values @ part.layers.weight[index] + part.layers.bias[index]


def leaky(values):
    return np.where(values > 0, values, 0.2 * values)


def preprint_sum(layer, stay, in_reach):
    """Section 3.3, with equations 8 to 12."""
    normal = np.asarray(called(Transfer.links, layer, np.arange(HOURS), np.arange(HOURS), NOISE).normal)

    def through(part, outcome, features):
        values = affine(part, outcome, features)
        if layer.tempered and part is not layer.value:
            return np.tanh(values) / WIDTH**0.25
        return leaky(values)

    f, hours = FEATURES[:, stay], range(LENGTH[stay])
    combined = np.zeros((OUTCOMES, len(hours), WIDTH))
    for d, t in product(range(OUTCOMES), hours):
        terms = []
        for j, i in product(range(OUTCOMES), hours):
            if in_reach(j, i, d, t):
                mean = through(layer.key, j, f[j, i]) @ through(layer.query, d, f[d, t])
                spread = np.logaddexp(0, mean * layer.spread[0] + layer.spread[1])
                alpha = expit(mean + spread * normal[d * HOURS + t, j * HOURS + i])
                terms.append(alpha * through(layer.value, j, f[j, i])[d * WIDTH : (d + 1) * WIDTH])
        combined[d, t] = f[d, t] + (np.mean if layer.reach.averaged else np.sum)(terms, axis=0)
    return combined


def published_sum(layer, stay, in_reach):
    """F reads the two features and the two variances side by side, with a network for each pair of outcomes."""

    def alpha(j, i, d, t):
        of_target, of_source = (slice(other * UNITS, (other + 1) * UNITS) for other in (j, d))
        weight = np.vstack([layer.query.layers.weight[d, :, of_target], layer.key.layers.weight[j, :, of_source]])
        bias = layer.query.layers.bias[d, of_target] + layer.key.layers.bias[j, of_source]
        first = np.maximum(np.concatenate([f[d, t], variance[d, t], f[j, i], variance[j, i]]) @ weight + bias, 0)
        second = np.maximum(affine(layer.hidden, d * OUTCOMES + j, first), 0)
        return np.logaddexp(0, affine(layer.output, d * OUTCOMES + j, second))

    def direction(j, i):
        value = leaky(affine(layer.value, j, f[j, i]))
        return value / np.linalg.norm(value)

    f, variance, hours = NODES.features[:, stay], NODES.variance[:, stay], range(LENGTH[stay])
    total = np.mean if layer.reach.averaged else np.sum
    combined = np.zeros((OUTCOMES, len(hours), WIDTH))
    for d, t in product(range(OUTCOMES), hours):
        arrived = []
        for j in range(OUTCOMES):
            if terms := [alpha(j, i, d, t) * direction(j, i) for i in hours if in_reach(j, i, d, t)]:
                arrived.append(leaky(affine(layer.arrival, d, total(terms, axis=0))))
        combined[d, t] = f[d, t] + total(arrived, axis=0)
    return combined


@pytest.mark.parametrize(("form", "double_sum"), [("preprint", preprint_sum), ("published", published_sum)])
@pytest.mark.parametrize("paper", [True, False])
@pytest.mark.parametrize(
    ("switches", "in_reach"),
    [
        ({}, lambda j, i, d, t: i <= t),
        ({"other_outcomes": False}, lambda j, i, d, t: i <= t and j == d),
        ({"earlier_hours": False}, lambda j, i, d, t: i == t),
        ({"later_hours": True}, lambda j, i, d, t: True),
    ],
    ids=["full", "intratask", "samestep", "unconstrained"],
)
def test_the_layer_is_the_papers_double_sum(switches, in_reach, paper, form, double_sum):
    layer = layer_with(form, **switches, paper=paper)
    combined = np.asarray(called(layer, NODES, LENGTH, NOISE))
    for stay, hours in enumerate(LENGTH):
        np.testing.assert_allclose(combined[:, stay, :hours], double_sum(layer, stay, in_reach), atol=2e-5)


def first_outcome(parts, noise):
    layer, nodes = parts
    return (layer(nodes, LENGTH, noise)[0] ** 2).sum()


@eqx.filter_jit
def gradients(layer, noise):
    return eqx.filter_grad(first_outcome)((layer, jax.tree.map(jnp.asarray, NODES)), noise)


@pytest.mark.parametrize("form", FORMS)
def test_training_sends_no_gradient_to_another_outcome_or_to_a_variance(form):
    of_layer, of_nodes = jax.device_get(gradients(layer_with(form), NOISE._replace(training=True)))
    assert not of_nodes.features[1:].any() and not of_nodes.variance.any()
    assert of_nodes.features[0].all()
    assert of_layer.value.layers.weight[1].any() and of_layer.key.layers.weight[1].any()


@pytest.mark.parametrize("form", FORMS)
def test_otherwise_the_gradient_is_whole_also_in_groups_of_stays(form, monkeypatch):
    """Against a central difference of the layer in one piece."""
    layer = layer_with(form, paper=False)
    step = 3e-4 * np.random.default_rng(2).standard_normal((2, *FEATURES.shape), np.float32)
    ends = [np.float64(called(layer, Nodes(*NODES + sign * step), LENGTH, NOISE))[0] for sign in (1, -1)]
    for place in transfer.CELLS_AT_ONCE:
        monkeypatch.setitem(transfer.CELLS_AT_ONCE, place, 3 * layer.cells_per_link * (OUTCOMES * HOURS) ** 2)
    of_nodes = np.asarray(gradients(layer, NOISE)[1])
    assert of_nodes[0, 1:].any()
    assert of_nodes[1].any() == (form == "published")
    assert (of_nodes * step).sum() == pytest.approx((ends[0] ** 2 - ends[1] ** 2).sum() / 2, rel=0.01)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("later_hours", [False, True])
def test_only_the_unconstrained_layer_sees_later_hours(later_hours, form):
    layer, changed = layer_with(form, later_hours=later_hours), np.array(NODES)
    changed[:, :, :, 3:] += 1
    before, after = (np.asarray(called(layer, Nodes(*own), LENGTH, NOISE))[:, 0, :3] for own in (NODES, changed))
    assert (before != after).all() if later_hours else (before == after).all()


def network_of(name, **settings):
    """Its weights are random, and its switches are the method's."""
    method = configured(name, settings={"width": WIDTH, "layers": 1} | settings)
    network = random_like(method.network, WIDTH, OUTCOMES, jax.random.key(0))
    switches = method.noise_levels(method.aleatoric), method.sampled_noise, np.asarray(method.kl * 1e6, np.int32)
    return eqx.tree_at(lambda own: (own.noise_levels, own.seen_noise, own.kl), network, switches)


@pytest.mark.parametrize("name", ["tp-amtl", "tp-amtl-epistemic", "tp-amtl-aleatoric", "td-amtl"])
def test_the_weights_see_the_kinds_of_variance_that_a_variant_samples(name):
    network, states = network_of(name, form="published"), FEATURES[0].swapaxes(0, 1)
    method, units = configured(name), np.arange(OUTCOMES * WIDTH)
    means, spreads = np.zeros((2, PASSES, *FEATURES.shape))
    for number, outcome in product(range(PASSES), range(OUTCOMES)):
        noise = Noise(NoiseLevels(0.3 * method.epistemic, 0, False), np.uint32([number]))
        first = (FEATURES[0] * called(noise.mask, STATES, units)[0, :WIDTH]) @ network.entry.weight + network.entry.bias
        hidden = np.split(leaky(first) * called(noise.mask, HIDDEN, units), OUTCOMES, axis=-1)[outcome]
        means[number, outcome] = leaky(affine(network.mean, outcome, hidden))
        spreads[number, outcome] = np.logaddexp(0, affine(network.spread, outcome, hidden))
    expected = means.var(axis=0, ddof=1) + method.aleatoric * (spreads**2).mean(axis=0)
    np.testing.assert_allclose(called(type(network).variance, network, states), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["tp-amtl", "td-amtl"])
def test_the_penalty_is_the_divergence_from_the_standard_gaussian_and_only_where_one_is_drawn(name):
    """Every feature of an outcome is given one Gaussian, whose divergence is integrated numerically."""
    network, means, spreads = network_of(name, form="published", kl=0.5), [0.0, 0.4, 1.5], [1.0, 0.2, 2.0]
    for part, values in ((network.mean, means), (network.spread, np.log(np.expm1(spreads)))):
        part.layers.weight[:] = 0
        part.layers.bias[:] = np.array(values)[:, None]
    _, penalty = called(type(network).penalised, network, FEATURES[0].swapaxes(0, 1), LENGTH, jax.random.key(0))
    grid = np.linspace(-20, 20, 4001)
    divergence = stats.entropy(stats.norm(means, spreads).pdf(grid[:, None]), stats.norm.pdf(grid[:, None]))
    expected = np.broadcast_to(0.5 * divergence * (name == "tp-amtl"), (HOURS, STAYS, OUTCOMES))
    np.testing.assert_allclose(penalty, expected, atol=1e-4)


def test_noise_has_the_laws_that_it_claims():
    noise = NOISE._replace(mask_seed=np.arange(200, dtype=np.uint32))

    def draws(noise):
        unit = np.arange(200)
        return noise.normal(1, unit[:, None], unit), noise.normal(2, unit[:, None], unit), noise.mask(1, unit)

    normal, other, mask = jax.device_get(called(draws, noise))
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert (mask == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert mask.mean() == pytest.approx(1, abs=0.015)
    for first, second in (
        (normal, other),
        (normal[1:], normal[:-1]),
        (normal[:, 1:], normal[:, :-1]),
        (mask[1:], mask[:-1]),
        (mask[:, 1:], mask[:, :-1]),
    ):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


def test_retain_runs_backward_from_each_stays_own_last_hour():
    retain, embedded = random_like(Retain, WIDTH, jax.random.key(0)), FEATURES[0].swapaxes(0, 1)

    def states(number, backward):
        state = cell = np.zeros(WIDTH)
        entry, recurrent = retain.encoders.entry, retain.encoders.recurrent
        for hour in backward:
            gates = hour @ entry.weight[number] + entry.bias[number] + state @ recurrent[number]
            let_in, keep, candidate, let_out = np.split(gates, 4)
            cell = expit(keep) * cell + expit(let_in) * np.tanh(candidate)
            state = expit(let_out) * np.tanh(cell)
            yield state

    contexts = np.asarray(called(retain, embedded, LENGTH, Noise()))[0]
    for stay, hours in enumerate(LENGTH):
        backward = embedded[:hours, stay][::-1]
        alpha = softmax(list(states(0, backward)) @ retain.of_hours.weight + retain.of_hours.bias)
        beta = np.tanh(list(states(1, backward)) @ retain.of_features.weight + retain.of_features.bias)
        np.testing.assert_allclose(contexts[stay], (alpha * beta * backward).sum(axis=0), atol=1e-5)


def test_the_weighings_follow_their_formulas():
    losses, head = np.float32([0.3, 0.7, 1.1]), random_like(Linear, WIDTH, 3, jax.random.key(0))
    kendall, amtl = random_like(KendallWeighting, 3), random_like(AsymmetricWeighting, 3, 0.4, 0.2)
    sigma = np.exp(kendall.log_variance / 2)
    assert called(kendall, losses, head) == pytest.approx((losses / sigma**2 + np.log(sigma)).sum(), rel=1e-5)

    lent, heads, expected = np.logaddexp(0, amtl.links), head.weight.T, 0
    for t in range(3):
        others = [s for s in range(3) if s != t]
        expected += (1 + 0.4 * sum(lent[t, s] for s in others)) * losses[t]
        expected += 0.2 * ((heads[t] - sum(lent[s, t] * heads[s] for s in others)) ** 2).sum()
    assert called(amtl, losses, head) == pytest.approx(expected, rel=1e-5)
