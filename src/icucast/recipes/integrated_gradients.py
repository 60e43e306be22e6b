"""Dividing a network's score among the variables by integrated gradients (Sundararajan et al., 2017)."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from icucast.cohort.hourly import Hourly
from icucast.cohort.scaling import Scaling
from icucast.networks.forecaster import Inputs, Lengths
from icucast.recipes.attribution import ERROR, Contributions, emptied
from icucast.recipes.features.columns import POOLED
from icucast.training.batches import apply, padded_hours

PATH_POINTS = 32  # along the path from an empty stay to this one


def integrated(undivided: Contributions, network: Any, hourly: Hourly, scaling: Scaling) -> Contributions:
    """Divide the change from an empty stay, as `Contributions.undivided` gives it."""
    hours = len(hourly.values)
    start = scaling.inputs(emptied(hourly))
    change = scaling.inputs(hourly) - start
    nodes, weights = np.polynomial.legendre.leggauss(PATH_POINTS)
    path = (start + change * (nodes[:, None] + 1) / 2).astype(np.float32)
    path = np.pad(path, ((0, padded_hours(hours) - hours), (0, 0), (0, 0)))
    length = np.full(PATH_POINTS, hours, np.int32)
    columns = np.empty_like(undivided.columns)
    for outcome in range(len(columns)):
        gradients = apply(_gradients, network, path, length, np.array(outcome))[:hours]
        by_input = np.einsum("hpi,p,hi->i", gradients, weights / 2, change[:, 0])
        # A channel has three inputs: its value, whether it was just measured, and how lately.
        timed, facts = np.split(by_input[:-1], [3 * scaling.channels])
        columns[outcome] = np.append(timed.reshape(3, -1).sum(axis=0), facts)
    return undivided._replace(columns=columns, remainders={ERROR: undivided.remainders[POOLED] - columns.sum(axis=1)})


def _gradients(network: Any, path: Inputs, length: Lengths, outcome: Array) -> Array:
    return jax.grad(lambda path: network(path, length, None)[length[0] - 1, :, outcome].sum())(path)
