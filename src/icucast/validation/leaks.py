"""Refusing data that gives the label away: by a variable, by the labels' time, or by a record that stops."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.silence import known_present, mean_gaps, silences
from icucast.cohort.splits import subsample
from icucast.errors import InputError
from icucast.recipes.features.summaries import BASIC, PHASES, table, table_owners
from icucast.stats.metrics import auroc

LEAK = 0.98  # a single variable as strong as this is refused
SAMPLE = 2000  # examples on which variables are checked
TIME = "prediction time"  # its name for --allow
SILENCE = "silence"  # the same
MARGIN = 0.08  # of AUROC, by which the last silence may tell more than the earlier gaps do
STANDARD_ERRORS = 4
# A name's words, less its numbers: "died", "mort_28d" and "days to death", but not "predicted mortality".
_FILLER = r"(?:in|at|to|is|of|icu|unit|hospital|hosp|inhospital|days?|d|hours?|h|year|y|time|flag|flg|status)"
_FATE = re.compile(
    rf"(?:{_FILLER} )*(?:death|died|dead|deceased|expired|mortality|mort|survival|survived|survivor)(?: {_FILLER})*"
)


class Strongest(NamedTuple):
    """The variable whose best summary alone tells most about an outcome."""

    outcome: str
    variable: str
    strength: float  # as the outcome's kind measures it: AUROC, or the size of Spearman's correlation
    beyond_chance: bool


def refuse_leaks(cohort: Cohort, allow: Collection[str]) -> list[Strongest]:
    """Refuse every leak that `allow` does not name, before training. Returns the `strongest_variables`."""
    strongest = strongest_variables(cohort)
    # A telling time or stopped records make every variable look like a leak, so they are named first.
    _refuse_telling_time(strongest, allow)
    refuse_stopped_records(cohort, allow)
    if leaks := _leaks(strongest, allow):
        outcome, variable, strength, _ = leaks[0]
        raise InputError(
            f"{variable!r} alone predicts {outcome} almost perfectly ({strength:.3f}), so it may record the "
            f"outcome itself. Leave it out with --drop {variable!r}, or keep it with --allow {variable!r}."
        )
    _refuse_other_outcomes(cohort, allow)
    return strongest


def refuse_leaks_by_timing(cohort: Cohort, allow: Collection[str]) -> None:
    """Refuse the leaks that flatter a trained model too, by letting it score patients just as their outcome comes."""
    if np.ptp(cohort.examples.time):
        _refuse_telling_time(strongest_variables(cohort), allow)
    refuse_stopped_records(cohort, allow)


def strongest_variables(cohort: Cohort, above: float = 0.9) -> list[Strongest]:
    """For each outcome, its strongest variable and any other stronger than `above`, strongest first."""
    variables = sorted(cohort.variables, key=lambda variable: variable.static)
    first = np.cumsum([0, *(len(variable.channels) for variable in variables)])
    owners = table_owners(len(cohort.channels), len(cohort.facts), len(BASIC))[: -len(PHASES)]
    means = np.arange(len(cohort.channels)) * len(BASIC) + BASIC.index("mean")
    overall = np.append(means, np.arange(len(cohort.facts)) + len(means) * len(BASIC))  # of each channel and fact
    by_channel = [variable.name for variable in variables for _ in variable.channels]
    names = [TIME, *(by_channel[owner] for owner in owners), *(variable.name for variable in variables)]
    strongest: list[Strongest] = []
    for index, outcome in enumerate(cohort.outcomes):
        own = cohort.with_outcomes([index])
        own = own.subset(subsample(own, SAMPLE, 0)[0])
        tables, examples = zip(
            *((table(hourly, own.step, len(BASIC))[:, : len(owners)], hourly.example) for hourly in blocks(own)),
            strict=True,
        )
        scored = own.examples[np.concatenate(examples)]
        labels = scored.labels[:, 0]
        summaries = np.concatenate(tables)
        fold = splits.folds(own, 5, "leaks")[np.concatenate(examples)]
        wholes = [_as_a_whole(part, labels, fold) for part in np.split(summaries[:, overall], first[1:-1], axis=1)]
        ranks = _centred_ranks(np.column_stack([scored.time, summaries, *wholes]))
        label_ranks = _centred_ranks(scored.labels)[:, 0]
        norms = np.linalg.norm(ranks, axis=0) * np.linalg.norm(label_ranks)
        correlation = np.abs(label_ranks @ ranks) / np.maximum(norms, 1e-30)
        strength = outcome.kind.strength(labels, ranks, correlation)
        best = dict[str, Strongest]()
        for column in np.argsort(-strength, kind="stable"):
            if best and strength[column] < above:
                break
            name = names[column]
            beyond_chance = bool(correlation[column] * np.sqrt(len(labels)) > 3.5)
            best.setdefault(name, Strongest(outcome.name, name, float(strength[column]), beyond_chance))
        strongest += best.values()
    return strongest


def refuse_stopped_records(cohort: Cohort, allow: Collection[str] = ()) -> None:
    """Refuse a cohort in which an outcome's rarer class, or extreme values, fall silent before the prediction time.

    It is the last guard against records that stop at the outcome: where their timing cannot show it, the labels can.
    How often a patient is measured is a fair input. So the last silence is compared with the record's earlier gaps.
    """
    if _is_allowed(SILENCE, allow):
        return
    cohort = cohort.subset(~known_present(cohort) & cohort.examples.labelled)
    if not len(cohort.examples):
        return
    silence = silences(cohort).clip(max=cohort.examples.time)
    gaps = mean_gaps(cohort)[cohort.examples.stay]
    for outcome, labels in zip(cohort.outcomes, cohort.examples.labels.T, strict=True):
        known = ~np.isnan(labels)
        for rare in _rare_groups(labels[known], outcome.binary):
            stays = len(np.unique(cohort.examples.stay[known][rare]))
            error = np.sqrt(1 / (12 * stays * (1 - rare.mean())))  # of an AUROC by chance
            strength = auroc(rare, silence[known])
            expected = max(auroc(rare, gaps[known]), 0.5)
            if strength - expected > max(MARGIN, STANDARD_ERRORS * error):
                raise InputError(
                    f"The hours since a stay's last measurement alone predict {outcome.name} (AUROC {strength:.2f}), "
                    "so records may stop at the outcome. Give each stay's true `end` with --stays, or earlier --hours. "
                    f"If every stay did last until its prediction time, pass --allow {SILENCE}."
                )


def _rare_groups(labels: np.ndarray, binary: bool) -> list[np.ndarray]:
    """Masks of the rarer class, or of a number's lowest and highest fifths."""
    if len(np.unique(labels)) < 2:
        return []
    if binary:
        return [labels == int(labels.mean() <= 0.5)]
    low, high = np.quantile(labels, [0.2, 0.8])
    return [group for group in (labels <= low, labels >= high) if not group.all()]


