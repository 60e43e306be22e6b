"""Which variables the events hold, and the type, unit, range and levels of each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np

from icucast import limits
from icucast.catalogue.cells import key, read_sex
from icucast.catalogue.concepts import Concept
from icucast.catalogue.sentinels import sentinels_beyond
from icucast.catalogue.units import SAME, Conversion, is_unit
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Variable
from icucast.errors import InputError, listing
from icucast.ingest.losses import COMMON_STAYS
from icucast.ingest.magnitudes import MANY_STAYS, fitting_units
from icucast.ingest.tallies import AS_WRITTEN, Name, Survey, Tally, commonest
from icucast.ingest.values import ValueReader

FEW_LEVELS = 12  # up to this many, all are kept; among more, a rare one may be a name or a note
MAX_LEVELS = 40
LONGEST_LEVEL = 3  # words, in a category that few stays have
CODE_SHARE = 0.05  # of cells with leading zeros, which makes a variable's numbers codes
CONVERTED_SHARE = 0.1  # of numbers in other units, from which one without a unit may be in any
MANY_VALUES = 50  # of a variable, so that no one patient sets its median
RARE_MEDIAN = 4  # times the middle of the medians that the catalogue allows
SPIKE_SHARE = 0.02  # of values that are one sentinel above all others, which makes it one however near it is


@dataclass
class Inference:
    survey: Survey
    categories: Collection[str]  # the keys of the names whose numbers are codes
    audit: Audit
    unused: list[tuple[str, bool]] = field(default_factory=list)  # each name in no variable, and whether it is static

    def __post_init__(self) -> None:
        self.naming = self.survey.naming
        self.catalogue = self.naming.catalogue

    def variables(self, wanted: Callable[[str], bool], most: int | None) -> tuple[Variable, ...]:
        """The `wanted` variables, or the `most` commonest of them, sorted by name."""
        forms = self.survey.forms()
        seen = {(name, static) for name, static, *_ in forms}
        chosen = {name for name, _ in seen if wanted(name)}
        tallies: dict[Name, Tally] = defaultdict(Tally)
        for name, static, unit, text, sentinel, count in forms:
            if name in chosen:
                tally = tallies[self.survey.name(name, static)]
                tally.add(name, unit, text, count)
                tally.has_sentinel |= bool(sentinel)
        tallies = self._commonest_variables(self._without_lost_times(tallies), most)
        _check_channels(len(tallies))
        textual = {name: tally for name, tally in tallies.items() if self._is_text(tally)}
        textual = self._without_measurements(textual)
        numeric = {name: tallies[name] for name in sorted(tallies.keys() - textual)}
        found = self._textual(textual) | self._numeric(numeric)
        _check_channels(sum(len(variable.channels) for variable in found.values()))
        self.unused = sorted(seen - {(spelled, name.static) for name in found for spelled in tallies[name].spellings})
        for variable in found.values():
            if len(names := {key(spelled): spelled for spelled, _ in variable.spellings}) > 1:
                self.audit.notes.append(f"{listing(names.values())} are read as one variable, {variable.name}.")
        return tuple(sorted(found.values(), key=lambda variable: (key(variable.name), variable.static)))

    def _name(self, tally: Tally) -> str:
        return self.naming.meaning(commonest(tally.spellings))[0]

    def _without_lost_times(self, tallies: dict[Name, Tally]) -> dict[Name, Tally]:
        """Leave out rows of a timed variable that lost their time. They look static, but may be from later.

        A real fact, such as the weight at admission, has one value in each stay, and most stays have it.
        """
        both = {name: tally for name, tally in tallies.items() if Name(name.identity, not name.static) in tallies}
        untimed = {name: tally for name, tally in both.items() if name.static}
        stays = self.survey.stays_with(both)
        values = self.survey.stays_with(untimed, AS_WRITTEN)
        rare = {name for name in untimed if 2 * stays[name] <= stays[Name(name.identity, static=False)]}
        varying = {name for name in untimed if values[name] > 1.1 * stays[name]}
        lost = rare | varying
        return {name: tally for name, tally in tallies.items() if name not in lost}

    def _commonest_variables(self, tallies: dict[Name, Tally], most: int | None) -> dict[Name, Tally]:
        if most is None or len(tallies) <= most:
            return tallies
        stays = self.survey.stays_with(tallies)

        def rank(name: Name) -> tuple:
            uncatalogued = self.catalogue.find(name.identity) is None
            return uncatalogued, -stays[name], -tallies[name].spellings.total(), name

        ranked = sorted(tallies, key=rank)
        left_out = listing((self._name(tallies[name]) for name in ranked[most:]), 100)
        self.audit.notes.append(
            f"Of {len(tallies):,} variables, {most} are kept: first the catalogue's, then those that most stays have. "
            f"--max-variables changes that number. Left out are {left_out}."
        )
        return {name: tallies[name] for name in ranked[:most]}

    def _is_declared(self, tally: Tally) -> bool:
        return any(key(name) in self.categories for name in tally.spellings)

    def _may_be_notes(self, levels: dict[str, Counter[str]]) -> bool:
        """Whether a rare level is a sentence or, in a cohort where categories would repeat, most are rare."""
        rare = [level for level, stays in levels.items() if stays.total() < COMMON_STAYS]
        if any(len(level.split()) > LONGEST_LEVEL for level in rare):
            return True
        return np.isfinite(self.survey.until).sum() >= MANY_STAYS and 2 * len(rare) > len(levels)

    def _is_text(self, tally: Tally) -> bool:
        if self._is_declared(tally):
            return True
        entry = self.catalogue.find(self._name(tally))
        suffixed = tally.units_in_cells.total()
        if entry and entry.unit == "points":  # "4 Spontaneously" is a 4
            return False
        if entry and entry.unit and not entry.needs_unit:
            others = [text for text in tally.units_in_cells if not self._conversion(entry, text, entry.unit)]
            return len(others) > 1 and sum(tally.units_in_cells[text] for text in others) > tally.numbers
        numbers = tally.numbers + self._units_in_cells(tally).total()
        cells = tally.numbers + suffixed + tally.words.total()
        return not numbers or 2 * numbers < cells or tally.padded >= CODE_SHARE * cells

    def _without_measurements(self, textual: dict[Name, Tally]) -> dict[Name, Tally]:
        """Many distinct numbers beside a word or two, such as "haemolysed", are numbers however common the word."""
        doubtful = {
            name: tally
            for name, tally in textual.items()
            if 0 < len(tally.words) <= 2
            and tally.numbers > FEW_LEVELS
            and not (tally.padded or self._is_declared(tally))
        }
        numbers = self.survey.numbers(doubtful)
        measured = {name for name, own in numbers.items() if len(np.unique(_together(own)["value"])) > FEW_LEVELS}
        return {name: tally for name, tally in textual.items() if name not in measured}

    def _units_in_cells(self, tally: Tally) -> Counter[str]:
        """Those words after a variable's numbers that are its units: all alike, or known and of one kind."""
        suffixes = tally.units_in_cells
        if not suffixes:
            return suffixes
        first = self._main_unit(suffixes)
        units = Counter({text: count for text, count in suffixes.items() if self._conversion(None, text, first)})
        if is_unit(first):
            return units if units.total() >= 0.8 * suffixes.total() else Counter()
        return units if units == suffixes and units.total() > tally.numbers else Counter()

    def _main_unit(self, units: Counter[str]) -> str:
        """The commonest spelling of the commonest unit."""

        def total(unit: str) -> int:
            return sum(count for other, count in units.items() if self._conversion(None, other, unit) == SAME)

        return min(sorted(unit for unit, _ in units.most_common(20)), key=lambda unit: (-total(unit), -units[unit]))

    def _numeric(self, tallies: dict[Name, Tally]) -> dict[Name, Variable]:
        variables = {name: self._with_unit(tally, name.static) for name, tally in tallies.items()}
        assumed = {name for name, variable in variables.items() if self._assumed(variable, tallies[name])}
        doubtful = {name: tally for name, tally in tallies.items() if name in assumed or tally.has_sentinel}
        for name, numbers in sorted(self.survey.numbers(doubtful).items()):
            if name in assumed:
                variables[name] = self._with_likely_units(variables[name], tallies[name], numbers)
            if tallies[name].has_sentinel:
                variables[name] = _with_sentinels(variables[name], _together(numbers))
            variables[name] = self._without_padding(variables[name], _together(numbers))
        return variables

    def _without_padding(self, variable: Variable, numbers: np.ndarray) -> Variable:
        """Put 0 out of range where it is most of the values, and no ICU's median is near it. It then means missing."""
        entry = self.catalogue.find(variable.concept) if variable.concept else None
        zeros = numbers["count"][numbers["value"] == 0].sum()
        if entry and entry.median and entry.median[0] >= 0.1 and 2 * zeros > max(numbers["count"].sum(), MANY_VALUES):
            return replace(variable, low=max(variable.low, 0.01))
        return variable

    def _with_unit(self, tally: Tally, static: bool) -> Variable:
        name = self._name(tally)
        entry = self.catalogue.find(name)
        spellings = {
            spelled: self.naming.given_unit(spelled) or self.naming.meaning(spelled)[1]
            for spelled in sorted(tally.spellings)
        }
        variable = Variable(name, static=static, spellings=tuple(spellings.items()))
        units = tally.units + Counter({unit: tally.bare[spelled] for spelled, unit in spellings.items() if unit})
        in_cells = self._units_in_cells(tally)
        if entry and entry.needs_unit and not (units or in_cells):
            entry = None
        if entry and entry.unit and all(self._conversion(entry, unit, entry.unit) for unit in units):
            variable = _as_concept(replace(variable, unit=entry.unit), entry)
            # With a fallback unit, a bare number's size tells its unit.
            return variable if entry.fallback_unit else self._with_need_of_unit(variable, entry, tally)
        own = self._main_unit(units or in_cells) if units or in_cells else None
        if own and not all(self._conversion(None, unit, own) for unit in units):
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
        converted = sum(count for unit, count in units if self._conversion(entry, unit, own) not in (SAME, None))
        bare = sum(tally.bare[name] for name, unit in variable.spellings if unit is None)
        many = converted >= max(bare, CONVERTED_SHARE * tally.numbers, 1)
        return replace(variable, needs_unit=many or bool(entry and entry.needs_unit))

    def _conversion(self, entry: Concept | None, unit: str, target: str) -> Conversion | None:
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

    def _textual(self, tallies: dict[Name, Tally]) -> dict[Name, Variable]:
        found = {}
        for name, stays in sorted(self.survey.stays_by_text(tallies).items()):
            spellings = tuple((spelled, None) for spelled in sorted(tallies[name].spellings))
            variable = Variable(self._name(tallies[name]), static=name.static, spellings=spellings)
            levels: dict[str, Counter[str]] = defaultdict(Counter)
            for text, count in stays.items():
                sex = read_sex(text) if name.identity == "sex" else None
                levels[sex or key(text)][text] += count
            kept = sorted(levels, key=lambda level: (-levels[level].total(), level))
            if len(kept) > FEW_LEVELS or (not self._is_declared(tallies[name]) and self._may_be_notes(levels)):
                kept = [level for level in kept[:MAX_LEVELS] if levels[level].total() >= COMMON_STAYS]
            if not kept:
                self.audit.notes.append(f"{variable.name} is left out: it looks like an id or free text.")
                continue
            if len(kept) < len(levels):
                self.audit.notes.append(
                    f"Of the {len(levels):,} categories of {variable.name}, the {len(kept)} commonest are kept."
                )
            variable = replace(variable, levels=tuple(commonest(levels[level]) for level in sorted(kept)))
            entry = self.catalogue.find(variable.name)
            if entry and not entry.unit:
                variable = replace(variable, concept=entry.name, definition=entry.definition)
            found[name] = variable
        return found


def _together(by_spelling: dict[str, np.ndarray]) -> np.ndarray:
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


def _check_channels(count: int) -> None:
    if count > limits.VARIABLES:
        raise InputError(
            f"The data has {count:,} variables, counting each category, and the limit is "
            f"{limits.VARIABLES:,}. Choose with --variables or --max-variables."
        )
