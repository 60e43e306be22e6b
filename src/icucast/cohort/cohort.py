"""The cohort: stays, their events at exact times, and the examples to learn from or score.

It is NumPy alone, so a prepared cohort trains where no table library is installed. Hourly grids are made
from it block by block (`hourly.py`), so memory follows the number of events.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from icucast.cohort.audit import Audit
from icucast.cohort.kinds import BINARY, OutcomeKind
from icucast.display import Displayed
from icucast.stored import read, stored, write

DEFAULT_HOURS = 48.0  # the prediction time


@stored("variable")
@dataclass(frozen=True)
class Variable:
    """One thing that is recorded. A name may occur twice: once static, once timed."""

    name: str
    unit: str | None = None
    static: bool = False
    summary: Literal["mean", "sum"] = "mean"  # of the values within one step
    levels: tuple[str, ...] = ()  # of a text variable, whose events hold an index into these
    concept: str | None = None  # its name in the catalogue; its values are then in the catalogue's unit
    low: float = -np.inf  # values outside low..high are dropped as implausible
    high: float = np.inf
    needs_unit: bool = False  # it came in several units, or not in its own, so a bare number could be in any
    sentinels: tuple[float, ...] = ()  # numbers such as -999 that stood for "missing"
    optional: bool = False  # its model was made to work without it
    # The rest says how to find and check it in other data, and does not make it another variable.
    definition: str = field(default="", compare=False, repr=False)  # its entry in the catalogue of that day
    # Its names in the data, each with the unit of the numbers that stated none.
    spellings: tuple[tuple[str, str | None], ...] = field(default=(), compare=False, repr=False)
    # Names in the data that could stand for it and were left out, each with whether those rows were static.
    left_out: tuple[tuple[str, bool], ...] = field(default=(), compare=False, repr=False)
    interval: float | None = field(default=None, compare=False, repr=False)  # the median hours between its values
    # In a model: the lowest, the 10th percentile, the median, the 90th and the highest in training, outliers aside.
    quantiles: tuple[float, ...] = field(default=(), compare=False, repr=False)

    @property
    def channels(self) -> tuple[str, ...]:
        """Its columns in a grid: itself, or a 0/1 column for each level."""
        return tuple(f"{self.name}={level}" for level in self.levels) or (self.name,)


@stored("outcome")
@dataclass(frozen=True)
class Outcome:
    """One thing to predict."""

    name: str
    kind: OutcomeKind = BINARY
    recognition: bool = False  # it may have happened inside the input window, so it is not a prediction
    family: str = ""  # the outcome that it is one class or one horizon of
    within: float | None = None  # its horizon in hours
    classes: int = 0  # how many its family has, if it is a class
    # As JSON, the condition on variables that labelled it, if a stay that has met it is no longer at risk.
    rule: str = field(default="", compare=False, repr=False)

    @property
    def binary(self) -> bool:
        return self.kind == BINARY


@stored("stays")
@dataclass(frozen=True)
class Stays:
    """A row for each stay, sorted by id."""

    id: np.ndarray  # text, dtype object
    patient: np.ndarray  # text, dtype object; the stay's id where no patient is given
    start: np.ndarray  # int64 microseconds since 1970; NO_START where times were given as hours
    end: np.ndarray  # float64 hours since the start; NaN where unknown
    split: np.ndarray  # text, dtype object: the source's own split, such as "held_out", or ""
    zoned: bool = False  # the starts are in UTC, since the times had offsets
    # What else is known of each stay and is no input, such as its site or an existing score: float64, or text.
    columns: dict[str, np.ndarray] = field(default_factory=dict)


NO_START = np.iinfo(np.int64).min


@stored("events")
@dataclass(frozen=True)
class Events:
    """Sorted by stay, then time (static facts first), variable and value, so row order changes nothing."""

    offsets: np.ndarray  # int64: stay s has the events offsets[s]:offsets[s + 1]
    time: np.ndarray  # float64 hours since the start, at least 0; -inf for a static fact
    variable: np.ndarray  # int16 index into the cohort's variables
    value: np.ndarray  # float32, finite


@stored("examples")
@dataclass(frozen=True)
class Examples:
    """(stay, prediction time) pairs, unique, sorted by stay and time. Unlabelled ones serve pretraining."""

    stay: np.ndarray  # int64 index into the cohort's stays
    time: np.ndarray  # float64 hours since the start
    labels: np.ndarray  # float32 [example, outcome]; NaN where unknown
    weight: np.ndarray  # float32 sampling weight
    onset: np.ndarray  # float32 [example, outcome]: the hour at which the outcome began; NaN where unknown
    # float32 [example, outcome]: the inverse chance of having been followed long enough for a label. None is all 1.
    censoring: np.ndarray | None = None
    # Where some stay was lost to follow-up, these let a part of the cohort estimate its own `censoring`.
    exits: np.ndarray | None = None  # float32 [example, outcome]: the hour at which the stay left the risk set, or NaN
    lost: np.ndarray | None = None  # bool [example, outcome]: whether it was lost to follow-up then

    def __len__(self) -> int:
        return len(self.stay)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, **{name: column[chosen] for name, column in vars(self).items() if column is not None})

    def with_outcomes(self, chosen: list[int]) -> Self:
        by_outcome = {name: column for name, column in vars(self).items() if np.ndim(column) == 2}
        return replace(self, **{name: column[:, chosen] for name, column in by_outcome.items()})

    def extended(self, more: Self) -> Self:
        """These examples followed by `more`, none of which is censored."""
        if self.censoring is not None:
            ones = np.ones_like(more.labels)
            more = replace(more, censoring=ones, exits=ones * np.nan, lost=np.zeros(ones.shape, bool))
        present = {name: column for name, column in vars(self).items() if column is not None}
        return replace(self, **{name: np.concatenate([own, getattr(more, name)]) for name, own in present.items()})

    def weights(self, outcome: int, sampling: np.ndarray | None = None) -> np.ndarray:
        """The sampling weights, or others in their place, raised to make up for one outcome's censored labels."""
        sampling = self.weight if sampling is None else sampling
        return sampling if self.censoring is None else sampling * self.censoring[:, outcome]

    @classmethod
    def unlabelled(cls, stay: np.ndarray, time: np.ndarray, outcomes: int = 0) -> Self:
        unknown = np.full((len(stay), outcomes), np.nan, np.float32)
        return cls(stay, time, unknown, np.ones(len(stay), np.float32), unknown)

    @property
    def labelled(self) -> np.ndarray:
        """Which examples have a label for any outcome."""
        return ~np.isnan(self.labels).all(axis=1)

    @property
    def followed(self) -> np.ndarray:
        """Which examples have a label, or a follow-up that counts towards the censoring weights."""
        return self.labelled if self.exits is None else self.labelled | ~np.isnan(self.exits).all(axis=1)


