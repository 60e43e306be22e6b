"""All the evidence about one model on one cohort: the content of metrics.json and of the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from icucast.catalogue.words import outcome_in_words, words_for
from icucast.cohort.cohort import Cohort
from icucast.cohort.splits import class_counts, patient_index
from icucast.cohort.times import PredictionTimes
from icucast.evidence import borrowing, learned, performance
from icucast.evidence.characteristics import characteristics, static_facts
from icucast.evidence.kinds import evidence_for
from icucast.evidence.measurements import measurements
from icucast.evidence.refits import refits
from icucast.evidence.sites import by_site
from icucast.model import Model
from icucast.recipes.builtin.method import NAME as BUILTIN
from icucast.recipes.builtin.outcomes import MEANINGS
from icucast.recipes.method import Predictions
from icucast.recipes.registry import METHODS
from icucast.stats.scored import Scored
from icucast.stored import VERSION
from icucast.validation.columns import ExistingScore
from icucast.validation.folds import Candidate, Folds, Validated
from icucast.validation.grouping import Grouping
from icucast.validation.leaks import Strongest
from icucast.workers import parallel_map

BUILTIN_DESCRIPTION = "networks and trees on summaries of common ICU variables, trained on one hospital's open data"


def of_training(
    model: Model,
    folds: Folds,
    validated: Sequence[tuple[Candidate, Validated]],
    strongest: Sequence[Strongest],
    score: ExistingScore | None = None,
    grouping: Grouping | None = None,
) -> dict[str, Any]:
    """`validated` holds the model's own cross-validation first, then the baselines'."""
    cohort = folds.cohort
    (_, own), *others = validated
    metrics = _outline("training", model, cohort)
    metrics["design"] |= {
        "folds": folds.count,
        "seed": folds.seed,
        "shares_pretraining": folds.shares_pretraining,
    }
    if grouping is not None:
        metrics["design"]["split_by"] = grouping.design
    metrics |= {"training": learned.training_curves(model), "transfer": learned.transfer(model, cohort)}
    if folds.count:
        metrics["outcomes"] = _label_counts(cohort.subset(folds.fold >= 0))
        baselines = {candidate.name: one.predictions for candidate, one in others}
        if model.holds_builtin:
            baselines[BUILTIN] = borrowing.without_labels(model, cohort, folds.fold >= 0)
        _add_performance(metrics, cohort, own.predictions, baselines, folds.fold, score, grouping)
        for outcome, extra in zip(metrics["outcomes"].values(), refits(folds, model.method), strict=True):
            outcome |= extra
    for index, (name, outcome) in enumerate(metrics["outcomes"].items()):
        outcome["selection"] = learned.selection(model, own.models, index)
        outcome["borrowed"] = borrowing.borrowed(model, index)
        outcome["strongest"] = [
            {"variable": one.variable, "strength": one.strength, "beyond_chance": one.beyond_chance}
            for one in strongest
            if one.outcome == name
        ]
    return metrics


def of_evaluation(
    model: Model, cohort: Cohort, predictions: Predictions, score: ExistingScore | None = None
) -> dict[str, Any]:
    """The cohort and the predictions have the same outcomes: those of the model that are labelled here."""
    metrics = _outline("evaluation", model, cohort)
    _add_performance(metrics, cohort, predictions, {}, None, score)
    if model.name == BUILTIN:
        for name, outcome in metrics["outcomes"].items():
            outcome["meaning"] = MEANINGS[name]
    return metrics


def _outline(kind: str, model: Model, cohort: Cohort) -> dict[str, Any]:
    """What is known without scoring anyone."""
    examples = cohort.examples
    patient = patient_index(cohort)[1]
    labelled = cohort.subset(examples.labelled)
    repeated = labelled.stay_count < len(labelled.examples)
    times = PredictionTimes.of(labelled.examples.time, cohort.step) if cohort.outcomes else model.times
    description = BUILTIN_DESCRIPTION if model.name == BUILTIN else METHODS[model.name].description
    method = {
        "name": model.name,
        "description": description.removesuffix(" (the default)"),
        "settings": model.method.settings(),
        "encoders": len(model.pretrained.forecasters),
        "from_earlier_run": model.pretrained.weights is not None,
    }
    design = {
        "source": cohort.source,
        "times": str(times),
        "step": cohort.step,
        "repeated": repeated,
        "every_hour": repeated and not times.only,
        "weighted": bool(len(np.unique(labelled.examples.weight)) > 1),
    }
    counts = {
        "patients": cohort.patient_count,
        "stays": cohort.stay_count,
        "examples": len(examples),
        "labelled_patients": len(np.unique(patient[examples.labelled])),
        "labelled_stays": labelled.stay_count,
    }
    described = {"characteristics": characteristics(cohort), "measurements": measurements(cohort)}
    return {
        "format": "icucast metrics",
        "version": VERSION,
        "kind": kind,
        "outcomes": _label_counts(cohort),
        "method": method,
        "design": design,
        "builtin": {"used": model.holds_builtin, "cautions": []},
        "cohort": counts | asdict(cohort.audit) | described,
        "words": words_for(model.variables, model.source, cohort.source),
    }


def _label_counts(cohort: Cohort) -> dict[str, dict[str, Any]]:
    rows = {}
    by_outcome = class_counts(cohort).tolist()
    for outcome, labels, counts in zip(cohort.outcomes, cohort.examples.labels.T, by_outcome, strict=True):
        stays = cohort.examples.stay[~np.isnan(labels)]
        rows[outcome.name] = {
            "title": outcome_in_words(outcome),
            "binary": outcome.binary,
            "recognition": outcome.recognition,
            "patients": sum(counts),
            "events": evidence_for(outcome.kind).events(counts),
            "stays": len(np.unique(stays)),
            "examples": len(stays),
        }
    return rows


def _add_performance(
    metrics: dict[str, Any],
    cohort: Cohort,
    predictions: Predictions,
    baselines: Mapping[str, Predictions],
    fold: np.ndarray | None,
    score: ExistingScore | None,
    grouping: Grouping | None = None,
) -> None:
    examples = cohort.examples
    facts = static_facts(cohort, patient_index(cohort)[1])

    def add(numbered: tuple[int, dict[str, Any]]) -> None:
        index, outcome = numbered
        kind = cohort.outcomes[index].kind
        scored = Scored.of_outcome(cohort, index, predictions.prediction, fold)
        others = {name: scored.instead(other.prediction[:, index]) for name, other in baselines.items()}
        if BUILTIN in others and np.isnan(others[BUILTIN].prediction).any():  # it lacks this outcome
            del others[BUILTIN]
        simple = evidence_for(kind).baselines(cohort, index, fold)
        others |= {name: scored.instead(one.prediction) for name, one in simple.items()}
        outcome |= performance.performance(scored, others)
        for name, one in simple.items():
            outcome["baselines"][name]["variable"] = one.variable
        if score is not None and cohort.outcomes[index].binary:
            if compared := performance.against(scored, score):
                outcome["baselines"][score.name] = compared
            else:
                outcome["not_compared"] = score.name
        if grouping is not None and grouping.group is not None:
            sites = by_site(scored, grouping.group, score if cohort.outcomes[index].binary else None)
            outcome["by_site"] = {"column": grouping.column} | sites
        several_times = np.ptp(examples.time[scored.example]) > 0
        hourly = several_times and metrics["design"]["every_hour"]
        outcome |= evidence_for(kind).sections(scored, cohort, index, predictions, hourly)
        if several_times:
            outcome["by_hour"] = performance.by_hour(scored, cohort)
        outcome["subgroups"] = performance.subgroups(scored, facts)

    parallel_map(add, enumerate(metrics["outcomes"].values()))
