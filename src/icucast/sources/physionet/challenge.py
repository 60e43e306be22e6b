"""What the PhysioNet challenges share: a small text file for each stay, in a folder or an archive."""

import os
import re
import tarfile
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import polars as pl

from icucast.errors import InputError, listing
from icucast.sources.records import STAYS

_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".tar.xz", ".zip")


class StayFile(NamedTuple):
    """The file of one stay, in memory."""

    where: str  # for messages
    stem: str
    split: str  # the name of its folder
    content: bytes


@dataclass(frozen=True)
class Challenge:
    """How the files of one challenge are named, and how they begin."""

    name: str
    sets: str  # the pattern of its folders' names
    files: str  # the pattern of its stays' file names
    header: bytes  # how those files begin

    def recognise(self, path: Path) -> bool:
        if path.is_file() and not path.name.lower().endswith(_ARCHIVES):
            with path.open("rb") as file:
                return file.read(100).removeprefix(BOM_UTF8).startswith(self.header)
        first = next(self._files(path), None)
        return first is not None and first.content.startswith(self.header)

    def read(self, paths: list[Path]) -> list[StayFile]:
        files = [file for path in dict.fromkeys(paths) for file in self._files(path)]
        if not files:
            raise InputError(f"{listing(paths)} holds no {self.name} records. Name the folder of their files.")
        for file in files:
            if not file.content.startswith(self.header):
                raise InputError(
                    f"{file.where} does not begin with {self.header.decode()}, as {self.name} "
                    "records do. Copy it again, or remove it."
                )
        return files

    def _files(self, path: Path) -> Iterator[StayFile]:
        if path.is_dir():
            names = sorted(os.listdir(path))  # noqa: PTH208  (a set has thousands of files)
            folder = str(path)
            split = path.resolve().name
            for name in filter(re.compile(self.files).fullmatch, names):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123  (thrice as quick)
                    yield _stay_file(file.name, name, split, file.readall())
            sets = list(filter(re.compile(rf"(?:{self.sets})(?:\..*)?").fullmatch, names))
            for name in sets:
                # A set that is there both packed and unpacked is read once, in the form whose name sorts first.
                first = min(other for other in sets if other.partition(".")[0] == name.partition(".")[0])
                if (path / name).is_dir() or (name.endswith(_ARCHIVES) and name == first):
                    yield from self._files(path / name)
        elif path.name.lower().endswith(_ARCHIVES):
            for member, content in _members(path, self.files):
                yield _stay_file(f"{path}: {member}", member.name, member.parent.name, content)
        elif path.is_file():
            yield _stay_file(str(path), path.name, path.resolve().parent.name, path.read_bytes())


def read_rows(files: list[StayFile], schema: dict[str, pl.DataType], separator: str) -> pl.DataFrame:
    """The rows of all the files below their headers, parsed in one go, with the `stay` of each."""
    bodies = [file.content.partition(b"\n")[2] for file in files]
    sizes = [body.count(b"\n") for body in bodies]
    for file, body, rows in zip(files, bodies, sizes, strict=True):
        if body.count(separator.encode()) != rows * (len(schema) - 1) or body.endswith(f"{separator}\n".encode()):
            raise InputError(f"{file.where} is cut off, or a row does not have {len(schema)} cells. Copy it again.")
    try:
        table = _parsed(b"".join(bodies), schema, separator)
    except pl.exceptions.PolarsError:  # parse the files one by one, to name the one at fault
        for file, body in zip(files, bodies, strict=True):
            try:
                _parsed(body, schema, separator)
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{file.where}: {str(error).splitlines()[0]}. Correct that cell.") from error
        raise
    # Filtering is many times slower where the columns are cut into unequal chunks.
    return table.rechunk().with_columns(stay=np.repeat(np.arange(len(files), dtype=np.uint32), sizes))


def stays_table(files: list[StayFile], ids: list[str]) -> pl.DataFrame:
    table = pl.DataFrame({"stay_id": ids, "split": [file.split for file in files]})
    if len(repeated := table.filter(pl.col("stay_id").is_duplicated())["stay_id"]):
        places = [file.where for file, stay in zip(files, ids, strict=True) if stay == repeated[0]]
        raise InputError(f"Stay {repeated[0]} is in {listing(places)}. Keep one of them.")
    return table.select("stay_id", patient_id=None, start=None, end=None, split="split").cast(STAYS)


def _parsed(rows: bytes, schema: dict[str, pl.DataType], separator: str) -> pl.DataFrame:
    if not rows:
        return pl.DataFrame(schema=schema)
    return pl.read_csv(rows, has_header=False, schema=schema, separator=separator, quote_char=None, null_values="NaN")


def _stay_file(where: str, name: str, split: str, content: bytes) -> StayFile:
    content = content.removeprefix(BOM_UTF8).replace(b"\r", b"").rstrip() + b"\n"
    return StayFile(where, name.rpartition(".")[0], split, content)


def _members(archive: Path, pattern: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The matching files of an archive, read in memory: nothing is unpacked to disk."""
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as packed:
                for name in map(PurePosixPath, packed.namelist()):
                    if re.fullmatch(pattern, name.name):
                        yield name, packed.read(str(name))
            return
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if member.isfile() and re.fullmatch(pattern, name.name) and (file := tar.extractfile(member)):
                    yield name, file.read()
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{archive} is cut off or damaged ({error}). Copy or fetch it again.") from error
