"""The charts of one outcome, from its part of metrics.json."""

from dataclasses import replace
from typing import Any

import numpy as np
from markupsafe import Markup

from icucast.evidence.curves import ERROR_SHARES, GRID
from icucast.report.axes import Axis
from icucast.report.charts import GREY, INK, Line, Row, bars, dots, lines
from icucast.report.kinds import Metrics, view_of
from icucast.report.page import stacked
from icucast.report.verdicts import comparisons
from icucast.report.wording import count, fine_percent, percent

SHARE = Axis(low=0, high=1, form=percent, ticks=(0, 0.25, 0.5, 0.75, 1))
COLOURS = {"logistic": 1, "boosting": 2, "builtin": 3, "last_value": 4, "pretraining": GREY, "borrowing": GREY}
EXISTING = 4  # the colour of an existing score, which never stands beside the last value


def gains(outcome: Metrics) -> Markup:
    view = view_of(outcome)
    rows = [
        Row(
            one.title,
            *_ends(one.gain),
            (view.form(one.theirs["value"]), stacked(one.gain, view.signed)),
            COLOURS.get(one.key, EXISTING),
        )
        for one in comparisons(outcome)
    ]
    axis = Axis("this model better \N{RIGHTWARDS ARROW}")
    return dots(rows, axis, headings=("Compared with", view.title, "Gain"), reference=0)


def roc(outcome: Metrics, score: str | None = None) -> Markup:
    chance = Line([0, 1], [0, 1], "Chance", style="dashed", colour=GREY)
    models = [
        line._replace(x=np.append(0, GRID), y=np.append(0, line.y)) for line in _models(outcome, "roc", GRID, score)
    ]
    return lines([*models, chance], replace(SHARE, label="False positive rate"), replace(SHARE, label="Sensitivity"))


def precision_recall(outcome: Metrics) -> Markup:
    chance = Line([0, 1], [outcome["observed"]["value"]] * 2, "Chance", style="dashed", colour=GREY)
    models = _models(outcome, "precision_recall", GRID)
    up = SHARE if max(np.max(line.y) for line in models) > 0.5 else Axis(low=0, form=fine_percent)
    return lines([*models, chance], replace(SHARE, label="Sensitivity"), replace(up, label="Positive predictive value"))


def calibration(outcome: Metrics) -> Markup:
    groups = outcome["curves"]["calibration"]
    drawn = _estimates(
        [one["predicted"] for one in groups],
        [one["observed"] for one in groups],
        "Groups of like predictions",
    )
    axis = view_of(outcome).calibration_axis.around(drawn.x, drawn.low, drawn.high, drawn.y)
    ends = np.array([axis.low, axis.high], float)
    ideal = Line(ends, ends, "Ideal", style="dashed", colour=GREY)
    return lines([drawn, ideal], replace(axis, label="Predicted"), replace(axis, label="Observed"))


def decision(outcome: Metrics, score: str | None = None) -> Markup:
    own = outcome if score is None else outcome["baselines"][score]["model"]
    curves = own["curves"]
    most = 100 * own["observed"]["value"]
    models = [
        line._replace(y=100 * np.asarray(line.y))
        for line in _models(outcome, "net_benefit", curves["thresholds"], score)
    ]
    everyone = Line(
        curves["thresholds"], 100 * curves["net_benefit_of_all"], "Alert on all", style="dashed", colour=GREY
    )
    across = Axis("Risk threshold", 0, curves["thresholds"][-1], fine_percent)
    return lines([*models, everyone], across, Axis("Net true alerts per 100", low=0, high=most * 1.05))


def errors(outcome: Metrics) -> Markup:
    models = [line._replace(x=line.y, y=ERROR_SHARES) for line in _models(outcome, "errors", ERROR_SHARES)]
    return lines(models, Axis("Size of the error", low=0), replace(SHARE, label="Estimates within it"))


def learning_curve(outcome: Metrics) -> Markup:
    view = view_of(outcome)
    points = outcome["learning_curve"]
    patients = [point["patients"] for point in points]
    drawn = _estimates(patients, [point[view.key] for point in points])
    return lines(
        [drawn],
        Axis("Labelled patients in training", form=count, ticks=patients, log=True),
        Axis(view.title),
    )


def by_hour(outcome: Metrics) -> Markup:
    view = view_of(outcome)
    bands = outcome["by_hour"]
    drawn = _estimates([band["middle"] for band in bands], [band[view.key] for band in bands])
    return lines([drawn], Axis("Hours since admission", low=0), Axis(view.title))


def calibration_by_hour(outcome: Metrics) -> Markup:
    bands = outcome["by_hour"]
    hours = [band["middle"] for band in bands]
    observed = _estimates(hours, [band["observed"] for band in bands], "Observed")._replace(style="dots", colour=INK)
    predicted = Line(hours, [band["predicted"] for band in bands], "Predicted", colour=0)
    return lines([predicted, observed], Axis("Hours since admission", low=0), view_of(outcome).mean_axis)


