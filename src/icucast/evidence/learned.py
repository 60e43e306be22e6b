"""What training left in the model: the forecasts it selected, its curves, and transfer between outcomes."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import sampled
from icucast.errors import InputError
from icucast.model import Model
from icucast.recipes.attribution import TransferGraph
from icucast.training.curve import TrainingCurve

MAX_VARIABLES = 12
LEADING = 5  # at most this many of the heaviest variables count as leading
LINKS_AVERAGED = 100 * (4 * 48) ** 2  # over all the stays of a mean transfer graph
MAX_CURVES = 12
MAX_POINTS = 80
RECORDS = ("loss", "validation", "outcome loss", "auroc")


def selection(model: Model, by_fold: Sequence[Model], outcome: int) -> dict[str, Any] | None:
    """The heaviest variables, with their range over the folds and how many folds had each in the lead."""
    if model.forecast_weights is None:
        return None
    names, members = _timed(model)
    final = model.forecast_weights[outcome] @ members
    folds = [one.forecast_weights[outcome] @ members for one in by_fold if one.forecast_weights is not None]
    leading = min(LEADING, ceil(len(names) / 3))
    rows = []
    for place in np.argsort(-final, kind="stable")[:MAX_VARIABLES]:
        row = {"variable": names[place], "weight": final[place]}
        if folds:
            folds_leading = sum(int((weights >= weights[place]).sum() <= leading) for weights in folds)
            own = [weights[place] for weights in folds]
            row |= {"least": min(own), "most": max(own), "folds_leading": folds_leading}
        rows.append(row)
    return {"variables": len(names), "leading": leading, "heaviest": rows}


def training_curves(model: Model) -> list[dict[str, Any]]:
    return [_curve(model, curve) for curve in model.curves[:MAX_CURVES]]


def transfer(model: Model, cohort: Cohort) -> dict[str, Any] | None:
    """[source, target] `weights` between outcomes, if any. Those of `stack` are `borrowed` scores."""
    count = len(model.outcomes)
    fixed = model.predictor.transfer() if model.predictor else None
    if fixed is not None and fixed.any():
        return {"borrowed": True, "weights": fixed}
    if count < 2 or not model.method.abilities.transfer_graph:
        return None
    return {
        "borrowed": False,
        "weights": mean_transfer_weights(model, cohort),
    }


def mean_transfer_weights(model: Model, cohort: Cohort) -> np.ndarray:
    """The mean weight by [source, target] outcome, over a fixed sample of the stays."""
    cohort = cohort.latest()
    links = (len(model.outcomes) * cohort.examples.time.mean() / model.step) ** 2
    chosen = sampled(cohort, int(np.clip(LINKS_AVERAGED / max(links, 1), 10, 100)), "transfer")
    return np.mean([graph.between_outcomes for graph in transfer_graphs(model, chosen)], axis=0)


def transfer_graphs(model: Model, cohort: Cohort) -> Iterator[TransferGraph]:
    if model.predictor is None or not model.method.abilities.transfer_graph:
        raise InputError(f"This {model.name} run has no transfer graph. Train with --method tp-amtl.")
    return model.predictor.transfer_graphs(cohort, model.pretrained)


def _curve(model: Model, curve: TrainingCurve) -> dict[str, Any]:
    kept = np.unique(np.linspace(0, len(curve.steps) - 1, MAX_POINTS).round().astype(int))
    records = {name: curve.records[name][kept].astype(float).round(5) for name in RECORDS if name in curve.records}
    found = {"stage": curve.stage, "steps": curve.steps[kept], "kept": curve.steps[curve.chosen], **records}
    if "weights" in curve.records:
        names, members = _timed(model)
        weights = (curve.records["weights"][kept] @ members).round(5).T
        found["weights"] = {names[place]: weights[place] for place in np.argsort(-weights[:, -1])[:LEADING]}
    return found


def _timed(model: Model) -> tuple[list[str], np.ndarray]:
    """The timed variables, and a [channel, variable] matrix of each one's channels. A rare level must not be named."""
    timed = [variable for variable in model.variables if not variable.static]
    widths = [len(variable.channels) for variable in timed]
    return [variable.name for variable in timed], np.eye(len(timed)).repeat(widths, axis=0)
