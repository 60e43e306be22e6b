"""A fitted model, and the one path from a cohort to predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from icucast import stored
from icucast.cohort.cohort import Cohort, Outcome, Variable
from icucast.cohort.families import joined
from icucast.cohort.hourly import Hourly, blocks, step_of
from icucast.cohort.silence import max_silence, min_variables, silences, too_few_variables
from icucast.cohort.splits import patient_index
from icucast.cohort.times import PredictionTimes
from icucast.display import Displayed
from icucast.errors import InputError, listing
from icucast.ingest.magnitudes import as_trained
from icucast.ingest.onsets import Onsets
from icucast.live.follower import Follower
from icucast.recipes import registry  # noqa: F401  (makes every method's stored classes known)
from icucast.recipes.builtin import method as builtin
from icucast.recipes.method import Fit, Method, Predictions, Predictor
from icucast.recipes.pretraining import Pretrained
from icucast.recipes.state_cache import StateCache
from icucast.stats.calibration import Calibration
from icucast.training.curve import TrainingCurve
from icucast.workers import parallel_map

ENDED = "the stay ended before this time"
UNMEASURED = "nothing had been measured by this time"
NEARLY_EMPTY = "far fewer variables had been measured by this time than in training"
BEGUN = "the outcome had already begun by this time"
UNCHECKED = "The built-in model has not been checked at this hospital."


@stored.stored("model")
@dataclass(frozen=True, repr=False)
class Model(Displayed):
    """A fitted and calibrated method. `train` makes one, `load` opens one, and `predict` scores stays with it.

    Attributes
    ----------
    name : str
        The name of the method, such as "stack".
    method : Method
        The method's settings.
    source : str
        The format of the data that it was trained on.
    outcomes : tuple of Outcome
        What it predicts.
    times : PredictionTimes
        The hours at which it was trained and checked. It gives a risk at no others.
    pretrained : Pretrained
        What it learned without labels: the variables, their scaling and any encoders.
    predictor : Predictor or None
        What it learned from labels. None in a run made without any.
    calibrations : tuple of Calibration
        For each outcome, the map from the predictor's score to a risk or a value.
    curves : tuple of TrainingCurve
        The losses of each stage of training.
    forecast_weights : array of [outcome, channel], or None
        How much each variable's forecasts count for each outcome, if the method selects among them.
    outcome_times : tuple of PredictionTimes
        For each outcome, the part of `times` at which it was labelled. If empty, each has them all.
    max_silence : float
        The hours without a measurement after which a stay gets no risk. It is learned from the training data.
    min_variables : tuple of int
        The fewest timed variables that a stay needs from hours 0, 6, 12, 24 and 48 on. They are learned too.
    recalibrated : bool
        Whether it is a copy that `evaluate` calibrated again, on other stays.
    cross_validated : bool or None
        Whether `train` tested its method on held-out patients. None where that was not recorded.
    span : str
        What its training stays lasted for, "icu" or "hospital". MIMIC is read the same way for it to score.
    """

    name: str
    method: Method
    source: str
    outcomes: tuple[Outcome, ...]
    times: PredictionTimes
    pretrained: Pretrained
    predictor: Predictor | None = None
    calibrations: tuple[Calibration, ...] = ()
    curves: tuple[TrainingCurve, ...] = ()
    forecast_weights: np.ndarray | None = None
    outcome_times: tuple[PredictionTimes, ...] = ()
    max_silence: float = 24.0  # for runs that did not learn one: even daily labs are no further apart
    min_variables: tuple[int, ...] = ()
    recalibrated: bool = False
    cross_validated: bool | None = None
    span: str = "icu"

    @classmethod
    def fit(
        cls, name: str, method: Method, cohort: Cohort, pretrained: Pretrained, seed: int, kept: bool = True
    ) -> Self:
        """Fit the method on the cohort's labels, and calibrate it on the scores that it held out.

        A model that is not `kept`, such as a fold's, serves only `score`. It need not learn whom `predict` refuses.
        """
        examples = cohort.examples
        if not cohort.outcomes:
            times = PredictionTimes.of(examples.time, cohort.step)
            return cls(name, method, cohort.source, (), times, pretrained, span=cohort.span)
        standards = [Calibration.standard(cohort, index) for index in range(len(cohort.outcomes))]
        targets = np.column_stack([standard.targets(cohort, index) for index, standard in enumerate(standards)])
        fit = method.fit(cohort.with_labels(targets.astype(np.float32)), pretrained, seed)
        calibrations = [
            _calibration(fit, cohort, index, targets[:, index], standard) for index, standard in enumerate(standards)
        ]
        times = PredictionTimes.of(examples.time[examples.labelled], cohort.step)
        outcome_times = [
            PredictionTimes.of(examples.time[known], cohort.step) if known.any() else times
            for known in ~np.isnan(targets.T)
        ]
        model = cls(
            name=name,
            method=method,
            source=cohort.source,
            outcomes=cohort.outcomes,
            times=times,
            pretrained=pretrained,
            predictor=fit.predictor,
            calibrations=tuple(calibrations),
            curves=pretrained.curves + fit.curves,
            forecast_weights=fit.forecast_weights,
            outcome_times=tuple(outcome_times),
            span=cohort.span,
        )
        return replace(model, max_silence=max_silence(cohort), min_variables=min_variables(cohort)) if kept else model

    @property
    def summary(self) -> str:
        """What it predicts, when, and from what."""
        outcomes = listing(outcome.name for outcome in self.outcomes) or "nothing"
        variables = listing((variable.name for variable in self.variables), 60)
        lines = [f"{self.name}, predicting {outcomes} at {self.times}", f"Variables: {variables}", self.caution]
        return "\n".join(filter(None, lines))

    @property
    def is_builtin(self) -> bool:
        """Whether it is the built-in model as shipped, which has met no local label."""
        return self.name == builtin.NAME and not self.recalibrated

    @property
    def holds_builtin(self) -> bool:
        """Whether the built-in model is any part of it, so that the public training patients are its own too."""
        return self.predictor is not None and self.predictor.holds_builtin

    @property
    def caution(self) -> str | None:
        """What every output of this model has to say, if anything."""
        if not self.is_builtin:
            return None
        return (
            f"{UNCHECKED} It learned from one other hospital's older records, so its risks may be too high or too "
            "low here. `icucast evaluate --recalibrate` tests and corrects them with your own labels."
        )

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return as_trained(self.pretrained.variables, self.pretrained.scaling, self.source)

    @property
    def step(self) -> float:
        return self.pretrained.scaling.step

    @property
    def hours(self) -> float | None:
        """The prediction time, if there is just one."""
        return self.times.first if self.times.first == self.times.last else None

    def times_of(self, outcome: int) -> PredictionTimes:
        """The hours at which the outcome with this index was trained and checked."""
        return self.outcome_times[outcome] if self.outcome_times else self.times

    def predict(self, cohort: Cohort, memory: StateCache | None = None) -> tuple[Predictions, np.ndarray]:
        """Score a cohort that has this model's variables, giving no risk where none is known.

        Returns the predictions and, by [example, outcome], the reason why there is none, or "" where there is one.
        """
        predictor = self.require_predictor()
        reasons = self._reasons(cohort)
        predictions = Predictions.empty(*reasons.shape)
        chosen = np.flatnonzero((reasons == "").any(axis=1))

        def predict_block(hourly: Hourly) -> None:
            rows = chosen[hourly.example]
            predictions.put(rows, self.score_block(hourly, memory))
            if (refusals := predictor.refusals(hourly, self.pretrained)) is not None:
                reasons[rows] = np.where(reasons[rows] == "", refusals, reasons[rows])

        parts = blocks(cohort if len(chosen) == len(reasons) else cohort.subset(chosen), self.method.abilities.causal)
        if len(cohort.stays.id) > 1 and len(chosen) > 1:
            parallel_map(predict_block, parts)
        elif len(chosen):  # one stay, which threads would only slow down
            for part in parts:
                predict_block(part)
        if (refused := reasons != "").any():
            for figures in predictions:
                figures[refused] = np.nan
        return predictions, reasons

    @cached_property
    def _onsets(self) -> Onsets:
        return Onsets(self.outcomes, self.variables)

    def _reasons(self, cohort: Cohort) -> np.ndarray:
        """The reasons that hold whatever the predictor. Where several do, the one set last is given."""
        time = cohort.examples.time
        reasons = np.full((len(time), len(self.outcomes)), "", object)
        if any(outcome.rule for outcome in self.outcomes):
            reasons[self._onsets.begun(cohort)] = BEGUN
        for doubt in cohort.doubts:
            rows = np.arange(*cohort.examples.stay.searchsorted([doubt.stay, doubt.stay + 1]))
            rows = rows[(time[rows] >= doubt.start) & (time[rows] < doubt.stop)]
            reasons[rows] = f"the values of {doubt.variable} seem to be in another unit; state their unit"
        reasons[too_few_variables(cohort, self.min_variables)] = NEARLY_EMPTY
        silence = silences(cohort)
        limit = max(self.max_silence, self.step)
        reasons[silence > limit + 1e-6] = f"nothing was measured in the {limit:g} hours before this time"
        reasons[np.isinf(silence)] = UNMEASURED
        for index, times in enumerate(self.outcome_times):
            if times != self.times:
                reasons[~times.cover(time), index] = f"this outcome was trained and checked only at {times}"
        reasons[~self.times.cover(time)] = f"the model was trained and checked only at {self.times}"
        reasons[cohort.stays.end[cohort.examples.stay] < time] = ENDED
        return reasons

    def score(self, cohort: Cohort) -> Predictions:
        """Score every example, even one for which `predict` would give no risk. This is for validation."""
        predictions = Predictions.empty(len(cohort.examples), len(self.outcomes))
        parallel_map(
            lambda hourly: predictions.put(hourly.example, self.score_block(hourly)),
            blocks(cohort, self.method.abilities.causal),
        )
        return predictions

    def require_predictor(self) -> Predictor:
        if self.predictor is None:
            raise InputError("This run was trained without labels, so it predicts nothing. Use it with `train --from`.")
        return self.predictor

    def score_block(self, hourly: Hourly, memory: StateCache | None = None) -> Predictions:
        score, epistemic, aleatoric = self.require_predictor().estimates(hourly, self.pretrained, memory)
        # A network's own noise leaves out most of its error, so only some methods' variances make an interval.
        variance = epistemic if self.method.abilities.intervals else np.full_like(score, np.nan)
        predictions = Predictions.empty(*score.shape)
        hours = (hourly.last + 1) * self.step
        lines = [calibration.at(hours) for calibration in self.calibrations]
        last = [line.last_value.values(hourly) for line in lines]
        calibrated = joined(self.outcomes, np.column_stack(list(map(Calibration.calibrated, lines, score.T, last))))
        for index, (line, own) in enumerate(zip(lines, calibrated.T, strict=True)):
            figures = line.prediction(own, variance[:, index], line.width(own, last[index], hours))
            stretch = (line.slope * line.scale.gradient(own)) ** 2
            parts = (*figures, stretch * epistemic[:, index], stretch * aleatoric[:, index])
            for whole, part in zip(predictions, parts, strict=True):
                whole[:, index] = part
        return predictions

    def follow(self, start: object = None, *, unit: object = None, rename: object = None) -> Follower:
        """Start following one live stay.

        Parameters
        ----------
        start : datetime or ISO 8601 text, optional
            The time of admission. With it, events may have timestamps in place of hours.
        unit : dict of str to str, optional
            The unit of each variable that comes without one, as in {"glucose": "mmol/L"}.
        rename : dict of str to str, optional
            The variable that each name in the events stands for, as in {"Puls": "heart_rate"}.

        Returns
        -------
        Follower
            It takes the stay's events as they arrive, and gives the risks.
        """
        return Follower(self, start, unit=unit, rename=rename)

    def save(self, folder: Path) -> None:
        summary = {"method": self.name, "outcomes": [outcome.name for outcome in self.outcomes]}
        stored.write(self, folder / "model.json", folder / "weights.safetensors", "run", **summary)


class TrainedRun(Protocol):
    """A `Run`, as `train` returns it. That class is in a layer above this one."""

    @property
    def model(self) -> Model: ...


def load(run: str | PathLike[str] | TrainedRun | Model) -> Model:
    """Open the model of a run. Nothing in the run's files is executed.

    Parameters
    ----------
    run : path, Run or Model
        The folder that `train` wrote, or what it returned. "builtin" is the model that ships in the package,
        unless a folder has that name.

    Returns
    -------
    Model
    """
    if isinstance(run, str | PathLike):
        folder = builtin.FOLDER if fspath(run) == builtin.NAME and not Path(run).is_dir() else Path(run)
        return stored.read(folder / "model.json", folder / "weights.safetensors", "run")
    return run if isinstance(run, Model) else run.model


def _calibration(fit: Fit, cohort: Cohort, outcome: int, targets: np.ndarray, standard: Calibration) -> Calibration:
    """`targets` are what the method fitted, and `standard` maps those to the labels."""
    examples = cohort.examples
    held = ~np.isnan(fit.held_out[:, outcome] + targets)
    score = fit.held_out[held, outcome]
    weight = examples.weights(outcome, fit.weight)[held]
    hours = step_of(examples.time[held], cohort.step) * cohort.step
    line = Calibration.of_sample(
        score=score,
        labels=targets[held],
        weight=weight,
        patient=patient_index(cohort)[1][held],
        kind=standard.kind,
        class_weights=standard.kind.class_weights(targets, examples.weights(outcome)),
        hours=hours,
    )
    if cohort.outcomes[outcome].binary:
        return line
    line = line.rescaled(standard.intercept, standard.slope)
    line = replace(line, scale=standard.scale, last_value=standard.last_value)
    held_out = cohort.subset(held)
    calibrated = line.at(hours).calibrated(score, line.last_value.values(held_out))
    return line.with_widths(held_out, outcome, calibrated, weight)
