"""What every method is: settings that fit a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.recipes.attribution import Borrowed, Contributions, TransferGraph
from icucast.recipes.features.columns import Features
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.recipes.settings import Settings
from icucast.recipes.state_cache import StateCache
from icucast.stats.readout import Prior
from icucast.training.curve import TrainingCurve

if TYPE_CHECKING:
    from icucast.networks.forecaster import Forecaster

TuningRanges = dict[str, tuple[float, ...]]
_RATES = (0.0005, 0.001, 0.005, 0.01, 0.05)
_WIDTHS = tuple(range(20, 101, 10))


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

    def refusals(self, hourly: Hourly, pretrained: Pretrained) -> np.ndarray | None:
        """[example, outcome], or [example, 1] for all alike: why this predictor gives no risk, or "" where it does.

        The model adds the reasons that hold for every predictor. A reason quotes nothing from the stay.
        """
        return None

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        """Split the score of the block's one example into parts. By default no part goes to a single variable."""
        return Contributions.undivided(lambda stay: self.estimates(stay, pretrained).score, hourly)

    def transfer(self) -> np.ndarray | None:
        """[source, target]: how much each outcome takes from each other, where that is the same for every stay."""
        return None

    def transfer_graphs(self, cohort: Cohort, pretrained: Pretrained) -> Iterator[TransferGraph]:
        """A graph for each example, in any order, if the method's abilities include `transfer_graph`."""
        return iter(())

    @property
    def holds_builtin(self) -> bool:
        """Whether the built-in model is any part of it."""
        return False

    def borrowed(self) -> tuple[Borrowed, ...]:
        """What each outcome took from the built-in model, if the method started from that."""
        return ()

    def forecasters(self, pretrained: Pretrained) -> tuple["Forecaster", ...]:
        """The forecasters as pretraining left them: after any selection, and before fine-tuning."""
        return pretrained.forecasters

    def forecast_weights(self, pretrained: Pretrained) -> np.ndarray:
        """[channel]: the weights of the forecasts that those forecasters were trained with."""
        return pretrained.equal_weights


class Fit(NamedTuple):
    predictor: Predictor
    held_out: np.ndarray  # [example, outcome] scores made without that patient's labels, else NaN
    curves: tuple[TrainingCurve, ...] = ()
    forecast_weights: np.ndarray | None = None  # [outcome, channel]; each row adds up to 1
    weight: np.ndarray | None = None  # [example] in place of the sampling weights, where labels were thinned


class Abilities(NamedTuple):
    causal: bool = True  # scores every hour of a stay in one pass
    intervals: bool = False  # for a risk, from `Estimates.epistemic`; a numeric outcome always has them
    forecast_weights: bool = False
    transfer_graph: bool = False


class LinearReadout(NamedTuple):
    """What it takes to fit a method's linear part by itself."""

    pretraining: Pretraining
    prior: Callable[[Features], Prior]


@dataclass(frozen=True)
class Method(Settings, ABC):
    """Methods with equal `pretraining` can share its result, which has seen no label."""

    pretraining: Pretraining = Pretraining(encoders=0)
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    # Tuning searches those of these settings that the method has.
    tuning_ranges: ClassVar[TuningRanges] = {  # AutoSelect's Table 6, with the 0.005 that it selects but does not list
        "rate": _RATES,
        "pretraining.rate": _RATES,
        "weight_rate": (0.001, 0.01, 0.1),
        "width": _WIDTHS,
        "pretraining.width": _WIDTHS,
    }

    @property
    def abilities(self) -> Abilities:
        return Abilities()

    @property
    def trains_networks(self) -> bool:
        """Whether `fit` trains one, so that a GPU gains from fitting several folds at once."""
        return False

    @property
    def labels_guide_encoder(self) -> bool:
        """Whether labels shape the encoders or the forecast weights that a later run would start from."""
        return self.abilities.forecast_weights

    @property
    def linear_readout(self) -> LinearReadout | None:
        """The method's linear part, if it has one that a learning curve can refit cheaply."""
        return None

    @property
    def uses_builtin(self) -> bool:
        """Whether it starts from the built-in model. Such a method has the setting `builtin`, which turns that off."""
        return False

    def known_outcomes(self, cohort: Cohort) -> list[bool]:
        """For each outcome, whether the method knows it well enough beforehand to learn from very few events."""
        return [False] * len(cohort.outcomes)

    def for_cohort(self, cohort: Cohort) -> "Method":
        """This method, with the choices made that depend on the cohort's variables. No label is read."""
        return self

    def warm_started(self) -> "Method":
        """This method, set to start from an earlier run. One that cannot still has no `pretraining.encoders`."""
        return self

    def unguided(self) -> "Method":
        """This method for a run without labels, which spends all its steps on plain pretraining."""
        return self

    def check(self, cohort: Cohort) -> None:
        """Refuse a cohort past this method's limits, before any work."""

    @abstractmethod
    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        """Learn from the cohort's labels, with numeric ones standardised. Unlabelled examples may serve too."""
