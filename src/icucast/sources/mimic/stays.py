"""MIMIC's ICU stays, and the findings about them that only task rules may read."""

import polars as pl

from icucast.cohort.audit import KEPT, Audit
from icucast.errors import InputError
from icucast.sources.hospital import (
    age_at,
    diagnosis,
    end_of_day,
    finding,
    hospital_outcomes,
    hours_since_start,
    latest_moment,
)
from icucast.sources.mimic.tables import MimicTable


def read_stays(tables: dict[str, MimicTable], min_age: float, span: str, audit: Audit) -> pl.DataFrame:
    """The stays that are old enough, numbered in `stay`, with their patient's and admission's columns.

    `icu_stays` lists the ids of the ICU stays that each is made of.
    """
    icustays = tables["icustays"]
    stays = icustays.read(["stay_id", "subject_id", "hadm_id", "intime", "outtime"], ("first_careunit",))
    stays = stays.rename({"intime": "start"})
    if stays["stay_id"].has_nulls() or stays["stay_id"].is_duplicated().any():
        raise InputError(f"{icustays.path} has empty or repeated stay ids. Use the file as distributed.")
    if "dob" in tables["patients"].header:
        patients = tables["patients"].read(["subject_id", "gender", "dob"])
        age = age_at(pl.col("dob"))
    else:
        patients = tables["patients"].read(["subject_id", "gender", "anchor_age", "anchor_year"])
        age = pl.col("anchor_age") + pl.col("start").dt.year() - pl.col("anchor_year")
    stays = stays.join(patients.unique("subject_id"), on="subject_id", how="left")
    stays = stays.join(_read_admissions(tables["admissions"]), on="hadm_id", how="left")
    stays = stays.with_columns(icu_stays=pl.concat_list("stay_id"))
    listed = len(stays)
    audit.flow.append(("ICU stays read", listed))
    if span == "hospital":
        stays = _by_admission(stays)
        audit.flow.append(("hospital admissions, each from its first ICU stay", len(stays)))
        audit.count(icustays.path.name, "joined to the admission's first ICU stay", listed - len(stays))
    # A bed is often signed out hours after a death, and those hours would leak the death.
    death = pl.when("died").then("left_hospital")
    stays = stays.with_columns(age=age, end=hours_since_start(pl.min_horizontal("outtime", death)).clip(0))

    adults = stays.filter(pl.col("start").is_not_null(), pl.col("age") >= min_age)
    if adults.is_empty():
        raise InputError(
            f"{icustays.path}: no stay has a patient aged {min_age:g} or more. "
            "Lower --min-age, or check the patients table."
        )
    audit.flow.append((f"aged {min_age:g} or more", len(adults)))
    audit.count(icustays.path.name, f"under {min_age:g}, or of unknown age", len(stays) - len(adults))
    audit.count(icustays.path.name, KEPT, len(adults))
    return adults.sort("stay_id").with_row_index("stay")


def _by_admission(stays: pl.DataFrame) -> pl.DataFrame:
    """Each admission's first ICU stay, lengthened over its later ones and the wards until the patient leaves."""
    alone = pl.when(pl.col("hadm_id").is_null()).then("stay_id")  # a stay that names no admission
    admissions = stays.sort("start", "stay_id", nulls_last=True).group_by("hadm_id", alone=alone)
    return admissions.agg(
        pl.exclude("outtime", "icu_stays").first(),
        outtime=pl.max_horizontal("outtime", "left_hospital").max(),
        icu_stays="stay_id",
    ).drop("alone")


def _read_admissions(table: MimicTable) -> pl.DataFrame:
    """For each hospital admission, whether the patient `died`, and when they `left_hospital`, dead or alive."""
    rows = table.read(["hadm_id", "dischtime", "deathtime"], ("hospital_expire_flag", "discharge_location"))
    death = pl.col("deathtime")
    discharge = pl.col("dischtime")
    died = pl.any_horizontal(
        death.is_not_null(),
        pl.col("hospital_expire_flag") == 1,
        pl.col("discharge_location").is_in(["DIED", "DEAD/EXPIRED"]),
    )
    # A death with only a date came by the discharge on that day, or else by the day's end.
    died_at = pl.min_horizontal(latest_moment(death), pl.when(discharge > death).then(discharge))
    left = pl.when(death.is_not_null()).then(died_at).when(died).then(latest_moment(discharge)).otherwise(discharge)
    return rows.select("hadm_id", died=died.fill_null(False), left_hospital=left).unique("hadm_id")


def discharge_findings(stays: pl.DataFrame) -> pl.DataFrame:
    left = hours_since_start(pl.col("left_hospital"))
    return pl.concat(hospital_outcomes(stays.drop_nulls("left_hospital"), pl.col("died"), left))


def diagnosis_findings(table: MimicTable, stays: pl.DataFrame) -> pl.DataFrame:
    rows = table.read(["hadm_id", "icd_code"], ("icd_version",)).drop_nulls("icd_code")
    version = pl.col("icd_version").fill_null(9).cast(pl.Int8)
    return diagnosis(rows.join(stays.select("hadm_id", "stay"), on="hadm_id"), version, pl.col("icd_code"))


def culture_findings(table: MimicTable, stays: pl.DataFrame) -> pl.DataFrame:
    """Cultures taken in the stay: 1 where an organism grew. Screening swabs, which show carriage, are named apart."""
    rows = table.read(["subject_id", "chartdate", "charttime", "spec_type_desc", "org_name"])
    rows = rows.with_columns(at=pl.coalesce("charttime", end_of_day(pl.col("chartdate")))).drop_nulls("at")
    time = hours_since_start(pl.col("at"))
    rows = rows.join(stays.select("subject_id", "stay", "start", "end"), on="subject_id")
    rows = rows.filter(time.is_between(0, pl.col("end").fill_null(float("inf"))))
    specimen = pl.col("spec_type_desc")
    organism = pl.col("org_name").str.to_uppercase()
    grew = organism.is_not_null() & ~organism.is_in(["CANCELLED", "NEGATIVE"])
    name = pl.when(specimen.str.contains("(?i)screen")).then(pl.lit("screen")).otherwise(pl.lit("culture"))
    return finding(rows, name, time=time, value=grew, text=specimen)
