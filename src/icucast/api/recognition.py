"""What the audit says of a cohort's names: which the catalogue lacks, and which the built-in model finds."""

from collections.abc import Sequence

from icucast.catalogue.concepts import Catalogue
from icucast.catalogue.matches import with_close_matches
from icucast.cohort.cohort import Cohort, Variable
from icucast.recipes.builtin.inputs import AT, Pooling


def describe_names(cohort: Cohort, catalogue: Catalogue) -> list[str]:
    """Sentences for `Audit.names`."""
    sentences = []
    unknown = dict.fromkeys(item.name for item in cohort.variables if not (item.concept or catalogue.find(item.name)))
    if unknown:
        sentences.append(
            f"Not in the catalogue, and used as they are: {with_close_matches(list(unknown), catalogue)}. "
            "A match in brackets is not applied; --rename NAME=VARIABLE does that."
        )
    inputs = _builtin_inputs(cohort.variables)
    found = [name for name in inputs if inputs[name]]
    absent = [name for name in inputs if not inputs[name]]
    for verb, names in (("finds", found), ("lacks", absent)):
        if names:
            sentences.append(f"The built-in model {verb} {len(names)} of its {len(inputs)} inputs: {', '.join(names)}.")
    return sentences


def _builtin_inputs(variables: Sequence[Variable]) -> dict[str, bool]:
    """Whether each input of the built-in model is there, itself or by a stand-in."""
    pooling = Pooling.of(variables, step=1.0)
    filled = {place for place, *_ in pooling.fills}
    inputs = {"age": pooling.age is not None} | {name: place in filled for name, place in AT.items()}
    inputs["gcs"] |= bool(pooling.gcs_parts)
    inputs["urine"] |= bool(pooling.urine)
    inputs["mean_bp"] |= inputs["systolic_bp"] and inputs["diastolic_bp"]
    return inputs
