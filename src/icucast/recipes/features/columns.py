"""The columns that readouts and trees see, standardised without labels."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, blocks
from icucast.cohort.scaling import Scale, Scaling
from icucast.cohort.splits import sampled
from icucast.recipes.features.severity import Severity
from icucast.recipes.features.summaries import BASIC, SUMMARIES, table, table_owners
from icucast.recipes.state_cache import StateCache
from icucast.stored import stored
from icucast.workers import parallel_map

if TYPE_CHECKING:
    from icucast.networks.forecaster import Forecaster

# Which columns there are besides the encoders': each choice adds to the one before it.
Extent = Literal["basic", "trends", "severity"]
SAMPLE = 2000  # examples that the columns' scales are taken from
TIME = "hours since admission"
SEVERITY = "severity scores"
POOLED = "all variables together"  # the mean of the encoders' states over the stay


class Columns(NamedTuple):
    """[example, column] arrays."""

    table: np.ndarray  # summaries in their own units, with NaN: for trees
    standard: np.ndarray  # their Gaussian ranks, then forecasts and pooled states: for linear readouts
    builtin: np.ndarray  # the built-in model's standardised scores, where `stack` has added them


@stored("features")
@dataclass(frozen=True)
class Features:
    """Makes the `Columns` of any example, and knows which variable each column belongs to."""

    scaling: Scaling
    forecasters: tuple["Forecaster", ...]
    kinds: int  # how many of `SUMMARIES` each channel has
    severity: Severity | None
    terms: tuple[str, ...]  # what a score is split into: channels, facts, `TIME`, `SEVERITY` and `POOLED`
    owner: np.ndarray  # [standard column] its term
    ranks: Scale  # of the summaries
    centre: np.ndarray  # [standard column]
    spread: np.ndarray

    @classmethod
    def fit(cls, cohort: Cohort, scaling: Scaling, forecasters: tuple["Forecaster", ...], extent: Extent) -> Self:
        kinds = len(BASIC if extent == "basic" else SUMMARIES)
        scores = Severity.of(cohort) if extent == "severity" else None
        sample = sampled(cohort, SAMPLE, "features")
        sample = sample.subset(np.sort(np.random.default_rng(0).permutation(len(sample.examples))[:SAMPLE]))
        grids = list(blocks(sample))
        ranks = Scale.fit(np.concatenate(parallel_map(lambda hourly: table(hourly, cohort.step, kinds, scores), grids)))

        terms = [*cohort.channels, *cohort.facts, TIME]
        owner = table_owners(len(cohort.channels), len(cohort.facts), kinds)
        if scores:
            owner += [len(terms)] * (len(ranks.knots) - len(owner))
            terms.append(SEVERITY)
        if forecasters:
            from icucast.recipes.features import encoded

            owner += encoded.owners(forecasters, scaling.channels, len(terms))
            terms.append(POOLED)
        ones = np.ones(len(owner), np.float32)
        raw = cls(scaling, forecasters, kinds, scores, tuple(terms), np.array(owner), ranks, 0 * ones, ones)
        columns = np.concatenate(parallel_map(lambda hourly: raw.columns(hourly).standard, grids))
        spread = np.maximum(columns.std(axis=0), 0.05)
        spread[: len(ranks.knots)] = 1  # ranks have their scale; stretching a seldom measured one adds noise
        return replace(raw, centre=columns.mean(axis=0), spread=spread)

    def columns(self, hourly: Hourly, memory: StateCache | None = None) -> Columns:
        summaries = table(hourly, self.scaling.step, self.kinds, self.severity)
        parts = [np.nan_to_num(self.ranks(summaries))]
        if self.forecasters:
            from icucast.recipes.features import encoded

            parts += encoded.columns(self.forecasters, self.scaling, hourly, memory)
        return Columns(summaries, (np.concatenate(parts, axis=1) - self.centre) / self.spread, summaries[:, :0])

    def of(self, cohort: Cohort) -> Columns:
        """The columns of every example."""
        found = Columns(*(np.empty((len(cohort.examples), width), np.float32) for width in (*self.widths, 0)))

        def fill(hourly: Hourly) -> None:
            found.table[hourly.example], found.standard[hourly.example], _ = self.columns(hourly)

        parallel_map(fill, blocks(cohort))
        return found

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.ranks.knots), len(self.owner)
