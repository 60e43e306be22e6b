"""The files of a MEDS dataset, versions 0.3 and 0.4: its shards, splits, labels and predictions."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from icucast.cohort.cohort import NO_START, Cohort
from icucast.errors import InputError, listing
from icucast.outputs import new_file
from icucast.sources.records import HOUR

CLASSES = "categorical_value"
LABEL_VALUES = ("boolean_value", "integer_value", "float_value", CLASSES)

_SHARD = pl.Schema({"subject_id": pl.Int64(), "time": pl.Datetime("us"), "code": pl.String()})
_TEXTS = ("text_value", "unit", "icustay_id", "hadm_id", "order_id")
_EXTRAS = pl.Schema({"numeric_value": pl.Float32, **dict.fromkeys(_TEXTS, pl.String)})
_EARLY_NAMES = {"patient_id": "subject_id"}  # of MEDS 0.3.0


def find_shards(folder: Path) -> list[Path]:
    files = (folder / "data").rglob("*.parquet")
    return sorted(path for path in files if not any(part[0] == "." for part in path.relative_to(folder).parts))


def scan_shard(path: Path) -> pl.LazyFrame:
    """A shard's columns in one type each. Those that MEDS leaves optional are null where it has none."""
    rows = _scan(path)
    schema = rows.collect_schema()
    if missing := [name for name in _SHARD if name not in schema]:
        raise InputError(f"{path} has no column {listing(missing)}. A MEDS shard needs {listing(_SHARD)}.")
    types = {**_SHARD, **_EXTRAS}
    return rows.select(
        (pl.col(name) if name in schema else pl.lit(None)).cast(kind).alias(name) for name, kind in types.items()
    )


def read_splits(folder: Path) -> pl.DataFrame:
    schema = pl.Schema({"subject_id": pl.Int64, "split": pl.String})
    for path in (folder / "metadata" / f"{kind}_splits.parquet" for kind in ("subject", "patient")):
        if path.exists():
            with parquet_errors(path):
                splits = _scan(path).select(schema.names()).cast(schema).unique().collect()
            if splits["subject_id"].is_duplicated().any():
                raise InputError(f"{path} puts a subject in two splits. Give each subject one.")
            return splits
    return pl.DataFrame(schema=schema)


def from_mimic(folder: Path) -> bool:
    """Whether the numbers in the dataset's codes are MIMIC's item ids."""
    path = folder / "metadata" / "dataset.json"
    try:
        return path.exists() and "mimic" in str(json.loads(path.read_bytes()).get("dataset_name")).lower()
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Mend or remove it.") from None


def holds_labels(labels: Any) -> bool:
    """Whether a file, a folder of files or a frame is in MEDS's label schema."""
    if not isinstance(labels, str | Path):
        return "prediction_time" in getattr(labels, "columns", ())
    with parquet_errors(labels):
        return any("prediction_time" in pl.read_parquet_schema(path) for path in _label_files(labels)[:1])


def read_labels(labels: Any) -> pl.DataFrame:
    """`subject_id`, `prediction_time` and those `LABEL_VALUES` that are filled, a row to an example."""
    name = labels if isinstance(labels, str | Path) else "The labels"
    keys = ["subject_id", "prediction_time"]
    with parquet_errors(name):
        if isinstance(labels, str | Path):
            rows = pl.concat(map(_scan, _label_files(labels)), how="diagonal_relaxed").collect()
        else:
            rows = pl.DataFrame(labels).rename(_EARLY_NAMES, strict=False)
        filled = [column.name for column in rows if column.count()]
        values = [column for column in LABEL_VALUES if column in filled]
        rows = rows.select(
            pl.col("subject_id").cast(pl.Int64),
            pl.col("prediction_time").cast(pl.Datetime("us")),
            *(pl.col(column).cast(pl.String if column == CLASSES else pl.Float32) for column in values),
        )
    if rows.is_empty() or rows.select(keys).drop_nulls().height < len(rows):
        raise InputError(f"{name}: every label needs a subject_id and a prediction_time. Fill them in.")
    rows = rows.unique().sort(keys)
    if len(twice := rows.filter(pl.struct(*keys).is_duplicated())):
        subject, time = twice.row(0)[:2]
        raise InputError(f"{name}: subject {subject} has two different labels at {time}. Keep one.")
    return rows


def write_meds_predictions(
    out: Path, cohort: Cohort, probabilities: np.ndarray, reasons: np.ndarray, outcome: str
) -> None:
    """Write a binary outcome's risks, one for each of the cohort's examples, as `meds-evaluation` reads them.

    Where the cohort has labels for the outcome they are written too, and examples without one are left out.
    If any example has no risk, a further column gives the `reason`.
    """
    examples = cohort.examples
    start = cohort.stays.start[examples.stay]
    subjects = pl.Series(cohort.patients.tolist(), dtype=pl.String).cast(pl.Int64, strict=False)
    if subjects.has_nulls() or (start == NO_START).any():
        raise InputError(
            "MEDS predictions need whole numbers as patient ids, and timestamps in place of "
            "hours. This data lacks them: write the usual table of predictions."
        )
    times = pl.Series(start + np.round(examples.time * HOUR).astype(np.int64)).cast(pl.Datetime("us"))
    rows = pl.DataFrame({"subject_id": subjects, "prediction_time": times})
    names = [known.name for known in cohort.outcomes]
    if outcome in names:
        labels = pl.Series(examples.labels[:, names.index(outcome)], nan_to_null=True)
        rows = rows.with_columns(boolean_value=labels == 1)
    risks = pl.Series(probabilities, dtype=pl.Float32, nan_to_null=True)
    rows = rows.with_columns(predicted_boolean_value=risks >= 0.5, predicted_boolean_probability=risks)
    if (reasons != "").any():
        rows = rows.with_columns(reason=pl.Series(reasons.tolist(), dtype=pl.String).replace("", None))
    if outcome in names:
        rows = rows.drop_nulls("boolean_value")
    with new_file(out) as draft:
        rows.write_parquet(draft)


@contextmanager
def parquet_errors(where: object) -> Iterator[None]:
    """Report a file that Polars cannot read as an `InputError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{where} cannot be read as MEDS ({reason}). Check or copy it again.") from None


def _scan(path: Path) -> pl.LazyFrame:
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    with parquet_errors(path):
        return rows if "subject_id" in rows.collect_schema() else rows.rename(_EARLY_NAMES, strict=False)


def _label_files(labels: str | Path) -> list[Path]:
    path = Path(labels)
    if path.is_dir():
        return sorted(path.rglob("*.parquet"))
    return [path] if path.suffix.lower() == ".parquet" and path.exists() else []
