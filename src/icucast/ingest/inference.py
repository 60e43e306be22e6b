"""Which variables the events hold, whether each is a number or a category, and a category's levels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np

from icucast import limits
from icucast.catalogue.cells import key, read_sex
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Variable
from icucast.errors import InputError, listing
from icucast.ingest.losses import COMMON_STAYS
from icucast.ingest.magnitudes import MANY_STAYS
from icucast.ingest.numeric import NumericInference, together
from icucast.ingest.tallies import AS_WRITTEN, Name, Survey, Tally, commonest

FEW_LEVELS = 12  # up to this many, all are kept; among more, a rare one may be a name or a note
MAX_LEVELS = 40
LONGEST_LEVEL = 3  # words, in a category that few stays have
CODE_SHARE = 0.05  # of cells with leading zeros, which makes a variable's numbers codes


@dataclass
class Inference:
    survey: Survey
    categories: Collection[str]  # the keys of the names whose numbers are codes
    audit: Audit
    unused: list[tuple[str, bool]] = field(default_factory=list)  # each name in no variable, and whether it is static

    def __post_init__(self) -> None:
        self.catalogue = self.survey.naming.catalogue
        self.numeric = NumericInference(self.survey, self.audit)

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
        found = self._textual(textual) | self.numeric.variables(numeric)
        _check_channels(sum(len(variable.channels) for variable in found.values()))
        self.unused = sorted(seen - {(spelled, name.static) for name in found for spelled in tallies[name].spellings})
        for variable in found.values():
            if len(names := {key(spelled): spelled for spelled, _ in variable.spellings}) > 1:
                self.audit.notes.append(f"{listing(names.values())} are read as one variable, {variable.name}.")
        return tuple(sorted(found.values(), key=lambda variable: (key(variable.name), variable.static)))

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
        left_out = listing((self.survey.name_of(tallies[name]) for name in ranked[most:]), 100)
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
        entry = self.catalogue.find(self.survey.name_of(tally))
        suffixed = tally.units_in_cells.total()
        if entry and entry.unit == "points":  # "4 Spontaneously" is a 4
            return False
        if entry and entry.unit and not entry.needs_unit:
            others = [text for text in tally.units_in_cells if not self.numeric.conversion(entry, text, entry.unit)]
            return len(others) > 1 and sum(tally.units_in_cells[text] for text in others) > tally.numbers
        numbers = tally.numbers + self.numeric.units_in_cells(tally).total()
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
        measured = {name for name, own in numbers.items() if len(np.unique(together(own)["value"])) > FEW_LEVELS}
        return {name: tally for name, tally in textual.items() if name not in measured}

    def _textual(self, tallies: dict[Name, Tally]) -> dict[Name, Variable]:
        found = {}
        for name, stays in sorted(self.survey.stays_by_text(tallies).items()):
            spellings = tuple((spelled, None) for spelled in sorted(tallies[name].spellings))
            variable = Variable(self.survey.name_of(tallies[name]), static=name.static, spellings=spellings)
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


def _check_channels(count: int) -> None:
    if count > limits.VARIABLES:
        raise InputError(
            f"The data has {count:,} variables, counting each category, and the limit is "
            f"{limits.VARIABLES:,}. Choose with --variables or --max-variables."
        )
