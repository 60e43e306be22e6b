"""Another run's encoders and forecast weights, in place of a pretraining (AutoSelect's Table 4)."""

from dataclasses import replace

import numpy as np

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Cohort, Variable
from icucast.cohort.scaling import Scale, Scaling
from icucast.errors import InputError, listing
from icucast.model import Model
from icucast.networks.forecaster import Forecaster
from icucast.networks.rewiring import NEW, rewired
from icucast.recipes.features.columns import Extent
from icucast.recipes.pretraining import Pretrained

Column = tuple[Variable, str]  # with one of its levels, or ""


def forecasters_of(model: Model) -> tuple[Forecaster, ...]:
    """The model's forecasters as pretraining left them: after any selection, and before fine-tuning."""
    return model.predictor.forecasters(model.pretrained) if model.predictor else model.pretrained.forecasters


def forecast_weights_of(model: Model, cohort: Cohort) -> np.ndarray:
    """[channel] halfway between the model's weights and equal ones: what one outcome ignored, the next may need."""
    channels = _shared_channels(model, cohort)
    learned = model.pretrained.weights if model.forecast_weights is None else model.forecast_weights.mean(axis=0)
    if learned is None:
        return np.full(len(channels), 1 / len(channels))
    weights = np.where(channels == NEW, learned.mean(), learned[channels]) + learned.mean()
    return weights / weights.sum()


def carried_over(model: Model, cohort: Cohort, columns: Extent = "basic") -> Pretrained:
    """The model's encoders and weights, for the cohort's variables. The cohort's labels are not read."""
    forecasters = forecasters_of(model)
    cohort = cohort.with_outcomes([])
    if cohort.step != model.step:
        raise InputError(
            f"The earlier run has steps of {model.step:g} h, and this data of {cohort.step:g} h. "
            f"Give --step {model.step:g}h."
        )
    old_channels, old_facts = _columns(model.variables)
    new_channels, new_facts = _columns(cohort.variables)
    channels = _shared_channels(model, cohort)
    facts = _places(new_facts, old_facts)
    earlier = model.pretrained.scaling
    own = Scaling.fit(cohort, model.method.pretraining.scaling)
    scaling = replace(
        own,
        values=_merged(own.values, new_channels, earlier.values, old_channels, channels),
        facts=_merged(own.facts, new_facts, earlier.facts, old_facts, facts),
    )
    forecasters = tuple(rewired(forecaster, channels, facts) for forecaster in forecasters)
    pretrained = Pretrained.of(cohort, scaling, forecasters, columns=columns)
    return replace(pretrained, weights=forecast_weights_of(model, cohort))


def _shared_channels(model: Model, cohort: Cohort) -> np.ndarray:
    """The place of each of the cohort's channels among the model's."""
    channels = _places(_columns(cohort.variables)[0], _columns(model.variables)[0])
    if (channels == NEW).all():
        raise InputError(
            "This data has none of the earlier run's timed variables "
            f"({listing(variable.name for variable in model.variables if not variable.static)}). "
            "Use its names, or train without --from."
        )
    return channels


def _columns(variables: tuple[Variable, ...]) -> tuple[list[Column], list[Column]]:
    """The channels, and the facts."""
    columns = [(variable, level) for variable in variables for level in variable.levels or ("",)]
    return [one for one in columns if not one[0].static], [one for one in columns if one[0].static]


def _places(new: list[Column], old: list[Column]) -> np.ndarray:
    """Each new column's place among the old, by its exact name or else by any spelling of it."""
    identity = load_catalogue().identity
    exact = {(variable.name, level): place for place, (variable, level) in enumerate(old)}
    places = np.array([exact.get((variable.name, level), NEW) for variable, level in new], int)
    free = {(identity(name), level.casefold()): at for (name, level), at in exact.items() if at not in places}
    for index in np.flatnonzero(places == NEW):
        variable, level = new[index]
        places[index] = free.pop((identity(variable.name), level.casefold()), NEW)
    return places


def _merged(own: Scale, new: list[Column], earlier: Scale, old: list[Column], places: np.ndarray) -> Scale:
    """The earlier scale, in this cohort's units, so that a value means to the encoder what it meant before.

    Where the units cannot be related, or the typical value shows that they differ, the cohort's own scale
    stays. It needs no unit.
    """
    catalogue = load_catalogue()
    knots = own.knots.copy()
    scores = own.scores.copy()
    for column in np.flatnonzero(places != NEW):
        now = new[column][0]
        before = old[places[column]][0]
        old_unit = before.unit or now.unit or ""
        new_unit = now.unit or old_unit
        conversion = catalogue.conversion(now.concept or before.concept, old_unit, new_unit)
        if conversion is None or now.summary != before.summary:
            continue
        factor, offset = conversion
        converted = earlier.knots[places[column]] * factor + offset
        typical = np.interp(0, own.scores[column], own.knots[column])
        if converted[0] <= typical <= converted[-1]:
            knots[column] = converted
            scores[column] = earlier.scores[places[column]]
    return replace(own, knots=knots, scores=scores)
