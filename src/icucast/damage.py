"""Damage to a format 1 file, which has no checksum: what no training or reading could have written.

The classes and fields are named as format 1 named them. A plausible number in place of another cannot be told.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

ZERO_RUN = 8  # weights in a row that are exactly 0, as random ones never are
_FINITE = ("Linear", "LSTM", "Readout", "Features", "Scale", "Transformer", "Transfer")
_RELAY_BIAS = 3  # only the gates of a unit that `--from` added have a bias above this


def check_version_1(content: Any, arrays: dict[str, np.ndarray]) -> None:
    """Raise ValueError at the first sign of damage."""
    objects = list(_objects(content, arrays))
    # A network that was widened for new variables has blocks of zeros by right.
    widened = any(name == "Linear" and (fields["bias"] > _RELAY_BIAS).any() for name, fields in objects)
    for name, fields in objects:
        numbers = [value for value in fields.values() if isinstance(value, np.ndarray | float)]
        if name in _FINITE:
            _require(all(np.isfinite(value).all() for value in numbers), "some weights are not numbers")
        match name:
            case "Linear" | "LSTM" if not widened:
                weights = fields["weight" if name == "Linear" else "recurrent"]
                _require(not _has_zero_run(weights == 0), "a block of weights is zeroed")
            case "Readout":
                _check_readout(fields["weight"], fields["prior"], fields["learned"])
            case "Calibration":
                _require(np.isfinite([fields["slope"], fields["intercept"]]).all(), "its calibration is not a number")
            case "Features":
                _require((fields["spread"] > 0).all(), "a block of scales is zeroed")
            case "Scale":
                _check_scale(fields["knots"], fields["scores"])
            case "Trees":
                _check_trees(fields["text"])
            case "Cohort":
                variables = [own for other, own in objects if other == "Variable"]
                _check_events(dict(objects)["Events"], variables)
            case "Examples":
                _require((np.diff(fields["stay"]) >= 0).all(), "its examples are out of order")
                repeated = (np.diff(fields["stay"]) == 0) & (np.diff(fields["time"]) == 0)
                _require(not repeated.any() and np.isfinite(fields["time"]).all(), "its examples are zeroed")


def _objects(node: Any, arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The class and the fields of every object in an outline, with its arrays in their places."""
    if isinstance(node, dict) and isinstance(node.get("class"), str):
        yield node["class"], {name: _leaf(value, arrays) for name, value in node["fields"].items()}
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _objects(child, arrays)


def _leaf(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case {"array": path}:
            return arrays[path]
        case {"float": text}:
            return float(text)
    return node


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _has_zero_run(is_zero: np.ndarray) -> bool:
    zeros = np.append(0, is_zero.cumsum())
    return bool((zeros[ZERO_RUN:] - zeros[:-ZERO_RUN] == ZERO_RUN).any())


def _check_readout(weight: np.ndarray, prior: np.ndarray, learned: np.ndarray) -> None:
    """A column that never varied has no weight and nothing learned about it. Any other has both."""
    zeroed = _has_zero_run(prior == 0) or not weight.any()
    if learned.size:
        zeroed |= _has_zero_run((weight == 0) & (np.abs(learned).max(axis=1) > 1e-6))
        zeroed |= _has_zero_run((np.abs(weight) > 1e-6) & ~learned.any(axis=1))
    _require(not zeroed, "a block of weights is zeroed")


def _check_scale(knots: np.ndarray, scores: np.ndarray) -> None:
    """Both rise, and at the same knots."""
    runs = np.diff(knots)
    _require((runs >= 0).all() and (np.sign(runs) == np.sign(np.diff(scores))).all(), "a block of scales is zeroed")


def _check_events(events: dict[str, np.ndarray], variables: list[dict[str, Any]]) -> None:
    offsets, time, variable, value = (events[name] for name in ("offsets", "time", "variable", "value"))
    _require((np.diff(offsets) >= 0).all() and offsets[-1] == len(time), "its stays are out of order")
    falls = np.flatnonzero(~(time[1:] >= time[:-1])) + 1
    _require(np.isin(falls, offsets).all(), "its times are out of order")
    static, low, high = (np.array([own[name] for own in variables]) for name in ("static", "low", "high"))
    _require((static[variable] == np.isneginf(time)).all(), "its variables do not fit their times")
    plausible = (low.astype(np.float32)[variable] <= value) & (value <= high.astype(np.float32)[variable])
    _require(plausible.all(), "it holds values that reading would have dropped")


def _check_trees(text: str) -> None:
    """LightGBM trusts its text. It aborts on a tree of another length, and follows any index out of bounds."""
    head, *trees = re.split(r"(?m)^(?=Tree=)", text.partition("end of trees")[0])
    header = _entries(head)
    columns = int(header["max_feature_idx"]) + 1
    named = len(header["feature_names"].split()) == len(header["feature_infos"].split()) == columns
    single = header["num_class"] == header["num_tree_per_iteration"] == "1" and "label_index" in header
    _require(named and single and header["objective"] in ("regression", "binary sigmoid:1"), "its trees were edited")
    _require([int(size) for size in header["tree_sizes"].split()] == list(map(len, trees)), "a tree was edited")
    for tree in trees:
        _require(_is_tree(_entries(tree), columns), "a tree was edited")


def _entries(text: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def _is_tree(entries: dict[str, str], columns: int) -> bool:
    numbers = {name: [float(word) for word in words.split()] for name, words in entries.items()}
    leaves = int(entries["num_leaves"])
    if entries["num_cat"] != "0" or entries["is_linear"] != "0" or not np.isfinite(numbers["leaf_value"]).all():
        return False
    if leaves == 1:
        return len(numbers["leaf_value"]) == 1
    of_splits = ("split_feature", "threshold", "decision_type", "left_child", "right_child", "internal_count")
    children = numbers["left_child"] + numbers["right_child"]  # a split's index, or -1 less a leaf's
    return (
        len(numbers["leaf_value"]) == len(numbers["leaf_count"]) == leaves
        and all(len(numbers[name]) == leaves - 1 for name in of_splits)
        and all(0 <= column < columns for column in numbers["split_feature"])
        and not any(kind % 2 for kind in numbers["decision_type"])  # an odd one would look up categories
        and sorted(children) == [*range(-leaves, 0), *range(1, leaves - 1)]
        and all(child < 0 or child > place % (leaves - 1) for place, child in enumerate(children))
    )
