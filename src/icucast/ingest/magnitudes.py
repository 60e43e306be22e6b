"""What the size of numbers gives away: a code for missing, or another unit than the one assumed.

At scoring this only ever refuses. No value is converted on the evidence of others, so a stay's risk depends on no
other stay.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icucast.cohort.cohort import Variable
from icucast.cohort.scaling import Scaling
from icucast.ingest.naming import SOURCE_UNITS
from icucast.ingest.statuses import UnitError
from icucast.ingest.values import ValueReader

SENTINELS = np.array(
    [-999999, -99999, -32768, -9999, -999.9, -999, -99.9, -99, -9, -1, 999, 999.9, 9999, 9999.9, 32767, 65535, 99999,
     999999, 9999999], np.float32,
)  # fmt: skip
MANY_STAYS = 20  # whose median says something of the unit
MANY_TIMES = 5.0  # a median this many times that of training is no difference between hospitals
MANY_TIMES_SUMMED = 30.0  # the same for amounts, which one hospital charts by the hour and another by the day
STRAY_SHARE = 0.03  # of stays whose values may be slips of the pen
_SCORES = np.array([-2.8, -1.28, 0, 1.28, 2.8])  # the standard scores of `Variable.quantiles`


def sentinels_beyond(lowest: float, highest: float, possible: float) -> list[float]:
    """The codes for missing that lie far from a variable's values. `possible` is the lower end of its range."""

    def is_far(code: float) -> bool:
        if code > 0:
            return code > 2 * highest > 0
        if -math.inf < possible <= code:
            return False
        return lowest >= 0 and highest > 1 if code == -1 else code < 5 * lowest

    return [code for code in SENTINELS.tolist() if is_far(code)]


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
    fitting = []
    for unit in (reader.variable.unit, *reader.entry.other_units):
        conversion = reader.conversion(unit)
        if conversion and bounds[0] <= number * conversion[0] + conversion[1] <= bounds[1]:
            fitting.append(str(unit))
    return fitting


class Sizes(NamedTuple):
    """Sums over the values of each [stay, variable] that are not 0."""

    count_of_values: np.ndarray
    count_assumed: np.ndarray  # those whose unit nobody stated
    log_value: np.ndarray
    log_number: np.ndarray  # as written


