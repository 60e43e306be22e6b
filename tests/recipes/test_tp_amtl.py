"""What TP-AMTL promises beyond the contract of every method."""

import tracemalloc
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import polars as pl
import pytest
from wards import HOURS, quick, small_ward

import icucast
from icucast import InputError
from icucast.cohort.cohort import Examples, Outcome
from icucast.cohort.hourly import blocks
from icucast.evidence.transfer import mean_transfer, stay_transfer
from icucast.model import Model
from icucast.networks.noise import NoiseLevels
from icucast.recipes.registry import configured
from icucast.recipes.state_cache import StateCache
from icucast.recipes.tp_amtl.online import PAGE, online_samples
from icucast.recipes.tp_amtl.sampling import Sampler
from icucast.stats.metrics import auroc
from icucast.training.batches import apply_to_stays


def half():
    return small_ward().subset(small_ward().examples.stay % 2 == 0)


def fitted_with(method, cohort):
    return Model.fit("", method, cohort, method.pretraining.run(cohort, 0), 0)


@cache
def fitted(name="tp-amtl", **settings):
    return fitted_with(quick(name).changed(settings), half())


@pytest.fixture(params=[{}, {"form": "published"}], ids=["preprint", "published"])
def either_form(request):
    return fitted(**request.param)


def series(hours):
    width = fitted().pretrained.scaling.width
    return np.random.default_rng(0).standard_normal((hours, 1, width), np.float32)


def test_the_online_update_equals_the_full_pass_also_after_a_late_result(either_form):
    sampler, inputs, memory = either_form.predictor.sampler, series(PAGE + 5), StateCache()
    corrected = inputs.copy()
    corrected[PAGE - 2] += 1
    for own in (inputs, corrected):
        full = apply_to_stays(Sampler.scores, sampler, own, np.array([len(own)]))
        for hours in (PAGE + 1, PAGE + 2, PAGE + 5):
            np.testing.assert_allclose(online_samples(sampler, own[:hours], memory), full[:hours], atol=2e-5)


def test_a_live_stay_gets_the_same_predictions(either_form):
    [hourly] = blocks(half().subset(np.array([3])))
    model = either_form
    np.testing.assert_allclose(model.score_block(hourly, StateCache()), model.score_block(hourly), atol=1e-5)


def test_the_published_form_learns_and_is_stored_whole(tmp_path):
    model, others = fitted(form="published"), small_ward().subset(small_ward().examples.stay % 2 == 1)
    risks = model.score(others).prediction
    assert auroc(others.examples.labels[:, 0], risks[:, 0]) > 0.75
    model.save(tmp_path)
    np.testing.assert_array_equal(icucast.load(tmp_path).score(others).prediction, risks)


def test_the_penalty_holds_the_variances_near_1():
    free, held = (stay_transfer(fitted(kl=kl), half(), half().stays.id[0]).uncertainty["aleatoric"] for kl in (0, 1))
    assert 0.8 < held.min() < held.max() < 1.2
    assert free.min() < 0.8


def test_a_longer_live_stay_compiles_nothing_and_its_memory_is_linear(caplog):
    sampler, inputs, memory, held = fitted().predictor.sampler, series(3 * PAGE), StateCache(), []
    online_samples(sampler, inputs[:2], StateCache())
    tracemalloc.start()
    with jax.log_compiles():
        for pages in (1, 2, 3):
            online_samples(sampler, inputs[: pages * PAGE], memory)
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert not caplog.records
    assert held[2] - held[1] < 1.3 * (held[1] - held[0])


def test_the_unconstrained_variant_refuses_the_online_update():
    [hourly] = blocks(half().subset(np.array([3])))
    with pytest.raises(InputError, match="no online update"):
        fitted("tp-amtl-unconstrained").score_block(hourly, StateCache())


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("tp-amtl", {"epistemic", "aleatoric"}), ("tp-amtl-aleatoric", {"aleatoric"}), ("td-amtl", set())],
)
def test_a_variant_reports_the_variances_that_it_samples(name, kinds):
    scored, tables = fitted(name).score(half()), stay_transfer(fitted(name), half(), half().stays.id[0])
    for kind in ("epistemic", "aleatoric"):
        variance = getattr(scored, kind)
        assert variance.mean() > 0 if kind in kinds else np.isnan(variance).all()
        assert (tables.uncertainty[kind].min() > 0) == (kind in kinds)


