"""Columns of times: hours since admission, or timestamps in any spelling that can be read without a guess."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from icucast.cohort.audit import Audit
from icucast.errors import InputError
from icucast.sources.options import SECONDS_IN
from icucast.sources.records import HOUR
from icucast.sources.tables.columns import NumberParser, missing_as_null, nulls
from icucast.sources.tables.rows import Table

AT_DAY_END = "dates without a time, taken as the end of that day"
AT_DAY_START = "dates without a time, taken as the start of that day"
LONGEST_STAY = 2 * 365 * 24.0  # hours
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<first>\d{1,4}|[a-z]{3,9})[-/. ]*?(?<second>\d{1,2}|[a-z]{3,9})[-/., ]+(?<third>\d{4}|\d{1,2})"
    r"(?:(?:t|:|,? +)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<seconds>\d\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?"
    r" ?(?<zone>z|utc|gmt|(?<sign>[+-])(?<zone_hours>\d\d):?(?<zone_minutes>\d\d)?)?)?$"
)
_ELAPSED = r"^(?:(?<days>-?\d+) days?,? \+?)?(?<hours>\d+):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:\.\d+)?))?$"
_FIRST = pl.col("first").cast(pl.Int64, strict=False)
_SECOND = pl.col("second").cast(pl.Int64, strict=False)
_EITHER_ORDER = (pl.col("first").str.len_bytes() <= 2) & _SECOND.is_not_null()  # 03/04/2021, but not 2021-03-04


def hours_between(start: np.ndarray, stamps: pl.Series) -> pl.Series:
    """Both are microseconds since 1970. NumPy does the division, as Polars may multiply by an inexact inverse."""
    return pl.Series((stamps.fill_null(0).to_numpy() - start) / HOUR).set(stamps.is_null(), None)


@dataclass
class TimeParser:
    """Reads one column of times, batch by batch, and checks that they are all of one kind."""

    table: Table
    column: str
    end_of_day: bool  # whether a date without a time means the day's end, or else its start
    numbers: NumberParser
    audit: Audit
    date: str | None = None  # another column, which holds the date where this one has only the time of day
    kind: str | None = field(default=None, init=False)  # "hours", "local" or "zoned", once a cell is seen
    has_dates: bool = field(default=False, init=False)  # whether any cell was a date without a time
    has_midnight: bool = field(default=False, init=False)  # whether any spelled out the time 00:00
    _order: str | None = field(default=None, init=False)

    @property
    def has_timestamps(self) -> bool:
        return self.kind in ("local", "zoned")

    @property
    def may_omit_midnight(self) -> bool:
        """Whether the dates that were read as a day's end may be midnights whose 00:00 was left out."""
        return self.end_of_day and self.has_dates and not self.has_midnight and not self.date

    def read(self, rows: pl.DataFrame) -> pl.Series:
        """Float64 hours, or Int64 microseconds since 1970; null where the cell is empty."""
        cells = self._cells(rows)
        if cells.null_count() == len(cells):
            return nulls(len(cells))
        if isinstance(cells.dtype, pl.Datetime):
            self._check_kind(rows, "zoned" if cells.dtype.time_zone else "local", cells.is_not_null())
            return cells.dt.epoch("us")
        if isinstance(cells.dtype, pl.Duration):
            self._check_kind(rows, "hours", cells.is_not_null())
            return pl.Series(cells.dt.total_microseconds().to_numpy() / HOUR, nan_to_null=True)
        if cells.dtype.is_numeric():
            return self._hours(rows, cells.cast(pl.Float64))
        if cells.dtype != pl.String:
            raise InputError(f"{self.table.name}: {self.column} holds {cells.dtype}. Give hours or timestamps.")

        rows = rows.with_columns(cells.alias(self.column))
        if cells.str.len_bytes().min() == len("2021-03-14 08:30:00"):  # the usual spelling has a quick way
            stamps = cells.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False, cache=False)
            if stamps.null_count() == cells.null_count():
                self._check_kind(rows, "local", cells.is_not_null())
                self.has_midnight = self.has_midnight or bool((stamps.dt.epoch("us") % (24 * HOUR) == 0).any())
                return stamps.dt.epoch("us")
        numbers = self.numbers.floats(rows, self.column)
        others = missing_as_null(cells.filter(numbers.is_null())).drop_nulls().unique()
        if others.is_empty():
            return self._hours(rows, numbers)
        if others.str.contains(_ELAPSED).all():
            return self._elapsed(rows, cells, numbers)
        return self._stamps(rows, cells, others, numbers)

    def _cells(self, rows: pl.DataFrame) -> pl.Series:
        cells = rows[self.column]
        cells = cells.cast(pl.String) if cells.dtype in (pl.Date, pl.Time) else cells
        if self.date and cells.dtype == pl.String:
            # Excel holds a time of day as one on its first day.
            clock = missing_as_null(cells).str.strip_prefix("1899-12-31 ")
            if clock.str.contains(r"^\d{1,2}:\d\d").all():
                day = rows[self.date].cast(pl.String).str.replace(r" 00:00:00(\.0+)?$", "")
                return (day + " " + clock).fill_null(day).fill_null(clock)
        return cells

    def _check_kind(self, rows: pl.DataFrame, kind: str, cells: pl.Series) -> None:
        """Record that the marked `cells` are of this kind, and refuse them if earlier cells were of another."""
        if not cells.any():
            return
        self.kind = self.kind or kind
        if kind != self.kind:
            mixed = "hours and timestamps" if "hours" in (kind, self.kind) else "times with and without an offset"
            self.table.refuse(rows, cells, self.column, f"is {{}}, so the column mixes {mixed}", "Use one kind.")

    def _hours(self, rows: pl.DataFrame, numbers: pl.Series) -> pl.Series:
        self.table.refuse(rows, numbers.is_infinite(), self.column, "is {}", "Give a finite time.")
        self._check_kind(rows, "hours", numbers.is_not_null())
        seconds = SECONDS_IN[self.table.options.time_unit or "hours"]
        return numbers if seconds == 3600 else pl.Series(numbers.to_numpy() * seconds / 3600, nan_to_null=True)

    def _elapsed(self, rows: pl.DataFrame, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Hours, from durations such as "1 day, 08:30" and from plain numbers among them."""
        parts = cells.str.extract_groups(_ELAPSED).struct.unnest().cast(pl.Float64)
        if self.table.options.time_unit != "hours":
            dayless = parts["hours"].is_not_null() & parts["days"].is_null()
            remedy = "If that is hours:minutes since admission, pass --time-unit hours; else add a date column."
            self.table.refuse(rows, dayless, self.column, "is {}, with no date", remedy)
        minutes = (parts["days"].fill_null(0) * 24 + parts["hours"]) * 60 + parts["minutes"]
        seconds = minutes * 60 + parts["seconds"].fill_null(0)
        hours = pl.Series(seconds.to_numpy() / 3600, nan_to_null=True)
        self._check_kind(rows, "hours", hours.is_not_null())
        return hours.fill_null(self._hours(rows, numbers))

    def _stamps(self, rows: pl.DataFrame, cells: pl.Series, distinct: pl.Series, numbers: pl.Series) -> pl.Series:
        """Microseconds, from timestamps in any spelling. Each `distinct` one is parsed once."""
        parts = _split_timestamps(distinct)
        if not self.table.options.date_order and len(doubtful := _year_may_be_first(parts)):
            problem = "is {}, and its year may come first or last"
            remedy = "Pass --date-order ymd, dmy or mdy."
            self.table.refuse(rows, cells.is_in(doubtful.implode()), self.column, problem, remedy)
        ambiguous = parts.filter(_EITHER_ORDER & (_FIRST != _SECOND))["cell"]
        order = self._date_order() if len(ambiguous) else self.table.options.date_order
        if len(ambiguous) and not order:
            problem = "is {}, and nothing in the column settles whether the day or the month comes first"
            remedy = "Pass --date-order dmy or --date-order mdy."
            self.table.refuse(rows, cells.is_in(ambiguous.implode()), self.column, problem, remedy)
        read = parts.select("cell", *_timestamp_columns(order, self.end_of_day))
        read = cells.to_frame("cell").join(read, on="cell", how="left", maintain_order="left")

        unread = cells.is_in(distinct.implode()) & read["stamp"].is_null()
        remedy = "Give hours since admission, or a timestamp such as 2021-03-14 08:30."
        self.table.refuse(rows, unread, self.column, "is {}, which is not a time", remedy)
        kinds = {"local": ~read["zoned"], "zoned": read["zoned"], "hours": numbers.is_not_null()}
        for kind in sorted(kinds, key=lambda kind: -kinds[kind].sum()):
            self._check_kind(rows, kind, kinds[kind])
        self.has_dates |= bool(read["date_only"].any())
        self.has_midnight |= bool(((read["stamp"] % (24 * HOUR) == 0) & ~read["date_only"]).any())
        self.audit.change(AT_DAY_END if self.end_of_day else AT_DAY_START, read["date_only"].sum())
        return read["stamp"]

    def recount_midnights(self, count: int) -> None:
        """Amend the audit: so many of the dates were midnights after all."""
        count = min(count, self.audit.changes.get(AT_DAY_END, 0))  # a row of a wide table is several events
        self.audit.change(AT_DAY_START, count)
        self.audit.change(AT_DAY_END, -count)
        if not self.audit.changes.get(AT_DAY_END):
            self.audit.changes.pop(AT_DAY_END, None)

    def _date_order(self) -> str | None:
        """Whether the day or the month comes first: as the user says, or as a day past the 12th shows."""
        self._order = self._order or self.table.options.date_order
        if self._order is None:
            for rows in self.table.batches():
                parts = _split_timestamps(self._cells(rows).unique()).filter(_EITHER_ORDER)
                day_first, month_first = parts.select((_FIRST > 12).sum(), (_SECOND > 12).sum()).row(0)
                if day_first or month_first:
                    self._order = "dmy" if day_first >= month_first else "mdy"
                    break
        return self._order


def refuse_spreadsheet_dates(times: TimeParser, rows: pl.DataFrame, hours: pl.Series, start: pl.Series) -> None:
    """Refuse numbers that are dates, counted in days as by a spreadsheet, or that make a stay of years."""
    days = hours * 3600 / SECONDS_IN[times.table.options.time_unit or "hours"]
    after_start = (days - (start / (24 * HOUR) + 25569)).drop_nulls()  # a spreadsheet's day 25569 is 1970-01-01
    dates = len(after_start) > 0 and bool(after_start.is_between(-1, 365).all())
    remedy = "If it is a spreadsheet's number for a date, export it as a timestamp. Else check --time-unit."
    wrong = hours.is_not_null() if dates else hours > LONGEST_STAY
    times.table.refuse(rows, wrong, times.column, "is {}, which is no time within a stay", remedy)


def check_offsets_agree(times: TimeParser, zoned: bool, other: str) -> None:
    """Refuse to compare times that have an offset from UTC with times that have none. `zoned` is about `other`."""
    if times.has_timestamps and (times.kind == "zoned") != zoned:
        has, lacks = ("no offset", "one") if zoned else ("an offset", "none")
        raise InputError(
            f"{times.table.name}: {times.column} has {has} from UTC, and {other} has {lacks}. "
            "Give offsets everywhere or nowhere."
        )


def _split_timestamps(cells: pl.Series) -> pl.DataFrame:
    tidy = cells.str.normalize("NFKC").str.to_lowercase()
    tidy = tidy.str.replace(r"^(\d{1,2}[a-z]{3})(\d)", "$1 $2")  # 14MAR2021, as SAS writes it
    return tidy.str.extract_groups(_STAMP).struct.unnest().with_columns(cell=cells)


def _year_may_be_first(parts: pl.DataFrame) -> pl.Series:
    """The dates such as 21-03-11, unless the column shows that their year comes last.

    It does where some could not begin with the year, or where the first number varies more than the last. If both
    vary alike, custom decides: only with hyphens and a numbered month is a short year ever written first.
    """
    short = parts.filter(pl.col("first").str.contains(r"^\d\d?$"), pl.col("third").str.len_bytes() <= 2)
    third = pl.col("third").cast(pl.Int64)
    possible = (pl.col("first").str.len_bytes() == 2) & (_SECOND.fill_null(1) <= 12) & third.is_between(1, 31)
    lead = third.n_unique().cast(pl.Int64) - _FIRST.n_unique()
    hyphens = pl.col("cell").str.contains(r"^\d\d-\d").any()
    return short.filter(possible.all() & ((lead > 0) | ((lead == 0) & hyphens)))["cell"]


def _timestamp_columns(order: str | None, end_of_day: bool) -> list[pl.Expr]:
    """From the parts of a timestamp: its microseconds (`stamp`), and whether it is `zoned` or `date_only`."""
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    year_first = first.str.contains(r"^(\d\d){1,2}$" if order == "ymd" else r"^\d{4}$")
    swapped = first.str.contains("^[a-z]") | (_EITHER_ORDER & (order == "mdy"))
    year = pl.when(year_first).then(first).otherwise(third)
    year = pl.when(year.str.len_bytes() == 2).then("20" + year).when(year.str.len_bytes() == 4).then(year)
    month = pl.when(swapped).then(first).otherwise(second).str.head(3).replace(_MONTHS, list(map(str, range(1, 13))))
    if order == "ymd":  # then 03/04/2021 is no date
        year = pl.when(year_first | ~_EITHER_ORDER).then(year)
    day = pl.when(year_first).then(third).when(swapped).then(second).otherwise(first)
    written = pl.concat_str(year, month.str.zfill(2), day.str.zfill(2), separator="-")
    date = written.str.to_date("%Y-%m-%d", strict=False)

    def whole(part: str) -> pl.Expr:
        return pl.col(part).cast(pl.Int64).fill_null(0)

    date_only = pl.col("hour").is_null()
    hour_of_24 = whole("hour") % 12 + 12 * (pl.col("half") == "pm")
    hour = pl.when(pl.col("half").is_null()).then(whole("hour")).otherwise(hour_of_24)
    minute_of_day = pl.when(date_only & end_of_day).then(1440).otherwise(hour * 60 + whole("minute"))
    seconds = pl.col("seconds").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    offset = (whole("zone_hours") * 60 + whole("zone_minutes")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    minutes = date.cast(pl.Int64) * 1440 + minute_of_day - offset
    valid = (minute_of_day <= 1440) & (whole("minute") < 60) & (seconds < 61)
    stamp = pl.when(valid).then(minutes * 60_000_000 + (seconds * 1e6).round().cast(pl.Int64))
    return [stamp.alias("stamp"), pl.col("zone").is_not_null().alias("zoned"), date_only.alias("date_only")]
