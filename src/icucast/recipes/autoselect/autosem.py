"""`autosem` (Guo et al. 2019): a bandit picks the forecasts, then a Gaussian process finds their mix."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import numpy as np
from scipy.special import ndtr

from icucast.recipes.autoselect.finetuning import FitInputs, Start, learner
from icucast.recipes.autoselect.method import Nested
from icucast.recipes.settings import setting
from icucast.stored import stored
from icucast.training.curve import TrainingCurve
from icucast.training.hypergradients import InnerLoops, Pair, TrainingData
from icucast.training.loop import train

FORGETTING = 0.3  # how far every arm moves back toward its prior after each round
BANDIT_SHARE, SEARCH_SHARE, TRIALS = 0.4, 0.25, 8  # of the rounds; the others train on the best mix


class Bandit:
    """Thompson sampling with a Beta-Bernoulli arm for each channel."""

    def __init__(self, arms: int) -> None:
        self.counts = np.ones((2, arms))  # of rewards, and of their absence

    def pull(self, random: np.random.Generator) -> int:
        return int(np.argmax(random.beta(*self.counts)))

    def note(self, arm: int, rewarded: bool) -> None:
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
class _Rounds:
    """Plays rounds under changing weights, and keeps their records."""

    loops: InnerLoops
    material: TrainingData
    key: jax.Array
    played: list[dict[str, np.ndarray]] = field(default_factory=list)

    def play(self, pair: Pair, weights: np.ndarray, rounds: int) -> tuple[Pair, float]:
        """Returns the loss on held-out labels too."""
        weights, key = weights.astype(np.float32), jax.random.fold_in(self.key, len(self.played))
        pair, curve = train(self.loops.weighted(weights), pair, self.material, key, rounds, "selection")
        self.played.append(curve.records | {"weights": np.tile(weights, (rounds, 1))})
        return pair, float(curve.records["outcome loss"][-1])

    def curve(self) -> TrainingCurve:
        names = [name for name in self.played[0] if all(name in part for part in self.played)]
        records = {name: np.concatenate([part[name] for part in self.played]) for name in names}
        count = len(records["loss"])
        return TrainingCurve("selection", self.loops.steps * np.arange(1, count + 1), records, count - 1)


@stored("auto-sem")
@dataclass(frozen=True)
class AutoSem(Nested):
    forecast_steps: int = setting(5, 1, 10_000)  # short, so that the bandit has many pulls
    label_steps: int = setting(1, 1, 1000)
    top: float = setting(0.5, 0.01, 1)  # the share of channels that the bandit keeps
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Nested.presets["paper"] | {"forecast_steps": 20, "label_steps": 2}
    }

    def guided(self, start: Start, job: FitInputs) -> Start:
        rounds = _Rounds(self.inner_loops(start.weights), job.material(), job.key)
        pair = Pair(learner(start.forecaster), learner(self.headed(start, job)[0]))
        random, channel = np.random.default_rng(job.seed), np.eye(len(start.weights))
        pulls, searching = int(BANDIT_SHARE * self.rounds), int(SEARCH_SHARE * self.rounds)

        bandit, last = Bandit(len(channel)), np.inf
        for _ in range(pulls):
            arm = bandit.pull(random)
            pair, loss = rounds.play(pair, channel[arm], 1)
            bandit.note(arm, loss <= last)
            last = loss
        kept = channel[bandit.best(max(round(self.top * len(channel)), 1))]

        trials = min(TRIALS, searching)
        mixes, losses, best = [np.full(len(kept), 1 / len(kept))], list[float](), pair
        for trial in range(trials):
            if trial:
                mixes.append(next_mix(np.array(mixes), np.array(losses), random))
            tried, loss = rounds.play(pair, mixes[-1] @ kept, searching // trials)
            best = tried if loss < min(losses, default=np.inf) else best
            losses.append(loss)
        weights = mixes[int(np.argmin(losses or [0]))] @ kept

        spent = sum(len(part["loss"]) for part in rounds.played)
        pair, _ = rounds.play(best, weights, self.rounds - spent)
        return Start(jax.device_get(pair.forecaster.network), weights, curves=(rounds.curve(),))
