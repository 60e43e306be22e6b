"""The evidence in a few lines of plain text, for the terminal."""

from icucast.report.doubts import general_doubts, outcome_doubts
from icucast.report.findings import Found, Headline, comparisons
from icucast.report.wording import counted, fixed, interval


def summary(found: Found) -> str:
    cohort, design = found["cohort"], found["design"]
    how = f", {design['folds']}-fold cross-validation" if design.get("folds") else ""
    lines = [
        f"{found['method']['name']} at {design['times']}: {counted(cohort['stays'], 'stay')}, "
        f"{cohort['labelled_stays']:,} labelled{how}",
        *(f"Note: {note}" for note in cohort["notes"]),
    ]
    if not found["outcomes"]:
        lines.append("There were no labels, so this run predicts nothing. Start from it with `train --from`.")
    for name, outcome in found["outcomes"].items():
        events = f", {outcome['events']:,} with the outcome" if outcome["binary"] else ""
        lines += ["", f"{name}: {counted(outcome['patients'], 'patient')}{events}"]
        lines += [f"  {title:<31}{text}" for title, text in _figures(outcome).items()]
        lines += [f"  ! {doubt}" for doubt in outcome_doubts(name, outcome)]
    lines += [f"\n! {doubt}" for doubt in general_doubts(found)]
    return "\n".join(lines).replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def _figures(outcome: Found) -> dict[str, str]:
    headline = Headline.of(outcome)
    titles = {headline.key: headline.title, "auprc": "AUPRC", "calibration_slope": "Calibration slope"}
    forms = {headline.key: headline.form}
    rows = {titles[key]: interval(outcome[key], forms.get(key, fixed)) for key in titles if key in outcome}
    for one in comparisons(outcome):
        title = "Gain from pretraining" if one.key == "pretraining" else f"Gain over {one.name}"
        rows[title] = f"{interval(one.gain, headline.signed)}, {one.result.replace('unclear', 'no clear difference')}"
    return rows
