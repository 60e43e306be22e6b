"""What stands behind one stay's prediction, as frames. Nothing recorded after the prediction time is here."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from icucast.cohort.cohort import Cohort, Variable
from icucast.cohort.families import joined
from icucast.cohort.hourly import Hourly, blocks
from icucast.cohort.schedule import trajectory
from icucast.display import Displayed
from icucast.evidence.key_values import KEY_VALUES, key_values
from icucast.evidence.transfer import TransferTables, stay_transfer
from icucast.model import Model
from icucast.predictions import as_frame
from icucast.recipes.features.summaries import summaries

CONTRIBUTIONS = dict.fromkeys(("outcome", "term", "kind"), pl.String) | {"contribution": pl.Float64}
POINTS = {"variable": pl.String, "points": pl.Float64}
FORECASTS = {"variable": pl.String} | dict.fromkeys(("made_at", "start", "end", "value"), pl.Float64)
MIN_FORECAST_WEIGHT = 0.1  # of an equal share of the loss; below it a channel's forecasts are not shown
LARGEST_SHOWN = 5  # contributions in a summary, for each outcome
FAMILY = "agreement with the other classes or horizons"


@dataclass(frozen=True, repr=False)
class Explanation(Displayed):
    """One stay's prediction, and what stands behind it.

    Attributes
    ----------
    predictions : polars.DataFrame
        A row for each outcome, as `predict` gives it, with the variances. One without a prediction has a
        `reason`, and no contributions.
    contributions : polars.DataFrame
        `outcome`, `term`, `kind` and `contribution`. An outcome's contributions add up to its logit, or its value.
    measurements : polars.DataFrame
        `time`, `variable`, `value`, `text` and `unit`, up to the prediction time. A static fact has no time.
    key_values : polars.DataFrame
        `outcome`, `variable`, `which`, `time` and `value`: the "highest", "lowest" or "last" measurement, for those
        of the largest contributions that one stands for.
    forecasts : polars.DataFrame
        `variable`, `made_at`, `start`, `end` and `value`: the variable's forecast level over (start, end].
    severity : polars.DataFrame
        `variable` and `points`: what the severity scores would lose without that variable.
    trajectory : polars.DataFrame or None
        The predictions at each hour so far, from a model that was trained at several times.
    transfer : TransferTables or None
        The stay's transfer graph, from TP-AMTL.
    summary : str
        Each prediction with its largest contributions, as text.
    """

    predictions: pl.DataFrame
    contributions: pl.DataFrame
    measurements: pl.DataFrame
    key_values: pl.DataFrame
    forecasts: pl.DataFrame
    severity: pl.DataFrame
    trajectory: pl.DataFrame | None
    transfer: TransferTables | None

    @property
    def summary(self) -> str:
        lines = [f"stay {self.predictions['stay_id'][0]} at hour {self.predictions['time'][0]:g}"]
        for outcome, prediction, reason in self.predictions.select("outcome", "prediction", "reason").iter_rows():
            if reason:
                lines.append(f"{outcome}: no prediction, as {reason}.")
                continue
            own = self.contributions.filter(pl.col("kind") != "baseline", outcome=outcome)
            largest = own.sort(pl.col("contribution").abs(), descending=True).head(LARGEST_SHOWN)
            lines.append(f"{outcome}: {prediction:.3g}. The largest contributions to its logit or value:")
            lines += [f"  {part:+.3f}  {term}" for term, part in largest.select("term", "contribution").iter_rows()]
        return "\n".join(lines)


def explanation(model: Model, cohort: Cohort) -> Explanation:
    """Explain the cohort's one example."""
    predictions = as_frame(model, cohort, *model.predict(cohort))
    so_far = None
    if model.hours is None:
        earlier = trajectory(cohort, model.times)
        earlier = earlier.subset(earlier.examples.time < cohort.examples.time[0] - 1e-9)
        so_far = pl.concat([as_frame(model, earlier, *model.predict(earlier)), predictions])
    measurements = _measurements(cohort)
    scored = predictions.drop_nulls("prediction")["outcome"].to_list()
    if not scored:
        return Explanation(
            predictions=predictions,
            contributions=pl.DataFrame(schema=CONTRIBUTIONS),
            measurements=measurements,
            key_values=pl.DataFrame(schema=KEY_VALUES),
            forecasts=pl.DataFrame(schema=FORECASTS),
            severity=pl.DataFrame(schema=POINTS),
            trajectory=so_far,
            transfer=None,
        )
    [hourly] = blocks(cohort)
    [stay] = cohort.stays.id[cohort.examples.stay]
    contributions = _contributions(model, hourly).filter(pl.col("outcome").is_in(scored))
    return Explanation(
        predictions=predictions,
        contributions=contributions,
        measurements=measurements,
        key_values=key_values(model, hourly, contributions, measurements),
        forecasts=_forecasts(model, cohort, hourly),
        severity=_severity(model, hourly),
        trajectory=so_far,
        transfer=stay_transfer(model, cohort, stay) if model.method.abilities.transfer_graph else None,
    )


