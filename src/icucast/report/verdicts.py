"""The evidence in plain words: how good a model is, and compared with what."""

from typing import NamedTuple

from icucast.report.effects import BETTER, UNCLEAR, WORSE, Effect, standing
from icucast.report.kinds import Metrics, view_of
from icucast.report.wording import heading, interval, known, signed
from icucast.stats.resampling import Estimate

# The comparisons that are not with a baseline, but of the linear readout with and without a part.
PARTS = {"pretraining": "pretraining", "borrowing": "the built-in scores"}


class Comparison(NamedTuple):
    """Two figures on the same patients, and the gain of ours over theirs."""

    key: str
    name: str
    ours: Estimate
    theirs: Estimate
    gain: Estimate
    effect: Effect
    existing: bool  # theirs is a score that came with the data


def comparisons(outcome: Metrics) -> list[Comparison]:
    """The model against each baseline. Against an existing score, both figures are of the stays that have it."""
    view = view_of(outcome)
    compared = []
    for key, baseline in outcome.get("baselines", {}).items():
        ours = baseline.get("model", outcome)[view.key]
        gain = view.gain(baseline["difference"][view.key])
        name = view.baseline_name(key)
        existing = key in view.existing_scores
        compared.append(Comparison(key, name, ours, baseline[view.key], gain, view.effect(gain, ours), existing))
    return compared


def ablations(outcome: Metrics) -> list[Comparison]:
    """The model's linear readout against the same one without each of its `PARTS`."""
    view = view_of(outcome)
    compared = []
    for key, name in PARTS.items():
        if found := outcome.get(key):
            gain = view.gain(found["difference"])
            effect = view.effect(gain, found["with"])
            compared.append(Comparison(key, name, found["with"], found["without"], gain, effect, existing=False))
    return compared


def verdict(name: str, outcome: Metrics) -> str:
    view = view_of(outcome)
    figure = outcome.get(view.key)
    if figure is None:
        return f"How well the model does on {name} is not known: no patient was held out to test it."
    if not known(figure["value"]):
        return view.not_estimable.format(name)
    sentences = [view.opening(name, figure), *against(outcome)]
    if baselines := {one.name: one.effect for one in comparisons(outcome) if not one.existing}:
        sentences.append(f"It was {standing(baselines)}.")
    sentences += [f"{heading(one.name)} {one.effect.deed}." for one in ablations(outcome)]
    return " ".join(sentences)


def against(outcome: Metrics) -> list[str]:
    """A sentence on each existing score, with both figures on the patients who have it."""
    view = view_of(outcome)
    return [
        f"Among the {view.existing_scores[one.key]['patients']:,} patients who have {one.name}, the model was "
        f"{one.effect.link} it: {view.noun} {view.form(one.ours['value'])} against {view.form(one.theirs['value'])}."
        for one in comparisons(outcome)
        if one.existing
    ]


def lags(group: Metrics, outcome: Metrics) -> bool:
    """Whether the model does worse in a subgroup or site: its whole interval lies beyond that of all patients."""
    view = view_of(outcome)
    if not (own := group.get(view.key)):
        return False
    whole = outcome[view.key]
    gap = Estimate(value=own["value"] - whole["value"], low=own["low"] - whole["high"], high=own["high"] - whole["low"])
    return view.effect(view.gain(gap), whole) == WORSE


def subgroup_name(group: Metrics) -> str:
    """Such as "sex: female", or "height (cm): under 165"."""
    unit = f" ({group['unit']})" if group.get("unit") else ""
    return f"{group['variable']}{unit}: {group['group']}"


def site_name(site: Metrics, column: str) -> str:
    """Such as "hospital: 73", or "12 pooled, fold 0"."""
    if site["sites"] == 1:
        return f"{column}: {site['site']}"
    fold = f", fold\N{NO-BREAK SPACE}{site['folds'][0]}" if len(site["folds"]) == 1 else ""
    return f"{site['sites']:,} small ones pooled{fold}"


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
    rows = outcome["by_site"]["rows"]
    if spread is None and len(rows) > 1:
        figures = [row[view.key]["value"] for row in rows]
        return (
            f"Most of the {sum(row['sites'] for row in rows):,} held-out groups are too small to judge alone, and are "
            f"pooled. Over the {len(rows)} results, {view.definite_noun} ran from {view.form(min(figures))} to "
            f"{view.form(max(figures))}. Single groups may differ more."
        )
    if spread is None:
        return "The held-out groups are too small for figures of their own, so no spread is given."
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
    scores = "; ".join(
        f"{one['score'].replace('_', ' ')} {signed(one['weight'], 2)} ({one['meaning']})" for one in found["scores"]
    )
    return f"Borrowed most from the built-in model's scores, for each standard deviation: {scores}."


def more_labels(outcome: Metrics) -> str:
    """Say whether more labels would help, from the learning curve's last doubling."""
    view = view_of(outcome)
    *_, half, full = outcome["learning_curve"]
    effect = view.effect(view.gain(half["difference"]), full[view.key])
    if effect == BETTER and outcome["refits_sampled"]:  # a sample's curve ends short of the cohort
        effect = UNCLEAR
    return (
        f"{effect.answer} Going from {half['patients']:,} to {full['patients']:,} labelled patients changed "
        f"{view.definite_noun} by {interval(half['difference'], view.signed)}."
    )
