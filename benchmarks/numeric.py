"""Numeric outcomes on YAIB's cohorts: the error beside the best last value's, and the intervals' coverage.

    python benchmarks/numeric.py METHOD FOLDER [FOLDER ...]

Every figure is of held-out patients, over five folds.
"""

import sys

import numpy as np

import icucast
from icucast.cohort import splits
from icucast.cohort.kinds import NUMERIC
from icucast.evidence.kinds import LAST_VALUE, evidence_for
from icucast.recipes.registry import configured
from icucast.stats.scored import Scored
from icucast.validation.folds import Candidate, Folds


def main(method, *folders):
    for folder in folders:
        cohort = icucast.prepare(folder)
        fold = splits.folds(cohort, 5, 0)
        [validated], _ = Folds(cohort, fold, 0).run([Candidate(method, configured(method).for_cohort(cohort))])
        scored = Scored.of_outcome(cohort, 0, validated.predictions.prediction, fold)
        baseline = evidence_for(NUMERIC).baselines(cohort, 0, fold)[LAST_VALUE]
        last = scored.instead(baseline.prediction)
        low = validated.predictions.low[scored.example, 0]
        high = validated.predictions.high[scored.example, 0]
        held = (low <= scored.labels) & (scored.labels <= high)
        print(folder)
        print(f"  mean error {scored.metric('mae')}; of the last {baseline.variable} {last.metric('mae')}")
        print(f"  difference {scored.difference(last, 'mae')}; R² {scored.metric('r2')}")
        print(f"  intervals from {low.min():.3g} to {high.max():.3g}")
        for third in np.array_split(scored.prediction.argsort(kind="stable"), 3):
            print(f"  a third: coverage {held[third].mean():.1%}, mean width {(high - low)[third].mean():.3g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
