"""The one rule by which every page and summary puts a difference into words."""

from typing import NamedTuple

from icucast.report.wording import joined
from icucast.stats.resampling import Estimate

SMALL_GAIN = 0.01  # of AUROC or AUPRC, or as a share of the mean error


class Effect(NamedTuple):
    """A size of difference, in the words of each place where one is told."""

    label: str  # in a table
    link: str  # "It was ... boosted trees."
    deed: str  # "Pretraining ..."
    answer: str  # "Would more labels help?"


BETTER = Effect("better", "better than", "helped", "Probably.")
SLIGHTLY_BETTER = Effect("slightly better", "slightly better than", "helped slightly", "Slightly.")
SAME = Effect("about the same", "about the same as", "made hardly any difference", "Hardly.")
UNCLEAR = Effect("no clear difference", "not clearly different from", "made no clear difference", "It is not clear.")
SLIGHTLY_WORSE = Effect("slightly worse", "slightly worse than", "did slight harm", "No.")
WORSE = Effect("worse", "worse than", "did harm", "No.")
EFFECTS = (BETTER, SLIGHTLY_BETTER, SAME, UNCLEAR, SLIGHTLY_WORSE, WORSE)


def effect_of(gain: Estimate, small: float) -> Effect:
    """Judge a gain by its interval and its size. One of less than `small` does not matter, however sure it is."""
    if -small < gain["low"] and gain["high"] < small:
        return SAME
    if gain["low"] > 0:
        return BETTER if gain["value"] >= small else SLIGHTLY_BETTER
    if gain["high"] < 0:
        return WORSE if gain["value"] <= -small else SLIGHTLY_WORSE
    return UNCLEAR


def standing(effects: dict[str, Effect]) -> str:
    """Such as "better than A and B, and not clearly different from C", from the effect against each name."""
    clauses = []
    for effect in EFFECTS:
        if names := [name for name, own in effects.items() if own == effect]:
            clauses.append(f"{effect.link} {joined(names, 'or' if effect == UNCLEAR else 'and')}")
    return ", and ".join(clauses) if len(clauses) < 3 else "; ".join(clauses)
