"""Recognising training patients later, by their records.

Ids prove nothing, since two hospitals both have a stay "1". Each mark of a record (`marks.py`) is worth the bits
that a stranger would have to guess, and a stay is recognised once its marks agree with one training stay's for
`PROOF` bits. A record too thin for that is recognised only whole and under the same id.
"""

import logging
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from icucast import stored
from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import ranges
from icucast.cohort.splits import patient_index
from icucast.errors import InputError
from icucast.validation import secret
from icucast.validation.marks import Panels, Runs, bits_per_value, panels_of, runs_of, variable_hashes

FILE = "private-fingerprints.safetensors"
PROOF = 80  # bits
SHORT = 4  # a run this long is kept beside the longest, for records that are cut earlier
MAX_VARIABLES = 12  # marked in one stay
MAX_OWNERS = 3  # a mark that more training stays share says nothing
MAX_PANELS = 4  # marked in one stay
PANEL_BITS = 40  # so any two panels are proof
MIN_PANEL_BITS = 19  # real ones have over 20; coarser results would agree by chance
COMPACT_MARKS = 8  # of 32 bits each, for one stay
# What a compact mark counts for, by the least bits of its run. One short hash can agree by chance, so none is over
# half of the proof. Each is of another variable, and so counts for more than two runs of one variable would.
COMPACT_BITS = {0: 0, 7: 10, 13: 20, 18: 27, 27: 40}


class Seen(NamedTuple):
    """[stay] arrays, for every stay of a cohort. One recognised stay marks all of its patient's."""

    seen: np.ndarray  # the patient was in the training data, with or without labels
    labelled: np.ndarray  # with labels
    until: np.ndarray  # the last hour of this very stay that training saw; NaN if none


