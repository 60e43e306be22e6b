"""Stays that are copies of one another belong to one patient, whatever their ids say.

Overlapping exports, a second round of de-identification and oversampling all leave copies. Split across folds,
they let a model be tested on what it has memorised.

Records are compared by their shingles: hashes of a few consecutive values, without their times. So a copy is
found although its clock was shifted, it was cut short, or it lacks some rows or variables. A shared shingle is
worth the information in its last value, which is next to nothing for a value that most stays have.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import ranges

FIRST_EVENTS = 200  # of each stay are compared
SHINGLE = 5  # values
MIN_OVERLAP = 0.2  # the share of the shorter record's information that a copy has too
MARGIN = 10  # bits, beyond those that some pair of strangers would share by chance
MAX_COPIES = 50  # a shingle that more stays share tells nothing
MAX_FIRST_VALUE_COPIES = 5  # the same for a variable's first value, which may be a default
BLOCK = 4096  # stays compared with all others at once
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _Values(NamedTuple):
    """[value] arrays of each stay's distinct values, in order of stay and first occurrence."""

    stay: np.ndarray
    variable: np.ndarray
    code: np.ndarray  # a hash of the variable and the value
    bits: np.ndarray  # -log2 of the value's frequency in its variable


def with_duplicates_tied(cohort: Cohort) -> Cohort:
    """The cohort in which patients who share a record have one id, the first of theirs. Its audit counts them."""
    stays = np.unique(cohort.examples.stay)
    names, patient = np.unique(cohort.stays.patient.astype(str), return_inverse=True)
    one, other = patient[stays[_copies(cohort, stays)]]
    if (one == other).all():
        return cohort
    links = sparse.coo_array((np.ones(len(one)), (one, other)), shape=(len(names), len(names)))
    count, group = connected_components(links, directed=False)
    first = np.unique(group, return_index=True)[1]
    note = (
        f"{len(names) - count:,} of the patients repeat another's record under a different id. "
        "Each is counted as that same patient, and kept in the same fold."
    )
    return replace(
        cohort,
        stays=replace(cohort.stays, patient=names[first[group[patient]]].astype(object)),
        audit=replace(cohort.audit, notes=[*cohort.audit.notes, note]),
    )


def _copies(cohort: Cohort, stays: np.ndarray) -> np.ndarray:
    """[2, pair]: places in `stays` whose records are copies."""
    values = _distinct_values(cohort, stays)
    information = np.bincount(values.stay, values.bits, len(stays))
    proof = 2 * np.log2(max(len(stays), 1)) + MARGIN
    pairs = [np.zeros((2, 0), np.int64)]
    for shingles in _shingles(values, len(stays)):
        by_shingle = shingles.T.tocsr()
        for start in range(0, len(stays), BLOCK):
            shared = (shingles[start : start + BLOCK] @ by_shingle).tocoo()
            pair = np.stack([start + shared.row, shared.col])
            needed = np.maximum(proof, MIN_OVERLAP * information[pair].min(axis=0))
            pairs.append(pair[:, (pair[0] < pair[1]) & (shared.data >= needed)])
    return np.concatenate(pairs, axis=1)


def _distinct_values(cohort: Cohort, stays: np.ndarray) -> _Values:
    """A value counts once in a stay, so that one carried forward is no stronger evidence."""
    events = cohort.events
    counts = np.minimum(np.diff(events.offsets)[stays], FIRST_EVENTS)
    stay, event = ranges(events.offsets[stays], counts)
    variable = events.variable[event]
    rounded = (events.value[event].view(np.uint32).astype(np.int64) + 8) >> 4  # six digits or so
    kinds, kind = np.unique((variable.astype(np.int64) << 32) + rounded, return_inverse=True)
    kept = np.sort(np.unique(stay * len(kinds) + kind, return_index=True)[1])
    variable = variable[kept]
    kind = kind[kept]
    bits = np.log2(np.bincount(variable)[variable] / np.bincount(kind)[kind])
    codes = np.random.default_rng(0).integers(2**64, size=len(kinds), dtype=np.uint64)
    return _Values(stay[kept], variable, codes[kind], bits)


def _shingles(values: _Values, stays: int) -> Iterator[sparse.csr_array]:
    """[stay, shingle] matrices of the square root of each shared shingle's bits.

    The first takes the values in order of time, which a cut leaves as it was. The second takes one variable after
    another, which survives a missing variable and times that were rounded.
    """
    series = (values.stay << 16) + values.variable
    by_variable = np.argsort(series, kind="stable")
    most_copies = np.full(len(series), MAX_COPIES)
    most_copies[by_variable[np.diff(series[by_variable], prepend=-1) != 0]] = MAX_FIRST_VALUE_COPIES
    for order in (np.arange(len(series)), by_variable):
        code = values.code[order]
        hashed = code.copy()
        for lag in range(1, SHINGLE):
            same_stay = values.stay[lag:] == values.stay[:-lag]
            hashed[lag:] = hashed[lag:] * _MULTIPLIER + np.where(same_stay, code[:-lag], 0)
            hashed[:lag] *= _MULTIPLIER
        _, shingle, copies = np.unique(hashed, return_inverse=True, return_counts=True)
        shared = (copies[shingle] > 1) & (copies[shingle] <= most_copies[order])
        entries = np.sqrt(values.bits[order[shared]])
        yield sparse.csr_array((entries, (values.stay[shared], shingle[shared])), shape=(stays, len(copies)))
