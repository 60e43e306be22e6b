"""One reading of a monitor in each step: the first from the step's last twelfth on, which for hours is minute 55.

It is fresh when the step ends, and whether it is kept does not depend on any later reading.
"""

import numpy as np
import polars as pl

_STAYS_TOGETHER = 1 << 13  # whose readings are sorted at once


class Windows:
    """The rows of a table, grouped once by stay and step for all its columns."""

    def __init__(self, stay: pl.Series, time: pl.Series, step: float) -> None:
        self._time = time.to_numpy()
        window = np.ceil((self._time / step + 1 / 12).round(9)).clip(0, 2**31).astype(np.int64)
        distinct, self._window = np.unique(stay.to_numpy().astype(np.int64) << 32 | window, return_inverse=True)
        self._count = len(distinct)

    def first(self, rows: np.ndarray) -> np.ndarray:
        """Those of the numbered `rows` that are the earliest among them in their window."""
        window = self._window[rows]
        time = self._time[rows]
        earliest = np.full(self._count, np.inf)
        np.minimum.at(earliest, window, time)
        return rows[time == earliest[window]]


class Thinner:
    """Thins events across batches, in memory that follows the readings kept."""

    def __init__(self, step: float) -> None:
        self.step = step
        self.added = 0
        self._parts: dict[tuple, list[pl.DataFrame]] = {}  # by variable and group of stays

    def add(self, events: pl.DataFrame) -> None:
        self.added += len(events)
        for key, readings in events.group_by("variable", group=pl.col("stay") // _STAYS_TOGETHER):
            parts = self._parts.setdefault(key, [])
            parts.append(readings)
            if sum(map(len, parts[1:])) > max(len(parts[0]) // 2, 1 << 16):  # growth by half keeps the work linear
                parts[:] = [self._thinned(parts)]

    def result(self) -> list[pl.DataFrame]:
        return [self._thinned(self._parts.pop(key)) for key in sorted(self._parts)]

    def _thinned(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        events = pl.concat(parts, rechunk=False)
        kept = np.zeros(len(events), bool)
        kept[Windows(events["stay"], events["time"], self.step).first(np.arange(len(events)))] = True
        return events.filter(kept).rechunk()
