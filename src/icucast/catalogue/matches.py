"""The catalogue's nearest variable to a name that it lacks. It is only ever shown to the user, never applied."""

import difflib
import re
from collections.abc import Sequence

from icucast import limits
from icucast.catalogue.concepts import Catalogue, plain_name
from icucast.errors import listing


def close_matches(names: Sequence[str], catalogue: Catalogue) -> dict[str, str]:
    """For each name that has one, the variable that is spelled most like it or is one of its words."""
    known = {plain_name(alias): entry.name for entry in catalogue.entries for alias in (*entry.aliases, entry.name)}
    return {name: match for name in names if (match := _close_match(name, known))}


def _close_match(name: str, known: dict[str, str]) -> str | None:
    plain = plain_name(name)[:100]
    # Comparing is slow, and a slip seldom changes both ends of a name.
    near = [other for other in known if other[:2] == plain[:2] or other[-3:] == plain[-3:]]
    if alike := difflib.get_close_matches(plain, near, n=1, cutoff=0.8):
        return known[alike[0]]
    words = re.findall(r"[^\W_]+", name.casefold())[:20]
    phrases = ["".join(words[first : first + length]) for length in (3, 2, 1) for first in range(len(words))]
    return next((known[phrase] for phrase in phrases if phrase in known and len(phrase) > 2), None)


def with_close_matches(names: Sequence[str], catalogue: Catalogue) -> str:
    """List names for the audit, such as "Hart rate (heart_rate?), Pain"."""
    matches = close_matches(names[: limits.VARIABLES], catalogue)
    return listing((f"{name} ({matches[name]}?)" if name in matches else name for name in names), limits.VARIABLES)
