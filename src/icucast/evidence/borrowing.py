"""What a run took from the built-in model, and how that model does with no labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.model import Model, load
from icucast.recipes.builtin.method import FOLDER, BuiltinPredictor, shipped_scorer
from icucast.recipes.builtin.outcomes import MEANINGS
from icucast.recipes.method import Predictions
from icucast.recipes.stack.start import suggested_scores

MAX_SCORES = 3
MIN_WEIGHT = 0.05  # for each standard deviation of a score; a smaller one is not named


def borrowed(model: Model, outcome: int) -> dict[str, Any] | None:
    """The built-in scores that weigh most, and the built-in outcome that this one is taken to be, if any."""
    if not (by_outcome := model.require_predictor().borrowed()):
        return None
    own = by_outcome[outcome]
    heaviest = sorted(own.weight, key=lambda name: -abs(own.weight[name]))[:MAX_SCORES]
    suggested = suggested_scores(model.outcomes[outcome].name, shipped_scorer())
    return {
        "same_as": suggested[0] if own.named > 0.5 else None,
        "scores": [
            {"score": name, "meaning": MEANINGS[name], "weight": own.weight[name]}
            for name in heaviest
            if abs(own.weight[name]) >= MIN_WEIGHT
        ],
    }


def without_labels(model: Model, cohort: Cohort, tested: np.ndarray) -> Predictions:
    """The built-in model's own risks for the `tested` examples. An outcome that it lacks at their hours has none."""
    predictions = Predictions.empty(*cohort.examples.labels.shape)
    matches = [(borrowed(model, index) or {}).get("same_as") for index in range(len(model.outcomes))]
    if not any(matches):
        return predictions
    shipped = load(FOLDER)
    names = tuple(outcome.name for outcome in shipped.outcomes)
    predictor = BuiltinPredictor(shipped_scorer().for_cohort(cohort), names)
    local = replace(shipped, pretrained=model.pretrained, predictor=predictor)
    rows = np.flatnonzero(tested & cohort.examples.labelled)
    risks = local.score(cohort.subset(rows)).prediction
    examples = cohort.examples[rows]
    for index, name in enumerate(matches):
        times = examples.time[~np.isnan(examples.labels[:, index])]
        if name in names and shipped.times_of(names.index(name)).cover(times).all():
            predictions.prediction[rows, index] = risks[:, names.index(name)]
    return predictions
