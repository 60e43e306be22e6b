import shutil
import tarfile

import numpy as np
import pytest

from icucast import InputError, prepare


@pytest.fixture
def challenge(tmp_path):
    """Two made-up stays in the layout of 2012, packed and unpacked."""
    root = tmp_path / "site"
    for part, stay, died in (("a", 1, 1), ("b", 2, 0)):
        folder = root / f"set-{part}"
        folder.mkdir(parents=True)
        rows = f"00:00,RecordID,{stay}\n00:00,Height,-1\n00:00,ICUType,{stay}\n00:45,HR,70\n48:00,pH,7.3\n"
        (folder / f"{stay}.txt").write_text("Time,Parameter,Value\n" + rows)
        header = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"
        (root / f"Outcomes-{part}.txt").write_text(f"{header}{stay},1,1,-1,-1,{died}\n")
        with tarfile.open(root / f"set-{part}.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
    return root


def test_archives_read_as_the_folders_do(challenge, tmp_path):
    packed = shutil.copytree(challenge, tmp_path / "packed", ignore=shutil.ignore_patterns("set-?"))
    for data in (challenge, packed):
        cohort = prepare(data)
        assert list(cohort.stays.split) == ["set-a", "set-b"]
        assert (cohort.channels, cohort.facts) == (("HR", "pH"), ("ICUType=1", "ICUType=2"))
        assert list(cohort.events.time) == [-np.inf, 0.75, 48] * 2
        assert cohort.examples.labels.tolist() == [[1], [0]]
    assert list(prepare(challenge, split="set-b").stays.id) == ["2"]


def test_2012_refusals(challenge):
    with pytest.raises(InputError, match="stop at hour 48"):
        prepare(challenge, hours=72)
    (challenge / "set-a/1.txt").write_text("Time,Parameter,Value\n00:45,H")
    with pytest.raises(InputError, match=r"1\.txt is cut off"):
        prepare(challenge)


def test_2019_has_an_example_for_each_row(tmp_path):
    (tmp_path / "p1.psv").write_text("HR|O2Sat|Age|ICULOS|SepsisLabel\n80|NaN|50|3|0\nNaN|97|50|4|1\n")
    cohort = prepare(tmp_path)
    assert (cohort.hours, list(cohort.examples.time), list(cohort.events.time)) == (
        None,
        [3, 4],
        [-np.inf, 3, 4],
    )
    assert (cohort.examples.labels.tolist(), cohort.examples.onset.tolist()) == ([[0], [1]], [[10], [10]])


def test_real_2012(real_data):
    folder = real_data("physionet2012")
    cohort = prepare(folder)
    deaths = [cohort.examples.labels[cohort.stays.split == part].sum() for part in ("set-a", "set-b")]
    assert (len(cohort.examples), deaths) == (8000, [554, 568])
    lines = sum(len(path.read_bytes().splitlines()) - 1 for path in folder.glob("set-*/*.txt"))
    read = cohort.audit.rows["PhysioNet records"]
    assert (sum(read.values()), sum(cohort.audit.rows["events"].values())) == (lines, read["kept"])


def test_real_2019(real_data):
    examples = prepare(real_data("physionet2019")).examples
    septic = np.unique(examples.stay[examples.labels[:, 0] == 1])
    assert (len(examples), len(np.unique(examples.stay)), len(septic)) == (790_215, 20_336, 1790)
