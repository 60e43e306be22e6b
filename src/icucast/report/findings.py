"""The evidence in plain words: how good, compared with what, and what makes it doubtful.

Everything here reads the content of metrics.json, with NaN for what was not estimable.
"""

from typing import Any, NamedTuple

from icucast.errors import listing
from icucast.report.wording import (
    Format,
    count,
    counted,
    fixed,
    interval,
    known,
    number,
    percent,
    signed,
    span,
)
from icucast.scoring.resampling import Estimate

Found = dict[str, Any]
NAMES = {"logistic": "logistic regression", "boosting": "boosted trees"}
ENOUGH_EVENTS = 100
SUSPECT = 0.9  # the strength of a single variable
SHIFTED = 0.5  # standard deviations
MEASURED_OTHERWISE = 0.25  # of the stays
SMALL_GAIN = 0.01  # of AUROC, or as a share of the mean error


class Headline(NamedTuple):
    """The metric by which an outcome's models are compared."""

    key: str
    title: str
    form: Format
    signed: Format

    @classmethod
    def of(cls, outcome: Found) -> "Headline":
        if outcome["binary"]:
            return cls("auroc", "AUROC", fixed, signed)
        return cls("mae", "Mean error", number, lambda value: "+" * (value > 0) + number(value))

    def gain(self, difference: Estimate) -> Estimate:
        """A difference, turned so that more is better."""
        if self.key == "auroc":
            return difference
        return Estimate(value=-difference["value"], low=-difference["high"], high=-difference["low"])


class Comparison(NamedTuple):
    key: str
    name: str
    theirs: Estimate
    gain: Estimate

    @property
    def result(self) -> str:
        return (
            "better"
            if self.gain["low"] > 0
            else "worse"
            if self.gain["high"] < 0
            else "not clearly different"
        )


def baseline_name(key: str, outcome: Found) -> str:
    return "linear regression" if key == "logistic" and not outcome["binary"] else NAMES[key]


def comparisons(outcome: Found) -> list[Comparison]:
    """With each baseline, and of the readout with itself where it had no pretraining."""
    headline = Headline.of(outcome)
    found = [
        Comparison(
            key,
            baseline_name(key, outcome),
            one[headline.key],
            headline.gain(one["difference"][headline.key]),
        )
        for key, one in outcome.get("baselines", {}).items()
    ]
    if ablation := outcome.get("pretraining"):
        gain = headline.gain(ablation["difference"])
        found.append(Comparison("pretraining", "no pretraining", ablation["without"], gain))
    return found


def verdict(name: str, outcome: Found) -> str:
    figure = outcome.get(Headline.of(outcome).key)
    if figure is None:
        return f"How well the model does on {name} is not known: no patient was held out to test it."
    if not known(figure["value"]):
        return (
            f"How well the model ranks {name} cannot be estimated: that takes patients with and without it."
        )
    if outcome["binary"]:
        doubt = span(figure, lambda share: count(100 * share))
        opening = (
            f"Of two patients, one with {name} and one without, the model gives the first the higher "
            f"{'score' if outcome['recognition'] else 'risk'} {count(100 * figure['value'])} times in 100 "
            f"(95% interval {doubt})."
        )
    else:
        opening = (
            f"The model's estimate of {name} is off by {number(figure['value'])} on average "
            f"(95% interval {span(figure, number)})."
        )
    return " ".join([opening, *_standing(comparisons(outcome))])


def _standing(found: list[Comparison]) -> list[str]:
    links = {
        "better": "better than",
        "worse": "worse than",
        "not clearly different": "not clearly different from",
    }
    effects = {"better": "helped", "worse": "did harm", "not clearly different": "made no clear difference"}
    clauses = [
        f"{link} {' and '.join(names)}"
        for result, link in links.items()
        if (names := [one.name for one in found if one.key in NAMES and one.result == result])
    ]
    sentences = [f"It was {', and '.join(clauses)}."] if clauses else []
    return sentences + [f"Pretraining {effects[one.result]}." for one in found if one.key not in NAMES]


def more_labels(outcome: Found) -> str:
    """The answer of the learning curve, from its last doubling."""
    headline, (*_, half, full) = Headline.of(outcome), outcome["learning_curve"]
    gain = headline.gain(half["difference"])
    small = SMALL_GAIN * (1 if outcome["binary"] else full[headline.key]["value"])
    answer = (
        "Little." if gain["high"] < small else "Probably." if gain["low"] > 0 else "The curve cannot tell."
    )
    return (
        f"{answer} Going from {half['patients']:,} to {full['patients']:,} labelled patients gained "
        f"{interval(gain, headline.signed)} in {'AUROC' if outcome['binary'] else 'mean error'}."
    )


