"""The evidence in plain words: how good a model is, and compared with what.

Everything here reads the content of metrics.json, with NaN for what was not estimable.
"""

from functools import partial
from typing import Any, NamedTuple

from icucast.report.wording import (
    Format,
    count,
    decimals,
    fixed,
    interval,
    known,
    signed,
    span,
)
from icucast.stats.resampling import Estimate

Found = dict[str, Any]
NAMES = {"logistic": "logistic regression", "boosting": "boosted trees"}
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
        digits = decimals(outcome.get("mae", {}).get("value"))
        return cls("mae", "Mean error", partial(fixed, digits=digits), partial(signed, digits=digits))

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
        return "better" if self.gain["low"] > 0 else "worse" if self.gain["high"] < 0 else "unclear"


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
    headline = Headline.of(outcome)
    figure = outcome.get(headline.key)
    if figure is None:
        return f"How well the model does on {name} is not known: no patient was held out to test it."
    if not known(figure["value"]):
        return f"The ranking of {name} cannot be judged here: that takes patients with and without it."
    if outcome["binary"]:
        doubt = span(figure, lambda share: count(100 * share))
        cases = "two patients, one with the outcome and one without"
        if outcome["examples"] > outcome["stays"]:
            cases = "two moments, one labelled positive and one negative"
        opening = (
            f"Given {cases}, the model ranks them rightly {count(100 * figure['value'])} times in 100 "
            f"(95% interval {doubt})."
        )
    else:
        opening = (
            f"The model's estimate of {name} is off by {headline.form(figure['value'])} on average "
            f"(95% interval {span(figure, headline.form)})."
        )
    return " ".join([opening, *_standing(comparisons(outcome))])


def _standing(found: list[Comparison]) -> list[str]:
    links = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
    effects = {"better": "helped", "worse": "did harm", "unclear": "made no clear difference"}
    clauses = [
        f"{link} {(' or ' if result == 'unclear' else ' and ').join(names)}"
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
    rising = gain["low"] > 0 and not outcome["refits_sampled"]  # a sample's curve ends short of the cohort
    answer = "Hardly." if gain["high"] < small else "Probably." if rising else "It is not clear."
    change = "changed AUROC by" if outcome["binary"] else "changed the mean error by"
    return (
        f"{answer} Going from {half['patients']:,} to {full['patients']:,} labelled patients {change} "
        f"{interval(half['difference'], headline.signed)}."
    )
