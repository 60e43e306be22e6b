"""The evidence in plain words: how good a model is, and compared with what."""

from typing import NamedTuple

from icucast.report.kinds import Metrics, view_of
from icucast.report.wording import interval, known
from icucast.stats.resampling import Estimate

PRETRAINING = "pretraining"  # the key of the one comparison that is not with a baseline


class Comparison(NamedTuple):
    key: str
    name: str
    theirs: Estimate
    gain: Estimate

    @property
    def result(self) -> str:
        if self.gain["low"] > 0:
            return "better"
        return "worse" if self.gain["high"] < 0 else "unclear"


def comparisons(outcome: Metrics) -> list[Comparison]:
    """The model against each baseline, and its readout against the same one without pretraining."""
    view = view_of(outcome)
    compared = [
        Comparison(key, view.baseline_name(key), baseline[view.key], view.gain(baseline["difference"][view.key]))
        for key, baseline in outcome.get("baselines", {}).items()
    ]
    if ablation := outcome.get(PRETRAINING):
        gain = view.gain(ablation["difference"])
        compared.append(Comparison(PRETRAINING, "no pretraining", ablation["without"], gain))
    return compared


def verdict(name: str, outcome: Metrics) -> str:
    view = view_of(outcome)
    figure = outcome.get(view.key)
    if figure is None:
        return f"How well the model does on {name} is not known: no patient was held out to test it."
    if not known(figure["value"]):
        return view.not_estimable.format(name)
    return " ".join([view.opening(name, figure), *_standing(comparisons(outcome))])


def _standing(compared: list[Comparison]) -> list[str]:
    links = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
    effects = {"better": "helped", "worse": "did harm", "unclear": "made no clear difference"}
    clauses = [
        f"{link} {(' or ' if result == 'unclear' else ' and ').join(names)}"
        for result, link in links.items()
        if (names := [one.name for one in compared if one.key != PRETRAINING and one.result == result])
    ]
    sentences = [f"It was {', and '.join(clauses)}."] if clauses else []
    return sentences + [f"Pretraining {effects[one.result]}." for one in compared if one.key == PRETRAINING]


def more_labels(outcome: Metrics) -> str:
    """Say whether more labels would help, from the learning curve's last doubling."""
    view = view_of(outcome)
    *_, half, full = outcome["learning_curve"]
    gain = view.gain(half["difference"])
    if gain["high"] < view.small_gain(full[view.key]["value"]):
        answer = "Hardly."
    elif gain["low"] > 0 and not outcome["refits_sampled"]:  # a sample's curve ends short of the cohort
        answer = "Probably."
    else:
        answer = "It is not clear."
    return (
        f"{answer} Going from {half['patients']:,} to {full['patients']:,} labelled patients changed "
        f"{view.definite_noun} by {interval(half['difference'], view.signed)}."
    )
