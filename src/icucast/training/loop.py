"""The one training loop. A round is many gradient steps in one compiled call; `train` repeats rounds."""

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
from icucast.training.curve import TrainingCurve

Loss = Callable[[Any, PRNGKeyArray], Float[Array, ""]]  # of a network; the key draws the batch
Record = dict[str, Array]
RUNAWAY = 1e4  # every target is standardised, so a sound loss is near 1
# The tiny root term keeps gradients through Adam finite where a weight's own gradient is zero.
_ADAM = optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(eps_root=1e-12))


class TrainState(NamedTuple):
    """A network with its optimiser's state."""

    network: Any
    moments: optax.OptState

    @classmethod
    def of(cls, network: Any) -> "TrainState":
        return cls(network, _ADAM.init(eqx.filter(network, eqx.is_inexact_array)))


class AdamW(eqx.Module):
    """The settings are arrays, so that changing one compiles nothing and a grid of them runs under `vmap`."""

    rate: ArrayLike = eqx.field(converter=jnp.asarray)
    decay: ArrayLike = eqx.field(converter=jnp.asarray, default=0.0)
    anneal: ArrayLike = eqx.field(converter=jnp.asarray, default=np.inf)  # steps of cosine decay to 0

    def descend(self, loss: Loss, learner: TrainState, key: PRNGKeyArray, steps: int) -> tuple[TrainState, Array]:
        """Take `steps` steps; returns their mean loss too. Differentiable, keeping one learner a step."""
        weights, fixed = eqx.partition(learner.network, eqx.is_inexact_array)

        @jax.checkpoint
        def step(state: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], Array]:
            weights, moments = state
            value, gradient = jax.value_and_grad(lambda weights: loss(eqx.combine(weights, fixed), key))(weights)
            rate = self.rate * (1 + jnp.cos(jnp.pi * jnp.minimum(moments[1].count / self.anneal, 1))) / 2
            direction, moments = _ADAM.update(gradient, moments)
            weights = jax.tree.map(lambda old, move: old - rate * (move + self.decay * old), weights, direction)
            return (weights, moments), value

        (weights, moments), values = jax.lax.scan(step, (weights, learner.moments), jax.random.split(key, steps))
        return TrainState(eqx.combine(weights, fixed), moments), values.mean()


class Round(eqx.Module):
    """What a method repeats. Its record holds "loss" and, to choose a checkpoint, "validation"."""

    if TYPE_CHECKING:  # mypy would take an abstract field for the first argument of every subclass

        @property
        def steps(self) -> int: ...

    else:
        steps: eqx.AbstractVar[int]

    @abstractmethod
    def __call__(self, state: Any, data: Any, key: PRNGKeyArray) -> tuple[Any, Record]: ...


def play(round: Round, state: Any, data: Any, key: PRNGKeyArray, number: ArrayLike) -> tuple[Any, Record]:
    """Round `number` of a training."""
    return round(state, data, jax.random.fold_in(key, number))


@dataclass
class Training:
    """One training under way: what it plays, what it has recorded, and its best checkpoint."""

    round: Round
    start: Any
    data: Any
    key: PRNGKeyArray
    rounds: int
    patience: int | None
    advance: Callable[[], None]
    history: list[dict[str, np.ndarray]] = field(default_factory=list)
    chosen: int = 0
    best: Any = None
    diverged: bool = False

    def goes_on(self, state: Any, record: dict[str, np.ndarray]) -> bool:
        """Take note of a round. Is another one wanted?"""
        number = len(self.history)
        self.history.append(record)
        finite = all(np.isfinite(value).all() for value in record.values())
        self.diverged = not finite or bool(record["loss"] > RUNAWAY)
        if not number or record.get("validation", 0) <= self.history[self.chosen].get("validation", 0):
            self.best, self.chosen = state, number
        self.advance()
        stalled = self.patience is not None and number - self.chosen >= self.patience
        return not (self.diverged or stalled or number + 1 >= self.rounds)


_compiled = eqx.filter_jit(play)


def alone(training: Training) -> None:
    """Play a training to its end."""
    state = training.start
    for number in count():
        turn = np.asarray(number, np.uint32)
        state, record = _compiled(training.round, state, training.data, training.key, turn)
        if not training.goes_on(state, jax.device_get(record)):
            return


# `together` swaps in a runner that plays like trainings of many models at once.
runner: ContextVar[Callable[[Training], None]] = ContextVar("runner", default=alone)


def train(
    round: Round,
    state: Any,
    data: Any,
    key: PRNGKeyArray,
    rounds: int,
    stage: str,
    patience: int | None = None,
) -> tuple[Any, TrainingCurve]:
    """Repeat `round`. Returns the state with the lowest validation loss, or the last where there is none.

    Stops early after `patience` rounds without a better one.
    """
    with progress(stage, rounds) as advance:
        training = Training(round, state, data, key, rounds, patience, advance)
        runner.get()(training)
    history = training.history
    steps = round.steps * np.arange(1, len(history) + 1)
    if training.diverged:
        raise InputError(f"The loss diverged in {stage}, by step {steps[-1]}. Lower the learning rate.")
    records = {name: np.stack([record[name] for record in history]) for name in history[0]}
    if "auroc" in records and not records["auroc"].any():  # the held-out labels had nothing to rank
        del records["auroc"]
    return training.best, TrainingCurve(stage, steps, records, training.chosen)
