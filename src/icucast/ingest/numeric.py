"""The unit, range and codes for missing of each numeric variable."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from icucast.catalogue.cells import key
from icucast.catalogue.concepts import Concept
from icucast.catalogue.sentinels import sentinels_beyond
from icucast.catalogue.units import SAME, Conversion, is_unit
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Variable
from icucast.errors import InputError, listing
from icucast.ingest.magnitudes import MANY_STAYS, fitting_units
from icucast.ingest.tallies import Name, Survey, Tally
from icucast.ingest.values import ValueReader

CONVERTED_SHARE = 0.1  # of numbers in other units, from which one without a unit may be in any
MANY_VALUES = 50  # of a variable, so that no one patient sets its median
RARE_MEDIAN = 4  # times the middle of the medians that the catalogue allows
SPIKE_SHARE = 0.02  # of values that are one sentinel above all others, which makes it one however near it is


@dataclass
class NumericInference:
    survey: Survey
    audit: Audit

    def __post_init__(self) -> None:
        self.naming = self.survey.naming
        self.catalogue = self.naming.catalogue

    def units_in_cells(self, tally: Tally) -> Counter[str]:
        """Those words after a variable's numbers that are its units: all alike, or known and of one kind."""
        suffixes = tally.units_in_cells
        if not suffixes:
            return suffixes
        first = self._main_unit(suffixes)
        units = Counter({text: count for text, count in suffixes.items() if self.conversion(None, text, first)})
        if is_unit(first):
            return units if units.total() >= 0.8 * suffixes.total() else Counter()
        return units if units == suffixes and units.total() > tally.numbers else Counter()

    def _main_unit(self, units: Counter[str]) -> str:
        """The commonest spelling of the commonest unit."""

        def total(unit: str) -> int:
            return sum(count for other, count in units.items() if self.conversion(None, other, unit) == SAME)

        return min(sorted(unit for unit, _ in units.most_common(20)), key=lambda unit: (-total(unit), -units[unit]))

    def variables(self, tallies: dict[Name, Tally]) -> dict[Name, Variable]:
        variables = {name: self._with_unit(tally, name.static) for name, tally in tallies.items()}
        assumed = {name for name, variable in variables.items() if self._assumed(variable, tallies[name])}
        doubtful = {name: tally for name, tally in tallies.items() if name in assumed or tally.has_sentinel}
        for name, numbers in sorted(self.survey.numbers(doubtful).items()):
            if name in assumed:
                variables[name] = self._with_likely_units(variables[name], tallies[name], numbers)
            if tallies[name].has_sentinel:
                variables[name] = _with_sentinels(variables[name], together(numbers))
            variables[name] = self._without_padding(variables[name], together(numbers))
        return variables

    def _without_padding(self, variable: Variable, numbers: np.ndarray) -> Variable:
        """Put 0 out of range where it is most of the values, and no ICU's median is near it. It then means missing."""
        entry = self.catalogue.find(variable.concept) if variable.concept else None
        zeros = numbers["count"][numbers["value"] == 0].sum()
        if entry and entry.median and entry.median[0] >= 0.1 and 2 * zeros > max(numbers["count"].sum(), MANY_VALUES):
            return replace(variable, low=max(variable.low, 0.01))
        return variable

    def _with_unit(self, tally: Tally, static: bool) -> Variable:
        name = self.survey.name_of(tally)
        entry = self.catalogue.find(name)
        spellings = {
            spelled: self.naming.given_unit(spelled) or self.naming.meaning(spelled)[1]
            for spelled in sorted(tally.spellings)
        }
        variable = Variable(name, static=static, spellings=tuple(spellings.items()))
        units = tally.units + Counter({unit: tally.bare[spelled] for spelled, unit in spellings.items() if unit})
        in_cells = self.units_in_cells(tally)
        if entry and entry.needs_unit and not (units or in_cells):
            entry = None
        if entry and entry.unit and all(self.conversion(entry, unit, entry.unit) for unit in units):
            variable = _as_concept(replace(variable, unit=entry.unit), entry)
            # With a fallback unit, a bare number's size tells its unit.
            return variable if entry.fallback_unit else self._with_need_of_unit(variable, entry, tally)
        own = self._main_unit(units or in_cells) if units or in_cells else None
        if own and not all(self.conversion(None, unit, own) for unit in units):
            raise InputError(
                f"{name} is given in {listing(sorted(units))}, which cannot be converted into one unit. Correct the "
                "units, add the conversion with --catalogue, or leave the variable out with --drop."
            )
        variable = self._with_need_of_unit(replace(variable, unit=own), None, tally)
        if entry and not entry.unit:
            return _as_concept(variable, entry)
        if entry:
            self.audit.notes.append(
                f"{name} is in {own}, which cannot be converted to the {entry.unit} of the catalogue's "
                f"{entry.name}. It is taken as it is, with no range."
            )
        return variable

    def _with_need_of_unit(self, variable: Variable, entry: Concept | None, tally: Tally) -> Variable:
        """Require a unit where many values are converted: among creatinines in umol/L, a bare one is not mg/dL."""
        own = variable.unit or ""
        units = (tally.units + tally.units_in_cells).items()
        converted = sum(count for unit, count in units if self.conversion(entry, unit, own) not in (SAME, None))
        bare = sum(tally.bare[name] for name, unit in variable.spellings if unit is None)
        many = converted >= max(bare, CONVERTED_SHARE * tally.numbers, 1)
        return replace(variable, needs_unit=many or bool(entry and entry.needs_unit))

    def conversion(self, entry: Concept | None, unit: str, target: str) -> Conversion | None:
        return self.catalogue.conversion(entry.name if entry else None, unit, target)

    def _assumed(self, variable: Variable, tally: Tally) -> list[str]:
        """The spellings whose numbers are mostly taken to be in the catalogue's unit, although nothing says so."""
        if not variable.concept or variable.needs_unit:
            return []
        bare = [name for name, unit in variable.spellings if unit is None]
        return [name for name in bare if 2 * tally.bare[name] > tally.spellings[name] - tally.words.total()]

    def _with_likely_units(self, variable: Variable, tally: Tally, numbers: dict[str, np.ndarray]) -> Variable:
        """Find the unit of numbers that do not fit the catalogue's. If they fit none, it is another variable."""
        reader = ValueReader(variable, self.catalogue)
        units = dict(variable.spellings)
        by_key: dict[str, list[str]] = defaultdict(list)
        for name in sorted(numbers.keys() & self._assumed(variable, tally)):
            by_key[key(name)].append(name)
        for names in by_key.values():
            name = names[0]
            real = np.concatenate([numbers[spelled] for spelled in names])
            real = real[~real["stated"] & ~real["sentinel"] & (real["value"] != 0)]  # those would fit any unit
            if not len(real):
                continue
            [median] = _quantiles(real, [0.5])
            usual = reader.entry.usual or (variable.low, variable.high)
            many = min(real["count"].sum(), np.isfinite(self.survey.until).sum()) >= MANY_STAYS
            expected = (reader.entry.median if many else None) or usual
            scale, offset = reader.conversion(reader.entry.fallback_unit) or SAME
            plausible = [variable.low <= value <= variable.high for value in (median, median * scale + offset)]
            if many and real["count"].sum() >= MANY_VALUES and (unit := _likelier_unit(reader, median)):
                raise InputError(
                    f"{name} states no unit, and its values near {median:.3g} would be rare in {variable.unit} and "
                    f"usual in {unit}. Say which with --unit {name}=UNIT."
                )
            if expected[0] <= median <= expected[1] or (reader.entry.fallback_unit and any(plausible)):
                continue
            fitting = fitting_units(reader, median, reader.entry.median or usual)
            if not fitting and not many:
                fitting = fitting_units(reader, median, usual)
            problem = f"{name} states no unit, and its values near {median:.3g} do not fit {variable.unit}"
            if len(fitting) > 1:
                raise InputError(f"{problem}. They fit {' or '.join(fitting)}: say which with --unit {name}=UNIT.")
            if fitting:
                units |= dict.fromkeys(names, fitting[0])
                self.audit.notes.append(
                    f"{problem}. They are converted from {fitting[0]}, the one known unit that they fit. "
                    f"--unit {name}=UNIT sets another."
                )
            elif not any(plausible) or (many and not usual[0] <= median <= usual[1]):
                if tally.units or len(set(map(key, units))) > 1:
                    raise InputError(f"{problem}. Give --unit {name}=UNIT, or --rename it if it is something else.")
                self.audit.notes.append(
                    f"{problem} or any other known unit. It is taken as it is, with no range, and not as the "
                    f"catalogue's {variable.concept}."
                )
                return Variable(variable.name, None, variable.static, variable.summary, spellings=variable.spellings)
        return replace(variable, spellings=tuple(units.items()))


