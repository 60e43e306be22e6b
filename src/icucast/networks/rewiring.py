"""A trained forecaster, fitted to other variables without training it."""

from copy import copy
from typing import Any

import numpy as np

from icucast.networks.forecaster import Forecaster
from icucast.networks.layers import LSTM
from icucast.networks.sequence import SequenceForecaster

NEW = -1
MAX_RELAYS = 128  # further new inputs start unconnected, for fine-tuning to connect
_OPEN = 4.0  # the bias of a gate that is open
_GAIN = 0.3  # a slope at which tanh stays nearly linear


def rewired(forecaster: Any, channels: np.ndarray, facts: np.ndarray) -> Forecaster:
    """Adapt a forecaster to new columns. `channels` and `facts` give each one's old place, or `NEW`.

    An old column that is gone reads as never measured. A new one gets a unit of its own that relays its
    value and forecasts no change, so a head can use it at once and the old units behave as they did.
    """
    count = len(channels)
    old = forecaster.channels
    width = forecaster.encoder.width
    clock = len(forecaster.encoder.entry.weight) - 1
    inputs = np.concatenate([_repeated(channels, old, 3), np.where(facts == NEW, NEW, facts + 3 * old), [clock]])
    relayed = np.append(np.flatnonzero(channels == NEW), 3 * count + np.flatnonzero(facts == NEW))[:MAX_RELAYS]
    units = width + np.arange(len(relayed))

    encoder = _widened(forecaster.encoder, inputs, len(relayed))
    encoder.entry.weight.reshape(len(inputs), 4, -1)[relayed, 2, units] = _GAIN
    encoder.entry.bias.reshape(4, -1)[:, width:] = [[_OPEN], [-_OPEN], [0], [_OPEN]]

    outputs = _repeated(channels, old, len(forecaster.readout.bias) // old)
    weight = np.pad(_taken(forecaster.readout.weight.T, outputs).T, ((0, len(relayed)), (0, 0)))
    changes: dict[str, Any] = {"encoder": encoder, "channels": count}
    if isinstance(forecaster, SequenceForecaster):
        steps_ahead = np.arange(len(forecaster.decoder.entry.weight))
        changes["decoder"] = _widened(forecaster.decoder, steps_ahead, len(relayed))
    else:
        for unit, channel in zip(units[relayed < count], relayed[relayed < count], strict=True):
            weight[unit, channel : len(outputs) // 2 : count] = 1 / _GAIN
    readout = _with(forecaster.readout, weight=weight, bias=_taken(forecaster.readout.bias, outputs))
    return _with(forecaster, readout=readout, **changes)


def _widened(lstm: LSTM, inputs: np.ndarray, units: int) -> LSTM:
    """The LSTM with these of its inputs, and with more units, which are connected to nothing."""

    def padded(gates: Any) -> np.ndarray:
        apart = np.reshape(gates, (-1, 4, lstm.width))
        return np.pad(apart, ((0, 0), (0, 0), (0, units))).reshape(*gates.shape[:-1], -1)

    entry = _with(lstm.entry, weight=padded(_taken(lstm.entry.weight, inputs)), bias=padded(lstm.entry.bias))
    return _with(lstm, entry=entry, recurrent=np.pad(padded(lstm.recurrent), ((0, units), (0, 0))))


def _repeated(places: np.ndarray, stride: int, times: int) -> np.ndarray:
    return np.concatenate([np.where(places == NEW, NEW, places + turn * stride) for turn in range(times)])


def _taken(rows: Any, places: np.ndarray) -> np.ndarray:
    """The rows at these places, and zeros for `NEW`."""
    return np.concatenate([rows, np.zeros_like(rows[:1])])[places]


def _with(module: Any, **changes: Any) -> Any:
    """A changed copy. `eqx.tree_at` cannot change a static field, and the constructors draw new weights."""
    module = copy(module)
    for name, value in changes.items():
        object.__setattr__(module, name, value)
    return module
