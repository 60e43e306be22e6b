"""`prepare`: from any data to a cohort."""

from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from icucast.api.recognition import describe_names
from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Cohort
from icucast.cohort.schedule import for_training
from icucast.errors import InputError
from icucast.ingest.rebuild import check_options, rebuild_cohort
from icucast.ingest.spec import CohortSpec, Template
from icucast.outputs import check_folder, new_folder
from icucast.settings import SWITCH, check
from icucast.sources.formats import UnknownTables, read_records
from icucast.sources.options import ReadKeywords, ReadOptions, documents_reading
from icucast.sources.sql import as_source


@documents_reading
def prepare(
    data: Any,
    out: str | PathLike | None = None,
    *,
    every_hour: bool = False,
    overwrite: bool = False,
    **reading: Unpack[ReadKeywords],
) -> Cohort:
    """Read data into a cohort, and save it in the folder `out` if one is given.

    Parameters
    ----------
    data : path, frame, list of these, or Cohort
        One or more tables of events (files, or pandas or Polars frames), a folder of tables, a SQLite or DuckDB
        file, a database URL, a PhysioNet, MIMIC, MEDS, eICU, CLIF, OMOP or YAIB folder, or a prepared cohort
        or its folder.
    out : path, optional
        The folder to save the cohort in. Without it, nothing is written.
    every_hour : bool, default False
        Give each stay an example at every step, as `train` does with the same keyword.
    overwrite : bool, default False
        Whether to replace a cohort that is already in `out`.

    Returns
    -------
    Cohort
        The stays, their events and their labels. Its `audit` says what became of every row.
    """
    check("every_hour", every_hour, SWITCH)
    options = ReadOptions.of(**reading)
    if out is not None:
        check_folder(Path(out), overwrite, cohort=True)
    try:
        cohort = _cohort(data, replace(options, until_end=True) if every_hour else options, None)
    except UnknownTables as error:
        if out is None:
            raise
        raise _with_draft_saved(error, Path(out)) from None
    if every_hour:
        cohort = for_training(cohort)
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


def _with_draft_saved(error: UnknownTables, out: Path) -> InputError:
    """Save the drafted layout beside `out`, and name it. A file that is there may hold corrections, and stays."""
    path = out.with_name(f"{out.name}.layout.toml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(error.draft)
    except OSError:
        return error
    return InputError(f"{error.problem} Or correct the layout drafted in {path}, and pass it with --layout.")


def _cohort(data: Any, options: ReadOptions, like: Template | None) -> Cohort:
    spec = CohortSpec(options, load_catalogue(options.catalogue, like.variables if like else ()), like)
    parts = _parts(data)
    if not is_prepared(data):
        return _from_raw(parts, spec)
    return _from_prepared(parts[0] if isinstance(parts[0], Cohort) else Cohort.load(parts[0]), spec)


def _from_raw(parts: list[Any], spec: CohortSpec) -> Cohort:
    from icucast.ingest.build import build_cohort  # a prepared cohort needs no table library
    from icucast.ingest.tasks import load_tasks

    options = replace(spec.options, within=spec.within())
    if spec.like:  # what a source may have to know of the model
        facts = _fact_names(spec, spec.like)
        options = replace(options, facts=facts, outcome=spec.asked(), hours=spec.hours(None), step=spec.step())
        options = replace(options, catalogue=spec.catalogue)  # type: ignore[arg-type]
    if options.tasks:
        tasks = load_tasks(options.tasks)
        options = replace(options, default_min_age=tasks.min_age, default_span=tasks.span)
    if spec.like:
        options = replace(options, default_span=spec.like.span)
    source, records = read_records(parts, options, spec.learned())
    if (options.span or options.default_span) not in (None, records.span):
        records.audit.notes.append("Only MIMIC's tables are read by hospital admission. The stays are this data's own.")
    cohort = build_cohort(records, spec, source)
    if not spec.like:
        cohort.audit.names += describe_names(cohort, spec.catalogue)
    return cohort


def _fact_names(spec: CohortSpec, like: Template) -> tuple[str, ...]:
    """The columns of a stays table that may hold a model's facts, under any of their spellings."""
    options = spec.options
    names = list(options.rename)
    for variable in like.variables:
        entry = spec.catalogue.find(variable.concept) if variable.concept else None
        if variable.static or (entry and entry.steady):
            names += [variable.name, *dict(variable.spellings), *([entry.name, *entry.aliases] if entry else [])]
    learned = {variable.name for variable in like.variables if variable.static}
    if options.labels is not None and str(options.stays) == str(options.labels):  # then `weight` is for sampling
        names = [name for name in names if name in learned or name.casefold() != "weight"]
    return tuple(dict.fromkeys(names))


def _from_prepared(cohort: Cohort, spec: CohortSpec) -> Cohort:
    check_options(spec)
    cohort = replace(cohort, audit=deepcopy(cohort.audit))  # so that the caller's cohort does not change
    if spec.options.labels is None:
        return rebuild_cohort(cohort, spec, labels=None)

    from icucast.sources.tables.labels import read_labels  # only a labels table needs a table library

    cohort.audit.rows = {table: rows for table, rows in cohort.audit.rows.items() if not table.startswith("labels")}
    options = replace(spec.options, within=spec.within())
    labels, stays = read_labels(options, cohort.stays, spec.learned(), cohort.audit)
    return rebuild_cohort(replace(cohort, stays=stays), spec, labels)


def _parts(data: Any) -> list[Any]:
    parts = data if isinstance(data, list | tuple) else [data]
    return [as_source(part) if isinstance(part, str | PathLike) else part for part in parts]
