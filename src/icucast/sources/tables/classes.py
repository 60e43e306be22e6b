"""An outcome of several classes, as a binary outcome for each class."""

import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import key, spelling
from icucast.cohort.cohort import Outcome
from icucast.errors import InputError, listing
from icucast.sources.tables.columns import missing_as_null, without_zero_decimals

MAX_GRADES = 10  # with more distinct whole numbers, they are a quantity
MIN_ROWS = 5  # of a class, for a column to look like classes


def class_names(cells: pl.Series) -> pl.Series:
    """Each label's class, in its commonest spelling; null where it is unknown."""
    text = without_zero_decimals(missing_as_null(cells.cast(pl.String).str.strip_chars()))
    counts = Counter(text.drop_nulls())
    names: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        names.setdefault(key(label), spelling(label))
    return text.replace({label: names[key(label)] for label in counts})


def by_class(column: str, cells: pl.Series, learned: Sequence[Outcome] = ()) -> dict[Outcome, np.ndarray]:
    """The labels of each class against the rest. The classes are those `learned` by a model, or else those found."""
    names = class_names(cells)
    found = {key(name): name for name in names.drop_nulls().unique().sort()}
    if len(found) > limits.CLASSES:
        raise InputError(
            f"{column} has {len(found):,} classes, such as {listing(found.values(), 3)}, and the limit is "
            f"{limits.CLASSES}. Merge some, or choose another outcome with --outcome."
        )
    if not learned and len(found) < 2:
        raise InputError(f"{column} has fewer than two classes, so there is nothing to learn. Check that column.")
    outcomes = learned or [Outcome(f"{column}={name}", family=column, classes=len(found)) for name in found.values()]
    own = {key(outcome.name.removeprefix(f"{outcome.family}=")): outcome for outcome in outcomes}
    if len(own) == outcomes[0].classes and (unknown := [found[name] for name in found if name not in own]):
        raise InputError(
            f"{column} has the class {listing(unknown)}, which the model lacks. It knows "
            f"{listing((outcome.name for outcome in outcomes), limits.CLASSES)}. Use one of those, or leave it empty."
        )
    return {outcome: (names == found.get(name, "")).cast(pl.Float64).to_numpy() for name, outcome in own.items()}


def unlike_classes(cells: pl.Series) -> str:
    """Why a column of text beside other outcomes is more likely a remark than an outcome, if it is."""
    counts = Counter(class_names(cells).drop_nulls())
    if len(counts) > limits.CLASSES:
        return f"It has {len(counts):,} different texts."
    if rare := sorted(name for name, count in counts.items() if count < MIN_ROWS):
        return f"As classes, these would be too rare to learn: {listing(rare)}. Merge them with others."
    return ""


def refuse_ambiguous(where: str, column: str, values: pl.Series) -> None:
    """A few whole numbers may be codes, whose order and distances mean nothing, or a quantity."""
    distinct = values.drop_nulls().unique().sort()
    few = 1 < len(distinct) <= min(MAX_GRADES, values.count() / MIN_ROWS)
    if few and (distinct == distinct.round()).all():
        name = shlex.quote(column)
        raise InputError(
            f"{where}: {column} holds only {listing((f'{value:g}' for value in distinct), MAX_GRADES)}. Say whether "
            f"these are classes, with --classes {name}, or a quantity, with --numeric {name}."
        )
