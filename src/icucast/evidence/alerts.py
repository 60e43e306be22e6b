"""The alerts that a threshold raises when stays are scored every hour, and how much warning they give."""

from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.evidence.small_cells import MIN_PATIENTS_FOR_VALUES
from icucast.stats.resampling import positive_estimate
from icucast.stats.scored import Scored

QUIET_HOURS = 6  # a risk that returns to the threshold within this time continues the same alert


def alerts(scored: Scored, cohort: Cohort, outcome: int, threshold: float) -> dict[str, Any]:
    """Alerts at one threshold, counted by stay. Hours from a known onset onward do not count."""
    examples = cohort.examples
    stay = examples.stay[scored.example]
    time = examples.time[scored.example]
    onset = examples.onset[scored.example, outcome]
    begins = np.diff(stay, prepend=-1) != 0
    first = np.flatnonzero(begins)  # each stay's first example
    place = np.cumsum(begins) - 1  # each example's stay, counted from 0
    last_positive = np.maximum.reduceat(np.where(scored.labels == 1, time, -np.inf), first)
    positive = np.isfinite(last_positive)
    onset = np.fmin.reduceat(onset, first)
    watched = ~(time.astype(np.float32) >= onset[place])

    above = np.flatnonzero(watched & (scored.prediction >= threshold))
    fresh = (np.diff(stay[above], prepend=-1) != 0) | (np.diff(time[above], prepend=0) > QUIET_HOURS)
    raised = np.zeros(len(stay))
    raised[above[fresh]] = 1
    first_alert = np.full(len(first), np.inf)
    np.minimum.at(first_alert, place[above], time[above])

    stays = scored.where(first)
    alerted = np.isfinite(first_alert)
    caught = positive & np.where(np.isnan(onset), first_alert <= last_positive, alerted)
    timed = caught & ~np.isnan(onset)
    warning = np.full(3, np.nan)
    if stays.patients(timed) >= MIN_PATIENTS_FOR_VALUES:
        hours = (onset - first_alert)[timed]
        warning = np.quantile(hours, [0.25, 0.5, 0.75], weights=stays.weight[timed], method="inverted_cdf")
    per_day = scored.mean(raised, watched) * 24 / cohort.step
    return {
        "threshold": threshold,
        "per_patient_day": positive_estimate(per_day, stays.patients(alerted)),
        "caught": stays.share(caught, positive),
        "falsely_alerted": stays.share(alerted, ~positive),
        "ppv": stays.share(caught, alerted),
        "warning_hours": warning.round(1),
        "onset_known": bool(np.isfinite(onset).any()),
    }