@dataclass(frozen=True, repr=False)
class Fingerprints:
    """The marks of the training stays. Anyone who can read them can tell whether a known record is among those."""

    marks: np.ndarray  # [mark] rising; uint64, or uint32 if compact
    owner: np.ndarray  # [mark] its training stay
    bits: np.ndarray  # [mark]
    labelled: np.ndarray  # [training stay] whether any stay of its patient had a label
    until: np.ndarray  # [training stay] its last prediction time
    variables: np.ndarray  # hashes of the variables that were marked

    @classmethod
    def of(cls, cohort: Cohort, compact: bool = False) -> Self:
        """The fingerprints of the stays that have examples.

        `compact` ones take 50 bytes for a stay in place of about 250, and need more of its variables to be there.
        """
        patient = patient_index(cohort)[1]
        last = np.diff(cohort.examples.stay, append=-1) != 0
        labelled = np.bincount(patient, cohort.examples.labelled)[patient[last]] > 0
        names = variable_hashes(cohort)
        worth = bits_per_value(cohort)
        chosen = _few_marks if compact else _many_marks
        parts = [chosen(runs, worth) for runs in runs_of(cohort, cohort.examples.stay[last], names)]
        parts.append(_first_panels(panels_of(cohort, cohort.examples.stay[last]), compact))
        marks, owner, bits = map(np.concatenate, zip(*parts, strict=True))
        _, mark, owners = np.unique(marks, return_inverse=True, return_counts=True)
        rare = owners[mark] <= MAX_OWNERS
        return cls._sorted(marks[rare], owner[rare], bits[rare], labelled, cohort.examples.time[last], names)

    @classmethod
    def _sorted(cls, marks: np.ndarray, owner: np.ndarray, bits: np.ndarray, *rest: np.ndarray) -> Self:
        order = np.argsort(marks)
        return cls(marks[order], owner[order].astype(np.int32), bits[order].astype(np.uint8), *rest)

    def joined(self, other: "Fingerprints") -> Self:
        """The fingerprints of both trainings, for a model that started from an earlier one."""
        return self._sorted(
            np.append(self.marks, other.marks),
            np.append(self.owner, other.owner + len(self.until)),
            np.append(self.bits, other.bits),
            np.append(self.labelled, other.labelled),
            np.append(self.until, other.until),
            np.union1d(self.variables, other.variables),
        )

    def matches(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of one of the cohort's stays and a training stay that are the same."""
        stays = np.arange(len(cohort.stays.id))
        names = variable_hashes(cohort)
        panels = panels_of(cohort, stays)
        marked = np.where(np.isin(names, self.variables), names, 0)
        stay, trained = zip(*(self._matches(runs, panels) for runs in runs_of(cohort, stays, marked)), strict=True)
        return np.concatenate(stay), np.concatenate(trained)

    def recognise(self, cohort: Cohort) -> Seen:
        """Which of the cohort's stays belong to training patients."""
        stay, trained = self.matches(cohort)
        labelled = np.zeros(len(cohort.stays.id), bool)
        labelled[stay[self.labelled[trained]]] = True
        until = np.full(len(labelled), np.nan)
        np.fmax.at(until, stay, self.until[trained])
        patient = np.unique(cohort.stays.patient.astype(str), return_inverse=True)[1]
        seen, labelled = (np.bincount(patient, own)[patient] > 0 for own in (~np.isnan(until), labelled))
        return Seen(seen, labelled, until)

    def _matches(self, runs: Runs, panels: Panels) -> tuple[np.ndarray, np.ndarray]:
        """The `matches` of one block of stays."""
        in_block = np.isin(panels.stay, runs.stays)
        marks = np.concatenate([runs.mark, runs.whole, panels.mark[in_block]])
        stay = np.concatenate([runs.stay, runs.stays, panels.stay[in_block]])
        if len(self.marks) and self.marks[0] < 2**32:  # compact marks are among them, and sort first
            marks = np.concatenate([marks, marks % 2**32, runs.whole >> 32])
            stay = np.concatenate([stay, stay, runs.stays])
        order = np.argsort(marks)  # a search in order stays in the cache
        first, stop = (np.searchsorted(self.marks, marks[order], side) for side in ("left", "right"))
        asked, found = ranges(first, stop - first)
        pairs, pair = np.unique(stay[order][asked] * len(self.until) + self.owner[found], return_inverse=True)
        return np.divmod(pairs[np.bincount(pair, self.bits[found]) >= PROOF], len(self.until))

    def to_bytes(self) -> bytes:
        """Pack them, with no secret. That is for open data: `save` is for all other."""
        order = np.lexsort((self.bits, self.owner))
        arrays = {
            "marks": self.marks[order].astype(np.min_scalar_type(self.marks.max(initial=0))),
            "counts": np.bincount(self.owner, minlength=len(self.until)).astype(np.uint8),
            "bits": self.bits[order],
        }
        arrays |= {"labelled": self.labelled, "until": self.until, "variables": self.variables}
        return zlib.compress(save(arrays))

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        arrays = load(zlib.decompress(packed))
        owner = np.repeat(np.arange(len(arrays["counts"])), arrays["counts"])
        rest = (arrays[name] for name in ("bits", "labelled", "until", "variables"))
        return cls._sorted(arrays["marks"].astype(np.uint64), owner, *rest)

    def save(self, folder: Path) -> None:
        """Write them beside the model in `folder`, sealed with the user's secret."""
        if key := secret.own_secret():
            parts = secret.sealed(self.to_bytes(), key, _model_checksum(folder))
            (folder / FILE).write_bytes(save(parts, {"version": str(stored.VERSION)}))
        else:
            logging.getLogger("icucast").warning(
                f"No secret can be kept in {secret.secret_file()}, so the run has no fingerprints and `evaluate` "
                f"cannot check it for overlap. Set {secret.VARIABLE} or XDG_CONFIG_HOME."
            )

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None where the run came without the file, or this user lacks its secret or may not read it."""
        if not os.access(folder / FILE, os.R_OK):
            return None
        try:
            arrays = load((folder / FILE).read_bytes())
            if "marks" in arrays:
                return cls(**arrays)._checked()
            packed = secret.unsealed(arrays, _model_checksum(folder))
        except InputError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / FILE} is damaged ({error}). Copy it again, or remove it.") from error
        return None if packed is None else cls.from_bytes(packed)

    def _checked(self) -> Self:
        """Format 1 held the fields in the open and with no checksum. Damage must not pass for no overlap."""
        rising = (self.marks[1:] >= self.marks[:-1]).all() and self.marks.all()
        owners = np.bincount(self.owner, minlength=1)
        if not rising or len(owners) > len(self.until) or owners.max() > 2 * MAX_VARIABLES + 1:
            raise ValueError("its marks are out of order")
        return self


def _model_checksum(folder: Path) -> bytes:
    """What ties the fingerprints to their model, so that another run's cannot vouch for it."""
    outline = folder / "model.json"
    return stored.read_header(outline, "run").get("checksum", "").encode() if outline.exists() else b""


def _many_marks(runs: Runs, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The marks to keep, their stays and their bits.

    Each of a stay's most telling variables gives a short run and its longest, which is worth only what it adds.
    """
    bits = runs.changes * worth[runs.variable]
    series = np.cumsum(runs.length == 1) - 1
    longest = np.diff(series, append=-1) != 0
    place = _place_in_stay(runs.stay[longest], -bits[longest])
    kept = (place[series] < MAX_VARIABLES) & (longest | (runs.length == SHORT))
    added = bits[kept] - np.where(runs.length[kept] > SHORT, np.roll(bits[kept], 1), 0)
    return (
        np.append(runs.mark[kept], runs.whole),
        np.append(runs.stay[kept], runs.stays),
        np.append(np.minimum(added, PROOF), np.full(len(runs.whole), PROOF)),
    )


def _few_marks(runs: Runs, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_many_marks`, but a variable gives one run: its shortest of the highest worth. Hashes are cut to 32 bits."""
    grade = np.digitize(runs.changes * worth[runs.variable], list(COMPACT_BITS)) - 1
    bits = np.array(list(COMPACT_BITS.values()))[grade]
    series = np.cumsum(runs.length == 1) - 1
    best = np.lexsort((-bits, series))[runs.length == 1]
    best = best[bits[best] > 0]
    best = best[_place_in_stay(runs.stay[best], runs.end[best], -bits[best]) < COMPACT_MARKS]
    # A thin record is known by its id and all its values, in two halves.
    thin = np.bincount(runs.stay[best], bits[best], runs.stays.max(initial=0) + 1)[runs.stays] < PROOF
    return (
        np.concatenate([runs.mark[best], runs.whole[thin], runs.whole[thin] >> 32]) % 2**32,
        np.concatenate([runs.stay[best], runs.stays[thin], runs.stays[thin]]),
        np.append(bits[best], np.full(2 * thin.sum(), PROOF // 2)),
    )


def _first_panels(panels: Panels, compact: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    kept = (_place_in_stay(panels.stay, panels.time) < MAX_PANELS) & (panels.bits >= MIN_PANEL_BITS)
    marks = panels.mark[kept] % 2**32 if compact else panels.mark[kept]
    return marks, panels.stay[kept], np.full(len(marks), PANEL_BITS)


def _place_in_stay(stay: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each row's rank within its stay, from 0. The last key counts most."""
    order = np.lexsort((*keys, stay))
    return (np.arange(len(stay)) - np.searchsorted(stay[order], stay[order]))[np.argsort(order)]
