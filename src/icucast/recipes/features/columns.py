"""The columns that readouts and trees see, standardised without labels."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, blocks
from icucast.cohort.scaling import Scale, Scaling, running
from icucast.cohort.splits import sampled
from icucast.networks.forecaster import HORIZONS, DenseForecaster, Forecaster
from icucast.networks.layers import Carry
from icucast.recipes.features.severity import Severity
from icucast.recipes.features.summaries import BASIC, SUMMARIES, table, table_owners
from icucast.recipes.state_cache import StateCache
from icucast.stored import stored
from icucast.training.batches import apply, apply_to_stays
from icucast.workers import parallel_map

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
    forecasters: tuple[Forecaster, ...]
    kinds: int  # how many of `SUMMARIES` each channel has
    severity: Severity | None
    terms: tuple[str, ...]  # what a score is split into: channels, facts, `TIME`, `SEVERITY` and `POOLED`
    owner: np.ndarray  # [standard column] its term
    ranks: Scale  # of the summaries
    centre: np.ndarray  # [standard column]
    spread: np.ndarray

    @classmethod
    def fit(cls, cohort: Cohort, scaling: Scaling, forecasters: tuple[Forecaster, ...], extent: Extent) -> Self:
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
            dense = isinstance(forecasters[0], DenseForecaster)
            states = [len(terms)] * sum(forecaster.encoder.width for forecaster in forecasters)
            forecasts = [*range(scaling.channels)] * 2 * len(HORIZONS)
            owner += forecasts if dense else states  # without dense forecasts, the latest state stands in
            owner += states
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
            states = self.states(hourly, memory)
            now = (hourly.last, hourly.series)
            forecasts = self.forecasts(states[now])
            parts.append(forecasts if forecasts.shape[1] else states[now])
            parts.append(running(np.add, states)[now] / (hourly.last[:, None].astype(np.float32) + 1))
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

    def states(self, hourly: Hourly, memory: StateCache | None = None) -> np.ndarray:
        """[hour, series, width]: the encoders' states side by side."""
        inputs = self.scaling.inputs(hourly)
        if memory is None:
            return apply_to_stays(_encode, self.forecasters, inputs, hourly.length)
        rest = [(np.zeros((1, one.encoder.width), np.float32),) * 2 for one in self.forecasters]
        hours = memory.states(
            lambda last, row, _: apply(_advance, self.forecasters, row, last[1]), (None, rest), inputs
        )
        return np.stack([state for state, _ in hours])

    def forecasts(self, states: np.ndarray) -> np.ndarray:
        """[..., forecast]: the dense forecasters' mean output, laid out as (value or chance, horizon, channel)."""
        dense = [one.readout for one in self.forecasters if isinstance(one, DenseForecaster)]
        if not dense:
            return states[..., :0]
        weight = np.concatenate([readout.weight for readout in dense])
        return (states @ weight + sum(readout.bias for readout in dense)) / np.float32(len(dense))


def _encode(forecasters: tuple[Forecaster, ...], inputs: jax.Array, _: jax.Array) -> jax.Array:
    return jnp.concatenate([one.encoder(inputs) for one in forecasters], axis=-1)


def _advance(forecasters: tuple[Forecaster, ...], row: jax.Array, carries: list[Carry]) -> tuple[jax.Array, list]:
    runs = [one.encoder.run(row[None], carry) for one, carry in zip(forecasters, carries, strict=True)]
    return jnp.concatenate([state[0] for state, _ in runs], axis=-1), [(state[0], cell[0]) for state, cell in runs]
