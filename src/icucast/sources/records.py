"""What every source yields: the one contract between reading files and building a cohort."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import MISSING, key, spelling
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import NO_START, Examples, Outcome, Stays
from icucast.cohort.labels import Labels
from icucast.errors import InputError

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
    labels: Labels = field(default_factory=Labels.none)  # their stays are rows of `stays`
    whole_stays: bool = False  # every step is a prediction time, unless --hours or the labels say otherwise
    categories: tuple[str, ...] = ()  # variables whose numbers are codes
    not_inputs: tuple[str, ...] = ()  # variables such as row ids and discharge codes, which only task rules may read
    patient_links: pl.DataFrame | None = None  # every id that the tables give for a stay's patient, by its kind
    may_repeat: bool = False  # an event may have been exported more than once
    zoned: bool = False  # the times had offsets, and the starts are in UTC
    horizon: float = math.inf  # the hour at which the source's records stop
    span: str = "icu"  # or "hospital", where a stay is a whole admission
    stay_columns: dict[str, pl.Series] = field(default_factory=dict)  # beside `stays`, such as the site; no inputs
    # Where `events` are timed by when they became visible, task rules read these: the same, timed as they happened.
    observed: pl.DataFrame | None = None

    def set_labels(self, table: pl.DataFrame, outcomes: tuple[Outcome, ...] = ()) -> None:
        """Take the source's own labels.

        The table has `stay`, a column for each outcome and, where they are known, `time` and `NAME_onset`.
        """

        def matrix(names: list[str], dtype: type) -> np.ndarray:
            found: np.ndarray = np.full((len(table), len(names)), np.nan, dtype)
            for place, name in enumerate(names):
                if name in table.columns:
                    found[:, place] = table[name].cast(pl.Float64).to_numpy()
            return found

        rows = Examples(
            stay=table["stay"].to_numpy(),
            time=matrix(["time"], np.float64)[:, 0],
            labels=matrix([outcome.name for outcome in outcomes], np.float32),
            weight=np.ones(len(table), np.float32),
            onset=matrix([f"{outcome.name}_onset" for outcome in outcomes], np.float32),
        )
        self.labels = Labels(rows, outcomes)

    def stay_arrays(self) -> Stays:
        """The stays as a cohort holds them, but still in the order of their rows."""
        if not 0 < len(self.stays) <= limits.STAYS:
            raise InputError(f"The data has {len(self.stays):,} stays. Give 1 to {limits.STAYS:,}.")
        return Stays(
            id=self.stays["stay_id"].to_numpy(),
            patient=self.stays["patient_id"].fill_null(self.stays["stay_id"]).to_numpy(),
            start=self.stays["start"].dt.epoch("us").fill_null(NO_START).to_numpy(),
            end=self.stays["end"].to_numpy(),
            split=self.stays["split"].fill_null("").to_numpy(),
            zoned=self.zoned,
            columns={name: stay_column(cells) for name, cells in self.stay_columns.items()},
        )


def stay_column(cells: pl.Series) -> np.ndarray:
    """A column of the stays as a cohort keeps it: numbers with NaN, or else text with "" where it is empty."""
    text = cells.cast(pl.String)
    text = text.set(text.str.to_lowercase().is_in(MISSING), None)
    numbers = text.cast(pl.Float64, strict=False)
    is_code = text.str.contains(r"^0\d|^-?\d{16,}$").any()  # which a number would not give back
    if numbers.null_count() == text.null_count() and not is_code:
        return numbers.to_numpy()
    spellings: dict[str, str] = {}  # "MICU" and "micu" are one unit, under the commoner spelling
    written = sorted(text.drop_nulls().alias("cell").value_counts().rows(), key=lambda row: (-row[1], row[0]))
    tidy = {cell: spellings.setdefault(key(cell), spelling(cell)) for cell, _ in written}
    return text.replace(tidy).fill_null("").to_numpy()
