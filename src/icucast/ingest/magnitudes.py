"""What the size of numbers gives away: a code for missing, or another unit than the one assumed.

At scoring this only ever refuses. No value is converted on the evidence of others, so a stay's risk depends on no
other stay.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from icucast.catalogue.units import Conversion
from icucast.cohort.cohort import Variable
from icucast.cohort.scaling import Scaling
from icucast.ingest.naming import SOURCE_UNITS
from icucast.ingest.statuses import IMPLAUSIBLE, STATUSES, Coded, UnitError
from icucast.ingest.values import ValueReader

MANY_STAYS = 20  # whose median says something of the unit
MANY_TIMES = 5.0  # a median this many times that of training is no difference between hospitals
MANY_TIMES_SUMMED = 30.0  # the same for amounts, which one hospital charts by the hour and another by the day
CLOSE = 1.4  # values lie close together, as adults' heights do, if their 90th percentile is under this times the 10th
# A value that seems to be in another unit. It is `kept` unless it is outside its variable's range, and `far` if it
# alone is reason for doubt. `units` has a bit for each of its reader's units that it fits.
ODD = np.dtype(
    [("stay", "i4"), ("variable", "i2"), ("time", "f8"), ("value", "f4"), ("kept", "?"), ("far", "?"), ("units", "u8")]
)
_SCORES = np.array([-2.8, -1.28, 0, 1.28, 2.8])  # the standard scores of `Variable.quantiles`


def as_trained(variables: Sequence[Variable], scaling: Scaling, source: str) -> tuple[Variable, ...]:
    """A model's variables, with the quantiles that its scaling holds and the codes that its source is known to use."""
    columns = {False: 0, True: 0}
    described = []
    for variable in variables:
        scale = scaling.facts if variable.static else scaling.values
        column = columns[variable.static]
        columns[variable.static] += len(variable.channels)
        if not variable.levels and scale.knots[column].any():
            variable = replace(variable, quantiles=tuple(scale.inverse(_SCORES, column).tolist()))
        if variable.unit is None and (code := SOURCE_UNITS.get(source, {}).get(variable.name)):
            variable = replace(variable, unit=code, spellings=((variable.name, code),))
        described.append(variable)
    return tuple(described)


def fitting_units(reader: ValueReader, number: float, bounds: Sequence[float]) -> list[str]:
    """The units that hospitals use for a variable in which this number lies within the bounds."""
    return [unit for unit in reader.units if _fits(reader, unit, number, bounds)]


def _fits(reader: ValueReader, unit: str, number: Any, bounds: Sequence[float]) -> Any:
    scale, offset = reader.conversion(unit) or (math.nan, math.nan)
    value = number * scale + offset
    return (value >= bounds[0]) & (value <= bounds[1])


class Expectations:
    """What the catalogue, and a model's training data, say of the size of each variable's values."""

    def __init__(self, readers: Sequence[ValueReader]) -> None:
        self.readers = readers
        ends = [reader.variable.quantiles[::4] or (math.nan, math.nan) for reader in readers]
        self.extremes = np.array(ends).reshape(-1, 2).T  # [(lowest, highest), variable] in training
        anything = (0, math.inf)  # for the index -1, which stands for no variable
        self._usual = np.array([*map(_usual, readers), anything], np.float32).T
        self._credible = np.array([*map(_credible, readers), anything], np.float32).T
        self._catalogued = np.array([bool(reader.variable.concept) for reader in readers], bool)

    def odd_values(self, stay: np.ndarray, time: np.ndarray, coded: Coded) -> np.ndarray:
        """The events, as `ODD`, that are unusual and fit another unit, or lie far beyond those of training."""
        size = np.abs(coded.value)
        low = np.maximum(self._usual[0], self._credible[0])
        high = np.minimum(self._usual[1], self._credible[1])
        rows = np.flatnonzero((size < low[coded.variable]) | (size > high[coded.variable]))
        judged = (coded.status[rows] == 0) | (coded.status[rows] == STATUSES.index(IMPLAUSIBLE))
        rows = rows[judged & (coded.number[rows] != 0) & (size[rows] != 0) & (stay[rows] >= 0)]
        odd = np.zeros(len(rows), ODD)
        if not len(rows):
            return odd
        own = coded.variable[rows]

        def beyond(bounds: np.ndarray, margin: float = 1) -> np.ndarray:
            return (size[rows] < bounds[0, own] / margin) | (size[rows] / margin > bounds[1, own])

        unusual = beyond(self._usual) & coded.assumed[rows]
        for place in np.unique(own[unusual]):
            reader = self.readers[place]
            tried = np.flatnonzero(unusual & (own == place))
            number = coded.number[rows[tried]]
            near = _near_median(reader)
            for index, unit in enumerate(reader.units):
                odd["units"][tried[_fits(reader, unit, number, near)]] |= 1 << index
                odd["far"][tried] |= _fits(reader, unit, number, reader.entry.median or near)
        odd["stay"] = stay[rows]
        odd["variable"] = own
        odd["time"] = time[rows]
        odd["value"] = coded.value[rows]
        odd["kept"] = coded.status[rows] == 0
        # An uncatalogued variable has no range to drop a wild value, so one that is ten times further off is enough.
        odd["far"] |= beyond(self._credible, 10) & ~self._catalogued[own]
        return odd[(odd["units"] > 0) | beyond(self._credible)]


