import os
import tarfile
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

# Test networks are tiny, so compiling is nearly all their time, and this cuts it to a third.
# XLA aborts on a flag that it does not know, hence the version.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0")

# Nothing is written to the home folder. Compiled code is kept between runs of the tests, and the secret is not.
_CONFIG = tempfile.TemporaryDirectory()
os.environ["XDG_CONFIG_HOME"] = _CONFIG.name
os.environ.setdefault("XDG_CACHE_HOME", str(Path(__file__).parents[1] / ".pytest_cache"))
os.environ.pop("ICUCAST_SECRET", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "real_data" in item.fixturenames:
        item.add_marker("slow")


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
