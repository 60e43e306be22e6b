"""A plan carried out: its jobs run or resumed, and its results written."""

import tempfile
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import jax

from icucast.cohort.cohort import Cohort
from icucast.display import Displayed
from icucast.errors import InputError
from icucast.outputs import write_csv, write_json
from icucast.report.study import study_page
from icucast.report.study_text import conclusions, heading, recognition_cautions, repeated_failures, table_lines
from icucast.studies.executors import Executor, Failure, Local
from icucast.studies.jobs import Job, Tested
from icucast.studies.plan import Plan
from icucast.studies.results import COLUMNS, TABLE_COLUMNS, StudyResults, table_rows
from icucast.studies.running import Runner
from icucast.studies.store import Store
from icucast.validation.leaks import refuse_leaks
from icucast.workers import cores


@dataclass(frozen=True, repr=False)
class Study(Displayed):
    """What `compare` and `reproduce` return. Printed, or in a notebook, it shows its tables.

    Attributes
    ----------
    title : str
        What was compared.
    notes : list of str
        Sentences on the design, and on every way in which it departs from a paper's.
    tables : list of dict
        A table for each metric, as in summary.json. Each of its `cells` has a method, budget and outcome, the
        mean `value`, its 95% interval from `low` to `high`, the paired `difference` from the reference, and under
        `differences` that from each other method.
    rows : list of dict
        The metrics of each method, budget, fold, seed and outcome, as in results.csv.
    failures : list of dict
        The jobs that failed, each with its `error`. The same call tries them again.
    ran : int
        How many jobs this call ran. The others had been stored by an earlier one.
    folder : Path or None
        Where the study was written.
    summary : str
        The title, tables, notes and failures, in plain text.
    """

    title: str
    notes: list[str]
    tables: list[dict[str, Any]]
    rows: list[dict[str, Any]]
    failures: list[dict[str, Any]]
    ran: int
    folder: Path | None

    @property
    def summary(self) -> str:
        """The title, tables, notes and failures, in plain text."""
        lines = [self.title, ""]
        for table in self.tables:
            lines += [heading(table, self.tables), *table_lines(table), *conclusions(table), ""]
        failures = [f"Failed: {failure}" for failure in repeated_failures(self.failures)]
        return "\n".join([*lines, *self.notes, *failures])


def run_study(
    plan: Plan,
    cohort: Cohort,
    out: str | PathLike[str] | None,
    overwrite: bool,
    allow: Collection[str],
    workers: int | None,
    cluster: str | None,
) -> Study:
    """Run the plan's jobs that `out` does not hold yet, and write the results there."""
    jobs = plan.jobs(cohort)
    _check(plan, jobs, cohort, allow)
    if any(not type(job.method).__module__.startswith("icucast.") for job in jobs):
        jax.clear_caches()  # a user's network may have been compiled before a function that it calls was edited
    with ExitStack() as stack:
        if plan.trials:  # first, so that a missing Optuna is reported before anything is started or written
            from icucast.studies.tuning import tuned
        executor = stack.enter_context(closing(_executor(cohort, workers, cluster)))
        folder = Path(out or Path(stack.enter_context(tempfile.TemporaryDirectory())) / "study")
        store = Store(folder, cohort, ([(job.name, job) for job in jobs], plan.trials), overwrite)
        run = Runner(store, executor)
        settings: dict[Job, Any] = tuned(plan, jobs, cohort, run) if plan.trials else {job: {} for job in jobs}
        final = {
            job: replace(job, method=job.method.changed(own))
            for job, own in settings.items()
            if not isinstance(own, Failure)
        }
        results = run(list(final.values()))
        by_job = {job: results[final[job]] if job in final else settings[job] for job in jobs}

        tested = {job: result for job, result in by_job.items() if isinstance(result, Tested)}
        chosen = {job: " ".join(f"{name}={value}" for name, value in settings[job].items()) for job in tested}
        measured = StudyResults(plan, cohort, tested, chosen)
        failures = [_failure(job, result, cohort) for job, result in by_job.items() if isinstance(result, Failure)]
        tables = measured.tables()
        notes = [*plan.described(), *recognition_cautions(cohort.outcomes, tables)]
        summary = {"title": plan.title, "notes": notes, "tables": tables, "failures": failures}
        with store.results() as draft:
            write_csv(draft / "results.csv", COLUMNS, ([row[name] for name in COLUMNS] for row in measured.rows))
            write_csv(draft / "tables.csv", TABLE_COLUMNS, table_rows(tables))
            write_json(draft / "summary.json", summary)
            (draft / "report.html").write_text(study_page(summary, cohort), encoding="utf-8")
    return Study(
        plan.title, notes, tables, measured.rows, failures, ran=run.ran, folder=None if out is None else folder
    )


def _check(plan: Plan, jobs: list[Job], cohort: Cohort, allow: Collection[str]) -> None:
    """Refuse before any work what would fail, or mislead, in every fold."""
    if plan.trials < 0:
        raise InputError("--trials must be 0 or more.")
    first = [job for job in jobs if (job.split, job.seed) == plan.repeats[0]]
    for job in {(job.name, job.outcomes): job for job in first}.values():
        job.method.check(cohort.with_outcomes(list(job.outcomes)))
    for job in {(job.budget, job.outcomes, job.accounting): job for job in first}.values():
        job.fold(cohort)
    refuse_leaks(cohort, allow)


def _executor(cohort: Cohort, workers: int | None, cluster: str | None) -> Executor:
    if workers is not None and (cluster or not 1 <= workers <= 4 * cores()):
        raise InputError(f"--workers counts this machine's processes: give 1 to {4 * cores()}, without --cluster.")
    if not cluster:
        return Local(cohort, workers)
    from icucast.studies.cluster import Cluster

    return Cluster(cohort, cluster)


def _failure(job: Job, failure: Failure, cohort: Cohort) -> dict[str, Any]:
    outcomes = [cohort.outcomes[index].name for index in job.outcomes]
    where = {"method": job.name, "budget": job.budget, "fold": job.split.fold, "seed": job.repeat_seed}
    return where | {"outcomes": outcomes, "accounting": job.accounting.name, "error": failure.message}
