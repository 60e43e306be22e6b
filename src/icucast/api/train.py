"""`train`: from data to a run folder."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from icucast.api.prepare import prepare
from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.silence import observed
from icucast.display import Displayed
from icucast.errors import InputError
from icucast.evidence import gather
from icucast.evidence.monitoring import usual_predictions
from icucast.model import Model
from icucast.outputs import check_folder, new_folder, plain, write_csv
from icucast.recipes.method import Method
from icucast.recipes.registry import METHODS, configured
from icucast.report.run_page import write_evidence
from icucast.report.summary import summary
from icucast.settings import SEED, check, matches
from icucast.sources.options import ReadKeywords, documents_reading
from icucast.validation.checks import has_enough_labels, require_labels
from icucast.validation.columns import ExistingScore
from icucast.validation.contamination import cleared_for_training
from icucast.validation.duplicates import with_duplicates_tied
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.folds import Candidate, Folds
from icucast.validation.grouping import Grouping
from icucast.validation.leaks import refuse_leaks

if TYPE_CHECKING:
    import polars as pl

COLUMN = (str | None, "the name of a column")
_FOLDS = (lambda folds: matches(folds, int) and (folds == 0 or 2 <= folds <= 100), "0, or a whole number from 2 to 100")


@dataclass(frozen=True, repr=False)
class Run(Displayed):
    """A trained model with its evidence, as `train` returns it.

    Attributes
    ----------
    model : Model
        The final model, fitted on all labels.
    metrics : dict
        The cross-validated figures and the cohort's description, as in `metrics.json`.
    folder : Path or None
        Where the run was written.
    summary : str
        The main figures and warnings, in a few lines.
    fingerprints : Fingerprints or None
        Hashes by which `evaluate` leaves out training patients. Keep them private, as they tell who took part.
    predictions : polars.DataFrame
        A row for each held-out label: `stay_id`, `time`, `outcome`, `prediction`, `low`, `high`, `label`, `fold`
        and `weight`, with `against` and `group` where a score or a split is given. It is patient data, and is not
        saved in the run.
    """

    model: Model
    metrics: dict[str, Any]
    folder: Path | None
    summary: str
    fingerprints: Fingerprints | None
    _held_out: dict[str, np.ndarray]

    @property
    def predictions(self) -> "pl.DataFrame":
        """The held-out predictions."""
        from icucast.predictions import from_columns  # training on a prepared cohort needs no table library

        return from_columns(self._held_out)


@documents_reading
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
    start: str | PathLike[str] | Run | Model | None = None,
    split_by: str | None = None,
    against: str | None = None,
    predictions: str | PathLike[str] | None = None,
    allow: Collection[str] = (),
    overwrite: bool = False,
    **reading: Unpack[ReadKeywords],
) -> Run:
    """Cross-validate a method by patient, then fit it on all labels.

    Parameters
    ----------
    data : path, frame, list of these, or Cohort
        The stays to learn from: anything that `prepare` reads.
    out : path, optional
        The folder for the model and its report. Without it nothing is written.
    method : str
        One of the names that `methods` lists.
    folds : int
        The folds of the cross-validation, from 2 to 100. With 0, only the final model is fitted. That is also
        so where the built-in model knows the outcome, and the events are too few for these folds.
    seed : int
        Seeds the folds and the training.
    every_hour : bool
        Train and check at each hour. A stay's one label is repeated up to its prediction time or its end.
    preset : str, optional
        A named group of the method's settings, such as "paper".
    settings : dict, optional
        Changes to single settings, such as `{"pretraining.steps": 500}`. They apply after the preset.
    start : path, Run or Model, optional
        An earlier run, whose encoder replaces pretraining.
    split_by : str, optional
        A column of the stays or labels, such as the site, whose groups the folds keep whole. With "start", the
        latest 1 / `folds` of the stays test a model of the earlier ones.
    against : str, optional
        A column of the stays or labels that holds an existing score, to compare with on the stays that have it.
    predictions : path, optional
        A `.csv`, `.tsv` or `.parquet` file outside the run, for the held-out predictions with their labels and folds.
    allow : str or list of str
        Variables to keep although they predict a label almost perfectly, which otherwise counts as a leak.
    overwrite : bool
        Replace icucast's earlier output in `out`.

    Returns
    -------
    Run
        The model, with its metrics and their summary.
    """
    check("--folds", folds, _FOLDS)
    check("--seed", seed, SEED)
    check("settings", settings, (Mapping | None, "a dict of names and values"))
    check("--against", against, COLUMN)
    check("--split-by", split_by, COLUMN)
    if split_by is not None and start is not None:
        raise InputError("The run of --from may have seen what --split-by holds out. Leave out one of the two.")
    chosen = Candidate(method, configured(method, preset, settings))
    if out is not None:
        check_folder(Path(out), overwrite)
    check("--predictions", predictions, (str | PathLike | None, "a path"))
    if predictions is not None:
        _check_predictions_file(Path(predictions), [out, start], data, reading)
    earlier = None
    if start is not None:
        from icucast.validation.warm_start import WarmStart  # only this needs JAX

        earlier = WarmStart.of(start)
        chosen = chosen._replace(method=earlier.starting(method, chosen.method))
    set_aside = tuple(column for column in (against, split_by) if column is not None)
    cohort = prepare_for_training(data, every_hour, set_aside=set_aside, **reading)
    cautions: list[str] = []
    if cohort.outcomes:
        cohort, [chosen], cautions = cleared_for_training(cohort, [chosen])
        if not (earlier and earlier.has_encoder):
            chosen = chosen._replace(method=chosen.method.for_cohort(cohort))
    else:
        chosen = chosen._replace(method=chosen.method.unguided())
    chosen.method.check(cohort)
    if not _enough_to_validate(cohort, chosen.method, folds) and folds:
        cautions.append(
            f"There are too few events for {folds} folds, so no figure is claimed. The model could be trained all the "
            "same, as it starts from the built-in model's score for this outcome."
        )
        folds = 0
    strongest = refuse_leaks(cohort, allow)

    folds = folds if cohort.outcomes else 0
    grouping = Grouping.of(cohort, split_by, folds, seed) if split_by is not None and folds else None
    runner = earlier.folds(cohort, folds, seed) if earlier else _folds(cohort, folds, seed, grouping)
    score = None if against is None else ExistingScore.of(runner.cohort, against)
    if not runner.count:
        _refuse_without_folds({"--split-by": split_by, "--against": against, "--predictions": predictions})
    candidates = [chosen, *_baselines(chosen, runner.fold)]
    validated, model = runner.run(candidates, final=True)
    assert model is not None
    model = replace(model, cross_validated=bool(runner.count))
    evidence = gather.of_training(
        model, runner, list(zip(candidates, validated, strict=True)), strongest, score, grouping
    )
    evidence["builtin"]["cautions"] = cautions
    if cohort.outcomes:
        evidence["predictions"] = usual_predictions(model, runner.cohort, validated[0].predictions.prediction)
    fingerprints = earlier.fingerprints_with(cohort) if earlier else Fingerprints.of(cohort)
    if out is not None:
        with new_folder(Path(out), overwrite) as folder:
            model.save(folder)
            if fingerprints:
                fingerprints.save(folder)
            write_evidence(evidence, folder)
            _write_forecast_weights(model, cohort, folder / "forecast_weights.csv")
    saved_in = None if out is None else Path(out)
    held_out = runner.held_out(validated[0].predictions, _further_columns(score, grouping))
    run = Run(model, plain(evidence), saved_in, summary(evidence), fingerprints, held_out)
    if predictions is not None:
        from icucast.predictions import write_frame

        write_frame(run.predictions, Path(predictions))
    return run


def prepare_for_training(data: Any, every_hour: bool = False, **reading: Any) -> Cohort:
    """Read data to learn from, without the source's test split or stopped records, and with copies tied."""
    cohort = prepare(data, every_hour=every_hour, **reading)
    cohort = splits.without_test_split(cohort, asked=bool(reading.get("split")))
    return observed(with_duplicates_tied(cohort))


