"""What a file holds, by its first bytes and after unpacking it, whatever its name says."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from icucast import limits
from icucast.errors import InputError, listing
from icucast.sources.tables.rows import file_errors

TEXT_FILES = (".csv", ".tsv", ".txt", ".psv", ".tab")
PARQUET_FILES = (".parquet", ".pq")
EXCEL_FILES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_FILES = (*TEXT_FILES, *PARQUET_FILES, *EXCEL_FILES)
IGNORED_PREFIXES = (".", "~$", "readme", "licen")
_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_XLS = b"\xd0\xcf\x11\xe0"
_EXPORT = "Export the table as CSV, Parquet or Excel."
_UNPACK = "Unpack it, or pack it with gzip or zip."
_DATABASE = "Give the database as DATA, or export this table as CSV."
# What is not read as a table: where its signature stands, that signature, its name and the remedy.
_OTHERS = (
    (0, b"SQLite format 3\0", "a SQLite database", _DATABASE),
    (8, b"DUCK@\0", "a DuckDB database", _DATABASE),
    (4, b"Standard Jet DB", "an Access database", _EXPORT),
    (4, b"Standard ACE DB", "an Access database", _EXPORT),
    (0, b"ARROW1", "an Arrow or Feather file", _EXPORT),
    (0, b"\x89HDF", "an HDF5 file", _EXPORT),
    (12, b"\xc2\xea\x81\x60", "a SAS data set", _EXPORT),
    (0, b"HEADER RECORD*", "a SAS transport file", _EXPORT),
    (0, b"<stata_dta>", "a Stata file", _EXPORT),
    (0, b"$FL2", "an SPSS file", _EXPORT),
    (0, b"X\n\0\0", "an R data file", _EXPORT),
    (4, b"\nX\n\0", "an R data file", _EXPORT),
    (0, b"\x93NUMPY", "a NumPy array", _EXPORT),
    (0, b"\x80\x04\x95", "a Python pickle", _EXPORT),
    (0, b"\x80\x05\x95", "a Python pickle", _EXPORT),
    (0, b"%PDF-", "a PDF document", _EXPORT),
    (0, b"\x89PNG", "a PNG image", _EXPORT),
    (0, b"\xff\xd8\xff", "a JPEG image", _EXPORT),
    (4, b"1AY&SY", "packed with bzip2", _UNPACK),
    (0, b"\xfd7zXZ", "packed with xz", _UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "packed with Zstandard", _UNPACK),
    (0, b"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (0, b"Rar!\x1a", "a RAR archive", _UNPACK),
    (257, b"ustar", "a tar archive", "Unpack it, and name the folder."),
)


def content_kind(path: Path) -> str:
    """Whether a file holds "parquet", "excel" or "text". What is known to be none of these is refused by name."""
    with unpacked(path) as file:
        head = file.read(512)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((_ZIP, _XLS)):
        return "excel"
    for place, signature, name, remedy in _OTHERS:
        if head.startswith(signature, place):
            raise InputError(f"{path} is {name}. {remedy}")
    return "text"


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, of its gzipped content, or of the one table in a zip archive."""
    errors = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError)
    with file_errors(path, *errors), ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if file.peek(4).startswith(_GZIP):
            file = stack.enter_context(gzip.open(file))
        elif file.peek(4).startswith(_ZIP):
            archive = stack.enter_context(zipfile.ZipFile(path))
            if not _is_workbook(archive):
                file = stack.enter_context(archive.open(_only_table(path, archive)))
        yield file


def whole_content(path: Path) -> Path | bytes:
    """The path of a file that is not packed, or else its content, for the libraries that read no stream."""
    with unpacked(path) as file:
        if hasattr(file, "raw"):
            return path
        content = bytearray()
        while part := file.read(1 << 24):
            content += part
            check_expansion(path, len(content), file)
    return bytes(content)


def check_expansion(path: Path, size: int, file: object = None) -> None:
    """Refuse a small file that has unpacked to `size` bytes, as no table shrinks that much.

    A gzipped `file` states no size beforehand, so it is judged by the part that has been read.
    """
    packed = file.fileobj.tell() if isinstance(file, gzip.GzipFile) else path.stat().st_size  # type: ignore[union-attr]
    if size > max(limits.EXPANSION * packed, 1 << 23):
        raise InputError(
            f"{path} unpacks to more than {limits.EXPANSION} times its size, which is the limit. If it is a real "
            "table, unpack it or save it as CSV."
        )


def zipped_tables(path: Path) -> list[str]:
    """The names of the tables in a zip archive. A damaged one has none."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [member.filename for member in _tables(archive)]
    except zipfile.BadZipFile:
        return []


def _is_workbook(archive: zipfile.ZipFile) -> bool:
    return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())


def _tables(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    files = [member for member in archive.infolist() if not member.is_dir()]
    names = {member: PurePosixPath(member.filename.lower()) for member in files}
    shown = [member for member in files if not names[member].name.startswith(IGNORED_PREFIXES)]
    # pandas names the member of events.zip "events".
    return [member for member in shown if names[member].suffix in (*TABLE_FILES, "")]


def _only_table(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    tables = _tables(archive)
    if len(tables) != 1:
        raise InputError(
            f"{path} is a zip archive of {listing(archive.namelist())}, and not of one table. Unpack it, and name "
            "the folder or the files."
        )
    if tables[0].flag_bits & 1:
        raise InputError(f"{path} is locked with a password. Unpack it first.")
    check_expansion(path, tables[0].file_size)
    return tables[0]
