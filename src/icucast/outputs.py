"""Writing results so that a failure leaves the earlier one intact and no half-written one looks whole."""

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


def check_folder(out: Path, overwrite: bool) -> None:
    """Refuse an output folder before the work starts, as `new_folder` would after it."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder with --out.")
    held = {path.name for path in out.iterdir()} if out.exists() else set()
    if held and not overwrite:
        raise InputError(f"{out} is not empty. Name another folder, or pass --overwrite.")
    if held and MANIFEST not in held:
        raise InputError(f"{out} holds files that icucast did not write ({listing(sorted(held))}). "
                         "--overwrite replaces only icucast's own output: name another folder.")  # fmt: skip


@contextmanager
def new_folder(out: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a draft folder that takes the place of `out` when the block succeeds.

    Files that the user added to an earlier result are carried over.
    """
    check_folder(out, overwrite)
    out = out.resolve()
    draft, earlier = _beside(out, "partial"), _beside(out, "earlier")
    draft.mkdir()
    try:
        yield draft
        written = sorted(path.name for path in draft.iterdir())
        (draft / MANIFEST).write_text("\n".join(written), encoding="utf-8")
        for path in draft.rglob("*"):
            _flush(path)
        check_folder(out, overwrite)
        added = _added_by_user(out)
        if clash := added.intersection(written):
            raise InputError(f"{out} holds your own {listing(clash)}. Move that, or name another folder.")
        if out.exists():
            out.rename(earlier)
        draft.rename(out)
        for name in added:
            (earlier / name).rename(out / name)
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
    """As strict JSON would give it back, with None for a figure that could not be estimated."""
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
    return {path.name for path in out.iterdir()} - {*ours, MANIFEST}


def _beside(out: Path, state: str) -> Path:
    out.parent.mkdir(parents=True, exist_ok=True)
    return out.with_name(f".{out.name}.{state}-{uuid.uuid4().hex[:8]}")


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