@stored("doubt")
@dataclass(frozen=True)
class Doubt:
    """From the hour `start` until `stop`, a stay's values of a variable so far seem to be in another unit."""

    stay: int  # index into the cohort's stays
    variable: str
    start: float
    stop: float


@stored("cohort")
@dataclass(frozen=True, repr=False)
class Cohort(Displayed):
    """Prepared data. A subset shares the stays and events of the whole; only its examples say who is in it.

    Attributes
    ----------
    variables : tuple of Variable
        The inputs.
    outcomes : tuple of Outcome
        What the labels are of.
    stays : Stays
        The id, patient, start and end of each stay.
    events : Events
        Every measurement, at its exact time.
    examples : Examples
        The stays and times to predict at, with their labels.
    step : float
        The hours in a step. Step k covers ((k - 1) * step, k * step], and hour 0 belongs to step 1.
    hours : float or None
        The prediction time where the labels give none. None means every step.
    horizon : float
        The hour after which events were not kept.
    source : str
        The format that it was read from.
    audit : Audit
        What became of every row and stay of the input.
    own_times : bool
        Whether labels, rules or the source set the prediction times, so that they cannot be moved.
    doubts : tuple of Doubt
        The stays whose values seem to be in another unit, which a model gives no risk.
    span : str
        "hospital" where a stay is a whole hospital admission, from its first ICU stay on. Otherwise "icu".
    """

    variables: tuple[Variable, ...]
    outcomes: tuple[Outcome, ...]
    stays: Stays
    events: Events
    examples: Examples
    step: float = 1.0
    hours: float | None = DEFAULT_HOURS
    horizon: float = np.inf
    source: str = "table"
    audit: Audit = field(default_factory=Audit)
    own_times: bool = False
    doubts: tuple[Doubt, ...] = ()
    span: str = "icu"

    @property
    def summary(self) -> str:
        """What it holds, and its audit."""
        examples = self.examples
        static = sum(variable.static for variable in self.variables)
        first, last = examples.time.min(initial=np.inf), examples.time.max(initial=0)
        when = f"hours {first:g} to {last:g}" if first < last else f"hour {last:g}"
        lines = [
            f"{self.stay_count:,} stays of {self.patient_count:,} patients; {len(examples):,} examples at {when}; "
            f"{len(self.variables) - static} timed and {static} static variables"
        ]
        for outcome, labels in zip(self.outcomes, examples.labels.T, strict=True):
            detail = f"{(labels == 1).sum():,} positive" if outcome.binary else outcome.kind.name
            lines.append(f"{outcome.name}: {(~np.isnan(labels)).sum():,} labels, {detail}")
        return "\n".join(lines + self.audit.lines())

    @property
    def stay_count(self) -> int:
        """How many stays have an example."""
        return len(np.unique(self.examples.stay))

    @property
    def patient_count(self) -> int:
        """How many patients have an example."""
        return len(set(self.latest().patients))

    @property
    def channels(self) -> tuple[str, ...]:
        """The columns of the timed variables."""
        return tuple(name for variable in self.variables if not variable.static for name in variable.channels)

    @property
    def facts(self) -> tuple[str, ...]:
        """The columns of the static variables."""
        return tuple(name for variable in self.variables if variable.static for name in variable.channels)

    @property
    def patients(self) -> np.ndarray:
        """The patient of each example."""
        return self.stays.patient[self.examples.stay]

    def subset(self, chosen: np.ndarray) -> Self:
        """The cohort of some examples, given as a mask or as rising indices."""
        return replace(self, examples=self.examples[chosen])

    def latest(self) -> Self:
        """The last example of each stay, whose series holds all that the stay's examples see."""
        return self.subset(np.diff(self.examples.stay, append=-1) != 0)

    def after(self, rule: str) -> Self:
        """The same cohort, with a line in its audit for the rule that left these stays."""
        flow = [*self.audit.flow, (rule, self.stay_count)]
        return replace(self, audit=replace(self.audit, flow=flow))

    def with_outcomes(self, chosen: list[int]) -> Self:
        """The same examples with only some outcomes; `[]` hides every label."""
        examples = self.examples.with_outcomes(chosen)
        return replace(self, outcomes=tuple(self.outcomes[index] for index in chosen), examples=examples)

    def with_labels(self, labels: np.ndarray) -> Self:
        return replace(self, examples=replace(self.examples, labels=labels))

    def save(self, folder: Path) -> None:
        write(self, folder / "cohort.json", folder / "cohort.safetensors", "cohort")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return read(folder / "cohort.json", folder / "cohort.safetensors", "cohort")
