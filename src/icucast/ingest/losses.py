"""The account of what each variable lost, and why. It goes into the run, so it quotes nothing personal."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from icucast.catalogue.cells import key, read_number, spelling
from icucast.catalogue.sentinels import SENTINELS
from icucast.cohort.audit import KEPT
from icucast.cohort.cohort import Variable
from icucast.errors import listing
from icucast.ingest import statuses
from icucast.ingest.coding import RowForm
from icucast.ingest.statuses import LOSSES, STATUSES, Coded

NOTABLE_SHARE = 0.03  # of a variable's values
COMMON_STAYS = 5  # text that fewer stays have may be a name or a note
_EXAMPLE_ROWS = 500  # looked at in a block, for each variable and reason
_LOSS_INDICES = [STATUSES.index(status) for status in LOSSES]
# Words that laboratories write in place of a result, which are safe to quote however rare.
_STOCK_WORDS = re.compile(
    r"ha?emoly[sz](ed|is)|clotted|lipa?emic|icteric|cancell?ed|pending|error|invalid|insufficient|qns|tnp|unable|"
    r"refused|see|comments?|note|below|above|not|no|none|done|sample|specimen|result|pos(itive)?|trace|tr|high|low|"
    r"normal|abnormal|small|moderate|large|unknown|other|off|on|yes|true|false|nd|inf(inity)?"
)


class Losses:
    """Counts each variable's events by status, and keeps examples of those that are lost."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        self.counts = np.zeros((len(variables) + 1, len(STATUSES)), np.int64)  # the last row is for no variable
        self._stays: dict[tuple[int, int], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))

    def of(self, status: str) -> np.ndarray:
        """How many events of each variable have this status."""
        return self.counts[:-1, STATUSES.index(status)]

    def move(self, variable: np.ndarray, status: str) -> None:
        """Give another status to events that were counted as kept."""
        moved = np.bincount(variable, minlength=len(self.counts))
        self.counts[:, STATUSES.index(KEPT)] -= moved
        self.counts[:, STATUSES.index(status)] += moved

    def add_examples(
        self, forms: Sequence[RowForm], form: np.ndarray, stay: np.ndarray, coded: Coded, status: np.ndarray
    ) -> None:
        lost = np.flatnonzero(np.isin(np.arange(len(STATUSES)), _LOSS_INDICES)[status])
        group = coded.variable[lost] * np.int64(len(STATUSES)) + status[lost]
        order = np.argsort(group, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        for row in lost[order[rank < _EXAMPLE_ROWS]].tolist():
            text = forms[form[row]].text or f"{coded.number[row]:.8g}"
            if STATUSES[status[row]] == statuses.IMPLAUSIBLE and coded.value[row] != coded.number[row]:
                text = f"{coded.value[row]:.6g}"  # in the unit of the range beside it
            self._stays[int(coded.variable[row]), int(status[row])][text].add(int(stay[row]))

    def notes(self) -> list[str]:
        """A sentence for each variable that lost more than a few values in a hundred."""
        lost = self.counts[:-1, _LOSS_INDICES]
        total = lost.sum(axis=1) + self.of(KEPT)
        notes = []
        for place in np.flatnonzero(lost.sum(axis=1) > NOTABLE_SHARE * total).tolist():
            reasons = [
                f"{count:,} {self.reason(place, status)}"
                for count, status in sorted(zip(lost[place], LOSSES, strict=True), reverse=True)
                if count
            ]
            name = self.variables[place].name
            notes.append(f"{name} loses {lost[place].sum():,} of its {total[place]:,} values: {'; '.join(reasons)}.")
        early = self.of(statuses.EARLY)
        shares = [
            f"{self.variables[place].name} {early[place] / (early[place] + total[place]):.0%}"
            for place in np.flatnonzero(early > NOTABLE_SHARE * (early + total)).tolist()
        ]
        if shares:
            notes.append(f"Values from before admission are not used. They are, of {listing(shares, 50)}.")
        return notes

    def reason(self, place: int, status: str) -> str:
        """Why values of a variable were lost, with an example, to follow their count."""
        variable = self.variables[place]
        bounds = f"{variable.low:g} to {variable.high:g} {variable.unit or ''}".strip()
        reason = {
            statuses.NO_TIME: "without a time",
            statuses.NOT_A_NUMBER: "with text that is no number",
            statuses.NOT_FINITE: "not finite",
            statuses.NO_UNIT: f"without a unit, which cannot be assumed to be {variable.unit}",
            statuses.RARE_LEVEL: f"in none of its categories ({listing(variable.levels) or 'female, male'})",
            statuses.IMPLAUSIBLE: f"outside its range of {bounds}",
            statuses.SENTINEL: "with a code for missing",
        }[status]
        stays = self._stays[place, STATUSES.index(status)]
        text = min(stays, key=lambda text: (-len(stays[text]), text))
        return f"{reason}, {_example(spelling(text), len(stays[text]))}"


def _example(text: str, stays: int) -> str:
    """The text if it is common or stock, and otherwise only its size or shape, which points to no patient."""
    number = read_number(text)
    stock = all(map(_STOCK_WORDS.fullmatch, re.findall(r"\w+", key(text))))
    is_code = number and not number.unit and (number.value == 0 or np.float32(number.value) in SENTINELS)
    if len(text) <= 40 and (stock or is_code or stays >= COMMON_STAYS):
        return f'such as "{text}"'
    if number and not number.unit:
        return f"such as one near {float(f'{number.value:.1g}'):g}"
    shape = re.sub(r"\d", "9", re.sub(r"[^\W\d]", "x", text[:20]))
    return f'such as one of the form "{shape}"'
