"""Small simulated cohorts, and settings that fit them in a moment. Sharing their shapes saves compiling."""

from functools import cache

import icucast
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
    return icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels, hours=HOURS)
