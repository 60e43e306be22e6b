"""What a cell means for one variable: a number in the variable's unit, a category, or the reason for neither."""

import math
from typing import NamedTuple

from icucast.catalogue import cells
from icucast.catalogue.cells import SEX_CODES, ZERO_WORDS, Number, key
from icucast.catalogue.concepts import Catalogue, Concept
from icucast.catalogue.units import SAME, Conversion, is_unit
from icucast.cohort.audit import KEPT
from icucast.cohort.cohort import Variable
from icucast.errors import listing
from icucast.ingest import statuses

HIGHEST_GRADE = 4  # up to 4+ is a grade, and 90+ a bound


class Cell(NamedTuple):
    status: str = KEPT
    value: float = math.nan  # where the text settles it
    conversion: Conversion = SAME
    change: str | None = None
    unit: str | None = None  # that the number is in


class ValueReader:
    """Reads the cells of one variable."""

    def __init__(self, variable: Variable, catalogue: Catalogue) -> None:
        self.variable = variable
        self.catalogue = catalogue
        self.entry = (catalogue.find(variable.concept) if variable.concept else None) or Concept(variable.name)
        self.units = (variable.unit, *self.entry.other_units) if variable.unit else ()  # that hospitals use
        self.reads_text = bool(variable.levels) or variable.concept == "sex"

    def read(self, text: str | None, stated: str | None, implied: str | None, exact: bool) -> Cell:
        """Read a cell, whose text is None if it is a plain number.

        `stated` is the unit of its row and `implied` that of its name. `exact` says that training knew this name.
        """
        if text is None:
            return self._in_unit(math.nan, stated or implied)
        if cells.is_missing(text):
            return Cell(statuses.NO_VALUE)
        if self.variable.concept == "sex":
            return self._sex(text, key(stated or implied or ""), exact)
        if self.variable.levels:
            level = self._level(text)
            return Cell(statuses.RARE_LEVEL) if level is None else Cell(value=level)
        if (value := self._in_words(text)) is not None:
            return Cell(value=value, change=statuses.FROM_WORDS)
        if number := cells.read_number(text):
            cell = self._number(number, stated, implied)
            if cell.status != statuses.NOT_A_NUMBER:
                return cell
        if self.variable.unit == "points" and (grade := cells.read_grade(text, self.variable.high)) is not None:
            return Cell(value=grade, change=statuses.UNFLAGGED)
        readings = [self._in_unit(value, stated or implied) for value in cells.read_either_way(text)]
        usual = [cell for cell in readings if self._is_usual(cell)]
        if len(usual) > 1:
            return Cell(statuses.AMBIGUOUS)
        return usual[0] if usual else Cell(statuses.NOT_A_NUMBER)

    def conversion(self, unit: str | None) -> Conversion | None:
        """From `unit` into the variable's own."""
        if unit is None or self.variable.unit is None:
            return None
        return self.catalogue.conversion(self.variable.concept, unit, self.variable.unit)

    def unclear_code(self) -> str:
        """The message for a sex that is coded in one way here and in another in training."""
        variable = self.variable
        if variable.unit in SEX_CODES or any(map(cells.read_sex, variable.levels)):
            return (
                f"{variable.name} is given as numbers, and nothing says which is male. Give F and M, or say what 1 "
                f"means with --unit {variable.name}=male:1 or --unit {variable.name}=female:1."
            )
        return (
            f"{variable.name} was given as {listing(variable.levels) or 'numbers'} in training, and nothing says "
            f"which is male. Give those codes under the name {variable.name}, or leave it out with --drop."
        )

    def _is_usual(self, cell: Cell) -> bool:
        low, high = self.entry.usual or (self.variable.low, self.variable.high)
        return low <= cell.value * cell.conversion[0] + cell.conversion[1] <= high

    def _in_words(self, text: str) -> float | None:
        word = key(text).strip("*! ")
        if word in self.entry.words:
            return self.entry.words[word]
        if word in ZERO_WORDS:
            return 0.0
        truth = cells.read_truth(word) if word.isalpha() and self.variable.unit is None else None
        is_flag = self.entry.occurrence or set(self.variable.quantiles[::4]) in ({0, 1}, {0}, {1})
        return float(truth) if truth is not None and is_flag else None

    def _number(self, number: Number, stated: str | None, implied: str | None) -> Cell:
        if math.isinf(number.value):
            return Cell(statuses.NOT_FINITE)
        unit = stated or implied
        change = statuses.UNFLAGGED if number.flagged else None
        if number.limit or number.unit == "+":
            change = statuses.AT_LIMIT
        if number.unit == "+":
            if self.variable.unit not in (None, "points") and number.value <= HIGHEST_GRADE:
                return Cell(statuses.NOT_A_NUMBER)
        elif number.may_be_flag:
            # "2 L" of urine is litres, but an MCV of "78 L" is low.
            scale, offset = self.conversion(number.unit) or (math.nan, math.nan)
            if stated is None and self.variable.low <= number.value * scale + offset <= self.variable.high:
                return self._in_unit(number.value, number.unit)
        elif number.unit:
            if not self.conversion(number.unit) and not is_unit(number.unit):
                return Cell(statuses.NOT_A_NUMBER)
            cell = self._in_unit(number.value, number.unit, change)
            # A stray "5 min" among heart rates is a remark, where a unit column that said so would be an error.
            return Cell(statuses.NOT_A_NUMBER) if cell.status == statuses.OTHER_UNIT else cell
        return self._in_unit(number.value, unit, change)

    def _in_unit(self, value: float, unit: str | None, change: str | None = None) -> Cell:
        if unit is None and self.variable.needs_unit:
            return Cell(statuses.NO_UNIT, value)
        conversion = SAME if unit is None or self.variable.unit is None else self.conversion(unit)
        if conversion is None:
            return Cell(statuses.OTHER_UNIT, unit=unit)
        if change is None and conversion != SAME:
            change = statuses.CONVERTED
        return Cell(KEPT, value, conversion, change, unit)

    def _level(self, text: str) -> int | None:
        """The index of a category, by spelling, else by number (JSON may hold "4" as 4.0), else as yes or no."""
        levels = self.variable.levels
        keys = [key(level) for level in levels]
        if key(text) in keys:
            return keys.index(key(text))
        equal = []
        if (number := cells.read_number(text)) and (text.endswith(".0") or text.isdigit()):
            equal = [place for place, level in enumerate(levels) if cells.read_number(level) == number]
        truths = [cells.read_truth(level) for level in levels]
        if not equal and None not in truths:
            equal = [place for place, truth in enumerate(truths) if truth is cells.read_truth(text)]
        return equal[0] if len(equal) == 1 else None

    def _sex(self, text: str, code: str, exact: bool) -> Cell:
        """Words mean the same everywhere. Numbers do only with their code, or under the name that training knew."""
        variable = self.variable
        sex = cells.read_sex(text, code)
        number = cells.read_number(text)
        known = variable.unit in SEX_CODES or any(map(cells.read_sex, variable.levels))
        level = self._level(text) if variable.levels and (exact or number is None) else None
        if level is not None:
            return Cell(value=level)
        if sex and variable.levels and known:
            levels = [cells.read_sex(level) for level in variable.levels]
            return Cell(value=levels.index(sex)) if sex in levels else Cell(statuses.RARE_LEVEL)
        if sex and known:
            return Cell(value=SEX_CODES[str(variable.unit)][0] == sex)
        if number and exact and not known and not variable.levels:
            return self._number(number, None, None)
        if sex or cells.read_sex(text, "male:1"):
            return Cell(statuses.RARE_LEVEL if number and exact and not known else statuses.UNCLEAR_CODE)
        return Cell(statuses.RARE_LEVEL if variable.levels or number else statuses.NOT_A_NUMBER)
