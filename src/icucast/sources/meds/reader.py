"""MEDS datasets, read shard by shard: only the events inside a stay are held."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import DEFAULT_HOURS, Outcome
from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.errors import InputError
from icucast.progress import progress
from icucast.sources.hospital import age_at, as_events, end_of_day, hours_since_start, with_mortality
from icucast.sources.meds import files
from icucast.sources.meds.codes import DIAGNOSIS, describe_codes
from icucast.sources.meds.stays import MARKERS, stay_findings, stays_from_admissions, stays_from_labels
from icucast.sources.options import ReadOptions
from icucast.sources.records import STAYS, Records

_TABLE = "MEDS data"


def recognise(path: Path) -> bool:
    shards = files.find_shards(path)
    if not shards or (path / "metadata").is_dir():
        return bool(shards)
    with files.parquet_errors(shards[0]):
        return {"time", "code"} <= set(pl.read_parquet_schema(shards[0]))


def read(path: Path, options: ReadOptions) -> Records:
    shards = {shard: files.scan_shard(shard) for shard in files.find_shards(path)}
    if not shards:
        raise InputError(f"{path} has no data/*.parquet. Name the root folder of a MEDS dataset.")
    audit = Audit()
    everything = pl.concat(shards.values())
    catalogue = load_catalogue(options.catalogue) if files.from_mimic(path) else None
    patterns = (*MARKERS, DIAGNOSIS) if options.tasks else MARKERS
    with files.parquet_errors(path / "data"):
        codes = describe_codes(everything, catalogue)
        marker_codes = codes["code"].filter(codes["code"].str.contains("|".join(f"(?:{one})" for one in patterns)))
        marked = everything.filter(pl.col("code").is_in(marker_codes.to_list()), pl.col("time").is_not_null())
        markers = marked.collect(engine="streaming")
        subjects = everything.select("subject_id").unique().collect(engine="streaming")

    labelled = files.holds_labels(options.labels)
    hours = options.hours or DEFAULT_HOURS
    if labelled:
        labels = _labels_of_subjects(files.read_labels(options.labels), subjects, path, audit)
        stays = stays_from_labels(labels, markers, hours, audit)
    else:
        stays = stays_from_admissions(markers, audit)
    if stays.is_empty():
        raise InputError(
            f"{path} has no ICU_ADMISSION code to start a stay at. Give MEDS labels, with "
            "subject_id and prediction_time, as --labels."
        )
    stays = stays.join(files.read_splits(path), on="subject_id", how="left")
    stays = stays.sort("stay_id").with_row_index("stay")

    events = [as_events(stays.drop_nulls("birth"), variable="age", value=age_at(pl.col("birth")))]
    with progress("Reading MEDS shards", len(shards)) as advance:
        for shard, rows in shards.items():
            with files.parquet_errors(shard):
                events.append(_read_events(rows, codes, stays, audit))
            advance()

    table = stays.select("stay_id", patient_id="subject_id", start="start", end="end", split="split")
    records = Records(pl.concat(events), table.cast(STAYS), audit, stay_findings(stays, markers))
    if not labelled:
        return with_mortality(records)
    values = [name for name in files.LABEL_VALUES if name in stays.columns]
    outcomes = tuple(Outcome(name, BINARY if name == "boolean_value" else NUMERIC) for name in values)
    records.set_labels(stays.select("stay", pl.lit(hours, pl.Float64).alias("time"), *values), outcomes)
    return records


def _labels_of_subjects(labels: pl.DataFrame, subjects: pl.DataFrame, path: Path, audit: Audit) -> pl.DataFrame:
    matched = labels.join(subjects, on="subject_id", how="semi")
    if matched.is_empty():
        raise InputError(f"No label's subject_id occurs in {path}. Give the labels of this dataset.")
    audit.count("MEDS labels", "subject not in the data", len(labels) - len(matched))
    audit.count("MEDS labels", KEPT, len(matched))
    return matched


def _read_events(shard: pl.LazyFrame, codes: pl.DataFrame, stays: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """A shard's inputs, each once for every stay that it falls in."""
    total = shard.select(pl.len()).collect().item()
    time = pl.col("time")
    number = pl.coalesce("numeric_value", pl.col("text_value").cast(pl.Float32, strict=False))
    rows = (
        shard.join(codes.filter("input").lazy(), on="code")
        .with_columns(value=pl.when("occurrence").then(1.0).otherwise(number))
        .select(
            "subject_id",
            "variable",
            "unit",
            "value",
            "date_only",
            time=pl.when("date_only").then(end_of_day(time)).otherwise(time),
            text=pl.when(pl.col("value").is_null()).then(pl.coalesce("level", "text_value")),
        )
        .collect(engine="streaming")
    )
    audit.count(_TABLE, "birth, death, discharge or billing code: never an input", total - len(rows))
    filled = rows.filter(pl.col("value").is_not_null() | pl.col("text").is_not_null())
    audit.count(_TABLE, "no value", len(rows) - len(filled))

    rows = filled.sort("subject_id", "time").with_row_index("row")
    pairs = _rows_in_stays(rows, stays)
    used = np.zeros(len(rows), bool)
    used[pairs["row"].to_numpy()] = True
    audit.count(_TABLE, "outside every stay", int((~used).sum()))
    audit.count(_TABLE, KEPT, int(used.sum()))
    moved = rows.filter(used).filter("date_only", time.is_not_null())
    audit.change("date without a time, visible from the end of its day", len(moved))
    chosen = rows[pairs["row"]].with_columns(pairs.select("stay", "start"))
    unchanged = {name: pl.col(name) for name in ("variable", "value", "text", "unit")}
    return as_events(chosen, time=hours_since_start(time), **unchanged)


def _rows_in_stays(rows: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """Pair each `stay` with every `row` inside it. Rows are sorted by subject and time, so a stay's are a range."""
    timed = rows.drop_nulls("time").select("subject_id", "time", "row")
    spans = stays.select("stay", "subject_id", "start", last=pl.col("last").fill_null(datetime.max))
    for side, strategy in (("start", "forward"), ("last", "backward")):
        spans = spans.sort(side).join_asof(
            timed.rename({"time": side, "row": f"{side}_row"}),
            on=side,
            by="subject_id",
            strategy=strategy,  # type: ignore[arg-type]
            check_sortedness=False,
        )
    spans = spans.filter(pl.col("start_row") <= pl.col("last_row"))
    within = spans.select("stay", "start", row=pl.int_ranges("start_row", pl.col("last_row") + 1, dtype=pl.UInt32))
    static = rows.filter(pl.col("time").is_null()).join(stays, on="subject_id").select("stay", "start", "row")
    return pl.concat([static, within.explode("row")])