def subgroups(outcome: Metrics) -> Markup:
    view = view_of(outcome)
    rows = []
    for group in [outcome, *outcome["subgroups"]]:
        overall = group is outcome
        figure = group.get(view.key)
        means = ("", "")
        if "observed" in group:
            means = (view.mean_form(group["observed"]["value"]), view.mean_form(group["predicted"]))
        texts = (stacked(figure, view.form), count(group["patients"]), *means)
        name = "All" if overall else f"{group['variable']}: {group['group']}"
        rows.append(Row(name, *_ends(figure), texts, colour=INK if overall else 0, strong=overall))
    headings = ("Group", view.title, "Patients", "Observed", "Predicted")
    return _forest(outcome, rows, headings)


def sites(outcome: Metrics) -> Markup:
    """A forest plot of the held-out sites."""
    view = view_of(outcome)
    score = next(iter(view.existing_scores), None)
    overall: Metrics = outcome | {"difference": view.existing_scores[score]["difference"][view.key] if score else None}
    rows = []
    for site in [overall, *outcome["by_site"]["rows"]]:
        means = (view.mean_form(site["observed"]["value"]), view.mean_form(site["predicted"]))
        texts = [stacked(site[view.key], view.form), count(site["patients"]), *means]
        if score:
            texts.append(stacked(site.get("difference"), view.signed))
        if site is overall:
            rows.append(Row("All", *_ends(site[view.key]), texts, INK, strong=True))
        elif site["sites"] == 1:
            rows.append(Row(site["site"], *_ends(site[view.key]), texts))
        else:
            fold = f", fold\N{NO-BREAK SPACE}{site['folds'][0]}" if len(site["folds"]) == 1 else ""
            rows.append(Row(f"{site['sites']:,}\N{NO-BREAK SPACE}pooled{fold}", *_ends(site[view.key]), texts, GREY))
    headings = ("Group", view.title, "Patients", "Observed", "Predicted", f"Gain over {score}")
    return _forest(outcome, rows, headings)


def selection(outcome: Metrics, folds: int) -> Markup:
    chosen = outcome["selection"]
    rows = []
    for one in chosen["heaviest"]:
        texts = [percent(one["weight"])] + ([f"{one['folds_leading']} of {folds}"] if folds else [])
        rows.append(Row(one["variable"], one["weight"], one.get("least", np.nan), one.get("most", np.nan), texts))
    headings = ("Variable", "Weight", f"Folds in top {chosen['leading']}")
    return bars(rows, Axis(low=0, form=percent), headings=headings)


def overview(outcomes: dict[str, Metrics], cautions: dict[str, list[str]]) -> Markup:
    """A row for each outcome. Only AUROCs share the axis."""
    keys = list(dict.fromkeys(one.key for outcome in outcomes.values() for one in comparisons(outcome)))
    keys = [key for key in keys if key != "builtin"]  # few outcomes have that baseline, and the page is narrow
    rows = []
    for place, (name, outcome) in enumerate(outcomes.items(), 1):
        link = Markup('<a href="#outcome-{}">{}</a>').format(place, name)
        view = view_of(outcome)
        results = {one.key: one.result for one in comparisons(outcome)}
        figure = Markup("{}{}").format(view.overview_prefix, stacked(outcome[view.key], view.form))
        standing = [results.get(key, "") for key in keys]
        rows.append(Row(link, *_ends(outcome.get("auroc")), (figure, *standing, str(len(cautions[name]) or "none"))))
    titles = {
        "logistic": "Against regression",
        "boosting": "Against trees",
        "last_value": "Against last value",
        "pretraining": "With pretraining",
        "borrowing": "With built-in",
    }
    title = "AUROC" if any("auroc" in outcome for outcome in outcomes.values()) else ""
    headings = ("Outcome", title, *(titles.get(key, f"Against {key}") for key in keys), "Cautions")
    return dots(rows, Axis(high=1), headings=headings, reference=0.5)


def _forest(outcome: Metrics, rows: list[Row], headings: tuple[str, ...]) -> Markup:
    view = view_of(outcome)
    axis = view.subgroup_axis
    if any(row.value < (axis.low or 0) for row in rows):
        axis = replace(axis, low=0, ticks=())
    return dots(rows, axis, headings=headings, reference=outcome[view.key]["value"])


def _models(outcome: Metrics, curve: str, across: np.ndarray, score: str | None = None) -> list[Line]:
    """The model's curve, and the baselines' beneath it. With a `score`, those two on the stays that have it."""
    if score is not None:
        existing = outcome["baselines"][score]
        theirs = Line(across, existing["curves"][curve], score, style="thin", colour=EXISTING)
        return [Line(across, existing["model"]["curves"][curve], "This model"), theirs]
    return [Line(across, outcome["curves"][curve], "This model")] + [
        Line(
            across,
            one["curves"][curve],
            view_of(outcome).baseline_name(key).capitalize(),
            style="thin",
            colour=COLOURS[key],
        )
        for key, one in view_of(outcome).fitted_baselines.items()
    ]


def _estimates(across: list[float], figures: list[Metrics], name: str = "") -> Line:
    value, low, high = np.array([_ends(figure) for figure in figures]).reshape(-1, 3).T
    return Line(across, value, name, low, high, "marked")


def _ends(figure: Any) -> tuple[float, float, float]:
    return (figure["value"], figure["low"], figure["high"]) if figure else (np.nan,) * 3
