"""Coded events in their final order and place. Files and live stays share these steps."""

from collections.abc import Sequence

import numpy as np

from icucast.cohort.cohort import Events, Variable


def settle_facts(
    variables: Sequence[Variable], stay: np.ndarray, time: np.ndarray, variable: np.ndarray, by: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which events to keep, and their times, where static facts came with a time.

    The fact is a stay's earliest value, if that came `by` the model's first prediction. One of the first step keeps
    its time, since a model may also predict inside that step.
    """
    keep = np.ones(len(time), bool)
    rows = np.flatnonzero(np.array([item.static for item in variables], bool)[variable])
    if not np.isfinite(time[rows]).any():
        return keep, time
    facts, fact = np.unique(stay[rows].astype(np.int64) * len(variables) + variable[rows], return_inverse=True)
    earliest = np.full(len(facts), by, np.float64)
    np.minimum.at(earliest, fact, time[rows])
    keep[rows] = time[rows] == earliest[fact]
    time = time.copy()
    time[rows[time[rows] > step]] = -np.inf
    return keep, time


def sort_events(stays: int, stay: np.ndarray, time: np.ndarray, variable: np.ndarray, value: np.ndarray) -> Events:
    """Kept events, in any order, as `Events`. A static fact has the time -inf."""
    time = time + 0.0  # turns -0 into 0
    # One sort by a 64-bit key is several times quicker than one by four columns. The key holds the time in
    # 32 bits and no value, so the few moments that this leaves out of order are sorted again in full.
    # From the top, its bits are the stay, 31 of the time and 11 of the variable.
    rough = (time.astype(np.float32).view(np.int32).astype(np.int64) + 1).clip(0)
    keys = (stay.astype(np.int64) << 31 | rough) << 11 | variable
    order = np.argsort(keys)
    keys = keys[order]
    time = time[order]
    value = value[order]
    same = (keys[1:] >> 11) == (keys[:-1] >> 11)
    unsure = same & ((time[1:] != time[:-1]) | (keys[1:] == keys[:-1]) & (value[1:] < value[:-1]))
    variable = (keys & 2047).astype(np.int16)
    if unsure.any():
        moment = np.concatenate([[0], np.cumsum(~same)])
        again = np.zeros(moment[-1] + 1, bool)
        again[moment[1:][unsure]] = True
        rows = np.flatnonzero(again[moment])
        right = rows[np.lexsort((value[rows], variable[rows], time[rows], moment[rows]))]
        time[rows], variable[rows], value[rows] = time[right], variable[right], value[right]
    return Events(np.searchsorted(keys, np.arange(stays + 1) << 42), time, variable, value)
