"""The charts of one outcome, from its part of metrics.json."""

from dataclasses import replace
from typing import Any

import numpy as np
from markupsafe import Markup

from icucast.evidence.curves import ERROR_SHARES, GRID
from icucast.report.axes import Axis
from icucast.report.charts import GREY, INK, METHOD_COLOURS, Line, Row, bars, dots, lines
from icucast.report.kinds import Metrics, view_of
from icucast.report.page import noted, stacked
from icucast.report.verdicts import Comparison, ablations, comparisons, lags, site_name, subgroup_name
from icucast.report.wording import count, fine_percent, heading, percent

SHARE = Axis(low=0, high=1, form=percent, ticks=(0, 0.25, 0.5, 0.75, 1))
EXISTING = 4  # the colour of an existing score, which never stands beside the last value
DOUBT = 1  # the colour of a group that fares worse


def gains(outcome: Metrics) -> Markup:
    """The model against each baseline. Every row holds both of its figures, as a score's are of fewer patients."""
    scores = view_of(outcome).existing_scores
    rows = []
    for one in comparisons(outcome):
        among = f"on the {scores[one.key]['patients']:,} patients who have it" if one.existing else ""
        name = noted(one.name if one.existing else heading(one.name), among)
        rows.append(_gain_row(outcome, one, name, EXISTING if one.existing else METHOD_COLOURS[one.key]))
    axis = Axis("this model better \N{RIGHTWARDS ARROW}")
    return dots(rows, axis, headings=("Compared with", "This model", "The other", "Gain", "Verdict"), reference=0)


def parts(outcome: Metrics) -> Markup:
    """The linear readout with and without each part."""
    rows = [_gain_row(outcome, one, heading(one.name), GREY) for one in ablations(outcome)]
    axis = Axis("better with it \N{RIGHTWARDS ARROW}")
    return dots(rows, axis, headings=("Part", "Readout with it", "Without it", "Gain", "Verdict"), reference=0)


def _gain_row(outcome: Metrics, one: Comparison, name: str, colour: int) -> Row:
    view = view_of(outcome)
    figures = (view.form(one.ours["value"]), view.form(one.theirs["value"]))
    return Row(name, *_ends(one.gain), (*figures, stacked(one.gain, view.signed), one.effect.label), colour)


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


def decision(outcome: Metrics, unit: str, score: str | None = None) -> Markup:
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
    return lines([*models, everyone], across, Axis(f"Net true alerts per 100 {unit}s", low=0, high=most * 1.05))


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
    groups = [group for group in outcome["subgroups"] if group["patients"]]  # a handful are not even counted
    rows = [_group_row(outcome, group, heading(subgroup_name(group))) for group in groups]
    return _forest(outcome, [_group_row(outcome, outcome, "All"), *rows])


def sites(outcome: Metrics) -> Markup:
    """A forest plot of the held-out sites."""
    view = view_of(outcome)
    by_site = outcome["by_site"]
    rows = [_group_row(outcome, outcome, "All")]
    rows += [_group_row(outcome, site, heading(site_name(site, by_site["column"]))) for site in by_site["rows"]]
    score = next((one for one in comparisons(outcome) if one.existing), None)
    if score is None:
        return _forest(outcome, rows)
    gains = [score.gain, *(site.get("difference") for site in by_site["rows"])]
    rows = [row._replace(texts=(*row.texts, stacked(gain, view.signed))) for row, gain in zip(rows, gains, strict=True)]
    return _forest(outcome, rows, f"Gain over {score.name}")


def _group_row(outcome: Metrics, group: Metrics, name: str) -> Row:
    view = view_of(outcome)
    figure = group.get(view.key)
    means = ("", "")
    if "observed" in group:
        means = (view.mean_form(group["observed"]["value"]), view.mean_form(group["predicted"]))
    row = Row(name, *_ends(figure), (stacked(figure, view.form), count(group["patients"]), *means))
    if group is outcome:
        return row._replace(colour=INK, strong=True)
    return row._replace(name=noted(name, "worse than all"), colour=DOUBT) if lags(group, outcome) else row


def selection(outcome: Metrics, folds: int) -> Markup:
    chosen = outcome["selection"]
    rows = []
    for one in chosen["heaviest"]:
        texts = [percent(one["weight"])] + ([f"{one['folds_leading']} of {folds}"] if folds else [])
        ends = (one.get("least", np.nan), one.get("most", np.nan))
        rows.append(Row(heading(one["variable"]), one["weight"], *ends, texts))
    headings = ("Variable", "Weight", f"Folds in top {chosen['leading']}")
    return bars(rows, Axis(low=0, form=percent), headings=headings)


def overview(outcomes: dict[str, Metrics], cautions: dict[str, list[str]]) -> Markup:
    """A row for each outcome. Only AUROCs share the axis."""
    titles = {"logistic": "regression", "boosting": "trees", "last_value": "last value"}
    rivals = {
        one.key: one.name if one.existing else titles[one.key]
        for outcome in outcomes.values()
        for one in comparisons(outcome)
        if one.key != "builtin"  # few outcomes have that baseline, and the page is narrow
    }
    rows = []
    for place, (name, outcome) in enumerate(outcomes.items(), 1):
        link = Markup('<a href="#outcome-{}">{}</a>').format(place, heading(outcome["title"]))
        view = view_of(outcome)
        effects = {one.key: one.effect.label for one in comparisons(outcome)}
        figure = Markup("{}{}").format(view.overview_prefix, stacked(outcome[view.key], view.form))
        standing = [effects.get(key, "") for key in rivals]
        rows.append(Row(link, *_ends(outcome.get("auroc")), (figure, *standing, str(len(cautions[name]) or "none"))))
    title = "AUROC" if any("auroc" in outcome for outcome in outcomes.values()) else ""
    headings = ("Outcome", title, *(f"Against {rival}" for rival in rivals.values()), "Cautions")
    return dots(rows, Axis(high=1), headings=headings, reference=0.5)


def _forest(outcome: Metrics, rows: list[Row], *further_headings: str) -> Markup:
    view = view_of(outcome)
    axis = view.subgroup_axis
    if any(row.value < (axis.low or 0) for row in rows):
        axis = replace(axis, low=0, ticks=())
    headings = ("Group", view.title, "Patients", "Observed", "Predicted", *further_headings)
    return dots(rows, axis, headings=headings, reference=outcome[view.key]["value"])


def _models(outcome: Metrics, curve: str, across: np.ndarray, score: str | None = None) -> list[Line]:
    """The model's curve, and the baselines' beneath it. With a `score`, those two on the stays that have it."""
    if score is not None:
        existing = outcome["baselines"][score]
        theirs = Line(across, existing["curves"][curve], existing["variable"], style="thin", colour=EXISTING)
        return [Line(across, existing["model"]["curves"][curve], "This model"), theirs]
    return [Line(across, outcome["curves"][curve], "This model")] + [
        Line(
            across,
            one["curves"][curve],
            heading(view_of(outcome).baseline_name(key)),
            style="thin",
            colour=METHOD_COLOURS[key],
        )
        for key, one in view_of(outcome).fitted_baselines.items()
    ]


def _estimates(across: list[float], figures: list[Metrics], name: str = "") -> Line:
    value, low, high = np.array([_ends(figure) for figure in figures]).reshape(-1, 3).T
    return Line(across, value, name, low, high, "marked")


def _ends(figure: Any) -> tuple[float, float, float]:
    return (figure["value"], figure["low"], figure["high"]) if figure else (np.nan,) * 3
