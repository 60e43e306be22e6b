"""scikit-learn estimators whose X is stay ids. They fit with `train`, and score with `Model.predict`."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from icucast.api.prepare import prepare
from icucast.api.train import train
from icucast.cohort.cohort import Cohort, Examples, Outcome
from icucast.cohort.kinds import NUMERIC
from icucast.cohort.silence import max_silence, observed, silences
from icucast.errors import InputError, listing
from icucast.predictions import from_columns
from icucast.recipes.registry import configured
from icucast.validation.contamination import cleared_for_testing
from icucast.validation.duplicates import with_duplicates_tied

_PARAMETERS = """
    Parameters
    ----------
    cohort : Cohort or path
        A prepared cohort, or its folder, with one prediction time for each stay. Its own labels are never fitted.
    outcome : str, optional
        The name of what `y` holds. By it, `stack` starts from the built-in model's score for an outcome such as
        "mortality". By default it is the cohort's outcome, if that has just one.
    method : str
        One of the names that `methods` lists.
    settings : dict, optional
        Changes to the method's settings, as in `train`.
    unlabelled : list of stay ids
        Further stays that every fit may pretrain on. They may not be in X.
    allow : list of str
        Variables to keep although they predict the label almost perfectly.
    seed : int
        Seeds the training.

    Attributes
    ----------
    run_ : Run
        What `train` returned. `icucast.predict` scores other data with it."""


class _Usable(NamedTuple):
    """The stays of a cohort that can be learned from and scored. No label has a say in which those are."""

    cohort: Cohort
    max_silence: float

    @classmethod
    def of(cls, data: Any) -> Self:
        cohort = prepare(data)
        if cohort.stay_count < len(cohort.examples):
            raise InputError("A stay id stands for one prediction, and this cohort has several a stay. Use `train`.")
        if cohort.examples.censoring is not None:
            raise InputError("Some stays were lost to follow-up, which labels alone do not tell. Use `train`.")
        cohort = observed(with_duplicates_tied(cohort))
        limit = max_silence(cohort)
        doubted = np.isin(cohort.examples.stay, [doubt.stay for doubt in cohort.doubts])
        return cls(cohort.subset((silences(cohort) <= limit) & ~doubted), limit)

    def rows(self, stays: ArrayLike) -> np.ndarray:
        """The example of each stay id."""
        given = np.asarray(stays)
        if given.ndim == 0 or given.size != len(given) or given.dtype.kind == "f":
            raise InputError("X must be one column of stay ids, as text or whole numbers.")
        ids = [str(name) for name in given.ravel().tolist()]
        row_of = {name: row for row, name in enumerate(self.cohort.stays.id[self.cohort.examples.stay])}
        if absent := [name for name in ids if name not in row_of]:
            raise InputError(
                f"{len(absent):,} of these stays can have no risk, such as {listing(absent, 3)}. They are not in the "
                "cohort, or had ended or fallen silent by their prediction time. Take X from the estimator's stays()."
            )
        return np.array([row_of[name] for name in ids], np.int64)


@dataclass(eq=False, repr=False)
class _StayEstimator(BaseEstimator):
    cohort: Any
    outcome: str | None = None
    method: str = "stack"
    settings: dict[str, Any] | None = None
    unlabelled: ArrayLike = ()
    allow: Collection[str] = ()
    seed: int = 0

    def __sklearn_clone__(self) -> Self:
        """A clone shares the cohort, which is large and never changed."""
        return replace(self)

    def stays(self) -> pl.DataFrame:
        """List the stays that can be in X.

        Returns
        -------
        polars.DataFrame
            `stay_id`, `patient` for `groups`, and a column of labels for each of the cohort's outcomes.
        """
        cohort = _Usable.of(self.cohort).cohort
        labels = {one.name: cohort.examples.labels[:, index] for index, one in enumerate(cohort.outcomes)}
        return from_columns({"stay_id": cohort.stays.id[cohort.examples.stay], "patient": cohort.patients} | labels)

    def _outcome_name(self, cohort: Cohort) -> str:
        names = {one.family if one.classes else one.name for one in cohort.outcomes}
        return self.outcome or (names.pop() if len(names) == 1 else "outcome")

    def _fit(self, usable: _Usable, stays: ArrayLike, outcomes: tuple[Outcome, ...], labels: np.ndarray) -> Self:
        """`labels` are by [stay, outcome]."""
        cohort = usable.cohort
        rows = usable.rows(stays)
        if len(labels) != len(rows):
            raise InputError(f"X has {len(rows):,} stays, and y has {len(labels):,} labels. Give one for each.")
        further = usable.rows(np.asarray(self.unlabelled, object))
        given = np.bincount(np.append(rows, further), minlength=len(cohort.examples))
        if (given > 1).any():
            twice = cohort.stays.id[cohort.examples.stay[given.argmax()]]
            raise InputError(f"Stay {twice} is given twice, in X or in `unlabelled`. Give each stay once.")

        examples = Examples.unlabelled(cohort.examples.stay, cohort.examples.time, len(outcomes))
        examples = replace(examples, labels=examples.labels.copy(), weight=cohort.examples.weight)
        examples.labels[rows] = labels
        training = replace(cohort, outcomes=outcomes, examples=examples).subset(_whole_patients(cohort, given > 0))
        settings = self._settings(cohort)
        self.run_ = train(training, method=self.method, settings=settings, folds=0, seed=self.seed, allow=self.allow)
        self._usable = usable
        return self

    def _settings(self, cohort: Cohort) -> dict[str, Any] | None:
        """Any stay may be scored later, so the built-in model is used only if it was trained on none of them."""
        if not configured(self.method, None, self.settings).uses_builtin or not _holds_public_patients(cohort):
            return self.settings
        logging.getLogger("icucast").warning("The built-in model is not used, as it learned from some of these stays.")
        return {**(self.settings or {}), "builtin": False}

    def _predictions(self, stays: ArrayLike) -> np.ndarray:
        """[stay, outcome], in the order given."""
        check_is_fitted(self)
        rows, place = np.unique(self._usable.rows(stays), return_inverse=True)
        cohort = self._usable.cohort.subset(rows).with_outcomes([])
        # The limit is the whole cohort's, so that every fold can score the same stays.
        model = replace(self.run_.model, max_silence=self._usable.max_silence)
        predictions, reasons = model.predict(cohort)
        if len(refused := np.argwhere(reasons != "")):
            row, outcome = refused[0]
            stay = cohort.stays.id[cohort.examples.stay[row]]
            raise InputError(f"Stay {stay} gets no prediction, as {reasons[row, outcome]}. Leave it out of X.")
        return predictions.prediction[place]


def _whole_patients(cohort: Cohort, given: np.ndarray) -> np.ndarray:
    """[example]: those `given` whose patient has no other stay, which the user's split may be holding out."""
    whole = given & ~np.isin(cohort.patients.astype(str), cohort.patients[~given].astype(str))
    remedy = "Split by patient, with GroupKFold and the `patient` column of stays() as groups."
    if not whole.any():
        raise InputError(f"Every patient in X has another stay outside it, so nobody can be learned from. {remedy}")
    if left_out := int((given & ~whole).sum()):
        problem = f"The fit leaves out {left_out:,} of the stays, whose patients have other stays outside X"
        logging.getLogger("icucast").warning("%s. %s", problem, remedy)
    return whole


