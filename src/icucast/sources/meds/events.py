"""The inputs in a MEDS shard, each once for every stay that it falls in."""

from datetime import datetime

import numpy as np
import polars as pl

from icucast.cohort.audit import KEPT, Audit
from icucast.sources.hospital import end_of_day, exclude, hours_since_start, with_schema
from icucast.sources.mimic.items import ITEM_ROWS, on_standby, written_result

_TABLE = "MEDS data"


def read_events(shard: pl.LazyFrame, codes: pl.DataFrame, stays: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """A shard's inputs as `ITEM_ROWS`."""
    total = shard.select(pl.len()).collect().item()
    rows = _inputs(shard, codes).collect(engine="streaming")
    audit.count(_TABLE, "birth, death, discharge, diagnosis or billing code: never an input", total - len(rows))
    stops = rows.filter("stops_rate")
    exclusions = {
        "read with the other row of its infusion": pl.col("redundant"),
        "ventilator on standby": pl.col("standby"),
        "no value": pl.col("value").is_null() & pl.col("text").is_null(),
    }
    rows = exclude(rows, exclusions, _TABLE, audit).drop("redundant", "standby", "stops_rate")
    rows = rows.with_row_index("row")
    rates = _with_ends(rows.filter(dose="rate"), stops)
    pairs = pl.concat([_rows_in_stays(rows, stays), _running_at_start(rates, stays)])

    used = np.zeros(len(rows), bool)
    used[pairs["row"].to_numpy()] = True
    audit.count(_TABLE, "outside every stay", len(rows) - used.sum())
    audit.count(_TABLE, KEPT, used.sum())
    moved = (rows["date_only"] & rows["time"].is_not_null()).filter(used)
    audit.change("date without a time, visible from the end of its day", moved.sum())

    kept = ("variable", "value", "text", "unit", "itemid", "dose")
    ends = rows["time"].clear(len(rows)).scatter(rates["row"], rates["ends"])
    chosen = rows.select(*kept, "time", ends=ends)[pairs["row"]].with_columns(pairs.select("stay", "start"))
    chosen = chosen.with_columns(hours_since_start(pl.col("time")), hours_since_start(pl.col("ends")))
    columns = {name: pl.col(name) for name in (*kept, "time")}
    return with_schema(
        chosen, ITEM_ROWS, columns | {"measured": pl.col("time"), "ends": pl.col("ends").fill_null(np.inf)}
    )


def _inputs(shard: pl.LazyFrame, codes: pl.DataFrame) -> pl.LazyFrame:
    time = pl.col("time")
    number = pl.coalesce("numeric_value", pl.col("text_value").cast(pl.Float32, strict=False))
    value = pl.when("occurrence").then(1.0).otherwise(number)
    rows = shard.join(codes.filter("input").lazy(), on="code").with_columns(value=value)
    rows = rows.with_columns(words=pl.when(pl.col("value").is_null()).then(pl.coalesce("level", "text_value")))
    result = written_result(pl.when(pl.col("itemid").is_not_null()).then("words"))
    return rows.select(
        *("subject_id", "variable", "itemid", "dose", "date_only", "stops_rate", "redundant"),
        time=pl.when("date_only").then(end_of_day(time)).otherwise(time),
        value="value",
        text=pl.coalesce(result, "words").cast(pl.Categorical),
        unit=pl.coalesce(pl.when("own_unit").then("unit").cast(pl.Categorical), "item_unit"),
        standby=on_standby(pl.col("text_value")),
        order=pl.col("order_id").hash(),
    )


def _with_ends(rates: pl.DataFrame, stops: pl.DataFrame) -> pl.DataFrame:
    """Add when each rate `ends`: at the next stop of its item and order."""
    infusion = ["subject_id", "itemid", "order"]
    return rates.sort("time").join_asof(
        stops.select(*infusion, ends="time").sort("ends"),
        left_on="time",
        right_on="ends",
        by=infusion,
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )


def _running_at_start(rates: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """Pair each `stay` with the `row` of every infusion that began before it and was still running."""
    pairs = rates.lazy().join(stays.lazy().select("subject_id", "stay", "start"), on="subject_id")
    running = pairs.filter(pl.col("time") < pl.col("start"), pl.col("ends") > pl.col("start"))
    return running.select("stay", "start", "row").collect(engine="streaming")


def _rows_in_stays(rows: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """Pair each `stay` with every `row` inside it. In order of subject and time, a stay's rows are a range."""
    timed = rows.select("subject_id", "time", "row").drop_nulls("time").sort("subject_id", "time")
    places = timed.drop("row").with_row_index("place")
    spans = stays.select("stay", "subject_id", "start", last=pl.col("last").fill_null(datetime.max))
    for side, strategy in (("start", "forward"), ("last", "backward")):
        spans = spans.sort(side).join_asof(
            places.rename({"time": side, "place": f"{side}_place"}),
            on=side,
            by="subject_id",
            strategy=strategy,  # type: ignore[arg-type]
            check_sortedness=False,
        )
    spans = spans.filter(pl.col("start_place") <= pl.col("last_place"))
    ranges = pl.int_ranges("start_place", pl.col("last_place") + 1, dtype=pl.UInt32)
    within = spans.select("stay", "start", place=ranges).explode("place")
    static = rows.filter(pl.col("time").is_null()).join(stays, on="subject_id").select("stay", "start", "row")
    return pl.concat([static, within.select("stay", "start", row=timed["row"].gather(within["place"]))])
