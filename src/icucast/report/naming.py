"""metrics.json has the data's own names, for programs. Pages and summaries have them in words."""

from typing import Any

from icucast.catalogue.words import Words
from icucast.report.kinds import Metrics

_NAMES = ("variable", "column")  # the keys that name a variable, for their dict and all within it
_LEVELS = ("level", "group", "site")


def in_words(metrics: Metrics) -> Metrics:
    """Return a copy whose variables, levels and units are in words. The data's name stays beside each, `as_given`."""
    words = metrics["words"]
    shown = _translated({key: part for key, part in metrics.items() if key != "words"}, words, None)
    for curve in shown.get("training", []):
        if "weights" in curve:
            curve["weights"] = {words[name]["name"]: weights for name, weights in curve["weights"].items()}
    return shown


def _translated(part: Any, words: dict[str, Words], own: Words | None) -> Any:
    """`own` are the words of the variable that this part describes, if it is known."""
    if isinstance(part, list):
        return [_translated(item, words, own) for item in part]
    if not isinstance(part, dict):
        return part
    changes: dict[str, Any] = {}
    for key in _NAMES:
        if isinstance(given := part.get(key), str):
            own = words.get(given)
            changes = {key: own["name"] if own else given, "as_given": given}
    if own:
        changes |= {key: own["levels"][part[key]] for key in _LEVELS if part.get(key) in own["levels"]}
        if "unit" in part:
            changes["unit"] = own["unit"]
    return {key: _translated(item, words, own) for key, item in part.items()} | changes
