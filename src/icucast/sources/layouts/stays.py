"""The stays of a layout: who and when, their static facts, and how they left the hospital."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from icucast.catalogue.cells import read_number
from icucast.cohort.audit import KEPT, Audit
from icucast.errors import InputError
from icucast.sources.hospital import age_at, as_events, hospital_outcomes
from icucast.sources.layouts.joined import Joined, Store, first_filled, is_one_of, recoded
from icucast.sources.layouts.layout import Columns, Discharge, Layout, StayRows
from icucast.sources.records import EVENTS, FINDINGS, HOUR, STAYS, Records
from icucast.sources.tables.columns import NumberParser, as_text, nulls, read_ids
from icucast.sources.tables.headers import PATIENT_NAMES
from icucast.sources.tables.midnights import DAY
from icucast.sources.tables.rows import ROW, Table
from icucast.sources.tables.stays import plausible_ends
from icucast.sources.tables.times import TimeParser, check_offsets_agree, hours_between, refuse_spreadsheet_dates

_TRANSFER = 5 / 60  # hours by which the rows of one stay may fail to meet, as a clerk or a clock leaves them
# The stays' own columns stand beside those of the data, whose names cannot begin like these.
_ID, _START, _END = "\0id", "\0start", "\0end"


@dataclass
class Clock:
    """Reads the columns of times of one table."""

    table: Table
    numbers: NumberParser
    audit: Audit
    starts: TimeParser | None = None  # of the stays' starts, once they are read; all timestamps must agree with it
    _parsers: dict[tuple[str, bool], TimeParser] = field(default_factory=dict)

    @property
    def assumes_hours(self) -> bool:
        """Whether it has read numbers as hours without being told their unit."""
        return not self.table.options.time_unit and any(parser.kind == "hours" for parser in self._parsers.values())

    def read_starts(self, rows: pl.DataFrame, columns: Columns) -> pl.Series:
        """Microseconds since 1970."""
        start = nulls(len(rows), pl.Int64)
        for column in columns:
            parser = self.parser(column, end_of_day=False)
            open_rows = start.is_null().arg_true()
            times = parser.read(rows[open_rows])
            if parser.kind == "hours":
                remedy = "Give a timestamp, or no start where times count from admission."
                self.table.refuse(rows[open_rows], times.is_not_null(), column, "is {}", remedy)
            self.starts = self.starts or (parser if parser.kind else None)
            start = start.scatter(open_rows, times.cast(pl.Int64))
        return start

    def read(
        self, rows: pl.DataFrame, columns: Columns, start: pl.Series, end_of_day: bool = True, ends: bool = False
    ) -> pl.Series:
        """Hours since each row's `start`, by the first of the columns that is filled.

        With `ends` they are those of stays, where a year such as 9999 means "not yet".
        """
        hours = nulls(len(rows))
        for column in columns:
            open_rows = hours.is_null().arg_true()
            if open_rows.is_empty():
                break
            parser = self.parser(column, end_of_day)
            times = parser.read(rows if len(open_rows) == len(rows) else rows[open_rows])
            if parser.kind == "hours" and self.starts:
                refuse_spreadsheet_dates(parser, rows[open_rows], times, start.gather(open_rows))
            if times.dtype == pl.Int64:
                if self.starts is None:
                    raise InputError(
                        f"{self.table.name}: {column} holds timestamps, and the layout gives the stays no start. "
                        "Name its column under [stays]."
                    )
                check_offsets_agree(parser, self.starts.kind == "zoned", f"the stays' {self.starts.column}")
                if ends:
                    times = plausible_ends(parser, rows[open_rows], start.gather(open_rows), times)
                times = hours_between(start.gather(open_rows).to_numpy(), times)
            hours = hours.scatter(open_rows, times)
        return hours

    def parser(self, column: str, end_of_day: bool) -> TimeParser:
        if (column, end_of_day) not in self._parsers:
            self._parsers[column, end_of_day] = TimeParser(self.table, column, end_of_day, self.numbers, self.audit)
        return self._parsers[column, end_of_day]


@dataclass
class ListedStays:
    """The stays as records, and what the tables of events need in order to find them."""

    records: Records  # its events are the static facts
    keys: dict[str | None, pl.Series]  # by the column that events match; None stands for the id
    starts: TimeParser | None
    day_of_death: pl.Series  # the hour at which it begins, where a death has a date and no time

    def end_at_last_events(self, events: list[pl.DataFrame]) -> None:
        """End with its last event a stay whose death has only a date, as the silent hours after it would leak it."""
        last = last_hours(events, len(self.day_of_death))
        dead_by = pl.when(self.day_of_death.is_not_null()).then(pl.max_horizontal(self.day_of_death, last))
        self.records.stays = self.records.stays.with_columns(end=pl.min_horizontal("end", dead_by))


def last_hours(events: list[pl.DataFrame], stays: int) -> pl.Series:
    """The hour of each stay's last event, or 0."""
    last = np.zeros(stays)
    for part in events:
        np.fmax.at(last, part["stay"].to_numpy(), part["time"].to_numpy())
    return pl.Series(last)


