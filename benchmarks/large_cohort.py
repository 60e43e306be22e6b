"""Time and peak memory of `icucast train` on 200,000 simulated stays by 96 variables, a quarter labelled.

    python benchmarks/large_cohort.py [options of train]

The cohort repeats 5,000 stays under new ids, so its accuracy means nothing. Each copy's numbers are scaled a
little, or `train` would take the copies for one patient.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import icucast, timed

STAYS, COPIES = 5_000, 40


def write(folder):
    from icucast import prepare, simulate
    from icucast.cohort.cohort import Events

    ward = simulate(STAYS, labelled=STAYS // 4, outcomes=("mortality",), variables=96)
    cohort = prepare(ward.events, labels=ward.labels)
    events, again = cohort.events, np.tile(np.arange(STAYS), COPIES)
    ids = np.array([f"{number:06d}" for number in range(len(again))], object)
    stays = replace(cohort.stays, id=ids, patient=ids)
    stays = replace(stays, **{name: getattr(cohort.stays, name)[again] for name in ("start", "end", "split")})
    offsets = np.append(0, np.cumsum(np.diff(events.offsets)[again]))
    is_number = np.array([not variable.levels for variable in cohort.variables])[events.variable]
    values = [np.where(is_number, events.value * (1 + 1e-4 * copy), events.value) for copy in range(COPIES)]
    events = Events(offsets, np.tile(events.time, COPIES), np.tile(events.variable, COPIES), np.concatenate(values))
    examples = replace(cohort.examples[again], stay=np.arange(len(again)))
    replace(cohort, stays=stays, events=events, examples=examples).save(Path(folder))
    print(len(events.time))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        code = f"import large_cohort; large_cohort.write({scratch!r})"
        events = int(timed(sys.executable, "-c", code, cwd=Path(__file__).parent).output)
        cost = icucast("train", scratch, "--out", Path(scratch, "run"), *sys.argv[1:])
        print(f"{STAYS * COPIES:,} stays, {events:,} events: {cost.seconds:.0f} s, {cost.gib:.1f} GiB")
