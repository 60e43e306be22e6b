"""`fetch`, from a mirror on loopback that holds three made-up stays."""

import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from icucast import InputError, fetch, prepare
from icucast.api.fetch import _SHA256


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The mirror's folder. Its files stand in for those that have a known checksum."""
    root = tmp_path / "site"
    for stay, part in enumerate("abc", 1):
        folder = root / f"set-{part}"
        folder.mkdir(parents=True)
        (folder / f"{stay}.txt").write_text(f"Time,Parameter,Value\n00:00,RecordID,{stay}\n48:00,HR,70\n")
        header = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"
        (root / f"Outcomes-{part}.txt").write_text(f"{header}{stay},1,1,-1,-1,{stay % 2}\n")
        with tarfile.open(root / f"set-{part}.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
    for name in filter(_SHA256.get, _SHA256):
        monkeypatch.setitem(_SHA256, name, hashlib.sha256((root / name).read_bytes()).hexdigest())
    return root


@pytest.fixture
def fetched(site, tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield partial(fetch, "physionet2012", tmp_path / "fetched", url=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def test_all_three_sets_are_fetched_and_can_be_read(fetched):
    cohort = prepare(fetched())
    assert list(cohort.stays.split) == ["set-a", "set-b", "set-c"]
    assert cohort.examples.labels.tolist() == [[1], [0], [1]]


@pytest.mark.parametrize("name", ["set-a.tar.gz", "set-c.tar.gz"])
def test_a_cut_off_download_leaves_no_file(site, fetched, tmp_path, name):
    (site / name).write_bytes((site / name).read_bytes()[:-20])
    with pytest.raises(InputError, match="cut off"):
        fetched()
    assert not list((tmp_path / "fetched").glob(f"*{name}*"))


def test_a_changed_label_is_refused_at_the_mirror_and_in_the_folder(site, fetched):
    folder = fetched()
    for copy in (folder / "Outcomes-a.txt", site / "Outcomes-a.txt"):
        copy.write_text(copy.read_text().replace("-1,1\n", "-1,0\n"))
        with pytest.raises(InputError, match=r"Outcomes-a\.txt (sent )?is not the published file"):
            fetched()
        copy.unlink()


def test_the_checksums_are_those_of_the_real_outcomes(real_data):
    for name in ("Outcomes-a.txt", "Outcomes-b.txt"):
        assert hashlib.sha256((real_data("physionet2012") / name).read_bytes()).hexdigest() == _SHA256[name]