def is_midnight(start: pl.Series, hours: pl.Series, period: int = DAY) -> pl.Series:
    return ((start + (hours * HOUR).round().cast(pl.Int64)) % period == 0).fill_null(False)


def read_stays(layout: Layout, store: Store, min_age: float | None, audit: Audit) -> ListedStays:
    spec = layout.stays
    if spec.otherwise and not _has_rows(spec, store):
        audit.notes.append(f"{spec.rows.table} has no stay, so the stays are those of {spec.otherwise.rows.table}.")
        spec = spec.otherwise
    discharge = layout.discharge or Discharge()
    if store.options.facts is not None:  # patients who are being scored need no outcome yet
        discharge = _optional(discharge)
    matched = dict.fromkeys(events.matches for events in layout.events)
    # Missing the patient's id would put one patient on both sides of a split.
    patients = [spec.patient] if spec.patient else [f"{name}?" for name in PATIENT_NAMES]
    columns = [*patients, *spec.start, *spec.end, *spec.birth, spec.merge_by, *spec.static, *spec.keep, *matched]
    source = Joined(store, spec.rows, spec.id, [*columns, *discharge.time, *discharge.status, *discharge.death_time])
    table = source.table
    patient = next(filter(source.has, patients), None)
    numbers = NumberParser(table, [*spec.end, *spec.static, *discharge.time])
    clock = Clock(table, numbers, audit)

    def dropping(rows: pl.DataFrame, unwanted: pl.Series, reason: str) -> pl.DataFrame:
        audit.count(source.name, reason, unwanted.sum())
        if unwanted.all():
            raise InputError(f"{table.name}: every stay is left out ({reason}). Check the table and the options.")
        return rows.filter(~unwanted)

    rows = source.read_all(audit)
    rows = dropping(rows, ~rows.drop(ROW).to_struct().is_first_distinct(), "repeated")
    rows = rows.with_columns(
        read_ids(table, rows, spec.id).alias(_ID), clock.read_starts(rows, spec.start).alias(_START)
    )
    if spec.start:
        rows = dropping(rows, rows[_START].is_null(), "no start")
    rows = rows.with_columns(clock.read(rows, spec.end, rows[_START], ends=True).alias(_END))
    rows = dropping(rows, (rows[_END] < 0).fill_null(False), "an end before the start")
    if spec.merge_by:
        rows = _merged(rows, spec)
        rows = dropping(rows, rows[_ID].is_null(), "continues the stay of another row")
    remedy = "Keep one row for each stay, or join a stay's rows with merge_by."
    table.refuse(rows, ~rows[_ID].is_first_distinct(), spec.id, "{} is listed again, differently", remedy)

    audit.flow.append(("ICU stays read", len(rows)))
    if min_age:
        ages = _ages(_facts(rows, spec, table, numbers), len(rows))
        rows = dropping(rows, ~(ages >= min_age).fill_null(False), f"under {min_age:g}, or of unknown age")
        audit.flow.append((f"aged {min_age:g} or more", len(rows)))
    audit.count(source.name, KEPT, len(rows))

    exits = _exits(rows, discharge, clock)
    stays = pl.DataFrame({"stay_id": rows[_ID], "start": rows[_START], "end": rows[_END]}).with_columns(
        patient_id=read_ids(table, rows, patient, required=False) if patient else None,
        # A bed is often signed out hours after a death, and those hours would leak the death.
        end=pl.min_horizontal("end", pl.when(exits["died"]).then(exits["left"].clip(0))),
        split=None,
    )
    known = exits.drop_nulls("died")
    findings = hospital_outcomes(known, pl.col("died"), pl.col("left")) if len(known) else []
    records = Records(
        events=_facts(rows, spec, table, numbers),
        stays=stays.select(STAYS.names()).cast(STAYS),
        audit=audit,
        findings=pl.concat([pl.DataFrame(schema=FINDINGS), *findings]),
        zoned=clock.starts is not None and clock.starts.kind == "zoned",
        stay_columns={
            target.name: recoded(rows[column], target.values)
            for column, target in spec.keep.items()
            if source.has(column)
        },
    )
    keys = {column: read_ids(table, rows, column, required=False) if column else rows[_ID] for column in matched}
    return ListedStays(records, keys, clock.starts, exits["day_of_death"])


