"""The outline of a format version 1 file, rewritten as version 2. Its arrays need no change."""

import re
from typing import Any

# Version 1 tagged an object with the name of its class. Most tags are now that name in lower case, with hyphens.
_TAGS = {
    "Baseline": "multi-task-baseline",
    "Curve": "training-curve",
    "Head": "stack-head",
    "Jitter": "noise-levels",
    "Times": "prediction-times",
}
_RENAMED_FIELDS: dict[str, dict[str, str]] = {
    "multi-task-network": {"jitter": "noise_levels", "weighing": "weighting"},
    "sampler": {"jitter": "noise_levels"},
    "transfer-network": {"jitter": "noise_levels"},
    "stack-head": {"lenders": "sources"},
    "transfer": {"gift": "value", "doubt": "spread"},
}
# A field that version 1 lacked takes its default, unless another value is needed to behave as version 1 did.
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "audit": {"names": {"list": []}},
    "stack": {"builtin": False},
    "stays": {"columns": {"dict": {}}},
    "tp-amtl": {"form": "preprint", "kl": 0.0},
}


def from_version_1(node: Any) -> Any:
    match node:
        case list():
            return [from_version_1(item) for item in node]
        case {"list": items}:
            return {"list": from_version_1(items)}
        case {"dict": items}:
            return {"dict": {key: from_version_1(item) for key, item in items.items()}}
        case {"enum": name, "value": value}:
            return {"enum": tag_of(name), "value": value}
        case {"class": name, "fields": old}:
            tag = _TAGS.get(name) or tag_of(name)
            renamed = _RENAMED_FIELDS.get(tag, {})
            fields = {renamed.get(field, field): from_version_1(item) for field, item in old.items()}
            if tag in ("outcome", "calibration"):
                fields["kind"] = {"tag": "binary" if fields.pop("binary") else "numeric", "fields": {}}
            return {"tag": tag, "fields": _ADDED_FIELDS.get(tag, {}) | fields}
    return node


def tag_of(class_name: str) -> str:
    """Such as dense-forecaster for DenseForecaster."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", class_name).lower()
