"""One stay's measurements, as text and as charts."""

from typing import NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from icucast.catalogue.words import Words
from icucast.evidence.explanation import Explanation
from icucast.report.axes import Axis
from icucast.report.charts import INK, Line, lines
from icucast.report.wording import count, heading, number

MIN_FOR_GUESSES = 4  # measurements of a variable, for the model's guesses at it to be drawn
MARKED = 1  # the colour of a value that mattered


class Panel(NamedTuple):
    title: str
    chart: Markup


class Record:
    """What was recorded of each variable, in words. Variables are asked for by their names in the data."""

    def __init__(self, explanation: Explanation, words: dict[str, Words]) -> None:
        self._explanation = explanation
        self._words = words
        self._rows = {name: own for (name,), own in explanation.measurements.group_by("variable", maintain_order=True)}

    def __contains__(self, variable: str) -> bool:
        return variable in self._rows

    def name(self, variable: str) -> str:
        return self._words[variable]["name"]

    def facts(self) -> dict[str, str]:
        static = self._explanation.measurements.filter(pl.col("time").is_null())
        rows = static.select("variable", "value", "text").iter_rows()
        return {heading(self.name(variable)): self._value(variable, value, text) for variable, value, text in rows}

    def last(self, variable: str) -> str:
        """Such as "2.1 mmol/L at 46.5 h"."""
        if variable not in self:
            return "not recorded"
        time, value, text = self._rows[variable].select("time", "value", "text").row(-1)
        return self._value(variable, value, text) + _at(time)

    def mattered(self, variable: str, outcome: str) -> str:
        """Such as "highest 39.8 °C at 12 h". Where no one value stands for the contribution, the whole course."""
        own = self._rows.get(variable)
        if own is None or own.height == 1 or own["text"].is_not_null().any():
            return self.last(variable)
        low, high = own["value"].sort()[[0, -1]]
        times = "twice" if own.height == 2 else f"{count(own.height)} times"
        if low == high:
            return f"{self._value(variable, low)}, {times}"
        key = self._explanation.key_values.filter(outcome=outcome, variable=variable)
        if key.height:
            which, time, value = key.select("which", "time", "value").row(0)
            return f"{'last value' if which == 'last' else which} {self._value(variable, value)}{_at(time)}"
        return f"measured {times}, {number(low)} to {self._value(variable, high)}"

    def panel(self, variable: str, now: float) -> Panel:
        own = self._rows[variable].drop_nulls(["time", "value"])
        marked = self._explanation.key_values.filter(variable=variable)
        guesses = _guesses(own, self._explanation.forecasts.filter(variable=variable), now)
        series = [
            Line(own["time"], own["value"], "Measured" if guesses or marked.height else "", style="dots", colour=INK)
        ]
        if marked.height:
            series.insert(0, Line(marked["time"], marked["value"], "Mattered most", style="dots", colour=MARKED))
        last = self._explanation.forecasts["end"].to_numpy().max(initial=now)
        unit = self._words[variable]["unit"]
        title = heading(self.name(variable)) + (f" ({unit})" if unit else "")
        heights = Axis()
        if (levels := self._words[variable]["levels"]).keys() == {"0", "1"}:
            heights = Axis(low=0, high=1, ticks=(0, 1), form=lambda value: levels[f"{value:g}"])
        return Panel(title, lines(series + guesses, hours_axis(last), heights, height=100, rules=[now]))

    def _value(self, variable: str, value: float, text: str | None = None) -> str:
        words = self._words[variable]
        if level := words["levels"].get(text or f"{value:g}", text):
            return level
        unit = words["unit"] or ""
        attached = unit[:1] in ("", "%", "/")
        return number(value) + ("" if attached else "\N{NO-BREAK SPACE}") + unit


def hours_axis(last: float, label: str = "") -> Axis:
    """Ticks at whole shifts and days."""
    gap = next(gap for gap in (1, 2, 3, 6, *(12 << power for power in range(20))) if last <= 6 * gap)
    last = max(np.ceil(last), 1)
    return Axis(label, 0, last, ticks=np.arange(0, last + 1, gap).tolist())


def _at(time: float | None) -> str:
    return "" if time is None else f" at\N{NO-BREAK SPACE}{number(round(time, 1))}\N{NO-BREAK SPACE}h"


def _guesses(measured: pl.DataFrame, forecasts: pl.DataFrame, now: float) -> list[Line]:
    """What the model expected for each next hour, and then for the hours ahead, if the stay gives it any footing.

    For a variable that is seldom measured, it guesses from the other variables, and can be off tenfold.
    """
    if measured.height < MIN_FOR_GUESSES or not forecasts.height:
        return []
    past = forecasts.group_by("made_at", maintain_order=True).first()
    past = past.filter(pl.col("made_at") >= measured["time"][0], pl.col("end") <= now)
    ahead = forecasts.filter(pl.col("made_at") == pl.col("made_at").max())
    time = np.append((past["start"] + past["end"]) / 2, ahead.select("start", "end").to_numpy().ravel())
    guess = np.append(past["value"], ahead["value"].to_numpy().repeat(2))
    low, high = measured["value"].sort()[[0, -1]]
    margin = (high - low) / 2
    near = (low - margin <= guess) & (guess <= high + margin)
    if low == high or near.mean() < 0.5:
        return []
    return [Line(time, np.where(near, guess, np.nan), "Model's guess", style="dashed", colour=0)]
