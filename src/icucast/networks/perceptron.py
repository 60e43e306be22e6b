"""A residual perceptron on a row of summaries.

It uses only what NumPy and JAX arrays share. So JAX trains it, and scoring neither imports nor compiles anything.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from icucast.stored import stored

DIRECT_GAIN = 0.1  # slows the direct path, which would otherwise overfit before the hidden layers have learned


@stored("affine")
@dataclass(frozen=True)
class Affine:
    weight: Any  # [input, output]
    bias: Any  # [output]

    def __call__(self, inputs: Any) -> Any:
        return inputs @ self.weight + self.bias


@stored("perceptron")
@dataclass(frozen=True)
class Perceptron:
    """Two hidden layers, beside a linear path from the inputs to the outputs."""

    first: Affine
    second: Affine
    head: Affine
    direct: Affine

    def __call__(self, inputs: Any, dropout: Callable[[Any, int], Any] = lambda values, layer: values) -> Any:
        """[row, output] from [row, input]."""
        hidden = dropout(_hard_swish(self.first(inputs)), 0)
        hidden = hidden + dropout(_hard_swish(self.second(hidden)), 1)
        return self.head(hidden) + DIRECT_GAIN * self.direct(inputs)

    def with_outputs(self, count: int) -> "Perceptron":
        """The same network with only its first outputs."""
        head, direct = (Affine(layer.weight[:, :count], layer.bias[:count]) for layer in (self.head, self.direct))
        return replace(self, head=head, direct=direct)


def _hard_swish(values: Any) -> Any:
    return values * (values / 6 + 0.5).clip(0, 1)
