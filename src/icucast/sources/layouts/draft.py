"""A first layout for tables that are not understood, drafted from their columns for the user to correct.

Roles are guessed here and nowhere else: nothing is read by a draft until the user passes it with --layout.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from icucast.catalogue.concepts import Catalogue, load_catalogue
from icucast.catalogue.matches import close_matches
from icucast.errors import InputError
from icucast.sources.layouts.joined import Store, table_key
from icucast.sources.options import ReadOptions
from icucast.sources.sql import Database
from icucast.sources.tables.columns import as_text
from icucast.sources.tables.files import open_table
from icucast.sources.tables.headers import header_key
from icucast.sources.tables.rows import Table
from icucast.sources.tables.workbooks import BESIDE_EVENTS

_MOST_TABLES = 100
_MOST_NAMES = 200
_FEWEST_STAYS = 3  # with a name that is shown; a rarer one may be a person's
# For each role, patterns of a column's name without its case and punctuation, the likeliest first.
_HINTS = {
    "id": ("stay", "encounter|enc(id|no)|csn", "visit|admission|hadm|hospitali[sz]ation|case|episode", "id$"),
    "patient": ("^(patient|pat|subject|person)(id|no|num|number)?$|mrn",),
    "start": ("(icu|unit).*(in|admi|start)", "intime|admit|admission(time|date|dt|ts)|start|begin"),
    "end": ("(icu|unit).*(out|disch|end)", "outtime|disch.*(time|date|dt|ts|at|d)$|^end|end(time|date)|left"),
    "time": ("charttime|^time", "time|dttm|offset|hour|minute", "date|(taken|recorded|measured|collected|drawn)|at$"),
    "known": ("(resulted|result|report|stor|verif|entry|entered|filed).*(time|dttm|date|offset|dt|ts|at)$",),
    "birth": ("birth|^dob$",),
    "discharge": ("disch.*(time|date|dttm|offset|dt|ts|at)$",),
    "status": ("disposition|dispo$|disch.*(status|to|destination|category)$|^(status|outcome|vitalstatus)$",),
    "value": ("valuenum|numeric", "value$|result$|reading$", "^val|amount"),
    "unit": ("units?$|uom",),
    "name": ("variable|parameter|label|category", "name|test|item|measure|concept|code|type"),
}
_OPENING = """\
# A draft from the names of the columns. Check every line against your data, then pass this file with --layout.
# A line that begins with # has no effect until the # is removed.
# time_unit = "minutes"  # where times are numbers, and not hours since admission
"""


@dataclass(eq=False)
class Sample:
    """The first rows of a table."""

    name: str
    table: Table
    rows: pl.DataFrame

    @classmethod
    def of(cls, name: str, table: Table) -> Self:
        rows = next(iter(table.raw_batches()), pl.DataFrame(schema=dict.fromkeys(table.columns, pl.String)))
        plain = [column for column in table.columns if not rows[column].dtype.is_nested()]
        return cls(name, replace(table, columns=plain), rows)

    def guess(self, role: str, *taken: str | None) -> str | None:
        free = [column for column in self.table.columns if column not in taken]
        return next((name for hint in _HINTS[role] for name in free if re.search(hint, header_key(name))), None)

    def column(self, key: str) -> str | None:
        return next((column for column in self.table.columns if header_key(column) == key), None)

    def is_unique(self, column: str) -> bool:
        return not self.rows[column].is_duplicated().any()


def draft_layout(place: Path | Database, options: ReadOptions) -> str | None:
    """A layout as text, or None where the tables have the columns of plain ones and need none."""
    samples = []
    for name, source in list(Store(place, options).sources.items())[:_MOST_TABLES]:
        with suppress(InputError):  # such as a README
            samples.append(Sample.of(name, open_table(source, options, "events")))
    if all(map(_is_plain, samples)):
        return None
    catalogue = load_catalogue(options.catalogue)
    key = _stay_key(samples)
    ids = {sample.name: column for sample in samples if (column := sample.column(key))}
    of_stays = [sample for sample in samples if sample.name in ids]
    one_row_each = [sample for sample in of_stays if sample.is_unique(ids[sample.name])]
    stays = max(one_row_each, key=lambda sample: (bool(sample.guess("start")), len(sample.rows)), default=None)
    dictionaries = [sample for sample in samples if sample.name not in ids]

    sections = [_stays(stays, ids[stays.name], catalogue) if stays else ["[stays]", *_keys(table=None, id=None)]]
    sections += [_labels(sample, ids[sample.name], catalogue) for sample in one_row_each]
    sections += [
        _events(sample, ids[sample.name], dictionaries, catalogue) for sample in of_stays if sample not in one_row_each
    ]
    sections.append([f"# {_quoted(sample.name)} has {_quoted(sample.table.columns)}" for sample in dictionaries])
    return "\n".join([_OPENING, *("\n".join(lines) + "\n" for lines in sections if lines)])


def _is_plain(sample: Sample) -> bool:
    timed = table_key(sample.name) in BESIDE_EVENTS or sample.column("time") or sample.column("date")
    return bool(timed and sample.column("stayid"))


def _stay_key(samples: list[Sample]) -> str:
    """The column that most looks like a stay's id, among those that several tables share."""
    keys = [header_key(column) for sample in samples for column in sample.table.columns]

    def likelihood(key: str) -> tuple[bool, int, int]:
        hint = next((place for place, hint in enumerate(_HINTS["id"]) if re.search(hint, key)), len(_HINTS["id"]))
        return keys.count(key) > 1, -hint, keys.count(key)

    return max(keys, key=likelihood)


