"""AUROC inside a compiled round, for learning curves."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

BINS = 4096  # scores within one count as tied; counting them takes less time than sorting
Rows = Float[Array, "row outcome"]


def mean_auroc(scores: Rows, labels: Rows, weight: Rows, binary: Bool[Array, " outcome"]) -> Float[Array, ""]:
    """Over the binary outcomes that have both classes; 0 if there are none."""
    scores = jax.lax.stop_gradient(scores)
    low = jnp.min(scores, axis=0, where=weight > 0, initial=jnp.inf)
    high = jnp.max(scores, axis=0, where=weight > 0, initial=-jnp.inf)
    place = jnp.clip(((scores - low) / (high - low + 1e-12) * BINS).astype(int), 0, BINS - 1)
    counts = jnp.zeros((2, BINS, len(binary))).at[(labels > 0).astype(int), place, jnp.arange(len(binary))]
    negative, positive = counts.add(weight)
    pairs = negative.sum(axis=0) * positive.sum(axis=0)
    ordered = (positive * (jnp.cumsum(negative, axis=0) - negative / 2)).sum(axis=0)
    counted = binary & (pairs > 0)
    return jnp.where(counted, ordered / pairs, 0).sum() / jnp.maximum(counted.sum(), 1)
