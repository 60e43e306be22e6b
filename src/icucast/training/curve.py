"""What training recorded. It needs no JAX, so that reports can read it."""

from dataclasses import dataclass

import numpy as np

from icucast.stored import stored


@stored("training-curve")
@dataclass(frozen=True)
class TrainingCurve:
    """One stage of training, with a row for each iteration of the loop."""

    stage: str
    steps: np.ndarray  # gradient steps taken by the end of each iteration
    records: dict[str, np.ndarray]  # "loss"; "validation" where labels were held out; a method's own
    chosen: int  # the iteration whose checkpoint was kept
