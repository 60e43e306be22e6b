"""`predict`: a saved model's predictions for other stays."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from icucast.api import builtin
from icucast.api.prepare import prepare_for
from icucast.cohort.cohort import Cohort, Outcome
from icucast.cohort.schedule import current, last_events, to_the_end, trajectory, with_stays
from icucast.errors import InputError, listing
from icucast.model import Model, TrainedRun, load
from icucast.predictions import as_frame, holds_predictions, write_frame
from icucast.settings import SWITCH, check
from icucast.sources.options import ReadKeywords, ReadOptions, documents_reading
from icucast.sources.sql import as_source


@documents_reading
def predict(
    run: str | PathLike[str] | TrainedRun | Model,
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    every_hour: bool = False,
    variances: bool = False,
    meds: bool = False,
    **reading: Unpack[ReadKeywords],
) -> pl.DataFrame:
    """Score stays with a trained model. What was ignored or left out is logged as warnings of the logger "icucast".

    Parameters
    ----------
    run : path, Run or Model
        The folder that `train` wrote, what it returned, a loaded model, or "builtin".
    data : path, frame, list of these, or Cohort
        The stays to score: anything that `prepare` reads. They need no labels.
    out : path, optional
        A `.csv`, `.tsv` or `.parquet` file to write the predictions to.
    every_hour : bool
        Give each stay's trajectory. The model must have been trained at several times.
    variances : bool
        Add the columns `epistemic` and `aleatoric`: variances of the logit, or of a numeric outcome's value.
    meds : bool
        Write `out` as Parquet in the MEDS prediction schema, which holds one binary outcome.

    Returns
    -------
    polars.DataFrame
        A row for each `stay_id`, `time` in hours and `outcome`. `prediction` is a risk, or a numeric outcome's
        value. `low` and `high` bound its 90% interval, and are null where the method gives none. A stay that
        cannot be scored keeps its row, with a null `prediction` and a `reason`.
    """
    for name, switch in {"every_hour": every_hour, "variances": variances, "meds": meds}.items():
        check(name, switch, SWITCH)
    model, options = model_to_use(run, reading)
    chosen = _chosen_outcomes(model, options)
    first = model.outcomes[chosen[0]]
    if out is not None:
        check_out(Path(out), run, data, reading, (".parquet",) if meds else (".csv", ".tsv", ".parquet"))
    if meds and (out is None or len(chosen) > 1 or not first.binary):
        raise InputError("--meds writes one binary outcome to --out. Name that outcome with --outcome.")
    cohort = cohort_to_score(model, data, options, every_hour)
    predictions, reasons = model.predict(cohort)
    builtin.refuse_unsuited(model, cohort, reasons)
    frame = as_frame(model, cohort, predictions, reasons)
    frame = frame.filter(pl.col("outcome").is_in([model.outcomes[index].name for index in chosen]))
    if model.is_builtin:
        latest = not every_hour and not cohort.own_times and reading.get("hours") is None
        frame, notes = builtin.within_hours(model, frame, latest, asked=bool(reading.get("outcome")))
        cohort.audit.notes.extend(notes)
    if not variances:
        frame = frame.drop("epistemic", "aleatoric")
    if out is not None and meds:
        from icucast.sources.meds.files import write_meds_predictions

        write_meds_predictions(
            Path(out), cohort, predictions.prediction[:, chosen[0]], reasons[:, chosen[0]], first.name
        )
    elif out is not None:
        write_frame(frame, Path(out))
    for note in filter(None, [*_notes(cohort, frame), model.caution]):
        logging.getLogger("icucast").warning("%s", note)
    return frame


def model_to_use(run: Any, reading: Mapping[str, Any]) -> tuple[Model, Mapping[str, Any]]:
    """Load the model, and give the options to read its data with. The built-in one keeps only --outcome's outcomes."""
    model = load(run)
    model.require_predictor()
    if not model.is_builtin:
        return model, reading
    chosen = [model.outcomes[index].name for index in _chosen_outcomes(model, reading)]
    return builtin.narrowed(model, chosen), {**reading, "outcome": None}


def read_for(model: Model, data: Any, **reading: Any) -> Cohort:
    """Read data for the model. `--rename COLUMN=OUTCOME` says which labels are those of one of its outcomes."""
    options = ReadOptions.of(**reading)
    columns = _label_columns(model, options)
    if not columns:
        return prepare_for(model, data, **reading)
    spelled = tuple(_renamed(outcome, columns) for outcome in model.outcomes)
    reading["outcome"] = options.outcome and [spelled[index].name for index in _chosen_outcomes(model, reading)]
    reading["rename"] = {name: other for name, other in options.rename.items() if name not in columns.values()}
    cohort = prepare_for(replace(model, outcomes=spelled), data, **reading)
    own = {column: name for name, column in columns.items()}
    return replace(cohort, outcomes=tuple(_renamed(outcome, own) for outcome in cohort.outcomes))


