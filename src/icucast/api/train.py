"""`train`: from data to a run folder."""

from collections.abc import Collection
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from icucast.api.prepare import prepare
from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.schedule import for_training
from icucast.errors import InputError
from icucast.evidence import gather
from icucast.model import Model
from icucast.outputs import check_folder, new_folder, plain, write_csv
from icucast.recipes.autoselect.finetuning import unguided
from icucast.recipes.registry import METHODS, configured
from icucast.report.run_page import write_evidence
from icucast.report.summary import summary
from icucast.validation.checks import refuse_leaks, require_labels, strongest_variables
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.folds import Candidate, Folds
from icucast.validation.warm_start import WarmStart


@dataclass(frozen=True)
class Run:
    model: Model
    metrics: dict[str, Any] = field(repr=False)  # as in metrics.json
    folder: Path | None
    summary: str = field(repr=False)  # a few lines of plain text
    fingerprints: Fingerprints | None = field(repr=False)  # private: they tell who was in training


def train(
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    method: str = "stack",
    folds: int = 5,
    seed: int = 0,
    every_hour: bool = False,
    preset: str | None = None,
    settings: dict[str, Any] | None = None,
    start: Any = None,
    allow: Collection[str] = (),
    overwrite: bool = False,
    **reading: Any,
) -> Run:
    """Cross-validate a method by patient, then fit it on all labels, and write the run to `out`.

    `folds=0` fits the final model alone. `allow` names variables that may predict a label almost perfectly.
    `every_hour` repeats a stay's one label at each hour up to its prediction time or its end.
    `start` is an earlier run, whose encoder replaces pretraining. `reading` is as for `prepare`.
    """
    chosen = Candidate(method, configured(method, preset, settings))
    if folds == 1 or not 0 <= folds <= 100 or not 0 <= seed < 2**31:
        raise InputError("--folds must be 0, or from 2 to 100, and --seed from 0 to 2147483647.")
    if out is not None:
        check_folder(Path(out), overwrite)
    if earlier := None if start is None else WarmStart.of(start):
        chosen = chosen._replace(method=earlier.starting(method, chosen.method))
    reading = reading | {"until_end": True} if every_hour else reading
    cohort = splits.without_test_split(prepare(data, **reading), bool(reading.get("split")))
    cohort = for_training(cohort) if every_hour else cohort
    if not cohort.outcomes:
        chosen = chosen._replace(method=unguided(chosen.method))
    chosen.method.check(cohort)
    require_labels(cohort, folds)
    strongest = strongest_variables(cohort)
    refuse_leaks(strongest, [allow] if isinstance(allow, str) else allow)

    fold = splits.folds(cohort, folds, seed) if folds and cohort.outcomes else np.full(len(cohort.examples), -1)
    runner = earlier.folds(cohort, folds, seed) if earlier else Folds(cohort, fold, seed)
    candidates = [chosen, *_baselines(chosen, runner.fold)]
    validated, model = runner.run(candidates, final=True)
    assert model is not None
    found = gather.of_training(model, runner, list(zip(candidates, validated, strict=True)), strongest)
    fingerprints = earlier.fingerprints_with(cohort) if earlier else Fingerprints.of(cohort)
    if out is not None:
        with new_folder(Path(out), overwrite) as folder:
            model.save(folder)
            if fingerprints:
                fingerprints.save(folder)
            write_evidence(found, folder)
            _write_forecast_weights(model, cohort, folder / "forecast_weights.csv")
    return Run(model, plain(found), None if out is None else Path(out), summary(found), fingerprints)


def _baselines(chosen: Candidate, fold: np.ndarray) -> list[Candidate]:
    """The classical methods, except one that is the chosen method itself."""
    classical = [Candidate(name, METHODS[name].method) for name in ("logistic", "boosting")]
    return [one for one in classical if one != chosen and fold.max() >= 0]


def _write_forecast_weights(model: Model, cohort: Cohort, path: Path) -> None:
    if model.forecast_weights is not None:
        rows = [
            (outcome.name, cohort.channels[channel], round(float(weights[channel]), 8))
            for outcome, weights in zip(model.outcomes, model.forecast_weights, strict=True)
            for channel in np.argsort(-weights, kind="stable")
        ]
        write_csv(path, ("outcome", "variable", "weight"), rows)
