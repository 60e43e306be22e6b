"""A study's throughput against eager PyTorch: the forecaster (LSTM of 70, batch 64) on ten folds of a cohort.

    python benchmarks/studies.py COHORT --models 10 120 --steps 5000 --peer-models 2    # on a GPU
    python benchmarks/studies.py COHORT --models 4 --steps 2000                         # on two cores

COHORT is a prepared cohort, so Polars is not needed. PEERS_PYTHON names an interpreter that has PyTorch.
Both sides start from the same scaled inputs on disk. Our time has an empty compile cache, and includes
compiling and starting the worker processes; PyTorch's excludes its imports. On a CPU, PyTorch is given the
better of a process to a core and one process with every core.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from threading import Lock

import jax
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.scaling import Scaling
from icucast.recipes.pretraining import Pretraining
from icucast.studies.executors import Failure, Local, Task
from icucast.training.batches import Windows
from icucast.validation.budgets import TEST, Split
from icucast.workers import cores

FOLDS, RATES = 10, np.geomspace(5e-3, 5e-4, 12).tolist()
SETTINGS = Pretraining(encoders=1, width=70, batch=64, hidden=0.3)
_loading = Lock()


def write_inputs(cohort, scaling, folder):
    """Each fold's inputs, and a batch with first weights. Returns its loss and a gradient's norm."""
    with jax.default_device(jax.devices("cpu")[0]):
        for fold in range(FOLDS):
            windows = Windows.of(cohort.subset(Split(FOLDS, fold, 0).roles(cohort) != TEST), scaling)
            np.savez(folder / f"{fold}.npz", **windows._asdict())
        network = SETTINGS.forecaster(scaling.width, scaling.channels, jax.random.key(0))
        inputs, length = windows.draw(jax.random.key(1), SETTINGS.batch)
        loss, gradient = jax.value_and_grad(lambda it: it.losses(inputs, length, None).mean())(network)
        encoder = network.encoder
        weights = {"entry": encoder.entry.weight, "bias": encoder.entry.bias, "recurrent": encoder.recurrent}
        np.savez(folder / "check.npz", inputs=inputs, length=length, readout=network.readout.weight, **weights)
        return [float(loss), float(np.linalg.norm(gradient.encoder.recurrent))]


@cache
def windows_of(path):
    return jax.device_put(Windows(**np.load(path)))


def train_one(scaling, folder, fold, rate, steps, _cohort):
    with _loading:
        windows = windows_of(folder / f"{fold}.npz")
    settings, weights = (
        SETTINGS.changed({"rate": rate, "steps": steps}),
        np.full(scaling.channels, 1 / scaling.channels),
    )
    return float(settings.trained(scaling, windows, weights, jax.random.key(fold))[1].records["loss"][-1])


def ours(cohort, scaling, folder, models, steps):
    from studies import train_one  # by the name under which the workers can import it

    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.clear_caches()
    sys.modules["studies"].windows_of.cache_clear()
    tasks, losses = [Task(partial(train_one, scaling, folder, *model, steps), "all") for model in models], {}
    start = time.perf_counter()
    with closing(Local(cohort, None if jax.default_backend() == "cpu" else 1)) as executor:
        executor.run(tasks, losses.__setitem__)
        seconds = time.perf_counter() - start
    if failures := [loss for loss in losses.values() if isinstance(loss, Failure)]:
        sys.exit(failures[0].message)
    return seconds, [losses[place] for place in range(len(models))]


def pytorch(folder, models, steps, processes):
    """Each process's report."""
    command = [os.environ.get("PEERS_PYTHON", sys.executable), Path(__file__).with_name("studies_pytorch.py")]
    command += [folder, str(steps), str(cores() // processes)]
    shares = [[f"{fold}:{rate}" for fold, rate in models[part::processes]] for part in range(processes)]
    running = [subprocess.Popen([*command, *share], stdout=subprocess.PIPE) for share in shares]
    return [json.loads(process.communicate()[0]) for process in running]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--models", type=int, nargs="+", default=[10], help="folds first, then learning rates")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--peer-models", type=int, help="run this many in PyTorch, and extrapolate from them")
    options = parser.parse_args()
    cohort, grid = Cohort.load(options.cohort), [(fold, rate) for rate in RATES for fold in range(FOLDS)]
    scaling, on_cpu = Scaling.fit(cohort), jax.default_backend() == "cpu"
    print(f"{jax.devices()[0].device_kind}, {cores()} cores, {options.steps} steps a model")
    with tempfile.TemporaryDirectory() as scratch:
        folder, sample = Path(scratch), grid[: options.peer_models or max(options.models)]
        check, each_model = write_inputs(cohort, scaling, folder), np.inf
        for processes in {1, min(cores(), len(sample))} if on_cpu else {1}:
            reports = pytorch(folder, sample, options.steps, processes)
            np.testing.assert_allclose(reports[0]["check"], check, rtol=1e-4)
            assert (reports[0]["device"] == "cpu") == on_cpu, "PyTorch and JAX must use the same device"
            # Its fastest model stands for all, so that its warm-up counts for nothing.
            seconds = min(min(report["seconds"]) for report in reports) / processes
            each_model, loss = min(each_model, seconds), reports[0]["losses"][0]
            print(f"PyTorch, {processes} at once, {len(sample)} run: {seconds:.2f} s a model, loss {loss:.4f}")
        print(f"Both give the loss {check[0]:.5f} and the gradient norm {check[1]:.5f} on one batch.")
        for count in options.models:
            seconds, losses = ours(cohort, scaling, folder, grid[:count], options.steps)
            peer = each_model * count
            print(
                f"{count} models: icucast {seconds:.1f} s (loss {losses[0]:.4f}), "
                f"PyTorch {peer:.1f} s, ratio {peer / seconds:.1f}"
            )


if __name__ == "__main__":
    main()
