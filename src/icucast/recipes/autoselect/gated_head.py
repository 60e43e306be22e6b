"""A classifier's head fitted in closed form, with each channel's forecasts gated by its weight.

A dense forecast is linear in the encoder's state, so a ridge regression on forecasts and states folds into
an ordinary linear head. The weights shape its prior, and its marginal likelihood can refine them.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.scaling import Scaling
from icucast.cohort.splits import independent_weights, patient_index, subsample
from icucast.networks.forecaster import DenseForecaster, Forecaster
from icucast.networks.heads import Classifier
from icucast.stats.readout import Prior, fit_readout
from icucast.training.batches import apply_to_stays
from icucast.training.curve import TrainingCurve

MAX_EXAMPLES = 8000  # labelled ones; more are sampled
FORECAST_VARIANCE = 0.5  # the prior variance of the score that comes from the forecasts
STATE_VARIANCE = 0.7  # and that which comes from the encoder's states


class Start(NamedTuple):
    """Where fine-tuning begins."""

    forecaster: Forecaster
    weights: np.ndarray  # [channel] of the forecasts, adding up to 1
    freedom: float = 0.0  # how far a ridge head may move their logs
    curves: tuple[TrainingCurve, ...] = ()


def with_gated_head(
    classifier: Classifier, start: Start, cohort: Cohort, scaling: Scaling, seed: int
) -> tuple[Classifier, np.ndarray]:
    """The classifier with a head fitted to the cohort, and the weights [outcome, channel] that the head ended with."""
    chosen, sampling = subsample(cohort, MAX_EXAMPLES, seed)
    cohort = cohort.subset(chosen)
    states = np.empty((len(chosen), len(classifier.head.weight)), np.float32)
    for hourly in blocks(cohort):
        found = apply_to_stays(_pooled, classifier, scaling.inputs(hourly), hourly.length)
        states[hourly.example] = found[hourly.last, hourly.series]

    to_columns, prior = _design(start, states.shape[1])
    centre = states.mean(axis=0)
    columns = (states - centre) @ to_columns
    spread = np.maximum(columns.std(axis=0), 0.05)
    columns /= spread
    to_columns /= spread

    patient = patient_index(cohort)[1]
    head = np.zeros((states.shape[1] + 1, len(cohort.outcomes)), np.float32)  # the last row is the bias
    weights = np.tile(start.weights, (len(cohort.outcomes), 1))
    for index, (outcome, labels) in enumerate(zip(cohort.outcomes, cohort.examples.labels.T, strict=True)):
        known = ~np.isnan(labels)
        if not known.any():
            continue
        weight = independent_weights(labels[known], sampling[known], patient[known], outcome.kind)
        readout = fit_readout(columns[known], labels[known], weight, outcome.kind, prior, intervals=False)
        head[:-1, index] = to_columns @ readout.weight
        head[-1, index] = readout.intercept - centre @ head[:-1, index]
        if prior.freedom:
            weights[index] = np.bincount(prior.group, readout.prior)[:-1]
    classifier = eqx.tree_at(lambda it: (it.head.weight, it.head.bias), classifier, (head[:-1], head[-1]))
    return classifier, weights / weights.sum(axis=1, keepdims=True)


def _design(start: Start, width: int) -> tuple[np.ndarray, Prior]:
    """The [state, column] matrix that makes the regression's columns, and their prior.

    The prior has a group for each channel's forecasts, and a last one for the states themselves.
    """
    channels = len(start.weights)
    to_columns = np.eye(width, dtype=np.float32)
    group = np.full(width, channels)
    variance = np.maximum(FORECAST_VARIANCE * start.weights, 1e-12)
    if not isinstance(start.forecaster, DenseForecaster):  # its forecasts are not linear in the state
        return to_columns, Prior(group, np.append(variance, STATE_VARIANCE + FORECAST_VARIANCE), freedom=0)
    values = np.split(start.forecaster.readout.weight, 2, axis=1)[0]  # not whether they will be measured
    from_latest_state = np.pad(values, ((0, width // 2), (0, 0)))
    to_columns = np.concatenate([from_latest_state, to_columns], axis=1)
    group = np.append(np.arange(values.shape[1]) % channels, group)
    return to_columns, Prior(group, np.append(variance, STATE_VARIANCE), start.freedom)


def _pooled(classifier: Classifier, inputs: jax.Array, _: jax.Array) -> jax.Array:
    return classifier.pooled(inputs)
