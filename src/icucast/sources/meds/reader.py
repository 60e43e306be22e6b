"""MEDS datasets, read shard by shard: only the events inside a stay are held."""

from pathlib import Path

import polars as pl

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import DEFAULT_HOURS, Outcome
from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.errors import InputError
from icucast.progress import progress
from icucast.sources.hospital import age_at, as_events, hours_since_start, with_mortality
from icucast.sources.meds import files
from icucast.sources.meds.codes import DIAGNOSIS, describe_codes, matches
from icucast.sources.meds.events import read_events
from icucast.sources.meds.stays import MARKERS, stay_findings, stays_from_admissions, stays_from_labels
from icucast.sources.mimic.items import HELD, interpret
from icucast.sources.options import ReadOptions
from icucast.sources.records import EVENTS, STAYS, Records
from icucast.sources.tables.classes import by_class
from icucast.sources.tables.labels import add_labels


def recognise(path: Path) -> bool:
    shards = files.find_shards(path)
    if not shards or (path / "metadata").is_dir():
        return bool(shards)
    with files.parquet_errors(shards[0]):
        return {"time", "code"} <= set(pl.read_parquet_schema(shards[0]))


def read(path: Path, options: ReadOptions, learned: tuple[Outcome, ...] | None) -> Records:
    shards = {shard: files.scan_shard(shard) for shard in files.find_shards(path)}
    if not shards:
        raise InputError(f"{path} has no data/*.parquet. Name the root folder of a MEDS dataset.")
    audit = Audit()
    everything = pl.concat(shards.values())
    catalogue = load_catalogue(options.catalogue)
    patterns = (*MARKERS, DIAGNOSIS) if options.tasks else MARKERS
    with files.parquet_errors(path / "data"):
        codes = describe_codes(everything, catalogue, files.from_mimic(path))
        marker_codes = codes.filter(matches(*patterns))["code"]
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
    until = stays.select(hours_since_start(pl.col("last"))).to_series()
    with progress("Reading MEDS shards", len(shards)) as advance:
        for file, shard in shards.items():
            with files.parquet_errors(file):
                rows = read_events(shard, codes, stays, audit)
            events.append(rows.filter(~HELD).select(EVENTS.names()))
            if len(held := rows.filter(HELD)):
                events.append(interpret(held, until, catalogue, audit))
            advance()
    audit.notes.append(
        "MEDS gives an event one time. If that is when a sample was drawn, its result is seen too early."
    )

    table = stays.select("stay_id", patient_id="subject_id", start="start", end="end", split="split")
    records = Records(pl.concat(events), table.cast(STAYS), audit, stay_findings(stays, markers))
    if labelled:
        _set_meds_labels(records, stays, hours, learned or ())
    else:
        records.stay_columns["unit"] = stays["unit"]
        add_labels(_with_deaths(records), options, learned)
    return records


def _set_meds_labels(records: Records, stays: pl.DataFrame, hours: float, learned: tuple[Outcome, ...]) -> None:
    """Label each stay with the values of the label that it was cut for."""
    values = [name for name in files.LABEL_VALUES if name in stays.columns and name != files.CLASSES]
    outcomes = tuple(Outcome(name, BINARY if name == "boolean_value" else NUMERIC) for name in values)
    known = [outcome for outcome in learned if outcome.family == files.CLASSES]
    classes = by_class(files.CLASSES, stays[files.CLASSES], known) if files.CLASSES in stays.columns else {}
    columns = [pl.Series(outcome.name, labels) for outcome, labels in classes.items()]
    rows = stays.select("stay", pl.lit(hours, pl.Float64).alias("time"), *values, *columns)
    records.set_labels(rows, (*outcomes, *classes))


def _with_deaths(records: Records) -> Records:
    """Label the stays with death in hospital, or else in the ICU, or else say why they have no labels."""
    found = records.findings["finding"]
    if "in_hospital_death" in found:
        return with_mortality(records)
    if "icu_death" in found:
        records.audit.notes.append(
            "No stay has a HOSPITAL_DISCHARGE code to tell deaths in hospital from later ones. The data's own outcome "
            "is therefore icu_mortality, death in the ICU."
        )
        return with_mortality(records, "icu_death", "icu_mortality")
    records.audit.notes.append(
        "The data gives no labels of its own: with no HOSPITAL_DISCHARGE or ICU_DISCHARGE code, nothing says who left "
        "alive. Give --labels or --tasks."
    )
    return records


def _labels_of_subjects(labels: pl.DataFrame, subjects: pl.DataFrame, path: Path, audit: Audit) -> pl.DataFrame:
    matched = labels.join(subjects, on="subject_id", how="semi")
    if matched.is_empty():
        raise InputError(f"No label's subject_id occurs in {path}. Give the labels of this dataset.")
    audit.count("MEDS labels", "subject not in the data", len(labels) - len(matched))
    audit.count("MEDS labels", KEPT, len(matched))
    return matched
