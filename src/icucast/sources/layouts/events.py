"""One table of a layout's events, long or wide, streamed and placed in the stays."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.audit import KEPT
from icucast.errors import InputError, listing
from icucast.progress import progress
from icucast.sources.layouts.dates import kinds_without_times, rows_at_midnight
from icucast.sources.layouts.joined import Joined, Store, first_filled, is_one_of, recoded
from icucast.sources.layouts.layout import Columns, EventRows
from icucast.sources.layouts.names import Namer
from icucast.sources.layouts.stays import Clock, ListedStays, is_midnight
from icucast.sources.layouts.thinning import Thinner, Windows
from icucast.sources.records import EVENTS
from icucast.sources.tables.columns import NumberParser, as_text, nulls, read_ids
from icucast.sources.tables.reader import LONGEST_USUAL
from icucast.sources.tables.rows import ROW
from icucast.sources.tables.times import AT_DAY_END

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
        self.store = store
        self.step = step
        self.audit = stays.records.audit
        times = spec.time if isinstance(spec.time, tuple) else ()
        columns = [*times, spec.known, spec.padded_dates, *spec.name, *spec.value, *spec.unit, *spec.columns]
        self.source = Joined(store, spec.rows, spec.stay, columns)
        self.numbers = NumberParser(self.source.table, [*times, *spec.value, *spec.columns])
        self.clock = Clock(self.source.table, self.numbers, self.audit, stays.starts)
        self.namer = Namer(spec, catalogue, store.options.rename)
        listed = stays.records.stays
        self.stays = pl.DataFrame(
            {_KEY: stays.keys[spec.matches], _START: listed["start"].dt.epoch("us"), _END: listed["end"]}
        ).with_row_index(_STAY)
        self._last_hours = np.full(len(listed), np.nan)  # of each stay, while the unit of times is only assumed
        self._midnights: pl.Series | None = None  # these two are found once they are needed
        self._untimed: pl.Series | None = None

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
        readings = self.namer.read(names, self._units(rows))
        cells = self._without_missing(first_filled(rows, spec.value)).alias(spec.value[0])
        rows = rows.with_columns(cells, *readings.rename({"variable": _VARIABLE, "unit": _UNIT, "target": _TARGET}))
        for reason in readings["problem"].drop_nulls().unique().sort():
            self.audit.count(self.source.name, reason, (readings["problem"] == reason).sum())
        rows = self._in_stays(rows.filter(readings["problem"].is_null()))

        kept = 0
        for (place,), alike in rows.group_by(_TARGET):
            alike = alike.with_columns(recoded(alike[cells.name], self.namer.recodings[place]))
            alike = alike.filter(alike[cells.name].is_not_null())
            kept += self._count(alike)
            yield self._events(alike, cells.name, pl.col(_VARIABLE), pl.col(_UNIT))
        self.audit.count(self.source.name, NO_VALUE, self._count(rows) - kept)
        self.audit.count(self.source.name, KEPT, kept)

    def _units(self, rows: pl.DataFrame) -> pl.Series:
        """In each row, the first unit that the layout lists, or else the first that is filled."""
        units = self.spec.units
        written = [as_text(rows[column]) for column in self.spec.unit]
        read = [recoded(cells, units) for cells in written]
        listed = [unit.set(~is_one_of(cells, units), None) for cells, unit in zip(written, read, strict=True) if units]
        return pl.select(pl.coalesce(*listed, *read, nulls(len(rows), pl.String))).to_series()

    def _wide(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        rows = self._in_stays(rows)
        keys = rows.select(ROW, _STAY, _TIME)
        windows = Windows(rows[_STAY], rows[_TIME], self.step) if self.spec.thin else None
        used = np.zeros(len(rows), bool)
        for column, target in self.spec.columns.items():
            cells = recoded(self._without_missing(rows[column]), target.values)
            filled = cells.is_not_null().arg_true().to_numpy()
            used[filled] = True
            # Thinned already here, so that the other readings need not be parsed.
            chosen = windows.first(filled) if windows else filled
            self._count_readings(THINNED, len(filled) - len(chosen))
            if len(chosen):
                readings = keys[chosen].with_columns(cells.gather(chosen))
                yield self._events(readings, column, pl.lit(target.name), pl.lit(target.unit, pl.String))
        kept = self._count(keys.filter(used))
        self.audit.count(self.source.name, NO_VALUE, self._count(rows) - kept)
        self.audit.count(self.source.name, KEPT, kept)

    def _events(self, rows: pl.DataFrame, column: str, variable: pl.Expr, unit: pl.Expr) -> pl.DataFrame:
        variable = variable.cast(pl.Categorical)
        events = rows.select(stay=_STAY, time=_TIME, variable=variable, unit=unit.cast(pl.Categorical))
        return events.hstack(self.numbers.values(rows, column))[EVENTS.names()]

    def _in_stays(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that fall in a stay, with its number and their hour. Where stays overlap, each gets the row."""
        spec = self.spec
        keys = read_ids(self.source.table, rows, spec.stay, required=False)
        matched = self._with_stays(rows, keys)
        if len(matched) < len(rows):
            self._check_spelling(keys.unique())
        if isinstance(spec.time, tuple):
            time = self._hours(matched, spec.time)
        else:
            time = pl.repeat(spec.time, len(matched), dtype=pl.Float64, eager=True)
        known = self.clock.read(matched, (spec.known,) if spec.known else (), matched[_START])
        timed = matched.with_columns((pl.max_horizontal(time, known) + spec.delay).alias(_TIME)).drop_nulls(_TIME)
        if self.clock.assumes_hours:
            np.fmax.at(self._last_hours, timed[_STAY].to_numpy(), timed[_TIME].to_numpy())
        inside = timed.filter(pl.col(_TIME) >= 0, (pl.col(_TIME) <= pl.col(_END)).fill_null(True))

        left = [len(rows), *map(self._count, (matched, timed, inside))]
        for reason, before, after in zip((NO_STAY, NO_TIME, OUTSIDE), left, left[1:], strict=False):
            self.audit.count(self.source.name, reason, before - after)
        return inside

    def _with_stays(self, rows: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
        if self.spec.matches:
            return rows.with_columns(keys.alias(_KEY)).join(self.stays, on=_KEY)
        # Each row has one stay at most, so the table's own columns need not be copied by the join.
        stays = keys.to_frame(_KEY).join(self.stays, on=_KEY, how="left", maintain_order="left")
        return rows.hstack(stays).drop_nulls(_STAY)

    def _check_spelling(self, keys: pl.Series) -> None:
        """Refuse ids that are those of the stays, with their leading zeros lost or added."""
        listed = self.stays[_KEY]
        if not (keys.str.starts_with("0").any() or listed.str.starts_with("0").any()):
            return
        unlisted = keys.filter(~keys.is_in(listed.implode()))
        alike = unlisted.str.strip_chars_start("0").is_in(listed.str.strip_chars_start("0").implode())
        if alike.sum() > max(2, len(unlisted) / 2):
            raise InputError(
                f"{self.source.table.name}: {self.spec.stay} has {listing(unlisted.filter(alike).sort()[:3])}, which "
                "the stays spell with other leading zeros. Ids are text, and 007 is not 7: export them alike."
            )

    def _hours(self, rows: pl.DataFrame, columns: Columns) -> pl.Series:
        """The rows' hours in their stays, where a date is its day's end and a midnight is the day's start."""
        hours = self.clock.read(rows, columns, rows[_START])
        parser = self.clock.parser(columns[0], end_of_day=True)
        if parser.may_omit_midnight:
            if self._midnights is None:
                self._midnights = rows_at_midnight(self.source, self.spec, columns[0], self.numbers)
            moved = rows[ROW].is_in(self._midnights.implode())
            parser.recount_midnights(int(moved.sum()))
            return hours - moved.cast(pl.Float64) * 24
        if (kind := self.spec.padded_dates) and parser.has_timestamps:
            if self._untimed is None:
                own = Joined(self.store, replace(self.spec.rows, join=(), where={}, unless={}), kind, columns[:1])
                self._untimed = kinds_without_times(own, kind, columns[0], self.numbers)
            padded = as_text(rows[kind]).is_in(self._untimed.implode()) & rows[columns[0]].is_not_null()
            padded = (padded & is_midnight(rows[_START], hours)).fill_null(False)
            self.audit.change(AT_DAY_END, padded.sum())
            return hours + padded.cast(pl.Float64) * 24
        return hours

    def _count(self, rows: pl.DataFrame) -> int:
        """How many of the table's rows these are. With `matches`, one may stand in several stays."""
        return rows[ROW].n_unique() if self.spec.matches else len(rows)

    def _without_missing(self, cells: pl.Series) -> pl.Series:
        if not self.spec.missing:
            return cells
        return pl.select(pl.when(~is_one_of(cells, self.spec.missing)).then(cells)).to_series().alias(cells.name)

    def _count_readings(self, status: str, readings: int) -> None:
        self.audit.count(f"readings in {self.source.name}", status, readings)
