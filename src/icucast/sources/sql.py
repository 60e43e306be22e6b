"""SQLite and DuckDB files and databases at a URL, whose tables are read like the files of a folder.

Nothing but SELECT is sent, over a read-only connection. Drivers and Polars are imported only once they are needed.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from icucast.errors import InputError

if TYPE_CHECKING:
    import polars as pl

_BATCH_ROWS = 1 << 17
# Path() leaves one slash of the two. A scheme has two letters or more, unlike a Windows drive.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]+)(?:\+\w+)?://?(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_POSTGRESQL = ("postgresql", "postgres")


def as_source(given: str | PathLike) -> "Path | Database":
    """The database that a URL or a file stands for, and anything else as a path."""
    text = str(given)
    url = _URL.fullmatch(text)
    if url and ("://" in text or not Path(text).exists()):
        scheme = url["scheme"].lower()
        if scheme not in ("sqlite", "duckdb"):
            return Database("postgresql" if scheme in _POSTGRESQL else scheme, f"{scheme}://{url['rest']}")
        text = url["rest"].removeprefix("/")  # as SQLAlchemy writes them: sqlite:///relative, sqlite:////absolute
    path = Path(text)
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(16)
        if header == b"SQLite format 3\0":
            return Database("sqlite", text)
        if header[8:12] == b"DUCK" and b"\0" in header:
            return Database("duckdb", text)
    return path


def is_folder(part: Any) -> bool:
    """Whether it is a folder or, what is read like one, a database."""
    return isinstance(part, Database) or (isinstance(part, Path) and part.is_dir())


class Database:
    """A database. As text it shows no password, and it holds no open connection."""

    def __init__(self, kind: str, address: str) -> None:
        self.kind = kind  # "sqlite", "duckdb", or the scheme of a URL
        self._address = address

    def __repr__(self) -> str:
        if self.kind in ("sqlite", "duckdb"):
            return self._address
        scheme, _, rest = self._address.partition("://")
        # A password may hold any character, and stand before an @ or among the parameters.
        if re.search(r"[?&;][^@]*=.*@", rest, re.DOTALL):
            return f"the {scheme} database"
        return f"{scheme}://{re.split('[?;]', rest.rpartition('@')[2])[0]}"

    @cached_property
    def tables(self) -> dict[str, "SqlTable"]:
        """The tables and views of the current schema, by name."""
        if self.kind == "sqlite":
            query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        else:
            schema = "DATABASE()" if self.kind == "mysql" else "current_schema()"
            query = f"SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}"
        with self.cursor(query, str(self)) as cursor:
            names = sorted(name for (name,) in cursor.fetchall())
        if not names:
            remedy = "To read another schema than the default, end the URL with ?options=-csearch_path%3DNAME."
            raise InputError(f"{self} has no tables. {remedy if self.kind == 'postgresql' else 'Check its name.'}")
        return {name: SqlTable(self, name) for name in names}

    def quoted(self, name: str) -> str:
        mark = "`" if self.kind == "mysql" else '"'
        return mark + name.replace(mark, 2 * mark) + mark

    @contextmanager
    def cursor(self, query: str, what: str) -> Iterator[Any]:
        """A cursor that has run the query. A failure, then or while fetching, is reported as one to read `what`."""
        errors: tuple[type[Exception], ...] = (sqlite3.Error,)
        if self.kind != "sqlite":
            # A connection that is lost in mid-stream is reported by Arrow, and not by the driver.
            errors = (_driver("adbc_driver_manager").Error, OSError, import_module("pyarrow").ArrowException)
        try:
            with closing(self._connect()) as connection, closing(connection.cursor()) as cursor:
                if self.kind == "postgresql":
                    cursor.execute("SET TRANSACTION READ ONLY")
                cursor.execute(query)
                yield cursor
            return
        except errors as error:
            reason = self._without_secrets(str(error))
        # Raised outside the handler, so that the driver's own error, which may quote the URL, is not attached.
        raise InputError(f"{what} cannot be read: {reason}. Check the database and its address, and try again.")

    def _connect(self) -> Any:
        if self.kind == "sqlite":
            return sqlite3.connect(f"{Path(self._address).resolve().as_uri()}?mode=ro", uri=True)
        # A driver would take a part of such a password for the host, and look it up on the network.
        if self.kind != "duckdb" and re.match(r"[^/]*@[^/]*@|[^?]*/[^?]*@", self._address.partition("://")[2]):
            raise InputError(f"The URL of {self} has @ or / in its user or password. Write them as %40 and %2F.")
        if self.kind == "postgresql":
            return _driver("adbc_driver_postgresql.dbapi").connect(self._address)
        manager = _driver("adbc_driver_manager.dbapi")
        if self.kind != "duckdb":
            return manager.connect(self.kind, self._address, autocommit=True)
        # Without external access, a view in the file cannot read other files or fetch extensions.
        settings = {"path": self._address, "access_mode": "READ_ONLY", "enable_external_access": "false"}
        library = _driver("adbc_driver_duckdb").driver_path()
        return manager.connect(library, entrypoint="duckdb_adbc_init", db_kwargs=settings, autocommit=True)

    def _without_secrets(self, message: str) -> str:
        """A driver's message on one line, less the password, whole or in the pieces that a URL parser makes of it."""
        rest = self._address.partition("://")[2]
        passwords = re.findall(r"(?i)[?&;]\w*(?:password|pwd|token|secret)=([^&]*)", rest)
        passwords.append(rest.rpartition("@")[0].partition(":")[2])
        pieces = {piece for password in passwords for piece in (password, *re.split(r"[@/:?#&=,\[\]\s]", password))}
        for secret in sorted({*pieces, *map(unquote, pieces)} - {""}, key=len, reverse=True):
            message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", message)
        return " ".join(message.split())[:400].rstrip(".")


