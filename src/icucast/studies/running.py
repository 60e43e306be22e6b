"""Jobs to results: what is stored is read, and the rest is run and stored as it finishes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from icucast.progress import progress
from icucast.studies.executors import Executor, Failure, Task
from icucast.studies.jobs import Job, PretrainingJob, Tested
from icucast.studies.store import Store

AnyJob = TypeVar("AnyJob", Job, PretrainingJob)
Results = dict[Job, Tested | Failure]


class Runner:
    def __init__(self, store: Store, executor: Executor) -> None:
        self.store = store
        self.executor = executor
        self.ran = 0  # jobs that were not in the store

    def __call__(self, jobs: Sequence[Job], stage: str = "training") -> Results:
        """Run the pretrainings that unfinished jobs need, each once, and then those jobs."""
        results = {job: self.store.get(job) for job in jobs}
        for job in jobs:
            self.store.keep(job.pretraining)
        needed = dict.fromkeys(job.pretraining for job in jobs if results[job] is None)
        pretrained = {job: self.store.get(job) for job in needed}
        self._complete(pretrained, lambda job: Task(job, job.method.encoders), "pretraining")
        for job in jobs:
            if results[job] is None and isinstance(pretrained[job.pretraining], Failure):
                results[job] = pretrained[job.pretraining]

        def task(job: Job) -> Task:
            kind = (type(job.method), job.budget, job.accounting.free_validation)
            return Task(partial(job, pretrained[job.pretraining]), kind)

        self._complete(results, task, stage)
        return results

    def _complete(self, results: dict[AnyJob, Any], task: Callable[[AnyJob], Task], stage: str) -> None:
        jobs = [job for job, result in results.items() if result is None]
        if not jobs:
            return
        with progress(stage, len(jobs)) as advance:

            def finished(index: int, result: Any) -> None:
                if not isinstance(result, Failure):
                    self.store.put(jobs[index], result)
                    result = self.store.get(jobs[index])  # so that a resumed study sees exactly what this one does
                results[jobs[index]] = result
                advance()

            self.executor.run([task(job) for job in jobs], finished)
        self.ran += len(jobs)
