"""`evaluate`: the evidence for a saved model on another cohort."""

from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from icucast.api import builtin
from icucast.api.evaluation_data import Training, has_labels, ongoing, read_to_evaluate
from icucast.api.monitor import monitor
from icucast.api.predict import model_to_use
from icucast.api.train import COLUMN, Run
from icucast.cohort.cohort import Cohort
from icucast.cohort.silence import observed
from icucast.cohort.splits import class_counts
from icucast.display import Displayed
from icucast.errors import InputError, listing
from icucast.evidence import gather
from icucast.evidence.monitoring import usual_predictions
from icucast.evidence.recalibration import recalibrated
from icucast.evidence.shift import profile, shift
from icucast.evidence.small_cells import MIN_PATIENTS
from icucast.model import UNCHECKED, Model
from icucast.outputs import check_folder, new_folder, plain
from icucast.recipes.method import Predictions
from icucast.report import shift_page, shift_text
from icucast.report.run_page import write_evidence
from icucast.report.summary import summary
from icucast.settings import check
from icucast.sources.options import ReadKeywords, documents_reading
from icucast.validation.checks import refuse_dominant_weights
from icucast.validation.columns import ExistingScore
from icucast.validation.contamination import cleared_for_testing, same_hospital
from icucast.validation.duplicates import with_duplicates_tied
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.leaks import refuse_leaks_by_timing
from icucast.validation.overlap import unseen

NOT_RECALIBRATED = (
    f"{UNCHECKED} These figures test it as it ships. To use it here, take the copy that --recalibrate writes."
)


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """How a model did on other stays, as `evaluate` returns it.

    Attributes
    ----------
    metrics : dict
        The figures, the overlap with the training patients and the shift in the data, as in `metrics.json`.
        Without labels, its `verdict` is "changed", "unchanged" or "not compared", and `changes` lists them.
    folder : Path or None
        Where the metrics and the report were written.
    summary : str
        The main figures and warnings, in a few lines.
    """

    metrics: dict[str, Any]
    folder: Path | None
    summary: str


@documents_reading
def evaluate(
    run: str | PathLike[str] | Run | Model,
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    recalibrate: str | PathLike[str] | None = None,
    against: str | None = None,
    allow: Collection[str] = (),
    overwrite: bool = False,
    **reading: Unpack[ReadKeywords],
) -> Evaluation:
    """Test a model on labelled stays or, without labels, say how the inputs and predictions have shifted.

    A test leaves out the patients whose labels were in training, the stays for which the model gives no risk, and
    those whose record stops early. All are counted.

    Parameters
    ----------
    run : path, Run or Model
        The folder that `train` wrote, what it returned, a loaded model, or "builtin". A model alone cannot tell
        who was in its local training, so then only the built-in model's patients are left out.
    data : path, frame, list of these, or Cohort
        The stays: anything that `prepare` reads. Labels that are given and fit no outcome are an error.
    out : path, optional
        The folder for `metrics.json` and `report.html`.
    recalibrate : path, optional
        The folder for a copy of the run whose calibration is refitted on these stays.
    against : str, optional
        A column of the stays or labels that holds an existing score, to compare with on the stays that have it.
    allow : str or list of str
        "prediction time" or "silence", to go on although that alone predicts a label, which otherwise counts as a leak.
    overwrite : bool
        Replace icucast's earlier output in these folders.

    Returns
    -------
    Evaluation
        The metrics and their summary.
    """
    _check_folders(run, [Path(folder) for folder in (out, recalibrate) if folder is not None], overwrite)
    check("--against", against, COLUMN)
    model, options = model_to_use(run, reading)
    if against is not None:
        options = {**options, "set_aside": (against,)}
    training = Training.of(run, model)
    cohort, refused = read_to_evaluate(model, data, options)
    if not (has_labels(model, cohort, options) or recalibrate or against):
        return _monitored(monitor(model, training, cohort, refused, options), out, overwrite)
    if refused:
        raise InputError(next(iter(refused.values())))

    fingerprints = training.fingerprints
    cohort = _labelled(model, observed(ongoing(cohort)))
    cohort, overlap = _untrained(model, with_duplicates_tied(cohort), fingerprints)
    cohort, predictions = _scored(model, cohort)
    if model.is_builtin:  # so that a recalibrated copy holds no outcome that was not checked
        model = builtin.narrowed(model, [outcome.name for outcome in cohort.outcomes])
    refuse_dominant_weights(cohort)
    refuse_leaks_by_timing(cohort, allow)
    score = None if against is None else ExistingScore.of(cohort, against)
    evidence = gather.of_evaluation(model, cohort, predictions, score)
    reference = training.profile
    evidence |= {"overlap": overlap, "reference": reference}
    evidence["builtin"]["cautions"] = same_hospital(cohort) if model.holds_builtin else []
    evidence["shift"] = None if reference is None else shift(reference, profile(evidence)).inputs

    with ExitStack() as drafts:
        if recalibrate is not None:
            copy, evidence["recalibration"] = recalibrated(model, cohort)
            folder = drafts.enter_context(new_folder(Path(recalibrate), overwrite))
            replace(copy, recalibrated=True).save(folder)
            write_evidence(evidence | {"predictions": usual_predictions(copy, cohort)}, folder)
            # These patients' labels are now part of the model too.
            if model.is_builtin:
                Fingerprints.of(cohort).save(folder)
            elif fingerprints is not None:
                fingerprints.joined(Fingerprints.of(cohort)).save(folder)
        if model.is_builtin:
            evidence["builtin"]["cautions"].insert(0, NOT_RECALIBRATED)
        if out is not None:
            write_evidence(evidence, drafts.enter_context(new_folder(Path(out), overwrite)))
    return Evaluation(metrics=plain(evidence), folder=None if out is None else Path(out), summary=summary(evidence))


