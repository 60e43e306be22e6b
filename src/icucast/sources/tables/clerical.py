"""Variables that say nothing of the patient at the time: row ids, serial numbers, discharge codes and notes.

Exports are often sorted by date or by outcome, so a serial number can give away the label.
"""

import re

import numpy as np
import polars as pl

from icucast.catalogue.cells import key
from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.audit import Audit
from icucast.errors import listing
from icucast.sources.options import ReadOptions
from icucast.sources.tables.headers import header_key, is_id, is_patient_id
from icucast.sources.tables.patients import LINKS

# These match names without case or punctuation.
_SERIAL = re.compile(
    r"index|idx|level\d|unnamed:?\d+|csn|[gu]uid|rn|row|(row|line|record|serial|seq|sequence)(id|no|nr|num|number)"
)
_DISCHARGE = re.compile(
    r"(total)?(hospital|hosp|icu|unit)?(disch(arged?)?(to|location|loc|destination|dest|disposition|dispo|status|code|"
    r"category|diagnosis|dx|time|date|datetime|dttm|offset|year|weight|time24|alive|home)|los|lengthofstay|staylength|"
    r"expireflag|outtime)(hospital|hosp|icu)?(in)?(days?|hours?|hrs?|d|h)?"
    r"|disposition|dod|dateofdeath|death(time|date|datetime|dttm)|(ms|apr)?drg(code)?"
    r"|icd(9|10)?(cm|pcs)?codes?|(primary|principal)icd(9|10)?(code)?"
)
_NOTES = re.compile(
    r".*(remarks?|comments?|notes?|narrative|freetext|annotations?|bemerkung(en)?|kommentar|commentaires?)\d*"
    r"|(patient|pt|first|last|family|given|full|sur|fore)?name|(home|street|email)?address|e?mail|(tele)?phone"
)


def not_inputs(events: pl.DataFrame, names: list[str], options: ReadOptions, audit: Audit) -> tuple[str, ...]:
    """The `names` that are ids, discharge codes or notes, unless the catalogue or an option names them."""
    catalogue = load_catalogue(options.catalogue)
    asked = {key(name) for name in (*options.static, *options.variables, *options.category, *options.rename)}
    names = sorted(name for name in names if key(name) not in asked and not catalogue.find(name))
    discharge = [name for name in names if _DISCHARGE.fullmatch(re.sub(r"[()/]", "", header_key(name)))]
    ids = [name for name in names if is_id(name) or _SERIAL.fullmatch(header_key(name))]
    notes = [name for name in names if _NOTES.fullmatch(header_key(name))]
    ids += _serials(events, sorted(set(names).difference(ids, discharge, notes)))
    kinds = {"ids or serial numbers": ids, "known only at discharge": discharge, "free text or personal": notes}
    remedy = "To keep one, name it with --static, --category or --rename."
    for what, found in kinds.items():
        if found:
            audit.notes.append(f"Not inputs, as they are {what}: {listing(found, 50)}. {remedy}")
    return (*ids, *discharge, *notes)


def links_among_events(events: pl.DataFrame, names: list[str], stay_ids: pl.Series) -> pl.DataFrame:
    """The patients' ids that a long table holds as variables, as `LINKS`."""
    kinds = {name: header_key(name) for name in names if is_patient_id(name)}
    if not kinds:
        return pl.DataFrame(schema=LINKS)
    rows = events.filter(pl.col("variable").is_in(list(kinds)))
    written = pl.coalesce(pl.col("text").cast(pl.String), pl.col("value").cast(pl.String).str.strip_suffix(".0"))
    kind = pl.col("variable").cast(pl.String).replace_strict(kinds)
    return rows.select(stay_id=stay_ids.gather(rows["stay"]), kind=kind, id=written)


def _serials(events: pl.DataFrame, names: list[str]) -> list[str]:
    """The named variables that behave as serial numbers."""
    if not names:
        return []
    value = pl.col("value")
    numbers = events.lazy().select("stay", "variable", "value", "text").filter(value.is_not_null())
    summary = numbers.group_by("variable").agg(
        whole=(value == value.floor()).all(), top=value.max(), span=value.max() - value.min()
    )
    # Measurements nearly always fail here: they have fractions, or fewer values than there are stays.
    summary = summary.filter("whole", pl.col("variable").is_in(names))
    whole = summary.collect(engine="streaming")
    if whole.is_empty():
        return []
    numbers = numbers.filter(pl.col("variable").is_in(whole["variable"].to_list()))
    stays = numbers.select("variable", "stay").unique().group_by("variable").len().collect(engine="streaming")
    # 32 bits may not tell long numbers apart.
    enough = (pl.col("span") + 1 >= 0.99 * pl.col("len")) | (pl.col("top") >= 2**24)
    spread = whole.join(stays, on="variable").filter(enough)
    # The text holds the digits of a number that is too long for 32 bits.
    exact = pl.coalesce(pl.col("text").cast(pl.String).cast(pl.Float64, strict=False), value.cast(pl.Float64))
    numbers = numbers.filter(pl.col("variable").is_in(spread["variable"].to_list()))
    pairs = numbers.select("variable", "stay", value=exact).unique().collect(engine="streaming")
    return sorted(
        str(name)
        for (name,), own in pairs.sort("value", "stay").group_by("variable")
        if _is_serial(str(name), own["stay"].to_numpy(), own["value"].to_numpy())
    )


def _is_serial(name: str, stay: np.ndarray, value: np.ndarray) -> bool:
    """Whether whole numbers, sorted and given once for each stay that has them, are counted off, not measured."""
    gaps = np.diff(value)
    shared = int((gaps == 0).sum())
    # Among 200 measurements or more, some are equal.
    if 100 * shared <= len(value) - 200:
        return True
    if shared or len(value) < 3:
        return False
    if header_key(name).endswith("id") and not re.search("(acid|fluid|lipid|oid|covid)$", header_key(name)):
        return True
    evenly_spaced = len(value) >= 20 and 2 * np.unique(gaps, return_counts=True)[1].max() > len(gaps)
    stays = len(np.unique(stay))
    stay_after_stay = stays >= 10 and 2 * stays <= len(value) and (np.diff(stay) != 0).sum() < stays
    return bool(evenly_spaced or stay_after_stay)
