"""From the time of each stay's outcome to labels of the form "begins within so many hours"."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from icucast import limits
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.censoring import FollowUpCurve
from icucast.cohort.cohort import Examples, Outcome, Stays
from icucast.cohort.labels import COMPETING, DEATH, Labels
from icucast.errors import InputError
from icucast.ingest.examples import Schedule, every_step, make_examples
from icucast.ingest.spec import CohortSpec

LABELS_OF = "labels of "  # the audit has such a table for each outcome that a rule or a horizon made
SAME_TIME = 1.0  # hours by which two clerks' records of one moment may differ
MIN_CASES = 10  # with fewer, a table of onsets is not judged as a whole
MIN_FOLLOWED = 0.05  # where fewer are followed through a window, they cannot stand for the rest


def horizon(outcome: Outcome, hours: float) -> Outcome:
    """The outcome that another begins within so many hours."""
    return replace(outcome, name=f"{outcome.name}_within_{hours:g}h", family=outcome.name, within=hours)


def check_count(outcomes: int) -> None:
    if outcomes > limits.OUTCOMES:
        raise InputError(f"--within gives {outcomes} outcomes, and the limit is {limits.OUTCOMES}. Give fewer.")


def keep_labels(
    outcome: str, known: np.ndarray, unknown: dict[str, np.ndarray], audit: Audit
) -> tuple[np.ndarray, str | None]:
    """Which of the `known` examples keep their label and, if none does, the reason that took the last.

    The audit counts each of the others under the first reason in `unknown` that applies to it.
    """
    for reason, chosen in unknown.items():
        audit.count(LABELS_OF + outcome, reason, (known & chosen).sum())
        known = known & ~chosen
        if not known.any():
            return known, reason
    audit.count(LABELS_OF + outcome, KEPT, known.sum())
    return known, None


def needs_horizons(labels: Labels, spec: CohortSpec) -> bool:
    """Whether these labels are to be turned into horizons."""
    options = spec.options
    within = spec.within()
    if options.duration and not within:
        raise InputError("A survival table needs --within, such as --within 24,72,168, and a model trained with it.")
    if made := sorted({outcome.within for outcome in labels.outcomes if outcome.within}):
        if spec.like is None and within not in ((), tuple(made)):
            raise InputError("This cohort was prepared with other horizons. Give --labels again, or the raw data.")
        return False
    if spec.like is None:
        if within and not labels.outcomes:
            raise InputError("--within needs outcomes with onsets. Give --labels with NAME_onset, or --tasks.")
        return bool(within)
    # The source's own labels need not suit a model that only scores its stays.
    own = labels.only(spec.asked(), required=False)
    return bool(within and own.outcomes) and (options.labels is not None or not np.isnan(own.rows.onset).all())


def with_horizons(
    labels: Labels, stays: Stays, last: np.ndarray, hours: float | None, step: float, spec: CohortSpec, audit: Audit
) -> Schedule:
    """The examples, with a label for each horizon. Under --every-hour the window rolls through the stay.

    `last` is the hour of each stay's last event. `hours` is the default time, or None where labels come every step.
    """
    labels = labels.only(spec.asked(), required=spec.like is None) if spec.asked() else labels
    check_count(len(labels.outcomes) * len(spec.within()))
    rows = labels.rows
    times = Labels(replace(Examples.unlabelled(rows.stay, rows.time), weight=rows.weight))
    given_once = len(np.unique(rows.stay)) == len(rows)
    if spec.options.until_end and (not labels.timed or (given_once and spec.like is None)):
        times = every_step(times, stays, last, spec.last_hour(step), step)
        hours = None
    elif spec.options.hours and not given_once and labels.own_hours(step) is None:
        times = times.at(spec.options.hours)
    examples = make_examples(times, stays, last, hours, step, audit, keep_ended=bool(spec.like))

    of_whole_stays = not labels.timed or bool(spec.options.duration) or (given_once and spec.options.labels is not None)
    outcomes = []
    columns = []
    for index, outcome in enumerate(labels.outcomes):
        follow_up = FollowUp.of(outcome, rows, index, stays, last, of_whole_stays)
        follow_up.account(outcome.name, stays, last, spec, audit)
        for within in spec.within():
            outcomes.append(horizon(outcome, within))
            columns.append(follow_up.labels(outcomes[-1], examples, audit, required=spec.like is None))
    label, onset, censoring, exits, lost = map(np.column_stack, zip(*columns, strict=True))
    examples = replace(examples, labels=label.astype(np.float32), onset=onset.astype(np.float32))
    if lost.any() or (censoring != 1).any():
        examples = replace(examples, censoring=censoring.astype(np.float32), exits=exits, lost=lost)
    made = spec.outcomes(Labels(examples, tuple(outcomes)))
    return Schedule(made.outcomes, made.rows, hours, own_times=labels.timed or hours is not None)


@dataclass(frozen=True)
class FollowUp:
    """[stay]: how and when each stay stopped being at risk of one outcome."""

    labelled: np.ndarray
    began: np.ndarray  # the outcome did
    lost: np.ndarray  # it is not known what followed; a stay that is neither had a competing event
    time: np.ndarray  # as given; NaN for a stay that simply went without the outcome
    exit: np.ndarray  # that time, or else the stay's end
    weight: np.ndarray

    @classmethod
    def of(
        cls, outcome: Outcome, rows: Examples, column: int, stays: Stays, last: np.ndarray, of_whole_stays: bool
    ) -> Self:
        name = outcome.name
        if not outcome.binary or outcome.family:
            raise InputError(f"--within cannot apply to {name}, which is not 1 or 0. Choose others with --outcome.")
        status = rows.labels[:, column]
        onset = rows.onset[:, column]

        def among(chosen: np.ndarray) -> np.ndarray:
            return np.bincount(rows.stay[chosen], minlength=len(stays.id)) > 0

        began = among(status == 1)
        labelled = among(~np.isnan(status))
        time = np.full(len(stays.id), np.nan, np.float32)
        np.fmin.at(time, rows.stay, onset)
        remedy = f"Give its hour in {name}_onset, or choose other outcomes with --outcome."
        _refuse(began & np.isnan(time), stays, f"has {name}, and no onset for --within", remedy)
        remedy = f"Give 1 if {name} began then, and 0 if follow-up ended then."
        _refuse(~labelled & ~np.isnan(time), stays, f"has a time for {name}, and no label", remedy)
        competing = among(status == COMPETING)
        without = among(status == 0)
        if of_whole_stays:
            differs = (np.sum([began, without, competing], axis=0) > 1) | among(onset > time[rows.stay])
            _refuse(differs, stays, f"has rows that disagree on {name} or its time", "Keep one row for each stay.")
        else:  # a 0 speaks of its own hour, so a time beside it could be an onset or a loss
            remedy = "Give --labels with one row for each stay, or start from the raw data."
            _refuse(~began & ~np.isnan(time), stays, f"has a time for {name}, and no label of 1", remedy)
        if not competing.any():  # then the table does not tell a discharge from a loss, and the stay's end does
            competing = np.isnan(time) | (np.abs(time - stays.end) <= SAME_TIME)
        weight = np.ones(len(stays.id))
        weight[rows.stay] = rows.weight
        ends = np.where(np.isnan(stays.end), last, stays.end).astype(np.float32)
        return cls(labelled, began, labelled & ~began & ~competing, time, np.where(np.isnan(time), ends, time), weight)

    def account(self, name: str, stays: Stays, last: np.ndarray, spec: CohortSpec, audit: Audit) -> None:
        """Refuse times that cannot be meant, and say how the others are read."""
        late = self.began & (self.time > stays.end + SAME_TIME)
        if spec.options.labels is not None and not spec.options.duration:
            remedy = (
                f"Correct it. If follow-up goes on after the stay, pass --column duration={name}_onset "
                f"--column event={name}."
            )
            _refuse(late, stays, f"has a {name}_onset after its end", remedy)
            remedy = "Leave it empty, or give the hour at which follow-up was lost."
            _refuse(self.lost & (self.time <= 0), stays, f"has a {name}_onset of 0 or less, and no {name}", remedy)
            self._check_onsets(name, last)
        if spec.options.duration and (self.time < last / 4).sum() > 0.8 * self.labelled.sum():
            raise InputError(
                f"Most records go on for over four times their {spec.options.duration}, so it may be in days. Give "
                "it from admission, in the unit of the events' times."
            )
        if late.any():
            audit.notes.append(f"In {late.sum():,} stays the onset of {name} is after the end. It counts all the same.")
        others = self.labelled & ~self.began
        audit.notes.append(
            f"Of the stays without {name}, {(others & ~self.lost).sum():,} ended without it and count as negative "
            f"from then on, and {self.lost.sum():,} were lost to follow-up and are censored."
        )

    def _check_onsets(self, name: str, last: np.ndarray) -> None:
        """Refuse a table of cases alone, and deaths in days. Both would give wrong risks that look right."""
        cases = self.began.sum()
        if cases < MIN_CASES:
            return
        if cases == self.labelled.sum() and 2 * (self.time <= 0).sum() > cases:
            raise InputError(
                f"Most stays have a {name}_onset at or before admission, and none is without. Leave it empty where "
                f"{name} did not happen."
            )
        if cases == self.labelled.sum() and cases < len(self.labelled) / 2:
            raise InputError(
                f"Every labelled stay has {name}, and a stay without a row counts as unknown. Add a row for each stay "
                f"that did not have it, with an empty {name}_onset."
            )
        if DEATH.search(name.lower()) and (self.began & (self.time < last / 4)).sum() > cases / 2:
            raise InputError(
                f"Most records go on for over four times their {name}_onset, so it may be in days. Give a timestamp, "
                "or the time from admission in the unit of the events' times."
            )

    def labels(self, outcome: Outcome, examples: Examples, audit: Audit, required: bool) -> tuple[np.ndarray, ...]:
        """One horizon's column of the examples' `labels`, `onset`, `censoring`, `exits` and `lost`."""
        assert outcome.within is not None
        stay = examples.stay
        opens = examples.time.astype(np.float32)
        closes = (examples.time + outcome.within).astype(np.float32)
        time = self.time[stay]
        curve = FollowUpCurve.of(self.exit[self.labelled], self.lost[self.labelled], self.weight[self.labelled])
        unknown = {
            "had happened by the prediction time": self.began[stay] & (time <= opens),
            "follow-up had ended by the prediction time": time <= opens,
            "lost to follow-up inside the window": self.lost[stay] & (time < closes),
            "too few stays were followed through the window": curve.between(opens, closes) <= MIN_FOLLOWED,
        }
        known, last_reason = keep_labels(outcome.name, self.labelled[stay], unknown, audit)
        if required and last_reason:
            raise InputError(
                f'{outcome.name} keeps no label after "{last_reason}". Check --within and --hours, and that the '
                "labels' times are in the unit of the events'."
            )
        positive = self.began[stay] & (time <= closes)
        label = np.where(known, positive, np.nan)
        onset = np.where(known & positive, time, np.nan)
        exits = np.where(self.labelled[stay], self.exit[stay], np.float32("nan"))
        return label, onset, curve.weights(opens, closes, exits, known), exits, self.lost[stay]


def _refuse(wrong: np.ndarray, stays: Stays, problem: str, remedy: str) -> None:
    if wrong.any():
        such = f" ({wrong.sum():,} such stays)" if wrong.sum() > 1 else ""
        raise InputError(f"Stay {stays.id[wrong.argmax()]} {problem}{such}. {remedy}")
