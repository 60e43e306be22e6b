"""What each MEDS code is: an input and of which variable, or something that only task rules may read."""

import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.sources.hospital import item_table

BIRTH = "^MEDS_BIRTH"
DEATH = "^MEDS_DEATH"
ICU_ADMISSION = "(?i)^ICU_?ADMISSION"
ICU_DISCHARGE = "(?i)^ICU_?DISCHARGE"
HOSPITAL_DISCHARGE = "(?i)^HOSPITAL_?DISCHARGE"
DIED = "(?i)(^|[^a-z])(death|died|deceased|expired)(/|$)"
DIAGNOSIS = r"(?i)^(?:DIAGNOSIS/+)?ICD/*(9|10)(?:CM)?/+([^/]+)"
SEX = "(?i)^(?:GENDER|SEX)/+(.+)"
# Billing codes are assigned after discharge, whatever time they carry.
_BILLING = r"(?i)^(DRG|DIAGNOSIS|HCPCS|CPT\d?|(PROCEDURE/+)?ICD[\w-]*)(/|$)"
_NEVER_INPUTS = "|".join(f"(?:{pattern})" for pattern in (DEATH, DIED, "(?i)discharge", _BILLING))
_MIMIC_ITEM = r"^(?:LAB|SUBJECT_FLUID_OUTPUT|PROCEDURE//START)//(\d+)"


def describe_codes(rows: pl.LazyFrame, catalogue: Catalogue | None) -> pl.DataFrame:
    """A row for each code. With a catalogue, codes that hold one of its MIMIC items become its variables."""
    code = pl.col("code")
    time = pl.col("time")
    codes = (
        rows.group_by("code")
        .agg(
            has_value=(pl.col("numeric_value").is_not_null() | pl.col("text_value").is_not_null()).any(),
            date_only=(time == time.dt.truncate("1d")).all(),
        )
        .collect(engine="streaming")
    )
    itemid = code.str.extract(_MIMIC_ITEM).cast(pl.Int64, strict=False) if catalogue else pl.lit(None, pl.Int64)
    codes = codes.with_columns(itemid=itemid).join(item_table(catalogue), on="itemid", how="left")
    known = pl.col("variable").is_not_null()
    sex = code.str.extract(SEX)
    return codes.select(
        "code",
        "unit",
        variable=pl.coalesce(
            pl.col("variable").cast(pl.String), pl.when(sex.is_not_null()).then(pl.lit("sex")), code
        ).cast(pl.Categorical),
        level=sex,
        input=~code.str.contains(_NEVER_INPUTS) & ~code.str.contains(BIRTH),
        # A code that never has a value is an event: a drug given, a transfer.
        occurrence=pl.when(known).then("occurrence").otherwise(~pl.col("has_value") & sex.is_null()),
        # MEDS has no dates, so a code seen only at midnight had no time of day in its source.
        date_only=pl.col("date_only") & ~known,
    )
