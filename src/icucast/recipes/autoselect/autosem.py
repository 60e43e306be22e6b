"""`autosem` (Guo et al. 2019): a bandit picks the forecasts, then a Gaussian process finds their mix."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import numpy as np
from scipy.special import ndtr

from icucast.recipes.autoselect.finetuning import FitInputs
from icucast.recipes.autoselect.gated_head import Start
from icucast.recipes.autoselect.method import Nested
from icucast.recipes.settings import setting
from icucast.stored import stored
from icucast.training.batches import TrainingData
from icucast.training.curve import TrainingCurve
from icucast.training.hypergradients import InnerLoops, InnerState
from icucast.training.loop import TrainState, train

FORGETTING = 0.3  # how far every arm moves back toward its prior after each iteration
BANDIT_SHARE = 0.4  # of the iterations
SEARCH_SHARE = 0.25  # of the iterations; those left train on the best mix
TRIALS = 8  # mixes tried


class Bandit:
    """Thompson sampling with a Beta-Bernoulli arm for each channel."""

    def __init__(self, arms: int) -> None:
        self.counts = np.ones((2, arms))  # of rewards, and of their absence

    def pull(self, random: np.random.Generator) -> int:
        return int(np.argmax(random.beta(*self.counts)))

    def update(self, arm: int, rewarded: bool) -> None:
        self.counts += FORGETTING * (1 - self.counts)
        self.counts[0 if rewarded else 1, arm] += 1

    def best(self, count: int) -> np.ndarray:
        return np.argsort(-self.counts[0] / self.counts.sum(axis=0), kind="stable")[:count]


def next_mix(mixes: np.ndarray, losses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of many random mixes, the one where a Gaussian process expects the most improvement."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    process = GaussianProcessRegressor(kernels.Matern(0.5, nu=2.5), alpha=0.05, optimizer=None, normalize_y=True)
    candidates = random.dirichlet(np.ones(mixes.shape[1]), 512)
    mean, spread = process.fit(mixes, losses).predict(candidates, return_std=True)
    gain = (losses.min() - mean) / np.maximum(spread, 1e-12)
    return candidates[np.argmax(spread * (gain * ndtr(gain) + np.exp(-(gain**2) / 2) / np.sqrt(2 * np.pi)))]


@dataclass
class _Search:
    """Runs the inner loops under changing weights, and keeps their records."""

    loops: InnerLoops
    data: TrainingData
    key: jax.Array
    records: list[dict[str, np.ndarray]] = field(default_factory=list)

    def run(self, state: InnerState, weights: np.ndarray, iterations: int) -> tuple[InnerState, float]:
        """Return the new state, and its loss on held-out labels."""
        weights = weights.astype(np.float32)
        key = jax.random.fold_in(self.key, len(self.records))
        state, curve = train(self.loops.weighted(weights), state, self.data, key, iterations, "selection")
        self.records.append(curve.records | {"weights": np.tile(weights, (iterations, 1))})
        return state, float(curve.records["outcome loss"][-1])

    def curve(self) -> TrainingCurve:
        names = [name for name in self.records[0] if all(name in part for part in self.records)]
        records = {name: np.concatenate([part[name] for part in self.records]) for name in names}
        count = len(records["loss"])
        return TrainingCurve("selection", self.loops.updates * np.arange(1, count + 1), records, count - 1)


@stored("auto-sem")
@dataclass(frozen=True)
class AutoSem(Nested):
    forecast_steps: int = setting(5, 1, 10_000)  # short, so that the bandit has many pulls
    label_steps: int = setting(1, 1, 1000)
    top: float = setting(0.5, 0.01, 1)  # the share of channels that the bandit keeps
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Nested.presets["paper"] | {"forecast_steps": 20, "label_steps": 2}
    }

    def guided(self, start: Start, inputs: FitInputs) -> Start:
        search = _Search(self.inner_loops(start.weights), inputs.training_data(), inputs.key)
        state = InnerState(TrainState.of(start.forecaster), TrainState.of(self.initial_classifier(start, inputs)))
        random = np.random.default_rng(inputs.seed)
        one_hot = np.eye(len(start.weights))

        bandit = Bandit(len(one_hot))
        previous_loss = np.inf
        for _ in range(int(BANDIT_SHARE * self.iterations)):
            arm = bandit.pull(random)
            state, loss = search.run(state, one_hot[arm], 1)
            bandit.update(arm, loss <= previous_loss)
            previous_loss = loss
        kept = one_hot[bandit.best(max(round(self.top * len(one_hot)), 1))]

        searching = int(SEARCH_SHARE * self.iterations)
        trials = min(TRIALS, searching)
        mixes = [np.full(len(kept), 1 / len(kept))]
        losses: list[float] = []
        best = state
        for trial in range(trials):
            if trial:
                mixes.append(next_mix(np.array(mixes), np.array(losses), random))
            tried, loss = search.run(state, mixes[-1] @ kept, searching // trials)
            if loss < min(losses, default=np.inf):
                best = tried
            losses.append(loss)
        weights = mixes[int(np.argmin(losses or [0]))] @ kept

        spent = sum(len(part["loss"]) for part in search.records)
        state, _ = search.run(best, weights, self.iterations - spent)
        return Start(jax.device_get(state.forecaster.network), weights, curves=(search.curve(),))
