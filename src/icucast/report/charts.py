"""Charts as inline SVG and HTML. They stretch to their box while their text keeps its size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from icucast.report.axes import Axis
from icucast.report.page import render
from icucast.report.wording import Format, number

COLOURS = 8
GREY = -1
INK = 7  # the darkest colour, for what was observed
METHOD_COLOURS = {"logistic": 1, "boosting": 2, "builtin": 3, "last_value": 4}  # on every page
MAX_HEADINGS = 12  # of a heat map's columns; with more, some are skipped and the cells hold no text
ANY = Axis()


class Line(NamedTuple):
    """NaN breaks a line. `low` and `high` give a band, or whiskers on dots."""

    x: ArrayLike
    y: ArrayLike
    name: str = ""  # in the legend
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    style: Literal["line", "thin", "dashed", "dots", "marked", "area"] = "line"  # marked: a line with dots
    colour: int | None = None  # 0 is the accent, GREY is grey; by default, its place among the lines


class Row(NamedTuple):
    """A row of `dots` or `bars`. One with no value shows only its texts."""

    name: str
    value: float
    low: float = np.nan
    high: float = np.nan
    texts: Sequence[str] = ()  # cells to the right of the chart
    colour: int = 0
    strong: bool = False


def lines(
    series: Sequence[Line], x: Axis = ANY, y: Axis = ANY, *, height: int = 220, rules: Sequence[float] = ()
) -> Markup:
    """The first line is drawn on top. `rules` are upright lines at those x."""
    x = x.around(*(line.x for line in series), most=6)
    heights = (part for line in series for part in (line.y, line.low, line.high))
    y = y.around(*heights, most=5 if height > 140 else 3)
    drawn = [_drawn(line, place, x, y) for place, line in enumerate(series)]
    return render("charts/lines.html", drawn=drawn, x=x, y=y, height=height, rules=x.place(rules))


def dots(
    rows: Sequence[Row], axis: Axis = ANY, *, headings: Sequence[str] = (), reference: float | None = None
) -> Markup:
    """A table with a dot and its interval in each row. `headings` stand over the names and then the texts."""
    return _rows("dots", rows, axis, headings, reference)


def bars(rows: Sequence[Row], axis: Axis = ANY, *, headings: Sequence[str] = ()) -> Markup:
    """A table with a bar from 0 in each row, and a whisker where there is an interval."""
    return _rows("bars", rows, axis, headings, 0.0)


def heat(
    values: ArrayLike,
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    corner: str = "",
    form: Format = number,
    most: float | None = None,
) -> Markup:
    """[row, column] values, shaded by size up to `most`. Negative ones take the second colour."""
    cells = np.asarray(values, float)
    most = most or float(np.nan_to_num(np.abs(cells)).max(initial=0)) or 1.0
    shades = np.clip(np.nan_to_num(cells) / most, -1, 1).round(2)
    every = -(-len(columns) // MAX_HEADINGS)
    table = [(name, list(zip(*own, strict=True))) for name, *own in zip(rows, cells, shades, strict=True)]
    return render("charts/heat.html", table=table, columns=columns, every=every, corner=corner, form=form, most=most)


def _rows(kind: str, rows: Sequence[Row], axis: Axis, headings: Sequence[str], reference: float | None) -> Markup:
    axis = axis.around(reference, *(row[1:4] for row in rows), most=4)
    if len(axis.ticks) > 4:  # a narrow column has room for few
        axis = replace(axis, ticks=axis.ticks[_side_of_zero(axis) :: 2])
    placed = [(row, _colour(row.colour), *axis.place(row[1:4]).clip(0, 100).tolist()) for row in rows]
    origin = float(axis.place(reference))
    texts = max((len(row.texts) for row in rows), default=0)
    scale = {"axis": axis, "origin": origin, "kept": _side_of_zero(axis)}
    return render("charts/rows.html", placed=placed, kind=kind, headings=headings, texts=texts, **scale)


def _side_of_zero(axis: Axis) -> int:
    """0 if the tick nearest zero is among the even ones, else 1."""
    return int(np.argmin(np.abs(axis.ticks))) % 2


def _drawn(line: Line, place: int, x: Axis, y: Axis) -> dict[str, Any]:
    across = x.place(line.x)
    up, low, high = (
        np.broadcast_to(100 - y.place(part), across.shape).round(2) for part in (line.y, line.low, line.high)
    )
    low, high = (np.full(up.shape, 100.0), up) if line.style == "area" else (low, high)
    inside = (np.abs(across - 50) <= 50) & (np.abs(up - 50) <= 50)
    dotted = line.style in ("dots", "marked") or across.size == 1
    outlines = (
        _path(np.append(across[run], across[run][::-1]), np.append(low[run], high[run][::-1])) + "Z"
        for run in _unbroken(across + low + high)
    )
    return {
        "name": line.name,
        "style": line.style,
        "colour": _colour(place if line.colour is None else line.colour),
        "path": "".join(_path(across[run], up[run]) for run in _unbroken(across + up)),
        "band": "" if dotted else "".join(outlines),
        "dots": np.column_stack([across, up, low.clip(0, 100), high.clip(0, 100)])[inside & dotted].tolist(),
    }


def _unbroken(values: np.ndarray) -> list[slice]:
    edges = np.flatnonzero(np.diff(np.isfinite(values), prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]


def _path(across: np.ndarray, up: np.ndarray) -> str:
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in zip(across.tolist(), up.tolist(), strict=True))


def _colour(colour: int) -> str:
    return "grey" if colour == GREY else f"c{colour % COLOURS}"
