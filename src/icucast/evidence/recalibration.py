"""Fitting a model's calibration again on another cohort. Ranks stay as they are."""

from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.evidence.kinds import evidence_for
from icucast.model import Model
from icucast.recipes.method import Predictions
from icucast.stats.calibration import Calibration
from icucast.stats.scored import Scored

FOLDS = 5
MIN_EVENTS = 10  # patients; for a binary outcome, of each class


def recalibrated(model: Model, cohort: Cohort, predictions: Predictions) -> tuple[Model, dict[str, Any]]:
    """Return a recalibrated copy of the model, and each outcome's cross-validated figures after recalibration.

    Outcomes that the cohort lacks keep their calibration. The copy gives risks only at the cohort's times.
    """
    lines = dict(zip((outcome.name for outcome in model.outcomes), model.calibrations, strict=True))
    fold = splits.folds(cohort, FOLDS, "recalibration")
    times = {outcome.name: model.times_of(index) for index, outcome in enumerate(model.outcomes)}
    figures = {}
    for index, outcome in enumerate(cohort.outcomes):
        scored = Scored.of_outcome(cohort, index, predictions.prediction, fold)
        if scored.support < MIN_EVENTS:
            each = " of each class" if len(outcome.kind.classes) > 1 else ""
            raise InputError(
                f"Recalibrating {outcome.name} needs at least {MIN_EVENTS} patients{each}, "
                f"and has {scored.support}. Label more, choose another --outcome, or leave out --recalibrate."
            )
        evidence = evidence_for(outcome.kind)
        score = outcome.kind.score(scored.prediction)
        held_out = np.empty(len(score))
        for number in np.unique(scored.fold):
            tested = scored.fold == number
            line = evidence.recalibration(scored.where(~tested))
            held_out[tested] = outcome.kind.prediction(line.linear(score[tested]))
        after = evidence.figures(replace(scored, prediction=held_out))
        figures[outcome.name] = {name: after[name] for name in after if name not in evidence.rank_metrics}
        lines[outcome.name] = _composed(lines[outcome.name], evidence.recalibration(scored))
        times[outcome.name] = PredictionTimes.of(cohort.examples.time[scored.example], cohort.step)
    copy = replace(
        model,
        calibrations=tuple(lines.values()),
        times=PredictionTimes.of(cohort.examples.time, cohort.step),
        outcome_times=tuple(times.values()),
    )
    return copy, figures


def _composed(first: Calibration, second: Calibration) -> Calibration:
    """The one line that does what `first` and then `second` do."""
    return replace(
        second,
        slope=float(second.slope * first.slope),
        intercept=float(second.slope * first.intercept + second.intercept),
        drift=(second.slope * first.drift[0], second.slope * first.drift[1]),
        middle=first.middle,
    )
