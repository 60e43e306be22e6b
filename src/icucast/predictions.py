"""The predictions table: a row for each stay, prediction time and outcome."""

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


def write_frame(frame: pl.DataFrame, out: Path) -> None:
    """Write Parquet, or text that a spreadsheet does not take for formulas."""
    with new_file(out) as draft:
        if out.suffix.lower() == ".parquet":
            frame.write_parquet(draft)
        else:
            text = pl.col(pl.String)
            risky = text.str.contains(FORMULA) & ~text.str.contains(NUMBER)
            safe = frame.with_columns(pl.when(risky).then(text.str.replace("^", "'")).otherwise(text))
            safe.write_csv(draft, separator="\t" if out.suffix.lower() == ".tsv" else ",")
