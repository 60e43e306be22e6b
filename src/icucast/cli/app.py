"""The Typer application that the commands join, and the parameters that several take."""

from pathlib import Path
from typing import Annotated

import typer

RunFolder = Annotated[
    Path, typer.Argument(metavar="RUN", help="The folder that `train` wrote, or `builtin` for the built-in model.")
]
Against = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="An existing score in the stays or labels, to compare with.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace icucast's earlier output in --out.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Accept that this variable, `prediction time` or `silence` gives a label away."),
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # plain help is quicker to print
    pretty_exceptions_enable=False,  # they would print local variables, which hold patient data
)


@app.callback()
def icucast() -> None:
    """Predict clinical outcomes from ICU time series when labels are scarce.

    Research software, not a medical device.
    """
