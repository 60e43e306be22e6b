"""Small models to score live, stays as rows, and a real server on loopback."""

from contextlib import contextmanager
from functools import cache
from threading import Thread

import httpx
import numpy as np
import polars as pl
from wards import HOURS, quick, small_tables, small_ward

from icucast.api.serve import listening
from icucast.cohort.schedule import for_training
from icucast.live.events import live_coder
from icucast.model import Model
from icucast.service.server import server

FIGURES = ["time", "prediction", "low", "high"]


def fit(name, cohort, method=None):
    method = method or quick(name)
    return Model.fit(name, method, cohort, method.pretraining.run(cohort, 0), 0)


@cache
def one_time(name="logistic"):
    return fit(name, small_ward())


@cache
def every_hour(name="stack"):
    ward = small_ward()
    return fit(name, for_training(ward.subset(ward.examples.stay < 200)))


def some_events(stays=3):
    """Of stays that `every_hour` was not trained on."""
    events = small_tables().events
    return events.filter(pl.col("stay_id").is_in(small_tables().stays["stay_id"].tail(stays).implode()))


def one_stay():
    return some_events(1).to_dicts()


def arriving_late(rows, seed=0, batches=HOURS):
    """The rows in batches, each of them hours late and out of order."""
    delay = np.random.default_rng(seed).exponential(3, len(rows))
    order = np.argsort([(row["time"] or 0) + late for row, late in zip(rows, delay, strict=True)])
    return [[rows[place] for place in part] for part in np.array_split(order, batches)]


def figures(found):
    """[row, figure], with NaN for none, from a frame, a service's rows or a follower's risks."""
    if isinstance(found, dict):
        return np.array(list(found.values()), float)
    rows = found.to_dicts() if isinstance(found, pl.DataFrame) else found
    return np.array([[row[name] for name in FIGURES] for row in rows], float)


def assert_agree(found, expected):
    np.testing.assert_allclose(figures(found), figures(expected), rtol=1e-6, atol=1e-5)


@contextmanager
def serving(model, token=None):
    """A client of the model's service."""
    running = server(model, token, live_coder(model.variables))
    with listening("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            running.should_exit = True
            thread.join()
