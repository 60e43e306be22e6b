"""A cohort's inputs on the device, in a few fixed shapes, and random batches of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks, step_of
from icucast.cohort.scaling import Scaling
from icucast.cohort.splits import sampled
from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import OutcomeNetwork, label_losses
from icucast.training.ranking import mean_auroc

WINDOW = 48  # steps; pretraining cuts longer stays into pieces
WINDOW_CELLS = 200_000_000  # the most input cells held for pretraining; a larger cohort is sampled
CHUNK = 64  # stays scored in one call


def padded_hours(hours: int) -> int:
    """Each shape costs a compile, so lengths are padded to 12, 24, 48, 96 and so on."""
    return 12 << ((int(hours) - 1) // 12).bit_length()


def padded_stays(stays: int) -> int:
    """Padded by at most a quarter, so that the folds of a cohort mostly share one shape."""
    grain = max(CHUNK, 1 << max(stays.bit_length() - 3, 0))
    return max(-(-stays // grain), 1) * grain


class Windows(NamedTuple):
    """Unlabelled pieces of stays. Rows past `used` are padding."""

    inputs: Float[Array, "stay hour input"]
    length: Lengths
    used: Int[Array, ""]

    @classmethod
    def of(cls, cohort: Cohort, scaling: Scaling) -> "Windows":
        """What was recorded up to each stay's last prediction time."""
        cohort = cohort.latest()
        steps = step_of(cohort.examples.time, cohort.step)
        hours = min(padded_hours(steps.max()), WINDOW)
        most = int(WINDOW_CELLS / (np.ceil(steps / hours).mean() * hours * scaling.width))
        cohort = sampled(cohort, max(most, 1), "windows")
        count = int(np.ceil(step_of(cohort.examples.time, cohort.step) / hours).sum())
        inputs = np.zeros((padded_stays(count), hours, scaling.width), np.float32)
        length, filled = np.zeros(len(inputs), np.int32), 0
        for hourly in blocks(cohort):
            whole = scaling.inputs(hourly).swapaxes(0, 1)
            for start in range(0, whole.shape[1], hours):
                piece = whole[: np.sum(hourly.length > start), start : start + hours]  # the longest come first
                inputs[filled : filled + len(piece), : piece.shape[1]] = piece
                length[filled : filled + len(piece)] = np.minimum(hourly.length[: len(piece)] - start, hours)
                filled += len(piece)
        return jax.device_put(cls(inputs, length, np.int32(count)))  # type: ignore[arg-type]

    def draw(self, key: PRNGKeyArray, size: int) -> tuple[Inputs, Lengths]:
        rows = jax.random.randint(key, (size,), 0, self.used)
        return self.inputs[rows].swapaxes(0, 1), self.length[rows]


class Bucket(NamedTuple):
    """Labelled series of one padded length. Rows past `used` are padding."""

    inputs: Float[Array, "stay hour input"]
    length: Lengths
    labels: Float[Array, "stay hour outcome"]  # 0 where unknown
    weight: Float[Array, "stay hour outcome"]  # 0 where unknown; over all buckets, 1 for each outcome
    used: Int[Array, ""]


