"""What matters when a stay is scored again and again: performance by hour, alerts, and warning time."""

from itertools import pairwise
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.evidence.curves import agreement
from icucast.evidence.small_cells import MIN_PATIENTS, MIN_PATIENTS_FOR_VALUES
from icucast.stats.resampling import positive_estimate
from icucast.stats.scored import Scored

BANDS = 8
QUIET_HOURS = 6  # a risk that returns to the threshold within this time continues the same alert


def by_hour(scored: Scored, cohort: Cohort) -> list[dict[str, Any]]:
    """The headline metric in bands of prediction times that hold like numbers of examples."""
    time, found = cohort.examples.time[scored.example], []
    edges = np.unique(time)
    if len(edges) > BANDS:
        edges = np.unique(np.quantile(time, np.arange(1, BANDS + 1) / BANDS, method="inverted_cdf"))
        edges = np.unique(np.ceil(edges / cohort.step - 1e-9) * cohort.step + 1e-9)
    for after, until in pairwise([-np.inf, *edges]):
        inside = np.flatnonzero((time > after) & (time <= until))
        if (band := scored.where(inside)).support >= MIN_PATIENTS:
            first, middle, last = np.percentile(time[inside], [0, 50, 100]).round(1).tolist()
            hours = {"first": first, "middle": middle, "last": last, "patients": band.patients()}
            found.append(hours | {band.headline: band.metric(band.headline)} | agreement(band))
    return found


def alerts(scored: Scored, cohort: Cohort, outcome: int, threshold: float) -> dict[str, Any]:
    """Alerts at one threshold, counted by stay. Hours from a known onset onward do not count."""
    examples = cohort.examples
    stay, time = examples.stay[scored.example], examples.time[scored.example]
    onset = examples.onset[scored.example, outcome]
    begins = np.diff(stay, prepend=-1) != 0
    first, place = np.flatnonzero(begins), np.cumsum(begins) - 1
    last_positive = np.maximum.reduceat(np.where(scored.labels == 1, time, -np.inf), first)
    positive, onset = np.isfinite(last_positive), np.fmin.reduceat(onset, first)
    watched = ~(time.astype(np.float32) >= onset[place])

    above = np.flatnonzero(watched & (scored.prediction >= threshold))
    fresh = (np.diff(stay[above], prepend=-1) != 0) | (np.diff(time[above], prepend=0) > QUIET_HOURS)
    raised, first_alert = np.zeros(len(stay)), np.full(len(first), np.inf)
    raised[above[fresh]] = 1
    np.minimum.at(first_alert, place[above], time[above])

    stays, alerted = scored.where(first), np.isfinite(first_alert)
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
