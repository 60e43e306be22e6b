"""`stack`, the default: the built-in model's scores, pretrained forecasts, a readout that selects, and trees."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import blocks
from icucast.cohort.splits import sampled
from icucast.recipes.builtin.inputs import Pooling
from icucast.recipes.builtin.method import refusals, shipped_scorer
from icucast.recipes.builtin.scorer import Scorer
from icucast.recipes.features.columns import POOLED, SEVERITY, TIME, Features
from icucast.recipes.method import Abilities, Fit, LinearReadout, Method
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import setting
from icucast.recipes.stack.head import Head, StackPredictor, readout_columns
from icucast.recipes.stack.start import Start, fit_start, is_named_outcome
from icucast.recipes.stack.transfer import source_directions
from icucast.recipes.tabular import LabelledRows, as_fit, cross_fitted, labelled_rows
from icucast.stats.calibration import Calibration
from icucast.stats.readout import Prior, fit_readout
from icucast.stats.trees import Trees, fit_trees
from icucast.stored import stored
from icucast.workers import parallel_map

# The variance of the logit that each term is expected to explain, before any label is seen.
PRIORS = {SEVERITY: 1.5, POOLED: 1.0, TIME: 0.5}
VARIABLES_PRIOR = 2.0  # shared among all the variables
SOURCE_PRIOR = 2.0  # of each source outcome's score
BUILTIN_PRIOR = 1.0  # shared among the built-in model's scores
START_PRIOR = 0.1  # of the factor by which the readout scales the start
# The variance of a built-in score about a site's true logit. The readout's narrowed prior leaves no room for it.
START_ERROR = 0.3
MAX_RANKING_ROWS = 10_000  # at most, for ranking the variables
TREE_SHARES = np.linspace(0, 1, 11)
MIN_TREE_SHARE = 0.2  # trees that the start leaves less than this are not grown, as they would change next to nothing
SUITABILITY_STAYS = 200  # that are looked at to see whether the built-in model can speak for a cohort
MANY_UNCATALOGUED = 1 / 3  # of the timed variables; the built-in model knows nothing of them, so pretraining may pay


@stored("stack")
@dataclass(frozen=True)
class Stack(Method):
    pretraining: Pretraining = Pretraining()
    trees: int = setting(200, 0, 100_000)  # up to twice as many with over 2,000 labels; 0 leaves the readout alone
    freedom: float = setting(1.2, 0, 10)  # how far the variables' weights may differ, in natural logs
    transfer: bool = setting(True)  # an outcome with few labels may borrow from those with many
    builtin: bool = setting(True)  # start from the built-in model's scores
    pretrain: str = setting("auto", choices=("auto", "always"))  # "auto" skips it where the built-in model suffices

    @property
    def abilities(self) -> Abilities:
        return Abilities(intervals=True, forecast_weights=True)

    @property
    def linear_readout(self) -> LinearReadout:
        return LinearReadout(self.pretraining, self.prior)

    @property
    def uses_builtin(self) -> bool:
        return self.builtin

    def changed(self, changes: dict[str, Any]) -> Self:
        """Whoever sets how to pretrain wants it done."""
        if any(name.startswith("pretraining.") for name in changes):
            changes = {"pretrain": "always"} | changes
        return super().changed(changes)

    def for_cohort(self, cohort: Cohort) -> "Stack":
        concepts = [variable.concept for variable in cohort.variables if not variable.static]
        many_uncatalogued = sum(not concept for concept in concepts) >= MANY_UNCATALOGUED * len(concepts)
        if self.pretrain == "always" or many_uncatalogued or self.scorer(cohort) is None:
            return self
        return replace(self, pretraining=replace(self.pretraining, encoders=0))

    def prior(self, features: Features) -> Prior:
        variance = [PRIORS.get(term, VARIABLES_PRIOR / len(features.terms)) for term in features.terms]
        return Prior(features.owner, np.array(variance), self.freedom)

    def scorer(self, cohort: Cohort) -> Scorer | None:
        """The built-in model for this cohort, unless it is turned off or would refuse most of the stays."""
        if not self.builtin:
            return None
        pooling = Pooling.of(cohort.variables, cohort.step)
        sample = sampled(cohort.latest(), SUITABILITY_STAYS, "built-in")
        refused = np.concatenate([refusals(pooling, hourly) != "" for hourly in blocks(sample)])
        return None if refused.mean() > 0.5 else replace(shipped_scorer(), pooling=pooling)

    def known_outcomes(self, cohort: Cohort) -> list[bool]:
        """For each outcome, whether its name and its labels show it to be one of the built-in model's.

        Two patients of each class are then enough to train on.
        """
        scorer = self.scorer(cohort)
        outcomes = (cohort.with_outcomes([index]) for index in range(len(cohort.outcomes)))
        return [scorer is not None and is_named_outcome(own, scorer) for own in outcomes]

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        features = pretrained.features
        channels = len(cohort.channels)
        scorer = self.scorer(cohort)
        outcomes = labelled_rows(cohort, features, seed, scorer)
        prior = self.prior(features)
        if pretrained.weights is not None:  # carried over from another run
            prior.variance[:channels] *= channels * pretrained.weights
        fits = []
        for outcome, rows in zip(cohort.outcomes, outcomes, strict=True):
            sources = source_directions(outcomes, rows, prior) if self.transfer else {}
            fits.append(self._fit_head(rows, outcome.name, scorer, sources, prior, seed))
        heads, held_out = zip(*fits, strict=True)
        fit = as_fit(StackPredictor(heads, scorer), cohort, outcomes, held_out)
        weights = np.stack(parallel_map(lambda rows: _importance(rows, prior, features)[:channels], outcomes))
        return fit._replace(forecast_weights=weights / weights.sum(axis=1, keepdims=True))

    def _fit_head(
        self,
        rows: LabelledRows,
        name: str,
        scorer: Scorer | None,
        sources: dict[int, np.ndarray],
        prior: Prior,
        seed: int,
    ) -> tuple[Head, np.ndarray]:
        """One outcome's head and its held-out scores. It uses `sources` only if that lowers the held-out loss."""

        def start_of(part: LabelledRows) -> Start | None:
            if scorer is None:
                return None
            return fit_start(part.columns.builtin, part.labels, part.weight, part.kind, name, scorer)

        final_start = start_of(rows)
        count = self._tree_count(len(rows.labels), final_start)

        def learn(part: LabelledRows, final: bool) -> list[Head]:
            start = final_start if final else start_of(part)
            trees = _fit_trees(part, start, count, seed) if count else None
            choices = [{}, sources] if sources else [{}]
            return [replace(fit_linear(part, prior, choice, start, final), trees=trees) for choice in choices]

        heads, scores = cross_fitted(rows, learn, lambda heads, part: np.stack([one.parts(part) for one in heads], 1))
        best = min(range(len(heads)), key=lambda choice: _loss(scores[:, choice, 0], rows))
        head = heads[best]
        linear, boosted = scores[:, best].T
        if head.trees is None:
            return head, linear
        share = _tree_share(linear, boosted, rows, most=1 if head.start is None else head.start.local)
        return replace(head, share=share), linear + share * (boosted - linear)

    def _tree_count(self, labels: int, start: Start | None) -> int:
        if start is not None and start.local < MIN_TREE_SHARE:
            return 0
        only_correcting = start is not None and start.named > 0.5
        return self.trees * (2 if labels > 2000 and not only_correcting else 1)


