"""What MIMIC's items mean, whether they come from its own tables or from a copy in MEDS.

Most rows are events as they stand. The rest depend on other rows, so the readers hold them for `interpret`.
"""

import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.cohort.audit import KEPT, Audit
from icucast.sources.hospital import as_events
from icucast.sources.infusions import in_catalogue_units, running_rates
from icucast.sources.records import EVENTS

DOSE = pl.Enum(["rate", "amount"])
# The rows that `interpret` reads. Their `time` is when they became visible.
ITEM_ROWS = pl.Schema(
    {
        **EVENTS,
        "measured": pl.Float64(),  # the hour that the row is about; for a rate, when it began
        "itemid": pl.Int64(),
        "specimen": pl.Int64(),  # null where the source does not number its samples
        "dose": DOSE,  # null unless it is a drug or fluid
        "ends": pl.Float64(),  # of a rate; null where it is charted hour by hour
        "weight": pl.Float64(),  # the one that the dose was ordered for
    }
)

_SPECIMEN = "kind of blood"
_SPECIMEN_ITEMS = (50800, 52033)
# By the first letters of the kind of blood, the variable that a blood gas then also is.
_BY_SPECIMEN = {
    "ART": {
        "ph_any": "ph",
        "po2_any": "pao2",
        "pco2_any": "paco2",
        "so2_any": "sao2",
        "base_excess": "base_excess_arterial",
        "total_co2": "total_co2_arterial",
    },
    "MIX": {"so2_any": "svo2"},
}
_GCS_PARTS = ("gcs_eye", "gcs_motor", "gcs_verbal")
_IRRIGANT_IN = 227488
_IRRIGANT_OUT = (226566, 227489)
_IRRIGATION_HOURS = 12  # irrigant that has not come back by then was charted wrongly
_CHARTED_RATE_HOURS = 4  # an infusion that is charted hourly has stopped if it goes uncharted for so long

_VARIABLE = pl.col("variable")
_ITEM = pl.col("itemid")
_DOSE = pl.col("dose")
_HELD_VARIABLES = [_SPECIMEN, *_BY_SPECIMEN["ART"], "gcs", *_GCS_PARTS, "urine", "weight"]
HELD = (_VARIABLE.is_in(_HELD_VARIABLES) & _ITEM.is_not_null()) | _DOSE.is_not_null()


def item_table(catalogue: Catalogue | None) -> pl.DataFrame:
    """What the catalogue says of each item, and the items that give a sample's kind. It is empty without one."""
    rows = {}
    if catalogue:
        rows = dict.fromkeys(_SPECIMEN_ITEMS, (_SPECIMEN, None, False, False, False, False))
        for item, entry in catalogue.items.items():
            flags = (entry.summary == "sum", entry.occurrence, entry.laboratory, entry.needs_unit)
            rows[item] = (entry.name, entry.items[item], *flags)  # type: ignore[assignment]
    schema = {
        "itemid": pl.Int64,
        **dict.fromkeys(("variable", "unit"), pl.Categorical),
        **dict.fromkeys(("summed", "occurrence", "laboratory", "needs_unit"), pl.Boolean),
    }
    return pl.DataFrame([(item, *row) for item, row in rows.items()], schema, orient="row")


def on_standby(mode: pl.Expr) -> pl.Expr:
    """Whether a row says that the ventilator is beside the bed but not in use."""
    return (_VARIABLE == "ventilated") & mode.is_in(["Standby", "standby", "STANDBY", "Ambient"])


def written_result(text: pl.Expr) -> pl.Expr:
    """The result that a text opens with, as `<0.01` in "<0.01.  CTROPNT > 0.10 NG/ML"; null where there is none."""
    result = text.str.extract(r"^\s*((?:[<>]|(?i:greater than|less than))=? ?\d*\.?\d+|NEG|TR)(?:\*|\.?\s|\.?$)")
    return result.str.replace_many(["greater than", "less than"], [">", "<"], ascii_case_insensitive=True)


def interpret(rows: pl.DataFrame, until: pl.Series, catalogue: Catalogue, audit: Audit) -> pl.DataFrame:
    """The events of the `HELD` rows. `until` is the last hour of each stay."""
    doses = rows.filter(_DOSE.is_not_null())
    measurements = rows.filter(_DOSE.is_null())
    doses = in_catalogue_units(_with_weights(doses, measurements.filter(_VARIABLE == "weight")), catalogue)
    audit.count("doses", "in a unit that cannot be converted, or with no weight", doses["value"].null_count())
    audit.count("doses", KEPT, doses["value"].count())
    parts = [
        measurements.filter(~_VARIABLE.is_in([_SPECIMEN, "urine"])),
        _gases_by_specimen(measurements),
        _gcs_totals(measurements),
        _urine_less_irrigant(measurements.filter(_VARIABLE == "urine"), audit),
        doses.filter(_DOSE == "amount").drop_nulls("value"),
        running_rates(_spans(doses.filter(_DOSE == "rate"), until)),
    ]
    return pl.concat(part.select(EVENTS.names()).cast(EVENTS) for part in parts)


