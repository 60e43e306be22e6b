"""Scoring LightGBM's trees with NumPy, which spares `predict` the second that LightGBM takes to import.

No tree is walked. Every node is tested, and one that sends a row right rules out the leaves on its left. The row's leaf
is the leftmost that remains (QuickScorer: Lucchese et al., SIGIR 2015).
"""

import re
from typing import NamedTuple, Self

import numpy as np

# The bits of a node's `decision_type`.
MISSING_GOES_LEFT = 2
LEARNED_FROM_MISSING = 8  # without it, a missing value counts as 0
LARGEST = 1e38  # single precision holds it; LightGBM's threshold between all numbers and NaN is far larger
BLOCK_ROWS = 1024
BLOCK_CELLS = 2**17  # tests at a time, which then stay in the processor's cache


class Forest(NamedTuple):
    """Small trees, as arrays. A tree with fewer nodes than the others has some that rule out nothing."""

    column: np.ndarray  # [node, tree] twice the table's column, plus 1 if a missing value goes right
    threshold: np.ndarray  # [node, tree] the highest single-precision value that goes left
    left_leaves: np.ndarray  # [node, tree] a bit for each
    values: np.ndarray  # [tree, leaf] from left to right

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the text of a model with one output and no categorical column."""
        leaves = np.array(re.findall(r"\nnum_leaves=(\d+)", text), int)
        nodes = max(leaves.max(), 2) - 1

        def field(name: str, counts: np.ndarray, padding: float = 0) -> np.ndarray:
            """[place, tree]"""
            cells = np.full((len(leaves), nodes + 1), padding, np.float64)
            numbers = " ".join(re.findall(rf"\n{name}=(.*)", text))
            cells[np.arange(nodes + 1) < counts[:, None]] = np.array(numbers.split(), np.float64)
            return cells.T

        def of_nodes(name: str, padding: float = 0) -> np.ndarray:
            return field(name, leaves - 1, padding)[:nodes]

        threshold = of_nodes("threshold")
        decision = of_nodes("decision_type").astype(int)
        missing_left = np.where(decision & LEARNED_FROM_MISSING, decision & MISSING_GOES_LEFT > 0, threshold >= 0)
        children = [of_nodes(f"{side}_child", padding=-nodes - 2).astype(int) for side in ("left", "right")]
        left_leaves, place = _left_to_right(*children)
        values = np.zeros((len(leaves), nodes + 1))
        leaf, tree = np.nonzero(np.arange(nodes + 1)[:, None] < leaves)
        values[tree, place[leaf, tree]] = field("leaf_value", leaves)[leaf, tree]
        return cls(2 * of_nodes("split_feature").astype(int) + ~missing_left, _floor32(threshold), left_leaves, values)

    def score(self, table: np.ndarray) -> np.ndarray:
        """[row] the sum of the trees, from [row, column] in single precision."""
        starts = range(0, max(len(table), 1), BLOCK_ROWS)
        return np.concatenate([self._score_block(table[start : start + BLOCK_ROWS]) for start in starts])

    def _score_block(self, table: np.ndarray) -> np.ndarray:
        rows, width = table.shape
        columns = np.empty((2 * width, rows), np.float32)
        np.fmax(table.T, -np.inf, out=columns[::2])
        columns[1::2] = table.T  # NaN is at or below no threshold
        nodes, trees = self.column.shape
        size = max(BLOCK_CELLS // (nodes * max(rows, 1)), 1)
        total = np.zeros(rows)
        for first in range(0, trees, size):
            own = slice(first, first + size)
            goes_right = ~(columns[self.column[:, own]] <= self.threshold[:, own, None])
            ruled_out = np.bitwise_or.reduce(goes_right * self.left_leaves[:, own, None])
            leaf = np.bitwise_count(ruled_out & ~(ruled_out + 1))
            values = self.values[own]
            total += values.take(leaf + values.shape[1] * np.arange(len(values))[:, None]).sum(axis=0)
        return total


def _left_to_right(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bits of the leaves on each node's left [node, tree], and each leaf's place from the left [leaf, tree].

    LightGBM numbers a node after its parent, and writes leaf `i` as the child `~i`.
    """
    nodes, trees = left.shape
    tree = np.arange(trees)
    # Rows for the nodes, one for the padding, and then the leaves from last to first, so that a child is an index.
    size = np.zeros((2 * nodes + 2, trees), int)
    size[nodes + 1 :] = 1
    for node in reversed(range(nodes)):
        size[node] = size[left[node], tree] + size[right[node], tree]
    first = np.zeros_like(size)
    for node in range(nodes):
        first[left[node], tree] = first[node]
        first[right[node], tree] = first[node] + size[left[node], tree]
    bits = (2 ** size[left, tree] - 1) << first[:nodes]
    return bits.astype(np.min_scalar_type(2 ** (nodes + 1) - 1)), first[:nodes:-1]


def _floor32(values: np.ndarray) -> np.ndarray:
    """The highest single-precision numbers at or below these, so that no comparison changes."""
    near = values.clip(-LARGEST, LARGEST).astype(np.float32)
    return np.nextafter(near, -np.inf, where=near > values, out=near)
