"""Calibration by hour of an every-hour `stack`, with and without the calibration's drift.

    python benchmarks/every_hour.py physionet2012/set-a [LABELS] [SEED]

It trains with the labels of some patients, and scores all the others.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import icucast
from icucast.cohort.schedule import for_training
from icucast.cohort.splits import sampled, with_budget
from icucast.model import Model
from icucast.recipes.stack.method import Stack

STAYS = 4000
BANDS = ((1, 2), (3, 6), (7, 12), (13, 24), (25, 36), (37, 48), (49, 336))


def main(data, labels="1000", seed="0"):
    cohort = for_training(sampled(icucast.prepare(data), STAYS, 0))
    training = with_budget(cohort, int(labels), int(seed))
    testing = cohort.subset(cohort.examples.labelled & ~training.examples.labelled)
    training, method = training.subset(training.examples.labelled), Stack(builtin=False)
    model = Model.fit("stack", method, training, method.pretraining.run(training, int(seed)), int(seed))
    risk = model.score(testing).prediction[:, 0]

    [line], time, truth = model.calibrations, testing.examples.time, testing.examples.labels[:, 0]
    score = (logit(risk) - line.at(time).intercept) / line.at(time).slope
    steady = replace(line, drift=(0.0, 0.0))(score, np.zeros(1))[0]
    print("hours      AUROC  observed | predicted, slope, log loss | the same without drift")
    for first, last in (*BANDS, (1, BANDS[-1][1])):
        if (band := (time >= first) & (time <= last)).any():
            known = truth[band]
            cells = [f"{first:3} to {last:3} {roc_auc_score(known, risk[band]):.3f}  {known.mean():.3f}   "]
            for found in (risk[band], steady[band]):
                slope = LogisticRegression(C=1e6).fit(logit(found)[:, None], known).coef_.item()
                cells.append(f"{found.mean():.3f}      {slope:.2f}   {log_loss(known, found):.4f}  ")
            print(*cells, sep=" | ")


if __name__ == "__main__":
    main(*sys.argv[1:])
