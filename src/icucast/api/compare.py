"""`compare`: methods by label budgets by outcomes by folds."""

from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any

from icucast.api.prepare import prepare
from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import without_test_split
from icucast.errors import InputError, listing
from icucast.recipes.registry import configured
from icucast.studies.jobs import budget_of
from icucast.studies.plan import Entrant, Plan, ResultTable, fold_repeats, listed, with_settings
from icucast.studies.study import Study, carry_out
from icucast.validation.checks import require_labels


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
    trials: int = 0,
    preset: str | None = None,
    settings: dict[str, Any] | None = None,
    allow: Collection[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Study:
    """Cross-validate each method at each budget on the same folds and labels, and write the study to `out`.

    Paired differences are from the first method. A budget is a number of labelled patients, a percentage or
    "all". `seeds` repeats the cross-validation; `apart` gives each outcome its own model; `trials` tunes
    every model. The same call resumes a study that was cut short. `reading` is as for `prepare`.
    """
    entrants = with_settings(_entrants(listed(methods), preset), settings or {})
    sizes = tuple(dict.fromkeys(map(budget_of, listed(budgets) or [""])))
    if not (2 <= folds <= 100 and 1 <= seeds <= 100 and 0 <= seed < 2**31):
        raise InputError("--folds must be from 2 to 100, --seeds from 1 to 100, and --seed from 0 to 2147483647.")
    cohort = without_test_split(prepare(data, **reading), bool(reading.get("split")))
    if not cohort.outcomes:
        raise InputError("There are no labels to compare the methods on. Give --labels or --tasks.")
    require_labels(cohort, folds)
    notes = [f"{folds} folds by patient" + f", dealt anew for each of {seeds} seeds" * (seeds > 1) + "."]
    notes += [f"The preset {preset} applies to the methods that have it."] * bool(preset)
    notes += [f"Set: {name}={value}." for name, value in (settings or {}).items()]
    repeats, tables = fold_repeats(folds, range(seed, seed + seeds)), _tables(cohort, list(entrants), sizes)
    plan = Plan(
        f"Comparing {listing(entrants, 4)}",
        entrants,
        tables,
        repeats,
        apart=apart,
        trials=trials,
        notes=(*notes,),
    )
    return carry_out(plan, cohort, out, overwrite, allow, workers, cluster)


def _entrants(names: list[str], preset: str | None) -> dict[str, Entrant]:
    if not names:
        raise InputError("Name the methods to compare, such as --methods stack,boosting.")
    having = [name for name in names if preset in configured(name).presets] or names  # if none has, all refuse
    return {name: Entrant(configured(name, preset if name in having else None)) for name in names}


def _tables(cohort: Cohort, methods: list[str], budgets: tuple[str, ...]) -> tuple[ResultTable, ...]:
    tables = []
    for title, metric, binary in (
        ("AUROC", "auroc", True),
        ("AUPRC", "auprc", True),
        ("Mean absolute error", "mae", False),
    ):
        if row := {outcome.name: list[str]() for outcome in cohort.outcomes if outcome.binary == binary}:
            tables.append(ResultTable(title, metric, budgets, dict.fromkeys(methods, row), methods[0]))
    return tuple(tables)