def _in_column_order(variables: tuple[Variable, ...]) -> list[Variable]:
    """The variable of each channel, then of each fact."""
    return [one for one in sorted(variables, key=lambda one: one.static) for _ in one.channels]


def _contributions(model: Model, hourly: Hourly) -> pl.DataFrame:
    found = model.require_predictor().contributions(hourly, model.pretrained)
    rows = []
    names = [variable.name for variable in _in_column_order(model.variables)]
    lines = [calibration.at(len(hourly.values) * model.step) for calibration in model.calibrations]
    scores = found.baseline + found.columns.sum(axis=1) + sum(found.remainders.values())
    passed = np.array([line.last_value.part(line.last_value.values(hourly))[0] for line in lines])
    separate = np.array([line.linear(score) for line, score in zip(lines, scores, strict=True)]) + passed
    [together] = joined(model.outcomes, separate[None])
    for index, (outcome, line) in enumerate(zip(model.outcomes, lines, strict=True)):
        parts = [(name, "variable", line.slope * part) for name, part in zip(names, found.columns[index], strict=True)]
        if line.last_value.column is not None:
            parts.append((names[line.last_value.column], "variable", passed[index]))
        parts += [(name, "remainder", line.slope * own[index]) for name, own in found.remainders.items()]
        if outcome.family:
            parts.append((FAMILY, "remainder", together[index] - separate[index]))
        # The change on the fitting scale is shared out in the outcome's own unit, in the same proportions.
        ends = np.array([line.linear(found.baseline[index]), together[index]])
        baseline, total = line.scale.inverse(ends)
        stretch = (total - baseline) / (ends[1] - ends[0]) if np.ptp(ends) > 1e-9 else line.scale.gradient(ends[0])
        rows.append((outcome.name, found.reference, "baseline", baseline))
        rows += [(outcome.name, term, kind, stretch * part) for term, kind, part in parts]
    merged = pl.DataFrame(rows, CONTRIBUTIONS, orient="row").group_by("outcome", "term", "kind", maintain_order=True)
    return merged.sum()


def _severity(model: Model, hourly: Hourly) -> pl.DataFrame:
    scores = model.pretrained.features.severity
    rows = []
    names = np.array([variable.name for variable in _in_column_order(model.variables)], object)

    def points_without(name: str | None) -> float:
        shown = np.split(np.where(names == name, np.nan, 1).astype(np.float32), [hourly.values.shape[-1]])
        rest = hourly._replace(values=hourly.values * shown[0], facts=hourly.facts * shown[1])
        return float(scores(summaries(rest, model.step), rest, model.step).sum()) if scores else 0.0

    if whole := points_without(None):
        recorded = ~np.isnan(np.append(np.fmax.reduce(hourly.values[:, 0]), hourly.facts))
        rows = [(name, whole - points_without(name)) for name in dict.fromkeys(names[recorded])]
    found = pl.DataFrame(rows, POINTS, orient="row")
    return found.filter(pl.col("points") > 0).sort("points", descending=True, maintain_order=True)


def _measurements(cohort: Cohort) -> pl.DataFrame:
    events = cohort.events
    [stay] = cohort.examples.stay
    rows = []
    for event in range(*events.offsets[stay : stay + 2]):
        time = events.time[event]
        variable = cohort.variables[events.variable[event]]
        value = float(str(events.value[event]))  # 36.6, and not the 36.599998 that single precision holds
        if time <= cohort.examples.time[0]:
            cells = (None, variable.levels[int(value)]) if variable.levels else (value, None)
            rows.append((None if variable.static else time, variable.name, *cells, variable.unit))
    schema = {"time": pl.Float64, "variable": pl.String, "value": pl.Float64, "text": pl.String, "unit": pl.String}
    return pl.DataFrame(rows, schema, orient="row")


def _forecasts(model: Model, cohort: Cohort, hourly: Hourly) -> pl.DataFrame:
    predictor = model.require_predictor()
    scaling = model.pretrained.scaling
    forecasters = predictor.forecasters(model.pretrained)
    weights = predictor.forecast_weights(model.pretrained)
    trained = weights > MIN_FORECAST_WEIGHT * weights.mean()
    frames = [pl.DataFrame(schema=FORECASTS)]
    if not forecasters:
        return frames[0]
    from icucast.recipes.features.encoded import HORIZONS, forecasts, states  # only an encoder needs JAX

    if not (made := forecasts(forecasters, states(forecasters, scaling, hourly)[:, 0])).size:
        return frames[0]
    levels = made.reshape(len(made), 2, len(HORIZONS), -1)[:, 0]
    hour = (np.arange(len(made)) + 1).repeat(len(HORIZONS))
    first, last = np.tile(HORIZONS, (len(made), 1)).T
    times = {
        "made_at": np.minimum(hour * model.step, cohort.examples.time[0]),
        "start": (hour + first - 1) * model.step,
        "end": (hour + last) * model.step,
    }
    for channel, variable in enumerate(_in_column_order(model.variables)[: scaling.channels]):
        if trained[channel] and not variable.levels:
            value = scaling.values.inverse(levels[..., channel].ravel(), channel)
            frames.append(pl.DataFrame({"variable": variable.name, **times, "value": value}, FORECASTS))
    return pl.concat(frames)
