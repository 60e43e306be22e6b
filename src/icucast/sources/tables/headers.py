"""Finding a table's header among titles and notes, and naming its columns."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from icucast import limits
from icucast.catalogue.cells import key, spelling
from icucast.errors import InputError
from icucast.sources.options import ROLES, ReadOptions

HEADER_SEARCH_ROWS = 50  # the header is looked for among this many rows
_UNNAMED = re.compile(r"(Unnamed: \d+|__index_level_\d+__)?")
_ID = re.compile(r"(?i:(.*[_ .])?(id|mrn))|.*[a-z](Id|ID)")
# The ids that tie stays to a patient, as `header_key` spells them, best first. The last ones are of a hospital
# admission, whose stays are one patient's too.
PATIENT_NAMES = (
    "patientid", "subjectid", "personid", "uniquepid", "patid", "ptid", "pid", "mrn", "patientmrn", "patmrn",
    "patmrnid", "medicalrecordnumber", "medicalrecordno", "empi", "nhsnumber", "nhsno", "hospitalnumber",
    "patientnumber", "patientnum", "patientnbr", "patientno", "patientnr", "patientkey", "patientdurablekey",
    "patientidentifier", "personkey", "participantid", "memberid", "usubjid", "subjid", "patient", "subject", "person",
    "hadmid", "hospitalizationid", "patienthealthsystemstayid", "visitoccurrenceid",
)  # fmt: skip
_OTHER_PATIENT_NAME = re.compile(
    r"(anon|pseudo|hashed|deid|study)?"
    r"((patient|pat|pt|subject|person)(id|no|nr|num|number|key|code|uid|guid|uuid|mrn)|mrn|uhid|(chi|nhi)(no|number))"
    r"(hash|hashed|anon|deid)?"
)


class Header(NamedTuple):
    """The signs that a row is a header, strongest first, so that the likelier of two rows compares greater."""

    has_stay_id: bool = False
    known_columns: int = 0
    as_wide_as_the_rows: bool = False
    several_names: bool = False


def find_header(rows: list[list[str]], options: ReadOptions) -> tuple[int, Header]:
    """The index of the row that looks most like a header, and its signs. Of equals, the first is taken."""
    known = {role: {header_key(name) for name in (role, *options.columns.get(role, ()))} for role in ROLES}
    width = len(next((row for row in reversed(rows) if any(row)), []))

    def signs(row: list[str]) -> Header:
        cells = {header_key(cell) for cell in row[: limits.COLUMNS] if len(cell) <= limits.CELL} - {""}
        roles = [role for role, names in known.items() if cells & names]
        return Header("stay_id" in roles, len(roles), len(row) == width > 1, len(cells) > 1)

    return max(enumerate(map(signs, rows)), key=lambda found: found[1], default=(0, Header()))


def column_names(table: str, header: list[str]) -> list[str | None]:
    """The name of each column, or None for one that has no name, such as a saved row index."""
    check_width(table, len(header))
    if any(len(name) > limits.CELL for name in header):
        raise InputError(f"{table} has a column name longer than {limits.CELL:,} characters, the limit. Shorten it.")
    names = [None if _UNNAMED.fullmatch(name) else name for name in map(spelling, header)]
    for column, count in Counter(names).items():
        if column and count > 1:
            raise InputError(f"{table} has two columns named {column}. Rename or remove one.")
    if not any(names):
        raise InputError(f"{table} is empty. Export it again.")
    return names


def check_width(table: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise InputError(
            f"{table} has {columns:,} columns, and the limit is {limits.COLUMNS:,}. Keep those that you need: up to "
            f"{limits.VARIABLES:,} variables or {limits.OUTCOMES} outcomes."
        )


def is_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None or is_patient_id(name)


def is_patient_id(name: str) -> bool:
    plain = re.sub(r"[#()]", "", header_key(name))
    return plain in PATIENT_NAMES or _OTHER_PATIENT_NAME.fullmatch(plain) is not None


@lru_cache(maxsize=1 << 14)
def header_key(name: str) -> str:
    """A name without its case and punctuation, so that "Stay ID" matches "stay_id"."""
    return re.sub(r"[\s_.-]", "", key(name))
