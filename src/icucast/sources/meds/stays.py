"""MEDS has subjects but no stays: these are cut from ICU admissions, or from the labels' times."""

from typing import Literal

import polars as pl

from icucast.cohort.audit import Audit
from icucast.sources.hospital import diagnosis, finding, hospital_outcomes, hours_since_start, latest_moment
from icucast.sources.meds.codes import (
    BIRTH,
    DEATH,
    DIAGNOSIS,
    DIED,
    HOSPITAL_ADMISSION,
    HOSPITAL_DISCHARGE,
    ICU_ADMISSION,
    ICU_DISCHARGE,
    matches,
)
from icucast.sources.records import HOUR

# The codes that mark where stays start and end. In this module, `markers` are the events that have them.
MARKERS = (BIRTH, DEATH, ICU_ADMISSION, ICU_DISCHARGE, HOSPITAL_ADMISSION, HOSPITAL_DISCHARGE)

_TIME = pl.col("time")
_SIGN_OUT = pl.duration(hours=24)  # an ICU bed may be signed out so long after the patient has left hospital


def stays_from_admissions(markers: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """A stay from each ICU admission to its discharge or the death. With no discharge, the next admission ends it."""
    audit.notes.append("Without MEDS labels, a stay starts at each ICU admission.")
    admissions, discharges = _paired_by_bed(markers)
    unit = pl.col("code").str.extract(r"^[^/]+/+(.+)")
    stays = admissions.select("subject_id", "icustay_id", "hadm_id", "bed", unit=unit, start="time")
    stays = stays.with_columns(readmitted=pl.col("start").shift(-1).over("subject_id"))
    stays = _with_nearest(stays, discharges, "start", "left_icu", by=("subject_id", "bed"))
    # The stay belongs to the hospital admission that ends next after its `anchor`.
    stays = stays.with_columns(anchor=pl.max_horizontal("start", pl.col("left_icu") - _SIGN_OUT))
    stays = _with_hospital_discharge(_with_birth_and_death(stays, markers), markers)

    ids = stays["icustay_id"]
    own_ids = not ids.has_nulls() and ids.is_unique().all()
    left = pl.coalesce("left_icu", pl.min_horizontal("discharged", "readmitted"))
    last = pl.min_horizontal(left, "death")
    return stays.with_columns(
        stay_id=ids if own_ids else _stay_id("start"), last=last, end=hours_since_start(last).clip(0)
    )


def stays_from_labels(labels: pl.DataFrame, markers: pl.DataFrame, hours: float, audit: Audit) -> pl.DataFrame:
    """A stay for each label: the hours that lead up to its prediction time."""
    audit.notes.append(f"Each MEDS label sees the {hours:g} hours before its prediction time (--hours).")
    stays = _with_birth_and_death(labels, markers).with_columns(
        stay_id=_stay_id("prediction_time"),
        start=pl.col("prediction_time") - pl.duration(microseconds=round(hours * HOUR)),
        last="prediction_time",
        anchor="prediction_time",
        hadm_id=pl.lit(None, pl.String),
    )
    stays = _with_hospital_discharge(stays, markers)
    # Only a death that has already happened ends such a stay: a later one is the future.
    already_dead = pl.col("death") < pl.col("prediction_time")
    return stays.with_columns(end=pl.when(already_dead).then(hours_since_start(pl.col("death")).clip(0)))


def stay_findings(stays: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """Death, and what was billed for the hospital admission that each stay belongs to."""
    death = pl.col("death")
    discharged = pl.col("discharged")
    died = _died_by("discharged")
    known = discharged.is_not_null()
    if stays["discharged"].count():  # where survivors are discharged, a death with no discharge was in hospital
        died |= discharged.is_null()
        known |= death.is_not_null()
    left = hours_since_start(pl.when(died & death.is_not_null()).then(death).otherwise(discharged))
    findings = [
        *hospital_outcomes(stays.filter(known), died, left),
        finding(stays.filter(~known, death.is_not_null()), "death", time=hours_since_start(death), value=1),
        _diagnoses(stays.drop_nulls("discharged"), markers),
    ]
    if "left_icu" in stays.columns and stays["left_icu"].count():
        left_icu = pl.col("left_icu")
        died_there = left_icu.is_null() & pl.col("readmitted").is_null() & death.is_not_null()
        ended = stays.filter(left_icu.is_not_null() | died_there)
        findings.append(finding(ended, "icu_death", value=_died_by("left_icu") | died_there))
    return pl.concat(findings)


def _died_by(discharge: str) -> pl.Expr:
    """Whether the discharge's code says so, or the death may have come by its time. Either time may be a date."""
    by_code = pl.col(f"{discharge}_as").str.contains(DIED)
    return (by_code | (pl.col("earliest_death") <= latest_moment(pl.col(discharge)))).fill_null(False)


def _diagnoses(stays: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """The codes dated from the stay's hospital admission to its discharge."""
    stays = _with_nearest(stays, markers.filter(matches(HOSPITAL_ADMISSION)), "anchor", "admitted", "backward")
    first = pl.when(pl.col("admitted").is_null()).then("start").otherwise("admitted")
    codes = markers.filter(matches(DIAGNOSIS)).join(stays, on="subject_id")
    codes = codes.filter(_TIME.is_between(first, "discharged"))
    version, code = (pl.col("code").str.extract(DIAGNOSIS, group) for group in (1, 2))
    return diagnosis(codes, version, code)


def _paired_by_bed(markers: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ICU admissions and discharges, in order of time, with a `bed` that only those of one stay share.

    It is the stay's id where all have one. Otherwise it counts the stays that are open, as brackets nest.
    """
    moves = markers.filter(matches(ICU_ADMISSION, ICU_DISCHARGE)).with_columns(arrives=matches(ICU_ADMISSION))
    moves = moves.sort("subject_id", "time", "arrives", "icustay_id", "code")
    arrives = pl.col("arrives")
    ids = moves["icustay_id"]
    if not ids.has_nulls() and ids.n_unique() < len(ids):
        repeated = ["subject_id", "time", "arrives", "icustay_id"]
        bed = pl.col("icustay_id")
    else:
        repeated = ["subject_id", "time", "arrives"]
        open_stays = pl.when(arrives).then(1).otherwise(-1).cum_sum().over("subject_id")
        bed = pl.when(arrives).then(open_stays).otherwise(open_stays + 1)
    moves = moves.unique(repeated, keep="first", maintain_order=True).with_columns(bed=bed)
    admissions = moves.filter(arrives).unique(["subject_id", "time"], keep="first", maintain_order=True)
    return admissions, moves.filter(~arrives)


def _with_birth_and_death(stays: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """A death with only a date lies between its `earliest_death` and `death`, the end of that day."""
    births = markers.filter(matches(BIRTH)).group_by("subject_id").agg(birth=_TIME.min())
    deaths = markers.filter(matches(DEATH))
    # Some converters write a date as its last minute, and not as its midnight.
    earliest = pl.when(_TIME.dt.strftime("%H:%M") == "23:59").then(_TIME.dt.truncate("1d")).otherwise(_TIME)
    deaths = deaths.group_by("subject_id").agg(earliest_death=earliest.min(), death=latest_moment(_TIME).min())
    return stays.join(births, on="subject_id", how="left").join(deaths, on="subject_id", how="left")


def _with_hospital_discharge(stays: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """Add when the patient was `discharged`, which then also dates a death earlier on that day."""
    discharges = markers.filter(matches(HOSPITAL_DISCHARGE))
    if stays["hadm_id"].has_nulls() or discharges["hadm_id"].has_nulls():
        stays = _with_nearest(stays, discharges, "anchor", "discharged")
    else:
        discharges = discharges.sort("time", "code").unique(["subject_id", "hadm_id"], keep="last")
        discharges = discharges.select("subject_id", "hadm_id", discharged="time", discharged_as="code")
        stays = stays.join(discharges, on=["subject_id", "hadm_id"], how="left")
    same_day = pl.col("discharged").is_between("earliest_death", "death", closed="right")
    return stays.with_columns(death=pl.when(same_day).then("discharged").otherwise("death"))


def _with_nearest(
    stays: pl.DataFrame,
    markers: pl.DataFrame,
    time: str,
    name: str,
    direction: Literal["forward", "backward"] = "forward",
    by: tuple[str, ...] = ("subject_id",),
) -> pl.DataFrame:
    """Add the time, as `name`, and the code, as `name_as`, of the first marker after `time` or the last one by then."""
    return stays.sort(time).join_asof(
        markers.select(*by, **{name: "time", f"{name}_as": "code"}).sort(name, f"{name}_as"),
        left_on=time,
        right_on=name,
        by=by,
        strategy=direction,
        allow_exact_matches=direction == "backward",
        check_sortedness=False,
    )


def _stay_id(time: str) -> pl.Expr:
    return pl.format("{}@{}", "subject_id", pl.col(time).dt.strftime("%Y-%m-%dT%H:%M:%S%.f"))
