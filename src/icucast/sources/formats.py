"""The table of formats. Each is a module with `read(path, options)` and a way to recognise its files.

The formats that layouts describe share one module, which tells them apart. Whatever is not recognised is read as
plain tables.
"""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from icucast.cohort.cohort import Outcome
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions
from icucast.sources.sql import Database, is_folder

if TYPE_CHECKING:
    from icucast.sources.records import Records


class UnknownTables(InputError):
    """Tables that need a layout. `problem` is what stopped the reading, and `draft` a layout to start from."""

    def __init__(self, problem: str, draft: str) -> None:
        super().__init__(f"{problem} Or correct this layout, save it as a file, and pass it with --layout:\n\n{draft}")
        self.problem = problem
        self.draft = draft

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.problem, self.draft)


class Format(NamedTuple):
    module: str
    options: tuple[str, ...] = ()  # the options that it takes, among those that only some formats take
    several: bool = False  # whether `read` takes a list of paths


_TABLES = Format("tables.reader", ("stays", "static", "sheet"), several=True)
_MIMIC = Format("mimic.reader", ("min_age", "span", "without"))
_LAYOUT = Format("layouts.reader", ("min_age", "without", "layout"))
# In the order in which they are tried. Tables come last: anything may be one.
FORMATS = {
    "physionet2012": Format("physionet.year_2012", several=True),
    "physionet2019": Format("physionet.year_2019", several=True),
    "mimic3": _MIMIC,
    "mimic4": _MIMIC,
    "meds": Format("meds.reader"),
    **dict.fromkeys(("eicu", "clif", "omop", "yaib"), _LAYOUT),
    "table": _TABLES,
    "wide": _TABLES,
}


def read_records(parts: list[Any], options: ReadOptions, learned: tuple[Outcome, ...] | None) -> tuple[str, "Records"]:
    """The name of the data's format, and its records with their labels. `learned` are a model's outcomes."""
    from icucast.sources.tables.labels import add_labels  # it needs Polars, and importing this module must not

    if not parts:
        raise InputError("No data was given. Name a file or a folder.")
    for part in parts:
        if isinstance(part, Path) and not part.exists():
            raise InputError(f"{part} does not exist. Check the path.")
    if options.format and options.format not in FORMATS:
        raise InputError(f"There is no format {options.format}. Choose from {listing(FORMATS, len(FORMATS))}.")
    if options.format and options.layout:
        raise InputError("--format and --layout both say what the tables are. Choose one.")
    name = "layout" if options.layout else options.format or _recognised(parts[0], options)
    chosen = FORMATS.get(name, _LAYOUT)
    particular = {option for other in FORMATS.values() for option in other.options}
    if chosen is _LAYOUT:
        particular.add("columns")  # the layout names them
    if unusable := options.given(*sorted(particular.difference(chosen.options))):
        raise InputError(f"{listing(unusable)} cannot apply to data in the format {name}. Leave that out.")
    if chosen is _TABLES:
        return "table", _read_tables(parts, options, learned)
    kinds = (Path, Database) if chosen is _LAYOUT else Path
    if not all(isinstance(part, kinds) for part in parts) or (len(parts) > 1 and not chosen.several):
        raise InputError(f"Data in the format {name} is read from one folder. Name that folder.")
    if name == "meds":  # labels in the MEDS format define the stays, so this reader takes the labels itself
        return name, _module(chosen).read(parts[0], options, learned)
    records = _module(chosen).read(parts if chosen.several else parts[0], replace(options, format=name))
    add_labels(records, options, learned)
    return name, records


def _read_tables(parts: list[Any], options: ReadOptions, learned: tuple[Outcome, ...] | None) -> "Records":
    """Read plain tables. Where a folder's tables are not such, the error comes with a draft of a layout."""
    try:
        return _module(_TABLES).read(parts, options, learned)
    except InputError as error:
        from icucast.sources.layouts.draft import draft_layout

        described = options.given("format", "columns", "stays")
        if len(parts) == 1 and is_folder(parts[0]) and not described and (draft := draft_layout(parts[0], options)):
            raise UnknownTables(str(error), draft) from None
        raise


def _recognised(data: Any, options: ReadOptions) -> str:
    if isinstance(data, Path):
        for name, known in FORMATS.items():
            # MIMIC and MEDS are folders, and their readers are slow to import.
            if known not in (_LAYOUT, _TABLES) and (known.several or data.is_dir()) and _module(known).recognise(data):
                return "mimic4" if name == "mimic3" and (data / "icu").is_dir() else name
    # Whoever names the columns means the tables to be read as plain ones.
    if is_folder(data) and not options.columns:
        return _module(_LAYOUT).recognised(data, options) or "table"
    return "table"


def _module(known: Format) -> Any:
    return import_module(f"icucast.sources.{known.module}")
