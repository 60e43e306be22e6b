"""What the built-in model learns to predict, and the rules that label its events."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icucast.recipes.builtin.inputs import AT, carried_forward
from icucast.recipes.builtin.scorer import SEPSIS, SEPSIS_WITH_TREND

WINDOW = 24  # hours after the prediction time, in which an event has to be recorded
Grid = dict[str, np.ndarray]  # [hour, series] of each input


class Event(NamedTuple):
    """A condition that holds at some time in the window, whether or not it held before."""

    meaning: str
    needs: str  # the input without which a source cannot label it
    holds: Callable[[Grid], np.ndarray]


def _trailing(values: np.ndarray, hours: int) -> np.ndarray:
    """[hour, series, lag]: the values of that many hours, up to and at each hour."""
    padded = np.pad(values, ((hours - 1, 0), (0, 0)), constant_values=np.nan)
    return sliding_window_view(padded, hours, axis=0)


def _kidney_injury(grid: Grid) -> np.ndarray:
    lowest = np.fmin.reduce(_trailing(grid["creatinine"], 49), axis=2)
    return grid["creatinine"] >= np.minimum(lowest + 0.299, 1.499 * lowest)  # just under, for single precision


def _oliguria(grid: Grid) -> np.ndarray:
    rate = carried_forward(grid["urine"][::-1])[::-1]  # a rate stands for the hours before it
    return _trailing(rate, 6).mean(axis=2) < 35


def _hypotension(grid: Grid) -> np.ndarray:
    return _trailing(grid["mean_bp"], 3).max(axis=2) < 65


def _respiratory_failure(grid: Grid) -> np.ndarray:
    return grid["pao2"] / carried_forward(grid["fio2"]) < 200


def _at_least(name: str, limit: float, meaning: str) -> Event:
    return Event(meaning, name, lambda grid: grid[name] >= np.float32(limit))


def _below(name: str, limit: float, meaning: str) -> Event:
    return Event(meaning, name, lambda grid: grid[name] < np.float32(limit))


EVENTS = {
    "kidney_injury_next_24h": Event("creatinine up by 0.3 mg/dL or by half within 48 h", "creatinine", _kidney_injury),
    "hypotension_next_24h": Event("mean pressure under 65 mmHg for 3 h running", "mean_bp", _hypotension),
    "respiratory_failure_next_24h": Event("PaO2/FiO2 under 200 mmHg", "pao2", _respiratory_failure),
    "liver_dysfunction_next_24h": _at_least("bilirubin", 2, "bilirubin of 2 mg/dL or more"),
    "low_platelets_next_24h": _below("platelets", 100, "platelets under 100 x 10^9/L"),
    "coma_next_24h": _below("gcs", 9, "GCS of 8 or less, under sedation or not"),
    "fever_next_24h": _at_least("temperature", 38.3, "temperature of 38.3 C or more"),
    "oliguria_next_24h": Event("urine under 35 mL/h over 6 h", "urine", _oliguria),
    "ventilation_next_24h": _at_least("ventilated", 1, "mechanical ventilation"),
    "high_creatinine_next_24h": _at_least("creatinine", 2, "creatinine of 2 mg/dL or more"),
    "high_lactate_next_24h": _at_least("lactate", 2.05, "lactate over 2 mmol/L"),
    "acidaemia_next_24h": _below("ph", 7.3, "pH under 7.3"),
    "tachycardia_next_24h": _at_least("heart_rate", 120, "heart rate of 120 or more"),
    "tachypnoea_next_24h": _at_least("respiratory_rate", 30, "respiratory rate of 30 or more"),
    "desaturation_next_24h": _below("spo2", 90, "SpO2 under 90%"),
    "anaemia_next_24h": _below("hematocrit", 24, "haematocrit under 24%"),
    "hyperglycaemia_next_24h": _at_least("glucose", 180, "glucose of 180 mg/dL or more"),
    "hyperkalaemia_next_24h": _at_least("potassium", 5.5, "potassium of 5.5 mmol/L or more"),
}
# The labels of a whole stay. `outcomes.toml` has their rules.
OF_STAYS = {
    "mortality": "death in hospital",
    "long_stay": "over 14 days from ICU admission to leaving hospital",
    "stay_over_a_week": "over 7 days from ICU admission to leaving hospital",
    "death_within_a_year": "death within a year of ICU admission",
    "cardiac_surgery_unit": "a stay in the cardiac surgery recovery unit",
    "medical_unit": "a stay in the medical ICU",
}
LATER_SEPSIS = "later_sepsis"
LEARNED = (*OF_STAYS, SEPSIS, LATER_SEPSIS, *EVENTS)

MEANINGS = {
    **OF_STAYS,
    SEPSIS: "sepsis within 6 h or just begun, by the label of PhysioNet 2019",
    SEPSIS_WITH_TREND: "sepsis, with the steep rise after hour 48 that comes from how PhysioNet 2019 cut its records",
    LATER_SEPSIS: "sepsis at some time in the stay",
    **{name: f"{event.meaning}, in the next {WINDOW} h" for name, event in EVENTS.items()},
}
# The scores that are the built-in model's outcomes, and the last hour that the training data covers for each.
# The others serve `stack`, where local labels check them.
LAST_HOUR = {"mortality": 48, SEPSIS: 336, "long_stay": 48} | dict.fromkeys(list(EVENTS)[:7], 48 - WINDOW)


def event_labels(values: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """[hour, series, event] from pooled values, and the hours [series, input] up to which each input was recorded.

    A window that the record does not cover has no label even if the event is in it, since those would raise the rate.
    """
    grid = {name: values[..., place] for name, place in AT.items()}
    window_ends = np.arange(1, len(values) + 1)[:, None] + WINDOW
    labels = [
        np.where(window_ends <= covered[:, AT[event.needs]], in_window(event.holds(grid)) > 0, np.nan)
        for event in EVENTS.values()
    ]
    return np.stack(labels, axis=2, dtype=np.float32)


def in_window(values: np.ndarray) -> np.ndarray:
    """At each hour, the sum of `values` [hour, ...] over the `WINDOW` hours that follow it."""
    totals = np.cumsum(values, axis=0, dtype=np.float64)
    return totals[np.minimum(np.arange(len(values)) + WINDOW, len(values) - 1)] - totals
