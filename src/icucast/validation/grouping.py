"""Folds that ask whether a model holds elsewhere: at other sites, or at a later time."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icucast.cohort.cohort import NO_START, Cohort
from icucast.cohort.splits import patient_index, shuffle_keys
from icucast.errors import InputError
from icucast.validation.checks import require_labels
from icucast.validation.columns import column_of

START = "start"
_IN_TIME = "To train on the past and test on the future, give each stay a `start` date, and --split-by start."
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?\b|\d{4}-\d\d-\d\dT|\d\d?([-/.])\d\d?\2\d{4}\b")
_FUTURE = np.datetime64("2100", "us").astype(np.int64)


@dataclass(frozen=True)
class Grouping:
    """A cohort split by --split-by. It lacks the stays through which a patient would cross a split."""

    column: str
    cohort: Cohort
    fold: np.ndarray  # [example]; -1 is never held out
    group: np.ndarray | None  # [example] as text; None for a split in time

    @classmethod
    def of(cls, cohort: Cohort, column: str, folds: int, seed: int) -> Self:
        if column.casefold() == START:
            fold = _latest(cohort, folds)
            kept = fold == _at_first_stay(cohort, fold, labelled_first=False)
            grouping = cls(START, _only(cohort, kept, "in the same period"), fold[kept], None)
        else:
            group = _groups(cohort, column)
            fold = _dealt(cohort, group, folds, seed)
            kept = fold == _at_first_stay(cohort, fold, labelled_first=True)
            rest = _only(cohort, kept, f"in the same fold of {column}")
            if "year" in column.casefold():
                rest = _noted(rest, f"The folds keep each {column} whole, but train on later ones too. {_IN_TIME}")
            grouping = cls(column, rest, fold[kept], group[kept])
        grouping._require_labels(int(fold.max()) + 1)
        return grouping

    @property
    def design(self) -> dict[str, Any]:
        """What metrics.json says of the split. A month, unlike a date, is no single patient's admission."""
        if self.group is not None:
            return {"column": self.column, "groups": len(set(self.group[self.cohort.examples.labelled]))}
        first = self.cohort.stays.start[self.cohort.examples.stay[self.fold == 0]].min()
        return {"column": START, "tested_from": str(first.astype("datetime64[us]").astype("datetime64[M]"))}

    def _require_labels(self, folds: int) -> None:
        for number in range(folds):
            held_out = self.fold == number
            if not self.cohort.examples.labelled[held_out].any():
                raise InputError(
                    f"--split-by {self.column} leaves a fold with no labelled patient of its own to test. "
                    "Use fewer --folds, or another column."
                )
            try:
                require_labels(self.cohort.subset(~held_out), 0)
            except InputError as error:
                raise InputError(f"--split-by {self.column} leaves a fold too little to train on. {error}") from None


def has_shifted_dates(cohort: Cohort) -> bool:
    """Whether each patient's dates were moved at random, as MIMIC's are: into the future, in whatever format."""
    starts = cohort.stays.start[cohort.stays.start != NO_START]
    return cohort.source.startswith("mimic") or bool(len(starts) and np.median(starts) >= _FUTURE)


def _latest(cohort: Cohort, folds: int) -> np.ndarray:
    """[example]: 0 from the start of the latest 1 / `folds` of the labelled stays, and -1 before it."""
    if has_shifted_dates(cohort):
        raise InputError(
            "These dates are shifted at random for each patient, as MIMIC's are, so --split-by start would test no "
            "later time. Give the true dates, or split by another column."
        )
    start = cohort.stays.start[cohort.examples.stay]
    if (start == NO_START).any():
        raise InputError("--split-by start needs a date for every stay. Give them in the stays table's start column.")
    starts = np.sort(cohort.stays.start[np.unique(cohort.examples.stay[cohort.examples.labelled])])
    cut = starts[len(starts) * (folds - 1) // folds]
    if cut == starts[0]:
        raise InputError("--split-by start finds no past to train on, as most stays start at one time. Check start.")
    return np.where(start >= cut, 0, -1)


def _groups(cohort: Cohort, column: str) -> np.ndarray:
    """[example]: the name of its group."""
    cells = column_of(cohort, column, "--split-by", _IN_TIME)
    missing = cells == "" if cells.dtype == object else np.isnan(cells)
    if missing.any():
        raise InputError(
            f"--split-by {column} is empty in {cohort.subset(missing).stay_count:,} of the stays, which could belong "
            "to any held-out group. Fill it in, or remove those stays."
        )
    if cells.dtype == object and all(map(_DATE.match, cells)):
        raise InputError(f"--split-by {column} holds dates, which would be dealt into folds at random. {_IN_TIME}")
    if cells.dtype != object:
        if not (np.isfinite(cells) & (cells == np.round(cells))).all():
            raise InputError(f"--split-by {column} holds measurements. Name a column of groups, such as the site.")
        codes, place = np.unique(cells, return_inverse=True)
        cells = np.array([f"{code:.0f}" for code in codes], object)[place]
    if len(set(cells[cohort.examples.labelled])) < 2:
        raise InputError(f"--split-by {column} is the same in every labelled stay. Name a column that varies.")
    if 2 * len(set(cells)) > cohort.patient_count:
        raise InputError(
            f"--split-by {column} has another value for most patients, so it holds nothing out that plain folds do "
            "not. Name a column of groups, such as the site, or leave it out."
        )
    return cells


def _dealt(cohort: Cohort, group: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """[example]: its fold. The largest group goes first, and each to the fold that has the least so far.

    Size is in events or, for a group without any, in labels, or else in examples.
    """
    names, place = np.unique(group, return_inverse=True)
    examples = cohort.examples
    events = (examples.labels[:, [outcome.binary for outcome in cohort.outcomes]] == 1).sum(axis=1)
    sizes = np.column_stack([np.bincount(place, counted) for counted in (events, examples.labelled, None)])
    labelled_groups = int(np.count_nonzero(sizes[:, 1]))
    held = np.zeros((min(folds, labelled_groups), sizes.shape[1]))
    fold = np.empty(len(names), np.int64)
    for index in np.lexsort((shuffle_keys(names, seed), *-sizes.T[::-1])):
        measure = np.flatnonzero(sizes[index])[0]
        fold[index] = np.lexsort(held[:, measure:].T[::-1])[0]
        held[fold[index]] += sizes[index]
    return fold[place]


def _at_first_stay(cohort: Cohort, fold: np.ndarray, labelled_first: bool) -> np.ndarray:
    """[example]: the fold of its patient's first stay, by start and then by id."""
    patient = patient_index(cohort)[1]
    later = ~cohort.examples.labelled if labelled_first else np.zeros(len(fold), bool)
    order = np.lexsort((cohort.stays.start[cohort.examples.stay], later, patient))
    first = order[np.unique(patient[order], return_index=True)[1]]
    return fold[first][patient]


def _only(cohort: Cohort, kept: np.ndarray, where: str) -> Cohort:
    if kept.all():
        return cohort
    rest = cohort.subset(kept).after(f"{where} as the patient's first stay")
    left_out = cohort.stay_count - rest.stay_count
    return _noted(rest, f"Left out {left_out:,} of the stays, so that no patient crosses a split.")


def _noted(cohort: Cohort, note: str) -> Cohort:
    return replace(cohort, audit=replace(cohort.audit, notes=[*cohort.audit.notes, note]))
