"""What makes a result doubtful, as sentences."""

from icucast.errors import listing
from icucast.report.findings import NAMES, Found, comparisons
from icucast.report.wording import counted, percent
from icucast.stats.resampling import Estimate

ENOUGH_EVENTS = 100
SUSPECT = 0.9  # the strength of a single variable


def outcome_doubts(name: str, outcome: Found) -> list[str]:
    """Gravest first."""
    measure = "AUROC" if outcome["binary"] else "rank correlation"
    found = [
        f"{one['variable']} alone tells {name} very well ({measure} {one['strength']:.2f}). Check that it is "
        "not recorded because of the outcome."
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
    return found + _calibration_doubts(outcome) + _size_doubts(outcome)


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
    too_low = figure["high"] < ideal and figure["value"] < least
    return too_low or (figure["low"] > ideal and figure["value"] > most)


def _size_doubts(outcome: Found) -> list[str]:
    fewest, who = outcome["patients"], "had a label"
    if outcome["binary"]:
        events = outcome["events"]
        fewest, who = min((events, "had the outcome"), (fewest - events, "did not have the outcome"))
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
        doubts.append("The model was not cross-validated. Test it on other patients with icucast evaluate.")
    if overlap and not overlap["checked"]:
        doubts.append(
            "Overlap with the training patients could not be checked, because the run came without its "
            "private fingerprints. If any of them are here, the figures are too good."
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
    if moved := dict.fromkeys(row["variable"] for row in found.get("shift") or [] if row["large"]):
        doubts.append(f"Unlike the training data, in values or in how often measured: {listing(moved, 5)}.")
    return doubts
