"""Time and memory of each command, and of its Python call, on simulated cohorts of growing size.

    python benchmarks/scale.py 200 4000 40000

A quarter of the stays are labelled, and at least 200. Cold means no compiled code in the cache. The Python
call follows the warm command in its process, so it pays for neither imports nor compiling.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from timing import icucast, timed

SIMULATE = """
import sys, pathlib, icucast
stays, seed = map(int, sys.argv[1:])
icucast.simulate(stays, labelled=max(stays // 4, 200), outcomes=("mortality",), seed=seed).write(pathlib.Path())
"""
LABELS = {"labels": "labels.csv", "overwrite": True}
JOBS = {
    "prepare": (["events.csv"], LABELS | {"out": "cohort"}),
    "train": (["events.csv"], LABELS | {"out": "run"}),
    "predict": (["run", "events.csv"], {"out": "risks.csv"}),
    "evaluate": (["run", "other/events.csv"], LABELS | {"labels": "other/labels.csv", "out": "checked"}),
    "explain": (["run", "events.csv"], {"stay": "s0-000007", "out": "stay.html"}),
    "compare": (["cohort"], {"methods": "stack,boosting", "budgets": "80", "folds": 2, "out": "study"}),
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


def measured(verb, folder):
    given, named = JOBS[verb]
    words = [verb, *given, *(f"--{name}" if value is True else f"--{name}={value}" for name, value in named.items())]
    place = {"cwd": folder, "cache": folder / f"cache-{verb}"}
    cold = icucast(*words, **place)
    shutil.rmtree(folder / "study", ignore_errors=True)  # or it would resume
    code = COMMAND_THEN_CALL.format(words=words, verb=verb, given=given, named=named)
    warm, call = map(float, timed(sys.executable, "-c", code, **place).output.split()[-2:])
    return f"{cold.seconds:.1f} | {warm:.1f} | {call:.2f} | {cold.gib:.2f}"


if __name__ == "__main__":
    print("| command | stays | cold s | warm s | Python s | GiB |\n|---|---|---|---|---|---|")
    for stays in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            for seed, folder in enumerate([Path(scratch), Path(scratch, "other")]):
                folder.mkdir(exist_ok=True)
                timed(sys.executable, "-c", SIMULATE, stays, seed, cwd=folder)
            for verb in JOBS:
                print(f"| {verb} | {stays} | {measured(verb, Path(scratch))} |", flush=True)
