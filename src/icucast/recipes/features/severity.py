"""Published severity scores, as columns, wherever the catalogue recognises the variables.

They bring what thousands of other patients taught to a readout that has a few labels of its own. Only their
physiology and age points are counted, from recent values and not the first day's worst, and an item that was
not measured scores 0, so they are inputs here and not the validated scores.
SAPS II: Le Gall et al. 1993. APACHE II: Knaus et al. 1985. SOFA: Vincent et al. 1996. OASIS: Johnson et al. 2013.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.hourly import Hourly
from icucast.cohort.scaling import running
from icucast.recipes.features.summaries import SUMMARIES, recent
from icucast.stored import stored

_GRADES = (0, 1, 1, 2, 2, 3, 3, 4, 4)
# An item's points: those of the lowest values, then each threshold and the points from it upward.
SCORES: dict[str, dict[str, tuple[float, ...]]] = {
    "SAPS II": {
        "age": (0, 40, 7, 60, 12, 70, 15, 75, 16, 80, 18),
        "heart_rate": (11, 40, 2, 70, 0, 120, 4, 160, 7),
        "systolic_bp": (13, 70, 5, 100, 0, 200, 2),
        "temperature": (0, 39, 3),
        "ventilated oxygenation": (11, 100, 9, 200, 6),
        "urine": (11, 500, 4, 1000, 0),
        "bun": (0, 28, 6, 84, 10),
        "wbc": (12, 1, 0, 20, 3),
        "potassium": (3, 3, 0, 5, 3),
        "sodium": (5, 125, 0, 145, 1),
        "bicarbonate": (6, 15, 3, 20, 0),
        "bilirubin": (0, 4, 4, 6, 9),
        "gcs": (26, 6, 13, 9, 7, 11, 5, 14, 0),
    },
    "APACHE II": {
        "age": (0, 45, 2, 55, 3, 65, 5, 75, 6),
        "temperature": (4, 30, 3, 32, 2, 34, 1, 36, 0, 38.5, 1, 39, 3, 41, 4),
        "mean_bp": (4, 50, 2, 70, 0, 110, 2, 130, 3, 160, 4),
        "heart_rate": (4, 40, 3, 55, 2, 70, 0, 110, 2, 140, 3, 180, 4),
        "respiratory_rate": (4, 6, 2, 10, 1, 12, 0, 25, 1, 35, 3, 50, 4),
        "pao2 on little oxygen": (4, 55, 3, 61, 1, 71, 0),
        "alveolar gradient": (0, 200, 2, 350, 3, 500, 4),
        "ph": (4, 7.15, 3, 7.25, 2, 7.33, 0, 7.5, 1, 7.6, 3, 7.7, 4),
        "sodium": (4, 111, 3, 120, 2, 130, 0, 150, 1, 155, 2, 160, 3, 180, 4),
        "potassium": (4, 2.5, 2, 3, 1, 3.5, 0, 5.5, 1, 6, 3, 7, 4),
        "creatinine": (2, 0.6, 0, 1.5, 2, 2, 3, 3.5, 4),
        "hematocrit": (4, 20, 2, 30, 0, 46, 1, 50, 2, 60, 4),
        "wbc": (4, 1, 2, 3, 0, 15, 1, 20, 2, 40, 4),
        "gcs": (12, *(part for gcs in range(4, 16) for part in (gcs, 15 - gcs))),
    },
    "SOFA": {
        "oxygenation": (2, 300, 1, 400, 0),
        "ventilated oxygenation": (2, 100, 1, 200, 0),  # 3 and 4 points need respiratory support
        "platelets": (4, 20, 3, 50, 2, 100, 1, 150, 0),
        "bilirubin": (0, 1.2, 1, 2, 2, 6, 3, 12, 4),
        "circulation grade": _GRADES,
        "gcs": (4, 6, 3, 10, 2, 13, 1, 15, 0),
        "kidney grade": _GRADES,
    },
    "OASIS": {
        "age": (0, 24, 3, 54, 6, 78, 9, 90, 7),
        "gcs": (10, 8, 4, 14, 3, 15, 0),
        "heart_rate": (4, 33, 0, 89, 1, 107, 3, 126, 6),
        "mean_bp": (4, 20.65, 3, 51, 2, 61.33, 0, 143.45, 3),
        "respiratory_rate": (10, 6, 1, 13, 0, 23, 1, 31, 6, 45, 9),
        "temperature": (3, 33.22, 4, 35.94, 2, 36.4, 0, 36.89, 2, 39.89, 6),
        "urine": (10, 671, 5, 1427, 1, 2544, 0, 6897, 8),
        "ventilated": (0, 0.5, 9),
    },
}
_ITEMS = [(score, concept, points) for score, items in SCORES.items() for concept, points in items.items()]
_GCS_PARTS = ("gcs_eye", "gcs_motor", "gcs_verbal")
# What the items read: the catalogue's variables, and quantities computed from them.
# A stored `Severity` refers to these by place, so a new one goes at the end.
_CONCEPTS = (
    *("age", "heart_rate", "systolic_bp", "temperature", "oxygenation", "urine", "bun", "wbc", "potassium", "sodium"),
    *("bicarbonate", "bilirubin", "gcs", "mean_bp", "respiratory_rate", "pao2", "ph", "creatinine", "hematocrit"),
    *("platelets", "ventilated", "fio2", *_GCS_PARTS),
    *("peep", "paco2", "dopamine", "dobutamine", "epinephrine", "norepinephrine"),
    *("ventilated oxygenation", "pao2 on little oxygen", "alveolar gradient", "circulation grade", "kidney grade"),
)
_ONLY_WHILE_CHARTED = ("ventilated", "peep", "dopamine", "dobutamine", "epinephrine", "norepinephrine")
_STAND_INS = {
    "systolic_bp": "systolic_bp_noninvasive",
    "mean_bp": "mean_bp_noninvasive",
    "urine": "urine_foley",
}
_AT = {concept: place for place, concept in enumerate(_CONCEPTS)}
MIN_ITEMS = 3  # with fewer recognised variables the scores say nothing that the variables do not


@stored("severity")
@dataclass(frozen=True)
class Severity:
    """Each score twice: of the latest values, and of the last 12 hours' means."""

    channels: np.ndarray  # [concept, 2] its channel and its stand-in's; -1 where there is none
    age: int  # among the facts, or -1
    concept: np.ndarray  # [item]
    thresholds: np.ndarray  # [item, threshold], from -inf, padded with +inf
    rises: np.ndarray  # [item * threshold, score] the points gained from that threshold upward

    @classmethod
    def of(cls, cohort: Cohort) -> Self | None:
        def place(concept: str | None, columns: tuple[str, ...], static: bool) -> int:
            names = [one.name for one in cohort.variables if concept and (one.concept, one.static) == (concept, static)]
            return next((columns.index(name) for name in names if name in columns), -1)

        pairs = [(concept, _STAND_INS.get(concept)) for concept in _CONCEPTS]
        channels = np.array([[place(name, cohort.channels, False) for name in pair] for pair in pairs])
        if (channels >= 0).any(axis=1).sum() < MIN_ITEMS:
            return None
        most = max(len(points) for *_, points in _ITEMS) // 2 + 1
        thresholds = np.full((len(_ITEMS), most), np.inf, np.float32)
        rises = np.zeros((len(_ITEMS), most, len(SCORES)), np.float32)
        for item, (score, _, points) in enumerate(_ITEMS):
            count = len(points) // 2 + 1
            thresholds[item, :count] = (-np.inf, *points[1::2])
            rises[item, :count, list(SCORES).index(score)] = np.diff(points[::2], prepend=0)
        concept = np.array([_AT[concept] for _, concept, _ in _ITEMS])
        return cls(channels, place("age", cohort.facts, True), concept, thresholds, rises.reshape(-1, len(SCORES)))

    def __call__(self, summaries: np.ndarray, hourly: Hourly, step: float) -> np.ndarray:
        """[example, column] from summaries [example, channel, summary]. Points are whole, so sums are exact."""
        channels = np.full((len(_CONCEPTS), 2), -1)
        channels[: len(self.channels)] = self.channels
        latest, lately = (
            np.where(channels < 0, np.float32("nan"), summaries[:, channels, SUMMARIES.index(name)])
            for name in ("last", "mean of 12 h")
        )
        # A stand-in speaks when the first choice has been silent for 12 hours and it has not.
        stand_in = np.isnan(latest[..., 0]) | (np.isnan(lately[..., 0]) & ~np.isnan(lately[..., 1]))
        latest, lately = (np.where(stand_in, part[..., 1], part[..., 0]) for part in (latest, lately))
        values = np.stack([latest.T, np.where(np.isnan(lately), latest, lately).T], axis=-1)
        for concept in _ONLY_WHILE_CHARTED:
            values[_AT[concept], np.isnan(lately[:, _AT[concept]])] = np.nan
        values[_AT["ventilated"]] = lately[:, _AT["ventilated"], None]
        values[_AT["age"]] = hourly.facts[hourly.series, self.age, None] if self.age >= 0 else np.nan
        values[_AT["urine"]] = self._daily_urine(hourly, step)[:, None]
        for concept, computed in _computed(dict(zip(_CONCEPTS, values, strict=True))).items():
            values[_AT[concept]] = computed
        reached = values.transpose(1, 2, 0)[..., self.concept, None] >= self.thresholds
        return (reached.reshape(-1, len(self.rises)) @ self.rises).reshape(len(summaries), -1)

    def _daily_urine(self, hourly: Hourly, step: float) -> np.ndarray:
        """The last day's output, scaled up in the first day. NaN before hour 6, and while none is charted."""
        channels = self.channels[_AT["urine"]]
        output = hourly.values[..., channels[channels >= 0]]
        volume = recent(running(np.add, np.nansum(output, axis=2, keepdims=True)), hourly, round(24 / step))[:, 0]
        hours = np.minimum((hourly.last + 1) * step, 24)
        charted = running(np.logical_or, ~np.isnan(output).all(axis=2))[hourly.last, hourly.series]
        return np.where(charted & (hours >= 6), volume * 24 / hours, np.nan)


