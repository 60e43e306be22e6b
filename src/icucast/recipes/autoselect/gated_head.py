"""A classifier's head fitted in closed form, with each channel's forecasts gated by its weight.

A dense forecast is linear in the encoder's state, so a ridge regression on forecasts and states folds into
an ordinary linear head. The weights shape its prior, and its marginal likelihood can refine them.
"""

from typing import NamedTuple, Self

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

ROWS = 8000  # labelled examples; more are thinned
FORECAST_VARIANCE, STATE_VARIANCE = 0.5, 0.7  # of the score, before seeing labels


class Encoded(NamedTuple):
    """Labelled examples as a classifier's head sees them."""

    cohort: Cohort
    states: np.ndarray  # [example, 2 * width]
    weight: np.ndarray  # [example]

    @classmethod
    def of(cls, classifier: Classifier, cohort: Cohort, scaling: Scaling, seed: int) -> Self:
        chosen, weight = subsample(cohort, ROWS, seed)
        cohort = cohort.subset(chosen)
        states = np.empty((len(chosen), len(classifier.head.weight)), np.float32)
        for hourly in blocks(cohort):
            found = apply_to_stays(_pooled, classifier, scaling.inputs(hourly), hourly.length)
            states[hourly.example] = found[hourly.last, hourly.series]
        return cls(cohort, states, weight)


def _pooled(classifier: Classifier, inputs: jax.Array, _: jax.Array) -> jax.Array:
    return classifier.pooled(inputs)


def with_gated_head(
    classifier: Classifier, forecaster: Forecaster, encoded: Encoded, gates: np.ndarray, freedom: float
) -> tuple[Classifier, np.ndarray]:
    """The classifier with a fitted head, and the weights [outcome, channel] that the head ended with.

    They start at `gates` [channel], and their logs may stray by about `freedom`.
    """
    width, channels = encoded.states.shape[1], len(gates)
    to_columns, group = np.eye(width, dtype=np.float32), np.full(width, channels)
    variance = np.append(FORECAST_VARIANCE * gates, STATE_VARIANCE + FORECAST_VARIANCE)
    if gated := isinstance(forecaster, DenseForecaster):
        values = np.split(forecaster.readout.weight, 2, axis=1)[0]  # not whether they will be measured
        from_latest_state = np.pad(values, ((0, width // 2), (0, 0)))
        to_columns = np.concatenate([from_latest_state, to_columns], axis=1)
        group = np.append(np.arange(values.shape[1]) % channels, group)
        variance[-1] = STATE_VARIANCE
    centre = encoded.states.mean(axis=0)
    columns = (encoded.states - centre) @ to_columns
    spread = np.maximum(columns.std(axis=0), 0.05)
    columns, to_columns = columns / spread, to_columns / spread

    cohort, patient = encoded.cohort, patient_index(encoded.cohort)[1]
    head = np.zeros((width + 1, len(cohort.outcomes)), np.float32)
    weights = np.tile(gates, (len(cohort.outcomes), 1))
    for index, (outcome, labels) in enumerate(zip(cohort.outcomes, cohort.examples.labels.T, strict=True)):
        if not (known := ~np.isnan(labels)).any():
            continue
        weight = independent_weights(labels[known], encoded.weight[known], patient[known], outcome.kind)
        prior = Prior(group, np.maximum(variance, 1e-12), freedom if gated else 0)
        readout = fit_readout(columns[known], labels[known], weight, outcome.kind, prior, intervals=False)
        head[:-1, index] = to_columns @ readout.weight
        head[-1, index] = readout.intercept - centre @ head[:-1, index]
        if prior.freedom:
            weights[index] = np.bincount(group, readout.prior)[:channels]
    classifier = eqx.tree_at(lambda it: (it.head.weight, it.head.bias), classifier, (head[:-1], head[-1]))
    return classifier, weights / weights.sum(axis=1, keepdims=True)
