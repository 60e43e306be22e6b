"""The columns that come from pretrained encoders. A model without encoders imports neither this nor JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from icucast.cohort.hourly import Hourly
from icucast.cohort.scaling import Scaling, running
from icucast.networks.forecaster import HORIZONS, DenseForecaster, Forecaster
from icucast.networks.layers import Carry
from icucast.recipes.state_cache import StateCache
from icucast.training.batches import apply, apply_to_stays


def owners(forecasters: tuple[Forecaster, ...], channels: int, pooled: int) -> list[int]:
    """The term of each of the `columns`: a channel, or the term `pooled`."""
    of_states = [pooled] * sum(forecaster.encoder.width for forecaster in forecasters)
    dense = isinstance(forecasters[0], DenseForecaster)
    return ([*range(channels)] * 2 * len(HORIZONS) if dense else of_states) + of_states


def columns(
    forecasters: tuple[Forecaster, ...], scaling: Scaling, hourly: Hourly, memory: StateCache | None
) -> list[np.ndarray]:
    """[example, column] the forecasts, or without dense ones the latest state; and the mean state so far."""
    by_hour = states(forecasters, scaling, hourly, memory)
    now = (hourly.last, hourly.series)
    ahead = forecasts(forecasters, by_hour[now])
    pooled = running(np.add, by_hour)[now] / (hourly.last[:, None].astype(np.float32) + 1)
    return [ahead if ahead.shape[1] else by_hour[now], pooled]


def states(
    forecasters: tuple[Forecaster, ...], scaling: Scaling, hourly: Hourly, memory: StateCache | None = None
) -> np.ndarray:
    """[hour, series, width]: the encoders' states side by side."""
    inputs = scaling.inputs(hourly)
    if memory is None:
        return apply_to_stays(_encode, forecasters, inputs, hourly.length)
    rest = [(np.zeros((1, one.encoder.width), np.float32),) * 2 for one in forecasters]
    hours = memory.states(lambda last, row, _: apply(_advance, forecasters, row, last[1]), (None, rest), inputs)
    return np.stack([state for state, _ in hours])


def forecasts(forecasters: tuple[Forecaster, ...], states: np.ndarray) -> np.ndarray:
    """[..., forecast]: the dense forecasters' mean output, laid out as (value or chance, horizon, channel)."""
    dense = [one.readout for one in forecasters if isinstance(one, DenseForecaster)]
    if not dense:
        return states[..., :0]
    weight = np.concatenate([readout.weight for readout in dense])
    return (states @ weight + sum(readout.bias for readout in dense)) / np.float32(len(dense))


def _encode(forecasters: tuple[Forecaster, ...], inputs: jax.Array, _: jax.Array) -> jax.Array:
    return jnp.concatenate([one.encoder(inputs) for one in forecasters], axis=-1)


def _advance(forecasters: tuple[Forecaster, ...], row: jax.Array, carries: list[Carry]) -> tuple[jax.Array, list]:
    runs = [one.encoder.run(row[None], carry) for one, carry in zip(forecasters, carries, strict=True)]
    return jnp.concatenate([state[0] for state, _ in runs], axis=-1), [(state[0], cell[0]) for state, cell in runs]
