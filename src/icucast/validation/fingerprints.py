"""Recognising training patients later, by their records.

Ids prove nothing, since two hospitals both have a stay "1". A mark is a hash of the first few values of one
variable in one stay, with the minutes between them. It survives other ids, another order of rows, absent
variables, another prediction time and another start of the clock. Each mark is worth the bits that a stranger
would have to guess, and a stay is recognised once its marks agree with one training stay's for `PROOF` bits.
A record too thin for that is recognised only whole and under the same id.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import ranges
from icucast.cohort.splits import patient_index, shuffle_keys
from icucast.errors import InputError
from icucast.stored import VERSION

FILE = "private-fingerprints.safetensors"
PROOF = 80  # bits
LENGTHS = (1, 2, 3, 4, 8, 16)  # of the runs of values that are hashed
SHORT = 4  # a run this long is kept beside the longest, for records that are cut earlier
MAX_VARIABLES = 12  # marked in one stay
MAX_OWNERS = 3  # a mark that more training stays share says nothing
FIRST_EVENTS = 400  # of a stay
BLOCK = 2048  # stays


class Seen(NamedTuple):
    """[stay] arrays, for every stay of a cohort. One recognised stay marks all of its patient's."""

    seen: np.ndarray  # the patient was in the training data, with or without labels
    labelled: np.ndarray  # with labels
    until: np.ndarray  # the last hour of this very stay that training saw; NaN if none


