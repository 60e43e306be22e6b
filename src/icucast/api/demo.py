"""`demo`: the whole job on simulated stays."""

from dataclasses import replace
from os import PathLike

from icucast.api.prepare import prepare
from icucast.api.train import Run, train
from icucast.sources.simulate import simulate


def demo(out: str | PathLike[str] = "icucast-demo", *, overwrite: bool = False) -> Run:
    """Train the default method on 2,000 simulated stays, 300 of them labelled, and write the run to `out`."""
    ward = simulate(2000, labelled=300)
    cohort = prepare(ward.events, stays=ward.stays, labels=ward.labels)
    return train(replace(cohort, source="simulated"), out, overwrite=overwrite)  # so that its report says so