def _refuse_other_outcomes(cohort: Cohort, allow: Collection[str]) -> None:
    """Refuse an input that is named as a patient's fate. It flatters any outcome, without predicting one perfectly."""
    if not cohort.outcomes:
        return
    for variable in cohort.variables:
        name = variable.name
        words = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
        if _FATE.fullmatch(words) and not variable.concept and not _is_allowed(name, allow):
            raise InputError(
                f"{name!r} is an input, and by its name it is known only after the prediction time. Leave it out "
                f"with --drop {name!r}, or keep it with --allow {name!r}."
            )


def _refuse_telling_time(strongest: list[Strongest], allow: Collection[str]) -> None:
    for outcome, variable, strength, _ in _leaks(strongest, allow):
        if variable == TIME:
            raise InputError(
                f"The labels' time alone predicts {outcome} almost perfectly ({strength:.3f}). It must be when the "
                f"prediction is made: put the time of the event in {outcome}_onset. Or pass --allow {TIME!r}."
            )


def _leaks(strongest: list[Strongest], allow: Collection[str]) -> list[Strongest]:
    perfect = [one for one in strongest if one.strength >= LEAK and one.beyond_chance]
    return [one for one in perfect if not _is_allowed(one.variable, allow)]


def _is_allowed(name: str, allow: Collection[str]) -> bool:
    names = [allow] if isinstance(allow, str) else allow
    return name.casefold() in {allowed.strip().casefold() for allowed in names}


def _as_a_whole(columns: np.ndarray, labels: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """[example]: what no single summary of a variable shows, from its [example, channel] means.

    For a number that is its distance from the median. For a text, it is its level's mean label in the other folds.
    """
    known = ~np.isnan(columns).all(axis=1)
    if columns.shape[1] == 1:
        return np.abs(columns[:, 0] - (np.median(columns[known]) if known.any() else 0))
    level = np.where(known, np.nan_to_num(columns).argmax(axis=1) + 1, 0)
    counts, totals = np.zeros((2, fold.max() + 1, level.max() + 1))
    np.add.at(counts, (fold, level), 1)
    np.add.at(totals, (fold, level), labels - labels.mean())
    return ((totals.sum(axis=0) - totals) / (counts.sum(axis=0) - counts + 1))[fold, level]


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    """Mid-ranks about 0. Missing values rank highest, so that a value's absence can give a label away too."""
    ranks = np.empty(columns.shape)
    for index, (column, ordered) in enumerate(zip(columns.T, np.sort(columns.T), strict=True)):
        ranks[:, index] = np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
    return (ranks - len(columns)) / 2
