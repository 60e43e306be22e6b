import os
import tarfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """`real_data(name)` unpacks one of the public archives and gives its folder."""
    archives = os.environ.get("ICUCAST_TEST_DATA")
    if not archives:
        pytest.skip("set ICUCAST_TEST_DATA to the folder of public ICU archives")
    folder = tmp_path_factory.mktemp("real")

    @cache
    def unpacked(name):
        with tarfile.open(Path(archives) / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        return folder / name

    return unpacked
