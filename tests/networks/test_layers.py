import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from icucast.networks.forecaster import HORIZONS, STRIDE, DenseForecaster
from icucast.networks.layers import LSTM


def textbook(lstm, inputs, carry):
    def hour(carry, row):
        let_in, keep, candidate, let_out = jnp.split(
            row @ lstm.entry.weight + lstm.entry.bias + carry[0] @ lstm.recurrent, 4, -1
        )
        cell = jax.nn.sigmoid(keep) * carry[1] + jax.nn.sigmoid(let_in) * jnp.tanh(candidate)
        return ((jax.nn.sigmoid(let_out) * jnp.tanh(cell), cell),) * 2

    return jax.lax.scan(hour, carry, inputs)[1]


def test_lstm_and_its_backward_pass_equal_the_textbook_cell():
    random = np.random.default_rng(0)
    inputs, start, direction = (np.float32(random.normal(size=shape)) for shape in [(6, 3, 5), (2, 3, 4), (2, 6, 3, 4)])
    arguments = (eqx.filter_jit(LSTM)(5, 4, jax.random.key(0)), inputs, tuple(start))

    def value_and_gradients(run):
        return jax.jit(jax.value_and_grad(lambda given: (jnp.stack(run(*given)) * direction).sum()))(arguments)

    ours, expected = value_and_gradients(LSTM.run), value_and_gradients(textbook)
    for found, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_dense_forecast_loss_equals_plain_loops():
    hours, channels, length = 30, 2, np.array([30, 11])
    random = np.random.default_rng(1)
    inputs = np.float32(random.normal(size=(hours, 2, 3 * channels + 1)))
    measured = (random.random((hours, 2, channels)) < 0.3) & (np.arange(hours)[:, None] < length)[..., None]
    inputs[..., channels : 2 * channels] = measured
    forecaster = eqx.filter_jit(DenseForecaster)(inputs.shape[-1], channels, 4, 0.3, jax.random.key(0))
    outputs, losses = eqx.filter_jit(lambda it: (it.readout(it.encoder(inputs)), it.losses(inputs, length, None)))(
        forecaster
    )
    outputs = np.reshape(outputs, (hours, 2, 2, len(HORIZONS), channels))

    for channel in range(channels):
        errors, surprises = [], []
        for hour, stay, horizon in np.ndindex(hours // STRIDE, 2, len(HORIZONS)):
            hour *= STRIDE
            first, last = HORIZONS[horizon]
            ahead = [
                inputs[at, stay, channel]
                for at in range(hour + first, min(hour + last + 1, hours))
                if measured[at, stay, channel]
            ]
            mean, logit = outputs[hour, stay, :, horizon, channel]
            errors += [(mean - np.mean(ahead)) ** 2] if ahead else []
            surprises += [np.log1p(np.exp(-logit if ahead else logit))] if hour + last < length[stay] else []
        floor = 0.02 * hours / STRIDE * 2 * len(HORIZONS)
        expected = sum(errors) / (len(errors) + floor) + 0.5 * sum(surprises) / (len(surprises) + floor)
        np.testing.assert_allclose(losses[channel], expected, rtol=1e-4)
