"""Time and memory of each command, and of its Python call, on simulated cohorts of growing size.

    python benchmarks/scale.py 200 4000 40000
    python benchmarks/scale.py 200000 --variables 96 --only train

A quarter of the stays are labelled, and at least 200. Cold means no compiled code in the cache. The Python
call is the second in its process, so it pays for neither imports nor compiling.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from timing import icucast, timed

PART = 10_000  # stays simulated at a time
SIMULATE = """
import sys, polars as pl, icucast
stays, variables, part, first_seed = map(int, sys.argv[1:])
labels = []
for seed, start in enumerate(range(0, stays, part), first_seed):
    size = min(part, stays - start)
    labelled = max(size // 4, 200)
    ward = icucast.simulate(size, labelled=labelled, outcomes=("mortality",), variables=variables, seed=seed)
    ward.events.write_csv(f"events/{seed}.csv")
    labels.append(ward.labels)
pl.concat(labels).write_csv("labels.csv")
"""
JOBS = {
    "prepare": (["events"], {"labels": "labels.csv", "out": "cohort", "overwrite": True}),
    "train": (["events"], {"labels": "labels.csv", "out": "run", "overwrite": True}),
    "predict": (["run", "events"], {"out": "risks.csv"}),
    "evaluate": (
        ["run", "other/events"],
        {"labels": "other/labels.csv", "out": "checked", "overwrite": True},
    ),
    "explain": (["run", "events"], {"stay": "s0-000007", "out": "stay.html"}),
    "compare": (["cohort"], {"methods": "stack,boosting", "budgets": "100", "folds": 2, "out": "study"}),
}
TWICE = """
import shutil, time, icucast
for _ in range(2):
    shutil.rmtree("study", ignore_errors=True)
    start = time.perf_counter()
    icucast.{}(*{!r}, **{!r})
print(time.perf_counter() - start)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stays", type=int, nargs="+")
    parser.add_argument("--variables", type=int, default=16)
    parser.add_argument("--only", choices=JOBS, help="one cold run of this command alone")
    options = parser.parse_args()
    print("| command | stays | cold s | warm s | Python s | GiB |\n|---|---|---|---|---|---|")
    for stays in options.stays:
        with tempfile.TemporaryDirectory() as scratch:
            for first_seed, folder in enumerate([Path(scratch), Path(scratch, "other")][: 1 if options.only else 2]):
                (folder / "events").mkdir(parents=True)
                timed(
                    sys.executable,
                    "-c",
                    SIMULATE,
                    stays,
                    options.variables,
                    PART,
                    1000 * first_seed,
                    cwd=folder,
                )
            for verb in [options.only] if options.only else JOBS:
                print(f"| {verb} | {stays} | {measured(verb, Path(scratch), bool(options.only))} |", flush=True)


def measured(verb, folder, once):
    given, named = JOBS[verb]
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in named.items()]
    place = {"cwd": folder, "cache": folder / f"cache-{verb}"}
    cold = icucast(verb, *given, *flags, **place)
    if once:
        return f"{cold.seconds:.1f} | | | {cold.gib:.2f}"
    shutil.rmtree(folder / "study", ignore_errors=True)  # or it would resume
    warm = icucast(verb, *given, *flags, **place)
    python = timed(sys.executable, "-c", TWICE.format(verb, given, named), **place).output.split()[-1]
    return f"{cold.seconds:.1f} | {warm.seconds:.1f} | {float(python):.2f} | {cold.gib:.2f}"


if __name__ == "__main__":
    main()