def fit_linear(
    rows: LabelledRows, prior: Prior, sources: dict[int, np.ndarray], start: Start | None, intervals: bool
) -> Head:
    """A head without trees."""
    directions = np.array(list(sources.values()), np.float32).reshape(len(sources), len(prior.group)).T
    local = 1.0 if start is None else start.local
    prior = prior._replace(variance=prior.variance * local)
    for _ in sources:
        prior = prior.with_group(1, SOURCE_PRIOR)
    offset: np.ndarray | float = 0.0
    if start is not None:
        prior = prior.with_group(len(start.weight), BUILTIN_PRIOR * local).with_group(1, START_PRIOR * local)
        offset = start(rows.columns.builtin)
    columns = readout_columns(rows.columns, directions, start)
    readout = fit_readout(columns, rows.labels, rows.weight, rows.kind, prior, intervals, offset)
    if start is not None and not rows.kind.least_squares:
        readout = replace(readout, floor=readout.floor + START_ERROR * float(start.chance.sum()))
    return Head(readout, tuple(sources), directions, start=start)


def _fit_trees(rows: LabelledRows, start: Start | None, count: int, seed: int) -> Trees:
    offset = None if start is None else start(rows.columns.builtin)
    return fit_trees(rows.columns.table, rows.labels, rows.weight, rows.kind, seed, count, 0.03, offset)


def _tree_share(linear: np.ndarray, boosted: np.ndarray, rows: LabelledRows, most: float) -> float:
    """The mean of all shares up to `most`, each weighted by its likelihood on held-out labels."""
    shares = most * TREE_SHARES
    losses = np.array([_loss(linear + share * (boosted - linear), rows) for share in shares])
    return float(np.average(shares, weights=np.exp(losses.min() - losses)))


def _importance(rows: LabelledRows, prior: Prior, features: Features) -> np.ndarray:
    """[term] the variance that a readout of the variables alone gives each. Beside the severity scores and the
    pooled states, which speak for many variables at once, a useful one can look needless."""
    rows = rows.where(np.arange(0, len(rows.labels), len(rows.labels) // MAX_RANKING_ROWS + 1))
    own = ~np.isin(features.terms, (SEVERITY, POOLED))[features.owner]
    alone = prior._replace(group=features.owner[own])
    readout = fit_readout(rows.columns.standard[:, own], rows.labels, rows.weight, rows.kind, alone, intervals=False)
    return np.bincount(alone.group, readout.prior)


def _loss(scores: np.ndarray, rows: LabelledRows) -> float:
    """Minus the log likelihood of the held-out labels, once the scores are calibrated."""
    held = rows.fold >= 0
    labels = rows.labels[held]
    weight = rows.weight[held]
    fitted = Calibration.fit(scores[held], labels, weight, rows.kind).linear(scores[held])
    return rows.kind.total_loss(fitted, labels, weight)
