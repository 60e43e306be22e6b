"""Commands that get data in."""

from pathlib import Path
from typing import Annotated, Any

import typer

from icucast.cli.app import Overwrite, app
from icucast.cli.options import Data, reads_data


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The data set: physionet2012.")],
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Its folder.  [default: NAME]")] = None,
    url: Annotated[str | None, typer.Option(help="A mirror of its folder at PhysioNet.")] = None,
) -> None:
    """Download a public data set."""
    from icucast.api.fetch import PHYSIONET_2012, fetch

    folder = fetch(name, to, url=url or PHYSIONET_2012)
    print(f"Sets A, B and C are in {folder}. Next: icucast train {folder / 'set-a.tar.gz'} --out run")
    print("Licence ODC-By 1.0. Cite Silva, Moody, Mark and Celi (2012), and Goldberger et al. (2000).")


@app.command()
@reads_data
def prepare(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="COHORT", help="The folder to save the cohort in.")],
    reading: dict[str, Any],
    every_hour: Annotated[bool, typer.Option("--every-hour", help="Give each stay a label at each hour.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Read data once, and account for every row."""
    from icucast.api.prepare import prepare

    print(prepare(data, out, every_hour=every_hour, overwrite=overwrite, **reading).summary)
    print(f"\nThe cohort is in {out}.")
