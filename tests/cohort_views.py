"""A cohort as plain values, for tests to compare with what they expect."""

import numpy as np


def recorded(cohort, stay, name):
    """The (hour, value) pairs of one variable in one stay; the hour of a static fact is None."""
    events, row = cohort.events, cohort.stays.id.tolist().index(str(stay))
    pairs = []
    for event in range(events.offsets[row], events.offsets[row + 1]):
        variable, hour, value = (
            cohort.variables[events.variable[event]],
            events.time[event],
            events.value[event],
        )
        if variable.name == name:
            shown = variable.levels[int(value)] if variable.levels else round(float(value), 3)
            pairs.append((round(float(hour), 3) if np.isfinite(hour) else None, shown))
    return pairs


def labels_of(cohort, outcome):
    """Each example's label by its stay's id; None where it is unknown."""
    column = [known.name for known in cohort.outcomes].index(outcome)
    labels = [None if np.isnan(label) else float(label) for label in cohort.examples.labels[:, column]]
    return dict(zip(cohort.stays.id[cohort.examples.stay], labels, strict=True))


def variable_names(cohort):
    return {variable.name for variable in cohort.variables}
