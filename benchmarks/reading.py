"""Time and peak memory of `icucast prepare`, imports included.

python benchmarks/reading.py PHYSIONET_2012_FOLDER    the raw files
python benchmarks/reading.py 20000 200000             generated stays: 96 variables, 500 events each
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl


def generate(stays, path):
    random = np.random.default_rng(0)
    names = pl.Series([f"variable {number}" for number in range(96)])
    with path.open("wb") as file:
        for first in range(0, stays, 1000):
            stay = np.repeat(np.arange(first, min(first + 1000, stays)), 500)
            columns = {
                "stay_id": stay,
                "time": random.uniform(0, 48, len(stay)).round(2),
                "variable": names[random.integers(0, 96, len(stay))],
                "value": random.normal(80, 20, len(stay)).round(1),
            }
            pl.DataFrame(columns).write_csv(file, include_header=first == 0)
    return path


for argument in sys.argv[1:] or sys.exit(__doc__):
    with tempfile.TemporaryDirectory() as scratch:
        data = generate(int(argument), Path(scratch, "events.csv")) if argument.isdigit() else argument
        began = time.perf_counter()
        command = [sys.executable, "-m", "icucast", "prepare", data, "--out", Path(scratch, "cohort")]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("prepare failed")
        seconds, processor = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        print(f"{argument}: {seconds:.1f} s, {processor:.1f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GiB")
