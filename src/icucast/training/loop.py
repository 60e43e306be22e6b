"""The one training loop. Each of its iterations makes many gradient updates in one compiled call."""

from abc import abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from icucast.errors import InputError
from icucast.progress import progress
from icucast.training.compilation import compiled
from icucast.training.curve import TrainingCurve

Loss = Callable[[Any, PRNGKeyArray], Float[Array, ""]]  # of a network; the key draws the batch
Record = dict[str, Array]
MAX_LOSS = 1e4  # every target is standardised, so a sound loss is near 1
_MEMORY = 0.999  # of Adam's mean squared gradient
_ROOT = 1e-12  # keeps gradients through Adam finite where a weight's own gradient is zero
_ADAM = optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(b2=_MEMORY, eps_root=_ROOT))


class TrainState(NamedTuple):
    """A network with its optimiser's state."""

    network: Any
    moments: optax.OptState

    @staticmethod
    @compiled
    def of(network: Any) -> "TrainState":
        return TrainState(network, _ADAM.init(eqx.filter(network, eqx.is_inexact_array)))

    def gradient_scales(self) -> Any:
        """What Adam's last update divided each weight's gradient by, in the shape of the network."""
        adam = self.moments[1]
        squares = optax.tree.bias_correction(adam.nu, _MEMORY, adam.count)
        return jax.tree.map(lambda square: jnp.sqrt(square + _ROOT), squares)


@compiled
def init_state(build: Callable[..., Any], *arguments: Any) -> TrainState:
    """The state of the network `build(*arguments)`, made in one compiled call and not in dozens of small ones."""
    return TrainState.of(build(*arguments))


class AdamW(eqx.Module):
    """The settings are arrays, so that changing one compiles nothing and a grid of them runs under `vmap`."""

    rate: ArrayLike = eqx.field(converter=jnp.asarray)
    decay: ArrayLike = eqx.field(converter=jnp.asarray, default=0.0)
    anneal: ArrayLike = eqx.field(converter=jnp.asarray, default=np.inf)  # updates of cosine decay to 0

    def descend(self, loss: Loss, state: TrainState, key: PRNGKeyArray, updates: int) -> tuple[TrainState, Array]:
        """Make gradient updates, and return their mean loss too. Differentiating this keeps one state per update."""
        weights, fixed = eqx.partition(state.network, eqx.is_inexact_array)

        @jax.checkpoint
        def update(carry: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], Array]:
            weights, moments = carry
            value, gradient = jax.value_and_grad(lambda weights: loss(eqx.combine(weights, fixed), key))(weights)
            rate = self.rate * (1 + jnp.cos(jnp.pi * jnp.minimum(moments[1].count / self.anneal, 1))) / 2
            direction, moments = _ADAM.update(gradient, moments)
            weights = jax.tree.map(lambda old, move: old - rate * (move + self.decay * old), weights, direction)
            return (weights, moments), value

        (weights, moments), values = jax.lax.scan(update, (weights, state.moments), jax.random.split(key, updates))
        return TrainState(eqx.combine(weights, fixed), moments), values.mean()


class TrainStep(eqx.Module):
    """One iteration of the training loop, which makes `updates` gradient updates."""

    if TYPE_CHECKING:  # mypy would take an abstract field for the first argument of every subclass

        @property
        def updates(self) -> int: ...

    else:
        updates: eqx.AbstractVar[int]

    @abstractmethod
    def __call__(self, state: Any, data: Any, key: PRNGKeyArray) -> tuple[Any, Record]:
        """Return the new state, and a record that holds "loss" and, to choose a checkpoint by, "validation"."""


@compiled
def run_step(step: TrainStep, state: Any, data: Any, key: PRNGKeyArray, iteration: ArrayLike) -> tuple[Any, Record]:
    return step(state, data, jax.random.fold_in(key, iteration))


@dataclass
class Training:
    """One training under way: what it runs, what it has recorded, and its best checkpoint."""

    step: TrainStep
    initial_state: Any
    data: Any
    key: PRNGKeyArray
    iterations: int
    patience: int | None
    advance_progress: Callable[[], None]
    history: list[dict[str, np.ndarray]] = field(default_factory=list)
    best_iteration: int = 0
    best_state: Any = None
    diverged: bool = False

    def record(self, state: Any, record: dict[str, np.ndarray]) -> bool:
        """Record an iteration's losses, and return whether to keep training."""
        iteration = len(self.history)
        self.history.append(record)
        finite = all(np.isfinite(value).all() for value in record.values())
        self.diverged = not finite or bool(record["loss"] > MAX_LOSS)
        if not iteration or record.get("validation", 0) <= self.history[self.best_iteration].get("validation", 0):
            self.best_state = state
            self.best_iteration = iteration
        self.advance_progress()
        stalled = self.patience is not None and iteration - self.best_iteration >= self.patience
        return not (self.diverged or stalled or iteration + 1 >= self.iterations)

    def run(self) -> None:
        """Run to the end, with no other training beside it."""
        state = self.initial_state
        for iteration in count():
            state, record = run_step(self.step, state, self.data, self.key, np.asarray(iteration, np.uint32))
            if not self.record(state, jax.device_get(record)):
                return


# `together` swaps in a runner that trains many models of one shape at once.
runner: ContextVar[Callable[[Training], None]] = ContextVar("runner", default=Training.run)


def train(
    step: TrainStep, state: Any, data: Any, key: PRNGKeyArray, iterations: int, stage: str, patience: int | None = None
) -> tuple[Any, TrainingCurve]:
    """Repeat `step`, and return the state with the lowest validation loss, or the last where there is none.

    Training stops early after `patience` iterations without a lower one.
    """
    with progress(stage, iterations) as advance:
        training = Training(step, state, data, key, iterations, patience, advance)
        runner.get()(training)
    history = training.history
    updates = step.updates * np.arange(1, len(history) + 1)
    if training.diverged:
        raise InputError(f"The loss diverged in {stage}, by step {updates[-1]}. Lower the learning rate.")
    records = {name: np.stack([record[name] for record in history]) for name in history[0]}
    if "auroc" in records and not records["auroc"].any():  # the held-out labels had nothing to rank
        del records["auroc"]
    return training.best_state, TrainingCurve(stage, updates, records, training.best_iteration)
