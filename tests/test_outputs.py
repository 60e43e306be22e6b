"""Nothing is lost, and nothing half written looks whole."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

from icucast import InputError
from icucast.outputs import check_folder, new_file, new_folder, write_csv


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


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("switch", ["no", "False", None])
def test_only_true_overwrites(tmp_path, switch):
    write_run(tmp_path / "run", "first")
    with pytest.raises(InputError, match="Give True or False"):
        write_run(tmp_path / "run", "second", overwrite=switch)
    assert (tmp_path / "run/model.json").read_text() == "first"


KILLED_AT_A_RENAME = """
import os, sys
from pathlib import Path
from icucast.outputs import new_folder

def counted(*paths, rename=os.rename, left=[int(sys.argv[2])]):
    if not left[0]:
        os._exit(9)
    left[0] -= 1
    rename(*paths)

os.rename = counted
with new_folder(Path(sys.argv[1]), True) as draft:
    for name in ("model.json", "weights"):
        (draft / name).write_text("second")
"""


@pytest.mark.parametrize("in_place", [False, True])
def test_the_next_run_clears_up_after_a_kill_at_any_rename(tmp_path, in_place):
    results = []
    for renames in range(9):
        out = tmp_path / str(renames) / "run"
        with new_folder(out) as draft:
            for name in ("model.json", "weights"):
                (draft / name).write_text("first")
        (out / "notes.txt").write_text("mine")
        command = [sys.executable, "-c", KILLED_AT_A_RENAME, out, str(renames)]
        status = subprocess.run(command, cwd=out if in_place else None).returncode
        with pytest.raises(InputError, match="not empty"):
            check_folder(out, False)
        results.append((out / "weights").read_text())
        expected = {"model.json": results[-1], "weights": results[-1], "notes.txt": "mine"}
        assert contents(out) == expected | {".icucast": "model.json\nweights"}
        assert len(list(out.parent.rglob("*"))) == 5
        if status == 0:
            break
    assert results == (["second"] * 8 if in_place else ["first"] * 2 + ["second"] * 3)


def test_a_live_draft_is_left_alone_and_a_dead_one_is_removed(tmp_path):
    (tmp_path / ".risks.csv.partial-0123abcd").write_text("half")
    with new_file(tmp_path / "risks.csv") as slow:
        slow.write_text("slow")
        with new_file(tmp_path / "risks.csv") as quick:
            quick.write_text("quick")
    assert contents(tmp_path) == {"risks.csv": "slow"}


FILLS_THE_DISK = """
import resource, sys
from pathlib import Path
import numpy as np, polars as pl
from icucast import outputs, stored

resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
frame = pl.DataFrame({"risk": np.random.default_rng(0).random(9999)})
store = lambda draft: stored.write(np.ones(9999), draft, draft, "job")
for write in (frame.write_csv, frame.write_parquet, store, lambda draft: draft.write_text("x" * 9999)):
    try:
        with outputs.new_file(Path(sys.argv[1])) as draft:
            write(draft)
    except OSError as error:
        print(error)
"""


def test_every_writers_failure_is_one_message(tmp_path):
    said = subprocess.check_output([sys.executable, "-c", FILLS_THE_DISK, tmp_path / "out"], text=True)
    assert said.count(f"{tmp_path / 'out'} could not be written: File too large. ") == 4
    assert contents(tmp_path) == {}
