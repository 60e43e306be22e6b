"""Drugs and fluids: doses in the catalogue's units, and the rate that is running at each hour."""

import polars as pl

from icucast.catalogue.concepts import Catalogue
from icucast.sources.hospital import as_events

_SERIES = ("stay", "variable", "unit")


def in_catalogue_units(doses: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """Convert each `value` to its variable's unit, by the row's `weight` where only one of the two is per kilogram.

    A value becomes null where that cannot be done, as for a drug given in mL/h.
    """
    forms = doses.select("variable", "unit").unique()
    conversions = [_conversion(variable, unit, catalogue) for variable, unit in forms.iter_rows()]
    schema = {"target": pl.Categorical, "factor": pl.Float64, "weight_power": pl.Int8}
    forms = forms.hstack(pl.DataFrame(conversions, schema, orient="row"))
    power = pl.col("weight_power")
    by_weight = pl.when(power == 0).then(1.0).otherwise(pl.col("weight").pow(power))
    converted = doses.join(forms, on=["variable", "unit"], nulls_equal=True)
    value = pl.when(pl.col("value") == 0).then(0.0).otherwise(pl.col("value") * pl.col("factor") * by_weight)
    return converted.with_columns(value=value, unit="target").drop(schema)


def running_rates(spans: pl.DataFrame) -> pl.DataFrame:
    """Events that give each drug's total rate when it changes and at every whole hour, and 0 once it has stopped.

    A span has `stay`, `variable`, `unit` and a `rate`, which is null if unknown. Its times are in hours: `begins`,
    `ends` (null if it never does), `stored`, and the stay's last hour `until`. Its start and its end are each
    visible from when they happened or were stored, whichever is later.
    """
    rate = pl.col("rate").cast(pl.Float64).fill_null(0)
    unknown = pl.col("rate").is_null().cast(pl.Int32)
    shared = (*_SERIES, "stored", "until")
    starts = spans.select(*shared, at="begins", change=rate, unknown=unknown)
    stops = spans.drop_nulls("ends").select(*shared, at="ends", change=-rate, unknown=-unknown)
    changes = (
        pl.concat([starts, stops])
        .group_by(*_SERIES, "at")
        .agg(pl.col("change", "unknown").sum(), pl.col("stored", "until").max())
        .sort(*_SERIES, "at")
        .with_columns(pl.col("change", "unknown").cum_sum().over(_SERIES), time=pl.max_horizontal("at", "stored", 0))
    )

    # A rate is shown until any later change is visible, so one that was stored late may never be shown.
    time = pl.col("time")
    replaced = time.shift(-1).cum_min(reverse=True).over(_SERIES)
    until = pl.col("until").fill_null(time.max().over(_SERIES) + 1)
    shown = changes.with_columns(replaced=replaced.fill_null(float("inf")), until=until)
    shown = shown.filter(time < pl.col("replaced"), time <= pl.col("until"), pl.col("unknown") == 0)
    stop = pl.min_horizontal(pl.col("replaced").ceil(), pl.col("until").floor() + 1)
    hours = pl.int_ranges(time.floor().cast(pl.Int64) + 1, stop.cast(pl.Int64)).cast(pl.List(pl.Float64))
    shown = shown.with_columns(time=pl.concat_list(time, hours)).explode("time")
    total = pl.col("change").round(6)  # so that a stop is exactly 0
    return as_events(shown, time=time, variable=pl.col("variable"), value=total, unit=pl.col("unit"))


def _conversion(variable: str, unit: str | None, catalogue: Catalogue) -> tuple[str | None, float | None, int]:
    """The variable's unit, the factor that leads there, and the power of the weight that multiplies it."""
    entry = catalogue.find(variable)
    if entry is None or entry.unit is None:
        return unit, 1.0, 0
    if unit is not None:
        for power, reading in ((0, unit), (-1, unit.replace("/", "/kg/", 1)), (1, unit.replace("/kg/", "/"))):
            if found := catalogue.conversion(variable, reading, entry.unit):
                return entry.unit, found[0], power
    return entry.unit, None, 0
