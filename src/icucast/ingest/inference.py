"""Which variables the events hold, and the type, unit, range and levels of each.

Only events up to a stay's last prediction time are looked at, and their order makes no difference.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import is_missing, key, read_number, spelling
from icucast.catalogue.concepts import Catalogue, Concept
from icucast.catalogue.units import SAME, Conversion
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Variable
from icucast.errors import InputError, listing
from icucast.ingest.coding import IMPLAUSIBLE, STATUSES, Coder, RowForm
from icucast.ingest.gathering import BLOCK

FEW_LEVELS = 12  # up to this many, all are kept
MAX_LEVELS = 40
LEVEL_STAYS = 5  # among more than a few, a rarer level may be a name or a note, and must not enter a model
CODE_SHARE = 0.05  # of cells with leading zeros, which makes a variable's numbers codes
CONVERTED_SHARE = 0.1  # of numbers in other units, from which one without a unit may be in any


class Name(NamedTuple):
    """What tells one variable from another. A name may occur twice: once static, once timed."""

    key: str
    static: bool


AS_WRITTEN = pl.col("text").fill_null(pl.col("value").cast(pl.String).str.strip_suffix(".0").cast(pl.Categorical))


@dataclass
class Tally:
    """What was seen of one variable."""

    spellings: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # of its numbers
    units_in_cells: Counter[str] = field(default_factory=Counter)  # as in "88 bpm"
    numbers: int = 0
    padded: int = 0  # numbers with leading zeros
    words: int = 0  # cells that are no number

    def add(self, name: str, unit: str | None, word: str | None, rows: int) -> None:
        self.spellings[name] += rows
        number = None if word is None else read_number(word)
        if word is not None and number is None:
            self.words += rows
        elif number and number.unit:
            self.units_in_cells[number.unit] += rows
        else:
            self.numbers += rows
            if number and number.padded:
                self.padded += rows
            if unit is not None and not is_missing(unit):
                self.units[spelling(unit)] += rows


@dataclass
class Inference:
    events: pl.DataFrame
    until: np.ndarray  # for each row of the records' stays, its last prediction time or NaN
    catalogue: Catalogue
    audit: Audit

    def variables(
        self, wanted: Callable[[str], bool], categories: Collection[str], most: int | None
    ) -> tuple[Variable, ...]:
        """The `wanted` variables, or the `most` commonest of them, sorted by name."""
        tallies = {name: tally for name, tally in self._tallies().items() if wanted(_commonest(tally.spellings))}
        tallies = self._commonest_variables(self._without_lost_times(tallies), most)
        _check_channels(len(tallies))
        textual = {name for name, tally in tallies.items() if name.key in categories or self._is_text(tally)}
        found = self._textual({name: tallies[name] for name in textual})
        numeric = {name: self._numeric(tallies[name], name.static) for name in sorted(tallies.keys() - textual)}
        found |= self._in_range(numeric, tallies)
        _check_channels(sum(len(variable.channels) for variable in found.values()))
        return tuple(found[name] for name in sorted(found))

    def _visible(self, tallies: Iterable[Tally] | None = None) -> Iterable[pl.LazyFrame]:
        """Blocks of the events up to each stay's last prediction time: all, or those of some variables."""
        names = None if tallies is None else [name for tally in tallies for name in tally.spellings]
        if names == []:
            return
        until = pl.lit(pl.Series(self.until).fill_nan(None)).gather(pl.col("stay"))
        time = pl.col("time")
        for block in self.events.iter_slices(4 * BLOCK):
            rows = block.lazy() if names is None else block.lazy().filter(pl.col("variable").is_in(names))
            yield rows.filter(time.fill_null(0).is_between(0, until)).with_columns(static=time.is_null())

    def _tallies(self) -> dict[Name, Tally]:
        tallies: dict[Name, Tally] = defaultdict(Tally)
        word = pl.when(pl.col("value").is_null()).then("text")
        for rows in self._visible():
            filled = rows.filter(pl.col("value").is_not_null() | pl.col("text").is_not_null())
            forms = filled.group_by("variable", "static", "unit", word).len().collect()
            for name, static, unit, text, count in forms.iter_rows():
                if key(name or "") and (text is None or not is_missing(text)):
                    tallies[Name(key(name), static)].add(name, unit, text, count)
        return tallies

    def _stays_with(self, tallies: dict[Name, Tally], *by: pl.Expr) -> Counter[Name]:
        """The stays that have each variable; with `by`, a stay counts once for each value of that."""
        columns = [pl.col("variable", "static", "stay"), *by]
        pairs = [rows.select(columns).unique().collect() for rows in self._visible(tallies.values())]
        stays: Counter[Name] = Counter()
        if pairs:
            for name, static, count in pl.concat(pairs).unique().group_by("variable", "static").len().iter_rows():
                stays[Name(key(name), static)] += count
        return stays

    def _without_lost_times(self, tallies: dict[Name, Tally]) -> dict[Name, Tally]:
        """Leave out rows of a timed variable that lost their time. They look static, but may be from later.

        A real fact, such as the weight at admission, has one value in each stay, and most stays have it.
        """
        both = {name: tally for name, tally in tallies.items() if Name(name.key, not name.static) in tallies}
        untimed = {name: tally for name, tally in both.items() if name.static}
        stays = self._stays_with(both)
        values = self._stays_with(untimed, AS_WRITTEN)
        rare = {name for name in untimed if 2 * stays[name] <= stays[Name(name.key, static=False)]}
        varying = {name for name in untimed if values[name] > 1.1 * stays[name]}
        lost = rare | varying
        return {name: tally for name, tally in tallies.items() if name not in lost}

    def _commonest_variables(self, tallies: dict[Name, Tally], most: int | None) -> dict[Name, Tally]:
        if most is None or len(tallies) <= most:
            return tallies
        stays = self._stays_with(tallies)
        ranked = sorted(tallies, key=lambda name: (-stays[name], -tallies[name].spellings.total(), name))
        self.audit.notes.append(
            f"Of {len(tallies):,} variables, the {most} that most stays have are kept. "
            "--max-variables changes that number."
        )
        return {name: tallies[name] for name in ranked[:most]}

    def _is_text(self, tally: Tally) -> bool:
        entry = self.catalogue.find(_commonest(tally.spellings))
        suffixed = tally.units_in_cells.total()
        if entry and entry.unit:  # "4 Spontaneously" and "3 To speech" are grades, not numbers with units
            grades = [text for text in tally.units_in_cells if not self._conversion(entry, text, entry.unit)]
            return len(grades) > 1 and sum(tally.units_in_cells[text] for text in grades) > tally.numbers
        numbers = tally.numbers + (suffixed if len(set(map(key, tally.units_in_cells))) == 1 else 0)
        cells = tally.numbers + suffixed + tally.words
        return 2 * numbers < cells or tally.padded >= CODE_SHARE * cells

    def _numeric(self, tally: Tally, static: bool) -> Variable:
        name = _commonest(tally.spellings)
        entry = self.catalogue.find(name)
        units = tally.units
        if not units and tally.units_in_cells.total() > tally.numbers:
            units = Counter([_commonest(tally.units_in_cells)])
        if entry and entry.unit and all(self._conversion(entry, unit, entry.unit) for unit in units):
            variable = _as_concept(Variable(name, entry.unit, static), entry)
            # With a fallback unit, a bare number's size tells its unit.
            return variable if entry.fallback_unit else self._with_need_of_unit(variable, entry, tally)
        own = _commonest(units) if units else None
        if own and not all(self._conversion(None, unit, own) for unit in units):
            raise InputError(
                f"{name} is given in {listing(sorted(units))}, which cannot be converted into one unit. Correct the "
                "units, add the conversion with --catalogue, or leave the variable out with --drop."
            )
        variable = self._with_need_of_unit(Variable(name, own, static), None, tally)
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
        converted = sum(count for unit, count in tally.units.items() if self._conversion(entry, unit, own) != SAME)
        bare = tally.numbers - tally.units.total()
        if converted < max(bare, CONVERTED_SHARE * tally.numbers, 1):
            return variable
        if bare:
            self.audit.notes.append(
                f"{bare:,} of the values of {variable.name} have no unit, and are dropped: others are not in {own}."
            )
        return replace(variable, needs_unit=True)

    def _conversion(self, entry: Concept | None, unit: str, target: str) -> Conversion | None:
        return self.catalogue.conversion(entry.name if entry else None, key(unit), key(target))

    def _in_range(self, variables: dict[Name, Variable], tallies: dict[Name, Tally]) -> dict[Name, Variable]:
        """Unlink from the catalogue each variable that has no stated unit and mostly implausible values."""
        unstated = [name for name, item in variables.items() if item.concept and not tallies[name].units]
        coder = Coder([variables[name] for name in unstated], self.catalogue)
        counts = np.zeros((len(unstated) + 1, 2), np.int64)
        for rows in self._visible(tallies[name] for name in unstated):
            seen = rows.drop_nulls("value").group_by("variable", "static", "value").len().collect()
            names = seen.select("variable", "static").unique().with_row_index("form")
            seen = seen.join(names, on=["variable", "static"])
            forms = [RowForm(name, None, None, static) for _, name, static in names.iter_rows()]
            coded = coder.code_forms(forms, seen["form"].to_numpy(), seen["value"].to_numpy())
            outside = (coded.status == STATUSES.index(IMPLAUSIBLE)).astype(np.int8)
            np.add.at(counts, (coded.variable, outside), seen["len"].to_numpy())
        result = dict(variables)
        for name, (inside, outside) in zip(unstated, counts, strict=False):
            if outside > inside:
                item = variables[name]
                self.audit.notes.append(
                    f"Most values of {item.name} are outside {item.low:g} to {item.high:g} "
                    f"{item.unit}, and no unit is stated. It is taken as it is, with no "
                    f"range, and not as the catalogue's {item.concept}."
                )
                result[name] = Variable(item.name, None, item.static, item.summary)
        return result

    def _textual(self, tallies: dict[Name, Tally]) -> dict[Name, Variable]:
        spellings: dict[Name, dict[str, Counter[str]]] = {name: defaultdict(Counter) for name in tallies}
        columns = "variable", "static", AS_WRITTEN, "stay"
        if pairs := [rows.select(columns).unique().collect() for rows in self._visible(tallies.values())]:
            counted = pl.concat(pairs).unique().group_by("variable", "static", "text").len()
            for name, static, text, stays in counted.iter_rows():
                if (key(name), static) in spellings and not is_missing(text):
                    spellings[Name(key(name), static)][key(text)][text] += stays
        found = {}
        for name, levels in sorted(spellings.items()):
            variable = Variable(_commonest(tallies[name].spellings), static=name.static)
            kept = sorted(levels, key=lambda level: (-levels[level].total(), level))
            if len(kept) > FEW_LEVELS:
                kept = [level for level in kept[:MAX_LEVELS] if levels[level].total() >= LEVEL_STAYS]
            if not kept:
                self.audit.notes.append(f"{variable.name} is left out: it looks like an id or free text.")
                continue
            if len(kept) < len(levels):
                self.audit.notes.append(
                    f"Of the {len(levels):,} categories of {variable.name}, the {len(kept)} commonest are kept."
                )
            entry = self.catalogue.find(variable.name)
            found[name] = replace(
                variable,
                levels=tuple(_commonest(levels[level]) for level in sorted(kept)),
                concept=entry.name if entry and not entry.unit else None,
            )
        return found


def _as_concept(variable: Variable, entry: Concept) -> Variable:
    return replace(variable, summary=entry.summary, concept=entry.name, low=entry.low, high=entry.high)


def _check_channels(count: int) -> None:
    if count > limits.VARIABLES:
        raise InputError(
            f"The data has {count:,} variables, counting each category, and the limit is "
            f"{limits.VARIABLES:,}. Choose with --variables or --max-variables."
        )


def _commonest(counts: Counter[str]) -> str:
    return spelling(min(counts, key=lambda text: (-counts[text], spelling(text))))
