"""The one training loop. A round is many gradient steps in one compiled call; `train` repeats rounds."""

from abc import abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.errors import InputError
from icucast.progress import progress
from icucast.training.curve import Curve

Loss = Callable[[Any, PRNGKeyArray], Float[Array, ""]]  # of a network; the key draws the batch
Record = dict[str, Array]
# The tiny root term keeps gradients through Adam finite where a weight's own gradient is zero.
_ADAM = optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(eps_root=1e-12))


class Learner(NamedTuple):
    """A network with its optimiser's state."""

    network: Any
    moments: optax.OptState

    @classmethod
    def of(cls, network: Any) -> "Learner":
        return cls(network, _ADAM.init(eqx.filter(network, eqx.is_inexact_array)))


class AdamW(eqx.Module):
    """The settings are arrays, so that changing one compiles nothing and a grid of them runs under `vmap`."""

    rate: Float[Array, ""] = eqx.field(converter=jnp.asarray)
    decay: Float[Array, ""] = eqx.field(converter=jnp.asarray, default=0.0)
    anneal: Float[Array, ""] = eqx.field(converter=jnp.asarray, default=np.inf)  # steps of cosine decay to 0

    def descend(self, loss: Loss, learner: Learner, key: PRNGKeyArray, steps: int) -> tuple[Learner, Array]:
        """Take `steps` steps; returns their mean loss too. Differentiable, keeping one learner a step."""
        weights, fixed = eqx.partition(learner.network, eqx.is_inexact_array)

        @jax.checkpoint
        def step(state: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], Array]:
            weights, moments = state
            value, gradient = jax.value_and_grad(lambda weights: loss(eqx.combine(weights, fixed), key))(
                weights
            )
            rate = self.rate * (1 + jnp.cos(jnp.pi * jnp.minimum(moments[1].count / self.anneal, 1))) / 2
            direction, moments = _ADAM.update(gradient, moments)
            weights = jax.tree.map(
                lambda old, move: old - rate * (move + self.decay * old), weights, direction
            )
            return (weights, moments), value

        (weights, moments), values = jax.lax.scan(
            step, (weights, learner.moments), jax.random.split(key, steps)
        )
        return Learner(eqx.combine(weights, fixed), moments), values.mean()


class Round(eqx.Module):
    """What a method repeats. Its record holds "loss" and, to choose a checkpoint, "validation"."""

    steps: eqx.AbstractVar[int]

    @abstractmethod
    def __call__(self, state: Any, data: Any, key: PRNGKeyArray) -> tuple[Any, Record]: ...


def play(round: Round, state: Any, data: Any, key: PRNGKeyArray, number: Array) -> tuple[Any, Record]:
    """Round `number` of a training."""
    return round(state, data, jax.random.fold_in(key, number))


# How a round is run. A study on a GPU swaps in a runner that plays like rounds of many models at once.
runner: ContextVar[Callable[..., tuple[Any, Record]]] = ContextVar("runner")
_compiled = eqx.filter_jit(play)


def train(
    round: Round,
    state: Any,
    data: Any,
    key: PRNGKeyArray,
    rounds: int,
    stage: str,
    patience: int | None = None,
) -> tuple[Any, Curve]:
    """Repeat `round`. Returns the state with the lowest validation loss, or the last where there is none.

    Stops early after `patience` rounds without a better one.
    """
    run, history = runner.get(_compiled), list[dict[str, np.ndarray]]()
    best, chosen = state, 0
    with progress(stage, rounds) as advance:
        for number in range(rounds):
            state, record = run(round, state, data, key, np.asarray(number, np.uint32))
            history.append(jax.device_get(record))
            if not all(np.isfinite(value).all() for value in history[-1].values()):
                raise InputError(
                    f"The loss diverged in {stage}, by step {(number + 1) * round.steps}. Lower the learning rate."
                )
            if history[-1].get("validation", 0) <= history[chosen].get("validation", 0):
                best, chosen = state, number
            advance()
            if patience is not None and number - chosen >= patience:
                break
    records = {name: np.stack([record[name] for record in history]) for name in history[0]}
    return best, Curve(stage, round.steps * np.arange(1, len(history) + 1), records, chosen)
