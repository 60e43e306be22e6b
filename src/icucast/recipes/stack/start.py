"""Where `stack` starts from: the built-in model's scores, weighed by how well each fits the local labels.

There are three kinds of hypothesis. The outcome *is* the score that its name suggests; it is *like* some score, and
rises or falls with it; or no score says anything about it. Each is a fit of one slope, so a few labels can tell them
apart by their marginal likelihoods. The start is the mean of their fits. The surer it is, the less is left to local
weights.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import OutcomeKind
from icucast.cohort.splits import independent_weights, patient_index, subsample
from icucast.recipes.builtin.scorer import SEPSIS, SEPSIS_WITH_TREND, Scorer
from icucast.stats.newton import Newton
from icucast.stored import stored

# Words in an outcome's name, and the scores that it may then be. A score's own name suggests it too.
SUGGESTED = {
    ("mortality", "death", "died", "dead", "deceased", "expire", "expired"): ("mortality",),
    ("sepsis", "septic"): (SEPSIS, SEPSIS_WITH_TREND),
}
NAMED_CHANCE = 0.9  # that an outcome is what its name suggests, before any label is seen
UNRELATED_CHANCE = 0.2  # that otherwise no score says anything about it
# Prior odds among the scores, 1 for those not listed. Most outcomes rise with how ill the patient is.
ODDS = {
    **dict.fromkeys(("mortality", "death_within_a_year", "long_stay", "stay_over_a_week"), 3.0),
    **dict.fromkeys(("cardiac_surgery_unit", "medical_unit"), 0.1),
    SEPSIS_WITH_TREND: 0.5,
}
# Some outcomes, such as going home early, fall as these scores rise.
OPPOSITE = ("mortality", "stay_over_a_week")
OPPOSITE_CHANCE = 0.1  # among outcomes that are like a score
NAMED_SLOPE = (1.0, 0.15)  # the prior's mean and standard deviation, for each unit of the score
LIKE_SLOPE = (0.7, 0.35)  # the same, for each standard deviation of the score
NUMERIC_SLOPE = 0.6  # of that, for a standardised number in place of a logit
# The local events at which local weights have half their usual prior variance.
NAMED_EVENTS = 400
LIKE_EVENTS = 30
MAX_ROWS = 5000
NEWTON_STEPS = 4


@stored("stack-start")
@dataclass(frozen=True)
class Start:
    weight: np.ndarray  # [score] on the standardised scores
    intercept: float
    chance: np.ndarray  # [score] that the outcome is, or is like, that score; the rest is that it is like none
    named: float  # the chance that it is the score that its name suggests
    local: float  # the share of their usual prior variance that is left to local weights, up to 1

    def __call__(self, standardised: np.ndarray) -> np.ndarray:
        return standardised @ self.weight + np.float32(self.intercept)


class _Hypothesis(NamedTuple):
    score: int
    prior: float
    slope: float  # its prior mean, on the standardised score
    slope_spread: float
    named: bool  # that the outcome is the score, and not just like it


def suggested_scores(outcome: str, scorer: Scorer) -> tuple[str, ...]:
    """The scores that an outcome of this name may be."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", outcome).lower()))
    by_word = next((scores for known, scores in SUGGESTED.items() if words & set(known)), ())
    return by_word or tuple(name for name in scorer.names if name == outcome.lower())


def is_named_outcome(cohort: Cohort, scorer: Scorer) -> bool:
    """Whether the cohort's one outcome is more likely than not the score that its name suggests."""
    [outcome] = cohort.outcomes
    if not suggested_scores(outcome.name, scorer) or not cohort.examples.labelled.any():
        return False
    example, sampling = subsample(cohort, MAX_ROWS, 0)
    kept = cohort.subset(example)
    labels = kept.examples.labels[:, 0].astype(np.float64)
    class_weights = outcome.kind.class_weights(cohort.examples.labels[:, 0], cohort.examples.weight)
    weight = independent_weights(labels, sampling, patient_index(kept)[1], outcome.kind, class_weights)
    scores = scorer.standardised(scorer.of(kept))
    return fit_start(scores, labels, weight, outcome.kind, outcome.name, scorer).named > 0.5


