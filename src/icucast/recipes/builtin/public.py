"""The public stays that the built-in model learns from, as pooled grids with a label at every hour.

PhysioNet 2012 has deaths, GCS, urine and ventilation, but no SpO2, and a respiratory rate only off the ventilator.
PhysioNet 2019 has sepsis and all the vital signs. A stay that is in both gets the variables and labels of both, which
is the only place where the model can see them together.
"""

from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly, blocks
from icucast.recipes.builtin.inputs import AT, INPUTS, Pooling
from icucast.recipes.builtin.outcomes import LATER_SEPSIS, LEARNED, OF_STAYS, event_labels
from icucast.recipes.builtin.scorer import SEPSIS
from icucast.recipes.builtin.twins import find_twins

HOURS_2012 = 48


class Block(NamedTuple):
    """Some stays of like length."""

    values: np.ndarray  # [hour, stay, input]
    age: np.ndarray  # [stay]
    length: np.ndarray  # [stay]
    labels: np.ndarray  # [hour, stay, learned score]; NaN where unknown
    patient: np.ndarray  # [stay] a number that twins share
    repeated: np.ndarray  # [stay] whether it has a twin in 2012, which has the same labels


def public_blocks(cohort_2012: Cohort, cohort_2019: Cohort) -> list[Block]:
    """Both challenges' stays. The 2012 cohort has an example for each stay, labelled by `outcomes.toml`."""
    stays_2012 = first_two_days(cohort_2012)
    stays_2019 = first_two_days(cohort_2019)
    in_2012 = ~np.isnan(stays_2012.values).all(axis=(0, 1))
    in_2012[AT["respiratory_rate"]] = False
    in_2019 = ~np.isnan(stays_2019.values).all(axis=(0, 1))
    names = [outcome.name for outcome in cohort_2012.outcomes]
    stay_labels = cohort_2012.examples.labels[:, [names.index(name) for name in OF_STAYS]]

    found = []
    for hourly, stays in _pooled_blocks(cohort_2012):
        labels = _unknown_labels(hourly)
        labels[..., : len(OF_STAYS)] = stay_labels[stays]
        covered = np.tile(in_2012 * HOURS_2012, (len(stays), 1))
        found.append(_block(hourly, labels, covered, stays, np.zeros(len(stays), bool)))

    twins = find_twins(stays_2012, stays_2019)
    twin_of = dict(zip(twins.second, zip(twins.first, twins.shift, strict=True), strict=True))
    added = np.flatnonzero(in_2012 & ~in_2019)
    sepsis = _hourly_labels(cohort_2019)
    for hourly, stays in _pooled_blocks(cohort_2019):
        labels = _unknown_labels(hourly)
        labels[..., LEARNED.index(SEPSIS)] = sepsis[: len(labels), stays]
        labels[:HOURS_2012, :, LEARNED.index(LATER_SEPSIS)] = np.fmax.reduce(sepsis[:, stays])
        covered = in_2019 * hourly.length[:, None]
        patient = len(stay_labels) + stays
        for series in np.flatnonzero(np.isin(stays, twins.second)):
            twin, shift = twin_of[stays[series]]
            hours = np.arange(max(-shift, 0), min(hourly.length[series], HOURS_2012 - shift))
            hourly.values[hours[:, None], series, added] = stays_2012.values[hours[:, None] + shift, twin, added]
            labels[hours, series, : len(OF_STAYS)] = stay_labels[twin]
            covered[series, added] = hours[-1] + 1
            patient[series] = twin
        found.append(_block(hourly, labels, covered, patient, patient < len(stay_labels)))
    return found


def _block(hourly: Hourly, labels: np.ndarray, covered: np.ndarray, patient: np.ndarray, repeated: np.ndarray) -> Block:
    events = event_labels(hourly.values, covered)
    labels[..., -events.shape[2] :] = events
    labels[np.arange(len(labels))[:, None] >= hourly.length] = np.nan
    return Block(hourly.values, hourly.facts[:, 0], hourly.length, labels, patient, repeated)


def _unknown_labels(hourly: Hourly) -> np.ndarray:
    return np.full((*hourly.values.shape[:2], len(LEARNED)), np.nan, np.float32)


def _hourly_labels(cohort: Cohort) -> np.ndarray:
    """[hour, stay] of the first outcome."""
    examples = cohort.examples
    stay = np.unique(examples.stay, return_inverse=True)[1]
    labels = np.full((int(examples.time.max()), stay.max() + 1), np.nan, np.float32)
    labels[examples.time.astype(int) - 1, stay] = examples.labels[:, 0]
    return labels


def _pooled_blocks(cohort: Cohort) -> list[tuple[Hourly, np.ndarray]]:
    """Whole stays, with each series' place among the cohort's stays that have examples."""
    pooling = Pooling.of(cohort.variables, cohort.step)
    return [(pooling(hourly), hourly.example[np.argsort(hourly.series)]) for hourly in blocks(cohort.latest())]


def first_two_days(cohort: Cohort) -> Hourly:
    """One pooled grid of all the stays, in the cohort's order."""
    stays = np.arange(cohort.stay_count)
    values = np.full((HOURS_2012, len(stays), len(INPUTS)), np.nan, np.float32)
    age = np.empty((len(stays), 1), np.float32)
    for hourly, places in _pooled_blocks(cohort):
        values[: len(hourly.values), places] = hourly.values[:HOURS_2012]
        age[places] = hourly.facts
    length = np.full(len(stays), HOURS_2012)
    return Hourly(values, age, length, stays, stays, length - 1)
