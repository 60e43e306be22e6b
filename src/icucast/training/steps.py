"""The plain training steps: on forecasts, on labels, and on both at once."""

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Forecaster
from icucast.networks.heads import Classifier, OutcomeNetwork
from icucast.training.batches import Labelled, TrainingData, Windows
from icucast.training.loop import AdamW, Record, TrainState, TrainStep


class ForecastStep(TrainStep):
    """Minimises the weighted sum of the channels' forecast losses."""

    optimiser: AdamW
    weights: Float[Array, " channel"]
    updates: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __call__(self, state: TrainState, windows: Windows, key: PRNGKeyArray) -> tuple[TrainState, Record]:
        def loss(forecaster: Forecaster, key: PRNGKeyArray) -> Array:
            draw_key, noise_key = jax.random.split(key)
            return self.weights @ forecaster.losses(*windows.draw(draw_key, self.batch), noise_key)

        state, mean_loss = self.optimiser.descend(loss, state, key, self.updates)
        return state, {"loss": mean_loss}


class LabelStep(TrainStep):
    """Minimises the network's objective on one set of labels, then measures its loss on another."""

    optimiser: AdamW
    updates: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __call__(
        self, state: TrainState, data: tuple[Labelled, Labelled], key: PRNGKeyArray
    ) -> tuple[TrainState, Record]:
        fitting, validation = data

        def loss(network: OutcomeNetwork, key: PRNGKeyArray) -> Array:
            return network.objective(fitting.batch_losses(network, key, self.batch))

        state, mean_loss = self.optimiser.descend(loss, state, key, self.updates)
        held_out, auroc = validation.evaluate(state.network)
        return state, {"loss": mean_loss, "validation": held_out, "auroc": auroc}


class JointStep(TrainStep):
    """Trains a forecaster and a classifier on one loss. The classifier has no encoder, and uses the forecaster's."""

    optimiser: AdamW
    label_weight: Float[Array, ""]  # of the labels' loss, where the mean forecast loss has 1
    updates: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __call__(self, state: TrainState, data: TrainingData, key: PRNGKeyArray) -> tuple[TrainState, Record]:
        def loss(networks: tuple[Forecaster, Classifier], key: PRNGKeyArray) -> Array:
            draw_key, noise_key, label_key = jax.random.split(key, 3)
            forecasts = networks[0].losses(*data.windows.draw(draw_key, self.batch), noise_key)
            labels = data.fitting.batch_losses(_on_shared_encoder(*networks), label_key, self.batch)
            return forecasts.mean() + self.label_weight * labels.sum()

        state, mean_loss = self.optimiser.descend(loss, state, key, self.updates)
        held_out, auroc = data.validation.evaluate(_on_shared_encoder(*state.network))
        return state, {"loss": mean_loss, "outcome loss": held_out, "auroc": auroc}


def _on_shared_encoder(forecaster: Forecaster, classifier: Classifier) -> Classifier:
    return eqx.tree_at(lambda it: it.encoder, classifier, forecaster.encoder, is_leaf=lambda node: node is None)
