"""`demo`: the whole job on simulated stays."""

from os import PathLike

from icucast.sources.simulate import simulate
from icucast.verbs.train import Run, train


def demo(out: str | PathLike[str] = "icucast-demo", *, overwrite: bool = False) -> Run:
    """Train the default method on 2,000 simulated stays, 300 of them labelled, and write the run to `out`."""
    ward = simulate(2000, labelled=300)
    return train(ward.events, out, stays=ward.stays, labels=ward.labels, overwrite=overwrite)
