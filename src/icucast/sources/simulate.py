"""Simulated ICU stays with known ground truth, for the demo and the tests.

Each variable follows a hidden level of its own, drifting hour by hour, and is measured with noise, vital
signs often and labs seldom. The useful variables share part of one hidden severity. `mortality` depends on
their levels late in the first `hours`, and on age. `shock` depends on the same levels with less noise, so
its labels inform mortality. `fever` depends on temperature alone, and `days` (numeric) on the severity.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from icucast.errors import InputError

# Name, typical value, change per standard deviation, whether that is a log ratio, and hours between measurements.
_VARIABLES = (
    ("lactate", 1.6, 0.45, True, 7),
    ("mean_bp", 80, -11, False, 1.3),
    ("creatinine", 1.1, 0.45, True, 10),
    ("respiratory_rate", 19, 0.22, True, 1.3),
    ("platelets", 200, -0.4, True, 12),
    ("bicarbonate", 24, -3.5, False, 10),
    ("temperature", 37.1, 0.6, False, 3),
    ("heart_rate", 86, 13, False, 1.2),
    ("sodium", 139, 3.5, False, 10),
    ("potassium", 4.1, 0.12, True, 8),
    ("glucose", 130, 0.25, True, 5),
    ("hematocrit", 31, -4.2, False, 10),
    ("wbc", 11, 0.38, True, 12),
    ("magnesium", 2.0, 0.14, True, 14),
    ("paco2", 40, 0.15, True, 7),
    ("albumin", 3.0, -0.16, True, 40),
)
OUTCOMES = ("mortality", "shock", "fever", "days")


@dataclass(frozen=True)
class Simulated:
    """Simulated tables, and the truth behind them.

    Attributes
    ----------
    events, stays, labels : polars.DataFrame
        The three tables, as `prepare` and `train` read them.
    useful : tuple of str
        The timed variables that drive mortality, shock and days.
    truth : polars.DataFrame
        Each stay's true risks and expected days, whether it is labelled or not.
    """

    events: pl.DataFrame
    stays: pl.DataFrame
    labels: pl.DataFrame
    useful: tuple[str, ...]
    truth: pl.DataFrame

    def write(self, folder: str | Path) -> None:
        """Save events.csv, stays.csv and labels.csv in a folder that exists."""
        for name in ("events", "stays", "labels"):
            getattr(self, name).write_csv(Path(folder, f"{name}.csv"))


def simulate(
    stays: int = 1000,
    *,
    labelled: int | None = None,
    outcomes: tuple[str, ...] = ("mortality", "shock"),
    variables: int = len(_VARIABLES),
    useful: int = 6,
    hours: int = 48,
    seed: int = 0,
) -> Simulated:
    """Simulate ICU stays whose true risks are known.

    Parameters
    ----------
    stays : int
        How many stays there are.
    labelled : int, optional
        How many of them, from the first, have labels. By default, all do.
    outcomes : tuple of str
        Which of mortality, shock, fever and days (a number) are labelled.
    variables : int
        How many variables are measured over time. Those past the 16th are named `marker_N`.
    useful : int
        How many of the variables, from the first, drive mortality, shock and days.
    hours : int
        How long each stay is recorded.
    seed : int
        Another seed gives other stays, whose outcomes follow the same rules.

    Returns
    -------
    Simulated
        The events, stays and labels, with the truth behind them.
    """
    if not (stays > 0 and hours > 0 and 0 < useful <= variables and set(outcomes) <= set(OUTCOMES)):
        raise InputError(f"simulate needs stays, hours, 0 < useful <= variables, and outcomes among {OUTCOMES}.")
    random = np.random.default_rng(seed)
    markers = [(f"marker_{number}", 50, 10, False, 2 + 3 * (number % 5)) for number in range(1, variables)]
    chosen = (*_VARIABLES, *markers)[:variables]
    age = np.clip(random.normal(64, 15, stays), 18, 90).round()
    severity = _drift(random, hours, stays)
    late = np.zeros((variables, stays))  # each variable's mean level over the last quarter of the hours
    parts = []
    for index, (name, typical, change, is_ratio, interval) in enumerate(chosen):
        own = _drift(random, hours, stays)
        level = 0.5 * severity + 0.87 * own if index < useful else own
        late[index] = level[-max(hours // 4, 1) :].mean(axis=0)
        hour, stay = np.nonzero(random.random(level.shape) < 1 / interval)
        shift = change * (level[hour, stay] + random.normal(0, 0.35, len(hour)))
        value = typical * np.exp(shift) if is_ratio else typical + shift
        time = hour + random.integers(1, 61, len(hour)) / 60
        parts.append(_events(stay, time.round(4), name, value.round(2)))
    parts.append(_events(np.arange(stays), None, "age", age))
    ids = pl.Series("stay_id", [f"s{seed}-{number:06d}" for number in range(stays)])
    events = pl.concat(parts).sort("stay", "time", "variable")

    sickness = late[:useful].sum(axis=0) / np.sqrt(0.75 * useful + 0.25 * useful**2)
    truth = {
        "mortality": expit(-2.3 + 1.8 * sickness + 0.02 * (age - 64)),
        "shock": expit(-1.3 + 3.0 * sickness),
        "fever": expit(-1.5 + 2.0 * late[min(6, variables - 1)]),
        "days": 4 * np.exp(0.35 * sickness),
    }
    drawn = {name: (random.random(stays) < risk).astype(np.int8) for name, risk in truth.items()}
    drawn["days"] = (truth["days"] * random.gamma(12, 1 / 12, stays)).round(2)
    patient = np.arange(stays) - (np.arange(stays) % 12 == 11)  # every twelfth stay is a readmission
    end = (hours + 24 * drawn["days"]).round(1)
    patient_ids = [f"p{seed}-{number:06d}" for number in patient]
    labels = pl.DataFrame({"stay_id": ids, **{name: drawn[name] for name in outcomes}})
    return Simulated(
        events=events.select(ids.gather(events["stay"]), "time", "variable", "value"),
        stays=pl.DataFrame({"stay_id": ids, "patient_id": patient_ids, "end": end}),
        labels=labels if labelled is None else labels.head(labelled),
        useful=tuple(name for name, *_ in chosen[:useful]),
        truth=pl.DataFrame({"stay_id": ids, **truth}),
    )


def _drift(random: np.random.Generator, hours: int, stays: int) -> np.ndarray:
    """An autoregressive level by [hour, stay], of unit variance, that forgets its past over about 36 hours."""
    level = random.standard_normal((hours, stays), np.float32)
    kept = np.exp(-1 / 36)
    for hour in range(1, hours):
        level[hour] = kept * level[hour - 1] + np.sqrt(1 - kept**2) * level[hour]
    return level


def _events(stay: np.ndarray, time: np.ndarray | None, name: str, value: np.ndarray) -> pl.DataFrame:
    schema = {"stay": pl.Int64, "time": pl.Float64, "variable": pl.String, "value": pl.Float64}
    return pl.DataFrame({"stay": stay, "time": time, "variable": name, "value": value}).cast(schema)  # type: ignore[arg-type]
