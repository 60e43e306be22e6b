"""Rebuild the built-in model from the public data.

python -m icucast.rebuild --challenge-2012 set-a set-b --challenge-2019 training_setA --reserve set-c
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from icucast.api.evaluation_data import BUILTIN_PROFILE
from icucast.api.monitor import builtin_profile
from icucast.api.prepare import prepare
from icucast.cohort.cohort import Cohort, Outcome
from icucast.cohort.scaling import Scale, Scaling
from icucast.cohort.times import PredictionTimes
from icucast.model import Model
from icucast.outputs import write_json
from icucast.recipes.builtin import outcomes
from icucast.recipes.builtin.inputs import catalogue_variables
from icucast.recipes.builtin.method import FINGERPRINTS, FOLDER, NAME, Builtin, BuiltinPredictor
from icucast.recipes.builtin.public import first_two_days, public_blocks
from icucast.recipes.builtin.training import Recipe, Trained, train_scorer
from icucast.recipes.builtin.twins import find_twins
from icucast.recipes.pretraining import Pretrained
from icucast.validation.fingerprints import Fingerprints

TASKS = Path(outcomes.__file__).with_suffix(".toml")
MAX_SILENCE = 24.0  # hours; a site may have nothing but daily blood tests


def public_cohorts(sets_2012: list[Path], set_2019: Path, reserved: list[Path]) -> tuple[Cohort, Cohort]:
    """The stays to train on. The `reserved` 2012 sets serve only to keep their patients out of the 2019 set."""
    cohort_2019 = without_twins(prepare(set_2019), prepare(reserved).with_outcomes([]))
    return prepare(sets_2012, tasks=TASKS), cohort_2019


def without_twins(cohort_2019: Cohort, reserved: Cohort) -> Cohort:
    """The 2019 cohort less the patients of some 2012 stays, so that those remain evidence for the model."""
    stays = cohort_2019.latest().examples.stay
    by_vital_signs = stays[find_twins(first_two_days(reserved), first_two_days(cohort_2019)).second]
    # Fingerprints hold a stay's first results only, so each set is looked up in the other's.
    recognised = Fingerprints.of(reserved).matches(cohort_2019)[0]
    recognising = stays[Fingerprints.of(cohort_2019, compact=True).matches(reserved)[1]]
    twins = np.concatenate([by_vital_signs, recognised, recognising])
    return cohort_2019.subset(~np.isin(cohort_2019.examples.stay, twins))


def save(trained: Trained, cohort_2012: Cohort, cohort_2019: Cohort, folder: Path) -> None:
    """Write the model, and the fingerprints of the stays that it was trained on."""
    times = tuple(PredictionTimes(0.0, float(last), ()) for last in outcomes.LAST_HOUR.values())
    model = Model(
        name=NAME,
        method=Builtin(),
        source="physionet",
        outcomes=tuple(map(Outcome, outcomes.LAST_HOUR)),
        times=max(times, key=lambda one: one.last),
        pretrained=_usual_values(cohort_2012, cohort_2019),
        predictor=BuiltinPredictor(trained.scorer, tuple(outcomes.LAST_HOUR)),
        calibrations=trained.calibrations,
        outcome_times=times,
        max_silence=MAX_SILENCE,
    )
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder)
    prints = Fingerprints.of(cohort_2012, compact=True).joined(Fingerprints.of(cohort_2019, compact=True))
    (folder / FINGERPRINTS).write_bytes(prints.to_bytes())
    write_json(folder / BUILTIN_PROFILE, builtin_profile(model, cohort_2012))


def _usual_values(cohort_2012: Cohort, cohort_2019: Cohort) -> Pretrained:
    """The catalogue's variables with their scaling, against which a site's units are checked."""
    cohort = _in_catalogue_variables(cohort_2012)
    scaling = Scaling.fit(cohort)
    own = scaling.values
    other = Scaling.fit(_in_catalogue_variables(cohort_2019)).values
    lacking = ~own.knots.any(axis=1, keepdims=True)
    values = Scale(np.where(lacking, other.knots, own.knots), np.where(lacking, other.scores, own.scores))
    return Pretrained.of(cohort, replace(scaling, values=values), ())


def _in_catalogue_variables(cohort: Cohort) -> Cohort:
    variables = catalogue_variables()
    places = {variable.concept: place for place, variable in enumerate(variables)}
    events = cohort.events
    variable = np.array([places.get(one.concept, -1) for one in cohort.variables], np.int16)[events.variable]
    kept = variable >= 0
    offsets = np.append(0, np.cumsum(kept))[events.offsets]
    events = replace(events, offsets=offsets, time=events.time[kept], variable=variable[kept], value=events.value[kept])
    return replace(cohort, variables=variables, events=events)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m icucast.rebuild", description="Rebuild the built-in model.")
    parser.add_argument("--challenge-2012", type=Path, nargs="+", required=True, help="the folders of sets A and B")
    parser.add_argument("--challenge-2019", type=Path, required=True, help="the folder of training set A")
    parser.add_argument("--reserve", type=Path, nargs="+", required=True, help="2012 sets to keep for testing")
    parser.add_argument("--out", type=Path, default=FOLDER, help="by default, the package's own copy")
    given = parser.parse_args()

    cohort_2012, cohort_2019 = public_cohorts(given.challenge_2012, given.challenge_2019, given.reserve)
    print(f"Training on {cohort_2012.stay_count:,} stays of 2012 and {cohort_2019.stay_count:,} of 2019.")
    trained = train_scorer(public_blocks(cohort_2012, cohort_2019), Recipe())
    save(trained, cohort_2012, cohort_2019, given.out)
    for name, (scores, labels, weight) in trained.held_out.items():
        auroc = roc_auc_score(labels, scores, sample_weight=weight)
        print(f"{name}: rate {np.average(labels, weights=weight):.3f}, held-out AUROC {auroc:.3f}")


if __name__ == "__main__":
    main()