def _has_rows(spec: StayRows, store: Store) -> bool:
    return bool(store.find(spec.rows.table)) and any(map(len, Joined(store, spec.rows, spec.id, ()).batches(Audit())))


def _optional(discharge: Discharge) -> Discharge:
    time, status, death_time = (
        tuple(f"{column.rstrip('?')}?" for column in columns)
        for columns in (discharge.time, discharge.status, discharge.death_time)
    )
    return Discharge(time, status, discharge.died, discharge.unknown, death_time)


def _merged(rows: pl.DataFrame, spec: StayRows) -> pl.DataFrame:
    """Extend each stay over the rows that continue it, such as moves between units. Those rows lose their id.

    A gap is never bridged: a prediction made inside it would know that the patient comes back.
    Later stays that share an id, such as the admission's, get "-2", "-3" and so on after it.
    """
    group = pl.struct(as_text(rows[spec.merge_by or ""]).fill_null(rows[_ID])).alias("\0group")
    rows = rows.with_columns(group).sort("\0group", _START, _END, _ID)
    left = pl.col(_START) + (pl.col(_END).fill_null(float("inf")) * HOUR).round()
    continues = pl.col(_START) <= left.cum_max().shift().over("\0group") + _TRANSFER * HOUR
    rows = rows.with_columns((~continues.fill_null(False)).alias("\0first"))
    rows = rows.with_columns(pl.col("\0first").cum_sum().alias("\0stay"))
    end = (left.max().over("\0stay") - pl.col(_START)) / HOUR
    number = pl.col("\0first").cum_sum().over(_ID)
    name = pl.when(number > 1).then(pl.format("{}-{}", _ID, number)).otherwise(_ID)
    rows = rows.with_columns(end.alias(_END), pl.when("\0first").then(name).alias(_ID))
    return rows.with_columns(pl.col(_END).round(9).replace(float("inf"), None))


def _facts(rows: pl.DataFrame, spec: StayRows, table: Table, numbers: NumberParser) -> pl.DataFrame:
    """The static facts as `EVENTS`."""
    stay = pl.DataFrame({"stay": pl.int_range(len(rows), eager=True)})
    facts = [pl.DataFrame(schema=EVENTS)]
    for column, target in spec.static.items():
        cells = recoded(rows[column], target.values)
        filled = stay.hstack(numbers.values(rows.with_columns(cells), column)).filter(cells.is_not_null())
        facts.append(
            as_events(filled, variable=target.name, unit=target.unit, value=pl.col("value"), text=pl.col("text"))
        )
    if spec.birth:
        ages = stay.with_columns(value=_age_from_birth(rows, spec.birth, table, numbers)).drop_nulls()
        facts.append(as_events(ages, variable="age", value=pl.col("value")))
    return pl.concat(facts)