def sizes_of(shape: tuple[int, int], stay: np.ndarray, variable: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The arrays of `Sizes` as one, by [sum, (kept, implausible), stay, variable].

    The `columns` are each event's value, its number as written, whether its unit is assumed and whether it is
    implausible.
    """
    value, number, assumed, implausible = columns
    rows = np.flatnonzero((value != 0) & (number != 0) & np.isfinite(value))
    cell = (implausible[rows] * np.int64(shape[0]) + stay[rows]) * shape[1] + variable[rows]
    weights = (None, assumed[rows], np.log(np.abs(value[rows])), np.log(np.abs(number[rows])))
    sums = [np.bincount(cell, weight, 2 * math.prod(shape)) for weight in weights]
    return np.array(sums, np.float64).reshape(len(weights), 2, *shape)


class Expectations:
    """What the catalogue, and a model's training data, say of the size of each variable's values."""

    def __init__(self, readers: Sequence[ValueReader]) -> None:
        self.readers = readers
        ends = [reader.variable.quantiles[::4] or (math.nan, math.nan) for reader in readers]
        self.extremes = np.array(ends).reshape(-1, 2).T  # [(lowest, highest), variable] in training
        self._usual = np.array([_usual(reader) for reader in readers]).reshape(-1, 2).T
        self._credible = np.array([_credible(reader) for reader in readers]).reshape(-1, 2).T

    def check(self, sums: np.ndarray) -> list[str]:
        """Refuse values that are in another unit than the one assumed, and give a note where only a few seem to be."""
        kept, implausible = sums.swapaxes(0, 1)
        sizes = Sizes(*np.where(implausible[0] > kept[0], implausible, kept))  # among good values, it is a slip
        count = np.where(sizes.count_of_values > 0, sizes.count_of_values, np.nan)
        value = np.exp(sizes.log_value / count)  # each stay's geometric mean
        number = np.exp(sizes.log_number / count)
        stays = (count > 0).sum(axis=0)
        unusual = ((value < self._usual[0]) | (value > self._usual[1])) & (2 * sizes.count_assumed > count)
        margin = np.where(count >= 3, 1, 10)  # one or two values may be an artefact
        incredible = (value < self._credible[0] / margin) | (value > self._credible[1] * margin)
        incredible &= (count >= 3) | np.array([not reader.variable.concept for reader in self.readers], bool)
        notes = []
        for place in np.flatnonzero((unusual | incredible).any(axis=0) | (stays >= 5)).tolist():
            reader = self.readers[place]
            odd = incredible[:, place]
            units: Counter[str] = Counter()
            for stay in np.flatnonzero(unusual[:, place]):
                fitting = fitting_units(reader, number[stay, place], _near_median(reader))
                odd[stay] |= bool(fitting)
                units.update(fitting)
            if odd.any() and odd.sum() >= max(STRAY_SHARE * stays[place], min(3, stays[place] / 2)):
                raise _other_unit(reader.variable, list(units), mixed=2 * odd.sum() <= stays[place])
            if odd.any() and reader.variable.quantiles:
                notes.append(f"In a few stays the values of {reader.variable.name} seem to be in another unit.")
            if stays[place] >= 5 and reader.variable.quantiles and not reader.reads_text:
                seen = count[:, place] > 0
                assumed = stays[place] >= MANY_STAYS and sizes.count_assumed[seen, place].min() > 0
                _check_median(reader, np.median(value[seen, place]), np.median(number[seen, place]), bool(assumed))
        return notes


def _usual(reader: ValueReader) -> tuple[float, float]:
    """The bounds beyond which a stay's numbers are tried in other units."""
    if reader.entry.usual is None or reader.variable.unit is None:
        return 0, math.inf
    low, high = reader.entry.usual
    trained = reader.variable.quantiles or (low, low, low, high, high)
    return min(low, trained[1]), max(high, trained[3])


def _near_median(reader: ValueReader) -> tuple[float, float]:
    usual = reader.entry.usual or (0, math.inf)
    median = reader.entry.median or usual
    return max(usual[0], median[0] / 2), min(usual[1], median[1] * 3)


def _credible(reader: ValueReader) -> tuple[float, float]:
    """The bounds beyond which one stay is many times off. They are wider where training's own values spread far."""
    variable = reader.variable
    if not variable.quantiles or reader.reads_text:
        return 0, math.inf
    lowest, _, median, _, highest = variable.quantiles
    if lowest == variable.quantiles[3] == 0:  # nearly always 0, so little is known of its other values
        return 0, math.inf
    if lowest <= 0:
        low, high = 0.0, max(-lowest, highest) * (max(3, highest / median) if median > 0 and lowest == 0 else 10)
    else:
        low, high = lowest / max(3, median / lowest), highest * max(3, highest / median)
    if variable.concept and math.isfinite(variable.high):  # what the catalogue allows is merely extreme
        return min(low, max(variable.low, 0)), max(high, variable.high, -variable.low)
    return low, high


def _check_median(reader: ValueReader, value: float, number: float, assumed: bool) -> None:
    """Compare the median stay with training."""
    variable = reader.variable
    lowest, low, median, high, highest = variable.quantiles
    if low <= 0 or lowest < 0:  # `value` leaves out zeros and signs, so only the extremes compare with it
        if value > (3 if high > 0 or low < 0 else MANY_TIMES_SUMMED) * max(-lowest, highest):
            raise _other_unit(variable, [], mixed=False)
    elif not low <= value <= high:
        ratio = max(value / median, median / value)
        units = fitting_units(reader, number, (median / 1.3, median * 1.3)) if assumed else []
        if ratio >= _many_times(reader, value) or (units and ratio >= 1.5):
            raise _other_unit(variable, units, mixed=False)


def _many_times(reader: ValueReader, value: float) -> float:
    """The ratio of medians that no difference between hospitals explains, where the new one is `value`."""
    variable = reader.variable
    _, low, median, high, _ = variable.quantiles
    if (known := reader.entry.median) and known[0] <= min(value, median) and max(value, median) <= known[1]:
        return math.inf  # troponins differ a hundredfold with the assay, and with who is tested
    spread = high / low if variable.concept and low > 0 else 0
    return max(spread, MANY_TIMES_SUMMED if variable.summary == "sum" else MANY_TIMES)


def _other_unit(variable: Variable, units: list[str], mixed: bool) -> UnitError:
    """It quotes nothing of the input."""
    name = variable.name
    where = "In some stays the" if mixed else "The"
    if units:
        remedy = "Add a unit column" if mixed else f"Give each row's unit, or --unit {name}={units[0]}"
        return UnitError(f"{where} values of {name} have no unit, and look like {' or '.join(units)}. {remedy}.")
    low, high = variable.quantiles[1::2]
    trained = f"{low:.3g} to {high:.3g} {variable.unit or ''}".strip()
    remedy = f"Correct their unit, or give it with --unit {name}=UNIT" if variable.unit else "Convert them"
    return UnitError(
        f"{where} values of {name} are many times larger or smaller than in training, where most were {trained}. "
        f"{remedy}, or leave the variable out with --drop."
    )
