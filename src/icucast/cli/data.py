"""Commands that get data in."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from icucast.cli.app import Overwrite, app
from icucast.cli.options import Data, reads_data

if TYPE_CHECKING:
    from icucast.cohort.cohort import Cohort


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The data set: physionet2012.")],
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Its folder.  [default: NAME]")] = None,
    url: Annotated[str | None, typer.Option(help="A mirror of its folder at PhysioNet.")] = None,
) -> None:
    """Download a public data set."""
    from icucast.api.fetch import PHYSIONET_2012, fetch

    folder = fetch(name, to, url=url or PHYSIONET_2012)
    print(f"Sets A and B are in {folder}. Next: icucast train {folder / 'set-a.tar.gz'} --out run")
    print("Licence ODC-By 1.0. Cite Silva, Moody, Mark and Celi (2012), and Goldberger et al. (2000).")


@app.command()
@reads_data
def prepare(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="COHORT", help="The folder to save the cohort in.")],
    reading: dict[str, Any],
    overwrite: Overwrite = False,
) -> None:
    """Read data once, and account for every row."""
    from icucast.api.prepare import prepare

    print("\n".join(summary(prepare(data, out, overwrite=overwrite, **reading))))
    print(f"\nThe cohort is in {out}.")


def summary(cohort: "Cohort") -> list[str]:
    """What a cohort holds, and its audit, as lines."""
    audit, examples = cohort.audit, cohort.examples
    static = sum(variable.static for variable in cohort.variables)
    first, last = examples.time.min(), examples.time.max()
    when = f"hour {first:g}" if first == last else f"hours {first:g} to {last:g}"
    lines = [
        f"{len(set(examples.stay.tolist())):,} stays of {len(set(cohort.patients)):,} patients; "
        f"{len(examples):,} examples at {when}; {len(cohort.variables) - static} timed and {static} "
        "static variables"
    ]
    for outcome, labels in zip(cohort.outcomes, examples.labels.T, strict=True):
        positives = f", {(labels == 1).sum():,} positive" if outcome.binary else ", numeric"
        lines.append(f"{outcome.name}: {(labels == labels).sum():,} labels{positives}")
    counts = {
        "Stays": audit.flow,
        **{f"Rows: {table}": list(fates.items()) for table, fates in audit.rows.items()},
    }
    for heading, rows in (counts | {"Values": list(audit.changes.items())}).items():
        lines += ["", heading, *(f"{count:>13,}  {what}" for what, count in rows)] if rows else []
    return lines + (["", "Notes", *(f"  {note}" for note in audit.notes)] if audit.notes else [])
