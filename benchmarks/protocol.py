"""Label efficiency on PhysioNet 2012 mortality: labels from set A, scored on set B.

    python benchmarks/protocol.py stack logistic boosting

All of set A is available without labels. Each budget's ten draws of labelled stays are fixed, and each draw
has its own seed, pretraining included. `--on a` scores the undrawn stays of set A instead, for choosing settings.
`stack` goes without the built-in model, which was trained on both sets.
"""

import argparse
import csv
import os
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from icucast.cohort import splits
from icucast.recipes.registry import configured
from icucast.validation.contamination import without_builtin
from icucast.validation.folds import Candidate, run_fold
from icucast.workers import parallel_map


def archives():
    return Path(os.environ["ICUCAST_TEST_DATA"])


def unpacked(name):
    """One of the public archives, unpacked once under the temporary folder."""
    folder = Path(tempfile.gettempdir()) / "icucast-benchmarks"
    if not (folder / name).exists():
        with tarfile.open(archives() / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder / name


def sets(**reading):
    """Sets A and B, with the same variables."""
    import icucast

    both = icucast.prepare(unpacked("physionet2012"), **reading)
    return [both.subset(both.stays.split[both.examples.stay] == name) for name in ("set-a", "set-b")]


@cache
def draws():
    """{(budget, draw): ids of the labelled stays}."""
    found = {}
    with (archives() / "physionet2012-label-draws.csv").open() as file:
        for row in csv.DictReader(file):
            found.setdefault((int(row["budget"]), int(row["draw"])), []).append(row["stay_id"])
    return found


def drawn(cohort, budget, draw):
    """Set A with the labels of one draw. Budgets that have no fixed draws are drawn by hash."""
    if (budget, draw) not in draws():
        return splits.with_budget(cohort, budget, draw)
    chosen = np.isin(cohort.stays.id[cohort.examples.stay].astype(str), draws()[budget, draw])
    return cohort.with_labels(np.where(chosen[:, None], cohort.examples.labels, np.float32("nan")))


def measures(labels, risk):
    logit = np.log(risk / (1 - risk))[:, None]
    slope = LogisticRegression(C=1e9).fit(logit, labels).coef_.item()
    return roc_auc_score(labels, risk), average_precision_score(labels, risk), slope


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--budgets", default="100,300,1000,4000")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--on", choices="ab", default="b")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    set_a, set_b = sets()
    budgets = [int(budget) for budget in options.budgets.split(",")]

    print("| method | labels | AUROC (standard error) | AUPRC | calibration slope (range) |\n|---|---|---|---|---|")
    for name in options.methods:
        method = configured(name, settings=dict(pair.split("=") for pair in options.set))
        candidate = Candidate(name, without_builtin(method))

        def of_draw(draw, candidate=candidate):
            pretrained, found = candidate.method.pretraining.run(set_a, draw), {}
            for budget in budgets:
                if budget < len(set_a.examples) or draw < 3:  # with all labels, draws differ only by seed
                    training = drawn(set_a, budget, draw)
                    testing = set_b if options.on == "b" else set_a.subset(~training.examples.labelled)
                    risk = run_fold(candidate, training, testing, pretrained, draw)[1].prediction[:, 0]
                    found[budget] = measures(testing.examples.labels[:, 0], risk)
            return found

        results = parallel_map(of_draw, range(options.draws))
        for budget in budgets:
            auroc, auprc, slope = np.array([found[budget] for found in results if budget in found]).T
            error = auroc.std(ddof=1) / np.sqrt(len(auroc))
            print(
                f"| {name} | {budget} | {auroc.mean():.4f} ({error:.4f}) | {auprc.mean():.3f} "
                f"| {slope.mean():.2f} ({slope.min():.2f} to {slope.max():.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
