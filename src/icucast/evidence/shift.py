"""How a cohort differs from a reference, such as the training data, judged from their summaries alone.

A difference counts as a change if it is both large enough to matter and beyond chance. A run holds only the
summaries, so no patient can be recognised from what is compared.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import KINDS
from icucast.cohort.splits import patient_index
from icucast.evidence.characteristics import MAX_LEVELS, RARER
from icucast.evidence.measurements import design_effect
from icucast.evidence.small_cells import MIN_PATIENTS, rounded_mean

LARGE_SHIFT = 0.25  # standard deviations
LARGE_CHANGE_IN_SHARE = 0.1  # of the stays
LARGE_CHANGE_IN_FREQUENCY = 0.2  # of the greater frequency
CHANCE = 0.03  # at most, that anything is called a change between two samples of one population

# The limits of a winsorised mean vary too. So its standard error exceeds that of a plain mean of the same spread: by
# a factor of 1.1 for normal values, 1.2 for exponential ones, and 1.3 for log-normal ones as skewed as most labs.
WINSORISED_ERROR = 1.25

Summary = dict[str, Any]
_Key = tuple[str, str | None, bool]  # a variable, its level if it has any, and whether it is static


class Difference(NamedTuple):
    """Now minus before. It is NaN where either side has too few patients for a figure."""

    value: float
    error: float = np.nan  # its standard error
    least: float = np.nan  # the smallest that matters
    patients: float = np.nan  # on the smaller side

    def limit(self, chance: float) -> float:
        """The size from which it is a change, where chance alone may exceed that so often."""
        return float(np.maximum(self.least, self.error * stdtrit(max(self.patients - 1, 1), 1 - chance / 2)))


class Shift(NamedTuple):
    """The rows of inputs have the largest change first. Each row lists what about it has `changed`."""

    inputs: list[dict[str, Any]]
    predictions: list[dict[str, Any]]
    scored: dict[str, Any] | None  # the share of stays that get a prediction
    detectable: float  # the shift of a variable that every stay has, in standard deviations, from which it counts


def predictions_summary(cohort: Cohort, names: list[str], prediction: np.ndarray, observed: float) -> Summary:
    """Describe predictions by [example, outcome], through each stay's mean over its prediction times.

    `observed` is the share of ongoing stays that were still being measured, and so are in the cohort.
    """
    first = np.flatnonzero(np.diff(cohort.examples.stay, prepend=-1))
    patient = patient_index(cohort)[1][first]
    counts = np.add.reduceat(~np.isnan(prediction), first, dtype=np.int64)
    means = np.add.reduceat(np.nan_to_num(prediction), first, dtype=np.float64) / np.where(counts, counts, np.nan)
    outcomes = {}
    for name, own in zip(names, means.T, strict=True):
        outcomes[name] = {"stays": int((~np.isnan(own)).sum()), **rounded_mean(own, patient)}
    return {
        "stays": len(first),
        "design_effect": design_effect(patient),
        "scored": observed * float(counts.any(axis=1).mean()),
        "outcomes": outcomes,
    }


def profile(metrics: Summary) -> Summary:
    """What metrics say of their own cohort. Those of format 1 lack the frequencies and the predictions."""
    cohort = metrics["cohort"]
    return {
        "design": {key: metrics["design"][key] for key in ("times", "repeated")},
        "characteristics": cohort["characteristics"],
        "measurements": {"design_effect": cohort["stays"] / cohort["patients"]} | cohort["measurements"],
        "predictions": metrics.get("predictions"),
    }


def training_profile(metrics: Summary) -> Summary | None:
    """What a run's metrics say of its training data and results. A recalibrated copy carries its original's."""
    if metrics["kind"] == "evaluation":
        return metrics["reference"]
    kept = ("patients", "events", *(kind.metrics[0] for kind in KINDS.values()))
    outcomes = {name: {key: one.get(key) for key in kept} for name, one in metrics["outcomes"].items()}
    return profile(metrics) | {"outcomes": outcomes}


def shift(before: Summary, now: Summary, chance: float = CHANCE) -> Shift:
    """Compare two profiles. `chance` is shared out among all the comparisons (Bonferroni).

    In a row, `difference` is the change in the mean, in pooled standard deviations, and `measured` the change in
    the share of stays that have the variable.
    """
    inputs = _input_differences(before, now)
    predictions, scored = _prediction_differences(before["predictions"], now["predictions"])
    compared = [*inputs, *predictions, *scored]
    each = chance / max(sum(np.isfinite(one.value) for _, found in compared for one in found.values()), 1)

    def judged(rows: list[tuple[Summary, dict[str, Difference]]]) -> list[tuple[float, Summary]]:
        sized = []
        for row, differences in rows:
            sizes = {aspect: np.nan_to_num(abs(one.value) / one.limit(each)) for aspect, one in differences.items()}
            changed = [aspect for aspect, size in sizes.items() if size >= 1]
            sized.append((max(sizes.values()), row | {"changed": changed, "large": bool(changed)}))
        return sized

    stays = np.array([one["measurements"]["stays"] / _design_effect(one) for one in (before, now)])
    return Shift(
        inputs=[row for _, row in sorted(judged(inputs), key=lambda pair: -pair[0])],
        predictions=[row for _, row in judged(predictions)],
        scored=next((row for _, row in judged(scored)), None),
        detectable=Difference(0, WINSORISED_ERROR * np.sqrt((1 / stays).sum()), LARGE_SHIFT, stays.min()).limit(each),
    )


def _input_differences(before: Summary, now: Summary) -> list[tuple[Summary, dict[str, Difference]]]:
    sides = _rows(before), _rows(now)
    effects = np.array([_design_effect(before), _design_effect(now)])
    compared = []
    for key in sides[0] | sides[1]:
        earlier, later = (_row_of(rows, key) for rows in sides)
        if earlier is None or later is None:
            continue
        variable, level, static = key
        independent = _both(earlier, later, "stays") / effects
        shares = _both(earlier, later, "measured")
        having = independent * shares
        values = _of_values(earlier, later, having) if level is None else _of_level(earlier, later, having)
        differences = {
            "values": Difference(np.nan) if level == RARER else values,  # the rare levels are not the same ones
            "measured": _of_shares(shares, independent),
            "frequency": _of_frequencies(earlier.get("frequency"), later.get("frequency"), having),
        }
        row: Summary = {"variable": variable, "level": level, "static": static, "before": earlier, "now": later}
        row |= {"difference": differences["values"].value, "measured": differences["measured"].value}
        compared.append((row, differences))
    return compared


def _prediction_differences(before: Summary | None, now: Summary | None) -> tuple[list[Any], list[Any]]:
    """The rows and differences of each outcome, and of the share of stays that get a prediction."""
    if before is None or now is None:
        return [], []
    effects = _both(before, now, "design_effect")
    outcomes = []
    for name, later in now["outcomes"].items():
        if earlier := before["outcomes"].get(name):
            difference = _of_means(earlier, later, _both(earlier, later, "stays") / effects)
            row = {"outcome": name, "before": earlier, "now": later, "difference": difference.value}
            outcomes.append((row, {"prediction": difference}))
    scored = _of_shares(_both(before, now, "scored"), _both(before, now, "stays") / effects)
    return outcomes, [({"before": before, "now": now, "difference": scored.value}, {"scored": scored})]


def _of_means(before: Summary, now: Summary, patients: np.ndarray) -> Difference:
    """In pooled standard deviations. The error takes the wider spread, as a small sample may miss a long tail."""
    means = _both(before, now, "mean")
    spreads = _both(before, now, "spread")
    if np.isnan(means).any():
        return Difference(np.nan)
    pooled = _pooled(means, spreads)
    error = spreads.max() * np.sqrt((1 / patients).sum())
    return Difference((means[1] - means[0]) / pooled, error / pooled, LARGE_SHIFT, patients.min())


def _of_values(before: Summary, now: Summary, patients: np.ndarray) -> Difference:
    difference = _of_means(before, now, patients)
    return difference._replace(error=WINSORISED_ERROR * difference.error)


def _of_level(before: Summary, now: Summary, patients: np.ndarray) -> Difference:
    """A level's share, in pooled standard deviations. One too rare to be named is taken at the most that it can be."""
    shares = _both(before, now, "mean")
    rare = np.array([one.get("rare", False) for one in (before, now)])
    if rare.any() and patients.all():
        shares = np.where(rare, np.minimum((MIN_PATIENTS - 1) / patients, shares[~rare]), shares)
    if np.isnan(shares).any() or not patients.all():
        return Difference(np.nan)
    plain = _of_shares(shares, patients)
    pooled = _pooled(shares, np.sqrt(shares * (1 - shares)))
    return Difference(plain.value / pooled, plain.error / pooled, LARGE_SHIFT, plain.patients)


