"""The executor for a Dask cluster."""

import pickle
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.studies.executors import Executor, Failure, Finished, Task, attempt
from icucast.studies.store import code_version
from icucast.studies.user_code import pickled
from icucast.workers import one_core

try:
    import distributed
except ImportError:
    raise InputError("--cluster needs Dask. In icucast's checkout: pip install '.[cluster]'") from None


class _CohortPlugin(distributed.WorkerPlugin):
    """The cohort. As a plugin it reaches each worker once, late ones too, and is never spilled to disk."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort

    def setup(self, worker: Any) -> None:
        jax.clear_caches()  # an earlier study may have compiled a user's network before it was edited


class Cluster(Executor):
    """Dask gives the jobs of a lost worker to the others."""

    def __init__(self, cohort: Cohort, address: str) -> None:
        self._name = f"icucast-{uuid.uuid4().hex}"
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` prints."
            ) from error
        self._client.register_plugin(_CohortPlugin(cohort), name=self._name)

    def run(self, tasks: Sequence[Task], finished: Finished) -> None:
        indices = {
            self._client.submit(_run_in_worker, pickled(task.work), self._name, code_version(), pure=False): index
            for index, task in enumerate(tasks)
        }
        for future in distributed.as_completed(list(indices), loop=self._client.loop):
            try:
                result = future.result()
            except Exception as error:  # such as a job that killed one worker after another
                result = Failure.of(error)
            finished(indices.pop(future), result)
            future.release()

    def close(self) -> None:
        with self._client, suppress(OSError):
            self._client.unregister_worker_plugin(self._name)


def _run_in_worker(work: bytes, plugin: str, version: str) -> Any:
    if version != code_version():
        return Failure("A Dask worker has another version of icucast. Install the same one on every machine.")
    held: Any = distributed.get_worker().plugins[plugin]
    with one_core():
        return attempt(pickle.loads(work), held.cohort)
