"""The Glasgow coma scale of intubated patients, which some databases record as a verbal score of 0."""

import polars as pl

from icucast.cohort.audit import Audit

_MOMENT = ("stay", "time")
_PARTS = ("gcs_eye", "gcs_motor", "gcs_verbal")


def score_intubated(events: list[pl.DataFrame], audit: Audit) -> None:
    """Score a verbal 0 as 1, as MIMIC does, and make the total of that moment the sum of its parts.

    The total beside such a 0 is often 15 by convention, however deep the coma. `events` is changed in place.
    """
    variable = pl.col("variable")
    value = pl.col("value")
    untested = ((variable == "gcs_verbal") & (value == 0)).fill_null(False)
    moments = pl.concat(part.filter(untested).select(_MOMENT) for part in events)
    if moments.is_empty():
        return
    audit.change("verbal scores of 0, read as 1, with the GCS as the sum of its parts", len(moments))
    is_scale = variable.is_in(("gcs", *_PARTS))
    scale = pl.concat(part.filter(is_scale) for part in events)
    for place, part in enumerate(events):
        events[place] = part.filter(~is_scale)

    total = pl.lit(0)
    for name in _PARTS:
        total += pl.when(variable == name).then(value.clip(1)).min().over(_MOMENT)
    mended = scale.join(moments, on=_MOMENT, how="semi").with_columns(
        value=pl.when(variable == "gcs").then(total).when(untested).then(1).otherwise(value),
        text=pl.when((variable != "gcs") & ~untested).then("text"),
    )
    events += [scale.join(moments, on=_MOMENT, how="anti"), mended]
