"""The one fold runner: train on some patients, score the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import NamedTuple, Self, TypeVar

import numpy as np

from icucast.cohort.censoring import reweighted
from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import patient_index
from icucast.model import Model
from icucast.progress import progress
from icucast.recipes.method import Method, Predictions
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.workers import parallel_map, trainings_at_once

MAX_LEFT_OUT = 1 / 3  # of any variable's values, from a pretraining that serves all folds
MIN_VALUES = 100  # of a variable; fewer can fall to one side by chance
_ALL_FOLDS = -2  # in place of a fold's number
Result = TypeVar("Result")


class Candidate(NamedTuple):
    """A method to validate, under the name that its results go by."""

    name: str
    method: Method
    guide: str | None = None  # in a study: the outcome that chooses its forecasts, if not the one tested
    fixed: tuple[str, ...] = ()  # in a study: the settings that were asked for, which tuning leaves alone


def run_fold(
    candidate: Candidate, training: Cohort, testing: Cohort, pretrained: Pretrained, seed: int
) -> tuple[Model, Predictions]:
    """Fit the candidate on `training`, and score `testing`, whose labels the model never sees.

    With nobody to test, it is the final model.
    """
    model = Model.fit(candidate.name, candidate.method, training, pretrained, seed, kept=not len(testing.examples))
    return model, model.score(testing.with_outcomes([]))


@dataclass(frozen=True)
class Fold:
    """Who trains and who is tested, for `train` and for studies alike."""

    training: Cohort  # whose censoring weights come from its own patients
    testing: Cohort  # the held-out examples that have labels
    trains: np.ndarray  # [example] whether it is in `training`
    tested: np.ndarray  # the indices of the examples in `testing`

    @classmethod
    def holding_out(cls, cohort: Cohort, held_out: np.ndarray, unused: np.ndarray | bool = False) -> Self:
        """Test the `held_out` examples. Train on every patient who has none of them, and none that is `unused`."""
        patient = patient_index(cohort)[1]
        trains = ~np.isin(patient, patient[held_out | unused])
        tested = np.flatnonzero(held_out & cohort.examples.labelled)
        training = cohort if trains.all() else cohort.subset(trains)
        return cls(reweighted(training), cohort.subset(tested), trains, tested)

    def run(self, candidate: Candidate, pretrained: Pretrained, seed: int) -> tuple[Model, Predictions]:
        return run_fold(candidate, self.training, self.testing, pretrained, seed)


@dataclass(frozen=True)
class Validated:
    """One candidate's cross-validation."""

    predictions: Predictions  # for each example, from the fold that held it out; NaN where none did
    models: tuple[Model, ...]  # by fold


