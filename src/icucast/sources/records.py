"""What every source yields: the one contract between reading files and building a cohort."""

import math
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Outcome

HOUR = 3_600_000_000  # microseconds

EVENTS = pl.Schema(
    {
        "stay": pl.UInt32(),  # a row of `stays`
        "time": pl.Float64(),  # hours since the stay's start; null for a static fact
        "variable": pl.Categorical(),
        "value": pl.Float32(),  # null where the cell is not a plain number
        "text": pl.Categorical(),  # the cell as written, where it may be text or a code; else null
        "unit": pl.Categorical(),  # null where none is stated
    }
)
STAYS = pl.Schema(
    {
        "stay_id": pl.String(),
        "patient_id": pl.String(),  # null where unknown
        "start": pl.Datetime("us"),  # null where times were given as hours
        "end": pl.Float64(),  # hours since the start; null where unknown
        "split": pl.String(),  # the source's own split; null where it has none
    }
)
# What task rules may read and no model may: death, discharge diagnoses, culture results.
FINDINGS = pl.Schema(
    {
        "stay": pl.UInt32(),
        "time": pl.Float64(),  # null for a finding about the whole stay
        "finding": pl.String(),
        "value": pl.Float64(),
        "text": pl.String(),
    }
)


@dataclass
class Records:
    """A source's tables, in any row order. The source counts in `audit` each row that it drops."""

    events: pl.DataFrame
    stays: pl.DataFrame
    audit: Audit
    findings: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=FINDINGS))
    labels: pl.DataFrame | None = None
    """The source's own labels: `stay`, `time` (null for the default), a Float32 column for each of
    `outcomes` and, where known, `weight` and `NAME_onset`."""
    outcomes: tuple[Outcome, ...] = ()
    labels_table: Any = None  # a path or frame of labels that goes with tables of events, and is still to be read
    whole_stays: bool = False  # every step is a prediction time, unless --hours or the labels say otherwise
    categories: tuple[str, ...] = ()  # variables whose numbers are codes
    zoned: bool = False  # the times had offsets, and the starts are in UTC
    horizon: float = math.inf  # the hour at which the source's records stop

    def set_labels(self, table: pl.DataFrame, outcomes: tuple[Outcome, ...] = ()) -> None:
        """Take the source's own labels."""
        self.labels = table
        self.outcomes = outcomes
