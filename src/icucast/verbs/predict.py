"""`predict`: a saved model's predictions for other stays."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from icucast.cohort.cohort import Cohort
from icucast.model import Model, Predictions, load
from icucast.outputs import FORMULA, NUMBER, new_file
from icucast.verbs.prepare import prepare_for


def predict(
    run: str | PathLike[str] | Model,
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    variances: bool = False,
    **reading: Any,
) -> pl.DataFrame:
    """A row for each stay, prediction time and outcome; also written to `out`, as CSV or `.parquet`.

    `variances` adds the columns `epistemic` and `aleatoric`. `reading` is as for `prepare`.
    """
    model = load(run)
    cohort = prepare_for(model, data, **reading)
    model.times.require(cohort.examples.time)
    frame = as_frame(model, cohort, model.score(cohort))
    frame = frame if variances else frame.drop("epistemic", "aleatoric")
    if out is not None:
        write_frame(frame, Path(out))
    return frame


def as_frame(model: Model, cohort: Cohort, predictions: Predictions) -> pl.DataFrame:
    examples, names = cohort.examples, [outcome.name for outcome in model.outcomes]
    keys = {
        "stay_id": pl.Series(cohort.stays.id.tolist(), dtype=pl.String).gather(
            examples.stay.repeat(len(names))
        ),
        "time": examples.time.repeat(len(names)),
        "outcome": pl.Series(names, dtype=pl.String).gather(np.tile(np.arange(len(names)), len(examples))),
    }
    return pl.DataFrame(
        keys | {name: part.ravel() for name, part in predictions._asdict().items()}, nan_to_null=True
    )


def write_frame(frame: pl.DataFrame, out: Path) -> None:
    with new_file(out) as draft:
        if out.suffix == ".parquet":
            frame.write_parquet(draft)
        else:
            text = pl.col(pl.String)
            risky = text.str.contains(FORMULA) & ~text.str.contains(NUMBER)
            frame.with_columns(pl.when(risky).then(text.str.replace("^", "'")).otherwise(text)).write_csv(
                draft
            )
