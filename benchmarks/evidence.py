"""Can the report's intervals be trusted, and what does the report cost?

python benchmarks/evidence.py coverage [--cohorts 100] [--stays 200]     simulated
python benchmarks/evidence.py cost DATA [--labels 300] [--method stack]  such as PhysioNet 2012's set-a
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import icucast
from icucast.cohort import splits
from icucast.evidence import gather
from icucast.recipes.registry import METHODS, configured
from icucast.report.run_page import REPORT, write_evidence
from icucast.stats import metrics
from icucast.stats.scored import Scored
from icucast.validation.fingerprints import Fingerprints
from icucast.validation.folds import Candidate, Folds
from icucast.validation.leaks import strongest_variables

HOURS, FRESH = 12, 20_000
SMALL = {"pretraining.steps": 200, "pretraining.width": 16, "pretraining.encoders": 1, "trees": 60, "builtin": False}


def simulated(stays, seed):
    ward = icucast.simulate(stays, outcomes=("mortality",), variables=8, useful=4, hours=HOURS, seed=seed)
    return icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels, hours=HOURS)


def coverage(cohorts, stays):
    """How often the cross-validated interval holds the final model's AUROC on fresh stays. All cohorts share
    one small pretraining, on other stays."""
    stack = Candidate("stack", configured("stack", settings=SMALL))
    pretrained, fresh = stack.method.pretraining.run(simulated(2000, 0), 0), simulated(FRESH, 1)
    columns = pretrained.features.of(fresh)

    def validated(cohort, final):
        folds = Folds(cohort, splits.folds(cohort, 5, 0), 0, lambda *_: pretrained)
        [own], model = folds.run([stack], final)
        return Scored.of_outcome(cohort, 0, own.predictions.prediction, folds.fold).metric("auroc"), model

    def judged(title, rows):
        value, low, high, truth = np.array(rows).T
        print(
            f"{title}: covered in {((low <= truth) & (truth <= high)).sum()} of {len(rows)} cohorts "
            f"({(truth > high).sum()} above, {(truth < low).sum()} below); mean estimate {value.mean():.3f}, "
            f"mean truth {truth.mean():.3f}, mean width {(high - low).mean():.3f}",
            flush=True,
        )

    real, shuffled = [], []
    for seed in range(2, cohorts + 2):
        found, model = validated(simulated(stays, seed), final=True)
        truth = metrics.auroc(fresh.examples.labels[:, 0], model.predictor.heads[0].score(columns))
        real.append((*found.values(), truth))
    judged(f"{stays} simulated stays", real)
    for seed in range(2, cohorts // 2 + 2):
        cohort = simulated(stays, seed)
        labels = np.random.default_rng(seed).permutation(cohort.examples.labels)
        shuffled.append((*validated(cohort.with_labels(labels), final=False)[0].values(), 0.5))
    judged("shuffled labels", shuffled)


def cost(data, labels, method):
    """The steps of `train`, timed. The last is all that the report adds to cross-validation."""
    cohort = icucast.prepare(data)
    cohort = splits.with_budget(cohort, labels, 0) if labels else cohort
    folds, strongest = Folds(cohort, splits.folds(cohort, 5, 0), 0), strongest_variables(cohort)
    candidates = [Candidate(name, METHODS[name].method) for name in dict.fromkeys((method, "logistic", "boosting"))]

    def timed(title, work):
        wall, cpu = time.perf_counter(), time.process_time()
        result = work()
        print(
            f"{title}: {time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)",
            flush=True,
        )
        return result

    validated, model = timed(f"{method} and its folds", lambda: folds.run(candidates[:1], final=True))
    validated += timed("the baselines' folds", lambda: folds.run(candidates[1:]))[0]
    with tempfile.TemporaryDirectory() as name:

        def report():
            results = list(zip(candidates, validated, strict=True))
            write_evidence(gather.of_training(model, folds, results, strongest), Path(name))
            Fingerprints.of(cohort).save(Path(name))

        timed("the evidence, the page and the fingerprints", report)
        print(f"{REPORT}: {(Path(name) / REPORT).stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("coverage"), commands.add_parser("cost")
    first.add_argument("--cohorts", type=int, default=100)
    first.add_argument("--stays", type=int, default=200)
    first.set_defaults(run=coverage)
    second.add_argument("data", type=Path)
    second.add_argument("--labels", type=int, default=300, help="patients; 0 for all")
    second.add_argument("--method", default="stack")
    second.set_defaults(run=cost)
    options = vars(parser.parse_args())
    options.pop("run")(**options)
