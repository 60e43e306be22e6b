"""Rows to train on: public stays at random hours, as hospitals with other habits might have charted them."""

from typing import NamedTuple

import numpy as np

from icucast.cohort.hourly import Hourly
from icucast.recipes.builtin.inputs import INPUTS, LABORATORY, summary_table
from icucast.recipes.builtin.outcomes import LEARNED, in_window
from icucast.recipes.builtin.public import Block
from icucast.recipes.builtin.scorer import SEPSIS

MAX_HIDDEN = 0.6  # of a stay's inputs, one by one
# What sites often lack all together, and the chance that a stay is made to lack it.
HIDDEN_TOGETHER = {
    ("systolic_bp", "diastolic_bp", "mean_bp"): 0.03,
    ("pao2", "paco2", "ph", "base_excess"): 0.1,
    ("bilirubin", "albumin", "alt", "ast", "alkaline_phosphatase"): 0.05,
    ("gcs",): 0.25,
    ("urine",): 0.2,
    ("ventilated",): 0.25,
    ("ventilated", "fio2"): 0.08,
    ("gcs", "urine", "ventilated", "pao2", "sodium", "albumin", "alt", "troponin_t"): 0.25,
    tuple(LABORATORY): 0.05,
}
MAX_THINNED = 0.8  # of a bedside input's measurements, and half as much of a laboratory one's
SELDOM_CHARTED = ("gcs", "temperature", "urine")  # at some sites once a shift, or only on admission
SELDOM_CHANCE = 0.25
SELDOM_THINNED = 0.92
SHIFT = 0.15  # the standard deviation of a site's bias in each input, in that input's spreads
HIDDEN_AGE = 0.05
SEPTIC_WEIGHT = 0.1  # septic hours are rare, so they are drawn ten times as often, and each counts for less


class Rows(NamedTuple):
    table: np.ndarray  # [row, column] as `summary_table` gives it
    labels: np.ndarray  # [row, learned score]
    ahead: np.ndarray  # [row, input] its mean over the next day, if it was measured then
    hour: np.ndarray
    weight: np.ndarray
    patient: np.ndarray
    repeated: np.ndarray  # as in `Block`

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def drawn_rows(block: Block, share: float, spread: np.ndarray | None, random: np.random.Generator) -> Rows:
    """That share of a block's hours. With `spread`, each input's, the stays are altered at random. Labels never are."""
    weight = np.where(block.labels[..., LEARNED.index(SEPSIS)] == 1, SEPTIC_WEIGHT, 1).astype(np.float32)
    weight = np.maximum(weight, share)
    in_stay = np.arange(len(block.values))[:, None] < block.length
    last, series = np.nonzero(in_stay & (random.random(in_stay.shape) < share / weight))
    values = block.values
    age = block.age
    with np.errstate(invalid="ignore"):
        ahead = in_window(np.nan_to_num(values))[last, series] / in_window(~np.isnan(values))[last, series]
    if spread is not None:
        values = _altered(values, spread, random)
        age = np.where(random.random(len(age)) < HIDDEN_AGE, np.nan, age)
    hourly = Hourly(values, age[:, None], block.length, np.arange(len(last)), series, last)
    return Rows(
        table=summary_table(hourly, 1.0),
        labels=block.labels[last, series],
        ahead=ahead.astype(np.float32),
        hour=last + 1,
        weight=weight[last, series],
        patient=block.patient[series],
        repeated=block.repeated[series],
    )


def _altered(values: np.ndarray, spread: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Hide some inputs of each stay, thin out the measurements of the others, and shift their values."""
    _, stays, inputs = values.shape

    def uniform(*shape: int) -> np.ndarray:
        return random.random(shape, np.float32)

    hidden = uniform(stays, inputs) < MAX_HIDDEN * uniform(stays, 1) ** 2
    for names, chance in HIDDEN_TOGETHER.items():
        hidden |= _among(names) & (uniform(stays, 1) < chance)
    thinned = MAX_THINNED * uniform(stays, 1) * np.sqrt(uniform(stays, inputs))
    thinned[:, _among(tuple(LABORATORY))] /= 2
    thinned[_among(SELDOM_CHARTED) & (uniform(stays, inputs) < SELDOM_CHANCE)] = SELDOM_THINNED
    shifted = values + SHIFT * spread * random.standard_normal((stays, inputs), np.float32)
    return np.where(hidden | (uniform(*values.shape) < thinned), np.nan, shifted)


def _among(names: tuple[str, ...]) -> np.ndarray:
    return np.isin(list(INPUTS), names)
