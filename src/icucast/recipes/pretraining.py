"""All that is learned without labels: the scaling, and encoders trained to forecast every channel.

JAX is imported only where there are encoders, since most runs of `stack` and all of the classical methods have none.
"""

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Self

import numpy as np

from icucast.cohort.cohort import Cohort, Variable
from icucast.cohort.scaling import ScaleKind, Scaling
from icucast.errors import InputError
from icucast.recipes.features.columns import Extent, Features
from icucast.recipes.settings import Settings, setting
from icucast.stored import stored
from icucast.training.curve import TrainingCurve
from icucast.workers import parallel_map

if TYPE_CHECKING:
    import jax

    from icucast.networks.forecaster import Forecaster
    from icucast.training.batches import Windows
    from icucast.training.steps import ForecastStep

UPDATES = 50  # in one iteration of the training loop


@stored("pretrained")
@dataclass(frozen=True)
class Pretrained:
    variables: tuple[Variable, ...]
    scaling: Scaling
    forecasters: tuple["Forecaster", ...]
    features: Features
    curves: tuple[TrainingCurve, ...] = ()
    weights: np.ndarray | None = None  # [channel] of the forecasts, where the encoders come from another run

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        scaling: Scaling,
        forecasters: tuple["Forecaster", ...],
        curves: tuple[TrainingCurve, ...] = (),
        columns: Extent = "basic",
    ) -> Self:
        features = Features.fit(cohort, scaling, forecasters, columns)
        return cls(cohort.variables, scaling, forecasters, features, curves)

    @property
    def equal_weights(self) -> np.ndarray:
        return _equal_weights(self.scaling)


def _equal_weights(scaling: Scaling) -> np.ndarray:
    return np.full(scaling.channels, 1 / scaling.channels)


@stored("pretraining")
@dataclass(frozen=True)
class Pretraining(Settings):
    encoders: int = setting(2, 0, 16)
    width: int = setting(64, 2, 512)
    steps: int = setting(600, 1)
    batch: int = setting(32, 1, 4096)
    rate: float = setting(8e-3, 1e-9, 1e3)
    hidden: float = setting(0.4, 0, 0.95)  # the chance that a channel is hidden from the encoder
    scaling: ScaleKind = setting("ranks", choices=("ranks", "z-scores"))
    network: str = setting("dense", choices=("dense", "sequence"))
    columns: Extent = setting("severity", choices=("basic", "trends", "severity"))  # for readouts and trees

    def run(self, cohort: Cohort, seed: int) -> Pretrained:
        """Learn from each stay's events up to its last prediction time."""
        cohort = cohort.with_outcomes([])
        if not cohort.channels:
            raise InputError("No event has a time, so there is no time series. Check the time column.")
        scaling = Scaling.fit(cohort, self.scaling)
        if not self.encoders:
            return Pretrained.of(cohort, scaling, (), (), self.columns)
        import jax

        from icucast.training.batches import Windows
        from icucast.training.compilation import random_key

        windows = Windows.of(cohort, scaling)
        keys = jax.random.split(random_key(seed), self.encoders)
        trained = parallel_map(lambda key: self.trained(scaling, windows, _equal_weights(scaling), key), keys)
        forecasters, curves = zip(*trained, strict=True)
        return Pretrained.of(cohort, scaling, forecasters, curves, self.columns)

    def forecaster(self, inputs: int, channels: int, key: "jax.Array") -> "Forecaster":
        """An untrained forecaster."""
        from icucast.networks.forecaster import DenseForecaster
        from icucast.networks.sequence import SequenceForecaster

        kind = DenseForecaster if self.network == "dense" else SequenceForecaster
        return kind(inputs, channels, self.width, self.hidden, key)

    def trained(
        self, scaling: Scaling, windows: "Windows", weights: np.ndarray, key: "jax.Array"
    ) -> tuple["Forecaster", TrainingCurve]:
        """A forecaster trained with fixed weights on the channels."""
        import jax

        from icucast.training.loop import init_state, train

        updates = min(self.steps, UPDATES)
        iterations = ceil(self.steps / UPDATES)
        state = init_state(self.forecaster, scaling.width, scaling.channels, key)
        state, curve = train(self.step(weights, iterations, updates), state, windows, key, iterations, "pretraining")
        return jax.device_get(state.network), curve

    def step(self, weights: np.ndarray, iterations: int, updates: int) -> "ForecastStep":
        """A training step on the weighted forecasts, whose learning rate falls to 0 over the iterations."""
        import jax.numpy as jnp

        from icucast.training.loop import AdamW
        from icucast.training.steps import ForecastStep

        optimiser = AdamW(self.rate, decay=0.01, anneal=float(iterations * updates))
        return ForecastStep(optimiser, jnp.asarray(weights), updates, self.batch)
