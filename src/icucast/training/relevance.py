"""How much an encoder's states say about the labels, measured without fitting a head."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.heads import Classifier
from icucast.training.batches import Bucket, Labelled

MAX_STAYS = 1024  # behind one measurement; more are sampled
MAX_HOURS = 200_000  # of all those stays together, which bounds the memory of its gradient
VARIANCE_FLOOR = 0.1  # times the states' mean variance is added to that of each, so that a flat state counts little


class _Sums(NamedTuple):
    """Weighted sums over each stay's labelled hours. All are [stay, outcome, 1] or [stay, outcome, state]."""

    weight: Array
    label: Array
    label_squared: Array
    state: Array
    state_squared: Array
    product: Array  # of the label and the state


def relevance(classifier: Classifier, parts: tuple[Labelled, ...], key: PRNGKeyArray) -> Float[Array, ""]:
    """The mean squared correlation of the head's inputs with the labels, added up over the outcomes.

    It is proportional to what one small gradient step gains, for a head that starts at zero on standardised states.
    A stay's product with itself is left out, so the step is judged only on stays that it was not taken on.
    """
    buckets = [bucket for part in parts for bucket in part.buckets]
    # The weights of each part add up to 1, so a part counts by its number of stays.
    counts_as = [jnp.stack([own.used for own in part.buckets]).sum() for part in parts for _ in part.buckets]
    stays, hours = np.transpose([bucket.labels.shape[:2] for bucket in buckets])
    share = min(MAX_STAYS / stays.sum(), MAX_HOURS / (stays @ hours), 1)
    by_bucket = [
        _sums(classifier, _sampled(bucket._replace(weight=factor * bucket.weight), share, own_key))
        for bucket, factor, own_key in zip(buckets, counts_as, jax.random.split(key, len(buckets)), strict=True)
    ]
    sums = _Sums(*map(jnp.concatenate, zip(*by_bucket, strict=True)))
    total_weight = jnp.maximum(sums.weight.sum(axis=0), 1e-6)
    sums = _Sums(*(part / total_weight for part in sums))

    mean_label = sums.label.sum(axis=0)
    mean_state = sums.state.sum(axis=0)
    label_variance = sums.label_squared.sum(axis=0) - mean_label**2
    state_variance = sums.state_squared.sum(axis=0) - mean_state**2
    state_variance += VARIANCE_FLOOR * state_variance.mean(axis=-1, keepdims=True)
    # Each stay's share of the covariances.
    shares = sums.product - mean_label * sums.state - mean_state * (sums.label - mean_label * sums.weight)
    squared_covariance = shares.sum(axis=0) ** 2 - (shares**2).sum(axis=0)
    return (squared_covariance / jnp.maximum(label_variance * state_variance, 1e-12)).mean(axis=-1).sum()


def _sampled(bucket: Bucket, share: float, key: PRNGKeyArray) -> Bucket:
    """A share of the rows, reweighted so that sums stay unbiased. A rare class gets up to a third of the places.

    This is priority sampling. It draws no row twice, which would let a stay vouch for itself.
    """
    count = max(round(share * len(bucket.length)), 1)
    if count >= len(bucket.length):
        return bucket

    def mean(values: Array) -> Array:
        return (bucket.weight * values).sum(axis=(0, 1)) / jnp.maximum(bucket.weight.sum(axis=(0, 1)), 1e-12)

    deviation = jnp.abs(bucket.labels - mean(bucket.labels))
    importance = (bucket.weight * (1 + 2 * deviation / (mean(deviation) + 1e-6))).sum(axis=(1, 2))
    priority, rows = jax.lax.top_k(importance / jax.random.uniform(key, importance.shape, minval=1e-7), count + 1)
    rows = rows[:count]
    factor = jnp.maximum(priority[count] / jnp.maximum(importance[rows], 1e-12), 1)
    weight = bucket.weight[rows] * factor[:, None, None]
    return Bucket(bucket.inputs[rows], bucket.length[rows], bucket.labels[rows], weight, bucket.used)


def _sums(classifier: Classifier, bucket: Bucket) -> _Sums:
    weight = bucket.weight
    labels = bucket.labels
    states = classifier.pooled(bucket.inputs.swapaxes(0, 1))

    def over_hours(factor: Array, values: Array) -> Array:
        return jnp.einsum("sho,hsu->sou", factor, values)

    return _Sums(
        weight=weight.sum(axis=1)[..., None],
        label=(weight * labels).sum(axis=1)[..., None],
        label_squared=(weight * labels**2).sum(axis=1)[..., None],
        state=over_hours(weight, states),
        state_squared=over_hours(weight, states**2),
        product=over_hours(weight * labels, states),
    )
