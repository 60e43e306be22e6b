"""The same tables in SQLite, DuckDB and a real PostgreSQL on loopback, against files."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl
import pytest
from adbc_driver_postgresql import dbapi
from hospital_export import LAYOUT, TABLES, contents, write_export

import icucast
from icucast.errors import InputError
from icucast.sources.sql import as_source

PASSWORD = "tulip-4471"
HOSTILE = 'scales"; DROP TABLE obs; --'
PLAIN = {
    "events": pl.DataFrame(
        {"stay_id": [1, 1, 2], "time": [0.1, 2.0, 1.0], "variable": "hr", "value": [8e1, 90.5, 7e1]}
    ),
    "labels": pl.DataFrame({"stay_id": [1, 2], "died": [True, False]}),
}


def typed(rows):
    """As a database would hold them."""
    times = pl.selectors.by_name("ICU In", "ICU Out", "Taken At", "Time", require_all=False)
    return rows.with_columns(times.str.to_datetime(time_unit="us"))


@pytest.fixture(scope="module")
def postgres():
    """`postgres(name, tables)` makes a database on a server of the tests' own, and gives its URL."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        assert not os.environ.get("ICUCAST_TEST_DATA"), "the full checks need PostgreSQL"
        pytest.skip("install PostgreSQL")
    programs = Path(initdb).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = f"postgresql://nurse:{PASSWORD}@127.0.0.1:{port}"

    def create(name, tables):
        with dbapi.connect(f"{server}/postgres", autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
        with dbapi.connect(f"{server}/{name}", autocommit=True) as connection, connection.cursor() as cursor:
            for table, rows in tables.items():
                if isinstance(rows, str):
                    cursor.execute(f"CREATE VIEW {table} AS {rows}")
                else:
                    cursor.adbc_ingest(table, typed(rows).to_arrow(compat_level=pl.CompatLevel.oldest()))
        return f"{server}/{name}"

    with tempfile.TemporaryDirectory() as folder:

        def run(program, *words):
            command = [programs / program, "-D", f"{folder}/data", *words]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(f"{folder}/password", user)
        run(
            "initdb",
            "-U",
            "nurse",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "-E",
            "UTF8",
            "--locale=C",
        )
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield create
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def in_sqlite(path, tables):
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, rows in tables.items():
            rows.to_pandas().to_sql(name, connection, index=False)
    return path


def in_duckdb(path, tables):
    with duckdb.connect(path) as connection:
        for name, rows in tables.items():
            connection.register("given", typed(rows).to_arrow())
            connection.execute('CREATE TABLE "{}" AS FROM given'.format(name.replace('"', '""')))
    return path


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request, tmp_path):
    def make(name, tables):
        if request.param == "postgresql":
            return request.getfixturevalue("postgres")(name, tables)
        return (in_sqlite if request.param == "sqlite" else in_duckdb)(tmp_path / f"{name}.{request.param}", tables)

    return make


def test_a_layout_gives_the_same_cohort_as_from_files(database, tmp_path):
    export, layout = write_export(tmp_path)
    expected = contents(icucast.prepare(export, layout=layout, hours=12))
    layout.write_text(LAYOUT.replace('"scales"', f"'{HOSTILE}'"))
    place = database("export", {HOSTILE if name == "scales" else name: rows for name, rows in TABLES.items()})
    before = place.read_bytes() if isinstance(place, Path) else None

    assert contents(icucast.prepare(place, layout=layout, hours=12)) == expected
    assert before is None or place.read_bytes() == before


def test_plain_tables_give_the_same_cohort_as_from_files(database, tmp_path):
    (tmp_path / "files").mkdir()
    for name, rows in PLAIN.items():
        rows.write_csv(tmp_path / "files" / f"{name}.csv")
    expected = icucast.prepare(tmp_path / "files", hours=2)
    assert contents(icucast.prepare(database("plain", PLAIN), hours=2)) == contents(expected)


