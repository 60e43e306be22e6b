"""The charts of one outcome, from its part of metrics.json."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup

from icucast.evidence.curves import GRID
from icucast.report.axes import Axis
from icucast.report.charts import GREY, Line, Row, bars, dots, lines
from icucast.report.findings import Found, Headline, baseline_name, comparisons
from icucast.report.page import stacked
from icucast.report.wording import count, number, percent

SHARE = Axis(low=0, high=1, form=percent, ticks=(0, 0.25, 0.5, 0.75, 1))
COLOURS = {"logistic": 1, "boosting": 2, "pretraining": GREY}


def gains(outcome: Found) -> Markup:
    headline = Headline.of(outcome)
    rows = [
        Row(
            one.name.capitalize(),
            *_ends(one.gain),
            (headline.form(one.theirs["value"]), stacked(one.gain, headline.signed)),
            COLOURS[one.key],
        )
        for one in comparisons(outcome)
    ]
    axis = Axis("this model better \N{RIGHTWARDS ARROW}")
    return dots(rows, axis, headings=("Compared with", headline.title, "Gain"), reference=0)


def roc(outcome: Found) -> Markup:
    chance = Line([0, 1], [0, 1], "Chance", style="dashed", colour=GREY)
    models = [line._replace(x=np.append(0, GRID), y=np.append(0, line.y)) for line in _models(outcome, "roc", GRID)]
    return lines([*models, chance], replace(SHARE, label="False positive rate"), replace(SHARE, label="Sensitivity"))


def precision_recall(outcome: Found) -> Markup:
    chance = Line([0, 1], [outcome["observed"]["value"]] * 2, "Chance", style="dashed", colour=GREY)
    models = _models(outcome, "precision_recall", GRID)
    up = SHARE if max(np.max(line.y) for line in models) > 0.5 else Axis(low=0, form=_fine_percent)
    return lines([*models, chance], replace(SHARE, label="Sensitivity"), replace(up, label="Positive predictive value"))


def calibration(outcome: Found) -> Markup:
    groups = outcome["curves"]["calibration"]
    drawn = _estimates(
        [one["predicted"] for one in groups],
        [one["observed"] for one in groups],
        "Groups of like predictions",
    )
    axis = Axis(low=0, form=_fine_percent) if outcome["binary"] else Axis()
    axis = axis.around(drawn.x, drawn.low, drawn.high, drawn.y)
    ends = np.array([axis.low, axis.high], float)
    ideal = Line(ends, ends, "Ideal", style="dashed", colour=GREY)
    return lines([drawn, ideal], replace(axis, label="Predicted"), replace(axis, label="Observed"))


def decision(outcome: Found) -> Markup:
    curves, most = outcome["curves"], 100 * outcome["observed"]["value"]
    models = [
        line._replace(y=100 * np.asarray(line.y)) for line in _models(outcome, "net_benefit", curves["thresholds"])
    ]
    everyone = Line(
        curves["thresholds"], 100 * curves["net_benefit_of_all"], "Alert on all", style="dashed", colour=GREY
    )
    across = Axis("Risk threshold", 0, curves["thresholds"][-1], _fine_percent)
    return lines([*models, everyone], across, Axis("Net true alerts per 100", low=0, high=most * 1.05))


def errors(outcome: Found) -> Markup:
    shares = GRID[5:91:5]
    models = [line._replace(x=line.y, y=shares) for line in _models(outcome, "errors", shares)]
    return lines(models, Axis("Size of the error", low=0), replace(SHARE, label="Estimates within it"))


def learning_curve(outcome: Found) -> Markup:
    headline, points = Headline.of(outcome), outcome["learning_curve"]
    patients = [point["patients"] for point in points]
    drawn = _estimates(patients, [point[headline.key] for point in points])
    return lines(
        [drawn],
        Axis("Labelled patients in training", form=count, ticks=patients, log=True),
        Axis(headline.title),
    )


def by_hour(outcome: Found) -> Markup:
    headline, bands = Headline.of(outcome), outcome["by_hour"]
    drawn = _estimates([band["middle"] for band in bands], [band[headline.key] for band in bands])
    return lines([drawn], Axis("Hours since admission", low=0), Axis(headline.title))


def calibration_by_hour(outcome: Found) -> Markup:
    bands = outcome["by_hour"]
    hours = [band["middle"] for band in bands]
    observed = _estimates(hours, [band["observed"] for band in bands], "Observed")._replace(style="dots", colour=7)
    predicted = Line(hours, [band["predicted"] for band in bands], "Predicted", colour=0)
    up = Axis("Share of positive hours", low=0, form=_fine_percent) if outcome["binary"] else Axis("Mean")
    return lines([predicted, observed], Axis("Hours since admission", low=0), up)


def subgroups(outcome: Found) -> Markup:
    headline = Headline.of(outcome)
    form = partial(percent, digits=1) if outcome["binary"] else headline.form
    rows = []
    for group in [outcome, *outcome["subgroups"]]:
        overall, figure = group is outcome, group.get(headline.key)
        means = (form(group["observed"]["value"]), form(group["predicted"])) if "observed" in group else ("", "")
        texts = (stacked(figure, headline.form), count(group["patients"]), *means)
        name = "All" if overall else f"{group['variable']}: {group['group']}"
        rows.append(Row(name, *_ends(figure), texts, 7 if overall else 0, overall))
    headings = ("Group", headline.title, "Patients", "Observed", "Predicted")
    axis = Axis(low=0.4, high=1, ticks=(0.5, 0.75, 1)) if outcome["binary"] else Axis(low=0)
    axis = replace(axis, low=0, ticks=()) if any(row.value < 0.4 for row in rows) else axis
    return dots(rows, axis, headings=headings, reference=outcome[headline.key]["value"])


def selection(outcome: Found, folds: int) -> Markup:
    chosen = outcome["selection"]
    rows = []
    for one in chosen["heaviest"]:
        texts = [percent(one["weight"])] + ([f"{one['folds_leading']} of {folds}"] if folds else [])
        rows.append(Row(one["variable"], one["weight"], one.get("least", np.nan), one.get("most", np.nan), texts))
    headings = ("Variable", "Weight", f"Folds in top {chosen['leading']}")
    return bars(rows, Axis(low=0, form=percent), headings=headings)


def overview(outcomes: dict[str, Found], doubts: dict[str, list[str]]) -> Markup:
    """A row for each outcome. Only AUROCs share the axis."""
    keys = list(dict.fromkeys(one.key for outcome in outcomes.values() for one in comparisons(outcome)))
    rows = []
    for place, (name, outcome) in enumerate(outcomes.items(), 1):
        link = Markup('<a href="#outcome-{}">{}</a>').format(place, name)
        headline, results = Headline.of(outcome), {one.key: one.result for one in comparisons(outcome)}
        figure = Markup("{}{}").format(
            "" if outcome["binary"] else "error ", stacked(outcome[headline.key], headline.form)
        )
        standing = [results.get(key, "") for key in keys]
        rows.append(Row(link, *_ends(outcome.get("auroc")), (figure, *standing, str(len(doubts[name]) or "none"))))
    titles = {
        "logistic": "Against regression",
        "boosting": "Against trees",
        "pretraining": "With pretraining",
    }
    title = "AUROC" if any(outcome["binary"] for outcome in outcomes.values()) else ""
    headings = ("Outcome", title, *(titles[key] for key in keys), "Cautions")
    return dots(rows, Axis(high=1), headings=headings, reference=0.5)


def _models(outcome: Found, curve: str, across: np.ndarray) -> list[Line]:
    """The model's curve, and the baselines' beneath it."""
    return [Line(across, outcome["curves"][curve], "This model")] + [
        Line(
            across,
            one["curves"][curve],
            baseline_name(key, outcome).capitalize(),
            style="thin",
            colour=COLOURS[key],
        )
        for key, one in outcome["baselines"].items()
    ]


def _estimates(across: list[float], figures: list[Found], name: str = "") -> Line:
    value, low, high = np.array([_ends(figure) for figure in figures]).reshape(-1, 3).T
    return Line(across, value, name, low, high, "marked")


def _ends(figure: Any) -> tuple[float, float, float]:
    return (figure["value"], figure["low"], figure["high"]) if figure else (np.nan,) * 3


def _fine_percent(share: float) -> str:
    return number(100 * share) + "%"
