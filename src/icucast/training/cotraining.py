"""Forecasts and labels in one loss."""

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Forecaster
from icucast.networks.heads import Classifier
from icucast.training.hypergradients import TrainingData
from icucast.training.loop import AdamW, Record, Round, TrainState


class OnBoth(Round):
    """It trains a forecaster, and a classifier that has no encoder but borrows the forecaster's."""

    optimiser: AdamW
    emphasis: Float[Array, ""]  # the weight of the labels' loss, where the mean forecast loss has 1
    steps: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __call__(self, learner: TrainState, material: TrainingData, key: PRNGKeyArray) -> tuple[TrainState, Record]:
        def loss(networks: tuple[Forecaster, Classifier], key: PRNGKeyArray) -> Array:
            draw_key, noise_key, label_key = jax.random.split(key, 3)
            forecasts = networks[0].losses(*material.windows.draw(draw_key, self.batch), noise_key)
            labels = material.fitting.batch_losses(joined(*networks), label_key, self.batch)
            return forecasts.mean() + self.emphasis * labels.sum()

        learner, mean_loss = self.optimiser.descend(loss, learner, key, self.steps)
        held_out, auroc = material.validation.assess(joined(*learner.network))
        return learner, {"loss": mean_loss, "outcome loss": held_out, "auroc": auroc}


def joined(forecaster: Forecaster, classifier: Classifier) -> Classifier:
    """The classifier on the forecaster's encoder."""
    return eqx.tree_at(lambda it: it.encoder, classifier, forecaster.encoder, is_leaf=lambda node: node is None)
