"""What every method is: settings that fit a predictor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import Settings
from icucast.recipes.state_cache import StateCache
from icucast.training.curve import TrainingCurve


class Estimates(NamedTuple):
    """[example, outcome] scores: logits, or standardised values. A variance is NaN where a method has none."""

    score: np.ndarray
    epistemic: np.ndarray  # the score's variance from having few labels
    aleatoric: np.ndarray  # its variance from the stay's own ambiguity

    @classmethod
    def certain(cls, score: np.ndarray) -> "Estimates":
        return cls(score, np.full(score.shape, np.nan), np.full(score.shape, np.nan))


class Predictions(NamedTuple):
    """[example, outcome] arrays, NaN where the method has none."""

    prediction: np.ndarray  # a risk, or a numeric outcome's value
    low: np.ndarray  # 90%
    high: np.ndarray
    epistemic: np.ndarray  # variances of the logit, or of the value
    aleatoric: np.ndarray

    @classmethod
    def empty(cls, examples: int, outcomes: int) -> "Predictions":
        return cls(*np.full((len(cls._fields), examples, outcomes), np.nan))

    def put(self, examples: np.ndarray, part: "Predictions") -> None:
        for whole, values in zip(self, part, strict=True):
            whole[examples] = values


class Predictor(ABC):
    """What a method learned from labels. Subclasses are `@stored` dataclasses."""

    @abstractmethod
    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        """For each example of the block. `memory` comes with the one series of a live stay."""


class Fit(NamedTuple):
    predictor: Predictor
    held_out: np.ndarray  # [example, outcome] scores made without that patient's labels, else NaN
    curves: tuple[TrainingCurve, ...] = ()
    forecast_weights: np.ndarray | None = None  # [outcome, channel]; each row adds up to 1
    weight: np.ndarray | None = None  # [example] in place of the sampling weights, where labels were thinned


class Abilities(NamedTuple):
    causal: bool = True  # scores every hour of a stay in one pass
    intervals: bool = False  # for a risk; a numeric outcome always has them
    forecast_weights: bool = False
    transfer_graph: bool = False


@dataclass(frozen=True)
class Method(Settings, ABC):
    """Methods with equal `pretraining` can share its result, which has seen no label."""

    pretraining: Pretraining = Pretraining(encoders=0)
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    @property
    def abilities(self) -> Abilities:
        return Abilities()

    def check(self, cohort: Cohort) -> None:
        """Refuse a cohort past this method's limits, before any work."""

    @abstractmethod
    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        """Learn from the cohort's labels, with numeric ones standardised. Unlabelled examples may serve too."""
