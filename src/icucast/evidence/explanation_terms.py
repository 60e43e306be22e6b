"""One example's score, split among the variables: exactly for readouts and trees, and by integrated
gradients (Sundararajan et al. 2017) for networks."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from icucast.cohort.hourly import Hourly
from icucast.networks.forecaster import Inputs, Lengths
from icucast.recipes.classical import ClassicalPredictor
from icucast.recipes.features.columns import Features
from icucast.recipes.method import Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.stack.method import StackPredictor
from icucast.recipes.tp_amtl.baselines import SeparatePredictor
from icucast.stats.trees import Trees
from icucast.training.batches import apply, padded_hours

POINTS = 32  # along the path from an empty stay to this one
TYPICAL, EMPTY = "a typical stay", "a stay with nothing recorded"
ERROR = "error of integration"


class Terms(NamedTuple):
    """The parts of each outcome's score. They add up to it."""

    start: str  # what `baseline` is the score of
    baseline: np.ndarray  # [outcome]
    columns: np.ndarray  # [outcome, column]: the channels, then the facts
    remainders: dict[str, np.ndarray]  # [outcome] by name: what belongs to no one variable


def terms(predictor: Predictor, hourly: Hourly, pretrained: Pretrained) -> Terms:
    """Of the one example in `hourly`."""
    if isinstance(predictor, StackPredictor | ClassicalPredictor):
        parts, features = _exact(predictor, hourly, pretrained.features), pretrained.features
        own = hourly.values.shape[-1] + hourly.facts.shape[-1]
        shared = dict(zip(features.terms[own:], parts[:, own:-1].T, strict=True))
        return Terms(TYPICAL, parts[:, -1], parts[:, :own], shared)
    score = predictor.estimates(hourly, pretrained).score[0]
    baseline, columns = _integrated(predictor, hourly, pretrained, len(score))
    return Terms(EMPTY, baseline, columns, {ERROR: score - baseline - columns.sum(axis=1)})


def _exact(predictor: StackPredictor | ClassicalPredictor, hourly: Hourly, features: Features) -> np.ndarray:
    """[outcome, term + 1]: each of the features' terms, then the baseline."""
    columns = features.columns(hourly)
    if isinstance(predictor, StackPredictor):
        return np.concatenate([head.contributions(columns, features) for head in predictor.heads])
    parts = [
        learned.contributions(columns.table)[0]
        if isinstance(learned, Trees)
        else np.append(columns.standard[0] * learned.weight, learned.intercept)
        for learned in predictor.learned
    ]
    count = len(features.terms)
    return np.stack(
        [np.append(np.bincount(features.owner[: len(part) - 1], part[:-1], count), part[-1]) for part in parts]
    )


def _integrated(
    predictor: Predictor, hourly: Hourly, pretrained: Pretrained, outcomes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The empty stay's scores, and each column's gradient integrated along the straight path from it."""
    empty = hourly._replace(values=hourly.values * np.nan, facts=hourly.facts * np.nan)
    start, hours = pretrained.scaling.inputs(empty), len(hourly.values)
    change = pretrained.scaling.inputs(hourly) - start
    nodes, weights = np.polynomial.legendre.leggauss(POINTS)
    path = (start + change * (nodes[:, None] + 1) / 2).astype(np.float32)
    path = np.pad(path, ((0, padded_hours(hours) - hours), (0, 0), (0, 0)))
    length, channels, found = np.full(POINTS, hours, np.int32), pretrained.scaling.channels, []
    for outcome in range(outcomes):
        part, place = (
            (predictor.parts[outcome], 0) if isinstance(predictor, SeparatePredictor) else (predictor, outcome)
        )
        network = part.sampler if hasattr(part, "sampler") else part.network  # type: ignore[attr-defined]
        gradients = apply(_gradients, network, path, length, np.array(place))[:hours]
        moved = np.einsum("hpi,p,hi->i", gradients, weights / 2, change[:, 0])
        # A channel has three inputs: its value, whether it was just measured, and how lately.
        found.append(np.append(moved[: 3 * channels].reshape(3, -1).sum(axis=0), moved[3 * channels : -1]))
    return predictor.estimates(empty, pretrained).score[0], np.stack(found)


def _gradients(network: Any, path: Inputs, length: Lengths, outcome: Array) -> Array:
    return jax.grad(lambda path: network(path, length, None)[length[0] - 1, :, outcome].sum())(path)
