"""`reproduce`: a paper's tables, with our figures beside its own."""

from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any, Unpack

from icucast.api.prepare import is_prepared
from icucast.api.train import prepare_for_training
from icucast.errors import InputError, listing
from icucast.settings import SWITCH, check
from icucast.sources.options import ReadKeywords, ReadOptions, documents_reading
from icucast.studies.named import NamedStudy, within_steps
from icucast.studies.plan import AVERAGE, Plan, ResultTable, listed, with_settings
from icucast.studies.study import Study, run_study
from icucast.validation.budgets import budget_of
from icucast.validation.checks import refuse_dominant_weights

_COHORT_OPTIONS = ("tasks", "labels", "variables", "drop", "split", "step", "min_age", "span")


@documents_reading
def reproduce(
    study: str,
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    tables: str | Iterable[str | int] = (),
    methods: str | Iterable[str] = (),
    budgets: str | int | Iterable[str | int] = (),
    accounting: str | None = None,
    defaults: bool = False,
    folds: int | None = None,
    seeds: int | None = None,
    steps: int | None = None,
    trials: int = 0,
    settings: dict[str, Any] | None = None,
    allow: Collection[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    **reading: Unpack[ReadKeywords],
) -> Study:
    """Run a paper's study with its cohort, splits and settings, and set our figures beside its own.

    The study's notes name every option that departs from the paper.

    Parameters
    ----------
    study : str
        "autoselect-mimic", "autoselect-physionet", "autoselect-physionet2019", "tp-amtl-physionet",
        "tp-amtl-infection" or "tp-amtl-heart-failure".
    data : path, data frame or Cohort
        The stays' events, in any form that `prepare` reads, or a prepared cohort.
    out : path, optional
        The study's folder. The same call resumes a study in it. By default nothing is kept.
    tables : str or iterable, optional
        Only these of the paper's tables, such as "2,3".
    methods : str or iterable of str, optional
        Only these rows of the tables.
    budgets : str, int or iterable of them, optional
        Label budgets in place of the paper's, written as for `compare`.
    accounting : {"ours", "paper", "both"}, optional
        How labels are counted. Ours counts every label used, and leaves unknown ones out. Each study has a default.
    defaults : bool, default False
        Use icucast's default settings in place of the paper's.
    folds : int, optional
        In place of the study's own number of folds.
    seeds : int, optional
        In place of the study's own number of seeds.
    steps : int, optional
        The most steps in each stage of training.
    trials : int, default 0
        Tune each model in this many trials, within its own labels.
    settings : dict, optional
        Settings to change: `{"steps": 500}` in every method that has it, `{"tp-amtl:width": 16}` in one.
    allow : collection of str, optional
        Variables to keep although they predict a label almost perfectly.
    workers : int, optional
        The number of processes on this machine. By default, one to a core.
    cluster : str, optional
        The address of a Dask scheduler, whose workers then run the jobs.
    overwrite : bool, default False
        Replace another study in `out`. The jobs that the two have in common are kept.

    Returns
    -------
    Study
        The tables, every fold's metrics, and any jobs that failed.
    """
    check("defaults", defaults, SWITCH)
    named = NamedStudy(study)
    shown, notes = _narrowed(named.tables(listed(tables)), listed(methods), listed(budgets))
    repeats, reductions = named.repeats(folds, seeds)
    candidates = {name: named.candidate(name, not defaults) for table in shown for name in table.rows}
    if steps is not None:
        candidates = {name: within_steps(candidate, steps) for name, candidate in candidates.items()}
        reductions.append(f"Reduced: at most {steps:,} steps in each stage of training.")
    notes += [f"Set: {name}={value}." for name, value in (settings or {}).items()]
    given: dict[str, Any] = {name: value for name, value in reading.items() if value is not None}
    if changed := ReadOptions.of(**given).given(*_COHORT_OPTIONS):
        notes.append(f"Changed: the cohort was read with your own {listing(changed)}.")
    chosen = "icucast's default settings" if defaults else "the paper's settings"
    notes = [*named.content["notes"], f"The methods have {chosen}.", *reductions, *notes]
    plan = Plan(
        title=named.content["title"],
        candidates=with_settings(candidates, settings or {}),
        tables=tuple(shown),
        repeats=repeats,
        accountings=named.accountings(accounting),
        apart=named.content["apart"],
        trials=trials,
        notes=tuple(notes),
    )

    labelled = {"tasks": None} if is_prepared(data) else {}  # a prepared cohort has its labels already
    cohort = prepare_for_training(data, **named.content["reading"] | labelled | given)
    refuse_dominant_weights(cohort)
    outcomes = [column for table in shown for column in table.columns if column != AVERAGE]
    outcomes += [candidate.guide for candidate in candidates.values() if candidate.guide]
    return run_study(plan, named.fitted_to(cohort, outcomes), out, overwrite, allow, workers, cluster)


def _narrowed(tables: list[ResultTable], methods: list[str], budgets: list[str]) -> tuple[list[ResultTable], list[str]]:
    """The tables with only these methods and at these budgets, and notes that say so."""
    notes = []
    known = dict.fromkeys(name for table in tables for name in table.rows)
    if unknown := [name for name in methods if name not in known]:
        raise InputError(f"These tables have no method {listing(unknown)}. Choose from {listing(known, 20)}.")
    if methods:
        notes.append(f"Reduced: only {listing(methods, 20)}.")
        rows = [{name: row for name, row in table.rows.items() if name in methods} for table in tables]
        tables = [table._replace(rows=own) for table, own in zip(tables, rows, strict=True) if own]
    if sizes := tuple(dict.fromkeys(map(budget_of, budgets))):
        notes.append(f"Changed: the budgets are {listing(sizes, 20)}.")
        tables = [table.at(sizes) for table in tables]
    return tables, notes
