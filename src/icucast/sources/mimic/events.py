"""MIMIC's tables of events, streamed: the rows of the catalogue's items, timed and joined to ICU stays."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from icucast.cohort.audit import KEPT, Audit
from icucast.sources.hospital import exclude, hours_since_start, read_ahead, with_schema
from icucast.sources.mimic.items import ITEM_ROWS, on_standby, written_result
from icucast.sources.mimic.tables import MimicTable, to_frame

_ROWS_AT_ONCE = 250_000

_NO_TEXT = pl.lit(None, pl.String)
_SUMMED = pl.col("summed")
_OCCURRENCE = pl.col("occurrence")
_CANCELLED = (pl.col("cancelreason") > 0) | (pl.col("statusdescription") == "Rewritten")
_ORDER_STATUS = ("cancelreason", "statusdescription")


class EventColumns(NamedTuple):
    """Where a table keeps each part of an event, as expressions over its row and the catalogue's entry."""

    required: tuple[str, ...]  # besides itemid; the first is stay_id, or subject_id where rows name no stay
    optional: tuple[str, ...]  # besides storetime
    measured: pl.Expr
    number: pl.Expr
    mistaken: pl.Expr = _CANCELLED
    unit: pl.Expr = _NO_TEXT
    text: pl.Expr = _NO_TEXT
    mode: pl.Expr = _NO_TEXT  # of the ventilator, whose rows have a code as their number
    stored: pl.Expr = pl.col("storetime")
    ends: pl.Expr = pl.lit(None, pl.Datetime("us"))
    others: tuple[pl.Expr, ...] = ()  # further columns of `ITEM_ROWS`, by their aliases


def _measurements(key: str, *numbers: str) -> EventColumns:
    number = pl.coalesce(*numbers, pl.col("value").cast(pl.Float64, strict=False))
    words = pl.when(number.is_null()).then("value")
    return EventColumns(
        required=(key, "charttime", "value", *numbers),
        optional=("error",),
        measured=pl.col("charttime"),
        number=number,
        mistaken=pl.col("error") == 1,
        unit=pl.col("unit"),  # the catalogue's, since the tables' own are often empty or wrong (FiO2 in torr)
        text=pl.coalesce(written_result(words), words),
        mode=pl.col("value"),
    )


def _labs() -> EventColumns:
    """MIMIC-IV has a result such as <0.01 only in the comments."""
    layout = _measurements("subject_id", "valuenum")
    blank = layout.number.is_null() & pl.col("value").fill_null("___").eq("___")
    return layout._replace(
        optional=(*layout.optional, "valueuom", "specimen_id", "comments"),
        unit=pl.coalesce(pl.when("needs_unit").then("valueuom").cast(pl.Categorical), "unit"),
        text=pl.when(blank).then(written_result(pl.when(blank).then("comments"))).otherwise(layout.text),
        others=(pl.col("specimen_id").alias("specimen"),),
    )


def _inputs(times: tuple[str, ...], measured: pl.Expr, rate: pl.Expr) -> EventColumns:
    """Drugs and fluids. A variable that is summed reads the amount given, and any other reads the rate."""
    # CareVue writes mcgkgmin for mcg/kg/min.
    rate_unit = pl.col("rateuom").str.replace(r"^(\w+?)(min|hr)$", "$1/$2").str.replace(r"(\w)kg/", "$1/kg/")
    dose = pl.when(_SUMMED).then(pl.lit("amount")).otherwise(pl.lit("rate"))
    return EventColumns(
        required=("stay_id", *times, "amount", "amountuom", "rate", "rateuom"),
        optional=(*_ORDER_STATUS, "stopped", "patientweight"),
        measured=measured,
        number=pl.when(_SUMMED).then("amount").when(_OCCURRENCE).then(1.0).otherwise(rate),
        unit=pl.when(_SUMMED).then("amountuom").otherwise(rate_unit),
        others=(pl.when(~_OCCURRENCE).then(dose).alias("dose"), pl.col("patientweight").alias("weight")),
    )


def _infusions() -> EventColumns:
    """An amount is known only when its infusion ends."""
    layout = _inputs(("starttime", "endtime"), pl.when(_SUMMED).then("endtime").otherwise("starttime"), pl.col("rate"))
    return layout._replace(ends=pl.when(~_SUMMED & ~_OCCURRENCE).then("endtime"))


def _charted_inputs() -> EventColumns:
    stopped = pl.col("stopped").is_in(["Stopped", "D/C'd"])
    return _inputs(("charttime",), pl.col("charttime"), pl.when(stopped).then(0.0).otherwise("rate"))


