"""Writes results atomically: a failure leaves the earlier result intact, and never a half-written one."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from csv import writer
from pathlib import Path
from typing import Any

from filelock import FileLock

from icucast.errors import InputError, listing

MANIFEST = ".icucast"  # names the files that icucast wrote in a folder: all that --overwrite may replace
_INSIDE = "icucast"  # a draft inside its own destination is named after this
FORMULA = r"^[=+\-@\t\r]"  # a cell that starts so is run by spreadsheets...
NUMBER = r"^[+\-]?[0-9]+(\.[0-9]+)?$"  # ...unless it is a plain number


class WriteError(OSError):
    """A result could not be written. The message names it and the cause."""


def check_folder(out: Path, overwrite: bool, cohort: bool = False) -> None:
    """Refuse an output folder before the work starts, as `new_folder` would after it.

    `cohort` says that the output is a prepared cohort. Nothing else may replace one, as it is someone's input.
    """
    if overwrite not in (True, False):
        raise InputError(f"overwrite is {overwrite!r}. Give True or False.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder with --out.")
    for neighbour in (out.resolve(), out.resolve() / _INSIDE):
        _settle_abandoned(out.resolve(), neighbour)
    _check_held(out, overwrite, cohort)


def _check_held(out: Path, overwrite: bool, cohort: bool) -> None:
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
    with _writing(out, out / _INSIDE if in_place else out) as work:
        work.draft.mkdir()
        yield work.draft
        written = sorted(path.name for path in work.draft.iterdir())
        (work.draft / MANIFEST).write_text("\n".join(written), encoding="utf-8")
        for path in work.draft.rglob("*"):
            _flush(path)
        _check_held(out, overwrite, cohort)
        if clash := _added_by_user(out).intersection(written):
            raise InputError(f"{out} holds your own {listing(clash)}. Move that, or name another folder.")
        if in_place:
            work.earlier.mkdir()  # this marks the draft as whole, and `settle` swaps the files
        else:
            if out.exists():
                out.rename(work.earlier)
            work.draft.rename(out)


@contextmanager
def new_file(out: Path) -> Iterator[Path]:
    """Yield a draft path that replaces `out` when the block succeeds."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file with --out.")
    out = out.resolve()
    _settle_abandoned(out, out)
    with _writing(out, out) as work:
        work.draft.touch()
        yield work.draft
        _flush(work.draft)
        work.draft.replace(out)


class _Work:
    """The hidden paths of one write to `out`. They lie next to `neighbour`, and so on the same file system."""

    def __init__(self, out: Path, neighbour: Path, number: str) -> None:
        self.out = out
        self.draft = neighbour.with_name(f".{neighbour.name}.partial-{number}")
        self.earlier = neighbour.with_name(f".{neighbour.name}.earlier-{number}")
        self.lock = neighbour.with_name(f".{neighbour.name}.lock-{number}")  # held while the writer lives

    def settle(self) -> None:
        """Leave one whole result at `out` and nothing hidden, from whatever point the write had reached."""
        if self.earlier.is_dir():
            in_place = self.earlier.parent == self.out
            if in_place and self.draft.exists():
                self._swap_files()
            if (self.out / MANIFEST).exists():
                _move(_added_by_user(self.earlier) - _names(self.out), self.earlier, self.out)
            elif in_place:
                _move(_names(self.earlier) - _names(self.out), self.earlier, self.out)
            elif not _names(self.out):
                self.earlier.replace(self.out)
        _remove(self.draft)
        if self.earlier.is_dir() and (self.out / MANIFEST).exists() and not _added_by_user(self.earlier):
            _remove(self.earlier.rename(self.draft))  # half removed, it must not pass for an earlier result

    def _swap_files(self) -> None:
        """The earlier manifest leaves last and the new one comes first, so that this can resume."""
        if (self.draft / MANIFEST).exists():
            if (self.out / MANIFEST).exists():
                ours = _names(self.out) - _added_by_user(self.out) - {MANIFEST}
                _move([*ours, MANIFEST], self.out, self.earlier)
            _move([MANIFEST], self.draft, self.out)
        _move(_names(self.draft), self.draft, self.out)


@contextmanager
def _writing(out: Path, neighbour: Path) -> Iterator[_Work]:
    """Hold the lock of a new write, settle it at the end, and report a failure in one message."""
    work = _Work(out, neighbour, uuid.uuid4().hex[:8])
    try:
        neighbour.parent.mkdir(parents=True, exist_ok=True)
        with _locked(work.lock):
            try:
                yield work
            finally:
                work.settle()
    except Exception as error:
        # Polars and safetensors pass on the system's error inside one of their own.
        code = re.search(r"os error (\d+)|Os \{ code: (\d+)", str(error))
        if isinstance(error, InputError | WriteError) or not (code or isinstance(error, OSError)):
            raise
        cause = os.strerror(int(code[1] or code[2])) if code else getattr(error, "strerror", None) or error
        raise WriteError(f"{out} could not be written: {cause}. Make room there, or name another place.") from error


@contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Yield whether the lock was had. It is not while another holds it, or on a file system without locks."""
    lock = FileLock(path, timeout=0)
    with suppress(OSError, NotImplementedError):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            lock.release()
            path.unlink(missing_ok=True)


def _settle_abandoned(out: Path, neighbour: Path) -> None:
    """Clear up after the writes to `out` that were killed. A write whose process lives is left alone."""
    hidden = re.compile(rf"\.{re.escape(neighbour.name)}\.(?:partial|earlier)-([0-9a-f]{{8}})")
    for number in {match[1] for path in neighbour.parent.glob(".*-*") if (match := hidden.fullmatch(path.name))}:
        work = _Work(out, neighbour, number)
        with _locked(work.lock) as abandoned:
            if abandoned:
                work.settle()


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


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
