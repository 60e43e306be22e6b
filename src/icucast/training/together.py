"""Many small trainings as one, which is what keeps a GPU busy.

Each job runs in a thread, and knows nothing of the others. When all of them have reached a training, those of
one shape are stacked and played under `vmap`. Then the jobs go on to their next training, or to their end.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, Future
from itertools import count
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from icucast.training.loop import Training, alone, play, runner
from icucast.workers import cores, one_core, parallel_map

Result = TypeVar("Result")
Seat = tuple[Training, Future[None]]
LARGEST_GROUP = 128  # past this an H100 is full, and a model costs no less
_SMALL = 1 << 20  # bytes; smaller arrays are stacked on the host, where it costs no compile


def together(jobs: Sequence[Callable[[], Result]]) -> list[Result | Exception]:
    """Each job's result, or the error that ended it. A job must not wait for another."""
    meeting, results = _Meeting(len(jobs)), list[Any]([None] * len(jobs))

    def work(index: int) -> None:
        runner.set(meeting.join)
        try:
            with meeting.cores, one_core():
                results[index] = jobs[index]()
        except Exception as error:
            results[index] = error
        finally:
            meeting.leave()

    for index in range(len(jobs)):
        threading.Thread(target=work, args=(index,), daemon=True).start()
    try:
        while seats := meeting.gathered():
            parallel_map(meeting.play, _groups(seats))  # in threads, so that the groups compile at the same time
    finally:
        meeting.close()
    return results


def device_memory() -> float:
    """The bytes that JAX may use on the accelerator; infinite on a CPU."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)


class _Meeting:
    def __init__(self, jobs: int) -> None:
        self.cores = threading.Semaphore(cores())  # held by a job while it works on the host
        self._live, self._closed = jobs, False
        self._waiting: list[Seat] = []
        self._change = threading.Condition()

    def join(self, training: Training) -> None:
        """Wait until the training has been played."""
        played: Future[None] = Future()
        with self._change:
            if self._closed:
                raise CancelledError
            self._waiting.append((training, played))
            self._change.notify()
        self.cores.release()
        try:
            played.result()
        finally:
            self.cores.acquire()

    def leave(self) -> None:
        with self._change:
            self._live -= 1
            self._change.notify()

    def gathered(self) -> list[Seat]:
        """The next training of every job that is left."""
        with self._change:
            self._change.wait_for(lambda: len(self._waiting) == self._live)
            seats, self._waiting = self._waiting, []
        return seats

    def close(self) -> None:
        with self._change:
            self._closed = True
            for _, played in self._waiting:
                played.cancel()

    def play(self, seats: list[Seat]) -> None:
        """Play a group to its end. One that proves too large for the device starts again in halves."""
        try:
            if len(seats) == 1:
                alone(seats[0][0])
                seats[0][1].set_result(None)
            else:
                self._play_stacked(seats)
            return
        except Exception as error:
            seats = [seat for seat in seats if not seat[1].done()]
            if len(seats) == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                for _, played in seats:
                    played.set_exception(error)
                return
        for training, _ in seats:
            training.history.clear()
            training.best = None
        self.play(seats[::2])
        self.play(seats[1::2])

    def _play_stacked(self, seats: list[Seat]) -> None:
        """A member that stops keeps its row, since a new size would cost a compile, but its job goes on."""
        trainings = [training for training, _ in seats]
        state = jax.tree.map(_stacked, *(training.start for training in trainings))
        parts = [(training.round, training.data, training.key) for training in trainings]
        is_own = jax.tree.map(_differ, *parts)
        own = jax.tree.map(_stacked, *(eqx.filter(part, is_own) for part in parts))
        shared, playing = eqx.filter(parts[0], is_own, inverse=True), dict(enumerate(seats))
        for number in count():
            if self._closed:
                raise CancelledError
            state, records = _play_all(state, own, shared, np.asarray(number, np.uint32))
            records = jax.device_get(records)
            for row, (training, played) in list(playing.items()):
                if not training.goes_on(state, {name: values[row] for name, values in records.items()}):
                    training.best = _row(training.best, np.asarray(row))
                    played.set_result(None)
                    del playing[row]
            if not playing:
                return


def _groups(seats: list[Seat]) -> list[list[Seat]]:
    """Trainings of one shape, in equal groups whose stacked data takes at most a quarter of the device."""
    alike: dict[Hashable, list[Seat]] = defaultdict(list)
    for seat in seats:
        leaves, structure = jax.tree.flatten((seat[0].round, seat[0].start, seat[0].data, seat[0].key))
        shapes = tuple((leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves)
        alike[structure, shapes].append(seat)
    groups = []
    for members in alike.values():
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
    return jnp.stack(leaves) if leaves[0].nbytes > _SMALL else jax.device_put(np.stack(jax.device_get(leaves)))


@eqx.filter_jit
def _play_all(states: Any, own: Any, shared: Any, number: np.ndarray) -> Any:
    def play_one(state: Any, own: Any) -> Any:
        round, data, key = eqx.combine(own, shared)
        return play(round, state, data, key, number)

    return eqx.filter_vmap(play_one)(states, own)


@eqx.filter_jit
def _row(stacked: Any, row: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[row] if eqx.is_array(leaf) else leaf, stacked)
