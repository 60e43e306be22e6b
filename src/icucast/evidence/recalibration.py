"""Fitting a model's calibration again on another cohort. Ranks stay as they are, except within a family."""

from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.families import joined
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.evidence.kinds import evidence_for
from icucast.model import Model
from icucast.stats.calibration import Calibration
from icucast.stats.numeric import LabelScale
from icucast.stats.scored import Scored

FOLDS = 5
MIN_EVENTS = 10  # patients; for a binary outcome, of each class


def recalibrated(model: Model, cohort: Cohort) -> tuple[Model, dict[str, Any]]:
    """Return a recalibrated copy of the model, and each outcome's cross-validated figures after recalibration.

    Outcomes that the cohort lacks keep their calibration. The copy gives risks only at the cohort's times.
    """
    names = [outcome.name for outcome in model.outcomes]
    places = [names.index(outcome.name) for outcome in cohort.outcomes]
    fold = splits.folds(cohort, FOLDS, "recalibration")
    lines = list(model.calibrations)
    times = [model.times_of(place) for place in range(len(names))]
    scores = _calibrated_scores(model, cohort)
    held_out = scores.copy()
    for index, place in enumerate(places):
        lines[place], held_out[:, place] = _refitted(lines[place], cohort, index, scores[:, place], fold)
        known = ~np.isnan(cohort.examples.labels[:, index])
        times[place] = PredictionTimes.of(cohort.examples.time[known], cohort.step)

    held_out = joined(model.outcomes, held_out)
    predicted = [line.scale.inverse(line.kind.prediction(own)) for line, own in zip(lines, held_out.T, strict=True)]
    figures = {}
    for index, outcome in enumerate(cohort.outcomes):
        evidence = evidence_for(outcome.kind)
        after = evidence.figures(Scored.of_outcome(cohort, index, np.column_stack(predicted)[:, places], fold))
        figures[outcome.name] = {
            name: after[name] for name in after if outcome.family or name not in evidence.rank_metrics
        }
    copy = replace(
        model,
        calibrations=tuple(lines),
        times=PredictionTimes.of(cohort.examples.time, cohort.step),
        outcome_times=tuple(times),
    )
    return copy, figures


def _calibrated_scores(model: Model, cohort: Cohort) -> np.ndarray:
    """[example, outcome of the model]: logits before their family's joint step, and values on their fitting scale."""
    outcomes = tuple(replace(outcome, family="") for outcome in model.outcomes)
    lines = tuple(replace(line, scale=LabelScale()) for line in model.calibrations)
    predicted = replace(model, outcomes=outcomes, calibrations=lines).score(cohort).prediction
    return np.column_stack([line.kind.score(own) for line, own in zip(lines, predicted.T, strict=True)])


def _refitted(
    line: Calibration, cohort: Cohort, index: int, score: np.ndarray, fold: np.ndarray
) -> tuple[Calibration, np.ndarray]:
    """One outcome's new calibration, and each example's new score from a fit without its fold."""
    outcome = cohort.outcomes[index]
    scored = Scored.of_outcome(cohort.with_outcomes([index]), 0, outcome.kind.prediction(score)[:, None], fold)
    if scored.support < MIN_EVENTS:
        each = " of each class" if len(outcome.kind.classes) > 1 else ""
        raise InputError(
            f"Recalibrating {outcome.name} needs at least {MIN_EVENTS} patients{each}, "
            f"and has {scored.support}. Label more, choose another --outcome, or leave out --recalibrate."
        )
    scale = line.scale.admitting(scored.labels)
    scored = replace(scored, labels=scale.forward(scored.labels))
    evidence = evidence_for(outcome.kind)
    held_out = np.empty(len(score))
    for number in np.unique(fold):
        tested = fold == number
        held_out[tested] = evidence.recalibration(scored.where(scored.fold != number)).linear(score[tested])
    correction = evidence.recalibration(scored)
    line = replace(line.rescaled(correction.intercept, correction.slope), scale=scale)
    if not outcome.binary:
        calibrated = correction.linear(score[scored.example])
        line = line.with_widths(cohort.subset(scored.example), index, calibrated, scored.weight)
    return line, held_out
