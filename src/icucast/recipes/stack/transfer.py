"""Transfer between outcomes in `stack`, from those with many labels to those with few.

A source outcome's readout score becomes one more column for the target, whose own labels decide its weight. As in
TP-AMTL nothing flows back to the source. The source is fitted on other patients than the target's, so its score
is as good on them as it will be on new ones, and no better.
"""

import numpy as np

from icucast.recipes.tabular import LabelledRows
from icucast.stats.readout import Prior, fit_readout
from icucast.workers import parallel_map

MIN_SOURCE_EVENTS = 20  # beyond the target's patients


def source_directions(outcomes: list[LabelledRows], target: LabelledRows, prior: Prior) -> dict[int, np.ndarray]:
    """By source outcome, the [column] weights that give its score at unit spread.

    An outcome is a source if it has more events among other patients than the target has in all.
    """

    def direction(source: LabelledRows) -> np.ndarray | None:
        rows = source.where(~np.isin(source.patient, target.patient))
        if rows.events < max(target.events, MIN_SOURCE_EVENTS):
            return None
        readout = fit_readout(rows.columns.standard, rows.labels, rows.weight, rows.kind, prior, intervals=False)
        return readout.weight / max(readout.score(rows.columns.standard).std(), 1e-6)

    return {index: found for index, found in enumerate(parallel_map(direction, outcomes)) if found is not None}
