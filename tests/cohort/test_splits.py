import numpy as np
import pytest
from wards import HOURS, small_tables, small_ward

import icucast
from icucast.cohort import splits
from icucast.cohort.scaling import Scaling
from icucast.recipes.neural import Supervised


def test_a_patient_is_in_one_fold_and_folds_are_stratified():
    cohort = small_ward()
    fold = splits.folds(cohort, 5, seed=1)
    by_patient = {}
    for patient, number, shock in zip(cohort.patients, fold, cohort.examples.labels[:, 0], strict=True):
        by_patient.setdefault(patient, []).append((number, shock))
    assert max(map(len, by_patient.values())) == 2
    assert all(len({number for number, _ in stays}) == 1 for stays in by_patient.values())
    positive = np.bincount([stays[0][0] for stays in by_patient.values() if any(shock for _, shock in stays)])
    assert np.ptp(positive) <= 1
    assert (fold != splits.folds(cohort, 5, seed=2)).mean() > 0.6


def test_row_order_changes_no_fold():
    ward = small_tables()
    events, stays, labels = (
        table.sample(fraction=1, shuffle=True, seed=0) for table in (ward.events, ward.stays, ward.labels)
    )
    shuffled = icucast.prepare(events, stays=stays, labels=labels, hours=HOURS)
    np.testing.assert_array_equal(splits.folds(shuffled, 5, 0), splits.folds(small_ward(), 5, 0))


def test_budgets_count_patients_keep_the_mix_and_nest():
    cohort = small_ward()
    few, more = (splits.with_budget(cohort, budget, seed=3) for budget in (40, 120))
    assert [len(set(cohort.patients[one.examples.labelled])) for one in (few, more)] == [40, 120]
    assert (more.examples.labelled >= few.examples.labelled).all()
    negative, positive = splits.class_counts(cohort)[0]
    assert splits.class_counts(few)[0, 1] == pytest.approx(40 * positive / (negative + positive), abs=1)


def test_thinning_keeps_the_rare_class_and_stands_for_everyone():
    cohort = small_ward().with_outcomes([0])
    labels = (np.arange(500) % 25 == 0).astype(np.float32)[:, None]
    kept, weight = splits.subsample(cohort.with_labels(labels), 200, seed=0)
    assert labels[kept].sum() == 20
    assert len(kept) == pytest.approx(200, abs=30)
    assert np.average(labels[kept, 0], weights=weight) == pytest.approx(0.04, abs=0.006)


@pytest.mark.parametrize("share", [0.2, 0.3, 0.4, 0.5])
def test_a_network_holds_out_the_share_of_patients_that_it_is_asked_to(share):
    cohort = small_ward()
    held = Supervised(validation=share).split(cohort, Scaling.fit(cohort), seed=0).held
    assert len(set(cohort.patients[held])) == pytest.approx(share * cohort.patient_count, abs=1)
    assert set(cohort.patients[held]).isdisjoint(cohort.patients[~held])
    negative, positive = splits.class_counts(cohort.subset(held))[0]
    assert [negative, positive] == pytest.approx(share * splits.class_counts(cohort)[0], abs=2)
