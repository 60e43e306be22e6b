"""What live scoring needs of a model. `Model.follow` makes a follower, so this package cannot import `Model`."""

from typing import Protocol

import numpy as np

from icucast.cohort.cohort import Cohort, Outcome, Variable
from icucast.cohort.hourly import Hourly
from icucast.cohort.times import PredictionTimes
from icucast.recipes.method import Method, Predictions
from icucast.recipes.state_cache import StateCache


class Scorer(Protocol):
    @property
    def method(self) -> Method: ...
    @property
    def variables(self) -> tuple[Variable, ...]: ...
    @property
    def outcomes(self) -> tuple[Outcome, ...]: ...
    @property
    def times(self) -> PredictionTimes: ...
    @property
    def step(self) -> float: ...
    @property
    def hours(self) -> float | None: ...
    def predict(self, cohort: Cohort, memory: StateCache | None = None) -> tuple[Predictions, np.ndarray]: ...
    def score_block(self, hourly: Hourly, memory: StateCache | None = None) -> Predictions: ...
