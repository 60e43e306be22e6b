"""One stay's page: the prediction, what moved it, and the measurements behind it."""

from typing import Any

import polars as pl
from markupsafe import Markup

from icucast.catalogue.words import outcome_in_words, words_for
from icucast.cohort.cohort import Outcome
from icucast.evidence.explanation import Explanation
from icucast.evidence.key_values import LEADING
from icucast.evidence.transfer import TransferTables
from icucast.model import Model
from icucast.recipes.attribution import ERROR
from icucast.recipes.builtin.method import NAME as BUILTIN
from icucast.recipes.builtin.outcomes import MEANINGS
from icucast.recipes.features.columns import POOLED, SEVERITY
from icucast.report.axes import Axis
from icucast.report.charts import GREY, INK, Line, Row, bars, lines
from icucast.report.kinds import VIEWS
from icucast.report.page import render
from icucast.report.stay_record import MIN_FOR_GUESSES, Panel, Record, hours_axis
from icucast.report.wording import counted, heading, signed

CHARTS = 60  # variables that are drawn
REASONS = 3  # in the headline, on each side
RAISES, LOWERS = 1, 0  # colours
HOURS = "Hours since admission"
NOTES = {SEVERITY: "points for age and abnormal values", POOLED: "their joint course"}


def stay_page(model: Model, explanation: Explanation) -> str:
    stay, time = explanation.predictions.select("stay_id", "time").row(0)
    record = Record(explanation, words_for(model.variables, model.source))
    timed = explanation.measurements.drop_nulls("time")
    refused = dict(explanation.predictions.drop_nulls("reason").select("outcome", "reason").iter_rows())
    strength = (
        explanation.contributions.filter(kind="variable")
        .select("term", share=pl.col("contribution").abs() / pl.col("contribution").abs().sum().over("outcome"))
        .group_by("term", maintain_order=True)
        .max()
        .sort("share", descending=True, maintain_order=True)
    )
    ranked = strength["term"].to_list() or sorted(set(timed["variable"]))
    charted = [name for name in ranked if name in set(timed.drop_nulls("value")["variable"])][:CHARTS]
    uncharted = set(timed["variable"]) - set(charted)
    return render(
        "stay.html",
        stay=stay,
        time=time,
        model=model,
        events=timed.height,
        last_event=timed["time"].max(),
        outcomes=[_outcome(outcome, explanation, record) for outcome in model.outcomes if outcome.name not in refused],
        refused={outcome_in_words(one): refused[one.name] for one in model.outcomes if one.name in refused},
        facts=record.facts(),
        panels=[record.panel(name, time) for name in charted],
        undrawn={heading(record.name(name)): record.last(name) for name in ranked if name in uncharted},
        missing=sorted((record.name(name) for name in ranked if name not in record), key=str.casefold),
        scoring=[(record.name(name), record.last(name)) for name in explanation.severity["variable"].head(REASONS)],
        meanings=MEANINGS if model.name == BUILTIN else {},
        forecasts=explanation.forecasts.height > 0,
        min_for_guesses=MIN_FOR_GUESSES,
        transfer=_transfer(explanation.transfer) if explanation.transfer else [],
    )


def _outcome(outcome: Outcome, explanation: Explanation, record: Record) -> dict[str, Any]:
    view = VIEWS[outcome.kind]
    title = outcome_in_words(outcome)
    parts = explanation.contributions.filter(outcome=outcome.name).sort(
        pl.col("contribution").abs(), descending=True, maintain_order=True
    )
    own, shared = (parts.filter(kind=kind).select("term", "contribution").rows() for kind in ("variable", "remainder"))
    start, baseline = parts.filter(kind="baseline").select("term", "contribution").row(0)
    axis, digits = view.contribution_scale(title, largest=max(abs(own[0][1]), 1e-6))

    def amount(part: float) -> str:
        return signed(part, digits)

    def row(name: str, part: float, note: str = "") -> Row:
        return Row(heading(name), part, texts=(amount(part), note), colour=RAISES if part > 0 else LOWERS)

    leading = [(record.name(name), part, record.mattered(name, outcome.name)) for name, part in own[:LEADING]]
    others = [(name, part, NOTES.get(name, "")) for name, part in shared if round(part, digits)]
    rows = [row(*one) for one in leading]
    if rest := own[LEADING:]:
        rows.append(row(counted(len(rest), "other variable"), sum(part for _, part in rest)))
    rows += [row(*one)._replace(colour=GREY) for one in others]
    severity = [one for one in others if one[0] == SEVERITY]
    notable = sorted(leading + severity, key=lambda one: -abs(one[1]))[: LEADING // 2]
    everything = [(heading(record.name(name)), amount(part), record.last(name)) for name, part in own]
    return {
        "key": outcome.name,
        "name": title,
        "view": view,
        "recognition": outcome.recognition,
        "form": view.prediction_axis(title).form,
        "amount": amount,
        "integrated": ERROR in dict(shared),
        "shared": bool(others),
        "severity": bool(severity),
        "start": start,
        "baseline": outcome.kind.prediction(baseline),
        "moved": parts["contribution"].sum() - baseline,
        "raising": [(name, note) for name, part, note in notable if part > 0][:REASONS],
        "lowering": [(name, note) for name, part, note in notable if part < 0][:REASONS],
        "bars": bars(rows, axis, headings=("", "Effect", "What mattered")),
        "all": everything if rest else [],
        "trajectory": None if explanation.trajectory is None else _trajectory(outcome, explanation.trajectory),
        **explanation.predictions.filter(outcome=outcome.name).select("prediction", "low", "high").row(0, named=True),
    }


def _trajectory(outcome: Outcome, trajectory: pl.DataFrame) -> Markup:
    time, middle, low, high = (
        trajectory.filter(outcome=outcome.name).select("time", "prediction", "low", "high").to_numpy().T
    )
    line = Line(time, middle, "", low, high, "marked" if len(time) < 13 else "line")
    heights = VIEWS[outcome.kind].prediction_axis(outcome.name)
    return lines([line], hours_axis(time[-1], HOURS), heights, height=190)


def _transfer(tables: TransferTables) -> list[Panel]:
    """Figures 4 and 5 of the TP-AMTL paper: an outcome's uncertainty beside what it sends and receives."""
    names = tables.uncertainty["outcome"].unique(maintain_order=True).to_list()
    hours = hours_axis(tables.uncertainty["hour"][-1], HOURS)
    most = max(1.0, *tables.sent["amount"], *tables.received["amount"])  # the published form's weights have no bound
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
            panels.append(Panel(title, lines(series, hours, Axis(low=0, high=most), height=120)))
    return panels
