"""Variables, levels, units and outcomes in a clinician's words, wherever the catalogue or the source knows them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from icucast.catalogue.cells import read_sex
from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Outcome, Variable
from icucast.settings import read_toml

_WORDS = Path(__file__).with_name("words.toml")
_NO_AND_YES = {"0": "no", "1": "yes"}


class Words(TypedDict):
    """What to call one variable."""

    name: str
    unit: str | None
    levels: dict[str, str]  # by the text or the number in the data; any other level keeps its spelling


def words_for(variables: Sequence[Variable], *sources: str) -> dict[str, Words]:
    """The words for each variable, and for the other columns of these formats, by their names in the data."""
    words = {variable.name: _of_variable(variable) for variable in variables}
    for source in sources:
        for name, known in _known()["sources"].get(source, {}).items():
            words[name] = Words(name=known.get("name", name), unit=known.get("unit"), levels=known.get("levels", {}))
    return words


def outcome_in_words(outcome: Outcome) -> str:
    """Such as "sepsis within 6 h" for `sepsis_within_6h`, and "discharge: home" for `discharge=home`."""
    family = outcome.family.replace("_", " ")
    if outcome.within is not None and family:
        return f"{family} within {outcome.within:g}\N{NO-BREAK SPACE}h"
    if outcome.classes:
        return f"{family}: {outcome.name.removeprefix(f'{outcome.family}=')}"
    return outcome.name.replace("_", " ")


def _of_variable(variable: Variable) -> Words:
    """A variable of the user's own catalogue keeps its name, as does one that is in none."""
    unit = _known()["units"].get(variable.unit, variable.unit) or None
    concept = load_catalogue().find(variable.concept) if variable.concept else None
    if concept is None or concept.name != variable.concept:
        return Words(name=variable.name, unit=unit, levels={})
    levels = _NO_AND_YES if concept.occurrence else {}
    if concept.name == "sex":
        levels = {level: sex for level in variable.levels or ("0", "1") if (sex := read_sex(level, variable.unit))}
    name = _known()["variables"].get(concept.name, concept.name.replace("_", " "))
    return Words(name=name, unit=unit, levels=levels)


@cache
def _known() -> dict[str, Any]:
    return read_toml(_WORDS)
