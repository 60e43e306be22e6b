"""`evaluate`: the evidence for a saved model on another cohort."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from icucast.api.prepare import prepare_for
from icucast.api.train import Run
from icucast.cohort.cohort import Cohort
from icucast.cohort.schedule import for_training
from icucast.cohort.splits import class_counts
from icucast.errors import InputError, listing
from icucast.evidence import gather
from icucast.evidence.measurements import profile, shift
from icucast.evidence.recalibration import recalibrated
from icucast.evidence.small_cells import MIN_PATIENTS
from icucast.model import Model, load
from icucast.outputs import check_folder, new_folder, plain
from icucast.recipes.method import Predictions
from icucast.report.run_page import METRICS, write_evidence
from icucast.report.summary import summary
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.overlap import unseen


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any] = field(repr=False)  # as in metrics.json
    folder: Path | None
    summary: str = field(repr=False)  # a few lines of plain text


def evaluate(
    run: str | PathLike[str] | Run | Model,
    data: Any,
    out: str | PathLike[str] | None = None,
    *,
    recalibrate: str | PathLike[str] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Evaluation:
    """Score labelled stays with a saved model, and write `metrics.json` and `report.html` to `out`.

    Stays of patients whose labels were in training are left out. `recalibrate` names a folder for a copy of
    the run with its calibration refitted on these stays. `reading` is as for `prepare`.
    """
    _check_folders(run, [Path(folder) for folder in (out, recalibrate) if folder is not None], overwrite)
    model, fingerprints, reference = _opened(run)
    model.require_predictor()
    cohort, overlap = unseen(_labelled(model, _read(model, data, reading)), fingerprints)

    cohort = _reportable(cohort)
    names = [outcome.name for outcome in model.outcomes]
    columns = [names.index(outcome.name) for outcome in cohort.outcomes]
    predictions = Predictions(*(part[:, columns] for part in model.score(cohort)))
    found = gather.of_evaluation(model, cohort, predictions)
    found |= {"overlap": overlap, "reference": reference}
    found["shift"] = None if reference is None else shift(reference, found["cohort"])

    with ExitStack() as drafts:
        if recalibrate is not None:
            copy, found["recalibration"] = recalibrated(model, cohort, predictions)
            folder = drafts.enter_context(new_folder(Path(recalibrate), overwrite))
            copy.save(folder)
            write_evidence(found, folder)
            if fingerprints is not None:  # these patients' labels are now part of the model too
                fingerprints.joined(Fingerprints.of(cohort)).save(folder)
        if out is not None:
            write_evidence(found, drafts.enter_context(new_folder(Path(out), overwrite)))
    return Evaluation(plain(found), None if out is None else Path(out), summary(found))


def _check_folders(run: Any, written: list[Path], overwrite: bool) -> None:
    source = run.folder if isinstance(run, Run) else None if isinstance(run, Model) else Path(run)
    folders = [folder.resolve() for folder in written]
    for place, folder in enumerate(folders):
        holds_run = source is not None and source.resolve().is_relative_to(folder)
        if holds_run or any(other.is_relative_to(folder) for other in folders[:place] + folders[place + 1 :]):
            raise InputError(
                f"{written[place]} would replace the run or another result. Give --out and --recalibrate "
                "folders of their own."
            )
        check_folder(written[place], overwrite)


def _opened(run: Any) -> tuple[Model, Fingerprints | None, dict[str, Any] | None]:
    """The model and, where the run has them, its fingerprints and the profile of its training data."""
    if isinstance(run, Run):
        return run.model, run.fingerprints, profile(run.metrics)
    if isinstance(run, Model):
        return run, None, None
    model, metrics = load(run), Path(run) / METRICS
    try:
        reference = profile(json.loads(metrics.read_text(encoding="utf-8"))) if metrics.exists() else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{metrics} is damaged ({error!r}). Copy it again, or remove it.") from error
    return model, Fingerprints.load(Path(run)), reference


def _read(model: Model, data: Any, reading: dict[str, Any]) -> Cohort:
    """An every-hour model is tested at every hour, unless --hours or the labels name the times."""
    times = model.times
    hourly = times.first == 0 and not times.only and reading.get("hours") is None
    reading = reading | {"until_end": True} if hourly else reading
    cohort = prepare_for(model, data, **reading)
    if not hourly or cohort.own_times:
        return cohort
    if cohort.hours != times.last:
        cohort = prepare_for(model, data, **reading | {"hours": times.last})
    return for_training(cohort)


def _labelled(model: Model, cohort: Cohort) -> Cohort:
    """The examples that have a label, at times for which the model gives a prediction."""
    known = np.flatnonzero(~np.isnan(cohort.examples.labels).all(axis=0))
    if not len(known):
        names = listing(outcome.name for outcome in model.outcomes)
        raise InputError(f"The data has no labels for {names}. Give them with --labels.")
    labelled, covered = cohort.examples.labelled, model.times.cover(cohort.examples.time)
    if model.times.only or not (labelled & covered).any():
        model.times.require(cohort.examples.time[labelled])
    if outside := (labelled & ~covered).sum():
        cohort.audit.notes.append(f"{outside:,} labels outside the model's {model.times} are left out.")
    return cohort.with_outcomes(known.tolist()).subset(labelled & covered).after("with a label")


def _reportable(cohort: Cohort) -> Cohort:
    """Without outcomes whose figures would describe a handful of patients."""
    enough = class_counts(cohort).sum(axis=1) >= MIN_PATIENTS
    scarce = listing(outcome.name for outcome, kept in zip(cohort.outcomes, enough, strict=True) if not kept)
    if not enough.any():
        raise InputError(
            f"Fewer than {MIN_PATIENTS} patients who can test the model have a label for {scarce}. Label more."
        )
    if scarce:
        cohort.audit.notes.append(f"Not evaluated, as fewer than {MIN_PATIENTS} patients have a label: {scarce}.")
    cohort = cohort.with_outcomes(np.flatnonzero(enough).tolist())
    return cohort.subset(cohort.examples.labelled)
