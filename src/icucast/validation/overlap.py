"""Keeping the model's own training patients out of its test."""

from typing import Any

import numpy as np

from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.validation.fingerprints import Fingerprints


def unseen(cohort: Cohort, fingerprints: Fingerprints | None) -> tuple[Cohort, dict[str, Any]]:
    """The cohort without the stays that training could have learned the answer from, and the counts of them."""
    if fingerprints is None:
        return cohort, {"checked": False}
    seen = fingerprints.recognise(cohort)
    stay = cohort.examples.stay
    here, later = np.zeros((2, len(seen.seen)), bool)
    here[stay] = True
    later[stay[seen.until[stay] > cohort.examples.time + 1e-6]] = True  # training saw past its prediction time
    excluded = seen.labelled | later
    if excluded[stay].all():
        raise InputError(
            f"All {here.sum():,} labelled stays overlap with the model's training data, so they cannot test "
            "it. Evaluate on other patients; the run's own report has its cross-validated figures."
        )
    kinds = {
        "labelled": seen.labelled,
        "seen_later": later & ~seen.labelled,
        "unlabelled": seen.seen & ~excluded,
    }
    if excluded[stay].any():
        cohort = cohort.subset(~excluded[stay]).after("not part of the model's training")
    return cohort, {"checked": True} | {kind: int((stays & here).sum()) for kind, stays in kinds.items()}
