"""Counts of what the events hold, by variable. Only events up to a stay's last prediction time are looked at."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from icucast.catalogue.cells import ZERO_WORDS, is_missing, key, read_number, spelling, stated_unit
from icucast.catalogue.sentinels import SENTINELS
from icucast.ingest.gathering import BLOCK
from icucast.ingest.naming import Naming

AS_WRITTEN = pl.col("text").fill_null(pl.col("value").cast(pl.String).str.strip_suffix(".0").cast(pl.Categorical))
IS_SENTINEL = pl.col("value").is_in(pl.Series(SENTINELS).implode())
# A number, how often it occurs, whether its row states a unit, and whether it may be a code for missing.
NUMBERS = np.dtype([("value", "f4"), ("count", "i8"), ("stated", "?"), ("sentinel", "?")])


class Name(NamedTuple):
    """What tells one variable from another. A name may occur twice: once static, once timed."""

    identity: str
    static: bool


@dataclass
class Tally:
    """What was seen of one variable.

    Cells such as "NEG" and "9H" are numbers among numbers and words among words, so they count as neither.
    """

    spellings: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # of its numbers
    units_in_cells: Counter[str] = field(default_factory=Counter)  # as in "88 bpm"
    bare: Counter[str] = field(default_factory=Counter)  # numbers without a unit, by spelling
    numbers: int = 0
    padded: int = 0  # numbers with leading zeros
    words: Counter[str] = field(default_factory=Counter)  # cells that are no number
    has_sentinel: bool = False

    def add(self, name: str, unit: str | None, word: str | None, rows: int) -> None:
        self.spellings[name] += rows
        number = None if word is None else read_number(word)
        if word is not None and (number is None or number.unit == "+"):
            if key(word) not in ZERO_WORDS:
                self.words[key(word)] += rows
            return
        if number and number.unit and not number.may_be_flag:
            self.units_in_cells[number.unit] += rows
            return
        if not (number and number.flagged and str(word).isalnum()):
            self.numbers += rows
        if number and number.padded:
            self.padded += rows
        if stated := stated_unit(unit):
            self.units[stated] += rows
        else:
            self.bare[name] += rows


@dataclass
class Survey:
    """Questions to the events. Their order makes no difference to an answer."""

    events: pl.DataFrame
    until: np.ndarray  # for each row of the records' stays, its last prediction time or NaN
    naming: Naming

    def name_of(self, tally: Tally) -> str:
        """What the variable with this tally is called."""
        return self.naming.meaning(commonest(tally.spellings))[0]

    def name(self, spelled: str, static: bool) -> Name:
        return Name(self.naming.identity(spelled), static)

    def forms(self) -> list[tuple[str, bool, str | None, str | None, bool, int]]:
        """Each name, whether it is static, unit, text that is no plain number, whether it is a sentinel, and count."""
        value = pl.col("value")
        word = pl.when(value.is_null()).then("text")
        sentinel = IS_SENTINEL.alias("sentinel")
        forms = []
        for rows in self._visible():
            filled = rows.filter(value.is_not_null() | pl.col("text").is_not_null())
            forms += filled.group_by("variable", "static", "unit", word, sentinel).len().collect().rows()
        return [form for form in forms if key(form[0] or "") and (form[3] is None or not is_missing(form[3]))]

    def stays_with(self, tallies: dict[Name, Tally], *by: pl.Expr) -> Counter[Name]:
        """The stays that have each variable; with `by`, a stay counts once for each value of that."""
        stays: Counter[Name] = Counter()
        for name, _, count in self._distinct(tallies, pl.col("stay"), *by, group=()):
            stays[name] += count
        return stays

    def stays_by_text(self, tallies: dict[Name, Tally]) -> dict[Name, Counter[str]]:
        """The stays that have each value of each variable, as it was written."""
        stays: dict[Name, Counter[str]] = {name: Counter() for name in tallies}
        for name, (text,), count in self._distinct(tallies, AS_WRITTEN, pl.col("stay"), group=("text",)):
            if not is_missing(text):
                stays[name][text] += count
        return stays

    def numbers(self, tallies: dict[Name, Tally]) -> dict[Name, dict[str, np.ndarray]]:
        """For each spelling of each variable, its distinct numbers as `NUMBERS`."""
        counted = [
            rows.drop_nulls("value").group_by("variable", "static", "value", "unit").len().collect()
            for rows in self._visible(tallies.values())
        ]
        found: dict[Name, dict[str, np.ndarray]] = defaultdict(dict)
        if counted:
            table = pl.concat(counted)
            stated = pl.col("unit").is_in([unit for unit in table["unit"].unique() if stated_unit(unit)])
            table = table.with_columns(stated=stated.fill_null(False), sentinel=IS_SENTINEL)
            for (spelled, static), rows in table.partition_by("variable", "static", as_dict=True).items():
                name = self.name(spelled, static)
                if name in tallies and spelled in tallies[name].spellings:
                    columns = [rows[column].to_numpy() for column in ("value", "len", "stated", "sentinel")]
                    found[name][spelled] = np.rec.fromarrays(columns, NUMBERS).view(NUMBERS, np.ndarray)
        return found

    def _distinct(
        self, tallies: dict[Name, Tally], *columns: pl.Expr, group: tuple[str, ...]
    ) -> Iterable[tuple[Name, list, int]]:
        """How many distinct rows of `columns` each spelling has, for each value of those in `group`."""
        blocks = [rows.select("variable", "static", *columns).unique() for rows in self._visible(tallies.values())]
        if blocks:
            distinct = pl.concat([rows.collect() for rows in blocks]).unique()
            for spelled, static, *values, count in distinct.group_by("variable", "static", *group).len().iter_rows():
                name = self.name(spelled, static)
                if name in tallies and spelled in tallies[name].spellings:
                    yield name, values, count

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


def commonest(counts: Counter[str]) -> str:
    """The commonest spelling; of equals, the first in the alphabet."""
    return spelling(min(counts, key=lambda text: (-counts[text], spelling(text))))
