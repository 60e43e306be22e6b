import re
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file

import icucast
from icucast.cohort.cohort import NO_START, Stays
from icucast.validation.fingerprints import FILE, Fingerprints
from icucast.validation.secret import own_secret
from icucast.validation.warm_start import _returned_later

HOURS = 24
RELEASED = Path(__file__).parents[1] / "stored/version-1"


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


@pytest.mark.parametrize("compact", [False, True])
def test_strangers_with_the_same_ids_and_coarse_values_are_not_recognised(compact):
    def coarse(seed):
        events = icucast.simulate(1500, variables=8, hours=12, seed=seed).events
        ids, value = pl.col("stay_id").str.slice(3), pl.col("value").round()
        return icucast.prepare(events.with_columns(ids, value, pl.col("time").ceil()), hours=12)

    fingerprints = Fingerprints.of(coarse(1), compact)
    assert not fingerprints.recognise(coarse(2)).seen.any()
    assert fingerprints.recognise(coarse(1)).seen.all()


def blood_tests(seed, decimals, delay=0.0):
    """Two blood counts for each of 1,000 stays. With a `delay`, each result comes at a time of its own."""
    random = np.random.default_rng(seed)
    rows = [
        (f"{seed}/{delay}/{stay}", hour + delay * place, name, round(random.normal(mean, mean / 5), digits))
        for stay in range(1000)
        for hour in (2.0, 14.0)
        for place, (name, mean, digits) in enumerate(
            [("platelets", 250, decimals - 1), ("wbc", 12, decimals), ("hct", 33, decimals)], 1
        )
    ]
    return icucast.prepare(pl.DataFrame(rows, ["stay_id", "time", "variable", "value"], orient="row"), hours=HOURS)


@pytest.mark.parametrize("compact", [False, True])
def test_two_blood_counts_are_known_at_other_times_unless_they_are_coarse(compact):
    prints = Fingerprints.of(blood_tests(0, 1), compact)
    assert prints.recognise(blood_tests(0, 1, delay=0.4)).seen.all()
    assert not prints.recognise(blood_tests(1, 1)).seen.any()
    assert not Fingerprints.of(blood_tests(0, 0), compact).recognise(blood_tests(0, 0, delay=0.4)).seen.any()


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


@pytest.fixture
def home(tmp_path, monkeypatch):
    """`home(name)` becomes another user, and gives the place of their secret."""

    def move_to(name):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / name))
        return tmp_path / name / "icucast" / "secret"

    return move_to


def test_only_the_secret_opens_the_file(trained, tmp_path, home, monkeypatch):
    assert Fingerprints.load(tmp_path) is None
    mine = home("mine")
    trained.save(tmp_path)
    assert stat.S_IMODE(mine.stat().st_mode) == 0o600
    assert Fingerprints.load(tmp_path).to_bytes() == trained.to_bytes()

    theirs = home("theirs")
    assert Fingerprints.load(tmp_path) is None
    assert not theirs.exists()
    own_secret()
    assert Fingerprints.load(tmp_path) is None
    theirs.write_text(theirs.read_text() + mine.read_text())
    assert Fingerprints.load(tmp_path).to_bytes() == trained.to_bytes()

    home("a job")
    monkeypatch.setenv("ICUCAST_SECRET", mine.read_text())
    assert Fingerprints.load(tmp_path).to_bytes() == trained.to_bytes()
    monkeypatch.setenv("ICUCAST_SECRET", "password")
    with pytest.raises(icucast.InputError, match="too short"):
        Fingerprints.load(tmp_path)


def test_the_file_has_nothing_in_common_under_two_secrets(trained, tmp_path, home):
    files = []
    for name in ("mine", "theirs"):
        home(name)
        trained.save(tmp_path)
        files.append(np.concatenate([array for _, array in sorted(load_file(tmp_path / FILE).items())]))
    assert (files[0] == files[1]).mean() < 2 / 256


def test_without_a_place_for_a_secret_nothing_is_written(trained, tmp_path, home, caplog):
    (tmp_path / "a file").touch()
    home("a file")
    trained.save(tmp_path)
    assert not (tmp_path / FILE).exists()
    assert "cannot check it for overlap" in caplog.text


