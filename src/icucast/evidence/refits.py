"""Would more labels help, and did pretraining and the built-in model? All are asked of `stack`'s linear readout alone.

It is refitted on the run's own folds and pretraining, without trees or calibration, so the answers are cheap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import class_counts, independent_weights, patient_index, subsample, with_budget
from icucast.progress import progress
from icucast.recipes.builtin.scorer import Scorer
from icucast.recipes.classical import Logistic
from icucast.recipes.method import LinearReadout, Method
from icucast.recipes.stack.method import Stack, fit_linear
from icucast.recipes.stack.start import fit_start
from icucast.recipes.tabular import LabelledRows, labelled_rows
from icucast.stats.calibration import Calibration
from icucast.stats.readout import Prior
from icucast.stats.scored import Scored
from icucast.validation.checks import MIN_EVENTS
from icucast.validation.folds import Folds
from icucast.workers import parallel_map

SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)  # of a fold's labelled training patients
MAX_PATIENTS = 8_000
MAX_EXAMPLES = 12_000  # past it, the hours of the commoner class are sampled and reweighted
PRETRAINING = "pretraining"
BORROWING = "borrowing"  # from the built-in model


class _Refit(NamedTuple):
    share: float = 1.0
    without: str | None = None  # PRETRAINING or BORROWING, if that part is left out


def refits(folds: Folds, method: Method) -> list[dict[str, Any]]:
    """For each outcome, its `learning_curve` and, where `stack` has those parts, `pretraining` and `borrowing`."""
    readout = method.linear_readout or Stack(Logistic().pretraining).linear_readout
    scorer = Stack().scorer(folds.cohort) if method.uses_builtin else None
    curve = [_Refit(share) for share in SHARES]
    work = [(readout, curve if scorer is None else [*curve, _Refit(without=BORROWING)])]
    if readout.pretraining.encoders:
        without_encoders = readout._replace(pretraining=replace(readout.pretraining, encoders=0))
        work.append((without_encoders, [_Refit(without=PRETRAINING)]))
    runs = _Runs(folds, [plan for _, plans in work for plan in plans], scorer)
    numbers = range(folds.count)
    with progress("learning curve", len(work)) as advance:
        for readout, plans in work:
            if folds.pretrains_each_fold:
                parallel_map(partial(runs.refit, readout, plans), ([number] for number in numbers))
            else:
                runs.refit(readout, plans, numbers)
            advance()
    return [runs.figures(outcome) for outcome in range(len(folds.cohort.outcomes))]


class _Runs:
    """The labelled examples that the refits use, and the held-out predictions of each refit."""

    def __init__(self, folds: Folds, plans: list[_Refit], scorer: Scorer | None) -> None:
        limited = with_budget(folds.cohort, MAX_PATIENTS, folds.seed)
        kept = limited.examples.labelled
        self.folds = folds
        self.scorer = scorer
        self.labelled = limited.subset(kept)
        self.fold = folds.fold[kept]
        self.example, weight = subsample(self.labelled, MAX_EXAMPLES, folds.seed)
        self.thinned = replace(self.labelled, examples=replace(self.labelled.examples[self.example], weight=weight))
        self.predictions = {plan: np.full(self.thinned.examples.labels.shape, np.nan) for plan in plans}
        self.patients = {plan: np.zeros((folds.count, len(limited.outcomes))) for plan in plans}

    def refit(self, readout: LinearReadout, plans: list[_Refit], numbers: Sequence[int]) -> None:
        """Refit in the folds `numbers`. They must share a pretraining, as their columns are worked out once."""
        features = self.folds.pretrained(readout.pretraining, numbers[0]).features
        outcomes = labelled_rows(self.thinned, features, self.folds.seed, self.scorer)
        prior = readout.prior(features)

        def one(job: tuple[_Refit, int]) -> None:
            plan, number = job
            allowed = self._allowed(plan.share, number)
            self.patients[plan][number] = class_counts(self.labelled.subset(allowed)).sum(axis=1)
            scorer = None if plan.without == BORROWING else self.scorer
            for index, rows in enumerate(outcomes):
                own = self.thinned.with_outcomes([index])
                example = self.example[rows.example]
                training = rows.where(allowed[example])
                testing = rows.where(self.fold[example] == number)
                self.predictions[plan][testing.example, index] = _predicted(own, training, testing, prior, scorer)

        parallel_map(one, product(plans, numbers))

    def figures(self, outcome: int) -> dict[str, Any]:
        full = Scored.of_outcome(self.thinned, outcome, self.predictions[_Refit()], self.fold[self.example])
        name = full.headline
        sampled = bool(len(self.fold) < self.folds.cohort.examples.labelled.sum())
        figures: dict[str, Any] = {"learning_curve": [], "refits_sampled": sampled}
        for plan, predicted in self.predictions.items():
            other = full.instead(predicted[:, outcome])
            if not len(full.labels) or np.isnan(other.prediction).any():
                continue
            difference = {"difference": full.difference(other, name)}
            if plan.without is None:
                patients = round(self.patients[plan][:, outcome].mean())
                figures["learning_curve"].append({"patients": patients, name: other.metric(name)} | difference)
            else:
                figures[plan.without] = {"with": full.metric(name), "without": other.metric(name)} | difference
        return figures

    def _allowed(self, share: float, number: int) -> np.ndarray:
        """The examples of a share of one fold's training patients."""
        allowed = self.fold != number
        training = self.labelled.subset(allowed)
        budget = max(round(share * len(patient_index(training)[0])), 1)
        allowed[np.flatnonzero(allowed)] = with_budget(training, budget, self.folds.seed).examples.labelled
        return allowed


def _predicted(
    cohort: Cohort, training: LabelledRows, testing: LabelledRows, prior: Prior, scorer: Scorer | None
) -> np.ndarray | float:
    """For a cohort of one outcome, logits or values; NaN where the labels are too few to learn from."""
    labels = training.labels
    kind = training.kind
    classes = kind.by_class(labels)
    if min(len(np.unique(training.patient[own])) for own in classes) < MIN_EVENTS:
        return np.nan
    labelled = cohort.subset(training.example)
    standard = Calibration.standard(labelled, 0)
    weight = independent_weights(labels, training.sampling, training.patient, kind)
    training = training._replace(labels=standard.targets(labelled, 0), weight=weight)
    start = None
    if scorer is not None:
        start = fit_start(training.columns.builtin, training.labels, weight, kind, cohort.outcomes[0].name, scorer)
    score = fit_linear(training, prior, {}, start, intervals=False).score(testing.columns)
    last = standard.last_value.values(cohort.subset(testing.example))
    return standard.scale.inverse(standard.calibrated(score, last))
