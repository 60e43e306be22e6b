"""A TP-AMTL model's transfer graph as tables. An `hour` is the end of its step, since admission."""

from typing import NamedTuple

import numpy as np
import polars as pl

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.evidence.learned import mean_transfer_weights, transfer_graphs
from icucast.model import Model


class TransferTables(NamedTuple):
    """One stay's transfer graph. `stay_transfer` describes the tables."""

    weights: pl.DataFrame
    uncertainty: pl.DataFrame
    sent: pl.DataFrame
    received: pl.DataFrame


def stay_transfer(model: Model, cohort: Cohort, stay: str) -> TransferTables:
    """Give the transfer graph of one stay, up to its last prediction time in the cohort.

    Parameters
    ----------
    model : Model
        A model of `tp-amtl` or one of its ablations, from `icucast.load`.
    cohort : Cohort
        Data with the model's variables.
    stay : str
        The stay's id.

    Returns
    -------
    TransferTables
        Four frames of means over the model's samples:

        - `weights`: source, source_hour, target, target_hour, weight, for each link in reach.
        - `uncertainty`: outcome, hour, epistemic, aleatoric, uncertainty (their sum).
        - `sent`: source, hour, target, amount (the mean weight out of that hour).
        - `received`: target, hour, source, amount (the mean weight into that hour).
    """
    own = cohort.subset(cohort.stays.id[cohort.examples.stay] == stay).latest()
    if not len(own.examples):
        raise InputError(f"The data has no stay {stay!r} to score. Check its id.")
    [graph] = transfer_graphs(model, own)
    names = _names(model)
    hours = pl.Series(model.step * np.arange(1, len(graph.linked) + 1))
    weights = _table(
        {"source": names, "source_hour": hours, "target": names, "target_hour": hours}, weight=graph.weights
    )
    variances = {"epistemic": graph.epistemic, "aleatoric": graph.aleatoric, "uncertainty": graph.uncertainty}
    return TransferTables(
        weights=weights.filter(pl.col("weight") > 0),
        uncertainty=_table({"outcome": names, "hour": hours}, **variances),
        sent=_table({"source": names, "hour": hours, "target": names}, amount=graph.sent),
        received=_table({"target": names, "hour": hours, "source": names}, amount=graph.received),
    )


def mean_transfer(model: Model, cohort: Cohort) -> pl.DataFrame:
    """Give the mean transfer weight from each outcome to each outcome.

    Parameters
    ----------
    model : Model
        A model of `tp-amtl` or one of its ablations, from `icucast.load`.
    cohort : Cohort
        Data with the model's variables. A fixed sample of 10 to 100 of its stays is used, fewer when they are long.

    Returns
    -------
    polars.DataFrame
        `source`, `target` and `weight`: the mean over those stays and over all pairs of hours in reach.
    """
    names = _names(model)
    return _table({"source": names, "target": names}, weight=mean_transfer_weights(model, cohort))


def _names(model: Model) -> pl.Series:
    return pl.Series([outcome.name for outcome in model.outcomes], dtype=pl.String)


def _table(axes: dict[str, pl.Series], **columns: np.ndarray) -> pl.DataFrame:
    """A row for each cell of the arrays, which run along `axes`."""
    places = np.indices([len(axis) for axis in axes.values()], np.int16).reshape(len(axes), -1)
    keys = {name: axis.gather(place) for (name, axis), place in zip(axes.items(), places, strict=True)}
    return pl.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})
