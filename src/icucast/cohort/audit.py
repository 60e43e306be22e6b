"""The account of every input row and stay. It holds counts and names of variables, never ids."""

from dataclasses import dataclass, field
from typing import SupportsInt

from icucast.stored import stored

KEPT = "kept"


@stored("audit")
@dataclass
class Audit:
    """What became of the input."""

    rows: dict[str, dict[str, int]] = field(default_factory=dict)
    """By table, the rows under each fate. A table's counts add up to the rows read; `KEPT` are in use."""
    changes: dict[str, int] = field(default_factory=dict)
    """Values that were kept but altered, such as converted units, by what was done."""
    flow: list[tuple[str, int]] = field(default_factory=list)
    """The stays left after each rule, in order, starting from all that were read."""
    notes: list[str] = field(default_factory=list)
    """Assumptions that the user should know of, as sentences."""

    def count(self, table: str, fate: str, rows: SupportsInt) -> None:
        if rows:
            fates = self.rows.setdefault(table, {})
            fates[fate] = fates.get(fate, 0) + int(rows)

    def change(self, what: str, values: SupportsInt) -> None:
        if values:
            self.changes[what] = self.changes.get(what, 0) + int(values)
