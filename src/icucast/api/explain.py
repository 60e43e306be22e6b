"""`explain`: what stands behind one stay's prediction."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from icucast.api.predict import check_out, cohort_to_score
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.evidence.explanation import Explanation, explanation
from icucast.model import Model, load
from icucast.outputs import new_file
from icucast.report.stay import stay_page


def explain(
    run: str | PathLike[str] | Model,
    data: Any,
    stay: str | int,
    out: str | PathLike[str] | None = None,
    **reading: Any,
) -> Explanation:
    """Explain the stay's last prediction among those that `predict` gives, and write its page to `out`.

    `reading` is as for `prepare`; its `hours` chooses another time.
    """
    model = load(run)
    if out is not None:
        check_out(Path(out), run, data, reading, (".html", ".htm"))
    found = explanation(model, _of_stay(cohort_to_score(model, data, reading), str(stay).strip()))
    if out is not None:
        with new_file(Path(out)) as draft:
            draft.write_text(stay_page(model, found), encoding="utf-8")
    return found


def _of_stay(cohort: Cohort, stay: str) -> Cohort:
    place = np.flatnonzero(cohort.stays.id == stay)
    if not len(place):
        raise InputError(f"The data has no stay {stay!r}. Give --stay as the data spells it.")
    own = cohort.subset(cohort.examples.stay == place[0]).latest()
    if not len(own.examples):
        end = cohort.stays.end[place[0]]
        reason = f"it ended at hour {end:g}, before its" if np.isfinite(end) else "it has no"
        raise InputError(f"Stay {stay!r} is not scored: {reason} prediction time. Choose another stay.")
    return own
