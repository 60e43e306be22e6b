"""`explain`: what stands behind one stay's prediction."""

from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from icucast.api.predict import check_out, cohort_to_score
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.evidence.explanation import Explanation, explanation
from icucast.model import Model, TrainedRun, load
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
        The folder that `train` wrote, what it returned, or a loaded model.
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
    model = load(run)
    if out is not None:
        check_out(Path(out), run, data, reading, (".html", ".htm"))
    cohort = _last_example(cohort_to_score(model, data, reading), str(stay).strip())
    explained = explanation(model, cohort)
    if out is not None:
        with new_file(Path(out)) as draft:
            draft.write_text(stay_page(model, explained), encoding="utf-8")
    return explained


def _last_example(cohort: Cohort, stay: str) -> Cohort:
    own = cohort.subset(cohort.stays.id[cohort.examples.stay] == stay).latest()
    if not len(own.examples):
        raise InputError(f"The data has no stay {stay!r} to score. Give --stay as the data spells it.")
    return own
