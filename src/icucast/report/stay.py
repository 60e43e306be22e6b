"""One stay's page: the prediction, what moved it, and the measurements behind it."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from icucast.cohort.cohort import Outcome
from icucast.evidence.explanation import Explanation
from icucast.evidence.transfer import TransferTables
from icucast.model import Model
from icucast.recipes.attribution import ERROR
from icucast.recipes.features.columns import SEVERITY
from icucast.report.axes import Axis
from icucast.report.charts import GREY, INK, Line, Row, bars, lines
from icucast.report.kinds import VIEWS
from icucast.report.page import render
from icucast.report.wording import counted, number, signed

BARS = 10  # variables that get a bar of their own; a table holds them all
CHARTS = 60  # variables that are drawn
RAISES, LOWERS = 1, 0  # colours
HOURS = "Hours since admission"


class Panel(NamedTuple):
    title: str
    chart: Markup


def stay_page(model: Model, explanation: Explanation) -> str:
    stay, time = explanation.predictions.select("stay_id", "time").row(0)
    latest = _latest(explanation.measurements)
    timed = explanation.measurements.drop_nulls("time")
    refused = dict(explanation.predictions.drop_nulls("reason").select("outcome", "reason").iter_rows())
    strength = (
        explanation.contributions.filter(kind="variable")
        .select("term", share=pl.col("contribution").abs() / pl.col("contribution").abs().sum().over("outcome"))
        .group_by("term", maintain_order=True)
        .max()
        .sort("share", descending=True, maintain_order=True)
    )
    ranked = strength["term"].to_list() or sorted(latest)
    charted = [name for name in ranked if name in set(timed.drop_nulls("value")["variable"])]
    uncharted = set(timed["variable"]) - set(charted[:CHARTS])
    return render(
        "stay.html",
        stay=stay,
        time=time,
        model=model,
        events=timed.height,
        last_event=timed["time"].max(),
        outcomes=[_outcome(outcome, explanation, latest) for outcome in model.outcomes if outcome.name not in refused],
        refused=refused,
        facts=_latest(explanation.measurements.filter(pl.col("time").is_null())),
        panels=[_measured(name, explanation, time) for name in charted[:CHARTS]],
        undrawn={name: latest[name] for name in ranked if name in uncharted},
        missing=[name for name in sorted(ranked) if name not in latest],
        scoring=explanation.severity["variable"].head(4).to_list(),
        forecasts=explanation.forecasts.height > 0,
        transfer=_transfer(explanation.transfer) if explanation.transfer else [],
    )


def _latest(measurements: pl.DataFrame) -> dict[str, str]:
    """Each variable's last value, such as "2.1 mmol/L at 46.5 h"."""
    latest = {}
    for time, name, value, text, unit in measurements.iter_rows():
        parts = (
            text or number(value),
            unit != name and unit,
            None if time is None else f"at {number(round(time, 1))}\xa0h",
        )
        latest[name] = " ".join(filter(None, parts))
    return latest


