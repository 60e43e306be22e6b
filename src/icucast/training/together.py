"""Many small trainings as one, which is what keeps a GPU busy.

Each job runs in a thread, and knows nothing of the others. When all of them have reached a training, those of
one shape are stacked and run under `vmap`. Then the jobs go on to their next training, or to their end.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, Future
from itertools import count
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import step_of
from icucast.training.batches import padded_hours
from icucast.training.compilation import compiled
from icucast.training.loop import Training, run_step, runner
from icucast.workers import cores, one_core, parallel_map

Result = TypeVar("Result")
LARGEST_GROUP = 128  # past this an H100 is full, and a model costs no less
_MAX_HOST_BYTES = 1 << 20  # smaller arrays are stacked on the host, where it costs no compile


def together(jobs: Sequence[Callable[[], Result]]) -> list[Result | Exception]:
    """Run the jobs, and return each one's result or the error that ended it. A job must not wait for another."""
    scheduler = _Scheduler(len(jobs))
    results: list[Any] = [None] * len(jobs)

    def work(index: int) -> None:
        runner.set(scheduler.submit)
        try:
            with scheduler.cores, one_core():
                results[index] = jobs[index]()
        except Exception as error:
            results[index] = error
        finally:
            scheduler.end_job()

    for index in range(len(jobs)):
        threading.Thread(target=work, args=(index,), daemon=True).start()
    try:
        while requests := scheduler.next_requests():
            parallel_map(scheduler.run, _groups(requests))  # in threads, so that the groups compile at the same time
    finally:
        scheduler.close()
    return results


def in_batches(jobs: Sequence[Callable[[], Result]], size: int) -> list[Result]:
    """Run the jobs `together`, so many at a time. An error in one ends it all."""
    results = []
    for first in range(0, len(jobs), size):
        for result in together(jobs[first : first + size]):
            if isinstance(result, Exception):
                raise result
            results.append(result)
    return results


def device_memory() -> float:
    """The bytes that JAX may use on the accelerator; infinite on a CPU."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)


def capacity(cohort: Cohort) -> float:
    """How many jobs on this cohort the accelerator holds; infinite on a CPU.

    A job has the inputs once for forecasts and once for labels, and a stacked copy of each.
    """
    latest = cohort.latest().examples
    hours = padded_hours(int(step_of(latest.time.mean(), cohort.step)))
    return device_memory() / (4 * 4 * len(latest) * hours * (3 * len(cohort.channels) + len(cohort.facts) + 1))


class _Request(NamedTuple):
    training: Training
    finished: Future[None]


class _Scheduler:
    def __init__(self, jobs: int) -> None:
        self.cores = threading.Semaphore(cores())  # held by a job while it works on the host
        self._running_jobs = jobs
        self._closed = False
        self._waiting: list[_Request] = []
        self._changed = threading.Condition()

    def submit(self, training: Training) -> None:
        """Queue a job's training, and wait until it has run."""
        request = _Request(training, Future())
        with self._changed:
            if self._closed:
                raise CancelledError
            self._waiting.append(request)
            self._changed.notify()
        self.cores.release()
        try:
            request.finished.result()
        finally:
            self.cores.acquire()

    def end_job(self) -> None:
        with self._changed:
            self._running_jobs -= 1
            self._changed.notify()

    def next_requests(self) -> list[_Request]:
        """Wait until every job that is left has submitted a training, and take them all."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) == self._running_jobs)
            requests = self._waiting
            self._waiting = []
        return requests

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for request in self._waiting:
                request.finished.cancel()

    def run(self, group: list[_Request]) -> None:
        """Run a group to its end. One that proves too large for the device starts again in halves."""
        try:
            if len(group) == 1:
                group[0].training.run()
                group[0].finished.set_result(None)
            else:
                self._run_stacked(group)
            return
        except Exception as error:
            group = [request for request in group if not request.finished.done()]
            if len(group) == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                for request in group:
                    request.finished.set_exception(error)
                return
        for training, _ in group:
            training.history.clear()
            training.best_state = None
        self.run(group[::2])
        self.run(group[1::2])

    def _run_stacked(self, group: list[_Request]) -> None:
        """A training that stops keeps its row, since a new size would cost a compile, but its job goes on."""
        states = jax.tree.map(_stacked, *(training.initial_state for training, _ in group))
        arguments = [(training.step, training.data, training.key) for training, _ in group]
        varies = jax.tree.map(_differ, *arguments)
        varying = jax.tree.map(_stacked, *(eqx.filter(own, varies) for own in arguments))
        shared = eqx.filter(arguments[0], varies, inverse=True)
        active = dict(enumerate(group))
        for iteration in count():
            if self._closed:
                raise CancelledError
            states, records = _run_steps(states, varying, shared, np.asarray(iteration, np.uint32))
            records = jax.device_get(records)
            for row, (training, finished) in list(active.items()):
                if not training.record(states, {name: values[row] for name, values in records.items()}):
                    training.best_state = _row(training.best_state, np.asarray(row))
                    finished.set_result(None)
                    del active[row]
            if not active:
                return


def _groups(requests: list[_Request]) -> list[list[_Request]]:
    """Trainings of one shape, in equal groups whose stacked data takes at most a quarter of the device."""
    by_shape: dict[Hashable, list[_Request]] = defaultdict(list)
    for request in requests:
        training = request.training
        leaves, structure = jax.tree.flatten((training.step, training.initial_state, training.data, training.key))
        shapes = tuple((leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves)
        by_shape[structure, shapes].append(request)
    groups = []
    for members in by_shape.values():
        columns = zip(*(jax.tree.leaves(training.data) for training, _ in members), strict=True)
        size = sum(len(column) * column[0].nbytes for column in columns if _differ(*column))
        parts = int(np.ceil(max(len(members) / LARGEST_GROUP, 4 * size / device_memory())))
        groups += [members[part::parts] for part in range(min(parts, len(members)))]
    return groups


def _differ(first: Any, *others: Any) -> bool:
    return eqx.is_array(first) and any(other is not first for other in others)


def _stacked(*leaves: Any) -> Any:
    if not eqx.is_array(leaves[0]):
        return leaves[0]
    if jnp.issubdtype(leaves[0].dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(_stacked(*map(jax.random.key_data, leaves)))
    if leaves[0].nbytes > _MAX_HOST_BYTES:
        return jnp.stack(leaves)
    return jax.device_put(np.stack(jax.device_get(leaves)))


@compiled
def _run_steps(states: Any, varying: Any, shared: Any, iteration: np.ndarray) -> Any:
    def run_one(state: Any, own: Any) -> Any:
        step, data, key = eqx.combine(own, shared)
        return run_step(step, state, data, key, iteration)

    return eqx.filter_vmap(run_one)(states, varying)


@compiled
def _row(stacked: Any, row: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[row] if eqx.is_array(leaf) else leaf, stacked)
