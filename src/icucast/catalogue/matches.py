"""The catalogue's nearest variable to a name that it lacks. It is only ever shown to the user, never applied."""

import difflib
import re
from collections.abc import Sequence

from icucast import limits
from icucast.catalogue.concepts import Catalogue, plain_name
from icucast.errors import listing


def close_match(name: str, catalogue: Catalogue) -> str | None:
    """The variable whose name is spelled most like this one, or is one of its words."""
    known = {plain_name(alias): entry.name for entry in catalogue.entries for alias in (*entry.aliases, entry.name)}
    if alike := difflib.get_close_matches(plain_name(name)[:100], known, n=1, cutoff=0.8):
        return known[alike[0]]
    words = re.findall(r"[^\W_]+", name.casefold())[:20]
    phrases = ["".join(words[first : first + length]) for length in (3, 2, 1) for first in range(len(words))]
    return next((known[phrase] for phrase in phrases if phrase in known and len(phrase) > 2), None)


def with_close_matches(names: Sequence[str], catalogue: Catalogue) -> str:
    """List names for the audit, such as "Hart rate (heart_rate?), Pain"."""
    shown = list(names)
    for place, name in enumerate(names[: limits.VARIABLES]):
        if match := close_match(name, catalogue):
            shown[place] = f"{name} ({match}?)"
    return listing(shown, limits.VARIABLES)