def _outcome(outcome: Outcome, explanation: Explanation, latest: dict[str, str]) -> dict[str, Any]:
    view = VIEWS[outcome.kind]
    parts = explanation.contributions.filter(outcome=outcome.name).sort(
        pl.col("contribution").abs(), descending=True, maintain_order=True
    )
    own, shared = (parts.filter(kind=kind).select("term", "contribution").rows() for kind in ("variable", "remainder"))
    start, baseline = parts.filter(kind="baseline").select("term", "contribution").row(0)

    axis, digits = view.contribution_scale(outcome.name, largest=max(abs(own[0][1]), 1e-6))

    def amount(part: float) -> str:
        return signed(part, digits)

    def row(name: str, part: float, recorded: str = "") -> Row:
        return Row(name, part, texts=(amount(part), recorded), colour=RAISES if part > 0 else LOWERS)

    rows = [row(name, part, latest.get(name, "not recorded")) for name, part in own[:BARS]]
    if rest := own[BARS:]:
        rows.append(row(counted(len(rest), "other variable"), sum(part for _, part in rest)))
    rows += [row(name, part)._replace(colour=GREY) for name, part in shared]
    named = parts.filter((pl.col("kind") == "variable") | (pl.col("term") == SEVERITY))
    notable = named.select("term", "contribution").head(BARS // 2).rows()
    total = parts["contribution"].sum()
    return {
        "name": outcome.name,
        "view": view,
        "recognition": outcome.recognition,
        "form": view.prediction_axis(outcome.name).form,
        "amount": amount,
        "integrated": ERROR in dict(shared),
        "start": start,
        "baseline": outcome.kind.prediction(baseline),
        "moved": total - baseline,
        "raising": [name for name, part in notable if part > 0][:3],
        "lowering": [name for name, part in notable if part < 0][:3],
        "bars": bars(rows, axis, headings=("", "Effect", "Last value")),
        "all": [(name, amount(part), latest.get(name, "not recorded")) for name, part in own] if rest else [],
        "trajectory": None if explanation.trajectory is None else _trajectory(outcome, explanation.trajectory),
        **explanation.predictions.filter(outcome=outcome.name).select("prediction", "low", "high").row(0, named=True),
    }


def _trajectory(outcome: Outcome, trajectory: pl.DataFrame) -> Markup:
    time, middle, low, high = (
        trajectory.filter(outcome=outcome.name).select("time", "prediction", "low", "high").to_numpy().T
    )
    line = Line(time, middle, "", low, high, "marked" if len(time) < 13 else "line")
    heights = VIEWS[outcome.kind].prediction_axis(outcome.name)
    return lines([line], _hours(time[-1], HOURS), heights, height=190)


def _hours(last: float, label: str = "") -> Axis:
    """Ticks at whole shifts and days."""
    gap = next(gap for gap in (1, 2, 3, 6, *(12 << power for power in range(20))) if last <= 6 * gap)
    last = max(np.ceil(last), 1)
    return Axis(label, 0, last, ticks=np.arange(0, last + 1, gap).tolist())


def _measured(name: str, explanation: Explanation, now: float) -> Panel:
    own = explanation.measurements.filter(variable=name).drop_nulls(["time", "value"])
    series = [Line(own["time"], own["value"], style="dots", colour=INK)]
    made = explanation.forecasts.filter(variable=name)
    if made.height:
        nearest = made.group_by("made_at", maintain_order=True).first().filter(pl.col("made_at") < now)
        ahead = made.filter(pl.col("made_at") == pl.col("made_at").max())
        middle = (pl.col("start") + pl.col("end")) / 2
        series += [
            Line(ahead.select("start", "end").to_numpy().ravel(), ahead["value"].to_numpy().repeat(2), colour=0),
            Line(nearest.select(middle).to_series(), nearest["value"], style="thin", colour=0),
        ]
    last = explanation.forecasts["end"].to_numpy().max(initial=now)
    unit = own["unit"][0]
    return Panel(
        f"{name} ({unit})" if unit and unit != name else name, lines(series, _hours(last), height=100, rules=[now])
    )


def _transfer(tables: TransferTables) -> list[Panel]:
    """Figures 4 and 5 of the TP-AMTL paper: an outcome's uncertainty beside what it sends and receives."""
    names = tables.uncertainty["outcome"].unique(maintain_order=True).to_list()
    hours = _hours(tables.uncertainty["hour"][-1], HOURS)
    panels = []
    for name in names:
        own = tables.uncertainty.filter(outcome=name)
        kinds = [
            Line(own["hour"], own[kind], label, style=style, colour=colour)  # type: ignore[arg-type]
            for kind, label, style, colour in (
                ("uncertainty", "total", "line", INK),
                ("epistemic", "from few labels", "dashed", GREY),
                ("aleatoric", "from the data", "thin", GREY),
            )
        ]
        panels.append(Panel(f"Uncertainty of {name}", lines(kinds, hours, Axis(low=0), height=120)))
        for title, frame, other in (
            (f"What {name} lends to", tables.sent.filter(source=name), "target"),
            (f"What {name} borrows from", tables.received.filter(target=name), "source"),
        ):
            parts = frame.partition_by(other, maintain_order=True)
            series = [Line(part["hour"], part["amount"], part[other][0]) for part in parts]
            panels.append(Panel(title, lines(series, hours, Axis(low=0, high=1), height=120)))
    return panels
