"""How well compact fingerprints of the open training stays recognise them, and whom else they match.

python benchmarks/fingerprints.py physionet2012 physionet2019 [DATA ...]
"""

import sys
from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl

import icucast
from icucast.cohort.cohort import Events
from icucast.validation.fingerprints import Fingerprints

VITALS = ("heart_rate", "_bp", "respiratory_rate", "temperature", "spo2")


def disguised(cohort, kept):
    """The cohort under other ids, with some of its events."""
    events = cohort.events
    offsets = np.append(0, kept.cumsum())[events.offsets]
    events = Events(offsets, events.time[kept], events.variable[kept], events.value[kept])
    ids = "other " + cohort.stays.id
    return replace(cohort, stays=replace(cohort.stays, id=ids, patient=ids), events=events)


def by_hour(cohort):
    """The cohort as a grid gives it: each variable's mean in each hour, at the end of that hour."""
    events = cohort.events
    stay = np.repeat(np.arange(len(cohort.stays.id)), np.diff(events.offsets))
    table = pl.DataFrame(
        {"stay": stay, "time": np.ceil(events.time), "variable": events.variable, "value": events.value}
    )
    means = table.group_by("stay", "time", "variable").mean().sort("stay", "time", "variable")
    stay, time, variable, value = (column.to_numpy() for column in means)
    offsets = stay.searchsorted(np.arange(len(events.offsets)))
    return replace(cohort, events=Events(offsets, time, variable, value))


def disguises(cohort):
    """Names, each with one or more masks of the events that are kept."""
    events = cohort.events
    vital = np.array([any(name in (one.concept or "") for name in VITALS) for one in cohort.variables])
    for hours in (48, 24, 12, 6):
        yield f"first {hours} hours", [events.time <= hours]
    yield "vital signs only", [vital[events.variable]]
    halves = [np.random.default_rng(seed).random(len(vital)) < 0.5 for seed in range(6)]
    yield "a random half of the variables", [half[events.variable] for half in halves]
    yield "no vital signs", [~vital[events.variable]]


def main(year_2012, year_2019, *others):
    trained = [icucast.prepare(year_2012, split=name) for name in ("set-a", "set-b")] + [icucast.prepare(year_2019)]
    packed = reduce(Fingerprints.joined, [Fingerprints.of(cohort, compact=True) for cohort in trained]).to_bytes()
    fingerprints = Fingerprints.from_bytes(packed)
    print(f"{len(fingerprints.until):,} stays in {len(packed):,} bytes")
    for cohort in (trained[0], trained[2]):
        for name, masks in disguises(cohort):
            share = np.mean([fingerprints.recognise(disguised(cohort, kept)).seen for kept in masks])
            print(f"{cohort.source}, {name}: {share:.1%}")
        averaged = by_hour(cohort)
        share = fingerprints.recognise(disguised(averaged, averaged.events.time < np.inf)).seen.mean()
        print(f"{cohort.source}, averaged by hour: {share:.1%}")
    for data in (icucast.simulate(20_000, hours=24).events, *others):
        found = ~np.isnan(fingerprints.recognise(icucast.prepare(data, hours=24)).until)
        print(f"{data if isinstance(data, str) else 'simulated'}: {found.sum():,} of {len(found):,} stays match")


if __name__ == "__main__":
    main(*sys.argv[1:])