def test_a_stranger_is_told_that_overlap_is_unchecked(ward, tmp_path, home):
    reading = {"labels": ward.labels, "hours": HOURS, "outcome": "shock"}
    home("mine")
    run = icucast.train(ward.events, tmp_path / "run", method="boosting", folds=0, **reading)
    with pytest.raises(icucast.InputError, match="overlap"):
        icucast.evaluate(run.folder, ward.events, **reading)
    assert re.search(r"feature_infos=(none ?)+\\n", (run.folder / "model.json").read_text())
    home("theirs")
    result = icucast.evaluate(run.folder, ward.events, **reading)
    assert result.metrics["overlap"] == {"checked": False}
    assert "could not be checked" in result.summary


def test_a_changed_file_or_another_runs_is_refused(trained, tmp_path):
    model = icucast.load(RELEASED / "methods/logistic")
    model.save(tmp_path)
    trained.save(tmp_path)
    whole = (tmp_path / FILE).read_bytes()
    for damaged in (b"cut", whole[:1000] + bytes(8) + whole[1008:]):
        (tmp_path / FILE).write_bytes(damaged)
        with pytest.raises(icucast.InputError, match="damaged"):
            Fingerprints.load(tmp_path)
    (tmp_path / FILE).write_bytes(whole)
    replace(model, name="another").save(tmp_path)
    with pytest.raises(icucast.InputError, match="another run"):
        Fingerprints.load(tmp_path)


def test_what_comes_of_a_format_1_run_is_sealed(trained, tmp_path, home):
    Fingerprints.load(RELEASED / "methods/logistic").joined(trained).save(tmp_path)
    assert Fingerprints.load(tmp_path).recognise(icucast.prepare(RELEASED / "cohort")).seen.all()
    home("theirs")
    assert Fingerprints.load(tmp_path) is None


def test_compact_fingerprints_know_a_stay_under_other_names_and_units_in_a_wide_table(ward):
    cohort = icucast.prepare(ward.events, hours=HOURS)
    packed = Fingerprints.of(cohort.subset(cohort.examples.stay < 96), compact=True).to_bytes()
    timed = renamed(ward.events).drop_nulls("time").sort("value")
    wide = timed.pivot("variable", index=["stay_id", "time"], values="value", aggregate_function="first")
    in_fahrenheit = pl.when(pl.col("variable") == "temperature")
    long = timed.with_columns(
        value=in_fahrenheit.then(pl.col("value") * 1.8 + 32).otherwise("value"),
        unit=in_fahrenheit.then(pl.lit("F")),
    )
    for table in (long, wide.rename({"heart_rate": "Heart Rate"}).drop("lactate")):
        found = Fingerprints.from_bytes(packed).recognise(icucast.prepare(table, hours=HOURS))
        assert found.seen.tolist() == [True] * 96 + [False] * 24


def test_physionet_set_b_holds_no_stay_of_set_a(real_data):
    set_a, set_b = (icucast.prepare(real_data("physionet2012") / name) for name in ("set-a", "set-b"))
    fingerprints = Fingerprints.of(set_a)
    assert not fingerprints.recognise(set_b).seen.any()
    other_ids = replace(set_a, stays=replace(set_a.stays, id=set_b.stays.id))
    assert fingerprints.recognise(other_ids).seen.mean() > 0.98
    packed = Fingerprints.of(set_a, compact=True).to_bytes()
    assert len(packed) < 50 * 4000
    assert not Fingerprints.from_bytes(packed).recognise(set_b).seen.any()
    assert Fingerprints.from_bytes(packed).recognise(other_ids).seen.mean() > 0.98


@pytest.mark.parametrize(
    ("starts", "expected"),
    [([1, 2, 3, 1], [True, False, False, False]), ([NO_START] * 4, [True, False, True, False])],
)
def test_a_later_stay_in_the_earlier_run_keeps_a_patient_from_being_held_out(starts, expected):
    ids, patients = np.array([list("abcd"), list("pppq")], object)
    stays = Stays(ids, patients, np.array(starts), np.full(4, np.nan), np.full(4, "", object))
    assert _returned_later(stays, np.array([False, True, False, True])).tolist() == expected
