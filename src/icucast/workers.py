"""Sharing the cores among threads, which works as JAX, NumPy and LightGBM release the GIL, or among processes."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from multiprocessing.connection import Connection
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 16  # more would only wait for the interpreter, each with its own arrays
MAX_EVENTS = 400_000_000  # in the cohorts of all the trainings that run side by side, which then take about 7 GiB
_one_core: ContextVar[bool] = ContextVar("one_core", default=False)


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def trainings_at_once(events: int) -> int:
    """How many trainings on a cohort of so many events may run side by side, each with its own sample of it."""
    return min(cores(), max(MAX_EVENTS // max(events, 1), 2))


def become_worker(lifeline: Connection, number: int, count: int) -> None:
    """Confine this process to its share of the cores, and end it when its parent's end of `lifeline` closes.

    Libraries count the cores when they load, so this module imports none that computes.
    """
    if hasattr(os, "sched_setaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, allowed[number % len(allowed) :: count])

    def exit_with_parent() -> None:
        try:
            lifeline.recv()
        finally:
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def one_core() -> Iterator[None]:
    """Within the block `parallel_map` stays in this thread, because the other cores have work of their own."""
    token = _one_core.set(True)
    try:
        yield
    finally:
        _one_core.reset(token)


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item], most: int = MAX_THREADS) -> list[Result]:
    """`work` on every item, in order, taking items only as threads come free. Nested calls add no threads."""
    if _one_core.get():
        return [work(item) for item in items]

    def alone(item: Item) -> Result:
        with one_core():
            return work(item)

    threads = min(cores(), most, MAX_THREADS)
    pool = ThreadPoolExecutor(threads)
    futures: list[Future[Result]] = []
    try:
        with _blas().limit(limits=1):
            pending = set[Future[Result]]()
            for item in items:
                futures.append(pool.submit(alone, item))
                pending.add(futures[-1])
                if len(pending) > threads:
                    done, pending = wait(pending, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()  # a failure stops the rest at once
            return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    """BLAS is held to a thread a call: its own threads would only compete with ours."""
    import scipy.linalg  # noqa: F401  (SciPy brings a second BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")