def fit_start(
    scores: np.ndarray, labels: np.ndarray, weight: np.ndarray, kind: OutcomeKind, outcome: str, scorer: Scorer
) -> Start:
    """Average the hypotheses by their posterior. `scores` are the scorer's, standardised."""
    hypotheses = _hypotheses(kind, outcome, scorer)
    events = max(kind.events(labels, weight), 1)
    sample = slice(None, None, len(labels) // MAX_ROWS + 1)
    scores = scores[sample].astype(np.float64)
    labels = labels[sample]
    weight = weight[sample] * weight.sum() / weight[sample].sum()

    def fit(hypothesis: _Hypothesis) -> tuple[float, float, float]:
        """The log marginal likelihood by Laplace's method, the slope and the intercept."""
        column = scores[:, [hypothesis.score]]
        variance = hypothesis.slope_spread**2
        newton = Newton(column, labels, weight, kind, offset=hypothesis.slope * column[:, 0])
        noise = 1.0
        for _ in range(NEWTON_STEPS):
            step = newton.step(np.array([variance / noise]), counting=True)
            if kind.least_squares:
                noise = max(np.average((labels - newton.score) ** 2, weights=weight), 1e-3)
        [change] = newton.coefficients
        occam = change**2 / variance / 2 - np.log(max(1 - step.determined[0], 1e-9)) / 2
        return -kind.total_loss(newton.score, labels, weight) - occam, hypothesis.slope + change, newton.intercept

    evidence, slopes, intercepts = np.transpose([fit(hypothesis) for hypothesis in hypotheses])
    flat = float(kind.score(np.average(labels, weights=weight)))
    unrelated = -kind.total_loss(np.full(len(labels), flat), labels, weight)
    score, prior, _, _, named = np.transpose(hypotheses)
    *chance, none = scipy.special.softmax(np.append(evidence + np.log(prior), unrelated + np.log(1 - prior.sum())))
    return Start(
        weight=np.bincount(score.astype(int), chance * slopes).astype(np.float32),
        intercept=float(chance @ intercepts + none * flat),
        chance=np.bincount(score.astype(int), chance),
        named=float(chance @ named),
        local=float(np.exp(chance @ np.log(events / (events + np.where(named, NAMED_EVENTS, LIKE_EVENTS))))),
    )


def _hypotheses(kind: OutcomeKind, outcome: str, scorer: Scorer) -> list[_Hypothesis]:
    suggested = () if kind.least_squares else suggested_scores(outcome, scorer)
    hypotheses = []
    for name, share in _shares(suggested).items():
        score = scorer.names.index(name)
        slope, spread = scorer.spread[score] * np.array(NAMED_SLOPE)
        hypotheses.append(_Hypothesis(score, NAMED_CHANCE * share, slope, spread, named=True))
    like = (1 - NAMED_CHANCE if suggested else 1) * (1 - UNRELATED_CHANCE)
    slope, spread = np.array(LIKE_SLOPE) * (NUMERIC_SLOPE if kind.least_squares else 1)
    for score, share in enumerate(_shares(scorer.names).values()):
        hypotheses.append(_Hypothesis(score, like * (1 - OPPOSITE_CHANCE) * share, slope, spread, named=False))
    for score in map(scorer.names.index, OPPOSITE):
        hypotheses.append(_Hypothesis(score, like * OPPOSITE_CHANCE / len(OPPOSITE), -slope, spread, named=False))
    return hypotheses


def _shares(names: tuple[str, ...]) -> dict[str, float]:
    total = sum(ODDS.get(name, 1.0) for name in names)
    return {name: ODDS.get(name, 1.0) / total for name in names}
