"""The alerts that a threshold raises when stays are scored every hour, and how much warning they give."""

from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.evidence.small_cells import MIN_PATIENTS_FOR_VALUES
from icucast.stats.resampling import positive_estimate
from icucast.stats.scored import Scored

QUIET_HOURS = 6  # a risk that returns to the threshold within this time continues the same alert


class Alerts:
    """One outcome's hourly risks, counted by stay. Hours from a known onset onward do not count."""

    def __init__(self, scored: Scored, cohort: Cohort, outcome: int) -> None:
        examples = cohort.examples
        begins = np.diff(examples.stay[scored.example], prepend=-1) != 0
        first = np.flatnonzero(begins)  # each stay's first example
        self._scored = scored
        self._step = cohort.step
        self._stay = np.cumsum(begins) - 1  # of each example, counted from 0
        self._time = examples.time[scored.example]
        self._onset = np.fmin.reduceat(examples.onset[scored.example, outcome], first)
        self._watched = ~(self._time.astype(np.float32) >= self._onset[self._stay])

        last_positive = np.maximum.reduceat(np.where(scored.labels == 1, self._time, -np.inf), first)
        self._positive = np.isfinite(last_positive)
        in_time = np.where(np.isnan(self._onset[self._stay]), self._time <= last_positive[self._stay], self._watched)
        highest = np.maximum.reduceat(np.where(in_time, scored.prediction, 0), first)
        self._stays = replace(scored.where(first), prediction=highest)

    @property
    def cases(self) -> Scored:
        """The stays with the outcome, each with its highest risk that came in time to catch it."""
        return self._stays.where(self._positive)

    def at(self, threshold: float) -> dict[str, Any]:
        stays = self._stays
        above = np.flatnonzero(self._watched & (self._scored.prediction >= threshold))
        stay = self._stay[above]
        time = self._time[above]
        fresh = (np.diff(stay, prepend=-1) != 0) | (np.diff(time, prepend=0) > QUIET_HOURS)
        raised = np.zeros(len(self._stay))
        raised[above[fresh]] = 1
        first_alert = np.full(len(self._onset), np.inf)
        np.minimum.at(first_alert, stay, time)

        alerted = np.isfinite(first_alert)
        caught = self._positive & (stays.prediction >= threshold)
        timed = caught & ~np.isnan(self._onset)
        warning = np.full(3, np.nan)
        if stays.patients(timed) >= MIN_PATIENTS_FOR_VALUES:
            hours = (self._onset - first_alert)[timed]
            warning = np.quantile(hours, [0.25, 0.5, 0.75], weights=stays.weight[timed], method="inverted_cdf")
        per_day = self._scored.mean(raised, self._watched) * 24 / self._step
        return {
            "threshold": threshold,
            "per_patient_day": positive_estimate(per_day, stays.patients(alerted)),
            "caught": stays.share(caught, self._positive),
            "falsely_alerted": stays.share(alerted, ~self._positive),
            "ppv": stays.share(caught, alerted),
            "warning_hours": warning.round(1),
            "onset_known": bool(np.isfinite(self._onset).any()),
        }