def _usual(reader: ValueReader) -> tuple[float, float]:
    """The bounds beyond which a stay's numbers are tried in other units."""
    if reader.entry.usual is None or reader.variable.unit is None:
        return 0, math.inf
    low, high = reader.entry.usual
    _, lower, _, upper, _ = reader.variable.quantiles or (low, low, low, high, high)
    if reader.entry.steady and upper < CLOSE * lower:  # the catalogue allows for newborns, and these are adults
        return lower / CLOSE, max(high, upper)
    return min(low, lower), max(high, upper)


def _near_median(reader: ValueReader) -> tuple[float, float]:
    usual = reader.entry.usual or (0, math.inf)
    median = reader.entry.median or usual
    return max(usual[0], _usual(reader)[0], median[0] / 2), min(usual[1], median[1] * 3)


def _credible(reader: ValueReader) -> tuple[float, float]:
    """The bounds beyond which one stay is many times off. They are wider where training's own values spread far."""
    variable = reader.variable
    if not variable.quantiles or reader.reads_text:
        return 0, math.inf
    lowest, _, median, _, highest = variable.quantiles
    if lowest == variable.quantiles[3] == 0:  # nearly always 0, so little is known of its other values
        return 0, math.inf
    if lowest <= 0:
        margin = max(3, highest / median) if median > 0 and lowest == 0 else 10
        low = 0.0
        high = max(-lowest, highest) * margin
    else:
        low = lowest / max(3, median / lowest)
        high = highest * max(3, highest / median)
    if variable.concept and math.isfinite(variable.high):  # what the catalogue allows is merely extreme
        return min(low, max(variable.low, 0)), max(high, variable.high, -variable.low)
    return low, high


def check_median(reader: ValueReader, value: float, assumed: Conversion | None) -> None:
    """Compare the median stay with training. If its unit was `assumed`, other units are tried for its number."""
    variable = reader.variable
    lowest, low, median, high, highest = variable.quantiles
    if low <= 0 or lowest < 0:  # `value` leaves out zeros and signs, so only the extremes compare with it
        if value > (3 if high > 0 or low < 0 else MANY_TIMES_SUMMED) * max(-lowest, highest):
            raise other_unit(variable, [], mixed=False)
    elif not low <= value <= high:
        ratio = max(value / median, median / value)
        scale, offset = assumed or (math.nan, math.nan)
        units = fitting_units(reader, (value - offset) / scale, (median / 1.3, median * 1.3))
        if not units and ratio >= MANY_TIMES:  # so far off, a looser fit will do
            units = fitting_units(reader, (value - offset) / scale, (median / 3, median * 3))
        if ratio >= _many_times(reader, value) or (units and ratio >= 1.5):
            raise other_unit(variable, units, mixed=False)


def _many_times(reader: ValueReader, value: float) -> float:
    """The ratio of medians that no difference between hospitals explains, where the new one is `value`."""
    variable = reader.variable
    _, low, median, high, _ = variable.quantiles
    if (known := reader.entry.median) and known[0] <= min(value, median) and max(value, median) <= known[1]:
        return math.inf  # troponins differ a hundredfold with the assay, and with who is tested
    spread = high / low if variable.concept and low > 0 else 0
    return max(spread, MANY_TIMES_SUMMED if variable.summary == "sum" else MANY_TIMES)


def other_unit(variable: Variable, units: list[str], mixed: bool) -> UnitError:
    """The error for values that seem to be in another unit. It quotes nothing of the input."""
    name = variable.name
    where = "In some stays the" if mixed else "The"
    if units:
        remedy = "Add a unit column" if mixed else f"Give each row's unit, or --unit {name}={units[0]}"
        problem = f"{where} values of {name} have no unit, and look like {' or '.join(units)}"
        return UnitError(f"{problem}. {remedy}.", variable=name)
    low, high = variable.quantiles[1::2]
    trained = f"{low:.3g} to {high:.3g} {variable.unit or ''}".strip()
    remedy = f"Correct their unit, or give it with --unit {name}=UNIT" if variable.unit else "Convert them"
    return UnitError(
        f"{where} values of {name} are many times larger or smaller than in training, where most were {trained}. "
        f"{remedy}, or leave the variable out with --drop.",
        variable=name,
    )
