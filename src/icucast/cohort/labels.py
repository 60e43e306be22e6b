"""Labels as they were given, before each stay has its examples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from icucast.cohort.cohort import DEFAULT_HOURS, Examples, Outcome
from icucast.errors import InputError, listing

DEATH = re.compile(r"death|dead|died|deceased|expire|mortality|surviv")  # in an outcome's name
COMPETING = 2  # in a survival table, until its labels become horizons: something else ended the risk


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
        """The named outcomes, in that order and spelling. The name of a family stands for all its members."""
        places = {outcome.name.casefold(): place for place, outcome in enumerate(self.outcomes)}
        places |= {outcome.name: place for place, outcome in enumerate(self.outcomes)}
        chosen = {}
        unknown = []
        for name in names:
            members = [outcome.name for outcome in self.outcomes if outcome.family.casefold() == name.casefold()]
            if (place := places.get(name, places.get(name.casefold()))) is not None:
                chosen[name] = place
            elif members:
                chosen |= {member: places[member] for member in members}
            else:
                unknown.append(name)
        if required and unknown:
            known = listing(item.name for item in self.outcomes)
            remedy = f"Choose from {known}." if known else "Give labels with --labels."
            raise InputError(f"There is no outcome {listing(unknown)}. {remedy}")
        outcomes = tuple(replace(self.outcomes[place], name=name) for name, place in chosen.items())
        return type(self)(self.rows.with_outcomes(list(chosen.values())), outcomes)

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