def _gases_by_specimen(rows: pl.DataFrame) -> pl.DataFrame:
    """A copy of each blood gas whose kind of blood is known, under the variable for that kind."""
    sample = ["stay", "measured", "specimen"]
    kind = pl.col("text").cast(pl.String).str.head(3).str.to_uppercase()
    kinds = rows.filter(_VARIABLE == _SPECIMEN).select(*sample, kind=kind).unique()
    # Unnumbered samples of two kinds that were drawn at one time cannot be told apart.
    kinds = kinds.filter(pl.len().over(sample) == 1)
    names = pl.DataFrame(
        [(kind, name, specific) for kind, pairs in _BY_SPECIMEN.items() for name, specific in pairs.items()],
        {"kind": pl.String, "variable": pl.Categorical, "specific": pl.Categorical},
        orient="row",
    )
    gases = rows.join(kinds, on=sample, nulls_equal=True).join(names, on=["kind", "variable"])
    return gases.with_columns(variable="specific")


def _gcs_totals(rows: pl.DataFrame) -> pl.DataFrame:
    """The sum of the coma scale's three parts, where they were charted together and their total was not."""
    scale = rows.filter(_VARIABLE.is_in(["gcs", *_GCS_PARTS])).drop_nulls("value")
    each_once = (pl.len() == len(_GCS_PARTS)) & (_VARIABLE.n_unique() == len(_GCS_PARTS))
    totals = scale.group_by("stay", "measured").agg(
        pl.col("time").max(), pl.col("value").sum(), complete=each_once & (_VARIABLE != "gcs").all()
    )
    return as_events(
        totals.filter("complete"), time=pl.col("time"), variable="gcs", value=pl.col("value"), unit="points"
    )


def _urine_less_irrigant(urine: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """Subtract what was run into the bladder from what came out with it or after it, so no volume is negative."""
    measured = pl.col("measured")
    value = pl.col("value")
    is_irrigation = _ITEM.is_in([_IRRIGANT_IN, *_IRRIGANT_OUT])
    last_irrigation = pl.when(is_irrigation).then(measured).forward_fill()
    continues = (measured - last_irrigation.shift(1) <= _IRRIGATION_HOURS).fill_null(False)
    urine = urine.sort("stay", "measured", _ITEM != _IRRIGANT_IN, "itemid", "value")
    urine = urine.with_columns(continues=continues.over("stay")).with_columns(episode=(~pl.col("continues")).cum_sum())

    net = pl.when(_ITEM == _IRRIGANT_IN).then(-value.abs()).otherwise(value).cast(pl.Float64).fill_null(0)
    so_far = net.cum_sum().cum_max().clip(0)
    irrigated = urine.filter(pl.col("continues") | is_irrigation).with_columns(
        value=so_far.diff().fill_null(so_far).over("episode").cast(pl.Float32),
        time=pl.col("time").cum_max().over("episode"),
    )
    audit.change("volumes of irrigant subtracted from the urine", len(irrigated.filter(_ITEM == _IRRIGANT_IN)))
    return pl.concat([urine.filter(~pl.col("continues"), ~is_irrigation), irrigated.filter(_ITEM != _IRRIGANT_IN)])


def _with_weights(doses: pl.DataFrame, weights: pl.DataFrame) -> pl.DataFrame:
    """Give a dose that has no weight of its own the last one charted."""
    charted = weights.filter(pl.col("value") > 0).select("stay", "time", charted="value").sort("time", "charted")
    doses = doses.sort("time").join_asof(charted, on="time", by="stay", check_sortedness=False)
    return doses.with_columns(weight=pl.coalesce(pl.when(pl.col("weight") > 0).then("weight"), "charted"))


def _spans(rates: pl.DataFrame, until: pl.Series) -> pl.DataFrame:
    """The rates as `running_rates` reads them. One that is charted hour by hour lasts until the next."""
    series = ["stay", "variable"]
    begins = pl.col("measured")
    charted = rates.filter(pl.col("ends").is_null()).sort(*series, "measured", "value", "time")
    charted = charted.unique([*series, "measured"], keep="last", maintain_order=True)
    charted = charted.with_columns(ends=pl.min_horizontal(begins.shift(-1).over(series), begins + _CHARTED_RATE_HOURS))
    return pl.concat([rates.drop_nulls("ends"), charted]).select(
        *series,
        "unit",
        rate="value",
        begins=begins,
        ends=pl.when(pl.col("ends").is_finite()).then(pl.max_horizontal("ends", begins)),
        stored="time",
        until=pl.lit(until).gather(pl.col("stay")),
    )
