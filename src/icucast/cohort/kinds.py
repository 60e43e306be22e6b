"""The kinds of outcome. A kind owns all that depends on it: its link, loss, classes, intervals and metrics.

Methods work with *scores*: the logit of a risk, or a number in standard deviations from its mean.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from icucast.stored import stored

Z_90 = 1.6448536269514722
MIN_RISK = 1e-7  # risks are kept this far from 0 and 1 where their logit is needed


class OutcomeKind(ABC):
    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # models are compared by the first
    objective: ClassVar[str]  # LightGBM's name for the loss
    classes: ClassVar[tuple[int, ...]]  # what `class_of` gives for a known label
    least_squares: ClassVar[bool]  # one Newton step fits it, and its noise has to be estimated

    @abstractmethod
    def prediction(self, score: np.ndarray) -> np.ndarray:
        """The risk or value that a score stands for: the inverse link."""

    @abstractmethod
    def score(self, prediction: np.ndarray) -> np.ndarray:
        """The link function."""

    @abstractmethod
    def loss(self, score: Any, labels: Any, xp: ModuleType = np) -> Any:
        """Each label's negative log likelihood. `xp` is NumPy or `jax.numpy`."""

    @abstractmethod
    def curvature(self, score: np.ndarray) -> np.ndarray:
        """The second derivative of the loss in the score."""

    @abstractmethod
    def class_of(self, labels: np.ndarray) -> np.ndarray:
        """The class of each label, by which patients are split and sampled. NaN where it is unknown."""

    @abstractmethod
    def interval(self, score: np.ndarray, spread: np.ndarray, errors: tuple[Any, Any]) -> tuple[Any, Any]:
        """The ends of a 90% interval, from a calibrated score, its standard deviation and the `error_bounds`."""

    @abstractmethod
    def strength(self, labels: np.ndarray, ranks: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        """How well each column alone predicts the labels, up to 1, from its centred ranks and rank correlation."""

    @abstractmethod
    def shortage(self, labels: np.ndarray, patient: np.ndarray, needed: int, folds: int) -> str | None:
        """If the labels are too few to train on, a clause that says so. `needed` is the patients of each class."""

    def total_loss(self, score: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> float:
        """The negative log likelihood of all the labels, by which fits to the same labels are compared."""
        return float(weight @ self.loss(score, labels))

    def error_bounds(self, errors: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """What `interval` needs to know of the held-out errors."""
        return 0.0, 0.0

    def standardisation(self, labels: np.ndarray) -> tuple[float, float]:
        """The mean to subtract from the labels before fitting, and the spread to divide them by."""
        return 0.0, 1.0

    def class_weights(self, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The mean sampling weight of the labels 0 and 1, where those are classes.

        Fitting divides by these, and calibration puts their ratio back. A sampled control may stand for twenty
        patients, but it teaches only as much as one.
        """
        return np.ones(2)

    def by_class(self, labels: np.ndarray) -> list[np.ndarray]:
        """A mask of the labels in each class."""
        classes = self.class_of(labels)
        return [classes == value for value in self.classes]

    def events(self, labels: np.ndarray, weight: np.ndarray) -> float:
        """How much the labels can teach: the weight of the rarer class, or half of all where there is one class."""
        totals = [weight[members].sum() for members in self.by_class(labels)]
        return float(min(*totals, sum(totals) / 2))


@stored("binary")
@dataclass(frozen=True)
class Binary(OutcomeKind):
    """An outcome that happens or does not. Its labels are 1 and 0, and its prediction is a risk."""

    name = "binary"
    metrics = ("auroc", "auprc", "brier")
    objective = "binary"
    classes = (0, 1)
    least_squares = False

    def prediction(self, score: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-score))

    def score(self, prediction: np.ndarray) -> np.ndarray:
        risk = np.clip(prediction, MIN_RISK, 1 - MIN_RISK)
        return np.log(risk / (1 - risk))

    def loss(self, score: Any, labels: Any, xp: ModuleType = np) -> Any:
        return xp.logaddexp(score, 0) - labels * score

    def curvature(self, score: np.ndarray) -> np.ndarray:
        risk = self.prediction(score)
        return risk * (1 - risk)

    def class_of(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def interval(self, score: np.ndarray, spread: np.ndarray, errors: tuple[Any, Any]) -> tuple[Any, Any]:
        return self.prediction(score - Z_90 * spread), self.prediction(score + Z_90 * spread)

    def strength(self, labels: np.ndarray, ranks: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        """The AUROC, in whichever direction is above 0.5."""
        pairs = max(labels.sum() * (1 - labels).sum(), 1)
        return 0.5 + np.abs((labels - labels.mean()) @ ranks) / pairs

    def shortage(self, labels: np.ndarray, patient: np.ndarray, needed: int, folds: int) -> str | None:
        """A patient with a positive label counts as negative too, if they have negative hours."""
        negative, positive = (np.unique(patient[members]) for members in self.by_class(labels))
        if min(len(negative), len(positive)) >= needed:
            return None
        never_positive = np.setdiff1d(negative, positive)
        if len(never_positive) >= needed:
            negative = never_positive
        return (
            f"has {len(positive)} positive and {len(negative)} negative patients, and training with "
            f"{folds} folds needs at least {needed} of each"
        )

    def class_weights(self, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.array([weight[own].mean(dtype=np.float64) if own.any() else 1.0 for own in self.by_class(labels)])


@stored("numeric")
@dataclass(frozen=True)
class Numeric(OutcomeKind):
    """An outcome that is a number. Its interval is conformal: it comes from the errors on held-out patients."""

    name = "numeric"
    metrics = ("mae", "rmse", "r2", "bias")
    objective = "regression"
    classes = (1,)
    least_squares = True

    def prediction(self, score: np.ndarray) -> np.ndarray:
        return score

    def score(self, prediction: np.ndarray) -> np.ndarray:
        return prediction

    def loss(self, score: Any, labels: Any, xp: ModuleType = np) -> Any:
        return (score - labels) ** 2 / 2

    def curvature(self, score: np.ndarray) -> np.ndarray:
        return np.ones_like(score)

    def class_of(self, labels: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(labels), np.nan, 1)

    def interval(self, score: np.ndarray, spread: np.ndarray, errors: tuple[Any, Any]) -> tuple[Any, Any]:
        return score + np.minimum(errors[0], 0), score + np.maximum(errors[1], 0)

    def strength(self, labels: np.ndarray, ranks: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        return correlation

    def shortage(self, labels: np.ndarray, patient: np.ndarray, needed: int, folds: int) -> str | None:
        labelled = len(np.unique(patient[~np.isnan(labels)]))
        return f"has {labelled} labelled patients, and needs {2 * needed}" if labelled < 2 * needed else None

    def total_loss(self, score: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> float:
        """The noise is set to the variance that suits these errors best."""
        return float(weight.sum() / 2 * np.log(weight @ (labels - score) ** 2 + 1e-12))

    def error_bounds(self, errors: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        tail = max(0.05 - 0.95 / weight.sum(), 0)  # the conformal allowance for few held-out errors
        below, above = np.quantile(errors, [tail, 1 - tail], weights=weight, method="inverted_cdf")
        return float(below), float(above)

    def standardisation(self, labels: np.ndarray) -> tuple[float, float]:
        return float(np.nanmean(labels)), max(float(np.nanstd(labels)), 1e-12)


BINARY = Binary()
NUMERIC = Numeric()
KINDS: dict[str, OutcomeKind] = {kind.name: kind for kind in (BINARY, NUMERIC)}
