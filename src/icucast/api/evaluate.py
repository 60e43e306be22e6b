"""`evaluate`: the evidence for a saved model on another cohort."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from icucast.api import builtin
from icucast.api.predict import model_to_use, read_for
from icucast.api.prepare import is_prepared, prepare
from icucast.api.train import COLUMN, Run
from icucast.cohort.cohort import DEFAULT_HOURS, Cohort
from icucast.cohort.schedule import for_training, with_stays
from icucast.cohort.silence import observed
from icucast.cohort.splits import class_counts
from icucast.display import Displayed
from icucast.errors import InputError, listing
from icucast.evidence import gather
from icucast.evidence.measurements import profile, shift
from icucast.evidence.recalibration import recalibrated
from icucast.evidence.small_cells import MIN_PATIENTS
from icucast.ingest.examples import NOT_ENDED
from icucast.model import UNCHECKED, Model
from icucast.outputs import check_folder, new_folder, plain
from icucast.recipes.method import Predictions
from icucast.report.run_page import METRICS, write_evidence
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
    """Test a model on labelled stays. Patients whose labels were in training are left out.

    So are the stays for which the model gives no risk, and those whose record stops early. All are counted.

    Parameters
    ----------
    run : path, Run or Model
        The folder that `train` wrote, what it returned, a loaded model, or "builtin". A model alone cannot tell
        who was in its local training, so then only the built-in model's patients are left out.
    data : path, frame, list of these, or Cohort
        The labelled stays: anything that `prepare` reads.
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
    fingerprints, reference = _of_training(run, model)
    cohort = _labelled(model, observed(_ongoing(_read(model, data, options))))
    cohort, overlap = _untrained(model, with_duplicates_tied(cohort), fingerprints)
    cohort, predictions = _scored(model, cohort)
    if model.is_builtin:  # so that a recalibrated copy holds no outcome that was not checked
        model = builtin.narrowed(model, [outcome.name for outcome in cohort.outcomes])
    refuse_dominant_weights(cohort)
    refuse_leaks_by_timing(cohort, allow)
    score = None if against is None else ExistingScore.of(cohort, against)
    evidence = gather.of_evaluation(model, cohort, predictions, score)
    evidence |= {"overlap": overlap, "reference": reference}
    evidence["builtin"]["cautions"] = same_hospital(cohort) if model.holds_builtin else []
    evidence["shift"] = None if reference is None else shift(reference, evidence["cohort"])

    with ExitStack() as drafts:
        if recalibrate is not None:
            copy, evidence["recalibration"] = recalibrated(model, cohort)
            folder = drafts.enter_context(new_folder(Path(recalibrate), overwrite))
            replace(copy, recalibrated=True).save(folder)
            write_evidence(evidence, folder)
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


def _of_training(run: Any, model: Model) -> tuple[Fingerprints | None, dict[str, Any] | None]:
    """Give the fingerprints and the profile of the run's local training data, where it has them."""
    if isinstance(run, Run):
        return run.fingerprints, profile(run.metrics)
    if isinstance(run, Model) or model.is_builtin:
        return None, None
    metrics = Path(run) / METRICS
    try:
        reference = profile(json.loads(metrics.read_text(encoding="utf-8"))) if metrics.exists() else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{metrics} is damaged ({error!r}). Copy it again, or remove it.") from error
    return Fingerprints.load(Path(run)), reference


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


def _read(model: Model, data: Any, reading: Mapping[str, Any]) -> Cohort:
    """Read the stays. An every-hour model is tested at every hour, unless --hours or the labels name the times."""
    times = model.times
    if times.first != 0 or times.only or reading.get("hours") is not None:
        return read_for(model, data, **reading)
    if model.is_builtin:
        return _read_at_one_time(model, data, reading)
    reading = {**reading, "until_end": True}
    cohort = read_for(model, data, **reading)
    if cohort.own_times:
        return cohort
    if cohort.hours != times.last:
        cohort = read_for(model, data, **reading | {"hours": times.last})
    return for_training(cohort)


def _read_at_one_time(model: Model, data: Any, reading: Mapping[str, Any]) -> Cohort:
    """Read at the labels' own times, or else at the usual one: earlier, if a labelled outcome's hours end sooner."""
    hours = DEFAULT_HOURS
    if is_prepared(data):
        data = prepare(data)
        hours = data.hours or hours
    cohort = read_for(model, data, **reading)
    if cohort.own_times:
        return cohort
    ends = [model.times_of(index).last for index, outcome in enumerate(model.outcomes) if outcome in cohort.outcomes]
    hours = min([hours, *ends])
    if hours != DEFAULT_HOURS:
        return read_for(model, data, **{**reading, "hours": hours})
    return with_stays(cohort.subset(cohort.examples.labelled), cohort.examples.stay, hours)


def _ongoing(cohort: Cohort) -> Cohort:
    ended = cohort.stays.end[cohort.examples.stay] < cohort.examples.time
    if ended.all():
        raise InputError("Every stay ended before its prediction time. Check the stays' `end`, and --time-unit.")
    return cohort.subset(~ended).after(NOT_ENDED) if ended.any() else cohort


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
