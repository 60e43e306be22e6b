"""`compare`: methods by label budgets by outcomes by folds."""

from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any, Unpack

from icucast.api.train import prepare_for_training
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError, listing
from icucast.recipes.registry import configured
from icucast.settings import SEED, SWITCH, between, check
from icucast.sources.options import ReadKeywords, documents_reading
from icucast.studies.plan import Plan, ResultTable, fold_repeats, listed, with_settings
from icucast.studies.study import Study, run_study
from icucast.validation.budgets import budget_of
from icucast.validation.checks import require_labels
from icucast.validation.contamination import cleared_for_training
from icucast.validation.folds import Candidate

_TABLE_TITLES = {"auroc": "AUROC", "auprc": "AUPRC", "mae": "Mean absolute error"}


@documents_reading
def compare(
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    methods: str | Iterable[str],
    budgets: str | int | Iterable[str | int] = "all",
    folds: int = 5,
    seeds: int = 1,
    seed: int = 0,
    apart: bool = False,
    every_hour: bool = False,
    trials: int = 0,
    preset: str | None = None,
    settings: dict[str, Any] | None = None,
    allow: Collection[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    **reading: Unpack[ReadKeywords],
) -> Study:
    """Cross-validate several methods at several label budgets, on the same folds and the same labels.

    Parameters
    ----------
    data : path, data frame or Cohort
        The stays' events, in any form that `prepare` reads, or a prepared cohort.
    out : path, optional
        The study's folder. The same call resumes a study in it. By default nothing is kept.
    methods : str or iterable of str
        The methods' names, such as "stack,boosting". The first is the tables' reference.
    budgets : str, int or iterable of them, default "all"
        Each is a number of labelled patients, a percentage of the training patients such as "10%", or "all".
    folds : int, default 5
        The number of folds of patients.
    seeds : int, default 1
        Repeat the cross-validation with this many seeds, each with new folds.
    seed : int, default 0
        The first seed.
    apart : bool, default False
        Give each outcome a model of its own. Otherwise one model learns them all.
    every_hour : bool, default False
        Train and test at each hour of a stay, as `train` does with the same keyword.
    preset : str, optional
        A named group of settings, such as "paper", for the methods that have it.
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
    candidates = with_settings(_candidates(listed(methods), preset), settings or {})
    sizes = tuple(dict.fromkeys(map(budget_of, listed(budgets) or [""])))
    check("--folds", folds, between(2, 100))
    check("--seeds", seeds, between(1, 100))
    check("--seed", seed, SEED)
    check("apart", apart, SWITCH)
    cohort = prepare_for_training(data, every_hour, **reading)
    if not cohort.outcomes:
        raise InputError("There are no labels to compare the methods on. Give --labels or --tasks.")
    cohort, cleared, cautions = cleared_for_training(cohort, list(candidates.values()))
    candidates = {one.name: one._replace(method=one.method.for_cohort(cohort)) for one in cleared}
    require_labels(cohort, folds)
    repeated = f", dealt anew for each of {seeds} seeds" if seeds > 1 else ""
    notes = [f"{folds} folds by patient{repeated}.", *cautions]
    if preset:
        notes.append(f"The preset {preset} applies to the methods that have it.")
    notes += [f"Set: {name}={value}." for name, value in (settings or {}).items()]
    plan = Plan(
        title=f"Comparing {listing(candidates, 4)}",
        candidates=candidates,
        tables=_tables(cohort, list(candidates), sizes),
        repeats=fold_repeats(folds, range(seed, seed + seeds)),
        apart=apart,
        trials=trials,
        notes=tuple(notes),
    )
    return run_study(plan, cohort, out, overwrite, allow, workers, cluster)


def _candidates(names: list[str], preset: str | None) -> dict[str, Candidate]:
    if not names:
        raise InputError("Name the methods to compare, such as --methods stack,boosting.")
    having = [name for name in names if preset in configured(name).presets] or names  # if none has, all refuse
    return {name: Candidate(name, configured(name, preset if name in having else None)) for name in names}


def _tables(cohort: Cohort, methods: list[str], budgets: tuple[str, ...]) -> tuple[ResultTable, ...]:
    tables = []
    for metric, title in _TABLE_TITLES.items():
        if row := {outcome.name: list[str]() for outcome in cohort.outcomes if metric in outcome.kind.metrics}:
            tables.append(ResultTable(title, metric, budgets, dict.fromkeys(methods, row), methods[0]))
    return tuple(tables)
