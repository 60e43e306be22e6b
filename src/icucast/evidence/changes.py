"""From the comparisons of a cohort and of its periods to a list of changes: of what kind, how large, and when."""

from collections.abc import Mapping, Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from icucast.evidence.shift import Shift, Summary
from icucast.evidence.small_cells import shown_share

KINDS = ("unit", "scored", "prediction", "case mix", "values", "measured", "frequency")  # the gravest first
UNIT_RATIO = 1.8  # a mean that moves by this factor, and by a standard deviation, may be in another unit


class Comparisons(NamedTuple):
    """A reference against parts of a cohort. A period is known by its place, from 0."""

    onwards: dict[int, Shift]  # the stays from a period on; the first is the whole, less any periods of the reference
    by_period: list[Shift]
    stays: list[int]  # by period


class _Key(NamedTuple):
    kind: str
    name: str = ""  # of a variable or an outcome
    level: str | None = None
    static: bool = False


class _Figure(NamedTuple):
    """A mean or a share, in one comparison."""

    before: float = np.nan
    now: float = np.nan
    difference: float = np.nan  # its sign holds even where a figure is too rare to show
    changed: bool = False
    unit: str | None = None


def changes(compared: Comparisons, refused: Mapping[str, str]) -> list[Summary]:
    """List what changed overall, from some period on, or in single periods.

    `refused` holds what scoring says of each variable that it will not read. That is the variable's only change.
    """
    onwards = {place: _figures(one) for place, one in compared.onwards.items()}
    periods = [_figures(one) for one in compared.by_period]
    found = []
    for key in dict.fromkeys(key for figures in (*onwards.values(), *periods) for key in figures):
        since = {place: figures.get(key, _Figure()) for place, figures in onwards.items()}
        series = [figures.get(key, _Figure()) for figures in periods]
        if timing := _timing(since, series, compared.stays):
            found.append(_change(key, *timing, series))
    of_refused = [_refusal(name, message, found) for name, message in refused.items()]
    others = [change for change in found if change.get("variable") not in refused]
    return of_refused + sorted(others, key=lambda change: KINDS.index(change["kind"]))


def _timing(
    since: Mapping[int, _Figure], series: list[_Figure], stays: Sequence[int]
) -> tuple[_Figure, list[int]] | None:
    """The figure and the periods that show a change best, if there is one. One that is there throughout has no periods.

    As in the search for a change point, the evidence of some periods is their difference times the root of their stays.
    """
    earliest = min(since)
    single = [place for place in range(earliest, len(series)) if series[place].changed]
    lasting = {
        place: abs(figure.difference) * sqrt(sum(stays[place:])) for place, figure in since.items() if figure.changed
    }
    if single:
        evidence = sum(abs(series[place].difference) * stays[place] for place in single)
        evidence /= sqrt(sum(stays[place] for place in single))
        lasts = single[0] in lasting and len(single) == len(series) - single[0]
        if not lasts and evidence > max(lasting.values(), default=0):
            return series[single[-1]], single
        lasting = {place: size for place, size in lasting.items() if not lasts or place <= single[0]}
    if not lasting:
        return None
    first = max(lasting, key=lasting.__getitem__)
    return since[first], list(range(first, len(series))) if first > earliest else []


def _change(key: _Key, figure: _Figure, periods: list[int], series: list[_Figure]) -> Summary:
    """Its figures are rounded, so that those of overlapping months cannot be made to give a patient's value away."""
    subject: Summary = {"outcome": key.name} if key.kind == "prediction" else {}
    if key.name and not subject:
        subject = {"variable": key.name, "level": key.level, "unit": figure.unit}
    return subject | {
        "kind": "unit" if _like_another_unit(key, figure) else key.kind,
        "figure": "mean" if key.kind in ("values", "case mix") and key.level is None else key.kind,
        "before": _rounded(figure.before),
        "now": _rounded(figure.now),
        "rose": bool(figure.difference > 0),
        "periods": periods,
        "by_period": [_rounded(one.now) for one in series],
    }


def _rounded(figure: float) -> float:
    return float(f"{figure:.3g}")


def _like_another_unit(key: _Key, figure: _Figure) -> bool:
    if key.kind not in ("values", "case mix") or key.level is not None or min(figure.before, figure.now) <= 0:
        return False
    ratio = max(figure.now / figure.before, figure.before / figure.now)
    return ratio >= UNIT_RATIO and abs(figure.difference) >= 1


def _refusal(variable: str, message: str, found: list[Summary]) -> Summary:
    """The change of a refused variable, with its means where these could be compared."""
    means = [change for change in found if change.get("variable") == variable and change["figure"] == "mean"]
    unknown: Summary = {
        "variable": variable,
        "level": None,
        "unit": None,
        "figure": None,
        "periods": [],
        "by_period": [],
    }
    return next(iter(means), unknown) | {"kind": "unit", "refusal": message}


def _figures(compared: Shift) -> dict[_Key, _Figure]:
    figures: dict[_Key, _Figure] = {}
    for row in compared.inputs:
        figures |= _of_input(row)
    for row in compared.predictions:
        means = _numbers(row["before"]["mean"], row["now"]["mean"])
        figures[_Key("prediction", row["outcome"])] = _Figure(*means, row["difference"], row["large"])
    if scored := compared.scored:
        shares = [shown_share(scored[side]["scored"], scored[side]["stays"]) for side in ("before", "now")]
        figures[_Key("scored")] = _Figure(shares[0], shares[1], scored["difference"], scored["large"])
    return figures


def _of_input(row: Summary) -> dict[_Key, _Figure]:
    before = row["before"]
    now = row["now"]
    variable = _Key("case mix" if row["static"] else "values", row["variable"], None, row["static"])
    means = _numbers(before["mean"], now["mean"])
    shares = _numbers(*(shown_share(one["measured"], one["stays"]) for one in (before, now)))
    rates = _numbers(*(one.get("frequency", {}).get("mean") for one in (before, now)))
    changed = row["changed"]
    return {
        variable._replace(level=row["level"]): _Figure(*means, row["difference"], "values" in changed, now["unit"]),
        variable._replace(kind="measured"): _Figure(*shares, row["measured"], "measured" in changed),
        variable._replace(kind="frequency"): _Figure(*rates, rates[1] - rates[0], "frequency" in changed),
    }


def _numbers(before: Any, now: Any) -> tuple[float, float]:
    """A figure that JSON held as null becomes NaN."""
    return float("nan" if before is None else before), float("nan" if now is None else now)
