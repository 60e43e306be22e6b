"""report.html, of `train` and of `evaluate`, and its charts that concern no single outcome."""

from pathlib import Path

import numpy as np
from markupsafe import Markup

from icucast.catalogue.concepts import plain_name
from icucast.evidence.alerts import QUIET_HOURS
from icucast.evidence.shift import LARGE_SHIFT
from icucast.evidence.small_cells import MIN_PATIENTS
from icucast.outputs import write_json
from icucast.report import outcome_charts, verdicts
from icucast.report.axes import Axis
from icucast.report.cautions import general_cautions, outcome_cautions
from icucast.report.charts import Line, Row, bars, heat, lines
from icucast.report.kinds import VIEWS, Metrics, view_of
from icucast.report.naming import in_words
from icucast.report.page import noted, render, stacked
from icucast.report.wording import UNKNOWN, count, heading, known, number, percent, signed
from icucast.stats.resampling import DRAWS

METRICS = "metrics.json"
REPORT = "report.html"
MAX_ROWS = 60  # of variables
_OPTIONAL: Metrics = dict.fromkeys(("overlap", "shift", "reference", "recalibration", "transfer")) | {"training": []}


def write_evidence(metrics: Metrics, folder: Path) -> None:
    write_json(folder / METRICS, metrics)
    metrics = in_words(metrics)
    cautions = {name: outcome_cautions(outcome["title"], outcome) for name, outcome in metrics["outcomes"].items()}
    views = {name: view_of(outcome) for name, outcome in metrics["outcomes"].items()}
    drawers = (flow, measured, shifted, losses, weights_over_time, transfer, typical)
    page = render(
        "run/report.html",
        **(_OPTIONAL | metrics),
        views=views,
        kinds=[kind for kind in VIEWS if any(view.kind == kind for view in views.values())],
        cautions=cautions,
        general_cautions=general_cautions(metrics),
        verdicts=verdicts,
        charts=outcome_charts,
        draw={drawer.__name__: drawer for drawer in drawers},
        max_rows=MAX_ROWS,
        quiet_hours=QUIET_HOURS,
        min_patients=MIN_PATIENTS,
        draws=DRAWS,
    )
    (folder / REPORT).write_text(page, encoding="utf-8")


def flow(cohort: Metrics) -> list[tuple[str, str, str]]:
    """Each rule, the stays that it removed, and those left."""
    steps = cohort["flow"] or [("read", cohort["stays"])]
    before = [steps[0][1], *(stays for _, stays in steps[:-1])]
    return [
        (rule[:1].upper() + rule[1:], count(earlier - stays) if earlier > stays else "", count(stays))
        for (rule, stays), earlier in zip(steps, before, strict=True)
    ]


def typical(cell: Metrics) -> Markup | str:
    """A median with its quartiles, or a level's share."""
    if "quartiles" not in cell:
        return percent(cell["mean"])
    low, median, high = cell["quartiles"]
    return stacked({"value": median, "low": low, "high": high}, number) if known(median) else UNKNOWN


def measured(rows: list[Metrics], step: float) -> Markup:
    shown = [
        Row(
            noted(_named(row["variable"], row["unit"]), _spelling(row)),
            row["measured"],
            texts=(percent(row["measured"]), percent(row["steps"]), typical(row)),
        )
        for row in rows[:MAX_ROWS]
    ]
    headings = ("Variable", "Stays", "Hours" if step == 1 else "Steps", "Median, quartiles")
    return bars(shown, Axis("Stays with a measurement", 0, 1, percent, (0, 0.5, 1)), headings=headings)


def shifted(shift: list[Metrics], reference: str = "In training") -> Markup:
    rows = []
    for row in shift[: MAX_ROWS // 4]:
        before = row["before"]
        now = row["now"]
        name = f"{heading(row['variable'])}: {row['level']}" if row["level"] else _named(row["variable"], now["unit"])
        shares = f"{percent(before['measured'])} \N{RIGHTWARDS ARROW} {percent(now['measured'])}"
        texts = (signed(row["difference"], 2), typical(before), typical(now), shares)
        rows.append(Row(name, row["difference"], texts=texts, colour=int(row["large"]), strong=row["large"]))
    reach = max([LARGE_SHIFT, *(min(abs(row.value), 3) for row in rows if known(row.value))])
    axis = Axis("Standard deviations").around([-reach, reach], most=4)
    return bars(rows, axis, headings=("Variable", "Shift", reference, "Here", "Stays measured"))


def losses(curve: Metrics) -> Markup:
    names = {"loss": "Training", "validation": "Held-out labels", "outcome loss": "Outcome"}
    drawn = [Line(curve["steps"], curve[key], name) for key, name in names.items() if key in curve]
    drawn = drawn if len(drawn) > 1 else [line._replace(name="") for line in drawn]
    kept = [curve["kept"]] if "validation" in curve else []
    return lines(drawn, Axis("Steps", low=0), Axis("Loss"), height=150, rules=kept)


def weights_over_time(curve: Metrics) -> Markup:
    drawn = [Line(curve["steps"], weights, name) for name, weights in curve["weights"].items()]
    return lines(drawn, Axis("Steps", low=0), Axis("Weight", low=0, form=percent), height=150)


def transfer(weights: np.ndarray, outcomes: Metrics) -> Markup:
    titles = [heading(outcome["title"]) for outcome in outcomes.values()]
    return heat(weights, titles, titles, corner="From \N{DOWNWARDS ARROW}  to \N{RIGHTWARDS ARROW}")


def _named(variable: str, unit: str | None) -> str:
    return heading(f"{variable} ({unit})" if unit else variable)


def _spelling(row: Metrics) -> str:
    """The data's own name for a variable, unless its words already say it."""
    return "" if plain_name(row["variable"]) == plain_name(row["as_given"]) else row["as_given"]
