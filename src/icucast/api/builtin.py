"""Scoring with the built-in model, whose many outcomes each have hours of their own."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from icucast.cohort.cohort import Cohort, Examples
from icucast.errors import InputError
from icucast.model import UNMEASURED, Model
from icucast.recipes.builtin.method import CHILD, NAME, TOO_FEW_INPUTS, BuiltinPredictor


def narrowed(model: Model, names: Collection[str]) -> Model:
    """The built-in model with only these outcomes, and only their hours."""
    assert isinstance(model.predictor, BuiltinPredictor)
    kept = [index for index, outcome in enumerate(model.outcomes) if outcome.name in names]
    outcomes = tuple(model.outcomes[index] for index in kept)
    times = tuple(map(model.times_of, kept))
    return replace(
        model,
        outcomes=outcomes,
        times=max(times, key=lambda own: own.last),
        predictor=replace(model.predictor, outcomes=tuple(outcome.name for outcome in outcomes)),
        calibrations=tuple(model.calibrations[index] for index in kept),
        outcome_times=times,
    )


def by_last_hours(model: Model, cohort: Cohort) -> Cohort:
    """Each example at its own time or, for every outcome whose hours end before that, at that outcome's last."""
    examples = cohort.examples
    ends = np.unique([times.last for times in model.outcome_times])
    time = np.minimum(examples.time[:, None], ends)
    distinct = np.diff(time, axis=1, prepend=-1) > 0
    moved = Examples.unlabelled(examples.stay[distinct.nonzero()[0]], time[distinct], len(cohort.outcomes))
    return replace(cohort, examples=moved)


def within_hours(model: Model, frame: pl.DataFrame, latest: bool, asked: bool) -> tuple[pl.DataFrame, list[str]]:
    """The predictions without the rows that only say that an outcome's hours are over, and a note on those.

    A stay that has no other row for an outcome keeps these. An outcome for which no stay has is left out, unless it
    was `asked` for. With `latest`, each stay and outcome keeps one row.
    """
    ends = {outcome.name: model.times_of(index).last for index, outcome in enumerate(model.outcomes)}
    time = pl.col("time")
    within = time <= pl.col("outcome").replace_strict(ends, return_dtype=pl.Float64) + 1e-6
    kept = frame.filter(within | ~within.any().over("stay_id", "outcome"))
    if latest:
        return kept.filter(time == time.max().over("stay_id", "outcome")), []
    if not asked and frame.select(within.any()).item():
        kept = kept.filter(within.any().over("outcome"))
    cut = frame.join(kept, on=["stay_id", "time", "outcome"], how="anti")["outcome"].unique().to_list()
    by_end = dict[float, list[str]]()
    for name in filter(cut.__contains__, ends):
        by_end.setdefault(ends[name], []).append(name)
    return kept, [
        f"No rows after hour {end:g}, their last, for {', '.join(names)}." for end, names in sorted(by_end.items())
    ]


def refuse_unsuited(model: Model, cohort: Cohort, reasons: np.ndarray) -> None:
    """Refuse data in which the built-in model can speak for no stay, given the reasons of `Model.predict`."""
    if model.name != NAME or (reasons == "").any():
        return
    if (reasons == CHILD).any():
        raise InputError(f"No stay can be scored: {CHILD}. Check the ages, or train a model on your own labels.")
    if ((reasons == TOO_FEW_INPUTS) | (reasons == UNMEASURED)).any():
        found = [cohort.variables[place].name for place in np.unique(cohort.events.variable)]
        if len(found) > 1 and not (reasons == TOO_FEW_INPUTS).any():
            raise InputError(
                f"No stay can be scored, as {UNMEASURED}. Check that `time` counts from the admission to the ICU, or "
                "give each stay's start with --stays."
            )
        raise InputError(
            f"No stay can be scored: {TOO_FEW_INPUTS}. It found {', '.join(found) or 'none'}. If the data has more "
            "under other names, say which is which with --rename NAME=VARIABLE."
        )
