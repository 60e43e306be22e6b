"""What `evaluate` reads, with labels or without: a run's account of its training, and the stays."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, Self

from icucast.api.predict import read_for
from icucast.api.prepare import is_prepared, prepare, prepare_for
from icucast.api.train import Run
from icucast.cohort.cohort import DEFAULT_HOURS, Cohort, Outcome, Variable
from icucast.cohort.schedule import for_training, with_stays
from icucast.errors import InputError
from icucast.evidence.monitoring import Reference
from icucast.evidence.shift import Summary, profile, training_profile
from icucast.ingest.examples import NOT_ENDED
from icucast.ingest.statuses import UnitError
from icucast.model import Model
from icucast.recipes.builtin.method import FOLDER
from icucast.report.run_page import METRICS
from icucast.sources.options import ReadOptions
from icucast.validation.fingerprints import Fingerprints

BUILTIN_PROFILE = "profile.json"  # beside the built-in model's weights
BUILTIN_HOURS = 24.0  # at which it is watched without labels; every one of its outcomes has this hour
_ABOUT_LABELS = ("labels", "tasks", "positive", "classes", "numeric")
_ANY_SIZE = (0, 0, 1, inf, inf)  # the quantiles of a variable for which no value is too small or too large


class Training(NamedTuple):
    """What a run tells of the data behind it. A model alone tells nothing."""

    fingerprints: Fingerprints | None = None
    profile: Summary | None = None  # of its training data, with its results there
    reference: Reference | None = None  # the stays that it was last fitted to

    @classmethod
    def of(cls, run: Any, model: Model) -> Self:
        if isinstance(run, Run):
            return cls._from_metrics(run.fingerprints, run.metrics)
        if model.is_builtin:
            shipped = json.loads((FOLDER / BUILTIN_PROFILE).read_text(encoding="utf-8"))
            return cls(reference=Reference("builtin", shipped))
        if isinstance(run, Model):
            return cls()
        fingerprints = Fingerprints.load(Path(run))
        path = Path(run) / METRICS
        if not path.exists():
            return cls(fingerprints)
        try:
            return cls._from_metrics(fingerprints, json.loads(path.read_text(encoding="utf-8")))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Copy it again, or remove it.") from error

    @classmethod
    def _from_metrics(cls, fingerprints: Fingerprints | None, metrics: Summary) -> Self:
        kind = "training" if metrics["kind"] == "training" else "recalibration"
        return cls(fingerprints, training_profile(metrics), Reference(kind, profile(metrics)))


class _Unjudged(NamedTuple):
    """A model, to read data for, that takes some of its variables at any size."""

    variables: tuple[Variable, ...]
    outcomes: tuple[Outcome, ...]
    step: float
    hours: float | None
    span: str

    @classmethod
    def of(cls, model: Model, names: Mapping[str, str]) -> Self:
        variables = tuple(
            replace(variable, quantiles=_ANY_SIZE, low=-inf, high=inf) if variable.name in names else variable
            for variable in model.variables
        )
        return cls(variables, model.outcomes, model.step, model.hours, model.span)


def read_to_evaluate(model: Model, data: Any, reading: Mapping[str, Any]) -> tuple[Cohort, dict[str, str]]:
    """Read the stays, and give what scoring says of each variable that it refuses.

    Unless labels were asked for, such a variable is then read as it came or, where even that fails, left out.
    """
    refused: dict[str, str] = {}
    dropped = ReadOptions.of(**reading).drop
    read = partial(read_for, model, data)
    while True:
        try:
            cohort = _at_prediction_times(model, data, read, {**reading, "drop": dropped or None})
        except UnitError as error:
            if _asks_for_labels(model, reading) or error.variable in dropped:
                raise
            if error.variable in refused:
                dropped += (error.variable,)
            refused.setdefault(error.variable, str(error))
            read = partial(prepare_for, _Unjudged.of(model, refused), data)
        else:
            return replace(cohort, variables=model.variables), refused


def has_labels(model: Model, cohort: Cohort, reading: Mapping[str, Any]) -> bool:
    """Whether labels came with the data or were asked for, even if none of them fits the model."""
    found = cohort.examples.labelled.any() or "labels" in cohort.audit.rows
    return bool(found) or _asks_for_labels(model, reading)


def ongoing(cohort: Cohort) -> Cohort:
    """The examples whose stay had not ended."""
    ended = cohort.stays.end[cohort.examples.stay] < cohort.examples.time
    if ended.all():
        raise InputError("Every stay ended before its prediction time. Check the stays' `end`, and --time-unit.")
    return cohort.subset(~ended).after(NOT_ENDED) if ended.any() else cohort


def _asks_for_labels(model: Model, reading: Mapping[str, Any]) -> bool:
    options = ReadOptions.of(**reading)
    outcomes = {(outcome.family or outcome.name).casefold() for outcome in model.outcomes}
    outcomes -= {variable.name.casefold() for variable in model.variables}
    return bool(options.given(*_ABOUT_LABELS)) or any(name.casefold() in outcomes for name in options.rename.values())


def _at_prediction_times(model: Model, data: Any, read: Callable[..., Cohort], reading: Mapping[str, Any]) -> Cohort:
    """An every-hour model is tested at every hour, unless --hours or the labels name the times."""
    times = model.times
    if times.first != 0 or times.only or reading.get("hours") is not None:
        return read(**reading)
    if model.is_builtin:
        return _at_one_time(model, data, read, reading)
    reading = {**reading, "until_end": True}
    cohort = read(**reading)
    if cohort.own_times:
        return cohort
    if cohort.hours != times.last:
        cohort = read(**reading | {"hours": times.last})
    return for_training(cohort)


def _at_one_time(model: Model, data: Any, read: Callable[..., Cohort], reading: Mapping[str, Any]) -> Cohort:
    """Read at the labels' own times, or else at the usual one: earlier, if a labelled outcome's hours end sooner."""
    hours = (prepare(data).hours if is_prepared(data) else None) or DEFAULT_HOURS
    cohort = read(**reading)
    if cohort.own_times:
        return cohort
    ends = [model.times_of(index).last for index, outcome in enumerate(model.outcomes) if outcome in cohort.outcomes]
    hours = min([hours, *(ends or [BUILTIN_HOURS])])
    if hours != DEFAULT_HOURS:
        return read(**{**reading, "hours": hours})
    return with_stays(cohort.subset(cohort.examples.labelled), cohort.examples.stay, hours)
