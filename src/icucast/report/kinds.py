"""How each kind of outcome is shown: its headline metric, formats, axes and sentences.

Its longer passages are macros in `templates/kinds`. The rest of this package gets a view from `view_of`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import floor, log10
from typing import Any, ClassVar

from icucast.cohort.kinds import BINARY, NUMERIC, OutcomeKind
from icucast.evidence.kinds import LAST_VALUE
from icucast.report.axes import Axis
from icucast.report.effects import SMALL_GAIN, Effect, effect_of
from icucast.report.wording import Format, count, decimals, fine_percent, fixed, percent, signed, span
from icucast.stats.resampling import Estimate

Metrics = dict[str, Any]  # the content of metrics.json or a part of it, with NaN for what was not estimable
_two_places = partial(fixed, digits=2)


@dataclass(frozen=True)
class OutcomeView(ABC):
    """One outcome's part of metrics.json, as it is shown. What needs no metrics belongs to the class."""

    outcome: Metrics

    kind: ClassVar[OutcomeKind]
    title: ClassVar[str]  # of the headline metric, as a heading
    noun: ClassVar[str]  # the same within a sentence
    definite_noun: ClassVar[str]  # the same with its article, if it takes one
    higher_is_better: ClassVar[bool]
    chance: ClassVar[tuple[str, float]]  # a metric, and its value for a model that knows nothing
    not_estimable: ClassVar[str]  # the verdict where the headline metric is unknown; {} is the outcome's name
    study_metrics: ClassVar[dict[str, str]]  # the names of the metrics that studies tabulate
    linear_model: ClassVar[str]  # what the method `logistic` is for this kind
    strength: ClassVar[str]  # what `OutcomeKind.strength` measures
    overview_prefix: ClassVar[str] = ""  # marks a figure that is not on the overview's axis
    prediction_noun: ClassVar[str]
    prediction_prefix: ClassVar[str]  # before the outcome's name, over one stay's prediction
    contribution_hint: ClassVar[str] = ""
    calibration_axis: ClassVar[Axis]
    mean_axis: ClassVar[Axis]
    subgroup_axis: ClassVar[Axis]

    @property
    @abstractmethod
    def digits(self) -> int:
        """The decimal places of the headline metric."""

    @abstractmethod
    def mean_form(self, value: float) -> str:
        """Format a group's mean label or prediction."""

    @abstractmethod
    def table_rows(self) -> Sequence[tuple[str, str, Format]]:
        """The key, title and format of each metric in the table of models."""

    @abstractmethod
    def opening(self, name: str, figure: Estimate) -> str:
        """The headline figure as a sentence."""

    @abstractmethod
    def scarcest(self) -> tuple[int, str]:
        """The number of patients that limits the figures' precision, and what is true of them."""

    @staticmethod
    @abstractmethod
    def small_gain(value: float) -> float:
        """The gain that is too small to matter, where the headline metric has this value."""

    @staticmethod
    @abstractmethod
    def prediction_axis(name: str) -> Axis:
        """The axis of one stay's predictions over time, whose `form` formats a prediction."""

    @staticmethod
    @abstractmethod
    def contribution_scale(name: str, largest: float) -> tuple[Axis, int]:
        """The axis and the decimal places of the contributions to one stay's prediction."""

    @property
    def key(self) -> str:
        """The headline metric, by which models are compared."""
        return self.kind.metrics[0]

    @property
    def events(self) -> str:
        """Such as "12 with the outcome", or nothing if it is not an event."""
        return "" if self.outcome["events"] is None else f"{self.outcome['events']:,} with the outcome"

    def form(self, value: float) -> str:
        return fixed(value, self.digits)

    def signed(self, value: float) -> str:
        return signed(value, self.digits)

    @classmethod
    def gain(cls, difference: Estimate) -> Estimate:
        """A difference in the headline metric, with its sign set so that more is better."""
        if cls.higher_is_better:
            return difference
        return Estimate(value=-difference["value"], low=-difference["high"], high=-difference["low"])

    @classmethod
    def effect(cls, gain: Estimate, figure: Estimate) -> Effect:
        """How much a gain in this figure matters."""
        return effect_of(gain, cls.small_gain(figure["value"]))

    @property
    def fitted_baselines(self) -> Metrics:
        """The baselines that scored the same examples as the model."""
        return {key: one for key, one in self.outcome.get("baselines", {}).items() if "existing" not in one}

    @property
    def existing_scores(self) -> Metrics:
        """The baselines that came with the data, and that some stays may lack."""
        return {key: one for key, one in self.outcome.get("baselines", {}).items() if "existing" in one}

    def baseline_name(self, method: str) -> str:
        if method in self.existing_scores:
            return self.existing_scores[method]["variable"]
        names = {"logistic": self.linear_model, "boosting": "boosted trees", "builtin": "the built-in model alone"}
        return names[method]


