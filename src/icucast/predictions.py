"""The predictions table: a row for each stay, prediction time and outcome."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from icucast.cohort.cohort import Cohort
from icucast.model import Model
from icucast.outputs import FORMULA, NUMBER, new_file
from icucast.recipes.method import Predictions


def as_frame(model: Model, cohort: Cohort, predictions: Predictions, reasons: np.ndarray) -> pl.DataFrame:
    """The table of what `Model.predict` gave. `reason` is null where there is a prediction."""
    examples = cohort.examples
    names = [outcome.name for outcome in model.outcomes]
    ids = pl.Series(cohort.stays.id.tolist(), dtype=pl.String)
    keys = {
        "stay_id": ids.gather(examples.stay.repeat(len(names))),
        "time": examples.time.repeat(len(names)),
        "outcome": pl.Series(names, dtype=pl.String).gather(np.tile(np.arange(len(names)), len(examples))),
    }
    figures = {name: part.ravel() for name, part in predictions._asdict().items()}
    reason = pl.Series(reasons.ravel().tolist(), dtype=pl.String).replace("", None)
    return pl.DataFrame(keys | figures | {"reason": reason}, nan_to_null=True)


def from_columns(columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """The table of columns of numbers, in which NaN becomes null, and of text."""
    return pl.DataFrame(
        pl.Series(name, cells.tolist(), pl.String)
        if cells.dtype == object
        else pl.Series(name, cells, nan_to_null=True)
        for name, cells in columns.items()
    )


def holds_predictions(path: Path) -> bool:
    """Whether the file is an earlier table of predictions, and so no part of the data."""
    try:
        if path.suffix.lower() == ".parquet":
            table = pl.scan_parquet(path, glob=False)
        else:
            table = pl.scan_csv(path, separator=_separator(path), infer_schema=False, glob=False)
        columns = table.collect_schema().names()
        return columns[:4] == ["stay_id", "time", "outcome", "prediction"] or "predicted_boolean_value" in columns
    except pl.exceptions.PolarsError:
        return False


def write_frame(frame: pl.DataFrame, out: Path) -> None:
    """Write Parquet, or text that a spreadsheet does not take for formulas."""
    with new_file(out) as draft:
        if out.suffix.lower() == ".parquet":
            frame.write_parquet(draft)
        else:
            text = pl.col(pl.String)
            risky = text.str.contains(FORMULA) & ~text.str.contains(NUMBER)
            safe = frame.with_columns(pl.when(risky).then(text.str.replace("^", "'")).otherwise(text))
            safe.write_csv(draft, separator=_separator(out))


def _separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","
