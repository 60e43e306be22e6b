"""A study that is killed, or loses a worker, ends as an undisturbed one. These start real processes, so they
run only with the slow tests, where ICUCAST_TEST_DATA is set."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import pytest
from wards import small_ward

import icucast
from icucast.studies import executors
from icucast.studies.executors import Local, Task

pytestmark = pytest.mark.skipif(not os.environ.get("ICUCAST_TEST_DATA"), reason="slow: set ICUCAST_TEST_DATA")
STUDY = {"methods": "logistic,boosting", "budgets": "60,120,all", "folds": 4, "settings": {"trees": 60}}
JOBS = 4 + 2 * 3 * 4


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    study = icucast.compare(small_ward(), tmp_path_factory.mktemp("undisturbed"), workers=1, **STUDY)
    return (study.folder / "results.csv").read_text()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def finished(out):
    return len(list(out.glob("jobs/[!.]*.json")))


def started(stack, folder, *command):
    process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *map(str, command)], cwd=folder))
    stack.callback(process.kill)
    return process


def test_a_killed_study_resumes(undisturbed, tmp_path):
    small_ward().save(tmp_path)
    options = "--methods logistic,boosting --budgets 60,120,all --folds 4 --set trees=60 --workers 2"
    with ExitStack() as stack:
        started(stack, tmp_path, "icucast", "compare", ".", "--out", "study", *options.split())
        wait_for(lambda: finished(tmp_path / "study") >= 10)
    assert not (tmp_path / "study/results.csv").exists()
    study = icucast.compare(tmp_path, tmp_path / "study", workers=1, **STUDY)
    assert 0 < study.ran <= JOBS - 10
    assert (tmp_path / "study/results.csv").read_text() == undisturbed


def test_a_process_that_dies_fails_only_its_own_job():
    # Built-in callables, which a worker can unpickle. `next` takes the cohort as an unused default.
    found, dies, works = {}, partial(next, map(os._exit, [9])), partial(next, iter("a"))
    with closing(Local(small_ward(), 2)) as executor:
        executor.run([Task(dies, 0), Task(works, 0), Task(works, 0), Task(works, 0)], found.__setitem__)
    assert "process ended" in found.pop(0).message
    assert found == dict.fromkeys((1, 2, 3), "a")


def test_the_gpus_batches_in_processes_give_the_same(undisturbed, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "device_memory", lambda: 1e9)
    icucast.compare(small_ward(), tmp_path, workers=2, **STUDY)
    assert (tmp_path / "results.csv").read_text() == undisturbed


def test_losing_a_dask_worker_changes_nothing(undisturbed, tmp_path):
    import distributed

    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:
        started(stack, tmp_path, "dask", "scheduler", *local, "--port", 0, "--scheduler-file", "scheduler.json")
        client = stack.enter_context(distributed.Client(scheduler_file=tmp_path / "scheduler.json"))
        address, alone = (
            client.scheduler.address,
            ("--no-nanny", "--nthreads", 1, "--local-directory", tmp_path),
        )
        workers = [started(stack, tmp_path, "dask", "worker", address, *local, *alone) for _ in range(2)]
        client.wait_for_workers(2, timeout=120)
        out, pool = tmp_path / "study", stack.enter_context(ThreadPoolExecutor())
        study = pool.submit(icucast.compare, small_ward(), out, cluster=address, **STUDY)
        wait_for(lambda: finished(out) >= 8 or study.done())
        workers[0].kill()
        assert finished(out) < JOBS - 2
        assert not study.result().failures
        assert len(client.nthreads()) == 1
        assert not any(
            "icucast" in str(names) for names in client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        )
    assert (out / "results.csv").read_text() == undisturbed
