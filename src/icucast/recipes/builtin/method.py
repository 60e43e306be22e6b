"""The built-in model as a method and a predictor, and where the package keeps it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from icucast import stored
from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.errors import InputError
from icucast.recipes.attribution import EMPTY, Contributions
from icucast.recipes.builtin.inputs import AT, INPUTS, Pooling
from icucast.recipes.builtin.scorer import Scorer
from icucast.recipes.method import Estimates, Fit, Method, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.state_cache import StateCache

NAME = "builtin"
FOLDER = Path(__file__).with_name("weights")  # a run's folder, which `load` opens
FINGERPRINTS = "fingerprints.bin"  # in that folder: `Fingerprints.to_bytes` of the training stays
MIN_AGE = 18
MIN_INPUTS = 3
CHILD = f"the patient is under {MIN_AGE}, and the built-in model is for adults"
TOO_FEW_INPUTS = (
    f"the built-in model needs at least {MIN_INPUTS} of its variables by this hour, such as heart rate, "
    "blood pressure, respiratory rate, temperature, SpO2, GCS, urine or routine blood tests"
)


@stored.stored("builtin-predictor")
@dataclass(frozen=True)
class BuiltinPredictor(Predictor):
    """It gives no interval. Its error at another hospital comes from how that one differs, which it cannot know."""

    scorer: Scorer
    outcomes: tuple[str, ...]  # among the scorer's names

    @property
    def holds_builtin(self) -> bool:
        return True

    def estimates(self, hourly: Hourly, pretrained: Pretrained, memory: StateCache | None = None) -> Estimates:
        return Estimates.certain(self.scorer(hourly)[:, self._places].astype(np.float64))

    def contributions(self, hourly: Hourly, pretrained: Pretrained) -> Contributions:
        baseline, parts = self.scorer.shapley_values(hourly)
        return Contributions(EMPTY, baseline[self._places], parts[self._places], {})

    def refusals(self, hourly: Hourly, pretrained: Pretrained) -> np.ndarray:
        return refusals(self.scorer.pooling, hourly)[:, None]

    @property
    def _places(self) -> list[int]:
        return [self.scorer.names.index(name) for name in self.outcomes]


def refusals(pooling: Pooling, hourly: Hourly) -> np.ndarray:
    """[example]: why the built-in model cannot speak for it, or an empty text. An unknown age counts as an adult's."""
    pooled = pooling(hourly)
    seen = ~np.isnan(pooled.values)
    first_hour = np.where(seen.any(axis=0), seen.argmax(axis=0), len(seen))
    known = first_hour[pooled.series] <= pooled.last[:, None]
    pressures = [AT[name] for name in INPUTS if name.endswith("_bp")]  # they count as one
    count = np.delete(known, pressures, axis=1).sum(axis=1) + known[:, pressures].any(axis=1)
    reasons = np.full(len(count), "", object)
    reasons[count < MIN_INPUTS] = TOO_FEW_INPUTS
    reasons[pooled.facts[pooled.series, 0] < MIN_AGE] = CHILD
    return reasons


@stored.stored("builtin")
@dataclass(frozen=True)
class Builtin(Method):
    """It is in no registry, since only `python -m icucast.rebuild` trains it."""

    def fit(self, cohort: Cohort, pretrained: Pretrained, seed: int) -> Fit:
        raise InputError("The built-in model is not trained on local data. Train `stack`, which starts from it.")


def shipped_scorer() -> Scorer:
    """The scorer of the model in the package."""
    return _shipped_model(FOLDER).predictor.scorer


@cache
def _shipped_model(folder: Path) -> Any:
    return stored.read(folder / "model.json", folder / "weights.safetensors", "run")
