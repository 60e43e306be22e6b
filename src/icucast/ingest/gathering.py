"""Blocks of raw events into `Events`, with an account of every row. Memory follows the events kept."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icucast.catalogue.cells import is_missing, key, spelling
from icucast.catalogue.units import SAME
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Events, Variable
from icucast.errors import InputError, listing
from icucast.ingest.coding import (
    CHANGES,
    FATES,
    IMPLAUSIBLE,
    NO_UNIT,
    OTHER_UNIT,
    RARE_LEVEL,
    UNKNOWN,
    Coded,
    Coder,
    RowForm,
    sort_events,
)

BLOCK = 1 << 20  # events worked on at once
TABLE = "events"
EXCLUDED, EARLY, LATE = "in an excluded stay", "before admission", "after the prediction time"
_ALL_FATES = (*FATES, EXCLUDED, EARLY, LATE)


class Block(NamedTuple):
    stay: np.ndarray  # index into the cohort's stays, or -1
    time: np.ndarray  # -inf for a static fact
    kinds: Sequence[RowForm]
    kind: np.ndarray  # index into `kinds`
    number: np.ndarray  # float32


@dataclass
class Gatherer:
    """Codes and sorts events. Those after a stay's last prediction time are stored, and change nothing."""

    coder: Coder
    until: np.ndarray  # the last prediction time of each stay; NaN where it has none
    horizon: float
    audit: Audit
    cut: bool = False  # whether any event was past the horizon
    unknown: set[str] = field(default_factory=set)  # names in the input that are no variable
    _units: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.counts = np.zeros((len(self.coder.variables) + 1, len(_ALL_FATES)), np.int64)  # last row: none

    def gather(self, blocks: Iterable[Block], rows: int) -> Events:
        """`rows` is about how many events there are: groups of stays are sorted, about a block at a time."""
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
        sizes, done = np.zeros(stays + 1, np.int64), 0
        time, variable, value = (np.empty(total, dtype) for dtype in (np.float64, np.int16, np.float32))
        for first, parts in zip(range(0, stays, width), groups, strict=True):
            if parts:
                stay, *others = (np.concatenate(column) for column in zip(*parts, strict=True))
                parts.clear()
                some = sort_events(min(width, stays - first), stay - first, *others)
                span = slice(done, done := done + len(stay))
                time[span], variable[span], value[span] = some.time, some.variable, some.value
                sizes[first + 1 : first + width + 1] = np.diff(some.offsets)
        for fate, count in zip(_ALL_FATES, self.counts.sum(axis=0), strict=True):
            self.audit.count(TABLE, fate, count)
        return Events(np.cumsum(sizes), time, variable, value)

    def check_for_model(self, events: Events, wanted: Callable[[str], bool]) -> None:
        """Refuse data that is unlike the model's, and note what is ignored."""
        variables, counts = self.coder.variables, self.counts[:-1, : len(FATES)]
        recorded = (np.diff(events.offsets) > 0) & ~np.isnan(self.until)
        hours = np.minimum(events.time[events.offsets[1:][recorded] - 1], self.until[recorded])
        ample = bool((hours >= 12).sum() >= 5)  # by then, five stays between them have had most labs
        accounted = [place for place, item in enumerate(variables) if counts[place].any() or not wanted(item.name)]
        self.coder.check_coverage(set(accounted), self.unknown, ample)

        kept = counts[:, FATES.index(KEPT)]
        for fate in (IMPLAUSIBLE, NO_UNIT, RARE_LEVEL):
            lost = counts[:, FATES.index(fate)]
            for place in np.flatnonzero(lost > kept):
                problem, remedy = _unreadable(variables[place], fate)
                problem = f"{lost[place]} of the values of {variables[place].name} {problem}"
                # Rare categories may have been most of a variable's values in training too.
                usual = fate == RARE_LEVEL and kept[place]
                if lost[place] >= 10 and (ample or not kept.any()) and not usual:
                    raise InputError(f"{problem}, which is most. {remedy}")
                self.audit.notes.append(f"{problem}, and are ignored.")

        met = {*(key(variables[place].name) for place in accounted), *map(key, self.unknown)}
        absent = [item for item in variables if key(item.name) not in met and (ample or item.static)]
        if absent:
            self.audit.notes.append(
                f"No stay has {listing((item.name for item in absent), 50)}, which the model reads, so it goes without."
                + " Facts that were columns of the stays table need --stays." * any(item.static for item in absent)
            )
        facts = {key(item.name) for item in variables if item.static}
        if timed := sorted(name for name in self.unknown if key(name) in facts):
            self.audit.notes.append(
                f"Ignored where they have a time, as the model knows them as static facts: {listing(timed, 50)}. "
                "Leave their time empty or, in a wide table, name them with --static."
            )
        if unknown := sorted(self.unknown.difference(timed)):
            self.audit.notes.append(f"Ignored, as the model never saw them: {listing(unknown, 50)}.")

    def _code(self, block: Block) -> list[np.ndarray]:
        coded = self.coder.code_kinds(block.kinds, block.kind, block.number)
        until = np.append(self.until, np.nan)[block.stay]
        early = (block.time < 0) & (block.time > -np.inf)
        fate = coded.fate.astype(np.int64)
        for reason, rows in ((LATE, block.time > until), (EARLY, early), (EXCLUDED, np.isnan(until))):
            fate[rows] = _ALL_FATES.index(reason)
        self._account(block, coded, fate)

        usable = (coded.fate == 0) & (block.stay >= 0) & ~early
        stored = usable & (block.time <= self.horizon)
        self.cut |= bool(((block.time > self.horizon) & (coded.fate == 0)).any())
        variable = coded.variable[stored]
        static = np.array([item.static for item in self.coder.variables], bool)
        time = np.where(static[variable], -np.inf, block.time[stored])
        return [block.stay[stored].astype(np.int32), time, variable, coded.value[stored]]

    def _account(self, block: Block, coded: Coded, fate: np.ndarray) -> None:
        fates = len(_ALL_FATES)
        by_kind = np.bincount(block.kind * np.int64(fates) + fate, minlength=len(block.kinds) * fates)
        by_kind = by_kind.reshape(-1, fates)
        routes = [self.coder.route(kind) for kind in block.kinds]
        np.add.at(self.counts, [route.variable for route in routes], by_kind)
        for place in np.flatnonzero(by_kind[:, FATES.index(OTHER_UNIT)]).tolist():
            raise self.coder.unit_error(block.kinds[place])
        for place in np.flatnonzero(by_kind[:, FATES.index(UNKNOWN)]).tolist():
            self.unknown.add(spelling(block.kinds[place].name or ""))
        for place in np.flatnonzero(by_kind[:, FATES.index(KEPT)]).tolist():
            self._check_unit(routes[place].variable, block.kinds[place].unit)
        changes = np.bincount(coded.change[(coded.change > 0) & (fate == 0)], minlength=len(CHANGES))
        for change, count in zip(CHANGES[1:], changes[1:], strict=True):
            self.audit.change(str(change), count)

    def _check_unit(self, place: int, unit: str | None) -> None:
        """A variable that was learned without a unit takes any one, but never two."""
        variable = self.coder.variables[place]
        if variable.unit is None and not variable.levels and unit is not None and not is_missing(unit):
            first = self._units.setdefault(place, unit)
            if self.coder.catalogue.conversion(None, key(unit), key(first)) != SAME:
                raise InputError(
                    f"{variable.name} is given in both {first} and {unit}, and had no unit in "
                    "training. Convert it to the unit of the training data."
                )


def _unreadable(variable: Variable, fate: str) -> tuple[str, str]:
    """Why values met that fate, and the remedy."""
    if fate == NO_UNIT:
        return f"have no unit, and in training it had others than {variable.unit}", "Add a unit column."
    if fate == RARE_LEVEL:
        return f"are none of its categories ({listing(variable.levels)})", "Spell them as in training, or use --drop."
    problem = f"are outside its range of {variable.low:g} to {variable.high:g} {variable.unit}"
    return problem, "If they are in another unit, add a unit column."


def stay_blocks(events: Events) -> Iterator[tuple[slice, np.ndarray]]:
    """The events in blocks, each with the stay of every row."""
    for start in range(0, len(events.time), BLOCK):
        sizes = np.diff(events.offsets.clip(start, start + BLOCK))
        yield slice(start, start + BLOCK), np.repeat(np.arange(len(sizes)), sizes)
