"""MEDS has subjects but no stays: these are cut from ICU admissions, or from the labels' times."""

import polars as pl

from icucast.cohort.audit import Audit
from icucast.sources.hospital import diagnosis, end_of_day, finding, hospital_outcomes, hours_since_start
from icucast.sources.meds.codes import BIRTH, DEATH, DIAGNOSIS, DIED, HOSPITAL_DISCHARGE, ICU_ADMISSION, ICU_DISCHARGE
from icucast.sources.records import HOUR

# The codes that mark where stays start and end. In this module, `markers` are the events that have them.
MARKERS = (BIRTH, DEATH, ICU_ADMISSION, ICU_DISCHARGE, HOSPITAL_DISCHARGE)


def stays_from_admissions(markers: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """A stay from each ICU admission to the next discharge from the ICU, admission to it, or death."""
    stays = _marked(markers, ICU_ADMISSION).select("subject_id", "icustay_id", start="time")
    stays = stays.sort("subject_id", "start", "icustay_id").unique(
        ["subject_id", "start"], keep="first", maintain_order=True
    )
    stays = stays.with_columns(readmitted=pl.col("start").shift(-1).over("subject_id"))
    stays = _with_birth_and_death(_with_next(stays, markers, ICU_DISCHARGE, "start", "left_icu"), markers)
    stays = _with_next(stays, markers, HOSPITAL_DISCHARGE, "start", "left_hospital")
    ids = stays["icustay_id"]
    own_ids = not ids.has_nulls() and ids.is_unique().all()
    audit.notes.append("Without MEDS labels, a stay starts at each ICU admission.")
    stays = stays.with_columns(
        stay_id=ids if own_ids else _stay_id("start"),
        last=pl.min_horizontal(pl.coalesce("left_icu", "left_hospital"), "readmitted", "death"),
        anchor="start",  # the stay belongs to the hospital admission that is under way at this time
    )
    return stays.with_columns(end=hours_since_start(pl.col("last")).clip(0))


def stays_from_labels(labels: pl.DataFrame, markers: pl.DataFrame, hours: float, audit: Audit) -> pl.DataFrame:
    """A stay for each label: the hours that lead up to its prediction time."""
    audit.notes.append(f"Each MEDS label sees the {hours:g} hours before its prediction time (--hours).")
    stays = _with_birth_and_death(labels, markers).with_columns(
        stay_id=_stay_id("prediction_time"),
        start=pl.col("prediction_time") - pl.duration(microseconds=round(hours * HOUR)),
        last="prediction_time",
        anchor="prediction_time",
    )
    # Only a death that has already happened ends such a stay: a later one is the future.
    already_dead = pl.col("death") < pl.col("prediction_time")
    return stays.with_columns(end=pl.when(already_dead).then(hours_since_start(pl.col("death")).clip(0)))


def stay_findings(stays: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """Death, and what was billed for the hospital admission that each stay belongs to."""
    stays = _with_next(stays, markers, HOSPITAL_DISCHARGE, "anchor", "discharged")
    death = pl.col("death")
    discharged = pl.col("discharged")
    died = (pl.col("discharged_as").str.contains(DIED) | (death <= discharged)).fill_null(False)
    known = stays.filter(discharged.is_not_null())
    left = hours_since_start(pl.min_horizontal(death, discharged))
    codes = _marked(markers, DIAGNOSIS).join(known, on="subject_id")
    codes = codes.filter(pl.col("time").is_between("anchor", "discharged"))
    version, code = (pl.col("code").str.extract(DIAGNOSIS, group) for group in (1, 2))
    no_discharge = stays.filter(discharged.is_null(), death.is_not_null())
    other_deaths = finding(no_discharge, "death", time=hours_since_start(death), value=1)
    return pl.concat([*hospital_outcomes(known, died, left), other_deaths, diagnosis(codes, version, code)])


def _marked(markers: pl.DataFrame, pattern: str) -> pl.DataFrame:
    return markers.filter(pl.col("code").str.contains(pattern))


def _with_birth_and_death(stays: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("time")
    # A death at midnight is a date: the patient may have lived to the end of that day.
    died = pl.when(time == time.dt.truncate("1d")).then(end_of_day(time)).otherwise(time)
    births = _marked(markers, BIRTH).group_by("subject_id").agg(birth=time.min())
    deaths = _marked(markers, DEATH).group_by("subject_id").agg(death=died.min())
    return stays.join(births, on="subject_id", how="left").join(deaths, on="subject_id", how="left")


def _with_next(stays: pl.DataFrame, markers: pl.DataFrame, pattern: str, after: str, name: str) -> pl.DataFrame:
    """Add the time, as `name`, and the code, as `name_as`, of the subject's next such marker."""
    later = _marked(markers, pattern).select("subject_id", **{name: "time", f"{name}_as": "code"})
    return stays.sort(after).join_asof(
        later.sort(name, f"{name}_as"),
        left_on=after,
        right_on=name,
        by="subject_id",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )


def _stay_id(time: str) -> pl.Expr:
    return pl.format("{}@{}", "subject_id", pl.col(time).dt.strftime("%Y-%m-%dT%H:%M:%S%.f"))
