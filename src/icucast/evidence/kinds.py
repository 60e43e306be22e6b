"""The evidence that depends on an outcome's kind. The rest of this package gets it from `evidence_for`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import mode
from typing import Any, ClassVar, NamedTuple

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import Cohort
from icucast.cohort.kinds import BINARY, NUMERIC, OutcomeKind
from icucast.evidence import curves
from icucast.evidence.alerts import Alerts
from icucast.evidence.small_cells import MIN_PATIENTS, MIN_PATIENTS_FOR_VALUES
from icucast.recipes.method import Predictions
from icucast.stats.calibration import Calibration
from icucast.stats.numeric import LabelScale, LastValue
from icucast.stats.resampling import Estimate, estimate, positive_estimate
from icucast.stats.scored import Scored
from icucast.validation.folds import Fold

LAST_VALUE = "last_value"
BASELINE_FOLDS = 5


class Baseline(NamedTuple):
    prediction: np.ndarray  # [example], made without that patient's labels
    variable: str | None


class KindEvidence(ABC):
    """What goes into metrics.json for one kind of outcome. Its limits count patients as `Scored.support` does."""

    min_for_metric: ClassVar[int]  # for a subgroup's headline metric
    min_for_means: ClassVar[int]  # for a subgroup's mean prediction and label
    per_calibration_group: ClassVar[int]
    rank_metrics: ClassVar[tuple[str, ...]] = ()  # recalibration cannot change these

    @abstractmethod
    def observed(self, scored: Scored) -> Estimate:
        """The mean label, with its interval."""

    @abstractmethod
    def curves(self, models: Sequence[Scored]) -> list[dict[str, Any]]:
        """Each model's curves, on grids that suit the first."""

    @abstractmethod
    def sections(
        self, scored: Scored, cohort: Cohort, outcome: int, predictions: Predictions, hourly: bool
    ) -> dict[str, Any]:
        """The parts of metrics.json that only this kind has. `hourly` says that every step was scored."""

    @abstractmethod
    def recalibration(self, scored: Scored) -> Calibration:
        """The line from the model's present logit or value to one that suits these labels."""

    def baselines(self, cohort: Cohort, outcome: int, fold: np.ndarray | None) -> dict[str, Baseline]:
        """Those that every report of this kind has. `fold` is the model's own, or None if it was trained elsewhere."""
        return {}

    def figures(self, scored: Scored) -> dict[str, Any]:
        """Every metric with its interval."""
        return {name: scored.metric(name) for name in scored.draws}

    def agreement(self, scored: Scored) -> dict[str, Any]:
        """The mean prediction beside the mean label."""
        return {"predicted": float(scored.mean(scored.prediction)[0]), "observed": self.observed(scored)}

    def calibration_weight(self, scored: Scored) -> np.ndarray:
        """The weight of each example, of which the calibration groups get equal shares."""
        return scored.weight

    def events(self, counts: Sequence[int]) -> int | None:
        """The patients with the outcome, from its row of `class_counts`, or None if it is not an event."""
        return None

    def strata(self, name: str, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The columns into which this outcome splits the table of characteristics, from each stay's highest label."""
        return {}


class BinaryEvidence(KindEvidence):
    min_for_metric = 10
    min_for_means = MIN_PATIENTS
    per_calibration_group = 8
    rank_metrics = ("auroc", "auprc")

    def observed(self, scored: Scored) -> Estimate:
        return scored.share(scored.labels == 1)

    def curves(self, models: Sequence[Scored]) -> list[dict[str, Any]]:
        highest = max(curves.thresholds(models[0]), default=0.5)
        grid = np.linspace(0, min(1.2 * highest, 0.96), 49).round(6)
        drawn = [curves.ranking_curves(one) | {"net_benefit": curves.net_benefit(one, grid).round(6)} for one in models]
        alert_on_all = replace(models[0], prediction=np.ones(len(models[0].labels)))
        drawn[0] |= {"thresholds": grid, "net_benefit_of_all": curves.net_benefit(alert_on_all, grid).round(6)}
        return drawn

    def sections(
        self, scored: Scored, cohort: Cohort, outcome: int, predictions: Predictions, hourly: bool
    ) -> dict[str, Any]:
        thresholds = curves.thresholds(scored)
        sections = {"thresholds": [curves.at_threshold(scored, threshold) for threshold in thresholds]}
        if hourly:
            alerts = Alerts(scored, cohort, outcome)
            sections["alerts"] = [alerts.at(threshold) for threshold in thresholds]
        cases = alerts.cases if hourly else scored.where(scored.labels == 1)
        figures_at = alerts.at if hourly else partial(curves.at_threshold, scored)
        sections["by_sensitivity"] = [
            {"to_catch": share} | figures_at(threshold)
            for share, threshold in curves.thresholds_to_catch(cases).items()
        ]
        return sections

    def recalibration(self, scored: Scored) -> Calibration:
        return _fit_line(scored, BINARY.score(scored.prediction), scored.labels)

    def figures(self, scored: Scored) -> dict[str, Any]:
        slope, intercept = scored.calibration()
        return super().figures(scored) | {"calibration_slope": slope, "calibration_intercept": intercept}

    def calibration_weight(self, scored: Scored) -> np.ndarray:
        """A rare outcome's events lie among the few high risks, so those get groups of their own."""
        return scored.weight * scored.prediction**0.5

    def events(self, counts: Sequence[int]) -> int:
        return counts[1]

    def strata(self, name: str, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {f"Without {name}": labels == 0, f"With {name}": labels == 1}


class NumericEvidence(KindEvidence):
    min_for_metric = MIN_PATIENTS_FOR_VALUES
    min_for_means = MIN_PATIENTS_FOR_VALUES
    per_calibration_group = 30

    def observed(self, scored: Scored) -> Estimate:
        return estimate(scored.mean(scored.labels), scored.patients())

    def curves(self, models: Sequence[Scored]) -> list[dict[str, Any]]:
        return [{"errors": curves.error_curve(one)} if one.support >= MIN_PATIENTS_FOR_VALUES else {} for one in models]

    def sections(
        self, scored: Scored, cohort: Cohort, outcome: int, predictions: Predictions, hourly: bool
    ) -> dict[str, Any]:
        """How often the label lies in its 90% interval, and how wide that is."""
        low = predictions.low[scored.example, outcome]
        high = predictions.high[scored.example, outcome]
        return {
            "coverage": scored.share((low <= scored.labels) & (scored.labels <= high), ~np.isnan(low)),
            "interval_width": positive_estimate(scored.mean(high - low), scored.support),
        }

    def baselines(self, cohort: Cohort, outcome: int, fold: np.ndarray | None) -> dict[str, Baseline]:
        """The best single last value, chosen in each fold from the other folds' labels."""
        cohort = cohort.with_outcomes([outcome])
        fold = splits.folds(cohort, BASELINE_FOLDS, LAST_VALUE) if fold is None else fold
        names = cohort.channels + cohort.facts
        prediction = np.full(len(fold), np.nan)
        chosen = []
        for number in np.unique(fold[fold >= 0]):
            parts = Fold.holding_out(cohort, fold == number)
            training = parts.training.subset(parts.training.examples.labelled)
            scale = LabelScale.of(training, 0)
            line = LastValue.best(training, 0, scale)
            prediction[parts.tested] = scale.inverse(line.typical + line.part(line.values(parts.testing)))
            chosen.append(None if line.column is None else names[line.column])
        return {LAST_VALUE: Baseline(prediction, mode(chosen))}

    def recalibration(self, scored: Scored) -> Calibration:
        """The line is fitted in standard deviations, which its prior assumes, and returned in the labels' unit."""
        mean = float(scored.labels.mean())
        spread = float(scored.labels.std()) or 1.0
        centre = float(scored.prediction.mean())
        line = _fit_line(scored, (scored.prediction - centre) / spread, (scored.labels - mean) / spread)
        line = line.rescaled(mean, spread)
        slope = line.slope / spread
        return replace(line, slope=slope, intercept=line.intercept - slope * centre)


def evidence_for(kind: OutcomeKind) -> KindEvidence:
    return {BINARY.name: BinaryEvidence(), NUMERIC.name: NumericEvidence()}[kind.name]


def _fit_line(scored: Scored, score: np.ndarray, labels: np.ndarray) -> Calibration:
    class_weights = scored.kind.class_weights(scored.labels, scored.weight)
    return Calibration.of_sample(score, labels, scored.weight, scored.patient, scored.kind, class_weights)
