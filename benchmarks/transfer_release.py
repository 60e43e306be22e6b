"""Release 0.1.0's `stack` on the draws of the transfer protocol. `transfer.py` runs this with that release's source.

The job on standard input is plain arrays, since that release cannot open today's cohorts.
"""

import pickle
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np

from icucast.cohort.cohort import Cohort, Events, Examples, Outcome, Stays, Variable
from icucast.model import Model
from icucast.recipes.stack import Stack


def made(kind, given):
    return kind(**{field.name: given[field.name] for field in fields(kind)})


def main(job):
    cohort = Cohort(
        variables=tuple(made(Variable, variable) for variable in job["variables"]),
        outcomes=(Outcome("outcome", job["binary"]),),
        stays=made(Stays, job["stays"]),
        events=made(Events, job["events"]),
        examples=made(Examples, job["examples"]),
        step=job["step"],
    )
    testing = cohort.subset(job["scored"])
    pretrained = Stack().pretraining.run(cohort, 0)
    columns = pretrained.features.of(testing)
    for path, labels, seed in job["draws"]:
        model = Model.fit("stack", Stack(), cohort.with_labels(labels), pretrained, seed)
        score = model.predictor.heads[0].score(columns)
        prediction = model.calibrations[0].at(testing.examples.time)(score, 0 * score)[0]
        undrawn = np.isnan(labels[job["scored"], 0])
        Path(path).write_bytes(pickle.dumps(np.where(undrawn, prediction, np.nan)))


if __name__ == "__main__":
    main(pickle.load(sys.stdin.buffer))
