"""Which of the files that a user names, or that a folder or workbook holds, are the events, stays and labels."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from icucast.cohort.audit import Audit
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.sql import Database, is_folder
from icucast.sources.tables.containers import IGNORED_PREFIXES, TABLE_FILES, zipped_tables
from icucast.sources.tables.files import suffix
from icucast.sources.tables.workbooks import BESIDE_EVENTS, sheet_names

_NOT_INPUTS = re.compile(r"(?<![a-z])(label|outcome|prediction)s?(?![a-z])")


def classify_tables(parts: list[Any], options: ReadOptions, audit: Audit) -> tuple[list[Any], ReadOptions]:
    """The tables of events, and the options with any `stays` and `labels` that were found beside them."""
    for database in (part for part in parts if isinstance(part, Database)):  # --stays and --labels may name a table
        given = {what: getattr(options, what) for what in BESIDE_EVENTS if isinstance(getattr(options, what), str)}
        tables: dict[str, Any] = {what: database.tables.get(name, name) for what, name in given.items()}
        options = replace(options, **tables)
    named = [getattr(options, what) for what in BESIDE_EVENTS]
    events: list[Any] = []
    found: dict[str, Any] = {}
    for part in parts:
        if not is_folder(part):
            events.append(part)
            continue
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


def _tables_in(folder: Path | Database) -> dict[str, Any]:
    """A folder's tables, by their names in lower case and without suffixes."""
    if isinstance(folder, Database):
        return {
            name.lower() if name.lower() not in folder.tables else name: table for name, table in folder.tables.items()
        }
    tables: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if suffix(path) in TABLE_FILES and path.is_dir():
            raise InputError(f"{path} is a table in parts. Save it as one file, or give it as a frame.")
        is_table = suffix(path) in TABLE_FILES and path.is_file() and not name.startswith(IGNORED_PREFIXES)
        if not is_table or name.endswith(".zip"):
            continue
        stem = name.removesuffix(".gz").removesuffix(suffix(path))
        if stem in tables:
            raise InputError(
                f"{folder} holds {tables[stem].name}, {path.name}, which may be one table twice. "
                "Remove one, or name the files to read."
            )
        tables[stem] = path
    for path in sorted(folder.glob("*.[zZ][iI][pP]")):
        inside = [Path(name).stem.lower() for name in zipped_tables(path)] if path.is_file() else []
        stem = path.stem.lower().removesuffix(suffix(path))
        if len(inside) == 1 and inside[0] not in tables:  # else it is what the folder was unpacked from
            tables.setdefault(stem, path)
    return tables
