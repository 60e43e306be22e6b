"""Numbers that stand for "missing", among values or labels."""

import math

import numpy as np

SENTINELS = np.array(
    [-999999, -99999, -32768, -9999, -999.9, -999, -99.9, -99, -9, -1, 999, 999.9, 9999, 9999.9, 32767, 65535, 99999,
     999999, 9999999], np.float32,
)  # fmt: skip


def sentinels_beyond(lowest: float, highest: float, possible: float) -> list[float]:
    """The codes for missing that lie far from a variable's values. `possible` is the lower end of its range."""

    def is_far(code: float) -> bool:
        if code > 0:
            return code > 2 * highest > 0
        if -math.inf < possible <= code:
            return False
        if code == -1:
            return lowest >= 0 and highest > 1
        return code < 5 * lowest

    return [code for code in SENTINELS.tolist() if is_far(code)]
