"""Writes results atomically: a failure leaves the earlier result intact, and never a half-written one."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from csv import writer
from pathlib import Path
from typing import Any

from icucast.errors import InputError, listing

MANIFEST = ".icucast"  # names the files that icucast wrote in a folder: all that --overwrite may replace
FORMULA = r"^[=+\-@\t\r]"  # a cell that starts so is run by spreadsheets...
NUMBER = r"^[+\-]?[0-9]+(\.[0-9]+)?$"  # ...unless it is a plain number


def check_folder(out: Path, overwrite: bool, cohort: bool = False) -> None:
    """Refuse an output folder before the work starts, as `new_folder` would after it.

    `cohort` says that the output is a prepared cohort. Nothing else may replace one, as it is someone's input.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder with --out.")
    held = _names(out)
    if "cohort.json" in held and not cohort:
        raise InputError(f"{out} holds a prepared cohort. Name another folder with --out.")
    if held and not overwrite:
        raise InputError(f"{out} is not empty. Name another folder, or pass --overwrite.")
    if held and MANIFEST not in held:
        raise InputError(
            f"{out} holds files that icucast did not write ({listing(sorted(held))}). "
            "--overwrite replaces only icucast's own output: name another folder."
        )


@contextmanager
def new_folder(out: Path, overwrite: bool = False, cohort: bool = False) -> Iterator[Path]:
    """Yield a draft folder that takes the place of `out` when the block succeeds.

    Files that the user added to an earlier result are carried over.
    """
    check_folder(out, overwrite, cohort)
    out = out.resolve()
    # The working folder, a mount and a folder in a read-only one cannot be renamed, so their files are swapped.
    in_place = out.exists() and (
        Path.cwd().is_relative_to(out) or os.path.ismount(out) or not os.access(out.parent, os.W_OK)
    )
    neighbour = out / "icucast" if in_place else out
    draft = _beside(neighbour, "partial")
    earlier = _beside(neighbour, "earlier")
    draft.mkdir()
    try:
        yield draft
        written = sorted(path.name for path in draft.iterdir())
        (draft / MANIFEST).write_text("\n".join(written), encoding="utf-8")
        for path in draft.rglob("*"):
            _flush(path)
        check_folder(out, overwrite, cohort)
        added = _added_by_user(out)
        if clash := added.intersection(written):
            raise InputError(f"{out} holds your own {listing(clash)}. Move that, or name another folder.")
        if in_place:
            earlier.mkdir()
            _move(_names(out) - added, out, earlier)
            _move([MANIFEST, *written], draft, out)
        else:
            if out.exists():
                out.rename(earlier)
            draft.rename(out)
            _move(added, earlier, out)
        shutil.rmtree(earlier, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def new_file(out: Path) -> Iterator[Path]:
    """Yield a draft path that replaces `out` when the block succeeds."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file with --out.")
    draft = _beside(out.resolve(), "partial")
    try:
        yield draft
        _flush(draft)
        draft.replace(out.resolve())
    finally:
        draft.unlink(missing_ok=True)


def plain(content: Any) -> Any:
    """Convert to the types of strict JSON. Arrays become lists; NaN and infinity become None."""
    text = json.dumps(content, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(plain(content), indent=1, ensure_ascii=False), encoding="utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a small table whose text stays text in a spreadsheet."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer(file).writerows([_as_text(cell) for cell in row] for row in (header, *rows))


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and re.match(FORMULA, cell) and not re.match(NUMBER, cell)
    return f"'{cell}" if risky else cell


def _added_by_user(out: Path) -> set[str]:
    if not (out / MANIFEST).exists():
        return set()
    ours = (out / MANIFEST).read_text(encoding="utf-8").splitlines()
    return _names(out) - {*ours, MANIFEST}


def _names(folder: Path) -> set[str]:
    """List what a folder holds, apart from drafts."""
    return {path.name for path in folder.glob("*") if not path.name.startswith(f"{MANIFEST}.")}


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        (source / name).rename(target / name)


def _beside(out: Path, state: str) -> Path:
    """Give a hidden, unused path next to `out`, and so on the same file system."""
    out.parent.mkdir(parents=True, exist_ok=True)
    return out.with_name(f".{out.name}.{state}-{uuid.uuid4().hex[:8]}")


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
