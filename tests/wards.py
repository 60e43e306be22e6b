"""Small simulated cohorts, and settings that fit them in a moment. Sharing their shapes saves compiling."""

from functools import cache

import numpy as np

import icucast
from icucast.cohort.cohort import NO_START, Cohort, Events, Examples, Stays
from icucast.recipes.registry import METHODS, configured

HOURS = 12
QUICK = {
    "pretraining.steps": 50,
    "pretraining.width": 12,
    "pretraining.batch": 32,
    "width": 12,
    "steps": 100,
    "batch": 32,
    "rate": 0.02,
    "trees": 40,
    "samples": 4,
}


def quick_settings(name):
    return {key: value for key, value in QUICK.items() if key in METHODS[name].method.settings()}


def quick(name):
    return configured(name, settings=quick_settings(name))


@cache
def small_tables():
    return icucast.simulate(500, outcomes=("shock", "days"), variables=4, useful=2, hours=HOURS)


@cache
def small_ward():
    ward = small_tables()
    return icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels, hours=HOURS, outcome=("shock", "days"))


def cohort_of(variables, events, examples):
    """From (stay, time, variable, value) rows and sorted (stay, time) pairs, with stays numbered from 0."""
    stay, time, variable, value = np.array(sorted(events), float).reshape(-1, 4).T
    count = 1 + int(max([*stay, *(pair[0] for pair in examples)]))
    ids = np.array([str(number) for number in range(count)], object)
    stays = Stays(ids, ids, np.full(count, NO_START), np.full(count, np.nan), np.full(count, "", object))
    coded = Events(np.searchsorted(stay, np.arange(count + 1)), time, variable.astype("i2"), value.astype("f4"))
    example_stay, example_time = np.array(examples, float).T
    return Cohort(variables, (), stays, coded, Examples.unlabelled(example_stay.astype(int), example_time))
