"""The page of a study: its conclusions, tables, paired differences and label-efficiency curves."""

from itertools import combinations
from typing import Any

import numpy as np
from markupsafe import Markup

from icucast.cohort.cohort import Cohort
from icucast.report import study_text
from icucast.report.axes import Axis
from icucast.report.charts import GREY, METHOD_COLOURS, Line, Row, dots, lines
from icucast.report.page import noted, render, stacked
from icucast.report.wording import count, fixed, heading, signed

ALL_PAIRS = 4  # methods; of more, each is shown against only the best and the reference
_SPARE_COLOURS = (0, 4, 5, 6, 7, 3)  # the first is the one that a run's report gives its own model


def study_page(summary: dict[str, Any], cohort: Cohort) -> str:
    colours = _colours([cell["method"] for table in summary["tables"] for cell in table["cells"]])
    cautions = study_text.recognition_cautions(cohort.outcomes, summary["tables"])
    concluded: set[str] = set()
    tables = []
    for table in summary["tables"]:
        view = study_text.view_of_table(table)
        name = view.study_metrics[table["metric"]]
        shown = {
            "heading": study_text.heading(table, summary["tables"]),
            "rows": study_text.by_row(table),
            "name": name,
            "conclusions": study_text.conclusions(table),
            "leads": not concluded.issuperset(table["outcomes"]),  # it is the first to speak of some outcome
            "repeats": max((cell["repeats"] for cell in table["cells"]), default=0),
            "curves": _curves(table, name, colours),
            "differences": _differences(table, colours),
            "all_pairs": len({cell["method"] for cell in table["cells"]}) <= ALL_PAIRS,
        }
        concluded.update(table["outcomes"])
        tables.append(table | shown)
    return render(
        "study.html",
        title=summary["title"],
        notes=[note for note in summary["notes"] if note not in cautions],
        cautions=cautions,
        tables=tables,
        failures=study_text.repeated_failures(summary["failures"]),
        stays=cohort.stay_count,
        patients=cohort.patient_count,
        flow=[(heading(rule), count(stays)) for rule, stays in cohort.audit.flow],
    )


def _colours(methods: list[str]) -> dict[str, int]:
    """The baselines and the default method have the colours that they have in a run's report."""
    others = sorted(dict.fromkeys(one for one in methods if one not in METHOD_COLOURS), key=lambda one: one != "stack")
    return dict.fromkeys(others, GREY) | dict(zip(others, _SPARE_COLOURS, strict=False)) | METHOD_COLOURS


def _curves(table: dict[str, Any], metric: str, colours: dict[str, int]) -> dict[str, Markup]:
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
                series.append(Line(x * aside, y, method, low, high, "marked", colours[method]))
        across = Axis("Labelled patients", form=count, ticks=tuple(labels.values()), log=True)
        charts[outcome] = lines(series, across, Axis(heading(metric)))
    return charts


def _differences(table: dict[str, Any], colours: dict[str, int]) -> dict[str, Markup]:
    """For each outcome, a row for each pair of methods at each budget, with the better one first."""
    several = len({cell["budget"] for cell in table["cells"]}) > 1
    rows: dict[str, list[Row]] = {}
    for (outcome, budget), ranked in study_text.rankings(table).items():
        anchors = {ranked[0]["method"], table["reference"]}
        for cell, other in combinations(ranked, 2):
            method, rival = cell["method"], other["method"]
            if rival in cell["differences"] and (len(ranked) <= ALL_PAIRS or anchors & {method, rival}):
                gain, effect = study_text.judged(table, cell, rival)
                name = noted(f"{method} against {rival}", study_text.budget_in_words(budget) if several else "")
                texts = (fixed(cell["value"]), fixed(other["value"]), stacked(gain, signed), effect.label)
                row = Row(name, gain["value"], gain["low"], gain["high"], texts, colours[method])
                rows.setdefault(outcome, []).append(row)
    axis = Axis("first better \N{RIGHTWARDS ARROW}")
    headings = ("Methods", "First", "Second", "Gain", "Verdict")
    return {name: dots(own, axis, headings=headings, reference=0) for name, own in rows.items()}
