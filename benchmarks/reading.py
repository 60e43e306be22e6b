"""The CPU time of reading data into a cohort, against that of another checkout.

    ICUCAST_BASELINE=../released/src python benchmarks/reading.py DATA [CASE ...] [--repeats 5]

DATA is a folder with the unpacked physionet2012, physionet2019, mimic3-demo, mimic4-demo and mimic4-demo-meds.
Both checkouts are copied and compiled, as an installed package is, and run by turns in this interpreter's environment.
Each figure is the best of several fresh processes. It is given with the imports that reading needs, and without.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).parents[1] / "src"
SIMULATED_STAYS = 4000
FOLDERS = {
    "physionet2012": ("physionet2012", {}),
    "physionet2019": ("physionet2019/training_setA", {}),
    "mimic3": ("mimic3-demo", {}),
    "mimic4": ("mimic4-demo", {"without": "chartevents"}),
    "meds": ("mimic4-demo-meds", {}),
}
SIMULATE = """
import pathlib, sys, icucast
icucast.simulate(int(sys.argv[1]), outcomes=("mortality",)).write(pathlib.Path(sys.argv[2]))
"""
READ = """
import json, sys, time
start = time.process_time()
import icucast
icucast.prepare(sys.argv[1], **json.loads(sys.argv[2]))
middle = time.process_time()
icucast.prepare(sys.argv[1], **json.loads(sys.argv[2]))
print(middle - start, time.process_time() - middle)
"""


def installed(source, folder):
    shutil.copytree(source / "icucast", folder / "icucast")
    compileall.compile_dir(folder, quiet=1)
    return folder


def run(source, code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def best_seconds(sources, path, options, repeats):
    """By [source, (first reading, second reading)]."""
    rounds = [[run(source, READ, path, json.dumps(options)).split() for source in sources] for _ in range(repeats)]
    return np.array(rounds, float).min(axis=0)


def input_of(case, data, scratch):
    if case in FOLDERS:
        folder, options = FOLDERS[case]
        return data / folder, options
    run(SOURCE, SIMULATE, SIMULATED_STAYS, scratch)
    return scratch / "events.csv", {"labels": str(scratch / "labels.csv")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=[*FOLDERS, "simulated"])
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()

    print("| data | baseline s | this s | ratio | without imports: baseline s | this s | ratio |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        baseline = installed(Path(os.environ["ICUCAST_BASELINE"]), scratch / "baseline")
        sources = [baseline, installed(SOURCE, scratch / "this")]
        for case in given.cases:
            seconds = best_seconds(sources, *input_of(case, given.data, scratch), given.repeats)
            figures = [f"{before:.2f} | {now:.2f} | {now / before:.2f}" for before, now in seconds.T]
            print(f"| {case} | {' | '.join(figures)} |", flush=True)
