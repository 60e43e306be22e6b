"""Calibration by hour of an every-hour `stack`, with the line that moves with the hour and with a fixed one.

    python benchmarks/every_hour.py physionet2012/set-a LABELS SEED [SEED ...]

It trains with the labels of some patients, and scores all the others. The built-in model is left out, as it has
seen these patients. A slope's 95% interval allows for the scored patients, and not for the labelled ones.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import logit
from sklearn.metrics import log_loss, roc_auc_score

import icucast
from icucast.cohort.schedule import for_training
from icucast.cohort.splits import sampled, with_budget
from icucast.model import Model
from icucast.recipes.stack.method import Stack
from icucast.stats.scored import Scored

STAYS = 8_000  # that are scored, at most
BANDS = ((1, 2), (3, 6), (7, 12), (13, 24), (25, 36), (37, 48), (49, 336))


def one_draw(everyone, labels, seed):
    cohort = for_training(sampled(everyone, STAYS + labels, seed))
    training = with_budget(cohort, labels, seed)
    testing = cohort.subset(cohort.examples.labelled & ~training.examples.labelled)
    training, method = training.subset(training.examples.labelled), Stack(builtin=False)
    model = Model.fit("stack", method, training, method.pretraining.run(training, seed), seed)
    risk = model.score(testing).prediction[:, 0]

    [line], time, truth = model.calibrations, testing.examples.time, testing.examples.labels[:, 0]
    score = (logit(risk) - line.at(time).intercept) / line.at(time).slope
    steady = replace(line, drift=(0.0, 0.0), bends=())(score, np.zeros(1))[0]
    print("hours      AUROC  observed | predicted, slope, log loss | the same with a fixed line")
    for first, last in (*BANDS, (1, BANDS[-1][1])):
        if (band := (time >= first) & (time <= last)).any():
            known = truth[band]
            cells = [f"{first:3} to {last:3} {roc_auc_score(known, risk[band]):.3f}  {known.mean():.3f}   "]
            for found in (risk[band], steady[band]):
                slope = Scored.of(known, found, patient=testing.examples.stay[band]).calibration()[0]
                shown = "{value:.2f} ({low:.2f} to {high:.2f})".format(**slope)
                cells.append(f"{found.mean():.3f}      {shown}   {log_loss(known, found):.4f}  ")
            print(*cells, sep=" | ")


if __name__ == "__main__":
    data = icucast.prepare(sys.argv[1])
    for seed in sys.argv[3:]:
        one_draw(data, int(sys.argv[2]), int(seed))
