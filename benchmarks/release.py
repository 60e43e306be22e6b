"""The default job beside release 0.1.0's, on PhysioNet 2012 set C. Each figure is the best of three whole processes.

    python -m venv release && release/bin/pip install ../release-0.1.0
    RELEASE_PYTHON=release/bin/python python benchmarks/release.py

The two run by turns, each with its own cache of compiled code, so that all but the first run are warm.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl
from protocol import unpacked
from timing import timed

REPEATS = 3


def main(scratch):
    stays = unpacked("physionet2012-c") / "set-c"
    outcomes = pl.read_csv(stays.with_name("Outcomes-c.txt"))
    outcomes.select(stay_id="RecordID", mortality="In-hospital_death").sample(300, seed=0).write_csv(
        scratch / "300.csv"
    )
    (scratch / "one").mkdir()
    shutil.copy(min(stays.iterdir()), scratch / "one")
    jobs = {
        "`train` with 300 labels": ("train", stays, "--labels", scratch / "300.csv", "--out", "few", "--overwrite"),
        "`train` with all 4,000": ("train", stays, "--out", "all", "--overwrite"),
        "`predict` for one stay": ("predict", "few", scratch / "one", "--out", "risks.csv"),
        "`predict` for 4,000": ("predict", "few", stays, "--out", "risks.csv"),
    }
    pythons = {scratch / "release": Path(os.environ["RELEASE_PYTHON"]).absolute(), scratch / "this": sys.executable}
    for folder in pythons:
        folder.mkdir()

    print("| Command | Seconds | Release 0.1.0 | Times as fast | GiB | Release 0.1.0 |\n|---|---|---|---|---|---|")
    for name, words in jobs.items():
        rounds = [
            [timed(python, "-m", "icucast", *words, cwd=folder, cache=folder) for folder, python in pythons.items()]
            for _ in range(REPEATS)
        ]
        before, now = map(min, zip(*rounds, strict=True))
        times = f"{now.seconds:.2f} | {before.seconds:.2f} | {before.seconds / now.seconds:.1f}"
        print(f"| {name} | {times} | {now.gib:.2f} | {before.gib:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
