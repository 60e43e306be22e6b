"""`evaluate` without labels: how the stays that a model meets differ from those that it was fitted to."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from icucast.api import builtin
from icucast.api.evaluation_data import BUILTIN_HOURS, Training, ongoing
from icucast.api.prepare import prepare_for
from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import NO_START, Cohort
from icucast.cohort.repeats import without_events
from icucast.cohort.silence import observed
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.evidence.monitoring import MIN_PERIOD, Reference, Watched, of_monitoring
from icucast.evidence.shift import Summary, profile
from icucast.evidence.small_cells import MIN_PATIENTS_FOR_VALUES
from icucast.ingest.derived import with_parts
from icucast.model import Model
from icucast.validation.duplicates import with_duplicates_tied
from icucast.validation.grouping import has_shifted_dates


def monitor(
    model: Model, training: Training, cohort: Cohort, refused: Mapping[str, str], reading: Mapping[str, Any]
) -> dict[str, Any]:
    """The evidence about a cohort without labels. `refused` is as `read_to_evaluate` gives it."""
    present = _dated(ongoing(_at_model_times(model, with_duplicates_tied(cohort.with_outcomes([])))))
    cohort = observed(present)
    if cohort.patient_count < MIN_PATIENTS_FOR_VALUES:
        raise InputError(
            f"The data has no labels, and only {cohort.patient_count:,} patients at the prediction time. A page of "
            f"shifts needs {MIN_PATIENTS_FOR_VALUES}, so that it shows no single one. Give more stays, or --labels."
        )
    predictions, reasons = model.predict(_without(cohort, refused))
    builtin.refuse_unsuited(model, cohort, reasons)
    watched = Watched(cohort, predictions.prediction, np.unique(present.examples.stay), _months(present))

    at_one_time = model.is_builtin or reading.get("hours") is not None
    times = str(PredictionTimes.of(cohort.examples.time, cohort.step) if at_one_time else model.times)
    obstacle = _obstacle(training.reference, model, times)
    evidence = of_monitoring(model, watched, None if obstacle else training.reference, refused)
    evidence["design"]["times"] = times
    return evidence | {
        "obstacle": obstacle,
        "shifted_dates": has_shifted_dates(cohort),
        "training_stays": _training_stays(training, cohort),
    }


def builtin_profile(model: Model, training: Cohort) -> Summary:
    """The profile of the built-in model's training stays, which ships beside it as its reference."""
    cohort = prepare_for(model, training.with_outcomes([]), hours=BUILTIN_HOURS)
    return profile(monitor(model, Training(), cohort, {}, {}))


def _at_model_times(model: Model, cohort: Cohort) -> Cohort:
    covered = model.times.cover(cohort.examples.time)
    if not covered.any():
        model.times.require(cohort.examples.time)
    return cohort if covered.all() else cohort.subset(covered).after("reached the model's hours")


def _months(cohort: Cohort) -> np.ndarray:
    """[stay]: the month in which it began, or NaT, which is what `NO_START` stands for as a date."""
    start = np.full_like(cohort.stays.start, NO_START) if has_shifted_dates(cohort) else cohort.stays.start
    return start.astype("datetime64[us]").astype("datetime64[M]")


def _dated(cohort: Cohort) -> Cohort:
    """Leave out a few stays that lack the others' dates, as the whole less its months would show them."""
    undated = cohort.stays.start[cohort.examples.stay] == NO_START
    if undated.all() or not undated.any() or cohort.subset(undated).patient_count >= MIN_PERIOD:
        return cohort
    return cohort.subset(~undated).after("with a date")


def _without(cohort: Cohort, refused: Collection[str]) -> Cohort:
    """The cohort without the events of these variables, nor of any sum that they are a part of."""
    if not refused:
        return cohort
    catalogue = load_catalogue(carried=cohort.variables)
    names = {*refused, *(one.concept for one in cohort.variables if one.name in refused and one.concept)}
    dropped = np.array([bool(names.intersection(with_parts((one.name,), catalogue))) for one in cohort.variables])
    return replace(cohort, events=without_events(cohort.events, dropped[cohort.events.variable]))


def _obstacle(reference: Reference | None, model: Model, times: str) -> str | None:
    """Why the stays cannot be compared with the run's own, if so. Other hours alone would move every figure."""
    if reference is None:
        return "the model came without its run's metrics.json, which describes them"
    design = reference.profile["design"]
    if design["times"] != times:
        return f"those are described at {design['times']}, and these at {times}"
    if not design["repeated"] and not model.is_builtin and model.hours is None:
        return "each of those was read up to a time of its own, and these are read at every hour"
    return None


def _training_stays(training: Training, cohort: Cohort) -> int | None:
    """How many of the stays the run was fitted to, if that can be told."""
    if training.fingerprints is None:
        return None
    until = training.fingerprints.recognise(cohort).until
    return int((~np.isnan(until[np.unique(cohort.examples.stay)])).sum())
