"""What each MEDS code is: an input and of which variable, or something that only task rules may read."""

import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.sources.mimic.items import DOSE, item_table

BIRTH = "^MEDS_BIRTH"
DEATH = "^MEDS_DEATH"
ICU_ADMISSION = "(?i)^ICU_?ADMISSION"
ICU_DISCHARGE = "(?i)^ICU_?DISCHARGE"
HOSPITAL_ADMISSION = "(?i)^HOSPITAL_?ADMISSION"
HOSPITAL_DISCHARGE = "(?i)^(HOSPITAL_?DISCHARGE|DISCHARGE(/|$))"
DIED = "(?i)(^|[^a-z])(death|dead|died|deceased|expired)(/|$)"
DIAGNOSIS = r"(?i)^(?:DIAGNOSIS/+)?ICD/*(9|10)(?:CM)?/+([^/]+)"
SEX = "(?i)^(?:GENDER|SEX)/+(.+)"

# Diagnoses and billing codes are assigned after discharge, whatever time they carry.
_BILLING = r"(?i)^([a-z]*[_ -]?DRG|HCPCS|CPT\d?|(PROCEDURE/+)?ICD[\w-]*|CONDITION\w*|PROBLEM\w*)([/:]|$)"
_DIAGNOSES = r"(?i)(^|[^a-z])(DIAGNOS[IE]S|DIAG|DX)([^a-z]|$)"
# These vocabularies name findings as well as measurements. Only a code with numbers is known to be a measurement.
_CLINICAL_TERMS = r"(?i)^(SNOMED[\w -]*|SCT|READ(V?\d)?|CTV3|ICPC\w*|MEDDRA|PHECODE\w*|CCSR?|OPCS\d?|OPS)[/:]"
_BARE_ICD = r"^([A-Z]\d\d(\.?\d\w{0,3})?|\d{3}\.\d\d?)$"  # such as A41.9, I5021 or 038.9
# Any other code written VOCABULARY/CODE that has no value may be a diagnosis too, unless its vocabulary has none.
_ANY_VOCABULARY = r"^[\w .-]+/[^/]+$"
_NO_DIAGNOSES = r"(?i)^(RxNorm|NDC|ATC|CVX|LOINC|GENDER|SEX|RACE|ETHNICITY|VISIT|CARE_SITE|MED|DRUG|LAB|\w*ADMISSION)"
_MIMIC_ITEM = r"^(LAB|SUBJECT_FLUID_OUTPUT|PROCEDURE//START|INFUSION_START|INFUSION_END)//(\d+)"


def matches(*patterns: str) -> pl.Expr:
    """Whether the `code` has any of the patterns."""
    return pl.col("code").str.contains("|".join(f"(?:{pattern})" for pattern in patterns))


def describe_codes(rows: pl.LazyFrame, catalogue: Catalogue, from_mimic: bool) -> pl.DataFrame:
    """A row for each code. In a copy of MIMIC, codes that hold one of the catalogue's items become its variables."""
    code = pl.col("code")
    time = pl.col("time")
    codes = (
        rows.group_by("code")
        .agg(
            has_number=pl.col("numeric_value").is_not_null().any(),
            has_text=pl.col("text_value").is_not_null().any(),
            date_only=(time == time.dt.truncate("1d")).all(),
        )
        .collect(engine="streaming")
    )
    items = item_table(catalogue if from_mimic else None)
    codes = codes.with_columns(itemid=code.str.extract(_MIMIC_ITEM, 2).cast(pl.Int64, strict=False))
    codes = codes.join(items, on="itemid", how="left")
    known = pl.col("variable").is_not_null()
    catalogued = [] if from_mimic else [name for name in codes["code"].drop_nulls() if catalogue.find(name)]
    no_value = ~pl.col("has_number") & ~pl.col("has_text")
    diagnosis = (matches(_CLINICAL_TERMS, _BARE_ICD) & ~pl.col("has_number")) | (
        matches(_ANY_VOCABULARY) & ~matches(_NO_DIAGNOSES) & no_value
    )

    # An infusion has two rows. Its start gives the rate, and its end the amount.
    starts = known & matches("^INFUSION_START")
    ends = known & matches("^INFUSION_END")
    is_rate = ~pl.col("summed") & ~pl.col("occurrence")
    dose = pl.when(starts & is_rate).then(pl.lit("rate")).when(ends & pl.col("summed")).then(pl.lit("amount"))
    sex = code.str.extract(SEX)
    name = pl.coalesce(pl.col("variable").cast(pl.String), pl.when(sex.is_not_null()).then(pl.lit("sex")), code)
    return codes.select(
        "code",
        itemid=pl.when(known).then("itemid"),
        item_unit="unit",
        variable=name.cast(pl.Categorical),
        level=sex,
        input=~matches(BIRTH, DEATH, DIED, "(?i)discharge", _BILLING, _DIAGNOSES) & ~diagnosis,
        dose=dose.cast(DOSE),
        stops_rate=ends & is_rate,
        redundant=(starts & pl.col("summed")) | (ends & ~pl.col("summed")),
        own_unit=dose.is_not_null() | code.is_in(catalogued),
        # A code that never has a value is an event: a drug given, a transfer.
        occurrence=pl.when(known).then("occurrence").otherwise(no_value & sex.is_null()),
        # MEDS has no dates, so a code seen only at midnight had no time of day in its source.
        date_only=pl.col("date_only") & ~known,
    )
