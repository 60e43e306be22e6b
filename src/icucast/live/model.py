"""What live scoring needs of a model. `Model.follow` makes a follower, so this package cannot import `Model`."""

from typing import Protocol

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.cohort.times import PredictionTimes
from icucast.ingest.spec import Template
from icucast.recipes.method import Method, Predictions
from icucast.recipes.state_cache import StateCache


class LiveModel(Template, Protocol):
    @property
    def method(self) -> Method: ...
    @property
    def times(self) -> PredictionTimes: ...
    @property
    def caution(self) -> str | None: ...
    def predict(self, cohort: Cohort, memory: StateCache | None = None) -> tuple[Predictions, np.ndarray]: ...
    def score_block(self, hourly: Hourly, memory: StateCache | None = None) -> Predictions: ...
