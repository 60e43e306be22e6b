"""Time and memory of each command, and of its Python call, on simulated cohorts of growing size.

    python benchmarks/scale.py 200 4000 40000

A quarter of the stays are labelled, and at least 200. The Python call follows the command in its process, so it pays
for no imports.
"""

import sys
import tempfile
from pathlib import Path

from timing import timed

SIMULATE = """
import sys, pathlib, icucast, polars as pl
stays, seed = map(int, sys.argv[1:])
ward = icucast.simulate(stays, labelled=max(stays // 4, 200), outcomes=("mortality",), seed=seed)
ward.write(pathlib.Path())
ward.stays.with_columns(site=pl.col("patient_id").rank("dense") % 5).write_csv("stays.csv")
onset = pl.when(pl.col("mortality") == 1).then(pl.int_range(pl.len()) % 40 + 6)
ward.labels.select("stay_id", shock_onset=onset).write_csv("onsets.csv")
"""
LABELS = {"labels": "labels.csv", "overwrite": True}
ROLLING = {"labels": "onsets.csv", "within": 24, "every_hour": True, "hours": 24}
JOBS = {
    "`prepare`": ("prepare", ["events.csv"], LABELS | {"out": "cohort"}),
    "`train`": ("train", ["events.csv"], LABELS | {"out": "run"}),
    "`train --split-by`": (
        "train",
        ["events.csv"],
        LABELS | {"stays": "stays.csv", "split_by": "site", "out": "sites"},
    ),
    "`train --within 24 --every-hour`": ("train", ["events.csv"], LABELS | ROLLING | {"out": "ward"}),
    "`predict`": ("predict", ["run", "events.csv"], {"out": "risks.csv"}),
    "`predict builtin`": ("predict", ["builtin", "events.csv"], {"out": "risks.csv"}),
    "`evaluate`": ("evaluate", ["run", "other/events.csv"], LABELS | {"labels": "other/labels.csv", "out": "checked"}),
    "`evaluate` without labels": ("evaluate", ["run", "other/events.csv"], {"out": "watched", "overwrite": True}),
    "`explain`": ("explain", ["run", "events.csv"], {"stay": "s0-000007", "out": "stay.html"}),
    "`compare`": ("compare", ["cohort"], {"methods": "stack,boosting", "budgets": "80", "folds": 2, "out": "study"}),
}
COMMAND_THEN_CALL = """
import shutil, time
start = time.perf_counter()
import icucast.cli
icucast.cli.app({words!r}, standalone_mode=False)
middle = time.perf_counter()
shutil.rmtree("study", ignore_errors=True)
icucast.{verb}(*{given!r}, **{named!r})
print(middle - start, time.perf_counter() - middle)
"""


def measured(verb, given, named, folder):
    """The seconds of the command and of the call, and the GiB of both."""
    options = {"--" + name.replace("_", "-"): value for name, value in named.items()}
    words = [verb, *given, *(flag if value is True else f"{flag}={value}" for flag, value in options.items())]
    code = COMMAND_THEN_CALL.format(words=words, verb=verb, given=given, named=named)
    cost = timed(sys.executable, "-c", code, cwd=folder, cache=folder / "cache")
    return *map(float, cost.output.split()[-2:]), cost.gib


def main(sizes, scratch):
    for stays in sizes:
        for seed, folder in enumerate([scratch / stays, scratch / stays / "other"]):
            folder.mkdir()
            timed(sys.executable, "-c", SIMULATE, stays, seed, cwd=folder)
    print("| Command |", *(f"{int(stays):,} stays |" for stays in sizes), "GiB at the most |")
    for name, job in JOBS.items():
        costs = [measured(*job, scratch / stays) for stays in sizes]
        print(
            "|",
            name,
            "|",
            *(f"{command:.1f} / {call:.1f} |" for command, call, _ in costs),
            f"{costs[-1][2]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:], Path(folder))
