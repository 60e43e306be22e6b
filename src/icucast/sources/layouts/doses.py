"""Drugs in a layout's events: doses that need the patient's weight, and rates that hold until the next row."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from icucast.catalogue.cells import key
from icucast.catalogue.concepts import Catalogue
from icucast.cohort.audit import KEPT, Audit
from icucast.sources.hospital import as_events
from icucast.sources.infusions import in_catalogue_units, running_rates
from icucast.sources.layouts.stays import last_hours

Form = tuple[str, str | None]  # a variable and a unit


def needs_weight(catalogue: Catalogue, name: str, unit: str | None) -> bool:
    """Whether the catalogue's unit is reached only by way of the weight, as mcg/kg/min is from mcg/min."""
    entry = catalogue.find(name)
    if not (unit and entry and entry.unit) or catalogue.conversion(entry.name, key(unit), key(entry.unit)):
        return False
    dose = pl.DataFrame({"variable": [name], "unit": unit, "value": 1.0, "weight": 1.0})
    return in_catalogue_units(dose, catalogue)["value"][0] is not None


@dataclass
class Doses:
    """Converts doses by the last weight that was known at their time."""

    events: list[pl.DataFrame]  # in parts, among which are the weights
    catalogue: Catalogue
    audit: Audit

    def convert_events(self) -> None:
        """Replace the events that need a weight. One part at a time, so that the events are never held twice."""
        forms = [form for form in self._forms if needs_weight(self.catalogue, *form)]
        if not forms:
            return
        is_dose = pl.any_horizontal(map(_has_form, forms))
        doses = self._converted(pl.concat(part.filter(is_dose) for part in self.events)).drop_nulls("value")
        for place, part in enumerate(self.events):
            self.events[place] = part.filter(~is_dose)
        self.events.append(as_events(doses, **{name: pl.col(name) for name in ("time", "variable", "value", "unit")}))

    def running(self, rates: pl.DataFrame, ends: pl.Series) -> pl.DataFrame:
        """Events that show each rate at every hour until the drug's next row. `ends` are those of the stays."""
        series = ("stay", "variable", "unit")
        # Where one bag stops as the next begins, the rate is that of the next.
        changes = self._converted(rates).group_by(*series, "time").agg(rate=pl.col("value").max()).sort("time")
        time = pl.col("time")
        # Without an end, to stop at the drug's own last row would tell that no other follows.
        ends = ends.fill_null(last_hours([*self.events, rates], len(ends)).ceil())
        until = pl.lit(ends).gather(pl.col("stay"))
        return running_rates(
            changes.with_columns(begins=time, ends=time.shift(-1).over(series), stored=time, until=until)
        )

    def _converted(self, doses: pl.DataFrame) -> pl.DataFrame:
        doses = doses.sort("time").join_asof(self._weights, on="time", by="stay", check_sortedness=False)
        doses = in_catalogue_units(doses, self.catalogue)
        self.audit.count("doses of drugs", "no weight, number or known unit", doses["value"].null_count())
        self.audit.count("doses of drugs", KEPT, doses["value"].count())
        return doses

    @cached_property
    def _forms(self) -> list[Form]:
        forms = pl.concat(part.select("variable", "unit").unique() for part in self.events)
        return [(name, unit) for name, unit in forms.unique().rows()]

    @cached_property
    def _weights(self) -> pl.DataFrame:
        """The plausible weights in kilograms, sorted by time. A static one comes first."""
        entry = self.catalogue.find("weight")
        assert entry is not None
        found = [pl.DataFrame(schema={"stay": pl.UInt32, "time": pl.Float64, "weight": pl.Float64})]
        time = pl.col("time").fill_null(float("-inf"))
        for name, unit in self._forms:
            conversion = self.catalogue.conversion(entry.name, key(unit or "kg"), "kg")
            if conversion and self.catalogue.find(name) is entry:
                weight = pl.col("value").cast(pl.Float64) * conversion[0]
                found += [
                    part.filter(_has_form((name, unit))).select("stay", time, weight=weight) for part in self.events
                ]
        return pl.concat(found).filter(pl.col("weight").is_between(entry.low, entry.high)).sort("time", "weight")


def _has_form(form: Form) -> pl.Expr:
    return (pl.col("variable") == form[0]) & pl.col("unit").eq_missing(form[1])