def _monitored(evidence: dict[str, Any], out: str | PathLike[str] | None, overwrite: bool) -> Evaluation:
    if out is not None:
        with new_folder(Path(out), overwrite) as folder:
            shift_page.write_evidence(evidence, folder)
    return Evaluation(plain(evidence), None if out is None else Path(out), shift_text.summary(evidence))


def _check_folders(run: Any, written: list[Path], overwrite: bool) -> None:
    """Refuse an output folder that holds the run or the other output."""
    source = run.folder if isinstance(run, Run) else run
    kept = [Path(source)] if isinstance(source, str | PathLike) else []
    for index, folder in enumerate(written):
        others = kept + written[:index] + written[index + 1 :]
        if any(other.resolve().is_relative_to(folder.resolve()) for other in others):
            raise InputError(
                f"{folder} would replace the run or another result. Give --out and --recalibrate folders of their own."
            )
        check_folder(folder, overwrite)


def _untrained(model: Model, cohort: Cohort, fingerprints: Fingerprints | None) -> tuple[Cohort, dict[str, Any]]:
    """The stays that no part of the model was trained on, and the counts of the others."""
    cohort, public = cleared_for_testing(cohort) if model.holds_builtin else (cohort, 0)
    if model.is_builtin:
        overlap: dict[str, Any] = {"checked": True, "labelled": 0, "seen_later": 0, "unlabelled": 0}
    else:
        cohort, overlap = unseen(cohort, fingerprints)
    if public:
        overlap |= {"labelled": overlap.get("labelled", 0) + public, "builtin": public}
    return cohort, overlap


def _labelled(model: Model, cohort: Cohort) -> Cohort:
    """Keep the examples that have a label."""
    known = np.flatnonzero(~np.isnan(cohort.examples.labels).all(axis=0))
    if not len(known):
        names = listing((outcome.name for outcome in model.outcomes), 20)
        raise InputError(
            f"The data has no labels for {names}. Give them with --labels, or if they have another name, with "
            "--rename COLUMN=OUTCOME."
        )
    labelled = cohort.examples.labelled
    if not model.times.cover(cohort.examples.time[labelled]).any():
        model.times.require(cohort.examples.time[labelled])
    return cohort.with_outcomes(known.tolist()).subset(labelled).after("with a label")


def _scored(model: Model, cohort: Cohort) -> tuple[Cohort, Predictions]:
    """The labels that can test the model, and its predictions of them. The audit counts the rest."""
    names = [outcome.name for outcome in model.outcomes]
    columns = [names.index(outcome.name) for outcome in cohort.outcomes]
    predictions, reasons = model.predict(cohort)
    builtin.refuse_unsuited(model, cohort, reasons[:, columns])
    labels = cohort.examples.labels
    reasons = np.where(np.isnan(labels), "", reasons[:, columns])
    refused = reasons != ""
    counts = sorted(Counter(reasons[refused]).items())
    if refused.sum() == (~np.isnan(labels)).sum():
        causes = "; ".join(reason for reason, _ in counts)
        raise InputError(f"The model gives no risk for any of these labels: {causes}. Check the data's times.")
    cohort.audit.notes.extend(f"Left out {count:,} of the labels, as {reason}." for reason, count in counts)

    cohort = cohort.with_labels(np.where(refused, np.float32("nan"), labels))
    reported = _reportable(cohort)
    cohort = cohort.with_outcomes(reported)
    rows = cohort.examples.labelled
    cohort = cohort.subset(rows)
    cells = np.ix_(rows, np.array(columns)[reported])
    return cohort.after("with a risk") if counts else cohort, Predictions(*(part[cells] for part in predictions))


def _reportable(cohort: Cohort) -> list[int]:
    """The outcomes whose figures would describe more than a handful of patients."""
    enough = class_counts(cohort).sum(axis=1) >= MIN_PATIENTS
    scarce = listing(outcome.name for outcome, kept in zip(cohort.outcomes, enough, strict=True) if not kept)
    if not enough.any():
        raise InputError(
            f"Fewer than {MIN_PATIENTS} patients who can test the model have a label for {scarce}. Label more."
        )
    if scarce:
        cohort.audit.notes.append(f"Not evaluated, as fewer than {MIN_PATIENTS} patients have a label: {scarce}.")
    return np.flatnonzero(enough).tolist()
