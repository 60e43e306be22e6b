"""A residual perceptron on a row of summaries."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from icucast.networks.layers import Linear, dropout
from icucast.stored import stored

DIRECT_GAIN = 0.1  # slows the direct path, which would otherwise overfit before the hidden layers have learned


@stored("perceptron")
class Perceptron(eqx.Module):
    """Two hidden layers, beside a linear path from the inputs to the outputs.

    It uses only what NumPy and JAX arrays share, so once it is trained it scores without compiling anything.
    """

    first: Linear
    second: Linear
    head: Linear
    direct: Linear
    dropout: float = eqx.field(static=True)

    def __init__(self, inputs: int, width: int, outputs: int, dropout: float, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        self.first = Linear(inputs, width, keys[0], gain=1.5)
        self.second = Linear(width, width, keys[1], gain=1.5)
        self.head = Linear(width, outputs, keys[2], gain=0.1)
        self.direct = Linear(inputs, outputs, keys[3], gain=0.0)
        self.dropout = dropout

    def __call__(self, inputs: Any, key: PRNGKeyArray | None = None) -> Any:
        """[row, output] from [row, input]. No key means no dropout."""
        first_key, second_key = (None, None) if key is None else jax.random.split(key)
        hidden = dropout(_hard_swish(_affine(self.first, inputs)), self.dropout, first_key)
        hidden = hidden + dropout(_hard_swish(_affine(self.second, hidden)), self.dropout, second_key)
        return _affine(self.head, hidden) + DIRECT_GAIN * _affine(self.direct, inputs)

    def with_outputs(self, count: int) -> "Perceptron":
        """The same network with only its first outputs."""
        layers = jax.tree.map(lambda weights: weights[..., :count], (self.head, self.direct))
        return eqx.tree_at(lambda network: (network.head, network.direct), self, layers)


def _affine(layer: Linear, inputs: Any) -> Any:
    return inputs @ layer.weight + layer.bias


def _hard_swish(values: Any) -> Any:
    return values * (values / 6 + 0.5).clip(0, 1)
