"""One table of a layout's events, long or wide, streamed and placed in the stays."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.audit import KEPT
from icucast.errors import InputError
from icucast.progress import progress
from icucast.sources.hospital import as_events
from icucast.sources.layouts.joined import Joined, Store, as_text, first_filled, is_one_of, recoded
from icucast.sources.layouts.layout import EventRows, Target
from icucast.sources.layouts.names import Namer
from icucast.sources.layouts.stays import Clock, ListedStays
from icucast.sources.records import EVENTS
from icucast.sources.tables.columns import NumberParser, read_ids
from icucast.sources.tables.reader import LONGEST_USUAL
from icucast.sources.tables.rows import ROW

NO_STAY = "in no stay of the cohort"
NO_TIME = "no time"
OUTSIDE = "outside the stay"
NO_VALUE = "no value"
THINNED = "not the reading kept for its step"
# The reader's own columns stand beside those of the data, whose names cannot begin like these.
_STAY, _TIME, _START, _END, _KEY = "\0stay", "\0time", "\0start", "\0end", "\0key"
_VARIABLE, _UNIT, _TARGET = "\0variable", "\0unit", "\0target"


class EventReader:
    """Reads the table of one [[events]] section, and counts each of its rows in the audit."""

    def __init__(self, spec: EventRows, store: Store, stays: ListedStays, catalogue: Catalogue, step: float) -> None:
        self.spec = spec
        self.step = step
        self.audit = stays.records.audit
        times = spec.time if isinstance(spec.time, tuple) else ()
        columns = [*times, spec.known, *spec.name, *spec.value, *spec.unit, *spec.columns]
        self.source = Joined(store, spec.rows, spec.stay, columns)
        self.numbers = NumberParser(self.source.table, [*times, *spec.value, *spec.columns])
        self.clock = Clock(self.source.table, self.numbers, self.audit, stays.starts)
        self.namer = Namer(spec, catalogue, store.options.rename)
        listed = stays.records.stays
        self.stays = pl.DataFrame(
            {_KEY: stays.keys[spec.matches], _START: listed["start"].dt.epoch("us"), _END: listed["end"]}
        ).with_row_index(_STAY)
        self._last_hours = np.full(len(listed), np.nan)  # of each stay, while the unit of times is only assumed

    def read(self) -> list[pl.DataFrame]:
        """The table's `EVENTS`, in parts."""
        spec = self.spec
        parts: list[pl.DataFrame] = []
        thinner = Thinner(self.step)
        with progress(f"Reading {self.source.name}") as advance:
            for rows in self.source.batches(self.audit):
                for events in self._long(rows) if spec.name else self._wide(rows):
                    if spec.thin:
                        thinner.add(events)
                    else:
                        parts.append(events)
                advance()
        if spec.thin:
            parts = thinner.result()
            self._count_readings(THINNED, thinner.added - sum(map(len, parts)))
            self._count_readings(KEPT, sum(map(len, parts)))
        self._check_hours()
        self.namer.report(self.source.name, self.audit)
        if KEPT not in self.audit.rows.get(self.source.name, {}):
            self.audit.notes.append(f"No row of {self.source.name} is used. Check its ids, times and names.")
        return parts

    def _check_hours(self) -> None:
        """Minutes and seconds are numbers too, and would pass for hours without a fault."""
        last = self._last_hours[~np.isnan(self._last_hours)]
        if len(last) and np.median(last) > LONGEST_USUAL:
            raise InputError(
                f"{self.source.table.name}: most stays run to a time of {np.median(last):,.0f} or more, which is long "
                'for hours since admission. Say what the numbers are in the layout, as in time_unit = "minutes".'
            )

    def _long(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        spec = self.spec
        names = [as_text(rows[column]) for column in spec.name]
        readings = self.namer.read(names, recoded(as_text(first_filled(rows, spec.unit)), spec.units))
        cells = self._without_missing(first_filled(rows, spec.value)).alias(spec.value[0])
        rows = rows.with_columns(cells, *readings.rename({"variable": _VARIABLE, "unit": _UNIT, "target": _TARGET}))
        for reason in readings["problem"].drop_nulls().unique().sort():
            self.audit.count(self.source.name, reason, (readings["problem"] == reason).sum())
        rows = self._in_stays(rows.filter(readings["problem"].is_null()))

        kept = 0
        for (place,), alike in rows.group_by(_TARGET):
            alike = alike.with_columns(recoded(alike[cells.name], self.namer.recodings[place]))
            alike = alike.filter(alike[cells.name].is_not_null())
            kept += alike[ROW].n_unique()
            yield self._events(alike, cells.name, pl.col(_VARIABLE), pl.col(_UNIT))
        self.audit.count(self.source.name, NO_VALUE, rows[ROW].n_unique() - kept)
        self.audit.count(self.source.name, KEPT, kept)

    def _wide(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        rows = self._in_stays(rows)
        used = np.zeros(len(rows), bool)
        for column, target in self.spec.columns.items():
            cells = recoded(self._without_missing(rows[column]), target.values)
            if cells.null_count() < len(cells):
                used |= cells.is_not_null().to_numpy()
                filled = rows.select(ROW, _STAY, _TIME).with_columns(cells).filter(cells.is_not_null())
                yield self._column(filled, column, target)
        kept = rows[ROW].filter(used).n_unique()
        self.audit.count(self.source.name, NO_VALUE, rows[ROW].n_unique() - kept)
        self.audit.count(self.source.name, KEPT, kept)

    def _column(self, rows: pl.DataFrame, column: str, target: Target) -> pl.DataFrame:
        if self.spec.thin:  # already here, so that the other readings need not be parsed
            first = rows.filter(_is_first_in_step(pl.col(_STAY), pl.col(_TIME), self.step))
            self._count_readings(THINNED, len(rows) - len(first))
            rows = first
        return self._events(rows, column, pl.lit(target.name), pl.lit(target.unit, pl.String))

    def _events(self, rows: pl.DataFrame, column: str, variable: pl.Expr, unit: pl.Expr) -> pl.DataFrame:
        events = rows.select(stay=_STAY, time=_TIME).hstack(self.numbers.values(rows, column))
        events = events.hstack(rows.with_columns(variable=variable, unit=unit).select("variable", "unit"))
        return as_events(events, **{name: pl.col(name) for name in EVENTS})

    def _in_stays(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that fall in a stay, with its number and their hour. Where stays overlap, each gets the row."""
        spec = self.spec
        keys = read_ids(self.source.table, rows, spec.stay, required=False)
        matched = rows.with_columns(keys.alias(_KEY)).join(self.stays, on=_KEY)
        if isinstance(spec.time, tuple):
            time = self.clock.read(matched, spec.time, matched[_START])
        else:
            time = pl.repeat(spec.time, len(matched), dtype=pl.Float64, eager=True)
        known = self.clock.read(matched, (spec.known,) if spec.known else (), matched[_START])
        timed = matched.with_columns((pl.max_horizontal(time, known) + spec.delay).alias(_TIME)).drop_nulls(_TIME)
        if self.clock.assumes_hours:
            np.fmax.at(self._last_hours, timed[_STAY].to_numpy(), timed[_TIME].to_numpy())
        inside = timed.filter(pl.col(_TIME) >= 0, (pl.col(_TIME) <= pl.col(_END)).fill_null(True))

        left = [len(rows), *(part[ROW].n_unique() if spec.matches else len(part) for part in (matched, timed, inside))]
        for reason, before, after in zip((NO_STAY, NO_TIME, OUTSIDE), left, left[1:], strict=False):
            self.audit.count(self.source.name, reason, before - after)
        return inside

    def _without_missing(self, cells: pl.Series) -> pl.Series:
        if not self.spec.missing:
            return cells
        return pl.select(pl.when(~is_one_of(cells, self.spec.missing)).then(cells)).to_series().alias(cells.name)

    def _count_readings(self, status: str, readings: int) -> None:
        self.audit.count(f"readings in {self.source.name}", status, readings)


class Thinner:
    """Keeps one reading of each variable in each step, in memory that follows the readings kept."""

    def __init__(self, step: float) -> None:
        self.step = step
        self.added = 0
        self._parts: dict[str, list[pl.DataFrame]] = {}  # by variable

    def add(self, events: pl.DataFrame) -> None:
        self.added += len(events)
        for (variable,), readings in events.group_by("variable"):
            parts = self._parts.setdefault(variable, [])
            parts.append(readings)
            if sum(map(len, parts[1:])) > max(len(parts[0]), 1 << 20):  # doubling keeps the work linear
                parts[:] = [self._thinned(parts)]

    def result(self) -> list[pl.DataFrame]:
        return [self._thinned(self._parts.pop(variable)) for variable in sorted(self._parts)]

    def _thinned(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(parts).filter(_is_first_in_step(pl.col("stay"), pl.col("time"), self.step))


def _is_first_in_step(stay: pl.Expr, time: pl.Expr, step: float) -> pl.Expr:
    """Mark the first reading from the last twelfth of each step on: for hours, from minute 55.

    It is fresh when the step ends, and whether it is kept does not depend on any later reading.
    """
    window = (time / step + 1 / 12).round(9).ceil().clip(0, 2**31).cast(pl.Int64)
    return time == time.min().over(stay.cast(pl.Int64) * 2**32 + window)
