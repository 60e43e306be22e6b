"""`explain`: what stands behind one stay's prediction."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from icucast.api.predict import check_out, cohort_to_score, model_to_use
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.evidence.explanation import Explanation, explanation
from icucast.model import Model, TrainedRun
from icucast.outputs import new_file
from icucast.report.stay import stay_page
from icucast.sources.options import ReadKeywords, documents_reading


@documents_reading
def explain(
    run: str | PathLike[str] | TrainedRun | Model,
    data: Any,
    stay: str | int,
    out: str | PathLike[str] | None = None,
    **reading: Unpack[ReadKeywords],
) -> Explanation:
    """Explain the last prediction that `predict` gives for one stay, or the one at `hours`.

    Parameters
    ----------
    run : path, Run or Model
        The folder that `train` wrote, what it returned, a loaded model, or "builtin".
    data : path, frame, list of these, or Cohort
        Data that holds the stay: anything that `prepare` reads.
    stay : str or int
        The stay's id.
    out : path, optional
        An `.html` file to write the explanation to. It will hold patient data.

    Returns
    -------
    Explanation
        The prediction and what stands behind it, as frames. Where there is no risk, `predictions` gives the reason.
    """
    model, options = model_to_use(run, reading)
    if out is not None:
        check_out(Path(out), run, data, reading, (".html", ".htm"))
    cohort = _last_example(model, cohort_to_score(model, data, options), str(stay).strip())
    explained = explanation(model, cohort)
    if out is not None:
        with new_file(Path(out)) as draft:
            draft.write_text(stay_page(model, explained), encoding="utf-8")
    if model.caution:
        logging.getLogger("icucast").warning("%s", model.caution)
    return explained


def _last_example(model: Model, cohort: Cohort, stay: str) -> Cohort:
    own = cohort.subset(cohort.stays.id[cohort.examples.stay] == stay)
    if not len(own.examples):
        raise InputError(f"The data has no stay {stay!r} to score. Give --stay as the data spells it.")
    # A page is of one time. The built-in model's is that of its first outcome, as `predict` gives it.
    covered = model.times_of(0).cover(own.examples.time)
    return (own.subset(covered) if model.is_builtin and covered.any() else own).latest()
