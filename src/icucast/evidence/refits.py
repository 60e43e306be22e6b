"""Would more labels help, and did pretraining? Both are asked of `stack`'s linear readout alone.

It is refitted on the run's own folds and pretraining, without trees or calibration, so the answers are cheap.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import class_counts, independent_weights, patient_index, thinning, with_budget
from icucast.progress import progress
from icucast.recipes.classical import Logistic
from icucast.recipes.features import Features
from icucast.recipes.method import Method
from icucast.recipes.readout import Prior, fit_readout
from icucast.recipes.stack import Stack
from icucast.recipes.tabular import Rows, labelled_rows
from icucast.scoring.checks import FEWEST
from icucast.scoring.folds import Folds
from icucast.scoring.scored import Scored
from icucast.workers import each

SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)  # of a fold's labelled training patients
MOST_PATIENTS = 8_000
MOST_EXAMPLES = 12_000  # past it, the hours of the commoner class are sampled and reweighted


class _Refit(NamedTuple):
    pretrained: bool
    share: float


def refits(folds: Folds, method: Method) -> list[dict[str, Any]]:
    """For each outcome, its `learning_curve` and, for `stack` with encoders, `pretraining`."""
    stack = method if isinstance(method, Stack) else Stack(Logistic().pretraining)
    plans = [_Refit(True, share) for share in SHARES] + [_Refit(False, 1.0)] * bool(stack.pretraining.encoders)
    pretraining = {True: stack.pretraining, False: replace(stack.pretraining, encoders=0)}
    limited = with_budget(folds.cohort, MOST_PATIENTS, folds.seed)
    limited, limited_fold = limited.subset(limited.examples.labelled), folds.fold[limited.examples.labelled]
    example, weight = thinning(limited, MOST_EXAMPLES, folds.seed)
    cohort, fold = (
        replace(limited, examples=replace(limited.examples[example], weight=weight)),
        limited_fold[example],
    )
    predictions = {plan: np.full(cohort.examples.labels.shape, np.nan) for plan in plans}
    patients = {plan: np.zeros((folds.count, len(cohort.outcomes))) for plan in plans}

    def refit(features: Features, plan: _Refit, numbers: list[int], outcomes: list[Rows]) -> None:
        def one(number: int) -> None:
            allowed = _allowed(limited, limited_fold != number, plan.share, folds.seed)
            patients[plan][number] = class_counts(limited.subset(allowed)).sum(axis=1)
            for index, rows in enumerate(outcomes):
                testing = rows.where(fold[rows.example] == number)
                found = _predicted(rows.where(allowed[example[rows.example]]), testing, stack.prior(features))
                predictions[plan][testing.example, index] = found
            advance()

        each(one, numbers)

    def with_features(job: tuple[bool, list[int]]) -> None:
        pretrained, numbers = job
        features = folds.pretrained(pretraining[pretrained], numbers[0]).features
        outcomes = labelled_rows(cohort, features, folds.seed)
        for plan in plans:
            if plan.pretrained == pretrained:
                refit(features, plan, numbers, outcomes)

    groups = [list(range(folds.count))] if folds.shares_pretraining else [[n] for n in range(folds.count)]
    jobs = [(pretrained, numbers) for pretrained in {plan.pretrained for plan in plans} for numbers in groups]
    with progress("learning curve", len(plans) * folds.count) as advance:
        list(map(with_features, jobs) if folds.shares_pretraining else each(with_features, jobs))
    sampled = bool(len(limited.examples) < folds.cohort.examples.labelled.sum())
    return [
        _findings(cohort, fold, index, predictions, patients) | {"refits_sampled": sampled}
        for index in range(len(cohort.outcomes))
    ]


def _allowed(cohort: Cohort, training: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The training examples of a share of the patients."""
    own, allowed = cohort.subset(training), training.copy()
    budget = max(round(share * len(patient_index(own)[0])), 1)
    allowed[training] = with_budget(own, budget, seed).examples.labelled
    return allowed


def _predicted(training: Rows, testing: Rows, prior: Prior) -> np.ndarray | float:
    """Logits or values; NaN where the labels are too few to learn from."""
    labels, binary = training.labels, training.binary
    classes = (labels == 0, labels == 1) if binary else (np.ones(len(labels), bool),)
    if min(len(np.unique(training.patient[own])) for own in classes) < FEWEST:
        return np.nan
    mean, spread = (0.0, 1.0) if binary else (labels.mean(), labels.std() or 1.0)
    weight = independent_weights(labels, training.sampling, training.patient, binary)
    readout = fit_readout(training.columns.standard, (labels - mean) / spread, weight, binary, prior, False)
    return mean + spread * readout.score(testing.columns.standard)


def _findings(
    cohort: Cohort,
    fold: np.ndarray,
    outcome: int,
    predictions: dict[_Refit, np.ndarray],
    patients: dict[_Refit, np.ndarray],
) -> dict[str, Any]:
    full = Scored.of_outcome(cohort, outcome, predictions[_Refit(True, 1.0)], fold)
    name = full.headline
    found: dict[str, Any] = {"learning_curve": []}
    for plan, predicted in predictions.items():
        other = full.instead(predicted[:, outcome])
        if not len(full.labels) or np.isnan(other.prediction).any():
            continue
        if plan.pretrained:
            point = {"patients": round(patients[plan][:, outcome].mean()), name: other.metric(name)}
            found["learning_curve"].append(point | {"difference": full.difference(other, name)})
        else:
            pair = {"with": full.metric(name), "without": other.metric(name)}
            found["pretraining"] = pair | {"difference": full.difference(other, name)}
    return found
