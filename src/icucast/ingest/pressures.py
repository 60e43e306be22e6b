"""Cells that hold two or three pressures, such as 120/80, as an event for each."""

from collections import Counter
from collections.abc import Callable

import polars as pl

from icucast.catalogue.cells import read_pressures
from icucast.cohort.audit import Audit
from icucast.ingest.naming import PRESSURE_PARTS

SPLIT = "split into systolic and diastolic, as 120/80"
MANY_PAIRS = 13  # fewer distinct ones may be categories, such as a ventilator's settings
_PARTS = pl.Schema(
    {
        "variable": pl.Categorical(),
        "text": pl.Categorical(),
        "part": pl.Categorical(),
        "number": pl.Float32(),
        "cell": pl.Categorical(),
    }
)


def split_pressures(
    events: pl.DataFrame, splits: Callable[[str, bool], bool], audit: Audit
) -> tuple[pl.DataFrame, list[str]]:
    """The events with such cells split, and the names that this adds.

    `splits` says whether to split those of a name, given whether its cells are mostly pressures.
    """
    words = events.lazy().filter(pl.col("value").is_null()).select("variable", "text").drop_nulls().unique().collect()
    pairs = words.filter(pl.col("text").cast(pl.String).str.contains(r"\d ?/ ?\d"))
    cells = [(name, text, parts) for name, text in pairs.iter_rows() if (parts := read_pressures(text))]
    if not cells:
        return events, []
    texts = Counter(words["variable"])
    falling = Counter(name for name, _, parts in cells if (_number(parts[0]) or 0) > (_number(parts[1]) or 0))
    names = {name for name, *_ in cells}
    chosen = {name for name in names if splits(name, falling[name] >= max(MANY_PAIRS, 0.8 * texts[name]))}
    rows = [
        (name, text, f"{name} {part}", _number(cell), cell)
        for name, text, parts in cells
        if name in chosen
        for part, cell in zip(PRESSURE_PARTS, parts, strict=False)
    ]
    if not rows:
        return events, []
    table = pl.DataFrame(rows, _PARTS, orient="row")
    is_chosen = events["variable"].is_in(list(chosen)).fill_null(False)
    own = events.filter(is_chosen)  # so that only these few are joined
    whole = own.join(table, on=["variable", "text"], how="anti")
    split = own.join(table, on=["variable", "text"]).with_columns(variable="part", value="number", text="cell")
    audit.change(SPLIT, len(own) - len(whole))
    return pl.concat([events.filter(~is_chosen), whole, split.select(events.columns)]), sorted(set(table["part"]))


def _number(cell: str) -> float | None:
    """The cell's number, unless a unit or a flag follows it."""
    return float(cell) if cell.replace(".", "").isdigit() else None
