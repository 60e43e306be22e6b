"""The changes that `evaluate` finds without labels, in plain words, for its page and for the terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from icucast.errors import listing
from icucast.evidence.changes import KINDS
from icucast.report.kinds import Metrics
from icucast.report.naming import in_words
from icucast.report.wording import Format, counted, fine_percent, known, number, percent

MAX_CHANGES = 8  # spelled out for each kind
NO_LABELS = "Without labels it cannot be told whether the model is still right. To test it, give them with --labels."


class Group(NamedTuple):
    """The changes of one kind."""

    title: str
    sentences: list[str]
    advice: str


class _Wording(NamedTuple):
    title: str
    clause: str  # of the verdict, around the names of what changed
    advice: str


_WORDINGS = {
    "unit": _Wording(
        "Unit or coding",
        "the unit or coding of {}",
        "Check the unit, the assay and the export before you use these predictions.",
    ),
    "scored": _Wording(
        "Stays with a prediction",
        "how many get a prediction",
        "Check that the records still arrive whole, and that the stays' ends are given.",
    ),
    "prediction": _Wording(
        "Predictions",
        "the predictions of {}",
        "Alerts at a fixed threshold come more or less often. The changes in the inputs may explain why.",
    ),
    "case mix": _Wording(
        "Case mix",
        "case mix ({})",
        "The model meets other patients than before. Test it on some of them, with their labels.",
    ),
    "values": _Wording(
        "Values",
        "the values of {}",
        "Several variables move together when the case mix changes. One alone suggests another assay or device.",
    ),
    "measured": _Wording(
        "What is measured",
        "whether stays have {}",
        "Look for a new name in the export, a broken feed or a new protocol. Sicker patients also get more tests.",
    ),
    "frequency": _Wording(
        "How often it is measured",
        "the frequency of {}",
        "A model may read frequent measurements as a sign of illness, so a new routine can move its predictions.",
    ),
}


def reference_name(metrics: Metrics) -> str:
    kind = metrics["reference"]["kind"]
    if kind == "earliest":
        periods = [period for period in metrics["periods"] if period["reference"]]
        return f"the stays of {months({'first': periods[0]['first'], 'last': periods[-1]['last']})}"
    return {
        "training": "the training data",
        "recalibration": "the stays that the model was recalibrated on",
        "builtin": "the built-in model's training data of 2012",
    }[kind]


def months(period: Metrics) -> str:
    return period["first"] if period["first"] == period["last"] else f"{period['first']} to {period['last']}"


def verdict(metrics: Metrics) -> str:
    by_kind = _by_kind(metrics)
    clauses = [_WORDINGS[kind].clause.format(listing(_names(found, metrics), 4)) for kind, found in by_kind.items()]
    if metrics["reference"] is None:
        return f"There is a fault in {clauses[0]}." if clauses else "These stays could be compared with nothing."
    reference = reference_name(metrics)
    if not clauses:
        when = ", overall or in any period" if metrics["periods"] else ""
        return f"No change: nothing differs clearly from {reference}{when}."
    sentences = [f"Changed: these stays differ from {reference} in {'; in '.join(clauses)}."]
    if "case mix" not in by_kind and _like_other_patients(by_kind):
        sentences.append("That several variables moved together points to another case mix.")
    if metrics["prediction_shift"] and "prediction" not in by_kind:
        sentences.append("The mean prediction has not clearly moved.")
    return " ".join(sentences)


def _like_other_patients(by_kind: dict[str, list[Metrics]]) -> bool:
    """Other patients move several values, or one along with the tests that they get. A fault moves one or the other."""
    values = {change["variable"] for change in by_kind.get("values", ())}
    tests = {change["variable"] for kind in ("measured", "frequency") for change in by_kind.get(kind, ())}
    return len(values) > 1 or (bool(values) and len(tests - values) > 1)


def groups(metrics: Metrics) -> list[Group]:
    listed = []
    for kind, found in _by_kind(metrics).items():
        sentences = [_sentence(change, metrics) for change in found[:MAX_CHANGES]]
        if rest := found[MAX_CHANGES:]:
            sentences.append(f"Also {listing(_names(rest, metrics), 30)}.")
        listed.append(Group(_WORDINGS[kind].title, sentences, _WORDINGS[kind].advice))
    return listed


def limits(metrics: Metrics) -> list[str]:
    """What this comparison cannot tell."""
    reference = metrics["reference"]
    notes = [NO_LABELS]
    if obstacle := metrics["obstacle"]:
        notes.append(f"These stays are not compared with those of training, as {obstacle}.")
    if reference and reference["kind"] == "builtin":
        notes.append(
            "Any hospital differs from the one that the built-in model learned from. With a start date for each "
            "stay, later months are compared with your earliest instead."
        )
    if reference and not reference["has_predictions"]:
        notes.append(
            "This run was stored by an earlier release, which kept no summary of its predictions, nor of how often "
            "a stay is measured. Those are not compared. Train it again for that."
        )
    if reference:
        notes.append(
            f"With this many patients, a shift of under {metrics['detectable']:.2f} standard deviations does not "
            "count as a change. A single month or a rare variable needs more."
        )
    if metrics["shifted_dates"]:
        notes.append("The dates are shifted at random for each patient, so there are no figures by month.")
    if stays := metrics["training_stays"]:
        notes.append(f"The model was fitted to {stays:,} of these stays. They make any change look smaller.")
    return notes


def summary(metrics: Metrics) -> str:
    """The verdict and its reasons, for the terminal."""
    metrics = in_words(metrics)
    cohort = metrics["cohort"]
    lines = [
        f"{metrics['method']['name']} at {metrics['design']['times']}: {counted(cohort['stays'], 'stay')}, no labels",
        *(f"Note: {note}" for note in cohort["notes"]),
        "",
        verdict(metrics),
    ]
    for group in groups(metrics):
        lines += ["", group.title, *(f"  {sentence}" for sentence in group.sentences)]
    lines += ["", *(f"! {note}" for note in limits(metrics))]
    return "\n".join(lines).replace("\N{MINUS SIGN}", "-")


def subject(change: Metrics, metrics: Metrics) -> tuple[str, Format]:
    """Name the figure that changed, and give its format."""
    match change["figure"]:
        case "prediction":
            return predicted(change["outcome"], metrics)
        case "mean":
            return f"The average {change['variable']}", number
        case "measured":
            return f"The share of stays with {change['variable']}", percent
        case "frequency":
            steps = "hours" if metrics["design"]["step"] == 1 else "steps"
            return f"The share of a stay's {steps} with {change['variable']}", percent
        case "scored":
            return "The share of ongoing stays that get a prediction", percent
    return f"The share of stays whose {change['variable']} is {change['level']}", percent


def predicted(outcome: str, metrics: Metrics) -> tuple[str, Format]:
    own = metrics["predicted"][outcome]
    if own["binary"]:
        return f"The mean risk of {own['title']}", fine_percent
    return f"The mean prediction of {own['title']}", number


def _sentence(change: Metrics, metrics: Metrics) -> str:
    sentences = [_movement(change, metrics)] if change["figure"] else []
    if "refusal" in change:
        without = f"Until then, predict refuses these data. The predictions here go without {change['variable']}."
        sentences += [change["refusal"], without]
    elif change["kind"] == "unit":
        sentences.append("So large a step suggests another unit.")
    return " ".join(sentences)


def _movement(change: Metrics, metrics: Metrics) -> str:
    """A share that rests on a handful of stays is at the low end of a rise or a fall, or at its high end."""
    name, form = subject(change, metrics)
    unshown = ["a handful", "all but a handful"] if change["rose"] else ["all but a handful", "a handful"]
    figures = change["before"], change["now"]
    before, now = (form(figure) if known(figure) else words for figure, words in zip(figures, unshown, strict=True))
    if change["figure"] == "mean" and change["unit"]:
        before += f" {change['unit']}"
    direction = "rose" if change["rose"] else "fell"
    return f"{name} {direction} from {before} to {now}{when(change, metrics['periods'])}."


def when(change: Metrics, periods: Sequence[Metrics]) -> str:
    """The figures are those of all the periods of a change that lasts, or else of its last."""
    if not change["periods"]:
        return ""
    *earlier, last = change["periods"]
    if not earlier:
        return f" in {months(periods[last])}"
    if len(change["periods"]) == len(periods) - earlier[0]:
        return f" since {periods[earlier[0]]['first']}"
    return f" in {months(periods[last])}, and also differed in {listing((months(periods[one]) for one in earlier), 4)}"


def _by_kind(metrics: Metrics) -> dict[str, list[Metrics]]:
    by_kind = {kind: [change for change in metrics["changes"] if change["kind"] == kind] for kind in KINDS}
    return {kind: found for kind, found in by_kind.items() if found}


def _names(found: list[Metrics], metrics: Metrics) -> list[str]:
    titles = {name: outcome["title"] for name, outcome in metrics["predicted"].items()}
    return list(dict.fromkeys(one.get("variable") or titles.get(one.get("outcome"), "") for one in found))