def _folds(cohort: Cohort, count: int, seed: int, grouping: Grouping | None) -> Folds:
    if grouping is not None:
        return Folds(grouping.cohort, grouping.fold, seed, apart=True)
    return Folds(cohort, splits.folds(cohort, count, seed) if count else np.full(len(cohort.examples), -1), seed)


def _further_columns(score: ExistingScore | None, grouping: Grouping | None) -> dict[str, np.ndarray]:
    """What the held-out predictions hold besides, by example."""
    columns = {"against": score.values if score else None, "group": grouping.group if grouping else None}
    return {name: cells for name, cells in columns.items() if cells is not None}


def _refuse_without_folds(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(
                f"No patient is held out, which {option} needs. Leave it out, or give --folds and enough labels."
            )


def _check_predictions_file(path: Path, runs: list[Any], data: Any, reading: Mapping[str, Any]) -> None:
    """Refuse a file that lies in a run, which is shared and holds no ids, or that would replace other data."""
    from icucast.api.predict import check_out
    from icucast.predictions import holds_predictions

    check_out(path, None, data, reading, (".csv", ".tsv", ".parquet"), "--predictions")
    for run in runs:
        folder = run.folder if isinstance(run, Run) else run
        if isinstance(folder, str | PathLike) and path.resolve().is_relative_to(Path(folder).resolve()):
            raise InputError(f"--predictions {path} lies in the run {folder}, which must hold no ids. Put it outside.")
    if path.exists() and not holds_predictions(path):
        raise InputError(f"--predictions {path} would replace a file that holds no predictions. Name another file.")


def _enough_to_validate(cohort: Cohort, method: Method, folds: int) -> bool:
    """False where the labels are enough only because the built-in model knows the outcome. Fewer are refused."""
    if has_enough_labels(cohort, folds):
        return True
    known = method.known_outcomes(cohort)
    unknown = [index for index, is_known in enumerate(known) if not is_known]
    require_labels(cohort.with_outcomes(unknown), folds)
    require_labels(cohort, 0, known)
    return False


def _baselines(chosen: Candidate, fold: np.ndarray) -> list[Candidate]:
    """List the classical methods to cross-validate beside the chosen one."""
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
