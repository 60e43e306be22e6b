"""The cached state of one live stay."""

from collections.abc import Callable
from typing import Any

import numpy as np


class StateCache:
    """Keeps the state after each hour, so that a new hour costs one step and a late result redoes only the
    hours from its own onward."""

    def __init__(self) -> None:
        self._inputs = np.empty((0, 1, 0), np.float32)
        self._states: list[Any] = []

    def states(self, advance: Callable[[Any, np.ndarray, int], Any], initial: Any, inputs: np.ndarray) -> list[Any]:
        """The state after each hour of `inputs` [hour, 1, input], by `advance(state, inputs[hour], hour)`."""
        known = min(len(self._states), len(inputs))
        if known and (changed := (self._inputs[:known] != inputs[:known]).any(axis=(1, 2))).any():
            known = int(changed.argmax())
        del self._states[known:]
        self._inputs = inputs
        for hour in range(len(self._states), len(inputs)):
            self._states.append(advance(self._states[-1] if hour else initial, inputs[hour], hour))
        return self._states
