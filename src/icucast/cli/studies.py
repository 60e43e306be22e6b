"""Commands that run many trainings."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from icucast.cli.app import Allow, Overwrite, app
from icucast.cli.options import Data, reads_data
from icucast.cli.training import settings_of

if TYPE_CHECKING:
    from icucast.studies.study import Study


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Out = Annotated[Path, _option("DIR", "The study's folder. The same command resumes the study in it.")]
Trials = Annotated[int, _option("N", "Tune each model in this many trials, within its own labels.")]
Set = Annotated[
    list[str] | None,
    _option("[METHOD:]NAME=VALUE", "Change a setting of all methods, or of one. Repeatable.", "--set"),
]
Workers = Annotated[int | None, _option("N", "Processes on this machine.  [default: one to a core]")]
Cluster = Annotated[str | None, _option("ADDRESS", "Run the jobs on this Dask scheduler's workers.")]
_BUDGETS = "Numbers of labelled patients, percentages or all, such as 100,10%,all."


@app.command()
@reads_data
def compare(
    data: Data,
    methods: Annotated[str, _option("A,B", "The methods to compare with one another.")],
    out: Out,
    reading: dict[str, Any],
    budgets: Annotated[str, _option("LIST", _BUDGETS)] = "all",
    folds: Annotated[int, _option("N", "Folds of patients.")] = 5,
    seeds: Annotated[int, _option("N", "Repeat the cross-validation with this many seeds.")] = 1,
    seed: Annotated[int, _option("N", "The first seed.")] = 0,
    apart: Annotated[bool, typer.Option("--apart", help="Give each outcome a model of its own.")] = False,
    every_hour: Annotated[bool, typer.Option("--every-hour", help="Train and test at each hour.")] = False,
    trials: Trials = 0,
    preset: Annotated[str | None, _option("NAME", "For the methods that have it, such as paper.")] = None,
    settings: Set = None,
    allow: Allow = None,
    workers: Workers = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare methods at several label budgets, on paired folds."""
    from icucast.api.compare import compare

    study = compare(
        data,
        out,
        methods=methods,
        budgets=budgets,
        folds=folds,
        seeds=seeds,
        seed=seed,
        apart=apart,
        trials=trials,
        preset=preset,
        settings=settings_of(settings),
        allow=allow or (),
        workers=workers,
        cluster=cluster,
        every_hour=every_hour,
        overwrite=overwrite,
        **reading,
    )
    _show(study)


@app.command()
@reads_data
def reproduce(
    study: Annotated[str, typer.Argument(metavar="STUDY")],
    data: Data,
    out: Out,
    reading: dict[str, Any],
    tables: Annotated[str, _option("LIST", "Only these of the paper's tables, such as 2,3.")] = "",
    methods: Annotated[str, _option("A,B", "Only these rows.")] = "",
    budgets: Annotated[str, _option("LIST", f"In place of the paper's. {_BUDGETS}")] = "",
    accounting: Annotated[str | None, _option("ours|paper|both", "How labels are counted.")] = None,
    defaults: Annotated[bool, typer.Option("--defaults", help="Use icucast's settings, not the paper's.")] = False,
    folds: Annotated[int | None, _option("N", "In place of the study's number of folds.")] = None,
    seeds: Annotated[int | None, _option("N", "In place of the study's number of seeds.")] = None,
    steps: Annotated[int | None, _option("N", "The most steps in each stage of training.")] = None,
    trials: Trials = 0,
    settings: Set = None,
    allow: Allow = None,
    workers: Workers = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a paper's study, and print our figures beside its own.

    STUDY is autoselect-mimic, autoselect-physionet, autoselect-physionet2019, tp-amtl-physionet,
    tp-amtl-infection or tp-amtl-heart-failure.
    """
    from icucast.api.reproduce import reproduce

    done = reproduce(
        study,
        data,
        out,
        tables=tables,
        methods=methods,
        budgets=budgets,
        accounting=accounting,
        defaults=defaults,
        folds=folds,
        seeds=seeds,
        steps=steps,
        trials=trials,
        workers=workers,
        settings=settings_of(settings),
        allow=allow or (),
        cluster=cluster,
        overwrite=overwrite,
        **reading,
    )
    _show(done)


def _show(study: "Study") -> None:
    """Failed jobs give status 1, once all the others' results are written."""
    from icucast.report.study_text import repeated_failures

    print(replace(study, failures=[]))  # those go to stderr
    print(f"Ran {study.ran:,} jobs. The results are in {study.folder}.")
    for failure in repeated_failures(study.failures):
        print(f"icucast: failed: {failure}", file=sys.stderr)
    if study.failures:
        print("icucast: the same command tries the failed jobs again, and keeps the others.", file=sys.stderr)
        raise typer.Exit(1)
