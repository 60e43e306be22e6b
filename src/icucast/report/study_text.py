"""A study's tables in rows and words, for its page and for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from icucast.catalogue.words import outcome_in_words
from icucast.cohort.cohort import Outcome
from icucast.errors import listing
from icucast.report.cautions import recognition_caution
from icucast.report.effects import Effect, standing
from icucast.report.kinds import VIEWS, OutcomeView
from icucast.report.wording import UNKNOWN, counted, fixed, interval, span
from icucast.stats.resampling import Estimate

Cell = dict[str, Any]
_ACCOUNTINGS = {"ours": "our accounting", "paper": "the paper's accounting"}


def heading(table: dict[str, Any], tables: list[dict[str, Any]]) -> str:
    plain = all(other["accounting"] == "ours" for other in tables)
    return table["title"] + ("" if plain else f" ({_ACCOUNTINGS[table['accounting']]})")


def view_of_table(table: dict[str, Any]) -> type[OutcomeView]:
    return next(view for view in VIEWS.values() if table["metric"] in view.study_metrics)


def rankings(table: dict[str, Any]) -> dict[tuple[str, str], list[Cell]]:
    """The cells of each outcome and budget, the best first."""
    groups: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in sorted(table["cells"], key=lambda cell: table["outcomes"].index(cell["outcome"])):
        groups[cell["outcome"], cell["budget"]].append(cell)
    descending = view_of_table(table).higher_is_better
    return {key: sorted(cells, key=lambda cell: cell["value"], reverse=descending) for key, cells in groups.items()}


def judged(table: dict[str, Any], cell: Cell, rival: str) -> tuple[Estimate, Effect]:
    """The gain of a cell's method over another, and how much it matters."""
    view = view_of_table(table)
    gain = view.gain(cell["differences"][rival])
    return gain, view.effect(gain, Estimate(value=cell["value"], low=cell["low"], high=cell["high"]))


def budget_in_words(budget: str) -> str:
    if budget == "all":
        return "all labels"
    return f"{budget} of the labels" if budget.endswith("%") else f"{budget} labels"


def conclusions(table: dict[str, Any]) -> list[str]:
    """For each outcome and budget, which method came first, and whether its lead means anything."""
    view = view_of_table(table)
    metric = view.study_metrics[table["metric"]]
    sentences = []
    for (outcome, budget), (best, *others) in rankings(table).items():
        where = f"For {outcome.replace('(average)', 'the average of the outcomes')} with {budget_in_words(budget)}"
        rivals = [cell["method"] for cell in others if cell["method"] in best["differences"]]
        if not rivals:
            sentences.append(f"{where}, the {metric} of {best['method']} was {interval(best)}.")
            continue
        effects = {rival: judged(table, best, rival)[1] for rival in rivals}
        extreme = "highest" if view.higher_is_better else "lowest"
        sentences.append(
            f"{where}, {best['method']} had the {extreme} {metric}, {fixed(best['value'])}. It was {standing(effects)}."
        )
    return sentences


def recognition_cautions(outcomes: Sequence[Outcome], tables: list[dict[str, Any]]) -> list[str]:
    shown = {name for table in tables for name in table["outcomes"]}
    return [recognition_caution(outcome_in_words(one)) for one in outcomes if one.recognition and one.name in shown]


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