def _of_shares(shares: np.ndarray, patients: np.ndarray) -> Difference:
    """The error is that of the most uncertain share between the two."""
    if not shares.any():
        return Difference(np.nan)
    share = np.clip(0.5, shares.min(), shares.max())
    error = np.sqrt(share * (1 - share) * (1 / patients).sum())
    return Difference(shares[1] - shares[0], error, LARGE_CHANGE_IN_SHARE, patients.min())


def _of_frequencies(before: Summary | None, now: Summary | None, patients: np.ndarray) -> Difference:
    if before is None or now is None:
        return Difference(np.nan)
    means = _both(before, now, "mean")
    least = LARGE_CHANGE_IN_FREQUENCY * means.max() / _pooled(means, _both(before, now, "spread"))
    return _of_means(before, now, patients)._replace(least=np.maximum(least, LARGE_SHIFT))


def _pooled(means: np.ndarray, spreads: np.ndarray) -> float:
    """The pooled standard deviation, kept above 0 for a constant."""
    return float(np.max([np.sqrt((spreads**2).mean()), 1e-3 * np.abs(means).max(), 1e-12]))


def _both(before: Summary, now: Summary, name: str) -> np.ndarray:
    """A figure that JSON held as null becomes NaN."""
    return np.array([before[name], now[name]], float)


def _design_effect(described: Summary) -> float:
    return described["measurements"].get("design_effect", 1.0)  # which a copy of format 1 does not carry


def _rows(described: Summary) -> dict[_Key, Summary]:
    people = described["characteristics"]
    timed = described["measurements"]
    everyone = {"stays": people["columns"][0]["stays"]}
    static = {(row["variable"], row["level"], True): row | row["cells"][0] | everyone for row in people["rows"]}
    rows = static | {(row["variable"], None, False): row | {"stays": timed["stays"]} for row in timed["rows"]}
    kept = ("unit", "stays", "measured", "frequency", "quartiles", "mean", "spread")
    return {key: {name: row[name] for name in kept if name in row} for key, row in rows.items()}


def _row_of(rows: dict[_Key, Summary], key: _Key) -> Summary | None:
    """The row with this key. A fact that lacks the level still tells how often it is recorded."""
    variable, _, static = key
    if key in rows or not static:
        return rows.get(key)
    levels = {level: row for (name, level, is_static), row in rows.items() if name == variable and is_static}
    if not levels:
        return None
    other = next(iter(levels.values()))
    rare = None not in levels and len(levels) <= MAX_LEVELS  # else it may be common, and yet unnamed
    unknown = {"mean": np.nan, "spread": np.nan, "rare": rare}
    return {name: other[name] for name in ("unit", "stays", "measured")} | unknown
