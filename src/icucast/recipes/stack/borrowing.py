"""Transfer between outcomes in `stack`, from the certain to the uncertain.

An outcome with many labels lends its readout's score to one with few, as one more column whose worth the
borrower's own labels decide. As in TP-AMTL nothing flows back to the lender. The lender is fitted on other
patients than the borrower's, so its score is as good on them as it will be on new ones, and no better.
"""

from typing import NamedTuple

import numpy as np

from icucast.recipes.tabular import LabelledRows
from icucast.stats.readout import Prior, fit_readout
from icucast.workers import parallel_map

MIN_SOURCE_EVENTS = 20  # for a lender, beyond the borrower's patients


class Loan(NamedTuple):
    source: int  # the lending outcome
    direction: np.ndarray  # [column] weights that give the lender's score at unit spread


def loans(outcomes: list[LabelledRows], target: int, prior: Prior) -> list[Loan]:
    """From each outcome that has more events among other patients than the target has in all."""
    borrower = outcomes[target]

    def loan(source: int) -> Loan | None:
        others = ~np.isin(outcomes[source].patient, borrower.patient)
        rows = outcomes[source].where(others)
        if rows.events < max(borrower.events, MIN_SOURCE_EVENTS):
            return None
        readout = fit_readout(rows.columns.standard, rows.labels, rows.weight, rows.kind, prior, False)
        spread = max(readout.score(rows.columns.standard).std(), 1e-6)
        return Loan(source, readout.weight / spread)

    return [found for found in parallel_map(loan, range(len(outcomes))) if found]
