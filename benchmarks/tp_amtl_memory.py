"""The peak memory of `tp-amtl` on 16 outcomes over 336 hours, with the default batch, width and layers.

    python benchmarks/tp_amtl_memory.py

The stays are simulated and their labels are random. Steps and samples run one after another, so a few
of them reach the peak.
"""

import resource

import numpy as np

import icucast
from icucast.model import Model
from icucast.recipes.registry import configured

STAYS, OUTCOMES, HOURS, LIMIT = 300, 16, 336, 6 * 2**30


def simulated():
    ward, random = icucast.simulate(STAYS, hours=HOURS), np.random.default_rng(0)
    labels = {f"outcome_{number}": random.integers(2, size=STAYS) for number in range(OUTCOMES)}
    return icucast.prepare(ward.events, labels=ward.labels.select("stay_id", **labels), hours=HOURS)


def measure(cohort):
    method = configured("tp-amtl", settings={"steps": 1, "samples": 4})
    method.check(cohort)
    Model.fit("tp-amtl", method, cohort, method.pretraining.run(cohort, 0), 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"peak memory {peak / 2**30:.2f} GiB")
    assert peak < LIMIT


if __name__ == "__main__":
    measure(simulated())
