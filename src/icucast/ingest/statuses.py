"""What becomes of an event, in the words of the audit. Arrays hold indices into `STATUSES` and `CHANGES`."""

from typing import NamedTuple

import numpy as np

from icucast.cohort.audit import KEPT
from icucast.cohort.repeats import REPEATED
from icucast.errors import InputError

NO_NAME = "no variable name"
UNKNOWN = "variable not in use"
NO_TIME = "no time, in a timed variable"
NO_VALUE = "no value"
NOT_A_NUMBER = "text in a numeric variable"
AMBIGUOUS = "a comma that may mark thousands or a decimal"
NOT_FINITE = "not finite"
NO_UNIT = "no unit, in a variable that needs one"
RARE_LEVEL = "rare or unknown category"
IMPLAUSIBLE = "outside the plausible range"
SENTINEL = "a code for missing"
DID_NOT_OCCUR = "0, where the model knows only occurrences"
OTHER_UNIT = "unit cannot be converted"
UNCLEAR_CODE = "a code of unknown meaning"
LATER_FACT = "a later value of a static fact"
EXCLUDED = "in an excluded stay"
EARLY = "before admission"
LATE = "after the prediction time"
STATUSES = (
    KEPT, NO_NAME, UNKNOWN, NO_TIME, NO_VALUE, NOT_A_NUMBER, NOT_FINITE, NO_UNIT, RARE_LEVEL, IMPLAUSIBLE, SENTINEL,
    DID_NOT_OCCUR, OTHER_UNIT, UNCLEAR_CODE, AMBIGUOUS, LATER_FACT, REPEATED, EXCLUDED, EARLY, LATE,
)  # fmt: skip
# The statuses of events that had something in their cell.
LOSSES = (NO_TIME, NOT_A_NUMBER, AMBIGUOUS, NOT_FINITE, NO_UNIT, RARE_LEVEL, IMPLAUSIBLE, SENTINEL)

# How the value of a kept event was changed.
CONVERTED = "converted from another unit"
AT_LIMIT = "read at their limit, as 60 for >60"
RESCUED = "converted from the only unit that makes them plausible"
CAPPED = "ages capped at 90"
UNFLAGGED = "read without their flag, as 9 for 9 H"
FROM_WORDS = "read from words, as 0 for NEG"
CHANGES = (None, CONVERTED, AT_LIMIT, RESCUED, CAPPED, UNFLAGGED, FROM_WORDS)


class Coded(NamedTuple):
    """Coded events, with an entry for each in every array."""

    variable: np.ndarray  # int16; -1 where it is none of the variables
    value: np.ndarray  # float32
    status: np.ndarray  # index into STATUSES: 0 where the event is kept
    change: np.ndarray  # index into CHANGES
    number: np.ndarray  # float32, as it was written
    assumed: np.ndarray  # neither the row nor the user says what its unit is

    @classmethod
    def kept(cls, variable: np.ndarray, value: np.ndarray) -> "Coded":
        """The events of a prepared cohort, which are in their variables' units."""
        nothing = np.zeros(len(value), np.int8)
        return cls(variable, value, nothing, nothing, value, nothing.astype(bool))


class UnitError(InputError):
    """A `variable`'s unit or codes cannot be used. `unquoted` says so without quoting the input, for the service."""

    def __init__(self, message: str, unquoted: str | None = None, variable: str = "") -> None:
        super().__init__(message)
        self.variable = variable
        self.unquoted = unquoted or message
