"""The one way to run jobs, and its executor for this machine: a process to a core, or batches on a GPU."""

import os
import pickle
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple

import loky
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.studies.user_code import pickled
from icucast.training.together import LARGEST_GROUP, capacity, together
from icucast.workers import become_worker, cores, trainings_at_once

MIN_GROUP = 32  # a GPU is shared by no more processes than can each train this many models at once

Work = Callable[[Cohort], Any]
Batch = dict[int, Work]  # by the task's index
Finished = Callable[[int, Any], None]  # takes a task's index and its result or `Failure`, from any thread


class Task(NamedTuple):
    work: Work
    kind: Hashable  # tasks of one kind are likely to train models of one shape


class Failure(NamedTuple):
    message: str
    certain: bool = False  # it follows from the data and the settings, so it would happen again

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, InputError):
            return cls(str(error), certain=True)
        if isinstance(error, loky.process_executor.TerminatedWorkerError):
            return cls("Its process ended, perhaps for lack of memory.")
        return cls(f"{type(error).__name__}: {error}")


class Executor(ABC):
    @abstractmethod
    def run(self, tasks: Sequence[Task], finished: Finished) -> None:
        """Do every task, and hand over each result as soon as it is there."""

    @abstractmethod
    def close(self) -> None:
        """Release the workers."""


def attempt(work: Work, cohort: Cohort) -> Any:
    try:
        return work(cohort)
    except Exception as error:
        return Failure.of(error)


class Local(Executor):
    """Runs batches of tasks in this process, or in worker processes.

    On a CPU a batch is one task. On a GPU it is many, trained under `vmap`, and several processes share the
    device so that one's compiling and host work overlap another's training.

    Each worker is a loky pool of one process, because a process that dies fails every task in its pool.
    """

    def __init__(self, cohort: Cohort, workers: int | None = None) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.cohort = cohort
        self.capacity = capacity(cohort)
        self.on_cpu = np.isinf(self.capacity)
        default = cores() if self.on_cpu else int(max(min(self.capacity / MIN_GROUP, cores() / 2), 1))
        self.workers = workers or min(default, trainings_at_once(len(cohort.events.time)))
        self._pools: dict[int, loky.ProcessPoolExecutor] = {}  # by the worker's number
        self._lifeline = loky.backend.get_context().Pipe(duplex=False)

    def run(self, tasks: Sequence[Task], finished: Finished) -> None:
        waiting = deque(self._batches(tasks))
        if self.workers == 1:
            for batch in waiting:
                _run_batch(batch, self.cohort, finished)
            return
        idle = deque(range(self.workers))
        running: dict[Future[Any], tuple[int, Batch]] = {}
        while waiting or running:
            while waiting and idle:
                worker = idle.popleft()
                batch = waiting.popleft()
                running[self._submit(worker, batch)] = (worker, batch)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, batch = running.pop(future)
                if error := future.exception():
                    self._stop(worker)
                    results = dict.fromkeys(batch, Failure.of(error))
                else:
                    results = future.result()
                for index, result in results.items():
                    finished(index, result)
                idle.append(worker)

    def close(self) -> None:
        for worker in list(self._pools):
            self._stop(worker)
        for end in self._lifeline:
            end.close()

    def _submit(self, worker: int, batch: Batch) -> Future[Any]:
        if worker not in self._pools:
            self._start(worker)
        try:
            return self._pools[worker].submit(_run_in_worker, pickled(batch))
        except loky.BrokenProcessPool:  # it died while it was idle
            self._stop(worker)
            self._start(worker)
            return self._pools[worker].submit(_run_in_worker, pickled(batch))

    def _start(self, worker: int) -> None:
        # loky would take a cohort and compiled code for a leak, and replace the process that holds them.
        environment = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18", "PYTHONSAFEPATH": "1"}
        if not self.on_cpu:
            environment["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(0.85 / self.workers)
        share = (worker, self.workers) if self.on_cpu else (0, 1)
        self._pools[worker] = loky.ProcessPoolExecutor(
            max_workers=1, initializer=become_worker, initargs=(self._lifeline[0], *share), env=environment
        )
        # As an argument of the initializer, the cohort would load NumPy before the cores were shared out.
        self._pools[worker].submit(_keep_cohort, self.cohort)

    def _stop(self, worker: int) -> None:
        self._pools.pop(worker).shutdown(kill_workers=True)

    def _batches(self, tasks: Sequence[Task]) -> list[Batch]:
        size = 1 if self.on_cpu else int(np.clip(self.capacity / self.workers, 1, LARGEST_GROUP))
        kinds: dict[Hashable, list[int]] = defaultdict(list)
        for index, task in enumerate(tasks):
            kinds[task.kind].append(index)
        parts = [part for indices in kinds.values() for part in np.array_split(indices, -(-len(indices) // size))]
        return [{index: tasks[index].work for index in part.tolist()} for part in parts]


def _run_batch(batch: Batch, cohort: Cohort, finished: Finished) -> None:
    def run_task(index: int) -> None:
        finished(index, attempt(batch[index], cohort))

    if len(batch) == 1:
        run_task(*batch)
    elif errors := list(filter(None, together([partial(run_task, index) for index in batch]))):
        raise errors[0]


_cohort: Cohort  # in a worker process


def _keep_cohort(cohort: Cohort) -> None:
    global _cohort
    _cohort = cohort


def _run_in_worker(batch: bytes) -> dict[int, Any]:
    results: dict[int, Any] = {}
    _run_batch(pickle.loads(batch), _cohort, results.__setitem__)
    return results
