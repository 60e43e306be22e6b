"""Families of binary outcomes: the classes of one outcome, or the horizons of one event.

A method fits each member by itself. One joint step after calibration then makes their risks agree.
"""

from collections.abc import Sequence

import numpy as np

from icucast.cohort.cohort import Outcome
from icucast.cohort.kinds import BINARY


def families(outcomes: Sequence[Outcome]) -> dict[str, list[int]]:
    """The indices of each family's members. Horizons come from the shortest to the longest."""
    members: dict[str, list[int]] = {}
    for index in sorted(range(len(outcomes)), key=lambda index: outcomes[index].within or 0):
        if outcomes[index].family:
            members.setdefault(outcomes[index].family, []).append(index)
    return members


def joined(outcomes: Sequence[Outcome], scores: np.ndarray) -> np.ndarray:
    """[example, outcome] calibrated scores, moved so that classes add up to 1 and no risk falls with its horizon."""
    scores = scores.copy()
    for members in families(outcomes).values():
        logits = scores[:, members]
        first = outcomes[members[0]]
        if first.within is not None:
            scores[:, members] = np.maximum.accumulate(logits, axis=1)
        elif len(members) == first.classes:  # some of the classes need not add up to 1
            risks = BINARY.prediction(logits).clip(min=np.finfo(float).tiny)
            others = risks @ (1 - np.eye(len(members)))
            scores[:, members] = np.log(risks) - np.log(others)
    return scores
