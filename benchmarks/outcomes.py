"""`stack` beside both classical baselines on other outcomes and cohorts, on paired draws of labels.

    python benchmarks/outcomes.py physionet2012 physionet2019 simulated

2012 trains on set A and scores set B. 2019 is cross-validated by patient over five folds, with a label every
hour and each fold's patients kept out of its pretraining. A budget counts labelled patients.
"""

import sys

import numpy as np
from protocol import sets, unpacked
from scipy.stats import t

import icucast
from icucast.cohort import splits
from icucast.model import Model
from icucast.recipes.registry import METHODS
from icucast.stats.metrics import auroc
from icucast.validation.checks import MIN_EVENTS
from icucast.validation.contamination import without_builtin
from icucast.workers import parallel_map

NAMES = ("stack", "boosting", "logistic")


def physionet2012():
    return [sets(tasks="physionet")] * 4, (100, 300, 1000, None)


def physionet2019():
    cohort = icucast.prepare(unpacked("physionet2019") / "training_setA")
    fold = splits.folds(cohort, 5, 0)
    return [(cohort.subset(fold != number), cohort.subset(fold == number)) for number in range(5)], (
        300,
        1000,
        None,
    )


def simulated():
    def halves(seed):
        ward = icucast.simulate(6000, outcomes=("mortality", "fever"), variables=40, seed=seed)
        cohort = icucast.prepare(ward.events, labels=ward.labels)
        return cohort.subset(cohort.examples.stay < 3000), cohort.subset(cohort.examples.stay >= 3000)

    return [halves(seed) for seed in range(4)], (100, 300, 1000)


def of_draw(draw, training, testing, budgets):
    """{(outcome, budget): each method's AUROC}. Each outcome is trained alone."""
    methods = [without_builtin(METHODS[name].method) for name in NAMES]  # it was trained on these cohorts
    pretrained = {one: one.run(training, draw) for one in {method.pretraining for method in methods}}
    found = {}
    for index, outcome in enumerate(training.outcomes):
        own, scored = training.with_outcomes([index]), testing.with_outcomes([index])
        scored = scored.subset(scored.examples.labelled)
        for budget in budgets:
            labelled = splits.with_budget(own, budget, draw) if budget else own
            if splits.class_counts(labelled).min() >= MIN_EVENTS:
                models = [
                    Model.fit(name, method, labelled, pretrained[method.pretraining], draw)
                    for name, method in zip(NAMES, methods, strict=True)
                ]
                found[outcome.name, budget] = [
                    auroc(scored.examples.labels[:, 0], model.score(scored).prediction[:, 0]) for model in models
                ]
    return found


def lead(differences):
    reach = t.ppf(0.975, len(differences) - 1) * differences.std(ddof=1) / np.sqrt(len(differences))
    return f"{differences.mean():+.3f} ± {reach:.3f}"


if __name__ == "__main__":
    print(
        "| data | outcome | labels | stack | boosting | logistic | lead over boosting | over logistic |\n"
        + "|---" * 8
        + "|"
    )
    for source in sys.argv[1:]:
        pairs, budgets = globals()[source]()
        draws = parallel_map(lambda job, budgets=budgets: of_draw(job[0], *job[1], budgets), enumerate(pairs))
        for outcome, budget in draws[0]:
            scores = np.array([draw[outcome, budget] for draw in draws if (outcome, budget) in draw]).T
            cells = [f"{row.mean():.3f}" for row in scores] + [lead(scores[0] - row) for row in scores[1:]]
            print(f"| {source} | {outcome} | {budget or 'all'} | {' | '.join(cells)} |", flush=True)