def _procedures() -> EventColumns:
    """The row of a lasting procedure is stored again as it ends, which says nothing of when its start was known."""
    lasting = pl.col("ordercategorydescription") == "ContinuousProcess"
    closed = lasting & (pl.col("storetime") >= pl.col("endtime") - pl.duration(minutes=5))
    return EventColumns(
        required=("stay_id", "starttime"),
        optional=(*_ORDER_STATUS, "endtime", "ordercategorydescription"),
        measured=pl.col("starttime"),
        number=pl.lit(1.0),
        stored=pl.when(closed).then("starttime").otherwise("storetime"),
    )


EVENT_TABLES = {
    "chartevents": _measurements("stay_id", "valuenum"),
    "labevents": _labs(),
    "outputevents": _measurements("stay_id"),
    "inputevents": _infusions(),
    "inputevents_mv": _infusions(),
    "inputevents_cv": _charted_inputs(),
    "procedureevents": _procedures(),
    "procedureevents_mv": _procedures(),
}


def read_events(
    table: MimicTable, layout: EventColumns, items: pl.DataFrame, stays: pl.DataFrame, audit: Audit
) -> Iterator[pl.DataFrame]:
    """A table's `ITEM_ROWS`, in batches. Each is visible from when it was measured or stored, whichever is later."""
    name = table.path.name
    key = layout.required[0]
    number = pl.when(_OCCURRENCE).then(1.0).otherwise(layout.number)
    columns = {
        "variable": pl.col("variable"),
        "itemid": pl.col("itemid"),
        "time": pl.max_horizontal(layout.measured, layout.stored),
        "measured": layout.measured,
        "ends": layout.ends,
        "value": number,
        "text": pl.when(number.is_null()).then(layout.text),
        "unit": pl.when(~_OCCURRENCE).then(layout.unit),
        **{other.meta.output_name(): other for other in layout.others},
    }
    exclusions = {
        "marked as an error": layout.mistaken,
        "no time": layout.measured.is_null(),
        "no value": layout.number.is_null() & layout.text.is_null(),
        "ventilator on standby": on_standby(layout.mode),
    }
    in_hours = {time: hours_since_start(pl.col(time)) for time in ("time", "measured", "ends")}
    batches = table.batches([*layout.required, "itemid"], (*layout.optional, "storetime"))
    for batch in read_ahead(_catalogued(batches, items["itemid"], name, audit)):
        rows = batch.lazy().join(items.lazy(), on="itemid").select(key, **columns, **exclusions).collect()
        rows = exclude(rows, {reason: pl.col(reason) for reason in exclusions}, name, audit).select(key, *columns)
        rows = _in_stays(rows, stays, key, name, audit)
        yield with_schema(rows, ITEM_ROWS, {column: pl.col(column) for column in columns} | in_hours)


def _in_stays(rows: pl.DataFrame, stays: pl.DataFrame, key: str, table: str, audit: Audit) -> pl.DataFrame:
    """Each row once for every stay that has its `key` and its time. One patient's stays may overlap."""
    if key == "stay_id":
        stays = stays.with_columns(stay_id="icu_stays").explode("stay_id")
    joined = rows.with_row_index("row").join(stays.select(key, "stay", "start", "end"), on=key, maintain_order="left")
    after_start = pl.max_horizontal("time", "ends") >= pl.col("start")
    before_end = hours_since_start(pl.col("measured")) <= pl.col("end").fill_null(float("inf"))
    inside = joined.filter(after_start, before_end)
    with_stay, kept = (part["row"].set_sorted().n_unique() for part in (joined, inside))
    audit.count(table, "in no ICU stay of the cohort", len(rows) - with_stay)
    audit.count(table, "outside the stay", with_stay - kept)
    audit.count(table, KEPT, kept)
    return inside


def _catalogued(
    batches: Iterator[pa.RecordBatch], items: pl.Series, table: str, audit: Audit
) -> Iterator[pl.DataFrame]:
    """The rows of the catalogue's `items`, which are a minority, gathered into frames large enough to work on."""
    import pyarrow.compute  # slow to import, and every folder is tried as MIMIC

    wanted = items.cast(pl.Float64).to_arrow()
    rows = 0
    held: list[pa.RecordBatch] = []
    for batch in batches:
        if rows >= _ROWS_AT_ONCE:
            yield to_frame(held)
            held = []
            rows = 0
        held.append(batch.filter(pyarrow.compute.is_in(batch["itemid"], wanted)))
        rows += len(held[-1])
        audit.count(table, "item not in the catalogue", len(batch) - len(held[-1]))
    yield to_frame(held)
