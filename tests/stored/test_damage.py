"""A damaged cohort or run is refused. Format 2 has a checksum; in format 1 only the impossible can be told."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import icucast
from icucast.cohort.cohort import Cohort

VERSION_1 = Path(__file__).parent / "version-1"


def copied(name, tmp_path, version):
    if version == 1:
        return Path(shutil.copytree(VERSION_1 / name, tmp_path / name))
    (tmp_path / name).mkdir(parents=True)
    opened(VERSION_1 / name).save(tmp_path / name)
    return tmp_path / name


def opened(folder):
    return Cohort.load(folder) if folder.name == "cohort" else icucast.load(folder)


def assert_refused(folder, cause="damaged"):
    with pytest.raises(icucast.InputError, match=cause):
        opened(folder)


@pytest.mark.parametrize("name", ["cohort", "run"])
def test_one_changed_bit_is_refused(name, tmp_path):
    folder = copied(name, tmp_path, 2)
    for path in list(folder.iterdir()):
        whole = path.read_bytes()
        for place in np.linspace(50, len(whole) - 1, 25).astype(int):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            assert_refused(folder)
        path.write_bytes(whole)
    opened(folder)


def test_the_checksum_ignores_spacing_and_cannot_be_left_out(tmp_path):
    outline = copied("run", tmp_path, 2) / "model.json"
    document = json.loads(outline.read_text())
    outline.write_text(json.dumps(document, indent=2))
    opened(outline.parent)
    for changed in ({"checksum": None}, {"version": 1}, {"version": 0}):
        outline.write_text(json.dumps(document | changed))
        assert_refused(outline.parent)
    outline.write_text(json.dumps(document | {"version": 3}))
    assert_refused(outline.parent, "Upgrade icucast")


@pytest.mark.parametrize("version", [1, 2])
def test_a_cut_file_and_a_pickle_are_refused(version, tmp_path):
    weights = copied("run", tmp_path, version) / "weights.safetensors"
    for content in (weights.read_bytes()[:-4], pickle.dumps({})):
        weights.write_bytes(content)
        assert_refused(weights.parent, "not safetensors")
    assert_refused(weights, "pickles")


def test_the_weights_of_another_run_of_the_same_shape_are_refused(tmp_path):
    weights = copied("run", tmp_path, 2) / "weights.safetensors"
    save_file({name: array[::-1].copy() for name, array in load_file(weights).items() if array.ndim}, weights)
    assert_refused(weights.parent)


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("run", "recurrent"),
        ("run", "heads/0/readout/weight"),
        ("run", "values/knots"),
        ("run", "features/spread"),
        ("methods/tp-amtl", "embedding/weight"),
        ("cohort", "events/time"),
        ("cohort", "events/value"),
    ],
)
def test_a_blanked_block_of_format_1_is_refused(name, ending, fill, tmp_path):
    [path] = copied(name, tmp_path, 1).glob("*.safetensors")
    arrays = load_file(path)
    array = next(array for key, array in arrays.items() if key.endswith(ending))
    array.reshape(-1)[array.size // 4 : array.size // 2] = fill
    save_file(arrays, path)
    assert_refused(path.parent)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"leaf_value=", "leaf_value=1"),  # the tree's stated size is now wrong
        (r"num_leaves=\d", "num_leaves=9"),
        (r"split_feature=\d\d", "split_feature=99"),
        (r"left_child=\d", "left_child=0"),  # a loop
        (r"num_cat=0", "num_cat=1"),
        (r"Tree=1", "Free=1"),
    ],
)
def test_an_edited_tree_is_refused(old, new, version, tmp_path):
    outline = copied("methods/boosting", tmp_path, version) / "model.json"
    outline.write_text(re.sub(old, new, outline.read_text(), count=1))
    assert_refused(outline.parent)
