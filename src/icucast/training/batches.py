"""A cohort's inputs on the device, in a few fixed shapes, and random batches of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks, step_of
from icucast.cohort.kinds import KINDS
from icucast.cohort.scaling import Scaling
from icucast.cohort.splits import sampled
from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.heads import OutcomeNetwork
from icucast.training.compilation import compiled

WINDOW = 48  # steps; pretraining cuts longer stays into pieces
WINDOW_CELLS = 200_000_000  # the most input cells held for pretraining; a larger cohort is sampled
CHUNK = 64  # stays scored in one call
AUROC_BINS = 4096  # scores within one count as tied; counting them takes less time than sorting
Rows = Float[Array, "row outcome"]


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
        max_stays = int(WINDOW_CELLS / (np.ceil(steps / hours).mean() * hours * scaling.width))
        cohort = sampled(cohort, max(max_stays, 1), "windows")
        count = int(np.ceil(step_of(cohort.examples.time, cohort.step) / hours).sum())
        inputs = np.zeros((padded_stays(count), hours, scaling.width), np.float32)
        length = np.zeros(len(inputs), np.int32)
        filled = 0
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
    kinds: Int[Array, " outcome"]  # places in KINDS; an array, so that every mix of kinds shares one program

    @classmethod
    def of(cls, cohort: Cohort, scaling: Scaling, causal: bool = True) -> "Labelled":
        cohort = cohort.subset(cohort.examples.labelled)
        weights = np.column_stack([cohort.examples.weights(index) for index in range(len(cohort.outcomes))])
        weights = weights * ~np.isnan(cohort.examples.labels)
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
                own_inputs, own_labels, own_weight = (
                    _resized(part[:hours, rows], hours).swapaxes(0, 1) for part in (inputs, labels, weight)
                )
                length = hourly.length[rows].astype(np.int32)
                parts.setdefault(hours, []).append([own_inputs, length, own_labels, own_weight])
        buckets = []
        for hours in sorted(parts):
            columns = [np.concatenate(column) for column in zip(*parts.pop(hours), strict=True)]
            count = len(columns[0])
            buckets.append(Bucket(*(_resized(part, padded_stays(count)) for part in columns), np.int32(count)))  # type: ignore[arg-type,call-arg]
        kinds = np.array([list(KINDS).index(outcome.kind.name) for outcome in cohort.outcomes], np.int32)
        return jax.device_put(cls(tuple(buckets), kinds))  # type: ignore[arg-type]

    def batch_losses(self, network: OutcomeNetwork, key: PRNGKeyArray, size: int) -> Float[Array, " outcome"]:
        """Each outcome's mean loss, estimated without bias from a batch that draws on every bucket."""
        total_rows = sum(len(bucket.length) for bucket in self.buckets)
        losses = jnp.zeros(len(self.kinds))
        for bucket, own_key in zip(self.buckets, jax.random.split(key, len(self.buckets)), strict=True):
            draw_key, noise_key = jax.random.split(own_key)
            count = max(round(size * len(bucket.length) / total_rows), 1)
            rows = jax.random.randint(draw_key, (count,), 0, bucket.used)
            inputs, labels, weight = (own[rows].swapaxes(0, 1) for own in (bucket.inputs, bucket.labels, bucket.weight))
            scores, penalty = network.penalised(inputs, jnp.maximum(bucket.length[rows], 1), noise_key)
            weighted = weight * (self._losses(scores, labels) + penalty)
            losses += weighted.sum(axis=(0, 1)) * bucket.used / count
        return losses

    def evaluate(self, network: OutcomeNetwork) -> tuple[Array, Array]:
        """Over all the labels: the sum of the outcomes' mean losses, and their mean AUROC."""

        def of_bucket(bucket: Bucket) -> tuple[Array, ...]:
            def score(rows: Array) -> Array:
                length = jnp.maximum(bucket.length[rows], 1)
                return network(bucket.inputs[rows].swapaxes(0, 1), length, None).swapaxes(0, 1)

            scores = jax.lax.map(score, jnp.arange(len(bucket.length)).reshape(-1, CHUNK))
            return tuple(part.reshape(-1, len(self.kinds)) for part in (scores, bucket.labels, bucket.weight))

        scores, labels, weight = map(jnp.concatenate, zip(*map(of_bucket, self.buckets), strict=True))
        two_classes = jnp.array([len(kind.classes) == 2 for kind in KINDS.values()])[self.kinds]
        return (weight * self._losses(scores, labels)).sum(), mean_auroc(scores, labels, weight, two_classes)

    def _losses(self, scores: Array, labels: Array) -> Array:
        """Each label's loss, as its outcome's kind defines it."""
        is_kind = [self.kinds == place for place in range(len(KINDS))]
        return jnp.select(is_kind, [kind.loss(scores, labels, jnp) for kind in KINDS.values()])


class TrainingData(NamedTuple):
    """For a training step that learns from both forecasts and labels."""

    windows: Windows
    fitting: Labelled
    validation: Labelled


def mean_auroc(scores: Rows, labels: Rows, weight: Rows, included: Bool[Array, " outcome"]) -> Float[Array, ""]:
    """For learning curves: the mean over the included outcomes that have both classes, or 0 if there are none."""
    scores = jax.lax.stop_gradient(scores)
    low = jnp.min(scores, axis=0, where=weight > 0, initial=jnp.inf)
    high = jnp.max(scores, axis=0, where=weight > 0, initial=-jnp.inf)
    bins = jnp.clip(((scores - low) / (high - low + 1e-12) * AUROC_BINS).astype(int), 0, AUROC_BINS - 1)
    counts = jnp.zeros((2, AUROC_BINS, len(included)))
    negative, positive = counts.at[(labels > 0).astype(int), bins, jnp.arange(len(included))].add(weight)
    pairs = negative.sum(axis=0) * positive.sum(axis=0)
    ordered = (positive * (jnp.cumsum(negative, axis=0) - negative / 2)).sum(axis=0)
    counted = included & (pairs > 0)
    return jnp.where(counted, ordered / pairs, 0).sum() / jnp.maximum(counted.sum(), 1)


@compiled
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
    size = 1 if stays == 1 else CHUNK
    results = []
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
