"""The one way to run jobs, and its executor for this machine: a process to a core, or batches on a GPU."""

import os
import pickle
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import step_of
from icucast.errors import InputError
from icucast.training.batches import padded_hours
from icucast.training.together import LARGEST_GROUP, device_memory, together
from icucast.workers import cores

GOOD_GROUP = 32  # a GPU is shared by no more processes than can each train this many models at once


class Task(NamedTuple):
    work: Callable[[Cohort], Any]
    kind: Hashable  # tasks of one kind are likely to train models of one shape


class Failure(NamedTuple):
    message: str
    certain: bool = False  # it follows from the data and the settings, so it would happen again

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(str(error), True) if isinstance(error, InputError) else cls(f"{type(error).__name__}: {error}")


Finished = Callable[[int, Any], None]  # takes a task's place and its result or `Failure`, from any thread
Batch = dict[int, Callable[[Cohort], Any]]


class Executor(ABC):
    @abstractmethod
    def run(self, tasks: Sequence[Task], finished: Finished) -> None:
        """Do every task, and hand over each result as soon as it is there."""

    @abstractmethod
    def close(self) -> None: ...


def attempt(work: Callable[[Cohort], Any], cohort: Cohort) -> Any:
    try:
        return work(cohort)
    except Exception as error:
        return Failure.of(error)


def perform(batch: Batch, cohort: Cohort, finished: Finished) -> None:
    """Do a batch in this process."""

    def do(place: int) -> None:
        finished(place, attempt(batch[place], cohort))

    if len(batch) == 1:
        do(*batch)
        return
    for error in filter(None, together([partial(do, place) for place in batch])):
        raise error


class Local(Executor):
    """On a CPU a batch is one task. On a GPU it is many, trained under `vmap`, and several processes share
    the device so that one's compiling and host work overlap another's training."""

    def __init__(self, cohort: Cohort, workers: int | None = None) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.cohort, self._workers = cohort, list[_Worker]()
        self.room = device_memory() / _job_bytes(cohort)  # how many jobs the accelerator holds, if there is one
        self.on_cpu = np.isinf(self.room)
        self.most = workers or (cores() if self.on_cpu else int(max(min(self.room / GOOD_GROUP, cores() / 2), 1)))

    def run(self, tasks: Sequence[Task], finished: Finished) -> None:
        batches = self._batches(tasks)
        if self.most == 1:
            for batch in batches:
                perform(batch, self.cohort, finished)
            return
        while len(self._workers) < min(self.most, len(batches)):
            self._workers.append(_Worker(self.cohort, len(self._workers), self.most, self.on_cpu))

        def feed(worker: _Worker) -> None:
            while batch := next(waiting, None):
                worker.perform(batch, finished)

        pool, waiting = ThreadPoolExecutor(self.most), iter(batches)
        try:
            for fed in as_completed([pool.submit(feed, worker) for worker in self._workers]):
                fed.result()
        finally:
            batches.clear()
            pool.shutdown(wait=False)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _batches(self, tasks: Sequence[Task]) -> list[Batch]:
        size = 1 if self.on_cpu else int(np.clip(self.room / self.most, 1, LARGEST_GROUP))
        kinds: dict[Hashable, list[int]] = defaultdict(list)
        for place, task in enumerate(tasks):
            kinds[task.kind].append(place)
        parts = [part for places in kinds.values() for part in np.array_split(places, -(-len(places) // size))]
        return [{place: tasks[place].work for place in part.tolist()} for part in parts]


def _job_bytes(cohort: Cohort) -> int:
    """On the device: the inputs once for forecasts and once for labels, and a stacked copy of each."""
    latest = cohort.latest().examples
    hours = padded_hours(int(step_of(latest.time.mean(), cohort.step)))
    return 4 * 4 * len(latest) * hours * (3 * len(cohort.channels) + len(cohort.facts) + 1)


class _Worker:
    """A process that is sent the cohort once. If it dies, only its batch fails, and the next starts another.

    Unlike `multiprocessing`'s workers it does not import the user's script, which so needs no main guard.
    """

    def __init__(self, cohort: Cohort, number: int, count: int, on_cpu: bool) -> None:
        self._cohort = cohort
        self._process: Any = None
        self._command = [sys.executable, "-P", "-m", "icucast.studies.worker"]
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if on_cpu:
            self._command += [str(number), str(count)]
        else:
            self._environment["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(0.85 / count)

    def perform(self, batch: Batch, finished: Finished) -> None:
        messages: list[Any] = [batch]
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the process)
            self._process = Popen(self._command, stdin=PIPE, stdout=PIPE, stderr=self._log, env=self._environment)
            messages.insert(0, self._cohort)
        process, left = self._process, set(batch)
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
            for message in messages:
                pickle.dump(message, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
            while left:
                place, result = pickle.load(process.stdout)
                finished(place, result)
                left.remove(place)
        if left:
            failure = Failure(f"Its process ended, perhaps for lack of memory. {self.stop()}".strip())
            for place in left:
                finished(place, failure)

    def stop(self) -> str:
        """Returns the last line that the process printed."""
        process, self._process = self._process, None
        if process is None:
            return ""
        with suppress(BrokenPipeError), self._log as log, process:
            process.kill()
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return last
