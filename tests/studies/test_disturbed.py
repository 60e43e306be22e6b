"""A study that is killed, or loses a worker, ends as an undisturbed one. These start real processes."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
from wards import small_ward

import icucast
from icucast.studies.executors import Local, Task
from icucast.training import together
from icucast.workers import cores

pytestmark = pytest.mark.slow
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
    found, dies, works = {}, lambda _: os._exit(9), lambda _: "a"
    with closing(Local(small_ward(), 2)) as executor:
        executor.run([Task(dies, 0), Task(works, 0), Task(works, 0), Task(works, 0)], found.__setitem__)
    assert "process ended" in found.pop(0).message
    assert found == dict.fromkeys((1, 2, 3), "a")


@pytest.mark.skipif(cores() < 2 or sys.platform != "linux", reason="needs two cores to share")
def test_workers_share_out_the_cores_and_keep_their_cohort():
    found, task = {}, Task(lambda cohort: (os.getpid(), id(cohort), frozenset(os.sched_getaffinity(0))), 0)
    with closing(Local(small_ward(), 2)) as executor:
        executor.run([task] * 6, found.__setitem__)
    first, second = (share for _, _, share in set(found.values()))
    assert not first & second and first | second == os.sched_getaffinity(0)


def test_workers_die_with_a_killed_parent(tmp_path):
    small_ward().save(tmp_path)
    (tmp_path / "parent.py").write_text(
        "import os, pathlib, time, icucast\n"
        "from icucast.studies.executors import Local, Task\n"
        "task = Task(lambda _: (pathlib.Path(f'{os.getpid()}.pid').touch(), time.sleep(600)), 0)\n"
        "Local(icucast.prepare('.'), 2).run([task], print)"
    )
    with ExitStack() as stack:
        started(stack, tmp_path, "parent")
        wait_for(lambda: list(tmp_path.glob("*.pid")))
        worker = psutil.Process(int(next(tmp_path.glob("*.pid")).stem))
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE)


SCRIPT = """
import sys
from dataclasses import dataclass

import icucast
from icucast.networks.heads import OutcomeNetwork
from icucast.networks.layers import Linear, mean_so_far
from icucast.recipes.neural import Neural
from icucast.recipes.registry import METHODS, Entry
from icucast.stored import stored


def pooled(inputs):
    return mean_so_far(inputs)


@stored
class Average(OutcomeNetwork):
    head: Linear

    def __call__(self, inputs, length, key):
        return self.head(pooled(inputs))


@stored
@dataclass(frozen=True)
class Averaging(Neural):
    def network(self, inputs, outcomes, key):
        return Average(Linear(inputs, outcomes, key))


METHODS["averaging"] = Entry(Averaging(), "")
where = {"cluster": sys.argv[1]} if ":" in sys.argv[1] else {"workers": int(sys.argv[1])}
study = icucast.compare(".", "own", methods="averaging", folds=2, settings={"steps": 20}, **where)
assert not study.failures, study.failures
print(study.ran, study.rows)
"""


def run_script(folder, script, where):
    """The number of jobs that the script's study ran, and its rows."""
    (folder / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py", where], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tuple(done.stdout.split(" ", 1))


def test_a_scripts_method_runs_in_workers_resumes_and_is_rerun_once_edited(tmp_path):
    small_ward().save(tmp_path)
    ran, rows = run_script(tmp_path, SCRIPT, "2")
    assert ran == "4"
    assert run_script(tmp_path, "# a comment" + SCRIPT, "2") == ("0", rows)
    ran, edited = run_script(tmp_path, SCRIPT.replace("return mean_so_far(inputs)", "return inputs"), "2")
    assert ran == "2" and edited != rows

    # In one process the first script gives its rows again, and a function redefined as in a notebook counts.
    again = SCRIPT[SCRIPT.index("study = ") :]
    ran, printed = run_script(tmp_path, SCRIPT + "def pooled(inputs): return inputs\n" + again, "1")
    assert f"{ran} {printed}" == f"2 {rows}2 {edited}"


def test_batches_of_jobs_in_processes_give_the_same(undisturbed, tmp_path, monkeypatch):
    monkeypatch.setattr(together, "device_memory", lambda: 1e9)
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
        small_ward().save(tmp_path)
        assert run_script(tmp_path, SCRIPT, address)[0] == "4"
    assert (out / "results.csv").read_text() == undisturbed
