"""The files of MIMIC-III and MIMIC-IV as distributed, read in batches of typed columns."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.csv

from icucast.errors import InputError, listing
from icucast.progress import progress

_MODULES = ("hosp", "icu", "core")  # the folders of MIMIC-IV
_SUFFIXES = (".csv.gz", ".csv")  # of two copies, the later kind is read
_BLOCK_BYTES = 4 << 20  # Arrow decompresses up to 32 blocks ahead, in a thread of its own
_RENAMED = {"icustay_id": "stay_id", "iserror": "error", "icd9_code": "icd_code"}  # to MIMIC-IV's names

_TIMES = "intime outtime dob dischtime deathtime charttime chartdate storetime starttime endtime"
_TEXTS = (
    "gender first_careunit discharge_location value valueuom comments amountuom rateuom stopped statusdescription "
    "ordercategorydescription spec_type_desc org_name icd_code"
)
# Ids are numbers like the rest: a table that went through pandas spells them 200001.0 where some are empty.
_TYPES = dict.fromkeys(_TIMES.split(), pa.timestamp("us")) | dict.fromkeys(_TEXTS.split(), pa.string())


@dataclass(frozen=True)
class MimicTable:
    """One CSV file of a release. Its columns go by MIMIC-IV's names, in lower case."""

    path: Path
    header: dict[str, str]  # the file's spelling of each column

    @classmethod
    def open(cls, path: Path) -> Self:
        with _read_errors(path), pa.input_stream(path) as stream:
            first = stream.read(1 << 16).splitlines()[:1]
            names = next(csv.reader(line.decode("utf-8-sig") for line in first), [])
        return cls(path, {_RENAMED.get(name.lower(), name.lower()): name for name in names})

    def batches(self, required: list[str], optional: tuple[str, ...] = ()) -> Iterator[pa.RecordBatch]:
        """The rows, a few megabytes at a time. An optional column that the file lacks is all null."""
        if missing := [name for name in required if name not in self.header]:
            raise InputError(
                f"{self.path} has no column {listing(missing)}. Use the file as distributed, with its header."
            )
        names = [*required, *optional]
        types = {self.header.get(name, name): _TYPES.get(name, pa.float64()) for name in names}
        options = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            include_missing_columns=True,
            strings_can_be_null=True,
            null_values=[""],
        )
        with _read_errors(self.path), progress(f"Reading {self.path.name}") as advance:
            reader = pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES),
                pyarrow.csv.ParseOptions(newlines_in_values=True),
                options,
            )
            # A first batch of no rows, so that an empty table still has its columns.
            yield pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in types.values()], names)
            for batch in reader:
                yield batch.rename_columns(names)
                advance()

    def read(self, required: list[str], optional: tuple[str, ...] = ()) -> pl.DataFrame:
        return to_frame(list(self.batches(required, optional)))


def to_frame(batches: list[pa.RecordBatch]) -> pl.DataFrame:
    ids = pl.selectors.ends_with("id")
    return pl.DataFrame(pa.Table.from_batches(batches)).with_columns(ids.cast(pl.Int64, strict=False))


def find_tables(folder: Path) -> dict[str, Path]:
    """The CSV files of a release, by their names in lower case."""
    inner = [path for path in sorted(folder.iterdir()) if path.name.lower() in _MODULES and path.is_dir()]
    files = [path for parent in (folder, *inner) for path in parent.iterdir()]
    return {
        path.name.lower().removesuffix(suffix): path
        for suffix in _SUFFIXES
        for path in files
        if path.name.lower().endswith(suffix)
    }


@contextmanager
def _read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError, UnicodeDecodeError, csv.Error) as error:
        # Arrow quotes the row after its reason, and patients' rows stay out of messages.
        reason = str(error).partition(" columns, got ")[0].replace("Expected", "a row lacks the header's")
        cause = f"{reason} columns" if " columns, got " in str(error) else reason
        raise InputError(f"{path} is cut off or damaged ({cause}). Download or copy it again.") from None
