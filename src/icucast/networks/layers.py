"""The linear layer, dropout and the one LSTM.

Both layers have a hand-written backward pass that takes each weight's gradient in one product over all
hours and stays, which on a CPU halves the time of a training step. They differentiate to any order in
reverse mode, but not in forward mode.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from icucast.stored import stored

Carry = tuple[Float[Array, "... width"], Float[Array, "... width"]]  # an LSTM's state and its cell


@stored("linear")
class Linear(eqx.Module):
    weight: Float[Array, "input output"]
    bias: Float[Array, " output"]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 1.0) -> None:
        limit = gain / max(inputs, 1) ** 0.5
        self.weight = jax.random.uniform(key, (inputs, outputs), minval=-limit, maxval=limit)
        self.bias = jnp.zeros(outputs)

    def __call__(self, inputs: Float[Array, "... input"]) -> Float[Array, "... output"]:
        return _affine(inputs, self.weight, self.bias)


@stored("lstm")
class LSTM(eqx.Module):
    """The gates are ordered input, forget, candidate, output."""

    entry: Linear
    recurrent: Float[Array, "width gate"]

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        entry_key, recurrent_key = jax.random.split(key)
        entry = Linear(inputs, 4 * width, entry_key)
        self.entry = eqx.tree_at(lambda layer: layer.bias, entry, entry.bias.at[width : 2 * width].set(1.0))
        self.recurrent = Linear(width, 4 * width, recurrent_key).weight

    @property
    def width(self) -> int:
        return self.recurrent.shape[-2]

    def __call__(self, inputs: Float[Array, "hour ... input"]) -> Float[Array, "hour ... width"]:
        return self.run(inputs)[0]

    def run(self, inputs: Float[Array, "hour ... input"], carry: Carry | None = None) -> Carry:
        """The state and the cell after every hour, starting from `carry` or from zeros."""
        projected = self.entry(inputs)
        zeros = jnp.zeros((*projected.shape[1:-1], self.width), projected.dtype)
        return _recur(self.recurrent, projected, carry or (zeros, zeros))


def dropout(values: Array, rate: float | Array, key: PRNGKeyArray | None, shape: tuple[int, ...] = ()) -> Array:
    """Inverted dropout; none without a key. `shape` shares one mask along the axes that it leaves at 1."""
    if key is None:
        return values
    return values * (jax.random.bernoulli(key, 1 - rate, shape or values.shape) / (1 - rate))


def mean_so_far(values: Float[Array, "hour ..."]) -> Float[Array, "hour ..."]:
    """At each hour, the mean over that hour and all before it."""
    earlier = jnp.tri(len(values), dtype=values.dtype)
    return jnp.tensordot(earlier / earlier.sum(axis=1, keepdims=True), values, 1)


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


@jax.custom_vjp
def _affine(inputs: Array, weight: Array, bias: Array) -> Array:
    return inputs @ weight + bias


def _affine_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array, Array]:
    inputs, weight = saved
    rows = _rows(cotangent)
    return cotangent @ weight.T, _rows(inputs).T @ rows, (jnp.ones((1, len(rows)), rows.dtype) @ rows)[0]


_affine.defvjp(lambda inputs, weight, bias: (inputs @ weight + bias, (inputs, weight)), _affine_backward)


def _halves(gates: Array) -> Array:
    """sigmoid(x) = (1 + tanh(x / 2)) / 2, so that one tanh serves all four gates."""
    return jnp.repeat(jnp.array([0.5, 0.5, 1.0, 0.5], gates.dtype), gates.shape[-1] // 4)


def _gates(activations: Array) -> tuple[Array, Array, Array, Array]:
    input_gate, forget_gate, candidate, output_gate = jnp.split(activations, 4, axis=-1)
    return (1 + input_gate) / 2, (1 + forget_gate) / 2, candidate, (1 + output_gate) / 2


def _recur_forward(weight: Array, projected: Array, carry: Carry) -> tuple[Carry, tuple]:
    def hour(carry: Carry, projected: Array) -> tuple[Carry, tuple[Carry, Array]]:
        activations = jnp.tanh((projected + carry[0] @ weight) * _halves(projected))
        input_gate, forget_gate, candidate, output_gate = _gates(activations)
        cell = forget_gate * carry[1] + input_gate * candidate
        carry = output_gate * jnp.tanh(cell), cell
        return carry, (carry, activations)

    after, activations = jax.lax.scan(hour, carry, projected)[1]
    before = [jnp.concatenate([first[None], rest[:-1]]) for first, rest in zip(carry, after, strict=True)]
    return after, (weight, activations, *before, jnp.tanh(after[1]))


def _recur_backward(saved: tuple, cotangents: Carry) -> tuple[Array, Array, Carry]:
    weight, activations, states, cells, tanh_cells = saved
    transposed = weight.T

    def hour(later: Carry, now: tuple[Carry, Array, Array, Array]) -> tuple[Carry, Array]:
        cotangent, activations, cell_before, tanh_cell = now
        input_gate, forget_gate, candidate, output_gate = _gates(activations)
        d_state = later[0] + cotangent[0]
        d_cell = later[1] + cotangent[1] + d_state * output_gate * (1 - tanh_cell**2)
        d_gates = [d_cell * candidate, d_cell * cell_before, d_cell * input_gate, d_state * tanh_cell]
        d_projected = jnp.concatenate(d_gates, axis=-1) * (1 - activations**2) * _halves(activations) ** 2
        return (d_projected @ transposed, d_cell * forget_gate), d_projected

    zeros = jnp.zeros_like(states[0])
    hours = (cotangents, activations, cells, tanh_cells)
    d_carry, d_projected = jax.lax.scan(hour, (zeros, zeros), hours, reverse=True)
    return _rows(states).T @ _rows(d_projected), d_projected, d_carry


@jax.custom_vjp
def _recur(weight: Array, projected: Array, carry: Carry) -> Carry:
    return _recur_forward(weight, projected, carry)[0]


_recur.defvjp(_recur_forward, _recur_backward)
