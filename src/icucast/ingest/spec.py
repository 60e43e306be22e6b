"""What the options, and the model where there is one, ask of a cohort. Raw and prepared data share it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from icucast import limits
from icucast.catalogue.cells import key
from icucast.catalogue.concepts import Catalogue, plain_name
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import Outcome, Stays, Variable
from icucast.cohort.families import families
from icucast.cohort.labels import Labels
from icucast.errors import InputError, listing
from icucast.ingest.coding import Coder
from icucast.ingest.derived import derivable, with_parts
from icucast.ingest.naming import SOURCE_UNITS, Naming
from icucast.sources.options import ReadOptions
from icucast.sources.stays import in_split

HORIZON = 14 * 24.0  # events are stored up to here at least, so that later labels may have other times


class Template(Protocol):
    """A model, or its training cohort."""

    @property
    def variables(self) -> tuple[Variable, ...]: ...
    @property
    def outcomes(self) -> tuple[Outcome, ...]: ...
    @property
    def step(self) -> float: ...
    @property
    def hours(self) -> float | None: ...
    @property
    def span(self) -> str: ...


@dataclass(frozen=True)
class CohortSpec:
    options: ReadOptions
    catalogue: Catalogue
    like: Template | None = None  # the model that will score the cohort; its variables are used, not inferred

    def naming(self, source: str, names: Collection[str]) -> Naming:
        """What the data's `names` mean. An option that names none of them, nor a model's variable, is refused."""
        options = self.options
        naming = Naming(self.catalogue, {**SOURCE_UNITS.get(source, {}), **options.unit}, options.rename)
        if options.unit or options.rename:
            learned = [variable.name for variable in self.like.variables] if self.like else []
            spelled = {plain_name(name) for name in (*names, *learned)}
            known = {naming.identity(other) for name in (*names, *learned) for other in naming.other_names(name)}
            for name in options.rename:
                if plain_name(name) not in spelled and not self.like:  # new stays need not have every name
                    raise no_match("rename", name, names)
            for name in options.unit:
                if naming.identity(name) not in known:
                    raise no_match("unit", name, names)
        return naming

    def facts_by(self) -> float:
        """The hour by which a timed value must have come, to stand for a model's static fact."""
        return (self.like.hours or self.like.step) if self.like else 0.0

    def step(self, default: float = 1.0) -> float:
        asked = None if self.options.step is None else float(self.options.step)
        if self.like and asked not in (None, self.like.step):
            raise InputError(f"The model has steps of {self.like.step:g} hours. Leave out --step.")
        return self.like.step if self.like else asked or default

    def hours(self, default: float | None) -> float | None:
        return self.options.hours or (self.like.hours if self.like else default)

    def last_hour(self, step: float) -> float:
        """The hour up to which a window rolls. A model that scores stays says itself which hours are too late."""
        return self.options.hours or min(np.inf if self.like else HORIZON, limits.STEPS * step)

    def within(self) -> tuple[float, ...]:
        """The horizons. A model remembers its own."""
        if self.like is None:
            return self.options.within
        learned = sorted({outcome.within for outcome in self.like.outcomes if outcome.within})
        if other := [f"{hours:g}" for hours in self.options.within if hours not in learned]:
            raise InputError(f"The model has no outcome within {listing(other)} hours. Leave out --within.")
        return tuple(learned)

    def learned(self) -> tuple[Outcome, ...] | None:
        """The model's outcomes as labels or rules give them: once for all the horizons of each."""
        if self.like is None:
            return None
        given = (Outcome(item.family) if item.within else item for item in self.like.outcomes)
        return tuple(dict.fromkeys(given))

    def asked(self) -> tuple[str, ...]:
        """The names under which to look for the outcomes that --outcome names, or else for the model's."""
        families = {item.name: item.family for item in self.like.outcomes if item.within} if self.like else {}
        names = [families.get(name, name) for name in self.options.outcome]
        return tuple(dict.fromkeys(names or [outcome.name for outcome in self.learned() or ()]))

    def in_split(self, splits: np.ndarray, audit: Audit) -> np.ndarray:
        """Which stays --split keeps, given the split of each."""
        chosen = in_split(splits, self.options.split)
        if self.options.split is not None:
            audit.flow.append((f"in the split {self.options.split}", int(chosen.sum())))
        return chosen

    def outcomes(self, labels: Labels) -> Labels:
        """The labels of the outcomes that the model knows and --outcome names."""
        if self.like:
            _refuse_unknown_classes(labels.outcomes, self.like.outcomes)
            labels = labels.only([outcome.name for outcome in self.like.outcomes], required=False)
            learned = {outcome.name: outcome for outcome in self.like.outcomes}
            labels = replace(labels, outcomes=tuple(learned[outcome.name] for outcome in labels.outcomes))
        if not self.options.outcome:
            return labels
        return labels.only(self.options.outcome, required=not self.like or bool(labels.outcomes))

    def wanted(
        self,
        names: Collection[str],
        other_names: Callable[[str], list[str]],
        keep: tuple[str, ...] | None = None,
        drop: tuple[str, ...] = (),
    ) -> Callable[[str], bool]:
        """Whether a variable is an input, by the options and by a task set's `keep` and `drop`.

        `other_names` gives all the names by which these may refer to one of the data's.
        """
        options = self.options
        catalogue = self.catalogue
        spelled = {key(name) for name in names}

        def matcher(given: tuple[str, ...], exact: Collection[str] = ()) -> Callable[[str], bool]:
            # A name that the data has means that variable alone; any other, all its catalogue spellings.
            if not given:
                return lambda name: False
            members = catalogue.expand(given)
            own = {key(name) for name in members if key(name) in exact}
            others = {catalogue.identity(name) for name in members if key(name) not in own}
            return lambda name: any(key(one) in own or catalogue.identity(one) in others for one in other_names(name))

        for option in ("variables", "drop"):
            for name in getattr(options, option):
                if not any(map(matcher((name,), spelled), [*names, *derivable(names, catalogue)])):
                    raise no_match(option, name, names)
        chosen = with_parts(options.variables or keep or (), catalogue)
        kept = matcher((*chosen, *options.static), spelled if options.variables else ()) if chosen else None
        dropped = matcher(options.drop, spelled)
        dropped_by_tasks = matcher(drop)
        return lambda name: (kept is None or kept(name)) and not dropped(name) and not dropped_by_tasks(name)

    def wanted_by_model(self, names: Collection[str], coder: Coder) -> Callable[[str], bool]:
        """The same at scoring, where an option may use the data's name for a variable or the model's."""

        def other_names(name: str) -> list[str]:
            return [*coder.naming.other_names(name), *(coder.variables[place].name for place in coder.places(name))]

        return self.wanted([*names, *(variable.name for variable in coder.variables)], other_names)


