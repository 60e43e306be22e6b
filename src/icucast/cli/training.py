"""Commands that train models."""

from pathlib import Path
from typing import Annotated, Any

import typer

from icucast.cli.app import Against, Allow, Overwrite, app
from icucast.cli.options import Data, reads_data
from icucast.errors import InputError


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the run.")] = Path("icucast-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Train on simulated stays, and say where the report is."""
    from icucast.api.demo import demo

    run = demo(out, overwrite=overwrite)
    print(f"These stays are simulated.\n{run.summary}\nReport: {out / 'report.html'}")


@app.command()
@reads_data
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model and its report.")],
    reading: dict[str, Any],
    method: Annotated[str, typer.Option(metavar="NAME", help="`icucast methods` lists them.")] = "stack",
    folds: Annotated[int, typer.Option(metavar="N", help="0 fits the final model alone.")] = 5,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the folds and the training.")] = 0,
    every_hour: Annotated[bool, typer.Option("--every-hour", help="Train and check at each hour.")] = False,
    start: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's encoder.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="Named settings, such as paper.")] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the method.")
    ] = None,
    split_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Hold out whole sites; with start, the latest stays.")
    ] = None,
    against: Against = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the held-out predictions here, outside the run.")
    ] = None,
    allow: Allow = None,
    overwrite: Overwrite = False,
) -> None:
    """Cross-validate and fit a model, and write its report."""
    from icucast.api.train import train

    run = train(
        data,
        out,
        method=method,
        folds=folds,
        seed=seed,
        every_hour=every_hour,
        preset=preset,
        settings=settings_of(changes),
        start=start,
        split_by=split_by,
        against=against,
        predictions=predictions,
        allow=allow or (),
        overwrite=overwrite,
        **reading,
    )
    print(f"{run.summary}\nReport: {out / 'report.html'}")
    if predictions:
        print(f"Held-out predictions: {predictions}")


@app.command()
def methods(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this one's settings.")] = None,
) -> None:
    """List the methods, or one method's settings."""
    from icucast.recipes.registry import configured, methods

    if name is not None:
        method = configured(name)
        print(*(f"{setting}={value}" for setting, value in method.settings().items()), sep="\n")
        print(f"Presets: {', '.join(method.presets) or 'none'}")
        return
    for entry in methods():
        abilities = ", ".join(ability.replace("_", " ") for ability, value in entry.items() if value is True)
        line = f"{entry['name']:22} {entry['description']}"
        print(f"{line} [{abilities}]" if abilities else line)


def settings_of(changes: list[str] | None) -> dict[str, str]:
    """Turn the NAME=VALUE texts of --set into a dict."""
    if bare := [change for change in changes or () if "=" not in change]:
        raise InputError(f"--set {bare[0]} has no value. Write NAME=VALUE; `icucast methods METHOD` lists the names.")
    return dict(change.split("=", 1) for change in changes or ())
