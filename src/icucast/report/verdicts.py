"""The evidence in plain words: how good a model is, and compared with what."""

from typing import NamedTuple

from icucast.report.kinds import Metrics, view_of
from icucast.report.wording import interval, known, signed
from icucast.stats.resampling import Estimate

# The comparisons that are not with a baseline, but of the linear readout with and without a part.
PARTS = {"pretraining": "pretraining", "borrowing": "the built-in scores"}


class Comparison(NamedTuple):
    key: str
    name: str
    theirs: Estimate
    gain: Estimate
    existing: bool = False  # a score that came with the data

    @property
    def title(self) -> str:
        """Its name at the start of a sentence. The user's own name keeps its spelling."""
        return self.name if self.existing else self.name.capitalize()

    @property
    def result(self) -> str:
        if self.gain["low"] > 0:
            return "better"
        return "worse" if self.gain["high"] < 0 else "unclear"


def comparisons(outcome: Metrics) -> list[Comparison]:
    """The model against each baseline, and its readout against the same one without each of its `PARTS`."""
    view = view_of(outcome)
    compared = [
        Comparison(
            key,
            view.baseline_name(key),
            baseline[view.key],
            view.gain(baseline["difference"][view.key]),
            key in view.existing_scores,
        )
        for key, baseline in outcome.get("baselines", {}).items()
    ]
    for key, part in PARTS.items():
        if ablation := outcome.get(key):
            name = f"no {part.removeprefix('the ')}"
            compared.append(Comparison(key, name, ablation["without"], view.gain(ablation["difference"])))
    return compared


def verdict(name: str, outcome: Metrics) -> str:
    view = view_of(outcome)
    figure = outcome.get(view.key)
    if figure is None:
        return f"How well the model does on {name} is not known: no patient was held out to test it."
    if not known(figure["value"]):
        return view.not_estimable.format(name)
    return " ".join([view.opening(name, figure), *_standing(comparisons(outcome)), *against(outcome)])


def against(outcome: Metrics) -> list[str]:
    """A sentence on each existing score, with both figures on the patients who have it."""
    view = view_of(outcome)
    links = {"better": "beat it", "worse": "lost to it", "unclear": "was not clearly different from it"}
    return [
        f"Among the {score['patients']:,} patients who have {one.name}, the model {links[one.result]}: {view.noun} "
        f"{view.form(score['model'][view.key]['value'])} against {view.form(one.theirs['value'])}."
        for one in comparisons(outcome)
        if (score := view.existing_scores.get(one.key))
    ]


def _standing(compared: list[Comparison]) -> list[str]:
    links = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
    effects = {"better": "helped", "worse": "did harm", "unclear": "made no clear difference"}
    compared = [one for one in compared if not one.existing]
    clauses = [
        f"{link} {(' or ' if result == 'unclear' else ' and ').join(names)}"
        for result, link in links.items()
        if (names := [one.name for one in compared if one.key not in PARTS and one.result == result])
    ]
    sentences = [f"It was {', and '.join(clauses)}."] if clauses else []
    return sentences + [f"{PARTS[one.key].capitalize()} {effects[one.result]}." for one in compared if one.key in PARTS]


def validation(design: Metrics) -> str:
    """How the tested patients were held out, as a phrase."""
    split = design.get("split_by")
    if split and "tested_from" in split:
        return f"testing on the latest stays, from {split['tested_from']}, after training on the earlier ones"
    whole = f" by {split['column']}" if split else ""
    return f"{design['folds']}-fold cross-validation{whole}"


def between_sites(outcome: Metrics) -> str:
    """Say how far the held-out groups of --split-by differ."""
    view = view_of(outcome)
    spread = outcome["by_site"]["spread"]
    if spread is None:
        return (
            "Fewer than two of the held-out groups are large enough for a figure of their own, so no spread is given."
        )
    return (
        f"In the {spread['sites']:,} held-out groups that are large enough to judge, {view.definite_noun} ran from "
        f"{view.form(spread['least'])} to {view.form(spread['most'])}, with a median of {view.form(spread['median'])}."
    )


def borrowed(outcome: Metrics) -> str | None:
    """Say what the outcome took from the built-in model, if the run holds it."""
    if not (found := outcome.get("borrowed")):
        return None
    if not found["scores"]:
        return "No score of the built-in model fits these labels, so next to nothing was borrowed."
    scores = "; ".join(f"{one['score']} {signed(one['weight'], 2)} ({one['meaning']})" for one in found["scores"])
    return f"Borrowed most from the built-in model's scores, for each standard deviation: {scores}."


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
