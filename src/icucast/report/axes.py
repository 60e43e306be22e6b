"""Axes: their range, round ticks, and where a value falls along them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from icucast.report.wording import Format, number


@dataclass(frozen=True)
class Axis:
    """Whatever is left out is taken from the data."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    form: Format = number
    ticks: Sequence[float] = ()
    log: bool = False

    def around(self, *values: ArrayLike | None, most: int = 5) -> Self:
        """Return an axis that covers the values, with round ticks that divide it into at most about `most` steps."""
        seen = np.concatenate([np.ravel(np.asarray(part, float)) for part in (*values, self.low, self.high)])
        seen = seen[np.isfinite(seen)] if np.isfinite(seen).any() else np.array([0.0, 1.0])
        low = seen.min() if self.low is None else self.low
        high = seen.max() if self.high is None else self.high
        if self.log:
            return replace(self, low=low / 1.15, high=high * 1.15, ticks=self.ticks or (low, high))
        if high - low <= 1e-6 * abs(high):
            margin = abs(high) / 10 or 1.0
            high += margin
            if self.low is None:
                low -= margin
        steps = 10 ** np.floor(np.log10((high - low) / most)) * np.array([1, 2, 5, 10])
        step = steps[np.argmax(steps * most >= (high - low) * 0.999)]
        low = np.floor(low / step + 1e-9) * step if self.low is None else low
        high = np.ceil(high / step - 1e-9) * step if self.high is None else high
        ticks = step * np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)
        return replace(self, low=low, high=high, ticks=self.ticks or ticks.round(12).tolist())

    def place(self, values: ArrayLike | None) -> np.ndarray:
        """Percent of the way along. Values past an end lie beyond 0 to 100, and unknown ones are NaN."""
        scale = np.log if self.log else np.positive
        low, high, along = (scale(np.asarray(part, float)) for part in (self.low, self.high, values))
        return (100 * (along - low) / (high - low)).round(2)

    @property
    def marks(self) -> list[tuple[float, str]]:
        """The place and text of each tick."""
        return [(float(self.place(tick)), self.form(tick)) for tick in self.ticks]
