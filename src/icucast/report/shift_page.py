"""report.html of `evaluate` without labels, and its charts by month."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from icucast.evidence import monitoring, shift
from icucast.outputs import write_json
from icucast.report import run_page, shift_text
from icucast.report.axes import Axis
from icucast.report.charts import GREY, Line, lines
from icucast.report.kinds import Metrics
from icucast.report.naming import in_words
from icucast.report.page import render
from icucast.report.wording import UNKNOWN, Format, count, known, number

MAX_CHARTS = 6  # of predictions, and again of inputs
MAX_TICKS = 3


def write_evidence(metrics: Metrics, folder: Path) -> None:
    write_json(folder / run_page.METRICS, metrics)
    metrics = in_words(metrics)
    drawers = (run_page.flow, run_page.measured, run_page.shifted, run_page.typical)
    page = render(
        "shift.html",
        **metrics,
        sentence=shift_text.verdict(metrics),
        groups=shift_text.groups(metrics),
        limits=shift_text.limits(metrics),
        reference_name=metrics["reference"] and shift_text.reference_name(metrics),
        prediction_rows=_prediction_rows(metrics),
        period_rows=_period_rows(metrics),
        trends=_trends(metrics) if metrics["periods"] else [],
        draw={drawer.__name__: drawer for drawer in drawers},
        max_rows=run_page.MAX_ROWS,
        rules=shift,
        min_period=monitoring.MIN_PERIOD,
    )
    (folder / run_page.REPORT).write_text(page, encoding="utf-8")


def _predicted(metrics: Metrics) -> dict[str, tuple[float, float]]:
    """For each outcome that has predictions here, their mean in the reference, or NaN, and here."""
    means = {name: (np.nan, one["mean"]) for name, one in metrics["predictions"]["outcomes"].items()}
    means |= {row["outcome"]: (row["before"]["mean"], row["now"]["mean"]) for row in metrics["prediction_shift"] or ()}
    return {name: pair for name, pair in means.items() if known(pair[1])}


def _prediction_rows(metrics: Metrics) -> list[tuple[str, str, str, str]]:
    changed = {
        change["outcome"]: f"changed{shift_text.when(change, metrics['periods'])}"
        for change in metrics["changes"]
        if change["kind"] == "prediction"
    }
    rows = []
    for name, (before, now) in _predicted(metrics).items():
        title, form = shift_text.predicted(name, metrics)
        finding = changed.get(name, "no change") if known(before) else "not compared"
        rows.append((title, form(before) if known(before) else UNKNOWN, form(now), finding))
    return rows


def _period_rows(metrics: Metrics) -> list[tuple[str, str, str]]:
    """Each period's months, its stays, and how many changes show in it."""
    rows = []
    for place, period in enumerate(metrics["periods"]):
        shown = sum(place in change["periods"] for change in metrics["changes"])
        finding = "reference" if period["reference"] else count(shown) if shown else "none"
        rows.append((shift_text.months(period), count(period["stays"]), finding))
    return rows


def _trends(metrics: Metrics) -> list[tuple[str, Markup]]:
    """The titles and charts of the predictions by month, the changed ones first, and of the gravest other changes."""
    periods = metrics["periods"]
    changed = [change.get("outcome") for change in metrics["changes"]]
    trends = []
    for name, (before, _) in sorted(_predicted(metrics).items(), key=lambda pair: pair[0] not in changed)[:MAX_CHARTS]:
        title, form = shift_text.predicted(name, metrics)
        means = [period["predictions"][name]["mean"] for period in periods]
        trends.append((title, _by_month(periods, means, before, form)))
    of_inputs = [change for change in metrics["changes"] if change["by_period"] and change["kind"] != "prediction"]
    for change in of_inputs[:MAX_CHARTS]:
        title, form = shift_text.subject(change, metrics)
        trends.append((title, _by_month(periods, change["by_period"], change["before"], form)))
    return trends


def _by_month(periods: Sequence[Metrics], figures: Sequence[float], reference: float, form: Format) -> Markup:
    """The periods stand evenly apart, each under its last month, so that a long pooled one squeezes no other."""
    place = np.arange(len(periods))
    ticks = np.unique(np.linspace(0, place[-1], MAX_TICKS).round()).tolist()
    across = Axis("", -0.5, len(periods) - 0.5, lambda tick: periods[int(tick)]["last"], ticks)
    drawn = [Line(place, np.array(figures, float), "These stays", style="marked")]
    if known(reference):
        drawn.append(
            Line(np.array([across.low, across.high]), [reference] * 2, "Reference", style="dashed", colour=GREY)
        )
    is_share = form is not number  # a mean, such as of the temperature, may matter far from 0
    return lines(drawn, across, Axis(low=0 if is_share else None, form=form), height=130)
