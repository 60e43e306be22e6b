"""Labels as they were given, before each stay has its examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from icucast.cohort.cohort import DEFAULT_HOURS, Examples, Outcome
from icucast.errors import InputError, listing


@dataclass(frozen=True)
class Labels:
    """Rows of labels for some of the cohort's stays. A time of NaN stands for the default."""

    rows: Examples
    outcomes: tuple[Outcome, ...] = ()

    @classmethod
    def none(cls) -> Self:
        return cls(Examples.unlabelled(np.zeros(0, np.int64), np.zeros(0)))

    @property
    def timed(self) -> bool:
        """Whether any has a time of its own."""
        return not np.isnan(self.rows.time).all()

    def only(self, names: Sequence[str], required: bool = True) -> Self:
        """The named outcomes, in that order and spelling."""
        places = {outcome.name.casefold(): place for place, outcome in enumerate(self.outcomes)}
        places |= {outcome.name: place for place, outcome in enumerate(self.outcomes)}
        found = {name: places.get(name, places.get(name.casefold())) for name in names}
        if required and (unknown := [name for name in names if found[name] is None]):
            known = listing(item.name for item in self.outcomes)
            remedy = f"Choose from {known}." if known else "Give labels with --labels."
            raise InputError(f"There is no outcome {listing(unknown)}. {remedy}")
        chosen = {name: place for name, place in found.items() if place is not None}
        columns = list(chosen.values())
        rows = replace(self.rows, labels=self.rows.labels[:, columns], onset=self.rows.onset[:, columns])
        return type(self)(rows, tuple(replace(self.outcomes[place], name=name) for name, place in chosen.items()))

    def at(self, hours: float) -> Self:
        """Only the labels of one prediction time."""
        return replace(self, rows=self.rows[self.rows.time == hours])

    def own_hours(self, step: float) -> float | None:
        """The prediction time that suits these labels: one of theirs, or None where they come every step."""
        rows = self.rows
        if not len(rows) or np.isnan(rows.time).any():
            return DEFAULT_HOURS
        order = np.lexsort((rows.time, rows.stay))
        gaps = np.diff(rows.time[order])[np.diff(rows.stay[order]) == 0]
        consecutive = (gaps > 0) & (gaps <= max(step, 1.0) * 1.001)
        if consecutive.sum() > len(rows) / 2:
            return None
        if DEFAULT_HOURS in rows.time:
            return DEFAULT_HOURS
        return float(np.sort(rows.time)[len(rows) // 2]) or step
