"""The evidence about a model on stays without labels: what has changed, and in which months."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from icucast.catalogue.words import outcome_in_words
from icucast.cohort.cohort import Cohort
from icucast.cohort.silence import OBSERVED
from icucast.cohort.splits import patient_index, sampled
from icucast.evidence import gather
from icucast.evidence.changes import Comparisons, changes
from icucast.evidence.characteristics import characteristics
from icucast.evidence.measurements import measurements
from icucast.evidence.shift import CHANCE, Summary, predictions_summary, shift
from icucast.model import Model
from icucast.recipes.method import Predictions

USUAL_SAMPLE = 1000  # stays, whose predictions are a run's reference
MIN_PERIOD = 30  # patients; shorter periods are pooled
MAX_PERIODS = 24  # the earliest takes in whatever came before
EARLIEST_SHARE = 0.25  # of the stays, where the earliest periods serve as the reference


class Reference(NamedTuple):
    """What the stays are compared with."""

    kind: str  # "training", "recalibration", "builtin" or "earliest"
    profile: Summary


class Period(NamedTuple):
    """One month, or several that are pooled."""

    first: np.datetime64
    last: np.datetime64

    def holds(self, month: np.ndarray) -> np.ndarray:
        return (month >= self.first) & (month <= self.last)


@dataclass(frozen=True)
class Watched:
    """Stays without labels, and what the model makes of them."""

    cohort: Cohort  # the stays that were being measured, with their values as they came
    prediction: np.ndarray  # [example, outcome of the model]
    ongoing: np.ndarray  # the stays that reached a prediction time, measured or not
    month: np.ndarray  # [stay] in which it began; NaT where that is unknown

    def described(self, model: Model, period: Period | None = None) -> Summary:
        """The profile of the stays that began in a period, or of all."""
        inside = np.ones(len(self.month), bool) if period is None else period.holds(self.month)
        rows = inside[self.cohort.examples.stay]
        part = self.cohort.subset(rows)
        names = [outcome.name for outcome in model.outcomes]
        observed = part.stay_count / inside[self.ongoing].sum()
        return {
            "characteristics": characteristics(part),
            "measurements": measurements(part),
            "predictions": predictions_summary(part, names, self.prediction[rows], observed),
        }


def usual_predictions(model: Model, cohort: Cohort, held_out: np.ndarray | None = None) -> Summary:
    """What a run keeps of its predictions for the cohort that it was fitted to, as a reference for later ones.

    A model is too sure of the stays whose labels it learned, so their `held_out` predictions by [example, outcome]
    take the place of its own.
    """
    sample = sampled(cohort, USUAL_SAMPLE, "predictions")
    prediction = model.predict(sample.with_outcomes([]))[0].prediction
    if held_out is not None:
        held_out = held_out[np.isin(cohort.examples.stay, sample.examples.stay)]
        prediction = np.where(np.isnan(held_out + prediction), prediction, held_out)
    steps = pairwise(cohort.audit.flow)
    observed = prod(after / before for (_, before), (rule, after) in steps if rule.startswith(OBSERVED))
    return predictions_summary(sample, [outcome.name for outcome in model.outcomes], prediction, observed)


def periods_of(watched: Watched) -> list[Period]:
    """Months, pooled from the latest backwards until each has enough patients. None if there would be just one."""
    stays = watched.cohort.latest()
    month = watched.month[stays.examples.stay]
    patient = patient_index(stays)[1]
    months = np.unique(watched.month[watched.ongoing])
    months = months[~np.isnat(months)]
    periods: list[Period] = []
    last = len(months) - 1
    for first in reversed(range(len(months))):
        period = Period(months[first], months[last])
        if len(periods) < MAX_PERIODS and len(np.unique(patient[period.holds(month)])) >= MIN_PERIOD:
            periods.insert(0, period)
            last = first - 1
    return [periods[0]._replace(first=months[0]), *periods[1:]] if len(periods) > 1 else []


def of_monitoring(
    model: Model, watched: Watched, reference: Reference | None, refused: Mapping[str, str]
) -> dict[str, Any]:
    """`refused` holds what scoring says of each variable that it will not read.

    With no reference, the earliest periods are one for the later. The built-in model's gives way to these too, since
    every other hospital differs from it, month after month.
    """
    cohort = watched.cohort
    metrics = gather.of_evaluation(model, cohort, Predictions.empty(len(cohort.examples), 0))
    periods = periods_of(watched)
    profiles = [watched.described(model, period) for period in periods]
    stays = [one["predictions"]["stays"] for one in profiles]
    now = watched.described(model)
    metrics |= {"kind": "monitoring", "predictions": now["predictions"]}
    earliest = 0  # how many periods are the reference
    if periods and (reference is None or reference.kind == "builtin"):
        earliest = min(int(np.cumsum(stays).searchsorted(EARLIEST_SHARE * sum(stays))) + 1, len(periods) - 1)
        first_months = Period(periods[0].first, periods[earliest - 1].last)
        reference = Reference("earliest", watched.described(model, first_months))
        now = watched.described(model, Period(periods[earliest].first, periods[-1].last))

    whole = None
    compared = Comparisons({}, [], [])
    if reference is not None:
        # The whole, the later months together and the single periods each have a third of the chance of a false alarm.
        chance = CHANCE / 3 if periods else CHANCE
        whole = shift(reference.profile, now, chance)
        starts = range(earliest + 1, len(periods) - 1)
        later = {first: watched.described(model, Period(periods[first].first, periods[-1].last)) for first in starts}
        onwards = {first: shift(reference.profile, one, chance / len(later)) for first, one in later.items()}
        by_period = [shift(reference.profile, one, chance / (len(periods) - earliest)) for one in profiles]
        compared = Comparisons({earliest: whole} | onwards, by_period, stays)
    found = changes(compared, refused)
    rows = [_period_row(period, one) for period, one in zip(periods, profiles, strict=True)]
    return metrics | {
        "verdict": "changed" if found else "unchanged" if whole else "not compared",
        "changes": found,
        "predicted": {one.name: {"title": outcome_in_words(one), "binary": one.binary} for one in model.outcomes},
        "reference": reference and _described(reference),
        "shift": whole and whole.inputs,
        "prediction_shift": whole and whole.predictions,
        "detectable": whole and whole.detectable,
        "periods": [row | {"reference": place < earliest} for place, row in enumerate(rows)],
    }


def _described(reference: Reference) -> Summary:
    described = reference.profile
    return {
        "kind": reference.kind,
        "stays": described["characteristics"]["columns"][0]["stays"],
        "has_predictions": described["predictions"] is not None,
    }


def _period_row(period: Period, described: Summary) -> Summary:
    predictions = described["predictions"]
    return {
        "first": str(period.first),
        "last": str(period.last),
        "stays": predictions["stays"],
        "predictions": predictions["outcomes"],
    }