def _computed(of: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The quantities that the scores compute from several variables. NaN scores nothing."""
    oxygenation = of["pao2"] / of["fio2"]
    supported = (of["ventilated"] >= 0.5) | (of["peep"] > 0)  # the scores count CPAP too
    gradient = 713 * of["fio2"] - of["paco2"] / 0.8 - of["pao2"]  # the alveolar gas equation at sea level
    much_oxygen = of["fio2"] >= 0.5
    catecholamine = np.fmax(of["epinephrine"], of["norepinephrine"]).round(3)  # pumps record 0.1 as 0.10002
    dopamine = of["dopamine"].round(1)
    circulation = {
        4: (dopamine > 15) | (catecholamine > 0.1),
        3: (dopamine > 5) | (catecholamine > 0),
        2: (dopamine > 0) | (of["dobutamine"] > 0),
        1: of["mean_bp"] < 70,
    }
    kidney = {
        4: (of["creatinine"] >= 5) | (of["urine"] < 200),
        3: (of["creatinine"] >= 3.5) | (of["urine"] < 500),
        2: of["creatinine"] >= 2,
        1: of["creatinine"] >= 1.2,
    }
    return {
        "gcs": np.where(np.isnan(of["gcs"]), sum(of[part] for part in _GCS_PARTS), of["gcs"]),
        "oxygenation": oxygenation,
        "ventilated oxygenation": np.where(supported, oxygenation, np.nan),
        "pao2 on little oxygen": np.where(much_oxygen, np.nan, of["pao2"]),
        "alveolar gradient": np.where(much_oxygen, gradient, np.nan),
        "circulation grade": np.select(list(circulation.values()), list(circulation)),
        "kidney grade": np.select(list(kidney.values()), list(kidney)),
    }
