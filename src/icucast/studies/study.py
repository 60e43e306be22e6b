"""A plan carried out: its jobs run or resumed, and its results written."""

import tempfile
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.outputs import write_csv, write_json
from icucast.report.study import study_page
from icucast.studies.executors import Executor, Failure, Local
from icucast.studies.jobs import Job, Tested
from icucast.studies.plan import Plan
from icucast.studies.results import COLUMNS, Evidence
from icucast.studies.running import Runner
from icucast.studies.store import Store
from icucast.validation.checks import refuse_leaks, strongest_variables
from icucast.workers import cores


@dataclass(frozen=True)
class Study:
    title: str
    notes: list[str]  # on the design, and on every reduction
    tables: list[dict[str, Any]] = field(repr=False)  # means, intervals and paired differences
    rows: list[dict[str, Any]] = field(repr=False)  # as in results.csv
    failures: list[dict[str, Any]]
    ran: int  # the jobs run now; the others were in the store
    folder: Path | None


def carry_out(
    plan: Plan,
    cohort: Cohort,
    out: str | PathLike[str] | None,
    overwrite: bool,
    allow: Collection[str],
    workers: int | None,
    cluster: str | None,
) -> Study:
    jobs = plan.jobs(cohort)
    _check(plan, jobs, cohort, allow)
    with ExitStack() as stack:
        if plan.trials:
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
        ends = {job: results[final[job]] if job in final else settings[job] for job in jobs}

        tested = {job: end for job, end in ends.items() if isinstance(end, Tested)}
        chosen = {job: " ".join(f"{name}={value}" for name, value in settings[job].items()) for job in tested}
        evidence = Evidence(plan, cohort, tested, chosen)
        failures = [_failure(job, end, cohort) for job, end in ends.items() if isinstance(end, Failure)]
        notes, tables = plan.described(), evidence.tables()
        summary = {"title": plan.title, "notes": notes, "tables": tables, "failures": failures}
        with store.results() as draft:
            write_csv(draft / "results.csv", COLUMNS, ([row[name] for name in COLUMNS] for row in evidence.rows))
            write_json(draft / "summary.json", summary)
            (draft / "report.html").write_text(study_page(summary, cohort), encoding="utf-8")
    written = None if out is None else folder
    return Study(plan.title, notes, tables, evidence.rows, failures, run.ran, written)


def _check(plan: Plan, jobs: list[Job], cohort: Cohort, allow: Collection[str]) -> None:
    """Refuse before any work what would fail, or mislead, in every fold."""
    if plan.trials < 0:
        raise InputError("--trials must be 0 or more.")
    first = [job for job in jobs if (job.cut, job.seed) == plan.repeats[0]]
    for job in {(job.name, job.outcomes): job for job in first}.values():
        job.method.check(cohort.with_outcomes(list(job.outcomes)))
    for job in {(job.budget, job.outcomes, job.accounting): job for job in first}.values():
        job.sides(cohort)
    refuse_leaks(strongest_variables(cohort), [allow] if isinstance(allow, str) else allow)


def _executor(cohort: Cohort, workers: int | None, cluster: str | None) -> Executor:
    if workers is not None and (cluster or not 1 <= workers <= 4 * cores()):
        raise InputError(f"--workers counts this machine's processes: give 1 to {4 * cores()}, without --cluster.")
    if not cluster:
        return Local(cohort, workers)
    from icucast.studies.cluster import Cluster

    return Cluster(cohort, cluster)


def _failure(job: Job, failure: Failure, cohort: Cohort) -> dict[str, Any]:
    outcomes = [cohort.outcomes[index].name for index in job.outcomes]
    where = {"method": job.name, "budget": job.budget, "fold": job.cut.fold, "seed": job.repeat_seed}
    return where | {"outcomes": outcomes, "accounting": job.accounting.name, "error": failure.message}
