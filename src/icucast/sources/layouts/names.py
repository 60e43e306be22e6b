"""Which variable each name in a long table stands for."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import polars as pl

from icucast.catalogue.cells import is_missing, key
from icucast.catalogue.concepts import Catalogue
from icucast.catalogue.matches import with_close_matches
from icucast.cohort.audit import Audit
from icucast.errors import listing
from icucast.sources.layouts.doses import needs_weight
from icucast.sources.layouts.layout import EventRows, Target

NO_NAME = "no name"
NOT_RECOGNISED = "name not recognised"
SKIPPED = "a name that the layout does not read"
OTHER_UNIT = "unit cannot be converted"


class Reading(NamedTuple):
    """How the rows with one name and unit are read."""

    variable: str | None = None
    unit: str | None = None
    target: int = 0  # index into `Namer.recodings`
    problem: str | None = None  # why they are not


_READINGS = {"variable": pl.Categorical, "unit": pl.Categorical, "target": pl.UInt32, "problem": pl.String}


class Namer:
    """Looks names up in the layout, and then in the catalogue if the layout allows. It never guesses."""

    def __init__(self, spec: EventRows, catalogue: Catalogue, renamed: Iterable[str] = ()) -> None:
        """`renamed` are the names given with --rename. They are read as they stand, and mapped later."""
        self.spec = spec
        self.catalogue = catalogue
        targets = (*spec.names.values(), *spec.patterns.values())
        self.recodings = [{}, *(target.values for target in targets if target.values)]
        self._names = {key(name): target for name, target in spec.names.items()}
        self._names |= {key(name): Target(name) for name in renamed if key(name) not in self._names}
        self._unused: dict[str, Counter[str]] = {NOT_RECOGNISED: Counter(), OTHER_UNIT: Counter()}
        self._reading = cache(self._resolve)

    def read(self, names: list[pl.Series], units: pl.Series) -> pl.DataFrame:
        """The fields of `Reading` for each row. Each distinct name and unit is looked up once."""
        keys = pl.DataFrame([cells.alias(str(place)) for place, cells in enumerate([*names, units])])
        distinct = keys.group_by(keys.columns).len()
        readings = []
        for *own, unit, rows in distinct.iter_rows():
            reading = self._reading(tuple(filter(None, own)), None if is_missing(unit) else unit)
            readings.append(reading)
            if reading.problem == NOT_RECOGNISED:
                self._unused[NOT_RECOGNISED][next(filter(None, own))] += rows
            elif reading.problem == OTHER_UNIT:
                self._unused[OTHER_UNIT][f"{reading.variable} in {reading.unit}"] += rows
        distinct = distinct.hstack(pl.DataFrame(readings, schema=_READINGS, orient="row"))
        found = keys.join(distinct, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
        return found.select(list(_READINGS))

    def report(self, table: str, audit: Audit) -> None:
        """Name what was not read, commonest first."""
        names, units = (sorted(rows, key=lambda name: (-rows[name], name)) for rows in self._unused.values())
        if names:
            audit.names.append(
                f"Not in the catalogue, and not read from {table}: {with_close_matches(names, self.catalogue)}."
            )
        if units:
            audit.notes.append(f"{table}: these units cannot be converted, and are not read: {listing(units, 50)}.")

    def _resolve(self, names: tuple[str, ...], unit: str | None) -> Reading:
        if not names:
            return Reading(problem=NO_NAME)
        target = next(filter(None, map(self._target, names)), None)
        if target is None and self.spec.others != "keep":
            return Reading(problem=SKIPPED if self.spec.others == "skip" else NOT_RECOGNISED)
        target = target or Target(names[0])
        unit = target.unit or unit
        entry = self.catalogue.find(target.name)
        # A table that is read selectively is taken as distributed: nobody can be asked to correct its units.
        if self.spec.others != "keep" and unit and entry and entry.unit:
            conversion = self.catalogue.conversion(entry.name, key(unit), key(entry.unit))
            if not conversion and not needs_weight(self.catalogue, entry.name, unit):
                return Reading(target.name, unit, problem=OTHER_UNIT)
        return Reading(target.name, unit, self.recodings.index(target.values))

    def _target(self, name: str) -> Target | None:
        if key(name) in self._names:
            return self._names[key(name)]
        for pattern, target in self.spec.patterns.items():
            if found := re.fullmatch(pattern, name, re.IGNORECASE):
                return Target(target.name, target.unit or found.groupdict().get("unit"), target.values)
        if self.spec.others == "catalogue" and (entry := self.catalogue.find(name)):
            return Target(entry.name)
        return None