def _holds_public_patients(cohort: Cohort) -> bool:
    try:
        return cleared_for_testing(cohort)[1] > 0
    except InputError:  # nobody else is left
        return True


def _labels_of(y: ArrayLike) -> np.ndarray:
    labels = np.asarray(y)
    if labels.ndim != 1 or any(label is None or label != label for label in labels.tolist()):
        raise InputError("y must be one column with a label for every stay. Name the others in `unlabelled`.")
    return labels


class StayClassifier(ClassifierMixin, _StayEstimator):
    __doc__ = f"""A scikit-learn classifier whose X is stay ids, and whose y has two or more classes.

    A patient with stays both inside and outside X is left out of the fit, so that no split can inflate a score.
    {_PARAMETERS}
    classes_ : array
        The classes of y, in the order of the columns of `predict_proba`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on the stays with the ids X and the labels y."""
        usable = _Usable.of(self.cohort)
        name = self._outcome_name(usable.cohort)
        self.classes_, place = np.unique(_labels_of(y), return_inverse=True)
        count = len(self.classes_)
        if count <= 2:
            return self._fit(usable, X, (Outcome(name),), place[:, None])
        outcomes = tuple(Outcome(f"{name}={one}", family=name, classes=count) for one in self.classes_)
        return self._fit(usable, X, outcomes, np.eye(count)[place])

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give each stay's probability of each class."""
        risks = self._predictions(X)
        return np.column_stack([1 - risks, risks]) if len(self.classes_) == 2 else risks

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each stay's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class StayRegressor(RegressorMixin, _StayEstimator):
    __doc__ = f"""A scikit-learn regressor whose X is stay ids, and whose y is a number.

    A patient with stays both inside and outside X is left out of the fit, so that no split can inflate a score.
    {_PARAMETERS}
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on the stays with the ids X and the labels y."""
        usable = _Usable.of(self.cohort)
        labels = _labels_of(y)
        if labels.dtype.kind not in "iuf" or np.isinf(labels).any():
            raise InputError("y must hold finite numbers. For classes, use StayClassifier.")
        return self._fit(usable, X, (Outcome(self._outcome_name(usable.cohort), NUMERIC),), labels[:, None])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each stay's predicted value."""
        return self._predictions(X)[:, 0]
