"""The cohorts of the transfer protocol. The built-in model was trained on none of their patients."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from protocol import unpacked

import icucast
from icucast.rebuild import without_twins
from icucast.recipes.builtin.inputs import GCS_PARTS

DEATH = ("mortality", "death_within_a_year")
SEPSIS = ("sepsis", "sepsis_with_2019_trend", "later_sepsis")
STAY = ("long_stay", "stay_over_a_week")
KIDNEY = ("kidney_injury_next_24h", "oliguria_next_24h", "high_creatinine_next_24h")
FROM_RAW_TABLES = ("gcs", *GCS_PARTS, "ventilated", "peep", "tidal_volume", "plateau_pressure")


class Task(NamedTuple):
    cohort: object  # a function that reads it
    outcome: str | None  # the built-in model's own outcome for it
    related: tuple[str, ...]  # the scores that are left out to see how `stack` does without one that fits


def set_c():
    return icucast.prepare(unpacked("physionet2012-c"))


def reversed_set_c():
    cohort = set_c()
    return cohort.with_labels(1 - cohort.examples.labels)


def set_c_with(**reading):
    return lambda: icucast.prepare(unpacked("physionet2012-c"), **reading)


def sepsis_of_set_c():
    """The 2019 stays that were kept out of training because their patients are in set C."""
    everyone = icucast.prepare(unpacked("physionet2019"))
    return everyone.subset(~np.isin(everyone.examples.stay, without_twins(everyone, set_c()).examples.stay))


@cache
def eicu_stays():
    folder = unpacked("eicu-demo")
    apache = pl.read_csv(folder / "apachePatientResult.csv", infer_schema=False).filter(apacheversion="IVa")
    stays = pl.read_csv(folder / "patient.csv", infer_schema=False).join(apache, on="patientunitstayid", how="left")
    risk = pl.col("predictedhospitalmortality").cast(float)
    return stays.select(
        stay_id="patientunitstayid",
        patient_id="uniquepid",
        hospital=pl.col("hospitalid").cast(int),
        sex="gender",
        age=pl.col("age").replace("> 89", "90").cast(float, strict=False),
        hours=pl.col("unitdischargeoffset").cast(float) / 60,
        mortality=pl.col("hospitaldischargestatus").replace_strict({"Alive": 0, "Expired": 1}, default=None),
        apache=pl.when(risk >= 0).then(risk),
    )


def of_eicu_stays(cohort, column):
    """[stay] a column of `eicu_stays`."""
    ids = pl.DataFrame({"stay_id": cohort.stays.id.tolist()})
    return ids.join(eicu_stays(), on="stay_id", how="left", maintain_order="left")[column].to_numpy()


def yaib(task):
    cohort = icucast.prepare(unpacked("yaib-demo") / task / "eicu_demo")
    return replace(cohort, stays=replace(cohort.stays, patient=of_eicu_stays(cohort, "patient_id")))


def _events(cohort):
    events = cohort.events
    return pl.DataFrame(
        {
            "stay_id": np.repeat(cohort.stays.id, np.diff(events.offsets)).tolist(),
            "time": events.time,
            "variable": np.array([variable.name for variable in cohort.variables])[events.variable],
            "value": events.value,
            "unit": np.array([variable.unit or "" for variable in cohort.variables])[events.variable],
        }
    ).filter(pl.col("time") >= 0)


def eicu_at_24(label, raw=True):
    """YAIB's hourly values for the stays that reach hour 24. `raw` adds GCS and ventilation from eICU's own tables."""
    events = _events(yaib("los"))
    stays = eicu_stays().join(events, on="stay_id", how="semi").filter(pl.col("hours") >= 24)
    if raw:
        charted = _events(icucast.prepare(unpacked("eicu-demo"), hours=24))
        events = pl.concat([events, charted.filter(pl.col("variable").is_in(FROM_RAW_TABLES))])
    return icucast.prepare(
        events.join(stays, on="stay_id", how="semi"),
        stays=stays.select("stay_id", "patient_id", "age", "sex"),
        labels=stays.select("stay_id", label).drop_nulls(),
        static=("age", "sex"),
        hours=24,
    )


TASKS = {
    "set C, death": Task(set_c, "mortality", DEATH),
    "2019, sepsis": Task(sepsis_of_set_c, "sepsis", SEPSIS),
    "eICU, hospital death": Task(lambda: eicu_at_24(pl.col("mortality")), "mortality", DEATH),
    "eICU, ICU death": Task(lambda: yaib("mortality24"), "mortality", DEATH),
    "eICU, sepsis": Task(lambda: yaib("sepsis"), "sepsis", SEPSIS),
    "eICU, over 72 h": Task(lambda: eicu_at_24((pl.col("hours") > 72).cast(int).alias("over_72h")), None, STAY),
    "eICU, kidney injury": Task(lambda: yaib("aki"), None, KIDNEY),
    "eICU, creatinine": Task(lambda: yaib("kidney_function"), None, KIDNEY),
    "eICU, hours left": Task(lambda: yaib("los"), None, STAY),
}
# Cases in which the labels may have to overrule the built-in model.
OVERRULING = {
    "set C, labels reversed": Task(reversed_set_c, None, ()),
    "set C, steps of 4 h": Task(set_c_with(step="4h"), None, ()),
    "set C, stay under 3 days": Task(set_c_with(tasks="physionet", outcome="short_stay"), None, ()),
    "set C, surgical ICU": Task(set_c_with(tasks="physionet", outcome="recovery"), None, ()),
}
