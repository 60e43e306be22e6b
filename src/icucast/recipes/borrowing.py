"""Transfer between outcomes in `stack`, from the certain to the uncertain.

An outcome with many labels lends its readout's score to one with few, as one more column whose worth the
borrower's own labels decide. As in TP-AMTL nothing flows back to the lender. The lender is fitted on other
patients than the borrower's, so its score is as good on them as it will be on new ones, and no better.
"""

from typing import NamedTuple

import numpy as np

from icucast.recipes.readout import Prior, fit_readout
from icucast.recipes.tabular import Rows

FEWEST_EVENTS = 20  # for a lender, beyond the borrower's patients


class Loan(NamedTuple):
    source: int  # the lending outcome
    direction: np.ndarray  # [column] weights that give the lender's score at unit spread
    prior: np.ndarray  # [column] the lender's learned variances, adding up to 1


def loans(outcomes: list[Rows], target: int, prior: Prior) -> list[Loan]:
    """From each outcome that has more events among other patients than the target has in all."""
    found = []
    for source, rows in enumerate(outcomes):
        others = ~np.isin(rows.patient, outcomes[target].patient)
        if not others.any() or (rows := rows.where(others)).events < max(
            outcomes[target].events, FEWEST_EVENTS
        ):
            continue
        readout = fit_readout(rows.columns.standard, rows.labels, rows.weight, rows.binary, prior, False)
        spread = max(readout.score(rows.columns.standard).std(), 1e-6)
        found.append(Loan(source, readout.weight / spread, readout.prior / readout.prior.sum()))
    return found
