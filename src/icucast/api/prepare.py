"""`prepare`: from any data to a cohort."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Cohort
from icucast.ingest.rebuild import rebuild_cohort
from icucast.ingest.spec import CohortSpec, Template
from icucast.outputs import check_folder, new_folder
from icucast.sources.formats import read_records
from icucast.sources.options import ReadOptions


def prepare(data: Any, out: str | PathLike | None = None, *, overwrite: bool = False, **reading: Any) -> Cohort:
    """Read data into a cohort, and save it in the folder `out` if one is given.

    `data` is a table or several (paths or pandas or Polars frames), a folder of tables, a PhysioNet, MIMIC
    or MEDS folder, or a prepared cohort. `reading` holds the options of `ReadOptions`.
    """
    if out is not None:
        check_folder(Path(out), overwrite, cohort=True)
    cohort = _cohort(data, ReadOptions.of(**reading), None)
    if out is not None:
        with new_folder(Path(out), overwrite, cohort=True) as draft:
            cohort.save(draft)
    return cohort


def prepare_for(like: Template, data: Any, **reading: Any) -> Cohort:
    """Read data for a model to score: with its variables, units, levels and ranges, and nothing inferred."""
    return _cohort(data, ReadOptions.of(**reading), like)


def is_prepared(data: Any) -> bool:
    """Whether the data is a cohort, or the folder of one."""
    match _parts(data):
        case [Path() as folder]:
            return (folder / "cohort.json").is_file()
        case [Cohort()]:
            return True
    return False


def _cohort(data: Any, reading: ReadOptions, like: Template | None) -> Cohort:
    spec = CohortSpec(reading, load_catalogue(reading.catalogue), like)
    parts = _parts(data)
    if is_prepared(data):
        return rebuild_cohort(parts[0] if isinstance(parts[0], Cohort) else Cohort.load(parts[0]), spec)

    from icucast.ingest.build import build_cohort  # a prepared cohort needs no table library
    from icucast.ingest.tasks import load_tasks

    if like:  # what a source may have to know of the model
        facts = tuple(variable.name for variable in like.variables if variable.static)
        outcomes = reading.outcome or tuple(outcome.name for outcome in like.outcomes)
        reading = replace(reading, facts=facts, outcome=outcomes, hours=spec.hours(None))
    if reading.tasks:
        reading = replace(reading, default_min_age=load_tasks(reading.tasks).min_age)
    source, records, labels = read_records(parts, reading)
    return build_cohort(records, replace(spec, options=replace(spec.options, labels=labels)), source)


def _parts(data: Any) -> list[Any]:
    parts = data if isinstance(data, list | tuple) else [data]
    return [Path(part) if isinstance(part, str | PathLike) else part for part in parts]
