"""Finding a table's header among titles and notes, and naming its columns."""

import re
from typing import NamedTuple

from icucast.catalogue.cells import key, spelling
from icucast.errors import InputError
from icucast.sources.options import ROLES, ReadOptions

TOP = 50  # rows among which the header is looked for
_UNNAMED = re.compile(r"(Unnamed: \d+|__index_level_\d+__)?")
_ID = re.compile(r"(?i)(.*[_ ])?(id|mrn)")


class Header(NamedTuple):
    """The signs that a row is a header, weightiest first, so that the likelier of two compares greater."""

    has_stay_id: bool = False
    roles: int = 0
    as_wide_as_the_rows: bool = False
    several_names: bool = False
    minus_place: int = 0

    @property
    def place(self) -> int:
        return -self.minus_place


def find_header(rows: list[list[str]], options: ReadOptions) -> Header:
    known = {role: {header_key(name) for name in (role, *options.columns.get(role, ()))} for role in ROLES}
    width = len(next((row for row in reversed(rows) if any(row)), []))

    def signs(place: int, row: list[str]) -> Header:
        cells = {header_key(cell) for cell in row} - {""}
        roles = [role for role, names in known.items() if cells & names]
        return Header("stay_id" in roles, len(roles), len(row) == width > 1, len(cells) > 1, -place)

    return max((signs(place, row) for place, row in enumerate(rows)), default=Header())


def column_names(table: str, header: list[str]) -> list[str | None]:
    """None stands for a column without a name, such as a saved row index."""
    names = [None if _UNNAMED.fullmatch(name) else name for name in map(spelling, header)]
    for column in names:
        if column and names.count(column) > 1:
            raise InputError(f"{table} has two columns named {column}. Rename or remove one.")
    if not any(names):
        raise InputError(f"{table} is empty. Export it again.")
    return names


def is_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def header_key(name: str) -> str:
    """What "Stay ID" and "stay_id" have in common."""
    return re.sub(r"[\s_.-]", "", key(name))