class Folds:
    """A cohort split into folds, which remembers its pretrainings so that candidates share them.

    Where each tested patient has one prediction time, one pretraining on all stays up to that time serves every
    fold and the final model. Otherwise a patient's later hours or stays would reveal the earlier outcomes, so no
    pretraining may read a patient that it is tested on. The folds then share one of the patients who are never
    tested, if those hold most of the data, or else each gets its own.
    """

    def __init__(
        self,
        cohort: Cohort,
        fold: np.ndarray,
        seed: int,
        pretrain: Callable[[Pretraining, Cohort, int], Pretrained] = Pretraining.run,
        apart: bool = False,
    ) -> None:
        """`fold` gives each example's fold; those at -1 are never held out.

        `apart` keeps all of a fold from its pretraining, as when the folds are sites or periods.
        """
        self.cohort = cohort
        self.fold = fold
        self.seed = seed
        self._pretrain = pretrain
        self.count = int(fold.max(initial=-1)) + 1
        patient = patient_index(cohort)[1]
        self._tested = np.isin(patient, patient[(fold >= 0) & cohort.examples.labelled])
        self.shares_pretraining = not apart and bool(
            (np.bincount(patient[self._tested]) <= 1).all()
        )  # with the final model
        self.pretrains_each_fold = apart or (not self.shares_pretraining and not _is_small_part(cohort, self._tested))
        self._pretrained: dict[tuple[Pretraining, int | None], Pretrained] = {}
        self._locks: dict[tuple[Pretraining, int | None], Lock] = {}

    def holding_out(self, number: int | None) -> Fold:
        """The fold of that number. `None` is the final model's, which holds out nobody."""
        return Fold.holding_out(self.cohort, self.fold == number)

    def pretrained(self, pretraining: Pretraining, fold: int | None) -> Pretrained:
        fold = self._pretraining_of(fold)
        with self._locks.setdefault((pretraining, fold), Lock()):
            if (pretraining, fold) not in self._pretrained:
                held_out = self._tested if fold == _ALL_FOLDS else self.fold == fold
                training = Fold.holding_out(self.cohort, held_out).training
                self._pretrained[pretraining, fold] = self._pretrain(pretraining, training, self.seed)
        return self._pretrained[pretraining, fold]

    def run(self, candidates: Sequence[Candidate], final: bool = False) -> tuple[list[Validated], Model | None]:
        """Cross-validate each candidate and, if `final`, fit the first on all labels as well."""
        predictions = [Predictions.empty(len(self.fold), len(self.cohort.outcomes)) for _ in candidates]
        methods = [candidate.method for candidate in candidates]
        jobs: list[tuple[int, int | None]] = [(0, None)] if final else []
        jobs += [(index, fold) for index in range(len(candidates)) for fold in range(self.count)]
        for pretraining in dict.fromkeys(method.pretraining for method in methods):
            numbers = (self._pretraining_of(fold) for index, fold in jobs if methods[index].pretraining == pretraining)
            needed = [partial(self.pretrained, pretraining, number) for number in dict.fromkeys(numbers)]
            self._side_by_side(needed, networks=pretraining.encoders > 0)

        def fit(index: int, number: int | None) -> Model:
            pretrained = self.pretrained(methods[index].pretraining, number)
            fold = self.holding_out(number)
            model, scored = fold.run(candidates[index], pretrained, self.seed)
            predictions[index].put(fold.tested, scored)
            advance()
            return model

        with progress("fitting", len(jobs)) as advance:
            networks = any(method.trains_networks for method in methods)
            fitted = self._side_by_side([partial(fit, *job) for job in jobs], networks)
        models = dict(zip(jobs, fitted, strict=True))
        by_fold = [tuple(models[index, fold] for fold in range(self.count)) for index in range(len(candidates))]
        return list(map(Validated, predictions, by_fold)), models.get((0, None))

    def _pretraining_of(self, fold: int | None) -> int | None:
        """The fold whose pretraining this one uses."""
        if self.shares_pretraining:
            return None
        return fold if fold is None or self.pretrains_each_fold else _ALL_FOLDS

    def _side_by_side(self, jobs: Sequence[Callable[[], Result]], networks: bool) -> list[Result]:
        """Run the jobs on the cores or, if they train `networks` and there is a GPU, in batches on that."""
        if len(jobs) <= 1:  # it has every core
            return [job() for job in jobs]
        if networks:
            from icucast.training.together import capacity, in_batches  # only networks need JAX

            if np.isfinite(size := capacity(self.cohort)):
                return in_batches(jobs, max(int(size), 1))
        return parallel_map(lambda job: job(), jobs, trainings_at_once(len(self.cohort.events.time)))

    def held_out(self, predictions: Predictions, more: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The columns of a table with a row for each label that was held out. `more` are by example."""
        cohort = self.cohort
        examples = cohort.examples
        example, outcome = np.nonzero((self.fold >= 0)[:, None] & ~np.isnan(examples.labels))
        censoring = 1 if examples.censoring is None else examples.censoring[example, outcome]
        return {
            "stay_id": cohort.stays.id[examples.stay[example]],
            "time": examples.time[example],
            "outcome": np.array([one.name for one in cohort.outcomes], object)[outcome],
            "prediction": predictions.prediction[example, outcome],
            "low": predictions.low[example, outcome],
            "high": predictions.high[example, outcome],
            "label": examples.labels[example, outcome],
            "fold": self.fold[example],
            "weight": examples.weight[example] * censoring,
        } | {name: cells[example] for name, cells in more.items()}


def _is_small_part(cohort: Cohort, chosen: np.ndarray) -> bool:
    """Whether the other stays hold most of every variable's values, so that a pretraining can do without these."""
    events = cohort.events

    def values_in(stays: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(cohort.variables))
        for stay in np.unique(stays):
            counts += np.bincount(
                events.variable[events.offsets[stay] : events.offsets[stay + 1]], minlength=len(counts)
            )
        return counts

    part = values_in(cohort.examples.stay[chosen])
    whole = part + values_in(cohort.examples.stay[~chosen])
    by_variable = (part <= MAX_LEFT_OUT * whole) | (whole < MIN_VALUES)
    return bool(by_variable.all() and part.sum() < MAX_LEFT_OUT * whole.sum())
