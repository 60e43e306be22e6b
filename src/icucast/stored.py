"""Dataclasses of arrays as a JSON outline beside a safetensors file: the form of cohorts and models.

Only classes marked `@stored` can be read back, and reading runs none of their code. A class's tag and
fields are part of the format: changing one needs a new `VERSION` and a migration. Its name and module are not.
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from icucast.damage import check_version_1
from icucast.errors import InputError
from icucast.migration import from_version_1, tag_of

VERSION = 2
CLASSES: dict[str, type] = {}  # by tag
IMPORTERS: list[Callable[[], object]] = []  # of the modules whose classes are slow to import, and seldom needed
_TAG = "_stored_tag"  # an attribute of the class, so that it follows the class into a worker process
T = TypeVar("T", bound=type)


@overload
def stored(tag: str, /) -> Callable[[T], T]: ...
@overload
def stored(cls: T, /) -> T: ...
def stored(tag: Any, /) -> Any:
    """Allow a dataclass (Equinox modules are dataclasses) or an enum in stored files.

    `@stored("tag")` names it there. A bare `@stored` makes the tag from the name of the class.
    """
    if isinstance(tag, type):
        return stored(tag_of(tag.__name__))(tag)

    def register(cls: T) -> T:
        if CLASSES.get(tag, cls).__module__ != cls.__module__:
            raise TypeError(f"Two stored classes have the tag {tag}. Give one another with @stored(TAG).")
        CLASSES[tag] = cls
        setattr(cls, _TAG, tag)
        return cls

    return register


def class_of(tag: str) -> type:
    if tag not in CLASSES:
        for importer in IMPORTERS:
            importer()
    return CLASSES[tag]


def write(content: Any, outline: Path, arrays: Path, kind: str, **header: Any) -> None:
    """Store `content`. `header` is plain JSON for readers outside icucast."""
    found: dict[str, np.ndarray] = {}
    document = {
        "format": f"icucast {kind}",
        "version": VERSION,
        **header,
        "content": outlined(content, found),
    }
    save_file(found, arrays)
    document["checksum"] = _checksum(document, arrays)
    outline.write_text(json.dumps(document, allow_nan=False, ensure_ascii=False), encoding="utf-8")
    arrays.chmod(outline.stat().st_mode)  # safetensors ignores the umask


def read_header(outline: Path, kind: str) -> dict[str, Any]:
    """The JSON document, once it is known to be of this kind and no newer than this release."""
    if not outline.is_file():
        raise InputError(
            f"{outline.parent} is not an icucast {kind}: that is a folder holding {outline.name}. "
            "Other formats, pickles included, are never loaded."
        )
    try:
        document = json.loads(outline.read_text(encoding="utf-8"))
        is_known = document["format"] == f"icucast {kind}"
        is_newer = document["version"] > VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{outline} is damaged or not icucast's ({error}). Copy it again.") from error
    if not is_known:
        raise InputError(f"{outline} is not an icucast {kind}.")
    if is_newer:
        raise InputError(
            f"{outline} has format version {document['version']}, and this release reads up to {VERSION}. "
            "Upgrade icucast."
        )
    return document


def read(outline: Path, arrays: Path, kind: str) -> Any:
    """What `write` stored, with NumPy arrays for leaves. Damage to either file is refused."""
    document = read_header(outline, kind)
    checksum = document.pop("checksum", None)
    try:
        found = load_file(arrays)
    except (SafetensorError, FileNotFoundError, TypeError) as error:
        raise InputError(
            f"{arrays} is damaged: missing, cut short or not safetensors ({error}). Copy it again."
        ) from error
    try:
        if document["version"] == 1 and checksum is None:
            check_version_1(document["content"], found)
            return _rebuilt(from_version_1(document["content"]), found)
        if checksum != _checksum(document, arrays):
            raise ValueError("one was changed after it was written, or they are not of the same result")
        return _rebuilt(document["content"], found)
    except (LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{outline} or {arrays.name} is damaged ({cause}). Copy both again.") from error


def _checksum(document: dict[str, Any], arrays: Path) -> str:
    """SHA-256 of the arrays' file and then the outline. How the JSON is spaced makes no difference."""
    with arrays.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps(document).encode())
    return digest.hexdigest()


def outlined(node: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """`node` as JSON, with its arrays moved to `arrays` under their paths."""
    if isinstance(node, Enum):
        return {"enum": _tag(node), "value": node.value}
    if isinstance(node, np.generic):
        node = node.item()
    if isinstance(node, float) and not np.isfinite(node):
        return {"float": str(node)}
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, tuple | list):
        items = [outlined(item, arrays, f"{path}/{place}") for place, item in enumerate(node)]
        return items if isinstance(node, tuple) else {"list": items}
    if isinstance(node, dict):
        return {"dict": {key: outlined(item, arrays, f"{path}/{key}") for key, item in node.items()}}
    if dataclasses.is_dataclass(node):
        names = [field.name for field in dataclasses.fields(node)]
        fields = {name: outlined(getattr(node, name), arrays, f"{path}/{name}") for name in names}
        return {"tag": _tag(node), "fields": fields}
    array = np.asarray(node, order="C")
    if array.dtype.kind in "OUT":
        return {"texts": array.tolist()}
    arrays[path] = array
    return {"array": path, "shape": list(array.shape)}


def _tag(node: Any) -> str:
    if _TAG not in vars(type(node)):
        raise TypeError(f"{type(node).__name__} is not marked @stored.")
    return getattr(type(node), _TAG)


def _rebuilt(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case list():
            return tuple(_rebuilt(item, arrays) for item in node)
        case {"list": items}:
            return [_rebuilt(item, arrays) for item in items]
        case {"dict": items}:
            return {key: _rebuilt(item, arrays) for key, item in items.items()}
        case {"float": text}:
            return float(text)
        case {"texts": texts}:
            return np.array(texts, dtype=object)
        case {"array": path, "shape": shape}:
            if list(arrays[path].shape) != shape:
                raise ValueError(f"{path} has another shape")
            return arrays[path]
        case {"enum": tag, "value": value}:
            return class_of(tag)(value)
        case {"tag": tag, "fields": fields}:
            instance: Any = object.__new__(class_of(tag))
            for field in dataclasses.fields(instance):
                value = _rebuilt(fields[field.name], arrays) if field.name in fields else _default(field)
                object.__setattr__(instance, field.name, value)
            return instance
    return node


def _default(field: dataclasses.Field) -> Any:
    """The value of a field that is newer than the file."""
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise KeyError(field.name)
    return field.default
