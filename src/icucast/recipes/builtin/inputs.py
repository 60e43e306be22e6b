"""What the built-in model sees: a site's variables pooled into its own, and a table of their summaries.

The shipped weights, and every run that holds a copy of them, depend on the order of these inputs and columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Variable
from icucast.cohort.hourly import Hourly
from icucast.cohort.scaling import at_hours, latest_hour
from icucast.recipes.features.summaries import SUMMARIES, summaries
from icucast.stored import stored


class StandIn(NamedTuple):
    """A concept that fills an input in the hours where nothing before it in the list was measured."""

    concept: str
    factor: float = 1.0
    above: float = -np.inf  # values up to this one do not stand for the input


# Each input is the catalogue's concept of that name, then its stand-ins.
BEDSIDE: dict[str, tuple[StandIn, ...]] = {
    "heart_rate": (),
    "systolic_bp": (StandIn("systolic_bp_noninvasive"),),
    "diastolic_bp": (StandIn("diastolic_bp_noninvasive"),),
    "mean_bp": (StandIn("mean_bp_noninvasive"),),
    "temperature": (),
    "respiratory_rate": (StandIn("respiratory_rate_total"),),
    "spo2": (),
    "gcs": (),
    "urine": (),
    "ventilated": (StandIn("peep"), StandIn("tidal_volume"), StandIn("plateau_pressure")),
    "fio2": (),
}
LABORATORY: dict[str, tuple[StandIn, ...]] = {
    "pao2": (StandIn("po2_any", above=60),),  # a lower one may well be venous
    "paco2": (StandIn("pco2_any"),),
    "ph": (StandIn("ph_any"),),
    "base_excess": (StandIn("base_excess_arterial"),),
    "lactate": (),
    "sodium": (),
    "potassium": (),
    "chloride": (),
    "bicarbonate": (StandIn("total_co2"),),
    "calcium": (),
    "magnesium": (),
    "phosphate": (),
    "glucose": (StandIn("glucose_fingerstick"),),
    "bun": (),
    "creatinine": (),
    "bilirubin": (),
    "albumin": (),
    "alt": (),
    "ast": (),
    "alkaline_phosphatase": (),
    "troponin_t": (),
    "wbc": (),
    "platelets": (),
    "hematocrit": (StandIn("hemoglobin", factor=2.95),),
    "ptt": (),
    "fibrinogen": (),
}
INPUTS = BEDSIDE | LABORATORY
AT = {name: place for place, name in enumerate(INPUTS)}
GCS_PARTS = ("gcs_eye", "gcs_motor", "gcs_verbal")
URINE_KINDS = ("urine", "urine_foley")  # they add up
MAX_URINE_HOURS = 24  # that one charted volume may stand for
RATIOS = (("heart_rate", "systolic_bp"), ("pao2", "fio2"), ("bun", "creatinine"))
# Counts of measurements are left out: they tell more about a hospital's habits than about its patients.
KINDS = ("last", "mean", "min", "max", "mean of 12 h", "change", "spread", "hours since measured")
LAST_HOUR_SEEN = 48  # later hours look like this one, as few public stays reach them
_UNKNOWN = np.float32("nan")


def catalogue_variables() -> tuple[Variable, ...]:
    """Every variable that the built-in model can use, in the catalogue's names, units and ranges."""
    stand_ins = [stand_in.concept for listed in INPUTS.values() for stand_in in listed]
    names = dict.fromkeys(["age", *INPUTS, *stand_ins, *GCS_PARTS, *URINE_KINDS])
    concepts = {concept.name: concept for concept in load_catalogue().entries}
    return tuple(
        Variable(
            name=concept.name,
            unit=concept.unit,
            static=concept.name == "age",
            summary=concept.summary,
            concept=concept.name,
            low=concept.low,
            high=concept.high,
            optional=True,
        )
        for concept in map(concepts.__getitem__, sorted(names))
    )


