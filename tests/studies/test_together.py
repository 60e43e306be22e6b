"""Training under `vmap` gives what training one by one gives."""

import threading
import time
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from wards import quick_settings, small_ward

import icucast
from icucast import workers
from icucast.errors import InputError
from icucast.training import together as module
from icucast.training.loop import TrainStep, train
from icucast.training.together import together

TARGET = np.array([1.0, -2.0, 3.0], np.float32)


class Approach(TrainStep):
    """Noisy steps toward a target. Validation prefers half way there, so each rate stops in its own round."""

    rate: jax.Array = eqx.field(converter=jnp.asarray)
    updates: int = eqx.field(static=True, default=1)

    def __call__(self, place, target, key):
        place = place + self.rate * (target - place) + 0.01 * jax.random.normal(key, place.shape)
        return place, {"loss": jnp.sum(place - target), "validation": jnp.sum((place - target / 2) ** 2)}


def approach(rate, seed=0, target=TARGET):
    start = np.zeros(len(target), np.float32)
    place, _ = train(Approach(rate), start, target, jax.random.key(seed), 40, "first", patience=2)
    return train(Approach(rate / 2), place / 4, target, jax.random.key(seed), 40, "second", patience=2)


JOBS = [partial(approach, rate, seed) for seed, rate in enumerate((0.05, 0.1, 0.2, 0.4))]


def assert_as_alone(jobs, results):
    for job, (place, curve) in zip(jobs, results, strict=True):
        expected, expected_curve = job()
        np.testing.assert_allclose(place, expected, rtol=1e-5)
        np.testing.assert_allclose(curve.records["loss"], expected_curve.records["loss"], rtol=1e-5)
        assert curve.chosen == expected_curve.chosen


@pytest.fixture
def calls(monkeypatch):
    """The size of the group and the data that was not mapped, for each stacked round."""
    seen, run_steps = [], module._run_steps

    def watched(states, own, shared, number):
        seen.append((len(states), shared[1]))
        return run_steps(states, own, shared, number)

    monkeypatch.setattr(module, "_run_steps", watched)
    return seen


def test_members_stop_in_their_own_rounds_within_one_shape(calls):
    results = together(JOBS)
    assert_as_alone(JOBS, results)
    assert len({len(curve.steps) for _, curve in results}) > 2
    assert {size for size, _ in calls} == {4}
    assert all(data is TARGET for _, data in calls)


def test_other_shapes_and_own_data_form_their_own_groups(calls):
    jobs = [partial(approach, 0.1, 0, target) for target in (TARGET, TARGET[:2], 2 * TARGET, -TARGET)]
    assert_as_alone(jobs, together(jobs))
    assert set(calls) == {(3, None)}


def test_a_failed_job_stops_no_other():
    diverged, broken, plain, *rest = together([partial(approach, 1e30), lambda: 1 / 0, lambda: 7, *JOBS[:3]])
    assert isinstance(diverged, InputError) and "diverged" in str(diverged)
    assert isinstance(broken, ZeroDivisionError) and plain == 7
    assert_as_alone(JOBS[:3], rest)


def test_groups_are_cut_to_the_devices_memory(calls, monkeypatch):
    monkeypatch.setattr(module, "device_memory", lambda: 4 * 2 * TARGET.nbytes)
    together([partial(approach, 0.1, 0, TARGET * scale) for scale in range(1, 5)])
    assert {size for size, _ in calls} == {2}


def test_a_group_that_runs_out_of_memory_starts_again_in_halves(monkeypatch):
    run_steps = module._run_steps

    def cramped(states, own, shared, number):
        if len(states) > 2 and number == 1:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run_steps(states, own, shared, number)

    monkeypatch.setattr(module, "_run_steps", cramped)
    assert_as_alone(JOBS, together(JOBS))


def held_out_risks():
    run = icucast.train(small_ward(), method="supervised", folds=2, settings=quick_settings("supervised"))
    return run.predictions.filter(outcome="shock")["prediction"]


def brier_scores():
    study = icucast.compare(
        small_ward(), methods="supervised", folds=2, settings=quick_settings("supervised"), workers=1
    )
    return [row["brier"] for row in study.rows if row["outcome"] == "shock"]


@pytest.mark.parametrize("figures", [held_out_risks, brier_scores])
def test_on_a_gpu_the_folds_train_under_vmap_and_give_the_same(figures, monkeypatch):
    one_by_one = figures()
    sizes, run_stacked = [], module._Scheduler._run_stacked
    monkeypatch.setattr(module, "device_memory", lambda: 1e9)
    monkeypatch.setattr(
        module._Scheduler, "_run_stacked", lambda self, group: (sizes.append(len(group)), run_stacked(self, group))
    )
    np.testing.assert_allclose(figures(), one_by_one, atol=2e-3)
    assert sizes == [2]


def test_memory_does_not_grow_with_the_cores(monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 256)
    assert [workers.trainings_at_once(events) for events in (10**6, 10**8, 10**9)] == [256, 4, 2]
    threads = workers.parallel_map(lambda _: (time.sleep(0.01), threading.get_ident())[1], range(64), most=3)
    assert len(set(threads)) <= 3