class Labelled(NamedTuple):
    """Labelled series, bucketed by length so that a few long stays do not pad all the others."""

    buckets: tuple[Bucket, ...]
    binary: Bool[Array, " outcome"]

    @classmethod
    def of(cls, cohort: Cohort, scaling: Scaling, causal: bool = True) -> "Labelled":
        cohort = cohort.subset(cohort.examples.labelled)
        weights = cohort.examples.weight[:, None] * ~np.isnan(cohort.examples.labels)
        weights = weights / np.maximum(weights.sum(axis=0), 1e-30)
        longest = padded_hours(step_of(cohort.examples.time, cohort.step).max())
        parts: dict[int, list[list[np.ndarray]]] = {}
        for hourly in blocks(cohort, shared=causal):
            labels, weight = np.zeros((2, *hourly.values.shape[:2], len(cohort.outcomes)), np.float32)
            labels[hourly.last, hourly.series] = np.nan_to_num(cohort.examples.labels[hourly.example])
            weight[hourly.last, hourly.series] = weights[hourly.example]
            inputs = scaling.inputs(hourly)
            padded = np.array([min(max(padded_hours(hours), WINDOW), longest) for hours in hourly.length])
            for hours in np.unique(padded):
                rows = padded == hours
                dense = [_resized(part[:hours, rows], hours).swapaxes(0, 1) for part in (inputs, labels, weight)]
                parts.setdefault(hours, []).append([dense[0], hourly.length[rows].astype(np.int32), *dense[1:]])
        buckets = []
        for hours in sorted(parts):
            columns = [np.concatenate(column) for column in zip(*parts.pop(hours), strict=True)]
            count = len(columns[0])
            buckets.append(Bucket(*(_resized(part, padded_stays(count)) for part in columns), np.int32(count)))  # type: ignore[arg-type,call-arg]
        return jax.device_put(cls(tuple(buckets), np.array([outcome.binary for outcome in cohort.outcomes])))  # type: ignore[arg-type]

    def batch_losses(self, network: OutcomeNetwork, key: PRNGKeyArray, size: int) -> Float[Array, " outcome"]:
        """Each outcome's mean loss, estimated without bias from a batch that draws on every bucket."""
        rows, losses = sum(len(bucket.length) for bucket in self.buckets), jnp.zeros(len(self.binary))
        for bucket, own_key in zip(self.buckets, jax.random.split(key, len(self.buckets)), strict=True):
            draw_key, noise_key = jax.random.split(own_key)
            share = max(round(size * len(bucket.length) / rows), 1)
            drawn = jax.random.randint(draw_key, (share,), 0, bucket.used)
            losses += self._summed(network, bucket, drawn, noise_key) * bucket.used / share
        return losses

    def assess(self, network: OutcomeNetwork) -> tuple[Array, Array]:
        """Over all the labels: the sum of the outcomes' mean losses, and their mean AUROC."""

        def of_bucket(bucket: Bucket) -> tuple[Array, ...]:
            def score(rows: Array) -> Array:
                length = jnp.maximum(bucket.length[rows], 1)
                return network(bucket.inputs[rows].swapaxes(0, 1), length, None).swapaxes(0, 1)

            scores = jax.lax.map(score, jnp.arange(len(bucket.length)).reshape(-1, CHUNK))
            return tuple(part.reshape(-1, len(self.binary)) for part in (scores, bucket.labels, bucket.weight))

        scores, labels, weight = map(jnp.concatenate, zip(*map(of_bucket, self.buckets), strict=True))
        loss = (weight * label_losses(scores, labels, self.binary)).sum()
        return loss, mean_auroc(scores, labels, weight, self.binary)

    def _summed(self, network: OutcomeNetwork, bucket: Bucket, rows: Array, key: PRNGKeyArray | None) -> Array:
        inputs, labels, weight = (part[rows].swapaxes(0, 1) for part in (bucket.inputs, bucket.labels, bucket.weight))
        scores = network(inputs, jnp.maximum(bucket.length[rows], 1), key)
        return (weight * label_losses(scores, labels, self.binary)).sum(axis=(0, 1))


@eqx.filter_jit
def _applied(function: Callable[..., Any], network: Any, *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):  # a GPU's default would change the third digit
        return function(network, *arguments)


def apply(function: Callable[..., Any], network: Any, *arguments: Any) -> Any:
    """`function(network, *arguments)`, compiled and at full precision, as NumPy arrays."""
    return jax.device_get(_applied(function, network, *arguments))


def apply_to_stays(function: Callable[..., Any], network: Any, inputs: np.ndarray, length: np.ndarray) -> Any:
    """`function(network, inputs, length)` for any number of stays and hours, through a few fixed shapes.

    Its results are arrays of [hour, stay, ...].
    """
    hours, stays, width = inputs.shape
    size, results = 1 if stays == 1 else CHUNK, []
    for start in range(0, stays, size):
        part = inputs[:, start : start + size]
        chunk = np.zeros((padded_hours(hours), size, width), np.float32)
        chunk[:hours, : part.shape[1]] = part
        lengths = np.maximum(_resized(length[start : start + size].astype(np.int32), size), 1)
        results.append(_applied(function, network, chunk, lengths))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:hours, :stays], *jax.device_get(results))


def _resized(values: np.ndarray, rows: int) -> np.ndarray:
    resized = np.zeros((rows, *values.shape[1:]), values.dtype)
    resized[: len(values)] = values
    return resized