def outcome_doubts(name: str, outcome: Found) -> list[str]:
    """Gravest first."""
    found = [
        f"{one['variable']} alone tells {name} very well ({'AUROC' if outcome['binary'] else 'rank correlation'} "
        f"{one['strength']:.2f}). Check that it is not recorded because of the outcome."
        for one in outcome.get("strongest", [])[:3]
        if one["strength"] >= SUSPECT and one["beyond_chance"]
    ]
    if outcome["recognition"]:
        found.append(
            f"{name} may already have happened within the hours that the model reads. These figures measure "
            "recognition, not prediction."
        )
    if outcome.get("auroc", {}).get("low", 1) <= 0.5 or outcome.get("r2", {}).get("low", 1) <= 0:
        found.append("The interval includes a model that knows nothing: it may be no better than chance.")
    found += [
        f"{one.name.capitalize()} did better on the same patients. Consider --method {one.key}."
        for one in comparisons(outcome)
        if one.key in NAMES and one.result == "worse"
    ]
    return found + _calibration_doubts(outcome) + _size_doubts(name, outcome)


def _calibration_doubts(outcome: Found) -> list[str]:
    found = []
    if (level := outcome.get("calibration_intercept")) and _strays(level, 0, -0.2, 0.2):
        found.append(
            f"Risks run too {'low' if level['value'] > 0 else 'high'}: {percent(outcome['predicted'], 1)} on "
            f"average, where {percent(outcome['observed']['value'], 1)} was observed."
        )
    if (slope := outcome.get("calibration_slope")) and _strays(slope, 1, 0.8, 1.25):
        fault = "too extreme" if slope["value"] < 1 else "too close to the average"
        found.append(f"Risks are {fault}: the calibration slope is {slope['value']:.2f}, where 1 is ideal.")
    if (covered := outcome.get("coverage")) and _strays(covered, 0.9, 0.87, 1):
        found.append(f"The 90% intervals held only {percent(covered['value'])} of the true values.")
    return found


def _strays(figure: Estimate, ideal: float, least: float, most: float) -> bool:
    """Both surely and by enough to matter."""
    return (figure["high"] < ideal and figure["value"] < least) or (
        figure["low"] > ideal and figure["value"] > most
    )


def _size_doubts(name: str, outcome: Found) -> list[str]:
    fewest, who = outcome["patients"], "were labelled"
    if outcome["binary"]:
        fewest, who = min(
            (outcome["events"], f"had {name}"), (fewest - outcome["events"], f"were without {name}")
        )
    if fewest >= ENOUGH_EVENTS:
        return []
    return [
        f"Only {counted(fewest, 'patient')} {who}. With fewer than {ENOUGH_EVENTS}, the figures are rough: "
        "read the intervals, not the values."
    ]


def general_doubts(found: Found) -> list[str]:
    """Those that concern every outcome."""
    doubts, overlap = [], found.get("overlap")
    if found["kind"] == "training" and found["outcomes"] and not found["design"]["folds"]:
        doubts.append(
            "The model was not cross-validated. Test it with `icucast evaluate`, or train with --folds 5."
        )
    if overlap and not overlap["checked"]:
        doubts.append(
            "Overlap with the training patients could not be checked, because the run came without its private "
            "fingerprints. If any are here, the figures are too good."
        )
    elif overlap:
        reasons = {
            "labelled": "of patients whose labels were in the training data",
            "seen_later": "whose later hours were in the training data",
        }
        doubts += [
            f"The figures leave out {counted(overlap[key], 'stay')} {reason}."
            for key, reason in reasons.items()
            if overlap[key]
        ]
    moved = [
        row["variable"]
        for row in found.get("shift") or []
        if abs(row["difference"]) >= SHIFTED or abs(row["measured"]) >= MEASURED_OTHERWISE
    ]
    if moved:
        doubts.append(
            f"Values or measuring differ much from the training data in {listing(dict.fromkeys(moved), 5)}."
        )
    return doubts


def summary(found: Found) -> str:
    """A few lines for the terminal."""
    cohort, design = found["cohort"], found["design"]
    how = f", {design['folds']}-fold cross-validation" if design.get("folds") else ""
    lines = [
        f"{found['method']['name']} at {design['times']}: {counted(cohort['stays'], 'stay')}, "
        f"{cohort['labelled_stays']:,} labelled{how}"
    ]
    if not found["outcomes"]:
        lines.append("There were no labels, so this run predicts nothing. Start from it with `train --from`.")
    for name, outcome in found["outcomes"].items():
        headline = Headline.of(outcome)
        events = f", {outcome['events']:,} with it" if outcome["binary"] else ""
        lines += ["", f"{name}: {counted(outcome['patients'], 'patient')}{events}"]
        rows = {
            title: interval(outcome[key], headline.form)
            for key, title in (
                (headline.key, headline.title),
                ("auprc", "AUPRC"),
                ("calibration_slope", "Calibration slope"),
            )
            if key in outcome
        }
        for one in comparisons(outcome):
            rows[f"Gain over {one.name}"] = f"{interval(one.gain, headline.signed)}, {one.result}"
        lines += [f"  {title:<31}{text}" for title, text in rows.items()]
        lines += [f"  ! {doubt}" for doubt in outcome_doubts(name, outcome)]
    lines += [f"\n! {doubt}" for doubt in general_doubts(found)]
    return "\n".join(lines).replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
