"""Blocks of raw events into `Events`, with an account of every row. Memory follows the events kept."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icucast.catalogue.cells import key, spelling
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Events, Variable
from icucast.errors import InputError, listing
from icucast.ingest.coding import (
    CHANGES,
    IMPLAUSIBLE,
    NO_UNIT,
    OTHER_UNIT,
    RARE_LEVEL,
    STATUSES,
    UNKNOWN,
    Coded,
    Coder,
    RowForm,
    sort_events,
)
from icucast.ingest.derived import with_derived_events

BLOCK = 1 << 20  # events worked on at once
TABLE = "events"
EXCLUDED = "in an excluded stay"
EARLY = "before admission"
LATE = "after the prediction time"
_ALL_STATUSES = (*STATUSES, EXCLUDED, EARLY, LATE)


class Block(NamedTuple):
    stay: np.ndarray  # index into the cohort's stays, or -1
    time: np.ndarray  # -inf for a static fact
    forms: Sequence[RowForm]
    form: np.ndarray  # index into `forms`
    number: np.ndarray  # float32


@dataclass
class Gatherer:
    """Codes and sorts events. Those after a stay's last prediction time are stored, but cause no error."""

    coder: Coder
    until: np.ndarray  # the last prediction time of each stay; NaN where it has none
    horizon: float
    audit: Audit
    cut: bool = False  # whether any event was past the horizon
    unknown: set[str] = field(default_factory=set)  # names in the input that are no variable
    _first_units: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.counts = np.zeros((len(self.coder.variables) + 1, len(_ALL_STATUSES)), np.int64)  # last row: none

    def gather(self, blocks: Iterable[Block], rows: int) -> Events:
        """Code the blocks, which hold about `rows` events, and sort them in groups of stays of a block's size."""
        stays = len(self.until)
        width = max(1, stays * BLOCK // max(rows, 1))
        groups: list[list[list[np.ndarray]]] = [[] for _ in range(0, stays, width)]
        for block in blocks:
            columns = self._code(block)
            group = (columns[0] // width).astype(np.uint16)
            order = np.argsort(group, kind="stable")
            ends = np.searchsorted(group[order], np.arange(len(groups) + 1))
            for place in np.flatnonzero(np.diff(ends)):
                groups[place].append([column[order[ends[place] : ends[place + 1]]] for column in columns])

        total = sum(len(part[0]) for parts in groups for part in parts)
        sizes = np.zeros(stays + 1, np.int64)
        done = 0
        time, variable, value = (np.empty(total, dtype) for dtype in (np.float64, np.int16, np.float32))
        for first, parts in zip(range(0, stays, width), groups, strict=True):
            if parts:
                stay, *others = (np.concatenate(column) for column in zip(*parts, strict=True))
                parts.clear()
                some = sort_events(min(width, stays - first), stay - first, *others)
                span = slice(done, done + len(stay))
                done = span.stop
                time[span], variable[span], value[span] = some.time, some.variable, some.value
                sizes[first + 1 : first + width + 1] = np.diff(some.offsets)
        for status, count in zip(_ALL_STATUSES, self.counts.sum(axis=0), strict=True):
            self.audit.count(TABLE, status, count)
        events = Events(np.cumsum(sizes), time, variable, value)
        return with_derived_events(events, self.coder.variables, self.coder.catalogue)

    def check_for_model(self, events: Events, wanted: Callable[[str], bool]) -> None:
        """Refuse data that is unlike the model's, and note what is ignored."""
        variables = self.coder.variables
        counts = self.counts[:-1, : len(STATUSES)]
        hours = np.minimum(last_event_times(events), self.until)
        ample = bool((hours >= 12).sum() >= 5)  # by then, five stays between them have had most labs
        accounted = [place for place, item in enumerate(variables) if counts[place].any() or not wanted(item.name)]
        self.coder.check_coverage(set(accounted), self.unknown, ample)

        kept = counts[:, STATUSES.index(KEPT)]
        for status in (IMPLAUSIBLE, NO_UNIT, RARE_LEVEL):
            lost = counts[:, STATUSES.index(status)]
            for place in np.flatnonzero(lost > kept):
                problem, remedy = _unreadable(variables[place], status)
                problem = f"{lost[place]} of the values of {variables[place].name} {problem}"
                # Rare categories may have been most of a variable's values in training too.
                usual = status == RARE_LEVEL and kept[place]
                if lost[place] >= 10 and (ample or not kept.any()) and not usual:
                    raise InputError(f"{problem}, which is most. {remedy}")
                self.audit.notes.append(f"{problem}, and are ignored.")

        met = {*(key(variables[place].name) for place in accounted), *map(key, self.unknown)}
        absent = [item for item in variables if key(item.name) not in met and (ample or item.static)]
        if absent:
            names = listing((item.name for item in absent), 50)
            note = f"No stay has {names}, which the model reads, so it goes without."
            if any(item.static for item in absent):
                note += " Facts that were columns of the stays table need --stays."
            self.audit.notes.append(note)
        facts = {key(item.name) for item in variables if item.static}
        if timed := sorted(name for name in self.unknown if key(name) in facts):
            self.audit.notes.append(
                f"Ignored where they have a time, as the model knows them as static facts: {listing(timed, 50)}. "
                "Leave their time empty or, in a wide table, name them with --static."
            )
        if unknown := sorted(self.unknown.difference(timed)):
            self.audit.notes.append(f"Ignored, as the model never saw them: {listing(unknown, 50)}.")

    def _code(self, block: Block) -> list[np.ndarray]:
        """The stay, time, variable and value of the events to store."""
        coded = self.coder.code_forms(block.forms, block.form, block.number)
        until = np.append(self.until, np.nan)[block.stay]
        early = (block.time < 0) & (block.time > -np.inf)
        status = coded.status.astype(np.int64)
        for reason, rows in ((LATE, block.time > until), (EARLY, early), (EXCLUDED, np.isnan(until))):
            status[rows] = _ALL_STATUSES.index(reason)
        self._account(block, coded, status)

        usable = (coded.status == 0) & (block.stay >= 0) & ~early
        stored = usable & (block.time <= self.horizon)
        self.cut |= bool(((block.time > self.horizon) & (coded.status == 0)).any())
        variable = coded.variable[stored]
        static = np.array([item.static for item in self.coder.variables], bool)
        time = np.where(static[variable], -np.inf, block.time[stored])
        return [block.stay[stored].astype(np.int32), time, variable, coded.value[stored]]

    def _account(self, block: Block, coded: Coded, status: np.ndarray) -> None:
        """Count the block's events by variable and status, and check their units."""
        width = len(_ALL_STATUSES)
        by_form = np.bincount(block.form * np.int64(width) + status, minlength=len(block.forms) * width)
        by_form = by_form.reshape(-1, width)
        routes = [self.coder.route(form) for form in block.forms]
        np.add.at(self.counts, [route.variable for route in routes], by_form)
        for checked in (STATUSES.index(OTHER_UNIT), STATUSES.index(KEPT)):
            for place in np.flatnonzero(by_form[:, checked]).tolist():
                self.coder.check_unit(routes[place].variable, checked, block.forms[place].unit, self._first_units)
        for place in np.flatnonzero(by_form[:, STATUSES.index(UNKNOWN)]).tolist():
            self.unknown.add(spelling(block.forms[place].name or ""))
        changes = np.bincount(coded.change[(coded.change > 0) & (status == 0)], minlength=len(CHANGES))
        for change, count in zip(CHANGES[1:], changes[1:], strict=True):
            self.audit.change(str(change), count)


def _unreadable(variable: Variable, status: str) -> tuple[str, str]:
    """Why the values were not used, and the remedy."""
    if status == NO_UNIT:
        return f"have no unit, and in training it had others than {variable.unit}", "Add a unit column."
    if status == RARE_LEVEL:
        return f"are none of its categories ({listing(variable.levels)})", "Spell them as in training, or use --drop."
    problem = f"are outside its range of {variable.low:g} to {variable.high:g} {variable.unit}"
    return problem, "If they are in another unit, add a unit column."


def last_event_times(events: Events) -> np.ndarray:
    """The hour of each stay's last event, or 0."""
    recorded = np.diff(events.offsets) > 0
    last = np.zeros(len(recorded))
    last[recorded] = events.time[events.offsets[1:][recorded] - 1].clip(0)
    return last


def stay_blocks(events: Events) -> Iterator[tuple[slice, np.ndarray]]:
    """The events in blocks, each with the stay of every row."""
    for start in range(0, len(events.time), BLOCK):
        sizes = np.diff(events.offsets.clip(start, start + BLOCK))
        yield slice(start, start + BLOCK), np.repeat(np.arange(len(sizes)), sizes)
