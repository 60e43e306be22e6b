"""Commands that use a trained model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from icucast.cli.app import Against, Allow, Overwrite, RunFolder, app
from icucast.cli.options import Data, reads_data


@app.command()
@reads_data
def predict(
    run: RunFolder,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")],
    reading: dict[str, Any],
    every_hour: Annotated[bool, typer.Option("--every-hour", help="Give each stay's trajectory.")] = False,
    variances: Annotated[bool, typer.Option("--variances", help="Add the epistemic and aleatoric variances.")] = False,
    meds: Annotated[bool, typer.Option("--meds", help="Write Parquet in the MEDS prediction schema.")] = False,
) -> None:
    """Write a model's predictions for other stays."""
    from icucast.api.predict import predict
    from icucast.model import UNCHECKED, load

    frame = predict(run, data, out, every_hour=every_hour, variances=variances, meds=meds, **reading)
    first, last = frame["time"].sort()[[0, -1]]
    hours = f"hour {first:g}" if first == last else f"hours {first:g} to {last:g}"
    made = frame["prediction"].count()
    count = f"{made:,}" if made == len(frame) else f"{made:,} of {len(frame):,} rows; `reason` explains the rest"
    print(f"Predictions: {count}. Stays: {frame['stay_id'].n_unique():,}, at {hours}. Written to {out}")
    if run.name == "builtin" and load(run).is_builtin:
        print(UNCHECKED)


@app.command()
@reads_data
def evaluate(
    run: RunFolder,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For metrics.json and report.html.")],
    reading: dict[str, Any],
    recalibrate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write a copy of the run, calibrated on this data."),
    ] = None,
    against: Against = None,
    allow: Allow = None,
    overwrite: Overwrite = False,
) -> None:
    """Test a saved model on other stays or, without labels, show what has shifted."""
    from icucast.api.evaluate import evaluate

    result = evaluate(
        run, data, out, recalibrate=recalibrate, against=against, allow=allow or (), overwrite=overwrite, **reading
    )
    print(f"{result.summary}\n\nReport: {out / 'report.html'}")
    if recalibrate:
        print(f"Recalibrated model: {recalibrate}")


@app.command()
@reads_data
def explain(
    run: RunFolder,
    data: Data,
    stay: Annotated[str, typer.Option(metavar="ID", help="The stay to explain.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="An .html file. It will hold patient data.")],
    reading: dict[str, Any],
) -> None:
    """Write a page that explains one stay's prediction."""
    from icucast.api.explain import explain

    predictions = explain(run, data, stay, out, **reading).predictions
    refused = predictions.drop_nulls("reason").group_by("reason", maintain_order=True).agg("outcome")
    for reason, outcomes in refused.iter_rows():
        print(f"No prediction of {', '.join(outcomes)}, as {reason}.")
    print(f"Page: {out}")


@app.command()
def serve(
    run: RunFolder,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token in ICUCAST_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free one.")] = 8000,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="NAME=UNIT", help="The unit of a variable that comes without one.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VARIABLE", help="The variable that a name stands for.")
    ] = None,
) -> None:
    """Score stays over HTTP, at POST /predict."""
    from icucast.api.serve import serve

    serve(run, host, port, unit=unit, rename=rename)
