"""Nothing is lost, and nothing half written looks whole."""

import csv
from pathlib import Path

import pytest

from icucast import InputError
from icucast.outputs import new_file, new_folder, write_csv


def write_run(out, text, overwrite=False):
    with new_folder(out, overwrite) as draft:
        (draft / "model.json").write_text(text)


def test_overwrite_replaces_only_our_own_files(tmp_path):
    out = tmp_path / "run"
    write_run(out, "first")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write_run(out, "second")
    write_run(out, "second", overwrite=True)
    assert [(out / name).read_text() for name in ("model.json", "notes.txt")] == ["second", "mine"]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_someone_elses_folder_is_never_replaced(tmp_path):
    (tmp_path / "model.json").write_text("not ours")
    with pytest.raises(InputError, match="did not write"):
        write_run(tmp_path, "ours", overwrite=True)
    assert (tmp_path / "model.json").read_text() == "not ours"


def test_a_failed_write_leaves_the_earlier_result(tmp_path):
    write_run(tmp_path / "run", "first")
    (tmp_path / "risks.csv").write_text("first")
    with (
        pytest.raises(OSError, match="full"),
        new_folder(tmp_path / "run", True) as draft,
        new_file(tmp_path / "risks.csv") as file,
    ):
        (draft / "model.json").write_text("half")
        file.write_text("half")
        raise OSError("the disk is full")
    assert (tmp_path / "run/model.json").read_text() == (tmp_path / "risks.csv").read_text() == "first"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["risks.csv", "run"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "table.csv", ["variable"], [["=1+1"], ["@x"], ["-7"], ["a,b"], [-0.5]])
    with (tmp_path / "table.csv").open() as file:
        assert [cell for [cell] in csv.reader(file)] == ["variable", "'=1+1", "'@x", "-7", "a,b", "-0.5"]


def test_the_working_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(Path(), "first")
    Path("notes.txt").write_text("mine")
    write_run(Path(), "second", overwrite=True)
    assert {path.name: path.read_text() for path in Path().glob("[!.]*")} == {
        "model.json": "second",
        "notes.txt": "mine",
    }
    assert len(list(Path().iterdir())) == 3
