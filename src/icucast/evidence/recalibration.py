"""Fitting a model's calibration again on another cohort. Ranks stay as they are."""

from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import BINARY
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.evidence.performance import figures
from icucast.model import Model
from icucast.recipes.method import Predictions
from icucast.stats.calibration import Calibration
from icucast.stats.scored import Scored

FOLDS = 5
MIN_EVENTS = 10  # patients; for a binary outcome, of each class


def recalibrated(model: Model, cohort: Cohort, predictions: Predictions) -> tuple[Model, dict[str, Any]]:
    """A copy of the model and, for each of the cohort's outcomes, what recalibrating gives on patients who
    were held out of it. Outcomes that the cohort lacks keep their calibration. The copy gives risks
    only at the cohort's times."""
    lines = dict(zip((outcome.name for outcome in model.outcomes), model.calibrations, strict=True))
    fold, found = splits.folds(cohort, FOLDS, "recalibration"), {}
    for index, outcome in enumerate(cohort.outcomes):
        scored = Scored.of_outcome(cohort, index, predictions.prediction, fold)
        if scored.support < MIN_EVENTS:
            raise InputError(
                f"Recalibrating {outcome.name} needs {MIN_EVENTS} patients{' of each class' * outcome.binary}, "
                f"and has {scored.support}. Label more, choose another --outcome, or leave out --recalibrate."
            )
        held_out = np.empty(len(scored.labels))
        for number in np.unique(scored.fold):
            own = scored.fold == number
            held_out[own] = _line(scored.where(~own))(_score(scored)[own], np.zeros(1))[0]
        after = figures(replace(scored, prediction=held_out))
        found[outcome.name] = {name: after[name] for name in after if name not in ("auroc", "auprc")}
        line, earlier = _line(scored), lines[outcome.name]
        slope, intercept = line.slope * earlier.slope, line.slope * earlier.intercept + line.intercept
        drift = (line.slope * earlier.drift[0], line.slope * earlier.drift[1])
        lines[outcome.name] = replace(
            line, slope=float(slope), intercept=float(intercept), drift=drift, middle=earlier.middle
        )
    times = PredictionTimes.of(cohort.examples.time, cohort.step)
    return replace(model, calibrations=tuple(lines.values()), times=times), found


def _score(scored: Scored) -> np.ndarray:
    return scored.kind.score(scored.prediction)


def _line(scored: Scored) -> Calibration:
    """From the model's present logit or value to the new one."""
    sample = (
        scored.weight,
        scored.patient,
        scored.kind,
        scored.kind.class_weights(scored.labels, scored.weight),
    )
    if scored.kind == BINARY:
        return Calibration.of_sample(_score(scored), scored.labels, *sample)
    mean, spread = float(scored.labels.mean()), float(scored.labels.std()) or 1.0
    score, labels = (scored.prediction - scored.prediction.mean()) / spread, (scored.labels - mean) / spread
    line = Calibration.of_sample(score, labels, *sample).rescaled(mean, spread)
    slope = line.slope / spread
    return replace(line, slope=slope, intercept=line.intercept - slope * float(scored.prediction.mean()))