def _refuse_unknown_classes(given: Sequence[Outcome], learned: Sequence[Outcome]) -> None:
    """A model that has all its classes gives no chance to another, whose stays would pass for negatives of each."""
    for family, members in families(learned).items():
        names = [learned[index].name for index in members]
        if len(names) == learned[members[0]].classes:
            labelled = [outcome.name for outcome in given if outcome.classes and key(outcome.family) == key(family)]
            if unknown := [name for name in labelled if key(name) not in map(key, names)]:
                raise InputError(
                    f"The labels have the class {listing(unknown)}, which the model lacks. It knows "
                    f"{listing(names, limits.CLASSES)}. Use one of those, or leave such labels empty."
                )


def no_match(option: str, name: str, names: Collection[str]) -> InputError:
    return InputError(f"--{option} {name} matches no variable. They are: {listing(sorted(set(names)), 50)}.")


def select_stays(stays: Stays, chosen: np.ndarray) -> tuple[Stays, np.ndarray]:
    """The stays chosen by a mask or by indices, and the new index of each old stay, or -1."""
    columns = {name: getattr(stays, name)[chosen] for name in ("id", "patient", "start", "end", "split")}
    places = np.full(len(stays.id), -1)
    places[chosen] = np.arange(len(columns["id"]))
    others = {name: cells[chosen] for name, cells in stays.columns.items()}
    return replace(stays, **columns, columns=others), places


def renumber(labels: Labels, places: np.ndarray) -> Labels:
    """The labels of the stays that `select_stays` kept, under their new indices."""
    rows = replace(labels.rows, stay=places[labels.rows.stay])
    return replace(labels, rows=rows[rows.stay >= 0])
