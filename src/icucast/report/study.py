"""The page of a study: its tables, paired differences and label-efficiency curves."""

from typing import Any

import numpy as np
from markupsafe import Markup

from icucast.cohort.cohort import Cohort
from icucast.report.axes import Axis
from icucast.report.charts import COLOURS, GREY, Line, Row, dots, lines
from icucast.report.kinds import VIEWS
from icucast.report.page import render
from icucast.report.study_text import Cell, by_row, heading, repeated_failures
from icucast.report.wording import count, signed, span

_NAMES = {metric: name for view in VIEWS.values() for metric, name in view.study_metrics.items()}
_HIGHER_IS_BETTER = {metric: view.higher_is_better for view in VIEWS.values() for metric in view.study_metrics}


def study_page(summary: dict[str, Any], cohort: Cohort) -> str:
    tables = [
        table
        | {
            "heading": heading(table, summary["tables"]),
            "rows": by_row(table),
            "name": _NAMES[table["metric"]],
            "higher_is_better": _HIGHER_IS_BETTER[table["metric"]],
            "repeats": max((cell["repeats"] for cell in table["cells"]), default=0),
            "curves": _curves(table),
            "differences": _differences(table),
        }
        for table in summary["tables"]
    ]
    return render(
        "study.html",
        title=summary["title"],
        notes=summary["notes"],
        tables=tables,
        failures=repeated_failures(summary["failures"]),
        stays=cohort.stay_count,
        patients=cohort.patient_count,
        flow=cohort.audit.flow,
    )


def _curves(table: dict[str, Any]) -> dict[str, Markup]:
    """A label-efficiency chart for each outcome that has several budgets."""
    methods = list(dict.fromkeys(cell["method"] for cell in table["cells"]))
    charts = {}
    for outcome in table["outcomes"]:
        cells = sorted((cell for cell in table["cells"] if cell["outcome"] == outcome), key=lambda cell: cell["labels"])
        if len(labels := {cell["budget"]: cell["labels"] for cell in cells}) < 2:
            continue
        series = []
        for place, method in enumerate(methods):
            if own := [cell for cell in cells if cell["method"] == method]:
                x, y, low, high = np.array(
                    [[cell[key] for key in ("labels", "value", "low", "high")] for cell in own]
                ).T
                aside = 1.03 ** ((place - len(methods) / 2) * min(4 / len(methods), 1))  # keeps whiskers apart
                series.append(Line(x * aside, y, method, low, high, "marked", place if place < COLOURS else GREY))
        across = Axis("labelled patients", form=count, ticks=tuple(labels.values()), log=True)
        charts[outcome] = lines(series, across, Axis(_NAMES[table["metric"]]))
    return charts


def _differences(table: dict[str, Any]) -> dict[str, Markup]:
    several = len({cell["budget"] for cell in table["cells"]}) > 1

    def row(cell: Cell) -> Row:
        gap = cell["difference"]
        name = f"{cell['method']}, {cell['budget']}" if several else cell["method"]
        clear = gap["low"] > 0 or gap["high"] < 0
        texts = (signed(gap["value"]), span(gap, signed))
        return Row(name, gap["value"], gap["low"], gap["high"], texts, 0 if clear else GREY)

    rows = {
        outcome: [row(cell) for cell in table["cells"] if cell["outcome"] == outcome and cell["difference"]]
        for outcome in table["outcomes"]
    }
    headings = ("method, budget" if several else "method", "difference", "95%")
    return {outcome: dots(own, headings=headings, reference=0) for outcome, own in rows.items() if own}