def _stays(sample: Sample, stay: str, catalogue: Catalogue) -> list[str]:
    patient = sample.guess("patient", stay)
    start = sample.guess("start", stay)
    end = sample.guess("end", stay, start)
    roles = {"id": stay, "patient": patient, "start": start, "end": end}
    if start and (birth := sample.guess("birth")):
        roles["birth"] = birth
    left = sample.guess("discharge", end) or end
    status = sample.guess("status", left)
    others = [column for column in sample.table.columns if column not in (*roles.values(), left, status)]
    heading = "[stays.static]  # only what is known at admission"
    lines = ["[stays]", *_keys(table=sample.name, **roles), "", heading, *_variables(others, catalogue)]
    if left and status:
        died = f"died = []  # the cells of {_quoted(status)} that mean death"
        discharge = ["[discharge]  # gives the outcome mortality", *_keys(time=left, status=status), died]
        lines += ["", *_inactive(discharge)]
    return lines


def _labels(sample: Sample, stay: str, catalogue: Catalogue) -> list[str]:
    """The columns with two values, which may be outcomes. Choosing one is the user's business."""
    names = [name for name in sample.table.columns if not catalogue.find(name)]
    binary = [name for name in names if len({*sample.rows[name].unique()} - {None, ""}) == 2]
    if not binary:
        return []
    columns = ", ".join(f"{_quoted(column)} = {_quoted(column)}" for column in binary)
    return _inactive(["[labels]", *_keys(table=sample.name, stay=stay), f"columns = {{ {columns} }}"])


def _events(sample: Sample, stay: str, dictionaries: list[Sample], catalogue: Catalogue) -> list[str]:
    known = sample.guess("known", stay)
    time = sample.guess("time", stay, known) or known
    if time is None:  # such as diagnoses, which are coded after discharge
        return [f"# {_quoted(sample.name)} has no column of times, and is not read: {_quoted(sample.table.columns)}"]
    lines = ["[[events]]", *_keys(table=sample.name, stay=stay, time=time)]
    if known and known != time:
        lines += _keys(known=known)
    value = sample.guess("value", stay, time, known)
    unit = sample.guess("unit", stay, time, known, value)
    taken = (stay, time, known, value, unit)
    coded = (name for name in sample.table.columns if any(other.column(header_key(name)) for other in dictionaries))
    name = sample.guess("name", *taken) or next((name for name in coded if name not in taken), None)
    if not (name and value):
        columns = [column for column in sample.table.columns if column not in (stay, time, known)]
        return [*lines, "", "[events.columns]", *_variables(columns, catalogue)]

    names = as_text(sample.rows[name])
    for dictionary in dictionaries:
        key = dictionary.column(header_key(name))
        if key and dictionary.is_unique(key) and (label := dictionary.guess("name", key)):
            lines.append(f"join = [{{ table = {_quoted(dictionary.name)}, on = {_quoted(name)} }}]")
            names = names.replace(as_text(dictionary.rows[key]), as_text(dictionary.rows[label]))
            unit = unit or dictionary.guess("unit", key, label)
            name = label
            break
    lines += _keys(name=name, value=value, unit=unit)
    pairs = pl.DataFrame({"name": names, "stay": sample.rows[stay]}).drop_nulls().unique()
    common = pairs.group_by("name").len().filter(pl.col("len") >= _FEWEST_STAYS).sort(-pl.col("len").cast(int), "name")
    if unknown := [text for text in common["name"] if not catalogue.find(text)][:_MOST_NAMES]:
        heading = "[events.names]  # the catalogue lacks these, so each is a variable of its own unless it is mapped"
        lines += ["", heading, *_variables(unknown, catalogue)]
    return lines


def _variables(names: list[str], catalogue: Catalogue) -> list[str]:
    """A line for each name. It is in effect only where the catalogue knows that very name."""
    matches = close_matches(names[:_MOST_NAMES], catalogue)
    return [
        f"{_quoted(name)} = {_quoted(entry.name)}"
        if (entry := catalogue.find(name))
        else f"# {_quoted(name)} = {_quoted(matches.get(name, name))}"
        for name in names[:_MOST_NAMES]
    ]


def _keys(**values: str | None) -> list[str]:
    return [f"{key} = {_quoted(value)}" if value else f'# {key} = ""' for key, value in values.items()]


def _inactive(lines: list[str]) -> list[str]:
    return [f"# {line}" for line in lines]


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)  # which is TOML too
