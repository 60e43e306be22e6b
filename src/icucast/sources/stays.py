"""Rules about stays that files, prepared cohorts and the service share. They need no table library."""

import re
from decimal import Decimal

import numpy as np

from icucast.errors import InputError, listing

MISTYPED = 300 * 86_400 * 10**6  # microseconds; an event 300 days before the middle of its stay has the wrong year


def plain_id(text: str) -> str:
    """An id as typed, except that R's 1e+05 is 100000.

    R writes a round number so wherever that is shorter, and loses nothing. A spreadsheet's 1.23E+11 has lost digits.
    """
    if re.fullmatch(r"[1-9](\.\d{0,2}[1-9])?e\+(0\d|1[0-4])", text):
        digits = f"{Decimal(text):f}"
        return digits if len(text) < len(digits) else text
    return text


def inferred_start(times: np.ndarray) -> int:
    """The start of a stay that states none: its first event, unless that has a mistyped year. In microseconds."""
    return int(times[np.median(times) - times <= MISTYPED].min())


def in_split(splits: np.ndarray, name: str | None) -> np.ndarray:
    """Which stays --split keeps, given the split of each."""
    if name is None:
        return np.ones(len(splits), bool)
    if name not in splits:
        known = listing(sorted(set(splits) - {""}))
        remedy = f"Choose from {known}." if known else "The data has no splits of its own: leave out --split."
        raise InputError(f"No stay is in the split {name}. {remedy}")
    return splits == name
