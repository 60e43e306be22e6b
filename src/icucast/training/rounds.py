"""The two plain rounds: on forecasts, and on labels."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Forecaster
from icucast.networks.heads import OutcomeNetwork
from icucast.training.batches import Labelled, Windows
from icucast.training.loop import AdamW, Record, Round, TrainState


class OnForecasts(Round):
    """Minimises the weighted sum of the channels' forecast losses."""

    optimiser: AdamW
    weights: Float[Array, " channel"]
    steps: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __call__(self, learner: TrainState, windows: Windows, key: PRNGKeyArray) -> tuple[TrainState, Record]:
        def loss(forecaster: Forecaster, key: PRNGKeyArray) -> Array:
            draw_key, noise_key = jax.random.split(key)
            return self.weights @ forecaster.losses(*windows.draw(draw_key, self.batch), noise_key)

        learner, mean_loss = self.optimiser.descend(loss, learner, key, self.steps)
        return learner, {"loss": mean_loss}


class OnLabels(Round):
    """Minimises the network's objective on one set of labels, then measures its loss on another."""

    optimiser: AdamW
    steps: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __call__(
        self, learner: TrainState, data: tuple[Labelled, Labelled], key: PRNGKeyArray
    ) -> tuple[TrainState, Record]:
        fitting, validation = data

        def loss(network: OutcomeNetwork, key: PRNGKeyArray) -> Array:
            return network.objective(fitting.batch_losses(network, key, self.batch))

        learner, mean_loss = self.optimiser.descend(loss, learner, key, self.steps)
        held_out, auroc = validation.assess(learner.network)
        return learner, {"loss": mean_loss, "validation": held_out, "auroc": auroc}


@eqx.filter_jit
def begin(build: Callable[..., Any], *arguments: Any) -> TrainState:
    """A learner of `build(*arguments)`, made in one compiled call and not in dozens of small ones."""
    return TrainState.of(build(*arguments))
