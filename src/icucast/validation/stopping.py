"""The last guard against records that stop at the outcome: where their timing cannot show it, the labels can."""

from collections.abc import Collection

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.cohort.silence import known_present, mean_gaps, silences
from icucast.errors import InputError
from icucast.stats.metrics import auroc

SILENCE = "silence"  # its name for --allow
MARGIN = 0.08  # of AUROC, by which the last silence may tell more than the earlier gaps do
STANDARD_ERRORS = 4


def refuse_stopped_records(cohort: Cohort, allowed: Collection[str] = ()) -> None:
    """Refuse a cohort in which the rarer class of an outcome falls silent before the prediction time.

    How often a patient is measured is a fair input. So the last silence is compared with the record's earlier gaps.
    """
    if SILENCE in {name.strip().casefold() for name in allowed}:
        return
    examples = cohort.examples
    cohort = cohort.subset(np.isnan(cohort.stays.end[examples.stay]) & ~known_present(cohort) & examples.labelled)
    if not len(cohort.examples):
        return
    silence = silences(cohort).clip(max=cohort.examples.time)
    gaps = mean_gaps(cohort)[cohort.examples.stay]
    for outcome, labels in zip(cohort.outcomes, cohort.examples.labels.T, strict=True):
        known = ~np.isnan(labels)
        if not outcome.binary or len(np.unique(labels[known])) < 2:
            continue
        rare = labels[known] == int(labels[known].mean() <= 0.5)
        stays = len(np.unique(cohort.examples.stay[known][rare]))
        error = np.sqrt(1 / (12 * stays * (1 - rare.mean())))  # of an AUROC by chance
        strength = auroc(rare, silence[known])
        expected = max(auroc(rare, gaps[known]), 0.5)
        if strength - expected > max(MARGIN, STANDARD_ERRORS * error):
            raise InputError(
                f"The hours since a stay's last measurement alone predict {outcome.name} (AUROC {strength:.2f}), so "
                "records may stop at the outcome. Give each stay's `end` with --stays, or earlier --hours. If every "
                f"stay did last until its prediction time, pass --allow {SILENCE}."
            )