@dataclass(frozen=True)
class SqlTable:
    """A table or a view."""

    database: Database
    name: str

    def __str__(self) -> str:
        return f"{self.database}, table {self.name}"

    def columns(self) -> list[str]:
        with self.database.cursor(f"{self._query} WHERE 1 = 0", str(self)) as cursor:
            return [column[0] for column in cursor.description]

    def frames(self) -> Iterator["pl.DataFrame"]:
        """The rows in batches, streamed."""
        import polars as pl

        with self.database.cursor(self._query, str(self)) as cursor:
            if self.database.kind == "sqlite":
                # A column may hold any mix of types, which Arrow's driver refuses, so it is read as a text file's.
                while rows := cursor.fetchmany(_BATCH_ROWS):
                    cells = [
                        [None if cell is None else str(cell) for cell in column] for column in zip(*rows, strict=True)
                    ]
                    yield pl.DataFrame([pl.Series(str(place), own, pl.String) for place, own in enumerate(cells)])
            else:
                yield from map(_as_frame, _gathered(cursor.fetch_record_batch()))

    @property
    def _query(self) -> str:
        return f"SELECT * FROM {self.database.quoted(self.name)}"


def _gathered(batches: Any) -> Iterator[list[Any]]:
    """A driver's batches, which may be small, in groups that are large enough to work on."""
    held: list[Any] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _BATCH_ROWS:
            yield held
            held = []
    if held:
        yield held


def _as_frame(batches: list[Any]) -> "pl.DataFrame":
    import polars as pl
    import pyarrow as pa

    columns = []
    for place, cells in enumerate(pa.Table.from_batches(batches).columns):
        if isinstance(cells.type, pa.BaseExtensionType):  # such as PostgreSQL's NUMERIC, which comes as text
            cells = pa.chunked_array(chunk.storage for chunk in cells.chunks)
        if pa.types.is_interval(cells.type):
            cells = pa.array([_microseconds(interval) for interval in cells.to_pylist()], pa.duration("us"))
        series = pl.Series(str(place), cells)
        if series.dtype == pl.Binary:  # such as PostgreSQL's UUID, which may be an id
            series = series.bin.encode("hex").str.replace("^(.{8})(.{4})(.{4})(.{4})(.{12})$", "$1-$2-$3-$4-$5")
        columns.append(series.cast(pl.String) if series.dtype.is_decimal() else series)
    return pl.DataFrame(columns)


def _microseconds(interval: Any) -> int | None:
    """The length of a SQL interval, whose month has 30 days."""
    if interval is None:
        return None
    return (30 * interval.months + interval.days) * 86_400_000_000 + interval.nanoseconds // 1000


def _driver(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError("This database needs the extra sql. In icucast's checkout: pip install '.[sql]'") from None
