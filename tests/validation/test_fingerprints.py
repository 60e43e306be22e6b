import stat
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import icucast
from icucast.validation.fingerprints import FILE, Fingerprints

HOURS = 24


@pytest.fixture(scope="module")
def ward():
    return icucast.simulate(120, labelled=60, variables=8, hours=HOURS)


@pytest.fixture(scope="module")
def trained(ward):
    """Of the first 96 stays, 60 of them labelled."""
    cohort = icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels, hours=HOURS)
    return Fingerprints.of(cohort.subset(cohort.examples.stay < 96))


def renamed(events):
    return events.with_columns(pl.col("stay_id").str.replace("s0", "other")).sample(fraction=1, shuffle=True)


@pytest.mark.parametrize(
    ("change", "hours"),
    [
        (lambda events: events, HOURS),
        (lambda events: events.filter(~pl.col("variable").is_in(["heart_rate", "lactate", "age"])), HOURS),
        (lambda events: events, 14),
        (lambda events: events.with_columns(pl.col("time") + 1.5), HOURS + 2),
    ],
    ids=["other ids", "absent variables", "earlier prediction time", "another start"],
)
def test_training_stays_are_recognised_by_their_records(ward, trained, change, hours):
    found = trained.recognise(icucast.prepare(change(renamed(ward.events)), hours=hours))
    assert found.seen.tolist() == [True] * 96 + [False] * 24
    assert found.labelled.tolist() == [True] * 60 + [False] * 60
    assert (found.until[:96] == HOURS).all()


def test_strangers_with_the_same_ids_and_coarse_values_are_not_recognised():
    def coarse(seed):
        events = icucast.simulate(1500, variables=8, hours=12, seed=seed).events
        ids, value = pl.col("stay_id").str.slice(3), pl.col("value").round()
        return icucast.prepare(events.with_columns(ids, value, pl.col("time").ceil()), hours=12)

    fingerprints = Fingerprints.of(coarse(1))
    assert not fingerprints.recognise(coarse(2)).seen.any()
    assert fingerprints.recognise(coarse(1)).seen.all()


def test_one_recognised_stay_marks_the_patients_others(ward, trained):
    patient = pl.when(pl.col("stay_id") == "s0-000100").then(pl.lit("p0-000003")).otherwise("patient_id")
    stays = ward.stays.with_columns(patient_id=patient)
    found = trained.recognise(icucast.prepare(ward.events, stays=stays, hours=HOURS))
    assert np.flatnonzero(found.labelled[60:]).tolist() == [40]
    assert np.isnan(found.until[100])


def test_joined_fingerprints_know_both_trainings(ward, trained):
    cohort = icucast.prepare(ward.events, hours=12)
    found = trained.joined(Fingerprints.of(cohort.subset(cohort.examples.stay >= 108))).recognise(cohort)
    np.testing.assert_array_equal(found.until, [HOURS] * 96 + [np.nan] * 12 + [12] * 12)


def test_the_file_is_private_and_optional(trained, tmp_path):
    assert Fingerprints.load(tmp_path) is None
    trained.save(tmp_path)
    assert stat.S_IMODE((tmp_path / FILE).stat().st_mode) == 0o600
    np.testing.assert_equal(vars(Fingerprints.load(tmp_path)), vars(trained))
    (tmp_path / FILE).write_bytes(b"cut")
    with pytest.raises(icucast.InputError, match="damaged"):
        Fingerprints.load(tmp_path)


def test_physionet_set_b_holds_no_stay_of_set_a(real_data):
    set_a, set_b = (icucast.prepare(real_data("physionet2012") / name) for name in ("set-a", "set-b"))
    fingerprints = Fingerprints.of(set_a)
    assert not fingerprints.recognise(set_b).seen.any()
    other_ids = replace(set_a, stays=replace(set_a.stays, id=set_b.stays.id))
    assert fingerprints.recognise(other_ids).seen.mean() > 0.98