@dataclass(frozen=True)
class Fingerprints:
    marks: np.ndarray  # [mark] uint64, rising
    owner: np.ndarray  # [mark] its training stay
    bits: np.ndarray  # [mark]
    labelled: np.ndarray  # [training stay] whether any stay of its patient had a label
    until: np.ndarray  # [training stay] its last prediction time
    variables: np.ndarray  # hashes of the variables that were marked

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        """The fingerprints of the stays that have examples."""
        patient = patient_index(cohort)[1]
        last = np.diff(cohort.examples.stay, append=-1) != 0
        labelled = np.bincount(patient, cohort.examples.labelled)[patient[last]] > 0
        names = _names(cohort)
        worth = _bits_per_value(cohort)
        parts = [_kept(runs, worth) for runs in _runs(cohort, cohort.examples.stay[last], names)]
        marks, owner, bits = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(marks)
        owners = np.unique(marks, return_counts=True)[1]
        order = order[np.repeat(owners <= MAX_OWNERS, owners)]
        return cls(marks[order], owner[order], bits[order], labelled, cohort.examples.time[last], names)

    def joined(self, other: "Fingerprints") -> Self:
        """The fingerprints of both trainings, for a model that started from an earlier one."""
        marks, owner, bits, labelled, until, variables = (
            np.concatenate([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)
        )
        owner[len(self.owner) :] += len(self.until)
        order = np.argsort(marks)
        return type(self)(marks[order], owner[order], bits[order], labelled, until, np.unique(variables))

    def recognise(self, cohort: Cohort) -> Seen:
        """Which of the cohort's stays belong to training patients."""
        count = len(cohort.stays.id)
        names = _names(cohort)
        labelled = np.zeros(count, bool)
        until = np.full(count, np.nan)
        for runs in _runs(cohort, np.arange(count), np.where(np.isin(names, self.variables), names, 0)):
            stay, trained = self._matches(runs)
            labelled[stay[self.labelled[trained]]] = True
            np.fmax.at(until, stay, self.until[trained])
        patient = np.unique(cohort.stays.patient.astype(str), return_inverse=True)[1]
        seen, labelled = (np.bincount(patient, own)[patient] > 0 for own in (~np.isnan(until), labelled))
        return Seen(seen, labelled, until)

    def _matches(self, runs: "_Runs") -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a stay and a training stay that are the same."""
        marks = np.append(runs.mark, runs.whole)
        stay = np.append(runs.stay, runs.stays)
        order = np.argsort(marks)  # a search in order stays in the cache
        first, stop = (np.searchsorted(self.marks, marks[order], side) for side in ("left", "right"))
        asked, found = ranges(first, stop - first)
        pairs, pair = np.unique(stay[order][asked] * len(self.until) + self.owner[found], return_inverse=True)
        return np.divmod(pairs[np.bincount(pair, self.bits[found]) >= PROOF], len(self.until))

    def save(self, folder: Path) -> None:
        """Only its owner may read the file: with it, anyone holding a record can tell who was in training."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        with os.fdopen(os.open(folder / FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(save(arrays, {"version": str(VERSION)}))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None where the run came without the file, or it is not this user's to read."""
        if not os.access(folder / FILE, os.R_OK):
            return None
        try:
            with safe_open(folder / FILE, "numpy") as file:
                return cls(*(file.get_tensor(field.name) for field in fields(cls)))
        except SafetensorError as error:
            raise InputError(f"{folder / FILE} is damaged ({error}). Copy it again, or remove it.") from error


class _Runs(NamedTuple):
    """[run] arrays for a block of stays, in order of variable, stay and length."""

    mark: np.ndarray
    stay: np.ndarray  # its place among the stays asked for
    variable: np.ndarray
    length: np.ndarray
    changes: np.ndarray  # its values that differ from the one before
    stays: np.ndarray  # those of the block that have events...
    whole: np.ndarray  # ...and a mark of each one's id and record


def _runs(cohort: Cohort, stays: np.ndarray, names: np.ndarray) -> Iterator[_Runs]:
    events = cohort.events
    for start in range(0, len(stays), BLOCK):
        block = stays[start : start + BLOCK]
        counts = np.minimum(events.offsets[block + 1] - events.offsets[block], FIRST_EVENTS)
        stay, event = ranges(events.offsets[block], counts)
        order = np.argsort(events.variable[event], kind="stable")
        order = order[names[events.variable[event[order]]] != 0]
        stay, event = stay[order], event[order]
        variable = events.variable[event]
        time = np.maximum(events.time[event], 0)
        value = (events.value[event].view(np.uint32).astype(np.uint64) + 256) >> 9  # four digits or so

        begins = (np.diff(stay, prepend=-1) != 0) | (np.diff(variable, prepend=-1) != 0)
        first = np.flatnonzero(begins)[np.cumsum(begins) - 1]
        length = np.arange(len(stay)) - first + 1
        minutes = np.rint((time - time[first]) * 60).astype(np.uint64)
        hashed = _mixed(names[variable] + _mixed(value + (minutes << 32)))
        changed = (begins | (value != np.roll(value, 1))).astype(np.int64)
        mark, changes = (own.cumsum() - (own.cumsum() - own)[first] for own in (hashed, changed))
        # A lone value is common, so it is tied to its time as well.
        mark[begins] += _mixed(np.rint(time[begins] * 60).astype(np.uint64))

        whole = shuffle_keys(cohort.stays.id[block], "fingerprint").copy()
        np.add.at(whole, stay, hashed)
        kept = np.isin(length, LENGTHS)
        filled = np.flatnonzero(np.bincount(stay))
        columns = (mark[kept], start + stay[kept], variable[kept], length[kept], changes[kept])
        yield _Runs(*columns, start + filled, whole[filled])


def _kept(runs: _Runs, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The marks to store, their stays and their bits: of each stay's most telling variables, the longest run
    and a short one. The longest is worth only what it adds to the short one."""
    bits = runs.changes * worth[runs.variable]
    series = np.cumsum(runs.length == 1) - 1
    longest = np.diff(series, append=-1) != 0
    order = np.lexsort((-bits[longest], runs.stay[longest]))
    in_order = runs.stay[longest][order]
    place = (np.arange(len(order)) - np.searchsorted(in_order, in_order))[np.argsort(order)]
    kept = (place[series] < MAX_VARIABLES) & (longest | (runs.length == SHORT))
    added = bits[kept] - np.where(runs.length[kept] > SHORT, np.roll(bits[kept], 1), 0)
    return (
        np.append(runs.mark[kept], runs.whole),
        np.append(runs.stay[kept], runs.stays).astype(np.int32),
        np.append(np.minimum(added, PROOF), np.full(len(runs.whole), PROOF)).astype(np.uint8),
    )


def _bits_per_value(cohort: Cohort) -> np.ndarray:
    """For each variable, -log2 of the chance that two of its values are equal."""
    every = max(len(cohort.events.value) // 500_000, 1)
    variable, value = cohort.events.variable[::every], cohort.events.value[::every]
    distinct, counts = np.unique((variable.astype(np.int64) << 32) + value.view(np.uint32), return_counts=True)
    total, pairs = (np.bincount(distinct >> 32, counts**power, len(cohort.variables)) for power in (1.0, 2.0))
    return np.log2(np.maximum(total**2, 1) / np.maximum(pairs, 1))


def _names(cohort: Cohort) -> np.ndarray:
    """A hash for each variable, or 0 for a text variable, whose codes differ between cohorts."""
    names = [f"{one.static}/{one.concept or one.name.casefold()}" for one in cohort.variables]
    return np.where([bool(one.levels) for one in cohort.variables], 0, shuffle_keys(np.array(names), "variable"))


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> 31)
