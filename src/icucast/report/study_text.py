"""A study's tables in rows and words, for its page and for the terminal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from icucast.errors import listing
from icucast.report.wording import UNKNOWN, counted, fixed, span

Cell = dict[str, Any]
_ACCOUNTINGS = {"ours": "our accounting", "paper": "the paper's accounting"}


def heading(table: dict[str, Any], tables: list[dict[str, Any]]) -> str:
    plain = all(other["accounting"] == "ours" for other in tables)
    return table["title"] + ("" if plain else f" ({_ACCOUNTINGS[table['accounting']]})")


def by_row(table: dict[str, Any]) -> dict[tuple[str, str], dict[str, Cell]]:
    """The cells by (budget, method), and then by outcome."""
    rows: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for cell in table["cells"]:
        rows[cell["budget"], cell["method"]][cell["outcome"]] = cell
    return dict(rows)


def repeated_failures(failures: list[dict[str, Any]]) -> list[str]:
    """A sentence for each method and error, however many jobs it ended."""
    budgets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for failure in failures:
        budgets[failure["method"], failure["error"]].append(failure["budget"])
    return [
        f"{method}, {counted(len(own), 'job')} at the budget {listing(dict.fromkeys(own))}: {error}"
        for (method, error), own in budgets.items()
    ]


def table_lines(table: dict[str, Any]) -> Iterator[str]:
    """Aligned columns, an outcome to a line so that they fit a terminal."""
    cells = sorted(table["cells"], key=lambda cell: table["outcomes"].index(cell["outcome"]))
    rows = [["outcome", "budget", "method", table["metric"], "95% interval", "paper"]] + [
        [
            cell["outcome"],
            cell["budget"],
            cell["method"],
            fixed(cell["value"]),
            span(cell),
            cell["paper"] or UNKNOWN,
        ]
        for cell in cells
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths = widths if any(cell["paper"] for cell in cells) else widths[:-1]
    for row in rows:
        yield "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=False)).rstrip()
