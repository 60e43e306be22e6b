"""The columns of the stays that validation reads and no model does, such as an existing score."""

import re
from typing import NamedTuple, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError, listing

MISSING_CODES = (-1, -9, -99, -999, -9999)
_ROLES = ("stay_id", "patient_id", "start", "end")  # columns that every reader takes for itself
MANY_STAYS = 100  # among which points always tie, and a true score errs
TAKEN_NAMES = ("logistic", "boosting", "builtin", "last_value", "pretraining", "borrowing")  # by other comparisons


def column_of(cohort: Cohort, name: str, option: str, hint: str = "") -> np.ndarray:
    """[example]: the cells of the stays' column or static fact that `option` names, as numbers or as text."""
    columns = cohort.stays.columns
    if any(_plain(outcome.family or outcome.name) == _plain(name) for outcome in cohort.outcomes):
        raise InputError(f"{option} {name} is an outcome here. Name another column, or give the labels again.")
    alike = [name] if name in columns else [other for other in columns if _plain(other) == _plain(name)]
    facts = [place for place, one in enumerate(cohort.variables) if one.static and _plain(one.name) == _plain(name)]
    if facts and not alike:
        return _fact(cohort, facts[0])[cohort.examples.stay]
    if not alike and _plain(name) in map(_plain, _ROLES):
        raise InputError(f"{option} {name} tells who or when a stay is. Name another column. {hint}".strip())
    if not alike:
        choice = f" Choose from {listing(columns, 20)}, or add it." if columns else " Add it to one of them."
        raise InputError(f"{option} {name} is no column of the stays or labels table.{choice} {hint}".strip())
    return columns[alike[0]][cohort.examples.stay]


def _fact(cohort: Cohort, variable: int) -> np.ndarray:
    """[stay]: the value of a static variable, or the name of its level."""
    events = cohort.events
    rows = np.flatnonzero(events.variable == variable)
    values = np.full(len(cohort.stays.id), np.nan)
    values[np.searchsorted(events.offsets, rows, "right") - 1] = events.value[rows]
    if levels := cohort.variables[variable].levels:
        return np.array([*levels, ""], object)[np.nan_to_num(values, nan=-1).astype(int)]
    return values


class ExistingScore(NamedTuple):
    """A score that is already in use, to compare a model with. Higher means likelier."""

    name: str
    values: np.ndarray  # [example]; NaN where the stay has none
    is_risk: bool  # else it is in points, which only rank

    @classmethod
    def of(cls, cohort: Cohort, name: str) -> Self:
        """From the column that --against names."""
        given = f"--against {name}"
        if name in TAKEN_NAMES:
            raise InputError(f"{given} has the name of another comparison in the report. Rename that column.")
        inputs = [known for variable in cohort.variables for known in (variable.name, *dict(variable.spellings))]
        if _plain(name) in map(_plain, inputs):
            raise InputError(
                f"{given} is an input of the model, so it is no fair comparison. Give it only in the stays or "
                "labels table, and train without it: not in --static, or with --drop."
            )
        values = column_of(cohort, name, "--against")
        binary = [index for index, outcome in enumerate(cohort.outcomes) if outcome.binary]
        if not binary:
            raise InputError(f"{given} needs labels of a yes-or-no outcome. Give some, or leave it out.")
        if values.dtype == object or np.isinf(values).any():
            raise InputError(f"{given} is not a score: some cells are no numbers. Give numbers, or leave them empty.")
        distinct = np.unique(values[cohort.with_outcomes(binary).examples.labelled & ~np.isnan(values)])
        if len(distinct) < 2:
            found = (
                f"{distinct[0]:g} in every labelled stay that has it"
                if len(distinct)
                else "empty in every labelled stay"
            )
            raise InputError(f"{given} is {found}, so it ranks nobody. Check that column.")
        if distinct[0] in MISSING_CODES and distinct[1] >= 0:
            raise InputError(
                f"{given} has {distinct[0]:g} as its only negative value, which may stand for a missing score. "
                "Empty those cells or, if they are scores, add a constant to the column."
            )
        _refuse_ids_and_labels(given, cohort.with_outcomes(binary), values)
        is_risk = distinct[0] >= 0 and distinct[-1] <= 1 and (distinct % 1).any()
        return cls(name, values, bool(is_risk))


def _refuse_ids_and_labels(given: str, cohort: Cohort, values: np.ndarray) -> None:
    by_stay = values[np.diff(cohort.examples.stay, append=-1) != 0]
    by_stay = by_stay[~np.isnan(by_stay)]
    if len(by_stay) >= MANY_STAYS and len(np.unique(by_stay)) == len(by_stay) and not (by_stay % 1).any():
        raise InputError(
            f"{given} looks like an id, not a score: every stay has a whole number of its own. Name another column "
            "or, if these are ranks, add 0.5 to them."
        )
    for outcome, labels in zip(cohort.outcomes, cohort.examples.labels.T, strict=True):
        both = ~np.isnan(labels + values)
        if both.sum() >= MANY_STAYS and (labels == values)[both].all():
            raise InputError(
                f"{given} is not a score, but a copy of the labels of {outcome.name}. Name another column."
            )


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())
