"""When a stay is predicted: at every hour, to learn or to draw a trajectory, or as its record stands now."""

from dataclasses import replace

import numpy as np

from icucast.cohort.cohort import Cohort, Examples
from icucast.cohort.hourly import ranges, step_of
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError


def for_training(cohort: Cohort) -> Cohort:
    """Hourly labels stay as they are. A stay's single label holds at each hour before the outcome's onset."""
    labelled = cohort.subset(cohort.examples.labelled)
    if labelled.stay_count < len(labelled.examples):
        if (times := PredictionTimes.of(labelled.examples.time, cohort.step)).only:
            raise InputError(
                f"The labels are for {times}, and say nothing of the hours between. For --every-hour give a "
                "label at each hour, or one for each stay."
            )
        return cohort
    # Where a stay has unlabelled examples besides, its labelled one is the one to repeat.
    chosen = cohort.examples.labelled | ~np.isin(cohort.examples.stay, labelled.examples.stay)
    expanded = every_hour(cohort.subset(chosen))
    if not len(expanded.examples):
        raise InputError("No stay lasts a whole step, so there is no hour to learn from. Check their `end`.")
    examples = expanded.examples
    begun = examples.time[:, None].astype(np.float32) >= examples.onset
    return expanded.with_labels(np.where(begun, np.float32("nan"), examples.labels))


def every_hour(cohort: Cohort) -> Cohort:
    """Each stay's last example, repeated at the end of every step up to its time or the stay's end.

    Only whole steps are kept, since a time cut short would tell that the stay ends there.
    """
    last = cohort.latest().examples
    until = np.fmin(last.time, cohort.stays.end[last.stay])
    count = np.floor(until / cohort.step + 1e-9).astype(np.int64).clip(0)
    repeated = last[np.repeat(np.arange(len(last)), count)]
    step = ranges(np.ones_like(count), count)[1]
    expanded = replace(cohort, examples=replace(repeated, time=step * cohort.step), hours=None)
    return expanded if count.all() else expanded.after("lasted a whole step")


def trajectory(cohort: Cohort, times: PredictionTimes) -> Cohort:
    """All of a model's `times` up to each stay's last example: its few, or else the end of every step."""
    if times.only:
        last = cohort.latest().examples
        return _first_of(cohort, last.stay, times.only, np.searchsorted(times.only, last.time + 1e-6))
    expanded = every_hour(cohort)
    return expanded.subset(times.cover(expanded.examples.time))


def current(cohort: Cohort, times: PredictionTimes) -> Cohort:
    """The examples to score where no prediction time is given.

    A model of every hour takes the stay's last event, even one past its hours. One of a few times takes each of
    them up to the first that this event has not passed. The stay's end is not looked at.
    """
    stay = cohort.latest().examples.stay
    last = last_events(cohort, stay)
    if times.only:
        return _first_of(cohort, stay, times.only, np.searchsorted(times.only, last) + 1)
    return _at(cohort, stay, np.maximum(last, times.first))


def to_the_end(cohort: Cohort, times: PredictionTimes) -> Cohort:
    """Each stay at its end or, where that is unknown, at the end of its last event's step; within `times`."""
    stay = cohort.latest().examples.stay
    reached = step_of(last_events(cohort, stay), cohort.step) * cohort.step
    end = cohort.stays.end[stay]
    return _at(cohort, stay, np.minimum(np.where(np.isnan(end), reached, end), min(times.last, cohort.horizon)))


def with_stays(cohort: Cohort, stay: np.ndarray, time: float) -> Cohort:
    """The cohort with an example at `time` for each of these stays that has none."""
    absent = np.setdiff1d(stay, cohort.examples.stay)
    added = Examples.unlabelled(absent, np.full(len(absent), time), len(cohort.outcomes))
    both = cohort.examples.extended(added)
    return replace(cohort, examples=both[np.argsort(both.stay, kind="stable")])


def last_events(cohort: Cohort, stay: np.ndarray) -> np.ndarray:
    """The time of each stay's last event up to its end; 0 where there is none."""
    events = cohort.events
    found = np.zeros(len(stay))
    bounds = zip(events.offsets[stay], events.offsets[stay + 1], np.fmin(cohort.stays.end[stay], np.inf), strict=True)
    for place, (first, stop, limit) in enumerate(bounds):
        if count := events.time[first:stop].searchsorted(limit, "right"):
            found[place] = max(events.time[first + count - 1], 0)
    return found


def _first_of(cohort: Cohort, stay: np.ndarray, times: tuple[float, ...], count: np.ndarray) -> Cohort:
    row, place = np.nonzero(np.arange(len(times)) < count[:, None])
    return _at(cohort, stay[row], np.array(times)[place])


def _at(cohort: Cohort, stay: np.ndarray, time: np.ndarray) -> Cohort:
    return replace(cohort, examples=Examples.unlabelled(stay, time, len(cohort.outcomes)))