def test_the_two_variances_are_told_apart():
    """A made-up network, whose masks add a variance of 4 and whose Gaussian draws add 1."""
    sampler, random = Sampler(None, NoiseLevels(0.3, 0, True), 20, 0), np.random.default_rng(0)
    mask, normal = (
        np.unique(seeds, return_inverse=True)[1].ravel() for seeds in (sampler.mask_seeds, sampler.normal_seeds)
    )
    found = sampler.summary(random.normal(0, 2, (4000, 20))[:, mask] + random.normal(0, 1, (4000, 20))[:, normal])
    assert found.epistemic.mean() == pytest.approx(4, rel=0.04)
    assert found.aleatoric.mean() == pytest.approx(1, rel=0.04)


def test_the_graphs_amounts_are_the_papers():
    """Section 4.3: sums of the weights, divided by the hours left or the hours so far."""
    hours = HOURS - 3
    cohort = half().subset(np.array([0]))
    cohort = replace(cohort, examples=replace(cohort.examples, time=np.array([float(hours)])))
    weights, uncertainty, sent, received = stay_transfer(fitted(), cohort, cohort.stays.id[0])
    assert len(weights) == 4 * hours * (hours + 1) // 2 and len(uncertainty) == 2 * hours
    assert (weights["source_hour"] <= weights["target_hour"]).all() and weights["weight"].max() <= 1
    for table, end, count in (
        (sent, "source_hour", lambda t: hours - t + 1),
        (received, "target_hour", lambda t: t),
    ):
        for row in table.iter_rows(named=True):
            links = weights.filter(source=row["source"], target=row["target"], **{end: row["hour"]})
            assert row["amount"] == pytest.approx(links["weight"].sum() / count(row["hour"]), rel=1e-5)
    expected = weights.group_by("source", "target", maintain_order=True).agg(pl.mean("weight"))
    np.testing.assert_allclose(mean_transfer(fitted(), cohort)["weight"], expected["weight"], rtol=1e-5)
    with pytest.raises(InputError, match="no stay 'absent'"):
        stay_transfer(fitted(), cohort, "absent")


def test_the_graph_runs_from_source_to_target():
    """Silencing the first outcome's half of the inner product, as a source, fixes the weights from it."""
    model = fitted("td-amtl")
    sampler = jax.tree.map(np.copy, model.predictor.sampler)
    layers = sampler.network.transfer.key.layers
    layers.weight[0] = layers.bias[0] = 0
    silenced = replace(model, predictor=replace(model.predictor, sampler=sampler))
    weights = stay_transfer(silenced, half(), half().stays.id[0]).weights
    assert ((weights["weight"] == 0.5) == (weights["source"] == "shock")).all()


def test_training_can_start_from_a_pretrained_encoder():
    method = quick("tp-amtl").changed({"pretraining.encoders": 1, "pretraining.width": 12, "rate": 1e-9})
    model = fitted_with(method, half())
    pretrained, started = model.pretrained.forecasters[0].encoder, model.predictor.sampler.network.encoder
    np.testing.assert_allclose(started.entry.weight, pretrained.entry.weight, atol=1e-6)


def test_a_single_task_baseline_learns_nothing_from_the_other_outcomes():
    together, alone = (fitted_with(quick("stl-lstm"), half().with_outcomes(own)) for own in ([0, 1], [1]))
    np.testing.assert_array_equal(together.score(half()).prediction[:, 1:], alone.score(half()).prediction)


def sized(outcomes, hours):
    examples = Examples.unlabelled(np.array([0]), np.array([float(hours)]), outcomes)
    return replace(half(), outcomes=tuple(Outcome(str(number)) for number in range(outcomes)), examples=examples)


@pytest.mark.parametrize(
    ("name", "taken", "refused", "settings", "message"),
    [
        ("tp-amtl", (16, 384), (17, 384), {}, "17 outcomes over 384 steps"),
        ("tp-amtl", (16, 336), (16, 385), {}, "16 outcomes over 385 steps"),
        ("tp-amtl", (4, 48), (16, 336), {"width": 64, "layers": 6, "batch": 256}, "too much memory"),
        ("tp-amtl", (4, 384), (4, 385), {"form": "published"}, "4 outcomes over 385 steps.*form=preprint"),
        ("mtl-transformer", (4, 768), (4, 769), {}, "square of a stay's steps"),
    ],
)
def test_requests_past_the_limits_are_refused(name, taken, refused, settings, message):
    method = configured(name, settings=settings)
    method.check(sized(*taken))
    with pytest.raises(InputError, match=message):
        method.check(sized(*refused))


@pytest.mark.parametrize(("name", "encoders"), [("tp-amtl", 2), ("mtl-lstm", 1)])
def test_encoders_that_would_go_unused_are_refused(name, encoders):
    with pytest.raises(InputError, match=r"pretraining\.encoders"):
        configured(name, settings={"pretraining.encoders": encoders}).check(half())
