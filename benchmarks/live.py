"""The time of an hourly update and of a request, and the service's memory under load.

    python benchmarks/live.py physionet2012 [--run RUN] [--requests 10000]

Without a run it trains an every-hour `stack` on set A with 300 labels, and so without the built-in model.
The stays scored are set B's first.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil

import icucast
from icucast.cohort.splits import with_budget

STAYS, CLIENTS, ROUNDS = 100, 16, 5


def rows_of(cohort, stay):
    events, rows = cohort.events, []
    for event in range(*events.offsets[stay : stay + 2]):
        variable, value = cohort.variables[events.variable[event]], float(str(events.value[event]))
        time = None if variable.static else float(events.time[event])
        value = variable.levels[int(value)] if variable.levels else value
        rows.append({"stay_id": cohort.stays.id[stay], "time": time, "variable": variable.name, "value": value})
    return rows


def report(what, seconds):
    median, worst = 1000 * np.percentile(seconds, [50, 99])
    print(f"{what}: median {median:.2f} ms, 99th percentile {worst:.2f} ms ({len(seconds):,} times)")


def updates(model, stays):
    seconds = []
    for rows in stays:
        follower = model.follow()
        for hour in range(1, 49):
            new = [row for row in rows if math.ceil(row["time"] or 1) == hour]
            began = perf_counter()
            follower.add(new, time=hour)
            seconds.append(perf_counter() - began)
    report("An hourly update", seconds)


def send(port, bodies, count):
    """The status and the seconds of each request, over one connection."""
    found = []
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for number in range(count):
            began = perf_counter()
            connection.request("POST", "/predict", bodies[number % len(bodies)], {"Content-Type": "application/json"})
            answer = connection.getresponse()
            answer.read()
            found.append((answer.status, perf_counter() - began))
    return found


def requests(run, stays, count):
    bodies = [json.dumps({"events": rows}).encode() for rows in stays]
    command = [sys.executable, "-m", "icucast", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(line for line in server.stderr if line.startswith("Serving")).rpartition(":")[2])
            statuses, seconds = zip(*send(port, bodies, count // 10), strict=True)
            assert set(statuses) == {200}
            report(f"A stay of {np.mean([len(rows) for rows in stays]):.0f} events over HTTP", seconds)
            process, statuses, began = psutil.Process(server.pid), Counter(), perf_counter()
            memory, used = [process.memory_info().rss >> 20], sum(process.cpu_times()[:2])
            with ThreadPoolExecutor(CLIENTS) as pool:
                for _ in range(ROUNDS):
                    jobs = [pool.submit(send, port, bodies, count // ROUNDS // CLIENTS) for _ in range(CLIENTS)]
                    statuses.update(status for job in jobs for status, _ in job.result())
                    memory.append(process.memory_info().rss >> 20)
            rate, cpu = statuses.total() / (perf_counter() - began), sum(process.cpu_times()[:2]) - used
            print(f"{CLIENTS} clients: statuses {dict(statuses)}, {rate:.0f} a second, "
                  f"{1000 * cpu / statuses.total():.1f} ms of the server's CPU each")  # fmt: skip
            print(f"The server's MiB before, and after each fifth: {memory}")
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--run")
    parser.add_argument("--requests", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.run is None:
            cohort = with_budget(icucast.prepare(options.data / "set-a"), 300, 0)
            icucast.train(cohort, folder, folds=0, every_hour=True)
        cohort = icucast.prepare(sorted((options.data / "set-b").iterdir())[:STAYS])
        stays = [rows_of(cohort, stay) for stay in range(STAYS)]
        updates(icucast.load(options.run or folder), stays)
        requests(options.run or folder, stays, options.requests)


if __name__ == "__main__":
    main()
