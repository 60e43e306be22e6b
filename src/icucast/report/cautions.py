"""The reasons for caution about a result, as sentences."""

from icucast.errors import listing
from icucast.evidence.kinds import LAST_VALUE
from icucast.report.effects import BETTER, SLIGHTLY_BETTER, WORSE
from icucast.report.kinds import Metrics, view_of
from icucast.report.verdicts import comparisons, lags, site_name, subgroup_name
from icucast.report.wording import counted, heading, percent
from icucast.stats.resampling import Estimate

ENOUGH_EVENTS = 100
SUSPECT = 0.9  # the strength of a single variable


def outcome_cautions(name: str, outcome: Metrics) -> list[str]:
    """Those that concern one outcome, the gravest first."""
    view = view_of(outcome)
    cautions = [
        f"{_with_spelling(one)} alone tells {name} very well ({view.strength} {one['strength']:.2f}). Check that it "
        "is not recorded because of the outcome."
        for one in outcome.get("strongest", [])[:3]
        if one["strength"] >= SUSPECT and one["beyond_chance"]
    ]
    if outcome["recognition"]:
        cautions.append(recognition_caution(name))
    metric, by_chance = view.chance
    if metric in outcome and outcome[metric]["low"] <= by_chance:
        cautions.append("The interval includes a model that knows nothing: it may be no better than chance.")
    cautions += _score_cautions(outcome)
    cautions += [
        f"{heading(one.name)} did better on the same patients. Consider {_remedy(one.key)}."
        for one in comparisons(outcome)
        if one.key != LAST_VALUE and not one.existing and one.effect == WORSE
    ]
    cautions += [
        f"Its mean error is above that of {one.name} alone ({view.form(one.theirs['value'])}), so the model has "
        "not shown that it adds anything."
        for one in comparisons(outcome)
        if one.key == LAST_VALUE and one.gain["value"] < 0
    ]
    cautions += _group_cautions(outcome)
    cautions += _calibration_cautions(outcome)
    fewest, who = view.scarcest()
    if fewest < ENOUGH_EVENTS:
        cautions.append(
            f"Only {counted(fewest, 'patient')} {who}. With fewer than {ENOUGH_EVENTS}, the figures are rough: "
            "read the intervals, not the values."
        )
    return cautions


def recognition_caution(name: str) -> str:
    return (
        f"{heading(name)} may already have happened within the hours that the model reads. These figures measure "
        "recognition, not prediction."
    )


def _with_spelling(row: Metrics) -> str:
    """A variable in words, and where that differs, as options such as --drop spell it."""
    same = row["variable"].casefold() == row["as_given"].casefold()
    return row["as_given"] if same else f"{heading(row['variable'])} ({row['as_given']})"


def _group_cautions(outcome: Metrics) -> list[str]:
    view = view_of(outcome)
    groups = [(subgroup_name(group), group) for group in outcome.get("subgroups", [])]
    if by_site := outcome.get("by_site"):
        groups += [(site_name(site, by_site["column"]), site) for site in by_site["rows"]]
    return [
        f"It does worse for “{name}”: {view.noun} {view.form(group[view.key]['value'])}, against "
        f"{view.form(outcome[view.key]['value'])} for all, and their intervals do not overlap."
        for name, group in groups
        if lags(group, outcome)
    ]


def _score_cautions(outcome: Metrics) -> list[str]:
    cautions = []
    for one in comparisons(outcome):
        if one.existing and one.effect == WORSE:
            cautions.append(f"The existing score {one.name} did better on the same patients.")
        elif one.existing and one.effect not in (BETTER, SLIGHTLY_BETTER):
            cautions.append(f"The model has not shown that it beats the existing score {one.name}.")
        if one.existing and one.theirs["high"] < 0.5:
            cautions.append(
                f"{one.name} ranks worse than chance, so beating it shows nothing. If its low values mean high risk, "
                "change its sign."
            )
    if "not_compared" in outcome:
        cautions.append(f"Too few tested patients have {outcome['not_compared']} to compare the model with it.")
    return cautions


def _remedy(baseline: str) -> str:
    return "evaluate builtin --recalibrate" if baseline == "builtin" else f"--method {baseline}"


def _calibration_cautions(outcome: Metrics) -> list[str]:
    cautions = []
    if (level := outcome.get("calibration_intercept")) and _clearly_off(level, 0, -0.2, 0.2):
        cautions.append(
            f"Risks run too {'low' if level['value'] > 0 else 'high'}: {percent(outcome['predicted'], 1)} on "
            f"average, where {percent(outcome['observed']['value'], 1)} was observed."
        )
    if (slope := outcome.get("calibration_slope")) and _clearly_off(slope, 1, 0.8, 1.25):
        fault = "too extreme" if slope["value"] < 1 else "too close to the average"
        cautions.append(f"Risks are {fault}: the calibration slope is {slope['value']:.2f}, where 1 is ideal.")
    if (covered := outcome.get("coverage")) and _clearly_off(covered, 0.9, 0.87, 1):
        cautions.append(f"The 90% intervals held only {percent(covered['value'])} of the true values.")
    return cautions


def _clearly_off(figure: Estimate, ideal: float, least: float, most: float) -> bool:
    """Whether the interval excludes the ideal, and the value also lies outside `least` to `most`."""
    too_low = figure["high"] < ideal and figure["value"] < least
    return too_low or (figure["low"] > ideal and figure["value"] > most)


def general_cautions(metrics: Metrics) -> list[str]:
    """Those that concern every outcome."""
    cautions = list(metrics["builtin"]["cautions"])
    if metrics["builtin"]["used"] and metrics["design"]["source"] == "simulated":
        cautions.append("What the built-in model gains on simulated stays says nothing of what it gains on real ones.")
    overlap = metrics.get("overlap")
    if metrics["kind"] == "training" and metrics["outcomes"] and not metrics["design"]["folds"]:
        cautions.append("The model was not cross-validated. Test it on other patients with icucast evaluate.")
    if overlap and not overlap["checked"]:
        cautions.append(
            "Overlap with the training patients could not be checked: the run came without its fingerprints, or "
            "you lack the secret that opens them (ICUCAST_SECRET). If any of them are here, the figures are too good."
        )
    if overlap:
        reasons = {
            "labelled": "of patients whose labels were in the training data",
            "seen_later": "whose later hours were in the training data",
        }
        cautions += [
            f"The figures leave out {counted(overlap[key], 'stay')} {reason}."
            for key, reason in reasons.items()
            if overlap.get(key)
        ]
    if moved := dict.fromkeys(row["variable"] for row in metrics.get("shift") or [] if row["large"]):
        cautions.append(f"Unlike the training data, in values or in how often measured: {listing(moved, 5)}.")
    return cautions
