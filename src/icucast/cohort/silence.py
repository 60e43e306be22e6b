"""Whether a stay was observed at a prediction time, judged by its record's silence and how few variables it has.

Records stop at death or discharge, so a model that saw stopped records would learn to read the outcome from the
silence. No label is read here, and no event after a stay's last prediction time.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import sampled
from icucast.errors import InputError

MIN_SILENCE = 4.0  # hours that any record may go without a measurement
USUAL = 0.99  # the share of silences that count as usual
SHARED = 0.02  # a silence is shared by nearly all records if only this share of them have a shorter one
SPARSE = 0.4  # of the hours before the prediction; where usual silences are longer, a stopped record looks like any
STEADY = 2  # times the limit; where values often stand still for longer, as scores do, repeats are no padding
SAMPLE = 2000  # stays from which the usual silence is learned
BANDS = (0, 6, 12, 24, 48)  # the first hours of the bands that each have their own least number of variables
FEW = 1 / 8  # of the median number of variables
OBSERVED = "were still being measured at the prediction time"
# Formats whose `end` is the database's own record of the discharge. In the user's tables it may be any date.
_TRUE_ENDS = ("physionet2019", "mimic3", "mimic4", "meds", "eicu", "clif", "omop", "yaib")


def silences(cohort: Cohort, changes_only: bool = False) -> np.ndarray:
    """[example]: the hours since the stay's last measurement; infinite where it has had none.

    A static fact is no measurement, unless the cohort has nothing else. With `changes_only`, nor is a value that
    repeats its variable's last value or merely counts on, nor a variable's first value after the last change.
    """
    events = cohort.events
    examples = cohort.examples
    if all(variable.static for variable in cohort.variables):
        has_facts = events.offsets[examples.stay + 1] > events.offsets[examples.stay]
        return np.where(has_facts, 0.0, np.inf)
    latest = np.full(len(examples), -np.inf)
    for stay, own in _by_stay(cohort):
        if len(times := _event_times(cohort, stay, examples.time[own][-1], changes_only)):
            seen = times.searchsorted(examples.time[own], "right")
            latest[own] = np.where(seen > 0, times[seen - 1], -np.inf)
    return examples.time - latest


def max_silence(cohort: Cohort) -> float:
    """The longest silence after which a model that learned from these examples still gives a risk."""
    gap = _usual_gap(cohort)
    limit = max(gap, MIN_SILENCE, cohort.step)
    silence = silences(cohort)
    if len(measured := silence[np.isfinite(silence)]):
        shared, usual = np.quantile(measured, [SHARED, USUAL], method="higher")
        # In a small cohort the quantile is one stay's silence, and that record may have stopped.
        most = shared + 3 * limit if gap else np.inf
        limit = max(limit, min(usual, most))
    return float(np.ceil(limit))


def min_variables(cohort: Cohort) -> tuple[int, ...]:
    """For each of `BANDS`, the fewest variables with which a model that learned from these examples gives a risk."""
    sample = sampled(cohort, SAMPLE, "variables")
    counts = _variable_counts(sample)
    band = _band(sample)
    by_band = [counts[band == number] for number in range(len(BANDS))]
    return tuple(int(min(np.quantile(own, 1 - USUAL), FEW * np.median(own))) if len(own) else 0 for own in by_band)


def too_few_variables(cohort: Cohort, least: tuple[int, ...]) -> np.ndarray:
    """[example]: whether it has fewer variables than the `min_variables` of training, if those were learned."""
    if max(least, default=0) <= 1:
        return np.zeros(len(cohort.examples), bool)
    return _variable_counts(cohort) < np.array(least)[_band(cohort)]


def observed(cohort: Cohort) -> Cohort:
    """The examples to learn from or test on: a record that stops early has ended, whatever the stay's `end` says.

    Stays that the source knows to have been there are all kept.
    """
    doubtful = ~known_present(cohort)
    if not doubtful.any():
        return cohort
    silent, limit = _stopped(cohort, changes_only=False)
    # An export on a fixed grid pads a stopped record: with its last values, zeros, the age or a count of hours.
    unchanging, unchanging_limit = _stopped(cohort, changes_only=True)
    if np.isfinite(unchanging_limit) and unchanging_limit <= STEADY * limit:
        silent |= unchanging
    left_out = doubtful & silent
    if left_out.all():
        raise InputError("No stay has a measurement by its prediction time. Check --hours and --time-unit.")
    if not left_out.any():
        return cohort
    within = f" (within {limit:g} hours)" if np.isfinite(limit) else ""
    kept = cohort.subset(~left_out).after(OBSERVED + within)
    if cohort.stay_count < len(left_out):  # the flow counts stays, and these may have lost only some of their hours
        note = f"Left out {left_out.sum():,} prediction times, at which the record had not begun or had fallen silent."
        kept = replace(kept, audit=replace(kept.audit, notes=[*kept.audit.notes, note]))
    return kept


def known_present(cohort: Cohort) -> np.ndarray:
    """[example]: whether the source itself knows that the stay lasted until the prediction time."""
    if cohort.source == "physionet2012":  # it holds only stays of at least 48 hours
        return np.ones(len(cohort.examples), bool)
    lasted = cohort.stays.end[cohort.examples.stay] >= cohort.examples.time
    return lasted & (cohort.source in _TRUE_ENDS)


def mean_gaps(cohort: Cohort) -> np.ndarray:
    """[stay]: the mean hours between measurements up to its last example; the usual mean if it has no gap."""
    last = cohort.latest().examples
    means = np.full(len(cohort.stays.id), np.nan)
    for stay, time in zip(last.stay, last.time, strict=True):
        if len(gaps := _gaps(cohort, stay, time)):
            means[stay] = gaps.mean()
    known = means[~np.isnan(means)]
    return np.nan_to_num(means, nan=np.median(known) if len(known) else 0)


def _by_stay(cohort: Cohort) -> Iterator[tuple[int, slice]]:
    """Each stay that has examples, with those."""
    stay = cohort.examples.stay
    changes = (stay[1:] != stay[:-1]).nonzero()[0] + 1
    for first, stop in pairwise([0, *changes.tolist(), len(stay)] if len(stay) else []):
        yield stay[first], slice(first, stop)


def _variable_counts(cohort: Cohort) -> np.ndarray:
    """[example]: how many timed variables the stay has had so far."""
    events = cohort.events
    counts = np.zeros(len(cohort.examples), np.int64)
    for stay, own in _by_stay(cohort):
        rows = slice(events.offsets[stay], events.offsets[stay + 1])
        first = np.full(len(cohort.variables), np.inf)
        np.minimum.at(first, events.variable[rows], events.time[rows])
        counts[own] = np.sort(first[first >= 0]).searchsorted(cohort.examples.time[own], "right")
    return counts


def _band(cohort: Cohort) -> np.ndarray:
    return np.searchsorted(BANDS[1:], cohort.examples.time, "right")


def _stopped(cohort: Cohort, changes_only: bool) -> tuple[np.ndarray, float]:
    """[example]: whether its record had not begun or had stopped; and the silence that shows it."""
    examples = cohort.examples
    silence = silences(cohort, changes_only)
    is_last = np.diff(examples.stay, append=-1) != 0
    limit = _stop_limit(cohort, silence[is_last], _usual_gap(cohort, changes_only))
    silent = np.isinf(silence) | (silence > limit + 1e-6)

    # A stopped record ends at its last event. Its next few hours would leak too, although they are within the limit.
    end = np.full(len(cohort.stays.id), np.inf)
    stopped = is_last & silent
    end[examples.stay[stopped]] = examples.time[stopped] - silence[stopped]
    return silent | (examples.time > end[examples.stay]), limit


def _stop_limit(cohort: Cohort, last_silence: np.ndarray, gap: float) -> float:
    """The silence after which a record has stopped; infinite where the records are too sparse to tell."""
    measured = last_silence[np.isfinite(last_silence)]
    if not len(measured) or not 0 < gap <= SPARSE * np.median(cohort.latest().examples.time):
        return np.inf
    limit = max(np.ceil(gap), MIN_SILENCE, cohort.step)
    shared = np.quantile(measured, SHARED)
    if shared > limit / 2:  # nearly every record is silent, so the extract itself was cut before the prediction time
        return float(limit + np.ceil(shared))
    # Dense records get more time than they need, unless far more of them use it than their gaps would explain.
    in_grace = ((measured > gap) & (measured <= limit)).sum()
    if in_grace > 5 + 2.5 * (1 - USUAL) * len(measured):
        return float(np.ceil(gap * 10) / 10)
    return float(limit)


def _usual_gap(cohort: Cohort, changes_only: bool = False) -> float:
    """How long a record that goes on may be silent, or 0 if none has two times.

    Only gaps that a later event closes are counted, so records that stop cannot lengthen it.
    """
    last = cohort.latest().examples
    sample = last[np.arange(0, len(last), len(last) // SAMPLE + 1)]
    gaps_of = partial(_gaps, cohort, changes_only=changes_only)
    gaps = np.sort(np.concatenate([np.zeros(0), *map(gaps_of, sample.stay, sample.time)]))
    if not len(gaps):
        return 0.0
    in_shorter_gaps = np.cumsum(gaps)
    hours = in_shorter_gaps[-1]
    # The hours spent at a silence of no more than each gap: all of the shorter gaps, and the start of the longer.
    within = in_shorter_gaps + gaps * np.arange(len(gaps))[::-1]
    usual = np.interp(USUAL * hours, np.append(0, within), np.append(0, gaps))
    typical = gaps[in_shorter_gaps.searchsorted(hours / 2)]
    return float(max(usual, 1.5 * typical))  # on a fixed schedule, a round may be late


def _gaps(cohort: Cohort, stay: int, until: float, changes_only: bool = False) -> np.ndarray:
    """The hours between the stay's successive times of measurement."""
    times = _event_times(cohort, stay, until, changes_only)
    gaps = np.diff(times[times >= 0])
    return gaps[gaps > 0]


def _event_times(cohort: Cohort, stay: int, until: float, changes_only: bool) -> np.ndarray:
    events = cohort.events
    first = events.offsets[stay]
    rows = slice(first, first + events.time[first : events.offsets[stay + 1]].searchsorted(until, "right"))
    if not changes_only:
        return events.time[rows]
    order = np.argsort(events.variable[rows], kind="stable")
    time = events.time[rows][order]
    step = np.diff(events.value[rows][order], prepend=np.nan)
    is_first = np.diff(events.variable[rows][order], prepend=-1) != 0
    step[is_first] = np.nan
    idle = step == 0
    same_step = np.abs(np.diff(step)) <= 1e-3 * np.abs(step[1:])
    idle[2:] |= same_step[1:] & same_step[:-1]  # a counter; two equal steps come by chance
    if (changed := ~idle & ~is_first).any():
        idle |= time > time[changed].max()  # a lone entry after the last change may be the closing of the record
    return np.sort(time[~idle])
