"""`predict`: a saved model's predictions for other stays."""

import logging
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from icucast.api.prepare import prepare_for
from icucast.cohort.cohort import Cohort
from icucast.cohort.schedule import current, last_events, to_the_end, trajectory
from icucast.errors import InputError, listing
from icucast.model import Model, load
from icucast.predictions import as_frame, write_frame
from icucast.sources.options import ReadOptions


def predict(
    run: str | PathLike[str] | Model,
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    every_hour: bool = False,
    variances: bool = False,
    meds: bool = False,
    **reading: Any,
) -> pl.DataFrame:
    """A row for each stay, prediction time and outcome; also written to `out`, as CSV or `.parquet`.

    `every_hour` gives each stay's trajectory. `variances` adds the columns `epistemic` and `aleatoric`.
    `meds` writes `out` in the MEDS prediction schema. What was ignored or excluded is logged as warnings.
    `reading` is as for `prepare`.
    """
    model = load(run)
    names = _chosen_outcomes(model, ReadOptions.of(**reading).outcome)
    if out is not None:
        check_out(Path(out), run, data, reading, (".parquet",) if meds else (".csv", ".tsv", ".parquet"))
    if meds and (out is None or len(names) > 1 or not model.outcomes[names[0]].binary):
        raise InputError("--meds writes one binary outcome to --out. Name that outcome with --outcome.")
    cohort = cohort_to_score(model, data, reading, every_hour)
    predictions = model.score(cohort)
    frame = as_frame(model, cohort, predictions)
    frame = frame.filter(pl.col("outcome").is_in([model.outcomes[index].name for index in names]))
    frame = frame if variances else frame.drop("epistemic", "aleatoric")
    if out is not None and meds:
        from icucast.sources.meds.files import write_meds_predictions

        risks = predictions.prediction[:, names[0]]
        write_meds_predictions(Path(out), cohort, risks, model.outcomes[names[0]].name)
    elif out is not None:
        write_frame(frame, Path(out))
    for note in _notes(cohort):
        logging.getLogger("icucast").warning("%s", note)
    return frame


def cohort_to_score(model: Model, data: Any, reading: dict[str, Any], every_hour: bool = False) -> Cohort:
    """The data's stays, at the times given by --hours, the labels or the source, or else by the model."""
    model.require_predictor()
    times, asked = model.times, reading.get("hours") is not None
    if every_hour and model.hours is not None:
        raise InputError(
            f"This model was trained and checked at {times} only, so it gives no trajectory. Train one with "
            "--every-hour."
        )
    if model.hours is not None or (asked and not every_hour):
        cohort = prepare_for(model, data, **reading)
        times.require(cohort.examples.time)
        return cohort
    found = prepare_for(model, data, **reading | {"until_end": True})
    if not asked and not found.own_times:
        if longer := (last_events(found, found.latest().examples.stay, np.inf) > times.last).sum():
            found.audit.notes.append(
                f"{longer:,} of the stays have events after hour {times.last:g}, the model's last. "
                "Those events are not used."
            )
        found = to_the_end(found, times) if every_hour else current(found, times)
    going = found.subset(~(found.stays.end[found.examples.stay] < found.examples.time))
    cohort = trajectory(going, times) if every_hour else going.subset(times.cover(going.examples.time))
    if not len(cohort.examples):
        times.require(found.examples.time)
        raise InputError(f"No stay lasts into the model's {times}. Check the stays' `end`.")
    if not every_hour and (outside := len(going.examples) - len(cohort.examples)):
        cohort.audit.notes.append(f"{outside:,} prediction times outside the model's {times} are left out.")
    elif not asked and (found.examples.time > times.last + 1e-6).any():
        cohort.audit.notes.append(f"Later hours than the model's {times} are left out.")
    return cohort.after(f"lasted into the model's {times}")


def check_out(out: Path, run: Any, data: Any, reading: dict[str, Any], endings: tuple[str, ...]) -> None:
    """Refuse, before the work, a file of the wrong kind and one that is an input."""
    if out.suffix.lower() not in endings or out.is_dir():
        raise InputError(f"--out {out} must name a file that ends in {' or '.join(endings)}.")
    inputs = [
        *(data if isinstance(data, list | tuple) else [data]),
        reading.get("stays"),
        reading.get("labels"),
    ]
    paths = [Path(part) for part in inputs if isinstance(part, str | PathLike)]
    if isinstance(run, str | PathLike):
        paths += [Path(run) / name for name in ("report.html", "forecast_weights.csv")]
    paths += [path / f"{table}{out.suffix}" for path in paths for table in ("events", "stays", "labels")]
    if out.exists() and any(path.exists() and path.samefile(out) for path in paths):
        raise InputError(f"--out {out} would replace a part of the data or the run. Name another file.")


def _chosen_outcomes(model: Model, asked: tuple[str, ...]) -> list[int]:
    model.require_predictor()
    names = [outcome.name for outcome in model.outcomes]
    if unknown := [name for name in asked if name not in names]:
        raise InputError(f"The model has no outcome {listing(unknown)}. Choose from {listing(names)}.")
    return [index for index, name in enumerate(names) if name in asked or not asked]


def _notes(cohort: Cohort) -> list[str]:
    flow, notes = cohort.audit.flow, list(cohort.audit.notes)
    for (_, before), (rule, after) in pairwise(flow):
        if after < before:
            notes.append(f"Left out {before - after:,} of {before:,} stays, by the rule: {rule}.")
    return notes