def test_a_sqlite_column_may_change_its_type_late(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ward.db")) as connection, connection:
        connection.execute("CREATE TABLE events (stay_id, time, variable, value)")
        rows = [(1, minute / 60, "hr", 80) for minute in range(2000)] + [("A7", 1, "hr", ">150")]
        connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
    cohort = icucast.prepare(tmp_path / "ward.db", hours=1)
    assert list(cohort.stays.id) == ["1", "A7"]
    assert cohort.events.value[-1] == 150


def test_the_types_of_postgresql_are_read(postgres):
    query = (
        "SELECT md5('a')::uuid AS stay_id, interval '1 day 90 min' AS time, 'hr' AS variable, 80.25::numeric AS value"
    )
    cohort = icucast.prepare(postgres("types", {"events": query}), hours=30)
    assert list(cohort.stays.id) == ["0cc175b9-c0f1-b6a8-31c3-99e269772661"]
    assert (cohort.events.time.tolist(), cohort.events.value.tolist()) == ([25.5], [80.25])


def test_the_connection_cannot_write(postgres):
    url = postgres("writing", PLAIN)
    with as_source(url).cursor("SELECT current_setting('transaction_read_only')", "") as cursor:
        assert cursor.fetchone() == ("on",)


def test_a_url_survives_the_command_line_and_its_password_is_nowhere(postgres, tmp_path):
    command = [
        sys.executable,
        "-m",
        "icucast",
        "prepare",
        postgres("shell", PLAIN),
        "--hours=2",
        "--out",
        tmp_path / "c",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "died: 2 labels" in done.stdout
    assert PASSWORD not in done.stdout + done.stderr
    assert not any(PASSWORD.encode() in file.read_bytes() for file in (tmp_path / "c").iterdir())


def test_a_lost_connection_gets_one_message_and_nothing_is_written(postgres, tmp_path):
    hang_up = "CASE WHEN n = 9000 THEN pg_terminate_backend(pg_backend_pid())::int ELSE 80 END"
    url = postgres(
        "lost", {"events": f"SELECT 1 AS stay_id, n / 1e4 AS time, {hang_up} AS hr FROM generate_series(1, 20000) n"}
    )
    with pytest.raises(InputError, match=r"/lost, table events cannot be read") as caught:
        icucast.prepare(url, tmp_path / "cohort")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert not list(tmp_path.iterdir())


def test_a_mistaken_url_gets_a_message_without_the_password(postgres):
    url = postgres("mistaken", PLAIN)
    bare = url.replace(f":{PASSWORD}", "")
    mistakes = [
        url.replace(PASSWORD, "poppy-1"),
        url.replace(PASSWORD, "poppy%zz"),
        url.replace("/mistaken", "/absent"),
        url.replace("postgresql", "nosuchdriver"),
        f"{url}?nosuchoption=1",
        f"{bare}?password=poppy-1",
        f"{bare}?password=poppy%zz@1",
    ]
    for mistake in mistakes:
        with pytest.raises(InputError, match="cannot be read") as caught:
            icucast.prepare(mistake)
        assert caught.value.__context__ is None
        assert "poppy" not in str(caught.value)
        assert "tulip" not in str(caught.value)


@pytest.mark.parametrize("password", ["a@b", "a/b"])
def test_a_password_that_could_pass_for_a_host_is_refused_before_connecting(password, monkeypatch):
    monkeypatch.setattr(dbapi, "connect", lambda url: pytest.fail("it connected"))
    with pytest.raises(InputError, match="Write them as %40"):
        icucast.prepare(f"postgresql://me:{password}@127.0.0.1/icu")


@pytest.mark.parametrize("password", ["a@b", "a/b", "a?b=c", "a#b", "a:b;c=d", "a\nb"])
def test_a_url_is_shown_without_its_password_whatever_that_holds(password):
    assert str(as_source(f"postgresql://me:{password}@ward/icu")) in (
        "postgresql://ward/icu",
        "the postgresql database",
    )
