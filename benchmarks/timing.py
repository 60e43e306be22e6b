"""Whole processes, timed from start to exit."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gib: float  # peak memory
    output: str


def timed(*command, cwd=None, cache=None):
    """`cache` is the folder for compiled code: an empty one makes a cold start."""
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 2**20, output)


def generate(folder, write, *arguments):
    """Fill a missing folder, in a process of its own, since a child's peak memory starts from its parent's."""
    if not folder.exists():
        folder.mkdir(parents=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write, folder, *arguments).result()


def icucast(*words, **options):
    return timed(sys.executable, "-m", "icucast", *words, **options)