def _age_from_birth(rows: pl.DataFrame, columns: Columns, table: Table, numbers: NumberParser) -> pl.Series:
    """Whole years at the start, from a date of birth or else a year."""
    start = rows[_START].cast(pl.Datetime("us"))
    ages = nulls(len(rows), pl.Int32)
    for column in columns:
        years = as_text(rows[column]).str.extract(r"^(\d{4})(?:\.0+)?$").cast(pl.Int32)
        if years.null_count() > rows[column].null_count():
            born = TimeParser(table, column, False, numbers, Audit()).read(rows)
            if born.dtype != pl.Int64:
                table.refuse(rows, born.is_not_null() & years.is_null(), column, "is {}", "Give a date or a year.")
            dates = pl.DataFrame({"start": start, "birth": born.cast(pl.Int64).cast(pl.Datetime("us"))})
            ages = ages.fill_null(dates.select(age_at(pl.col("birth"))).to_series())
        ages = ages.fill_null(start.dt.year() - years)
        remedy = "Correct it, or write its year with four digits."
        table.refuse(rows, ages < -1, column, "is over a year after the start", remedy)  # as 03/24/50 would be
    return ages


def _ages(facts: pl.DataFrame, stays: int) -> pl.Series:
    ages = facts.filter(pl.col("variable").cast(pl.String).str.to_lowercase() == "age")
    if ages.is_empty():
        raise InputError("A least age is asked for, and no stay has an age. Give the layout a birth or a static age.")
    written = [read_number(text or "") for text in ages["text"]]
    years = ages["value"].fill_null(pl.Series([number and number.value for number in written], dtype=pl.Float32))
    return nulls(stays, pl.Float32).scatter(ages["stay"], years)


def _exits(rows: pl.DataFrame, discharge: Discharge, clock: Clock) -> pl.DataFrame:
    """For each stay, whether the patient `died` in hospital (null if unknown), and the hour at which they `left`."""
    start = rows[_START]
    status = first_filled(rows, discharge.status)
    death = clock.read(rows, discharge.death_time, start, end_of_day=False)
    exits = pl.DataFrame(
        {
            "discharge": clock.read(rows, discharge.time, start, ends=True),
            "death": death,
            "stated": is_one_of(status, discharge.died),
            "unknown": is_one_of(status, discharge.unknown),
        }
    )
    # A death at midnight is a date, and happened by the end of that day. In UTC, any whole hour may be a midnight.
    zoned = clock.starts is not None and clock.starts.kind == "zoned"
    dated = pl.lit(is_midnight(start, death, HOUR if zoned else DAY))
    dead_by = pl.when(dated).then(pl.col("death") + 24).otherwise("death")
    # Where the status is known to be another, a date on the day of discharge is that of a death after it.
    status_is_known = ~pl.col("unknown") & bool(discharge.unknown)
    death_at = pl.when(status_is_known).then(dead_by).otherwise("death")
    died = pl.col("stated") | (death_at <= pl.col("discharge")).fill_null(False)
    known = died | (pl.col("discharge").is_not_null() & ~pl.col("unknown"))
    # The discharge of a patient who died is sometimes only the date of the death.
    later_that_day = (pl.col("death") - pl.col("discharge")).is_between(0, 24)
    earliest = pl.min_horizontal("discharge", pl.when(died).then(dead_by))
    left = pl.when(died & later_that_day).then("death").otherwise(earliest)
    day_of_death = pl.when(died & dated & (left == dead_by)).then("death")
    return exits.select(died=pl.when(known).then(died), left=left, day_of_death=day_of_death).with_row_index("stay")
