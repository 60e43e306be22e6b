"""From an encoder's states to outcomes."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.networks.forecaster import Inputs, Lengths
from icucast.networks.layers import LSTM, Linear, dropout, mean_so_far
from icucast.stored import stored

Scores = Float[Array, "hour stay outcome"]  # a logit, or the standardised value of a numeric outcome


class OutcomeNetwork(eqx.Module):
    """Scores each outcome at each hour. If its method is not causal, only a stay's last score is valid."""

    @abstractmethod
    def __call__(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Scores:
        """No key means no dropout and no sampling."""

    def penalised(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray) -> tuple[Scores, Scores | float]:
        """The scores in training, and a penalty that is added to the loss of each."""
        return self(inputs, length, key), 0.0

    def objective(self, losses: Float[Array, " outcome"]) -> Float[Array, ""]:
        """What training minimises, given each outcome's mean loss."""
        return losses.sum()


@stored("classifier")
class Classifier(OutcomeNetwork):
    """An encoder with a linear head on its latest state and the mean of its states."""

    encoder: LSTM
    head: Linear
    dropout: float = eqx.field(static=True)

    def __init__(self, encoder: LSTM, outcomes: int, dropout: float, key: PRNGKeyArray) -> None:
        self.encoder = encoder
        self.dropout = dropout
        self.head = Linear(2 * encoder.width, outcomes, key, gain=0.1)

    def __call__(self, inputs: Inputs, length: Lengths, key: PRNGKeyArray | None) -> Scores:
        pooled = self.pooled(inputs)
        return self.head(dropout(pooled, self.dropout, key, (1, *pooled.shape[1:])))

    def pooled(self, inputs: Inputs) -> Float[Array, "hour stay state"]:
        states = self.encoder(inputs)
        return jnp.concatenate([states, mean_so_far(states)], axis=-1)
