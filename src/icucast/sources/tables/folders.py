"""Which of the files that a user names, or that a folder or workbook holds, are the events, stays and labels."""

import re
from collections import Counter
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.tables.files import BESIDE_EVENTS, EXCEL_FILES, PARQUET_FILES, TEXT_FILES, sheet_names, suffix

_KINDS = (*TEXT_FILES, *PARQUET_FILES, *EXCEL_FILES)
_NO_TABLES = (".", "~$", "readme", "licen")
_NOT_INPUTS = re.compile(r"(?<![a-z])(label|outcome|prediction)s?(?![a-z])")


def classify_tables(parts: list[Any], options: ReadOptions, audit: Audit) -> tuple[list[Any], ReadOptions]:
    """The tables of events, and the options with any `stays` and `labels` that were found beside them."""
    named = [getattr(options, what) for what in BESIDE_EVENTS]
    events: list[Any] = []
    found: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, Path) or not part.is_dir():
            events.append(part)
            continue
        for inner in sorted(part.iterdir()):
            if inner.is_dir() and suffix(inner) in _KINDS:
                raise InputError(f"{inner} is a table in parts. Save it as one file, or give it as a frame.")
        for stem, path in _tables_in(part).items():
            if stem in BESIDE_EVENTS:
                found.setdefault(stem, path)
            elif any(same_table(path, other) for other in named):
                continue
            elif _NOT_INPUTS.search(stem):
                audit.notes.append(f"{path.name} is not read, as its name says that it holds no events.")
            else:
                events.append(path)
    events = list({_identity(table): table for table in events}.values())
    if not events:
        raise InputError(
            f"{listing(parts)} holds no table of events, and is no prepared cohort or known database. "
            "Name a CSV, Parquet or Excel file, or a folder of them."
        )
    for table in events:
        if len(sheets := sheet_names(table)) > 1:
            found = {what: table for what in BESIDE_EVENTS if what in sheets} | found
    return events, replace(options, **{what: table for what, table in found.items() if getattr(options, what) is None})


def same_table(one: Any, other: Any) -> bool:
    return _identity(one) == _identity(other)


def _identity(table: Any) -> Path | int:
    return Path(table).resolve() if isinstance(table, str | PathLike) else id(table)


def _tables_in(folder: Path) -> dict[str, Path]:
    """By their names in lower case, without endings."""
    files = [path for path in sorted(folder.iterdir()) if suffix(path) in _KINDS and path.is_file()]
    stems = {path: path.name.lower().removesuffix(".gz").removesuffix(suffix(path)) for path in files}
    stems = {path: stem for path, stem in stems.items() if not path.name.lower().startswith(_NO_TABLES)}
    for repeated, count in Counter(stems.values()).most_common(1):
        if count > 1:
            twins = listing(path.name for path, stem in stems.items() if stem == repeated)
            raise InputError(
                f"{folder} holds {twins}, which may be one table twice. Remove one, or name the files to read."
            )
    return {stem: path for path, stem in stems.items()}
