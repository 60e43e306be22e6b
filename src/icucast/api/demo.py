"""`demo`: the whole job on simulated stays."""

from dataclasses import replace
from os import PathLike

from icucast.api.prepare import prepare
from icucast.api.train import Run, train
from icucast.sources.simulate import simulate


def demo(out: str | PathLike[str] = "icucast-demo", *, overwrite: bool = False) -> Run:
    """Train the default method on 2,000 simulated stays, 300 of them labelled.

    Parameters
    ----------
    out : path
        The folder for the model and its report.
    overwrite : bool
        Replace icucast's earlier output in `out`.

    Returns
    -------
    Run
        As from `train`. Its report says that the stays are simulated.
    """
    ward = simulate(2000, labelled=300)
    cohort = prepare(ward.events, stays=ward.stays, labels=ward.labels)
    return train(replace(cohort, source="simulated"), out, overwrite=overwrite)
