"""Containers, and the limits on what they may hold."""

import gzip
import io
import lzma
import pickle
import sqlite3
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from cohort_views import labels_of, recorded

from icucast import InputError, limits, prepare

HEADER = "stay_id,time,variable,value\n"
TEXT = HEADER + "é,1,HR,80\né,2,HR,81\n"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def parquet():
    content = io.BytesIO()
    pl.read_csv(TEXT.encode()).write_parquet(content)
    return content.getvalue()


SAVED = {
    "events.zip": zipped({"export/events.csv": TEXT, "__MACOSX/._events.csv": "\0", "README.txt": "Ward 3"}),
    "events.csv.zip": zipped({"events.csv": TEXT.encode("utf-16")}),
    "parquet.zip": zipped({"events.parquet": parquet()}),
    "packed.csv": gzip.compress(TEXT.encode()),
    "parquet.csv": parquet(),
    "text.xls": TEXT.replace(",", "\t").encode(),
    "big-endian.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_is_known_by_its_content_alone_and_in_a_folder(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    (tmp_path / "labels.csv").write_bytes("stay_id,died\né,1\n".encode())
    for cohort in (prepare(tmp_path / name, labels=tmp_path / "labels.csv"), prepare(tmp_path)):
        assert recorded(cohort, "é", "HR") == [(1, 80), (2, 81)]
        assert labels_of(cohort, "died") == {"é": 1}


def test_the_archive_that_a_folder_came_from_is_not_read_again(tmp_path):
    (tmp_path / "vitals.csv").write_bytes(TEXT.encode())
    (tmp_path / "download.zip").write_bytes(zipped({"vitals.csv": TEXT}))
    assert prepare(tmp_path).audit.rows["events"] == {"kept": 2}


REFUSED = {
    "is a PDF document": b"%PDF-1.7\n\xe2\xe3",
    "is a Python pickle": pickle.dumps({"stay_id": 1}, protocol=4),
    "is packed with xz": lzma.compress(TEXT.encode()),
    "is an R data file": gzip.compress(b"X\n\0\0\0\3"),
    "is not text": np.random.default_rng(0).bytes(2000),
    "zip archive of a.csv, b.csv": zipped({"a.csv": TEXT, "b.csv": TEXT}),
    "cut off, damaged": zipped({"a.csv": TEXT})[:-30],
    "row 2: value is longer than 10,000": (HEADER + "1,1,HR," + "9" * 20_000).encode(),
    "row 2: variable is longer than 10,000": (HEADER + "1,1," + "a" * 200_000 + ",9").encode(),
    "line longer than": gzip.compress(b"9" * 2**20) * 1000,
    "unpacks to more than": gzip.compress(HEADER.encode()) + gzip.compress(b"\n" * 2**20) * 1000,
    "100,002 columns, and the limit is 8,000": ("stay_id,time," + ",".join(map(str, range(100_000)))).encode(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_no_table_is_named(tmp_path, message):
    (tmp_path / "events.csv").write_bytes(REFUSED[message])
    with pytest.raises(InputError, match=message) as error:
        prepare(tmp_path / "events.csv")
    assert "encoding" not in str(error.value).replace(str(tmp_path), "")


def test_a_database_is_no_labels_table(tmp_path):
    database = sqlite3.connect(tmp_path / "labels.csv")
    database.execute("create table labels (stay_id)")
    database.close()
    with pytest.raises(InputError, match="SQLite"):
        prepare(pl.read_csv(TEXT.encode()), labels=tmp_path / "labels.csv")


def test_too_many_outcomes():
    labels = pl.DataFrame({"stay_id": ["é"], **{f"outcome {number}": [1] for number in range(5000)}})
    with pytest.raises(InputError, match=f"5000 outcomes, and the limit is {limits.OUTCOMES}"):
        prepare(pl.read_csv(TEXT.encode()), labels=labels)


def test_an_index_in_merged_cells(tmp_path):
    events = pd.DataFrame({"stay_id": [1, 1, 1, 2], "time": [1, 1, 2, 2], "variable": ["HR", "SpO2", "HR", "HR"]})
    events = events.assign(value=[80, 95, 81, 70]).set_index(["stay_id", "time", "variable"])
    events.to_excel(tmp_path / "events.xlsx", startrow=2, startcol=1)
    cohort = prepare(tmp_path / "events.xlsx")
    assert recorded(cohort, 1, "HR") == [(1, 80), (2, 81)]
    assert (recorded(cohort, 1, "SpO2"), recorded(cohort, 2, "HR")) == ([(1, 95)], [(2, 70)])


def test_a_merged_amount_counts_once_and_an_empty_id_is_not_guessed(tmp_path):
    for name in ("merged.xlsx", "empty.xlsx"):
        with xlsxwriter.Workbook(tmp_path / name) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([("stay_id", "time", "urine"), (1, 1), (None, 2)]):
                sheet.write_row(number, 0, row)
            sheet.merge_range("C2:C3", 100)
            if name == "merged.xlsx":
                sheet.merge_range("A2:A3", 1)
    assert recorded(prepare(tmp_path / "merged.xlsx"), 1, "urine") == [(1, 100)]
    with pytest.raises(InputError, match="row 3: stay_id is empty"):
        prepare(tmp_path / "empty.xlsx")
