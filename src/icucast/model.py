"""A fitted model, and the one path from a cohort to predictions."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from icucast import stored
from icucast.cohort.cohort import Cohort, Outcome, Variable
from icucast.cohort.hourly import Hourly, blocks, step_of
from icucast.cohort.splits import patient_index
from icucast.cohort.times import PredictionTimes
from icucast.errors import InputError
from icucast.live.follower import Follower
from icucast.recipes import registry  # noqa: F401  (makes every method's stored classes known)
from icucast.recipes.method import Method, Predictions, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.state_cache import StateCache
from icucast.stats.calibration import Calibration
from icucast.training.curve import TrainingCurve
from icucast.workers import parallel_map


@stored.stored("model")
@dataclass(frozen=True)
class Model:
    name: str  # of the method
    method: Method
    source: str
    outcomes: tuple[Outcome, ...]
    times: PredictionTimes
    pretrained: Pretrained
    predictor: Predictor | None = None  # none in a run made without labels
    calibrations: tuple[Calibration, ...] = ()
    curves: tuple[TrainingCurve, ...] = ()
    forecast_weights: np.ndarray | None = None  # [outcome, channel]

    @classmethod
    def fit(cls, name: str, method: Method, cohort: Cohort, pretrained: Pretrained, seed: int) -> Self:
        """Fit the method on the cohort's labels, and calibrate it on the scores that it held out."""
        examples = cohort.examples
        if not cohort.outcomes:
            return cls(name, method, cohort.source, (), PredictionTimes.of(examples.time, cohort.step), pretrained)
        given = examples.labels.astype(np.float64)
        mean, spread = np.array(
            [one.kind.standardisation(own) for one, own in zip(cohort.outcomes, given.T, strict=True)]
        ).T
        labels = ((given - mean) / spread).astype(np.float32)
        fit = method.fit(cohort.with_labels(labels), pretrained, seed)

        patient, calibrations = patient_index(cohort)[1], []
        for index, outcome in enumerate(cohort.outcomes):
            held = ~np.isnan(fit.held_out[:, index] + labels[:, index])
            truth, weight = labels[held, index], (examples.weight if fit.weight is None else fit.weight)[held]
            usual = outcome.kind.class_weights(labels[:, index], examples.weight)
            score, hours = fit.held_out[held, index], step_of(examples.time[held], cohort.step) * cohort.step
            line = Calibration.of_sample(score, truth, weight, patient[held], outcome.kind, usual, hours)
            calibrations.append(line.rescaled(float(mean[index]), float(spread[index])))
        times = PredictionTimes.of(examples.time[examples.labelled], cohort.step)
        learned = (fit.predictor, tuple(calibrations), pretrained.curves + fit.curves, fit.forecast_weights)
        return cls(name, method, cohort.source, cohort.outcomes, times, pretrained, *learned)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.pretrained.variables

    @property
    def step(self) -> float:
        return self.pretrained.scaling.step

    @property
    def hours(self) -> float | None:
        """The prediction time, if there is just one."""
        return self.times.first if self.times.first == self.times.last else None

    def score(self, cohort: Cohort) -> Predictions:
        """Every example of a cohort that has this model's variables, whatever its time."""
        found = Predictions.empty(len(cohort.examples), len(self.outcomes))
        parallel_map(
            lambda hourly: found.put(hourly.example, self.score_block(hourly)),
            blocks(cohort, self.method.abilities.causal),
        )
        return found

    def require_predictor(self) -> Predictor:
        if self.predictor is None:
            raise InputError("This run was trained without labels, so it predicts nothing. Use it with `train --from`.")
        return self.predictor

    def score_block(self, hourly: Hourly, memory: StateCache | None = None) -> Predictions:
        score, epistemic, aleatoric = self.require_predictor().estimates(hourly, self.pretrained, memory)
        variance = np.where(np.isnan(aleatoric), epistemic, np.nan_to_num(epistemic) + aleatoric)
        found = Predictions.empty(*score.shape)
        for index, calibration in enumerate(self.calibrations):
            line = calibration.at((hourly.last + 1) * self.step)
            parts = (
                *line(score[:, index], variance[:, index]),
                line.slope**2 * epistemic[:, index],
                line.slope**2 * aleatoric[:, index],
            )
            for whole, part in zip(found, parts, strict=True):
                whole[:, index] = part
        return found

    def follow(self, start: object = None) -> Follower:
        """Start following one live stay. With `start`, its time of admission, times may be timestamps."""
        return Follower(self, start)

    def save(self, folder: Path) -> None:
        summary = {"method": self.name, "outcomes": [outcome.name for outcome in self.outcomes]}
        stored.write(self, folder / "model.json", folder / "weights.safetensors", "run", **summary)


def load(run: str | PathLike[str] | Model) -> Model:
    """The model of a run folder."""
    if isinstance(model := getattr(run, "model", run), Model):  # what `train` returned serves too
        return model
    assert not isinstance(run, Model)
    return stored.read(Path(run) / "model.json", Path(run) / "weights.safetensors", "run")
