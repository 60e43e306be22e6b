"""Blocks of raw events into `Events`, with an account of every row. Memory follows the events kept."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from icucast import limits
from icucast.catalogue.cells import spelling
from icucast.catalogue.matches import close_matches
from icucast.catalogue.units import Conversion
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Doubt, Events
from icucast.cohort.repeats import REPEATED, repeated_events, without_events
from icucast.errors import listing
from icucast.ingest import statuses
from icucast.ingest.coding import Coder, RowForm
from icucast.ingest.derived import with_derived_events
from icucast.ingest.doubts import check_medians, file_doubts
from icucast.ingest.events import settle_facts, sort_events
from icucast.ingest.losses import NOTABLE_SHARE, Losses
from icucast.ingest.magnitudes import ODD
from icucast.ingest.statuses import CHANGES, STATUSES, Coded

BLOCK = 1 << 20  # events worked on at once
TABLE = "events"
# What to do where most of a variable's values are lost at scoring.
_REMEDIES = {
    statuses.IMPLAUSIBLE: "If they are in another unit, add a unit column or give --unit.",
    statuses.NO_UNIT: "Add a unit column, or give --unit.",
    statuses.RARE_LEVEL: "Spell them as in training, or use --drop.",
    statuses.NOT_A_NUMBER: "Give numbers, as in training, or use --drop.",
}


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
    facts_by: float = 0.0  # the hour by which a timed value may stand for a static fact
    step: float = 1.0
    may_repeat: bool = False  # whether copies of an event are dropped
    cut: bool = False  # whether any event was past the horizon
    unknown: set[str] = field(default_factory=set)  # names in the input that are no variable
    doubts: tuple[Doubt, ...] = ()
    _first_units: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.losses = Losses(self.coder.variables)
        self._odd = [np.zeros(0, ODD)]
        self._assumed: dict[int, Conversion] = {}  # by variable, for the numbers whose unit nobody stated
        self._stated: set[int] = set()
        self._rescued = np.zeros(len(self.coder.variables), np.int64)  # values, by variable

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
                columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
                parts.clear()
                some = self._sorted(first, min(width, stays - first), *columns)
                span = slice(done, done + len(some.time))
                done = span.stop
                time[span], variable[span], value[span] = some.time, some.variable, some.value
                sizes[first + 1 : first + width + 1] = np.diff(some.offsets)
        for status, count in zip(STATUSES, self.losses.counts.sum(axis=0), strict=True):
            self.audit.count(TABLE, status, count)
        events = Events(np.cumsum(sizes), time[:done], variable[:done], value[:done])
        self.doubts, notes = file_doubts(events, np.concatenate(self._odd), self.coder.expectations, self.until)
        assumed = {place: conversion for place, conversion in self._assumed.items() if place not in self._stated}
        check_medians(events, self.coder.expectations, self.until, assumed)
        self.audit.notes += notes + self.losses.notes()
        return with_derived_events(events, self.coder.variables, self.coder.catalogue)

    def check_for_model(self, events: Events, wanted: Callable[[str], bool]) -> None:
        """Refuse data that is unlike the model's, and note what is ignored."""
        variables = self.coder.variables
        losses = self.losses
        hours = np.minimum(last_event_times(events), self.until)
        ample = bool((hours >= 12).sum() >= 5)  # by then, five stays between them have had most labs
        met = losses.counts[:-1, : STATUSES.index(statuses.EXCLUDED)].sum(axis=1)
        accounted = {place for place, item in enumerate(variables) if met[place] or not wanted(item.name)}
        self.coder.check_coverage(accounted, self.unknown, ample)

        kept = losses.of(KEPT)
        for status, remedy in _REMEDIES.items():
            lost = losses.of(status)
            for place in np.flatnonzero((lost > kept) & (lost >= 10)).tolist():
                # Rare categories and remarks may have been most of a variable's cells in training too.
                usual = status in (statuses.RARE_LEVEL, statuses.NOT_A_NUMBER) and kept[place]
                if (ample or not kept.any()) and not usual:
                    name = variables[place].name
                    problem = f"Most values of {name} cannot be used: {lost[place]:,} {losses.reason(place, status)}"
                    raise statuses.UnitError(f"{problem}. {remedy}", variable=name)

        names = {variables[place].name for place in accounted}
        if ample and any(item.optional and item.name not in names for item in variables):
            found = listing((item.name for place, item in enumerate(variables) if met[place]), 60)
            self.audit.notes.append(f"The model works from those of its variables that the data has: {found}.")
        expected = [item for item in variables if item.static or (ample and not item.optional)]
        if absent := [item for item in expected if item.name not in names]:
            lacking = listing((item.name for item in absent), 50)
            note = f"No stay has {lacking}, which the model reads, so it goes without."
            if any(item.static for item in absent):
                note += " Facts that were columns of the stays table need --stays."
            self.audit.notes.append(note)
        if late := [variables[place].name for place in np.flatnonzero(losses.of(statuses.LATER_FACT))]:
            self.audit.notes.append(
                f"The model knows {listing(late, 50)} as static facts, so it reads only a stay's first value, and "
                f"only if that came by hour {self.facts_by:g}."
            )
        if rescued := [variables[place].name for place in np.flatnonzero(self._rescued > NOTABLE_SHARE * kept)]:
            self.audit.notes.append(
                f"Values of {listing(rescued, 50)} came in another unit without saying so. They were "
                f"{statuses.RESCUED}."
            )
        if self.unknown:
            self.audit.notes.append(self._ignored(accounted))

    def _ignored(self, found: Collection[int]) -> str:
        """The note on unknown names. It points out those that may be variables which the data otherwise lacks."""
        coder = self.coder
        names = sorted(self.unknown)
        hints = {}
        for name, match in close_matches(names[: limits.VARIABLES], coder.catalogue).items():
            if set(coder.places(match)).difference(found):
                if coder.matcher.match(name).factor is not None:
                    hints[name] = f"{name} (it needs a --unit)"
                elif coder.naming.entry(name) is None:
                    hints[name] = f"{name} ({match}?)"
        shown = [*hints.values(), *(name for name in names if name not in hints)]
        note = f"Ignored, as the model never saw them: {listing(shown, 50)}."
        if any(hint.endswith("?)") for hint in hints.values()):
            note += " If a match in brackets is right, apply it with --rename NAME=VARIABLE."
        return note

    def _sorted(
        self, first: int, stays: int, stay: np.ndarray, time: np.ndarray, variable: np.ndarray, value: np.ndarray
    ) -> Events:
        """The events of so many stays from the `first` on, with one value for each fact and without copies."""
        keep, settled = settle_facts(self.coder.variables, stay, time, variable, self.facts_by, self.step)
        if not keep.all():
            self.losses.move(variable[~keep & (time <= self.until[stay])], statuses.LATER_FACT)
            stay, settled, variable, value = (column[keep] for column in (stay, settled, variable, value))
        events = sort_events(stays, stay - first, settled, variable, value)
        if not self.may_repeat:
            return events
        copies = repeated_events(events, self.coder.variables, self.until[first : first + stays])
        rows = np.flatnonzero(copies)
        visible = events.time[rows] <= self.until[first + np.searchsorted(events.offsets, rows, "right") - 1]
        self.losses.move(events.variable[rows[visible]], REPEATED)
        return without_events(events, copies)

    def _code(self, block: Block) -> list[np.ndarray]:
        """The stay, time, variable and value of the events to store."""
        coded = self.coder.code_forms(block.forms, block.form, block.number)
        until = np.append(self.until, np.nan)[block.stay]
        early = (block.time < 0) & (block.time > -np.inf)
        status = coded.status.astype(np.int64)
        outside = {statuses.LATE: block.time > until, statuses.EARLY: early, statuses.EXCLUDED: np.isnan(until)}
        for reason, rows in outside.items():
            status[rows] = STATUSES.index(reason)
        self._account(block, coded, status)
        odd = self.coder.expectations.odd_values(block.stay, block.time, coded)
        self._odd.append(odd[(odd["time"] >= 0) | (odd["time"] == -np.inf)])

        usable = (coded.status == 0) & (block.stay >= 0) & ~early
        usable &= ~(self.coder.static[coded.variable] & (block.time > until))  # it would lose its time
        stored = usable & (block.time <= self.horizon)
        self.cut |= bool(((block.time > self.horizon) & (coded.status == 0)).any())
        variable = coded.variable[stored]
        time = block.time[stored]
        at_admission = np.flatnonzero(time <= 0)
        time[at_admission] = self.coder.stored_times(variable[at_admission], time[at_admission])
        return [block.stay[stored].astype(np.int32), time, variable, coded.value[stored]]

    def _account(self, block: Block, coded: Coded, status: np.ndarray) -> None:
        """Count the block's events by variable and status, and check their units."""
        width = len(STATUSES)
        by_form = np.bincount(block.form * np.int64(width) + status, minlength=len(block.forms) * width)
        by_form = by_form.reshape(-1, width)
        routes = [self.coder.route(form) for form in block.forms]
        np.add.at(self.losses.counts, [route.variable for route in routes], by_form)
        self.losses.add_examples(block.forms, block.form, block.stay, coded, status)
        for place in np.flatnonzero(by_form[:, : STATUSES.index(statuses.EXCLUDED)].any(axis=1)).tolist():
            self.coder.check_unit(routes[place], self._first_units)
        for route in compress(routes, by_form[:, STATUSES.index(KEPT)]):
            if route.assumed:
                self._assumed[route.variable] = (route.scale, route.offset)
            else:
                self._stated.add(route.variable)
        for place in np.flatnonzero(by_form[:, STATUSES.index(statuses.UNKNOWN)]).tolist():
            self.unknown.add(spelling(block.forms[place].name or ""))
        changes = np.bincount(coded.change[(coded.change > 0) & (status == 0)], minlength=len(CHANGES))
        for change, count in zip(CHANGES[1:], changes[1:], strict=True):
            self.audit.change(str(change), count)
        np.add.at(self._rescued, coded.variable[(coded.change == CHANGES.index(statuses.RESCUED)) & (status == 0)], 1)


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
