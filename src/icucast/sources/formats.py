"""The table of formats. Each is a module with `recognise(path)` and `read(path, options)`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from icucast.cohort.cohort import Outcome
from icucast.errors import InputError, listing
from icucast.sources.options import ReadOptions

if TYPE_CHECKING:
    from icucast.sources.records import Records


class Format(NamedTuple):
    module: str
    options: tuple[str, ...] = ()  # the options that it takes, among those that only some formats take
    several: bool = False  # whether `read` takes a list of paths


_TABLES = Format("tables.reader", ("stays", "static", "sheet"), several=True)
_MIMIC = Format("mimic.reader", ("min_age", "without"))
# In the order in which they are tried. Tables come last: anything may be one.
FORMATS = {
    "physionet2012": Format("physionet.year_2012", several=True),
    "physionet2019": Format("physionet.year_2019", several=True),
    "mimic3": _MIMIC,
    "mimic4": _MIMIC,
    "meds": Format("meds.reader"),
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
    name = options.format or _recognised(parts[0])
    if name not in FORMATS:
        raise InputError(f"There is no format {name}. Choose from {listing(FORMATS)}.")
    chosen = FORMATS[name]
    particular = {option for other in FORMATS.values() for option in other.options}
    if unusable := options.given(*sorted(particular.difference(chosen.options))):
        raise InputError(f"{listing(unusable)} cannot apply to data in the format {name}. Leave that out.")
    if chosen is _TABLES:
        return "table", _module(name).read(parts, options, learned)
    if not all(isinstance(part, Path) for part in parts) or (len(parts) > 1 and not chosen.several):
        raise InputError(f"Data in the format {name} is read from one folder. Name that folder.")
    records = _module(name).read(parts if chosen.several else parts[0], options)
    if name == "meds" and import_module("icucast.sources.meds.files").holds_labels(options.labels):
        return name, records  # labels in the MEDS format define the stays, so the reader has taken them
    add_labels(records, options, learned)
    return name, records


def _recognised(data: Any) -> str:
    if not isinstance(data, Path):
        return "table"
    # MIMIC and MEDS are folders, and their readers are slow to import.
    names = [name for name, known in FORMATS.items() if known.several or data.is_dir()]
    name = next(name for name in names if _module(name).recognise(data))
    return "mimic4" if name == "mimic3" and (data / "icu").is_dir() else name


def _module(name: str) -> Any:
    return import_module(f"icucast.sources.{FORMATS[name].module}")