class BinaryView(OutcomeView):
    kind = BINARY
    title = noun = definite_noun = strength = "AUROC"
    higher_is_better = True
    chance = ("auroc", 0.5)
    not_estimable = "The ranking of {} cannot be judged here: that takes patients with and without it."
    study_metrics: ClassVar = {"auroc": "AUROC", "auprc": "AUPRC"}
    linear_model = "logistic regression"
    prediction_noun = "risk"
    prediction_prefix = "Risk of "
    contribution_hint = "; +0.7 doubles the odds"
    calibration_axis = Axis(low=0, form=fine_percent)
    mean_axis = Axis("Share of positive hours", low=0, form=fine_percent)
    subgroup_axis = Axis(low=0.4, high=1, ticks=(0.5, 0.75, 1))
    digits = 3

    def mean_form(self, value: float) -> str:
        return percent(value, 1)

    def table_rows(self) -> Sequence[tuple[str, str, Format]]:
        return [
            ("auroc", "AUROC", fixed),
            ("auprc", "AUPRC", fixed),
            ("brier", "Brier score", fixed),
            ("calibration_slope", "Calibration slope", _two_places),
            ("calibration_intercept", "Calibration intercept", _two_places),
        ]

    def opening(self, name: str, figure: Estimate) -> str:
        cases = "two patients, one with the outcome and one without"
        if self.outcome["examples"] > self.outcome["stays"]:
            cases = "two moments, one labelled positive and one negative"
        return (
            f"Given {cases}, the model ranks them rightly {count(100 * figure['value'])} times in 100 "
            f"(95% interval {span(figure, lambda share: count(100 * share))})."
        )

    def scarcest(self) -> tuple[int, str]:
        events = self.outcome["events"]
        return min((events, "had the outcome"), (self.outcome["patients"] - events, "did not have the outcome"))

    @staticmethod
    def small_gain(value: float) -> float:
        return SMALL_GAIN

    @staticmethod
    def prediction_axis(name: str) -> Axis:
        return Axis("Risk", low=0, form=percent)

    @staticmethod
    def contribution_scale(name: str, largest: float) -> tuple[Axis, int]:
        return Axis("log-odds"), 2


class NumericView(OutcomeView):
    kind = NUMERIC
    title = "Mean error"
    noun = "mean error"
    definite_noun = "the mean error"
    higher_is_better = False
    chance = ("r2", 0)
    not_estimable = "The error in {} cannot be estimated here: too few tested patients have a label for it."
    study_metrics: ClassVar = {"mae": "mean absolute error"}
    linear_model = "linear regression"
    strength = "rank correlation"
    overview_prefix = "error "
    prediction_noun = "estimate"
    prediction_prefix = "Estimated "
    calibration_axis = Axis()
    mean_axis = Axis("Mean")
    subgroup_axis = Axis(low=0)

    @property
    def digits(self) -> int:
        return decimals(self.outcome.get("mae", {}).get("value"))

    def mean_form(self, value: float) -> str:
        return self.form(value)

    def table_rows(self) -> Sequence[tuple[str, str, Format]]:
        return [
            ("mae", "Mean error", self.form),
            ("rmse", "Root mean squared error", self.form),
            ("r2", "R²", _two_places),
            ("bias", "Bias", self.form),
        ]

    def opening(self, name: str, figure: Estimate) -> str:
        return (
            f"The model's estimate of {name} is off by {self.form(figure['value'])} on average "
            f"(95% interval {span(figure, self.form)})."
        )

    def baseline_name(self, method: str) -> str:
        if method != LAST_VALUE:
            return super().baseline_name(method)
        variable = self.outcome["baselines"][method]["variable"]
        return f"the last {variable}" if variable else "the median label"

    def scarcest(self) -> tuple[int, str]:
        return self.outcome["patients"], "had a label"

    @staticmethod
    def small_gain(value: float) -> float:
        return SMALL_GAIN * value

    @staticmethod
    def prediction_axis(name: str) -> Axis:
        return Axis(name)

    @staticmethod
    def contribution_scale(name: str, largest: float) -> tuple[Axis, int]:
        return Axis(name), max(1 - floor(log10(largest)), 0)


VIEWS: dict[OutcomeKind, type[OutcomeView]] = {BINARY: BinaryView, NUMERIC: NumericView}


def view_of(outcome: Metrics) -> OutcomeView:
    """The view of one outcome's part of metrics.json."""
    return VIEWS[BINARY if outcome["binary"] else NUMERIC](outcome)
