"""Commands that weigh the evidence for a saved model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from icucast.cli.app import app
from icucast.cli.options import Data, reads_data


@app.command()
@reads_data
def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that train wrote.")],
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For metrics.json and report.html.")],
    reading: dict[str, Any],
    recalibrate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write a copy of the run, calibrated on this data."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")] = False,
) -> None:
    """Test a saved model on other labelled stays."""
    from icucast.verbs.evaluate import evaluate

    result = evaluate(run, data, out, recalibrate=recalibrate, overwrite=overwrite, **reading)
    print(f"{result.summary}\n\nReport: {out / 'report.html'}")
    if recalibrate:
        print(f"Recalibrated model: {recalibrate}")