@stored("builtin-pooling")
@dataclass(frozen=True)
class Pooling:
    """From a site's grid to the inputs. Its channels and facts are matched by concept."""

    fills: tuple[tuple[int, int, float, float], ...]  # the input, a channel, and a `StandIn`'s factor and limit
    gcs_parts: tuple[int, ...]  # channels; none unless the site has all three
    urine: tuple[int, ...]  # channels
    age: int | None  # among the facts
    step: float

    @classmethod
    def of(cls, variables: Sequence[Variable], step: float) -> Self:
        channels = _concepts(variables, static=False)
        facts = _concepts(variables, static=True)
        fills = [
            (AT[name], channel, source.factor, source.above)
            for name, stand_ins in INPUTS.items()
            for source in (StandIn(name), *stand_ins)
            for channel, concept in enumerate(channels)
            if concept == source.concept and concept not in URINE_KINDS
        ]
        return cls(
            fills=tuple(fills),
            gcs_parts=tuple(map(channels.index, GCS_PARTS)) if set(GCS_PARTS) <= set(channels) else (),
            urine=tuple(channels.index(kind) for kind in URINE_KINDS if kind in channels),
            age=facts.index("age") if "age" in facts else None,
            step=step,
        )

    @property
    def channels(self) -> list[int]:
        """The site's channels that it reads."""
        return sorted({*(channel for _, channel, _, _ in self.fills), *self.gcs_parts, *self.urine})

    def __call__(self, hourly: Hourly) -> Hourly:
        """The same examples, with a channel for each of `INPUTS`, and age as the only fact."""
        given = hourly.values
        pooled = np.full((len(INPUTS), *given.shape[:2]), _UNKNOWN)

        def fill(place: int, values: np.ndarray) -> None:
            np.copyto(pooled[place], values, where=np.isnan(pooled[place]))

        for place, channel, factor, above in self.fills:
            fill(place, np.where(given[..., channel] > above, given[..., channel] * np.float32(factor), _UNKNOWN))
        if self.gcs_parts:
            fill(AT["gcs"], given[..., self.gcs_parts].sum(axis=2))
        if self.urine:
            fill(AT["urine"], self._urine_rate(given[..., self.urine]))
        fill(AT["mean_bp"], (pooled[AT["systolic_bp"]] + 2 * pooled[AT["diastolic_bp"]]) / 3)
        # The public data only ever says that a patient is ventilated, so a 0 has to look like silence.
        pooled[AT["ventilated"]] = np.where(pooled[AT["ventilated"]] > 0, 1, _UNKNOWN)
        age = np.full(len(hourly.facts), _UNKNOWN) if self.age is None else hourly.facts[:, self.age]
        return hourly._replace(values=np.ascontiguousarray(pooled.transpose(1, 2, 0)), facts=age[:, None])

    def _urine_rate(self, volumes: np.ndarray) -> np.ndarray:
        """mL an hour since the volume before, so that it does not matter how often a site empties the bag."""
        total = np.where(np.isnan(volumes).all(axis=2), _UNKNOWN, np.nansum(volumes, axis=2))
        latest = latest_hour(total[..., None])[..., 0]
        before = np.concatenate([np.full_like(latest[:1], -1), latest[:-1]])
        hours = (np.arange(len(total))[:, None] - before) * self.step
        return (total / np.minimum(hours, max(MAX_URINE_HOURS, self.step))).astype(np.float32)


def _concepts(variables: Sequence[Variable], static: bool) -> list[str | None]:
    """The concept of each channel or of each fact. The levels of a text are not its concept's values."""
    chosen = [variable for variable in variables if variable.static == static]
    return [None if variable.levels else variable.concept for variable in chosen for _ in variable.channels]


def carried_forward(values: np.ndarray) -> np.ndarray:
    """[hour, series]: the latest value at each hour."""
    column = values[..., None]
    return at_hours(column, latest_hour(column))[..., 0]


def summary_table(pooled: Hourly, step: float) -> np.ndarray:
    """[example, column]: `KINDS` of each input and each of `RATIOS`, then the age and the hour."""
    values = pooled.values
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = np.stack([values[..., AT[top]] / carried_forward(values[..., AT[low]]) for top, low in RATIOS], axis=2)
    ratios[np.isinf(ratios)] = _UNKNOWN
    found = summaries(pooled._replace(values=np.concatenate([values, ratios], axis=2)), step)
    found = found[..., [SUMMARIES.index(kind) for kind in KINDS]].reshape(len(found), -1)
    hour = np.minimum((pooled.last + 1) * step, LAST_HOUR_SEEN)
    return np.column_stack([found, pooled.facts[pooled.series], hour.astype(np.float32)])


def measured(table: np.ndarray) -> np.ndarray:
    """[example, input or ratio]: whether it has been measured so far, from a `summary_table` or its ranks."""
    return table[:, : -2 : len(KINDS)] == table[:, : -2 : len(KINDS)]  # false for NaN, in JAX as in NumPy
