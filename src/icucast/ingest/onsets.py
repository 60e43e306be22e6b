"""Who is no longer at risk. A model carries its outcomes' rules, so its own inputs show that one has been met."""

import json
from collections.abc import Sequence

import numpy as np

from icucast.catalogue.concepts import load_catalogue
from icucast.cohort.cohort import Cohort, Outcome, Variable
from icucast.ingest.conditions import CONDITION_KEYS, Condition, Evidence


class Onsets:
    """Judges stays by the rules of a model's outcomes. A part of a rule that reads no input is never met."""

    def __init__(self, outcomes: Sequence[Outcome], variables: Sequence[Variable]) -> None:
        self._rules = np.array([outcome.rule for outcome in outcomes])
        self._catalogue = load_catalogue(carried=variables)
        self._conditions = {
            outcome.rule: Condition.parse(json.loads(outcome.rule), CONDITION_KEYS, outcome.name)
            for outcome in outcomes
            if outcome.rule
        }

    def begun(self, cohort: Cohort) -> np.ndarray:
        """[example, outcome]: whether the stay had met the outcome's rule by then."""
        examples = cohort.examples
        evidence = Evidence(cohort, {}, self._catalogue)
        begun = np.zeros((len(examples), len(self._rules)), bool)
        for rule, condition in self._conditions.items():
            seen = condition.observe(evidence)
            onset = seen.where(seen.met).first(examples.stay, -np.inf, examples.time)
            begun[:, self._rules == rule] = ~np.isnan(onset)[:, None]
        return begun