def _renamed(outcome: Outcome, names: Mapping[str, str]) -> Outcome:
    """The outcome under its new name, if it has one. A class or a horizon follows its family."""
    old = outcome.family or outcome.name
    new = names.get(old, old)
    return replace(outcome, name=new + outcome.name.removeprefix(old), family=new if outcome.family else "")


def _label_columns(model: Model, options: ReadOptions) -> dict[str, str]:
    """For each outcome or family that --rename names, the name of its labels in the data."""
    outcomes = {name.casefold(): name for name in (outcome.family or outcome.name for outcome in model.outcomes)}
    for variable in model.variables:  # a name that is both means the variable
        outcomes.pop(variable.name.casefold(), None)
    return {outcomes[name.casefold()]: given for given, name in options.rename.items() if name.casefold() in outcomes}


def cohort_to_score(model: Model, data: Any, reading: Mapping[str, Any], every_hour: bool = False) -> Cohort:
    """Read the stays, at the times given by --hours, the labels or the source, or else by the model."""
    model.require_predictor()
    times = model.times
    hours_given = reading.get("hours") is not None
    if every_hour and model.hours is not None:
        raise InputError(
            f"This model was trained and checked at {times} only, so it gives no trajectory. Train one with "
            "--every-hour."
        )
    if model.hours is not None or (hours_given and not every_hour):
        cohort = read_for(model, data, **reading)
        if hours_given:
            times.require(cohort.examples.time)
        return _with_ended(cohort, reading.get("hours") or times.last)

    wanted = read_for(model, data, **{**reading, "until_end": True})
    own_times = hours_given or wanted.own_times
    if model.is_builtin and not every_hour and not own_times:
        return builtin.by_last_hours(model, current(wanted, times))
    if not every_hour:
        return _with_ended(wanted if own_times else current(wanted, times), times.last)
    stays = wanted.latest().examples.stay
    reached = wanted.examples.time if own_times else last_events(wanted, stays)
    if (reached > times.last + 1e-6).any():
        wanted.audit.notes.append(f"Later hours than the model's {times} are left out.")
    cohort = trajectory(wanted if own_times else to_the_end(wanted, times), times)
    return with_stays(cohort, stays, times.first or model.step)  # those too short for any of the model's times


def _with_ended(cohort: Cohort, time: float) -> Cohort:
    """Give back a row to the stays that a prepared cohort excluded for having ended."""
    return with_stays(cohort, np.flatnonzero(cohort.stays.end < time), time)


def check_out(
    out: Path, run: Any, data: Any, reading: Mapping[str, Any], endings: tuple[str, ...], option: str = "--out"
) -> None:
    """Refuse an output file that has the wrong ending or is one of the inputs, before the work starts."""
    if out.suffix.lower() not in endings or out.is_dir():
        raise InputError(f"{option} {out} must name a file that ends in {' or '.join(endings)}.")
    parts = data if isinstance(data, list | tuple) else [data]
    inputs = [*parts, reading.get("stays"), reading.get("labels")]
    paths = [path for part in inputs if isinstance(part, str | PathLike) and isinstance(path := as_source(part), Path)]
    if isinstance(run, str | PathLike):
        paths += [Path(run) / name for name in ("report.html", "forecast_weights.csv")]
    if not out.exists():
        return
    is_input = any(path.exists() and path.samefile(out) for path in paths)
    in_data_folder = any(path.is_dir() and out.resolve().is_relative_to(path.resolve()) for path in paths)
    if is_input or (in_data_folder and ".html" not in endings and not holds_predictions(out)):
        raise InputError(f"{option} {out} would replace a part of the data or the run. Name another file.")


def _chosen_outcomes(model: Model, reading: Mapping[str, Any]) -> list[int]:
    """The outcomes that --outcome names, in any case, or by the name of their labels."""
    options = ReadOptions.of(**reading)
    names = [outcome.name for outcome in model.outcomes]
    spellings = {column.casefold(): name for name, column in _label_columns(model, options).items()}
    spellings |= {outcome.family.casefold(): outcome.family for outcome in model.outcomes if outcome.family}
    spellings |= {name.casefold(): name for name in names}
    asked = {given: given if given in names else spellings.get(given.casefold()) for given in options.outcome}
    if unknown := [given for given, name in asked.items() if name is None]:
        raise InputError(f"The model has no outcome {listing(unknown)}. Choose from {listing(names, 20)}.")
    chosen = set(asked.values() or names)
    return [index for index, outcome in enumerate(model.outcomes) if {outcome.name, outcome.family} & chosen]


def _notes(cohort: Cohort, frame: pl.DataFrame) -> list[str]:
    notes = list(cohort.audit.notes)
    for (_, before), (rule, after) in pairwise(cohort.audit.flow):
        if after < before:
            notes.append(f"Left out {before - after:,} of {before:,} stays, by the rule: {rule}.")
    refused = frame.drop_nulls("reason").group_by("reason").agg(pl.len(), pl.col("stay_id").n_unique())
    for reason, rows, stays in refused.sort("reason").iter_rows():
        notes.append(f"No prediction in {rows:,} of {len(frame):,} rows, from {stays:,} of the stays: {reason}.")
    return notes
