"""The evidence in a few lines of plain text, for the terminal."""

from itertools import pairwise

from icucast.cohort.silence import OBSERVED
from icucast.ingest.examples import NOT_ENDED
from icucast.report.cautions import general_cautions, outcome_cautions
from icucast.report.kinds import Metrics, view_of
from icucast.report.naming import in_words
from icucast.report.verdicts import ablations, against, between_sites, borrowed, comparisons, validation
from icucast.report.wording import counted, fixed, interval


def summary(metrics: Metrics) -> str:
    metrics = in_words(metrics)
    cohort = metrics["cohort"]
    design = metrics["design"]
    how = f", {validation(design)}" if design.get("folds") else ""
    lines = [
        f"{metrics['method']['name']} at {design['times']}: {counted(cohort['stays'], 'stay')}, "
        f"{cohort['labelled_stays']:,} labelled{how}",
        *(f"Note: {note}" for note in [*_left_out(cohort["flow"]), *cohort["notes"]]),
    ]
    if not metrics["outcomes"]:
        lines.append("There were no labels, so this run predicts nothing. Start from it with `train --from`.")
    for name, outcome in metrics["outcomes"].items():
        counts = [counted(outcome["patients"], "patient"), view_of(outcome).events]
        lines += ["", f"{name}: {', '.join(filter(None, counts))}"]
        lines += [f"  {title:<30} {text}" for title, text in _figures(outcome).items()]
        lines += [f"  {sentence}" for sentence in against(outcome)]
        if "by_site" in outcome:
            lines.append(f"  {between_sites(outcome)}")
        if sentence := borrowed(outcome):
            lines.append(f"  {sentence}")
        lines += [f"  ! {caution}" for caution in outcome_cautions(name, outcome)]
    lines += [f"\n! {caution}" for caution in general_cautions(metrics)]
    return "\n".join(lines).replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def _left_out(flow: list[tuple[str, int]]) -> list[str]:
    """The figures speak only of the stays that remain, and those that end early may hold most of the deaths."""
    return [
        f"Left out {before - after:,} of {before:,} stays, by the rule: {rule}."
        for (_, before), (rule, after) in pairwise(flow)
        if after < before and rule.startswith((NOT_ENDED, OBSERVED))
    ]


def _figures(outcome: Metrics) -> dict[str, str]:
    view = view_of(outcome)
    titles = {view.key: view.title, "auprc": "AUPRC", "calibration_slope": "Calibration slope"}
    forms = {view.key: view.form}
    rows = {titles[key]: interval(outcome[key], forms.get(key, fixed)) for key in titles if key in outcome}
    gains = {f"Gain over {one.name.removeprefix('the ')}": one for one in comparisons(outcome)}
    gains |= {f"Gain from {one.name}": one for one in ablations(outcome)}
    return rows | {title: f"{interval(one.gain, view.signed)}, {one.effect.label}" for title, one in gains.items()}
