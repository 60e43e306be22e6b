"""`reproduce`: a paper's tables, with our figures beside its own."""

from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any

from icucast.api.prepare import is_prepared, prepare
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.studies.jobs import budget_of
from icucast.studies.named import Named, within_steps
from icucast.studies.plan import AVERAGE, Plan, ResultTable, listed, with_settings
from icucast.studies.study import Study, carry_out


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
    **reading: Any,
) -> Study:
    """Run a named study with its paper's cohort, splits and settings, and write it to `out`.

    `accounting` is "ours", "paper" or "both"; `defaults` swaps the paper's settings for icucast's. `tables`,
    `methods`, `budgets`, `folds`, `seeds` and `steps` reduce the study, and its notes say so. The same call
    resumes a study that was cut short. `reading` is as for `prepare`.
    """
    named = Named(study)
    shown, notes = _narrowed(named.tables(listed(tables)), listed(methods), listed(budgets))
    repeats, reductions = named.repeats(folds, seeds)
    entrants = {name: named.entrant(name, not defaults) for table in shown for name in table.rows}
    if steps is not None:
        entrants = {name: within_steps(entrant, steps) for name, entrant in entrants.items()}
        reductions.append(f"Reduced: at most {steps:,} steps in each stage of training.")
    notes += [f"Set: {name}={value}." for name, value in (settings or {}).items()]
    given = {name: value for name, value in reading.items() if value is not None}
    if changed := ReadOptions.of(**given).given("tasks", "labels", "variables", "drop", "split", "step", "min_age"):
        notes.append(f"Changed: the cohort was read with your own {listing(changed)}.")
    chosen = "icucast's default settings" if defaults else "the paper's settings"
    notes = [*named.notes, f"The methods have {chosen}.", *reductions, *notes]
    entrants, accountings = with_settings(entrants, settings or {}), named.accountings(accounting)
    plan = Plan(named.title, entrants, tuple(shown), repeats, accountings, named.apart, trials, tuple(notes))

    labelled = {"tasks": None} if is_prepared(data) else {}  # a prepared cohort has its labels already
    cohort = prepare(data, **named.content["reading"] | labelled | given)
    outcomes = [column for table in shown for column in table.columns if column != AVERAGE]
    outcomes += [entrant.guide for entrant in entrants.values() if entrant.guide]
    return carry_out(plan, named.fitted_to(cohort, outcomes), out, overwrite, allow, workers, cluster)


def _narrowed(tables: list[ResultTable], methods: list[str], budgets: list[str]) -> tuple[list[ResultTable], list[str]]:
    """Other budgets than the paper's have none of its figures beside them."""
    notes, known = [], dict.fromkeys(name for table in tables for name in table.rows)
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