def together(by_spelling: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate(list(by_spelling.values()))


def _likelier_unit(reader: ValueReader, median: float) -> str | None:
    """Another unit for a median that only a few ICUs have, as a bilirubin of 10 mg/dL is that of newborns."""
    bounds = reader.entry.median
    if bounds is None or bounds[1] > 100 * bounds[0]:  # weights and troponins differ too much between ICUs to tell
        return None
    centre = np.sqrt(bounds[0] * bounds[1])
    if not RARE_MEDIAN * centre < median <= bounds[1]:
        return None
    return next(
        iter(fitting_units(reader, median, (max(bounds[0], centre**2 / median / 2), RARE_MEDIAN * centre))), None
    )


def _with_sentinels(variable: Variable, numbers: np.ndarray) -> Variable:
    """The variable with those codes for missing that it holds, and that stand apart from its other numbers."""
    if numbers["sentinel"].all():
        return variable
    lowest, highest = _quantiles(numbers[~numbers["sentinel"]], [0.0026, 0.9974])
    far = sentinels_beyond(lowest, highest, variable.low)
    spike = max(10, SPIKE_SHARE * numbers["count"].sum())
    codes = [
        code
        for code in np.unique(numbers["value"][numbers["sentinel"]]).tolist()
        if code in far or (code > max(highest, 0) and numbers["count"][numbers["value"] == code].sum() >= spike)
    ]
    return replace(variable, sentinels=tuple(codes))


def _quantiles(numbers: np.ndarray, shares: list[float]) -> list[float]:
    order = np.argsort(numbers["value"])
    passed = np.cumsum(numbers["count"][order])
    return numbers["value"][order[np.searchsorted(passed, np.array(shares) * passed[-1])]].tolist()


def _as_concept(variable: Variable, entry: Concept) -> Variable:
    return replace(
        variable, summary=entry.summary, concept=entry.name, low=entry.low, high=entry.high, definition=entry.definition
    )
