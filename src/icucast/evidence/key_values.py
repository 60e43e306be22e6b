"""Which of a variable's values lay behind its contribution. It is found by asking the model, so any method will do."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from icucast.cohort.hourly import Hourly
from icucast.model import Model

KEY_VALUES = dict.fromkeys(("outcome", "variable", "which"), pl.String) | dict.fromkeys(("time", "value"), pl.Float64)
LEADING = 10  # variables of each outcome that are looked into
MIN_SHARE = 0.25  # of a contribution, that making some values usual must undo for them to be named
LAST_SHARE = 0.5  # of what the high or low values undo, that the last alone must undo to be named in their place
CHANGES = ("highest", "lowest", "last")


def key_values(model: Model, hourly: Hourly, contributions: pl.DataFrame, measurements: pl.DataFrame) -> pl.DataFrame:
    """For the leading timed variables, the measurement that stands for their contribution, if one does.

    The stay is scored again with the variable's high values, its low values or its last value made usual.
    """
    numbers = measurements.drop_nulls(["time", "value"])
    leading = (
        contributions.filter(kind="variable")
        .sort(pl.col("contribution").abs(), descending=True, maintain_order=True)
        .group_by("outcome", maintain_order=True)
        .head(LEADING)
        .filter(pl.col("term").is_in(numbers["variable"].implode()), pl.col("contribution") != 0)
    )
    names = leading["term"].unique(maintain_order=True).to_list()
    if not names:
        return pl.DataFrame(schema=KEY_VALUES)
    effects = _effects(model, hourly, names)
    outcomes = [outcome.name for outcome in model.outcomes]
    rows = []
    for outcome, name, contribution in leading.select("outcome", "term", "contribution").iter_rows():
        high, low, last = effects[names.index(name), :, outcomes.index(outcome)] / contribution
        if max(high, low, last) < MIN_SHARE:
            continue
        own = numbers.filter(variable=name).reverse()  # of equal values, the latest is named
        which = "last" if last >= LAST_SHARE * max(high, low) else "highest" if high > low else "lowest"
        if which != "last":
            own = own.sort("value", descending=which == "highest", maintain_order=True)
        rows.append((outcome, name, which, *own.select("time", "value").row(0)))
    return pl.DataFrame(rows, KEY_VALUES, orient="row")


def _effects(model: Model, hourly: Hourly, names: Sequence[str]) -> np.ndarray:
    """[variable, change, outcome]: what each of `CHANGES` takes from the logit or value."""
    channels = [channel for variable in model.variables if not variable.static for channel in variable.channels]
    count = 1 + len(CHANGES) * len(names)  # the first is the stay as it was
    values = hourly.values.repeat(count, axis=1)
    for place, name in enumerate(names):
        channel = channels.index(name)
        usual = model.pretrained.scaling.values.inverse(np.zeros(1), channel)
        first = 1 + len(CHANGES) * place
        without_high, without_low, without_last = values[:, first : first + len(CHANGES), channel].T
        without_high[:] = np.minimum(without_high, usual)
        without_low[:] = np.maximum(without_low, usual)
        without_last[np.flatnonzero(~np.isnan(without_last))[-1:]] = usual
    each = np.arange(count)
    facts, length, last = (part.repeat(count, axis=0) for part in (hourly.facts, hourly.length, hourly.last))
    predicted = model.score_block(Hourly(values, facts, length, each, each, last)).prediction
    scores = np.column_stack([one.kind.score(own) for one, own in zip(model.outcomes, predicted.T, strict=True)])
    return (scores[0] - scores[1:]).reshape(len(names), len(CHANGES), -1)
