import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from wards import HOURS, quick

import icucast
from icucast.model import Model


@pytest.fixture(scope="module")
def planted():
    """Three useful variables of 24, and outcomes that are known for the first 1,000 stays."""
    ward = icucast.simulate(2000, outcomes=("mortality", "shock", "fever"), variables=24, useful=3, hours=HOURS)
    cohort = icucast.prepare(ward.events, labels=ward.labels, hours=HOURS, outcome=ward.labels.columns[1:])
    training = cohort.subset(cohort.examples.stay < 1000)
    method = quick("stack").changed({"trees": 0, "pretraining.encoders": 0, "pretraining.columns": "trends"})
    return (
        ward,
        training,
        cohort.subset(cohort.examples.stay >= 1000),
        method,
        method.pretraining.run(training, 0),
    )


def test_the_intervals_of_two_models_from_disjoint_labels_overlap(planted):
    _, training, testing, method, pretrained = planted
    halves = (training.subset(training.examples.stay % 2 == half) for half in (0, 1))
    one, other = (Model.fit("stack", method, half, pretrained, 0).score(testing) for half in halves)
    overlap = (one.low <= other.high) & (other.low <= one.high)
    assert (overlap.mean(axis=0) > 0.95).all()


def test_the_weights_single_out_each_outcomes_variables(planted):
    ward, training, _, method, pretrained = planted
    weights = Model.fit("stack", method, training, pretrained, 0).forecast_weights
    ranked = np.array(training.channels)[np.argsort(-weights, axis=1)]
    assert set(ranked[1, :3]) == set(ward.useful)
    assert ranked[2, 0] == "temperature"


def test_a_scarce_outcome_borrows_from_the_one_that_informs_it(planted):
    """A hundred labels judge a loan noisily, so this averages five draws of them."""
    _, training, testing, method, pretrained = planted
    truth, gains, borrowed = testing.examples.labels[:, 0], [], 0
    for draw in range(5):
        labels = training.examples.labels.copy()
        labels[training.examples.stay // 100 != draw, 0] = np.nan
        together, alone = (
            Model.fit("stack", method.changed({"transfer": on}), training.with_labels(labels), pretrained, 0)
            for on in (True, False)
        )
        with_transfer, without = (model.score(testing).prediction for model in (together, alone))
        np.testing.assert_array_equal(with_transfer[:, 1:], without[:, 1:])  # nothing flows back
        gains.append(roc_auc_score(truth, with_transfer[:, 0]) - roc_auc_score(truth, without[:, 0]))
        borrowed += together.predictor.transfer()
    assert np.mean(gains) > 0.02
    assert borrowed[1, 0] > 2 * borrowed[2, 0]
