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
    """By table, the rows with each status. A table's counts add up to the rows read; `KEPT` are in use."""
    changes: dict[str, int] = field(default_factory=dict)
    """Values that were kept but altered, such as converted units, by what was done."""
    flow: list[tuple[str, int]] = field(default_factory=list)
    """The stays left after each rule, in order, starting from all that were read."""
    notes: list[str] = field(default_factory=list)
    """Assumptions that the user should know of, as sentences."""
    names: list[str] = field(default_factory=list)
    """Which names the catalogue does not know, and which inputs the built-in model finds, as sentences."""

    def count(self, table: str, status: str, rows: SupportsInt) -> None:
        if rows:
            counts = self.rows.setdefault(table, {})
            counts[status] = counts.get(status, 0) + int(rows)

    def change(self, what: str, values: SupportsInt) -> None:
        if values:
            self.changes[what] = self.changes.get(what, 0) + int(values)

    def lines(self) -> list[str]:
        """The audit as text. Each section starts with an empty line."""
        tables = {f"Rows: {table}": list(counts.items()) for table, counts in self.rows.items()}
        sections = {"Stays": self.flow, **tables, "Values": list(self.changes.items())}
        lines = []
        for heading, rows in sections.items():
            if rows:
                lines += ["", heading, *(f"{count:>13,}  {what}" for what, count in rows)]
        for heading, sentences in {"Names": self.names, "Notes": self.notes}.items():
            if sentences:
                lines += ["", heading, *(f"  {sentence}" for sentence in sentences)]
        return lines
