"""What would let a label into the inputs, or a patient into two folds, by way of a user's tables."""

import numpy as np
import polars as pl
import pytest
from cohort_views import recorded, variable_names

from icucast import InputError, prepare, train

STAYS = 60
RANDOM = np.random.default_rng(0)
STAY = np.repeat(np.arange(STAYS), 4)
WIDE = pl.DataFrame({"stay_id": STAY, "time": np.tile([1, 2, 3, 100], STAYS), "HR": 80})
DIED = np.arange(STAYS) % 3 == 0
TIMES = RANDOM.uniform(30, 90, STAYS).round(1)
FOUR = pl.DataFrame({"stay_id": ["a", "b", "c", "d"], "time": 1, "HR": 80})


@pytest.mark.parametrize("table", ["events", "stays", "labels"])
@pytest.mark.parametrize("name", ["mrn", "Person ID", "uniquepid", "PAT_ID", "hadm_id", "MRN#", "anon_patient_uid"])
def test_patients_are_tied_in_any_table(table, name):
    tables = {"events": FOUR, "stays": FOUR[["stay_id"]], "labels": FOUR.select("stay_id", died=1)}
    tables[table] = tables[table].with_columns(pl.Series(name, [7, 7, 8, None]))
    cohort = prepare(tables.pop("events"), **tables)
    assert list(cohort.patients) == ["7", "7", "8", "d"]
    assert (variable_names(cohort), len(cohort.outcomes)) == ({"HR"}, 1)


def test_an_id_padded_with_nul_is_the_same_stay():
    stays = FOUR.select(pl.col("stay_id") + "\0\0", patient_id=pl.lit("p"))
    assert list(prepare(FOUR, stays=stays).patients) == ["p"] * 4


def test_patients_are_tied_through_different_ids():
    events = FOUR.with_columns(mrn=pl.Series(["m1", "m1", "m2", "m3"]))
    labels = FOUR.select("stay_id", died=1, patient_id=pl.Series(["p1", "p2", "p2", "p3"]))
    assert list(prepare(events, labels=labels).patients) == ["p1", "p1", "p1", "p3"]


def test_a_record_number_among_the_events_ties_and_a_filler_does_not():
    long = FOUR.with_columns(mrn=pl.Series([7, 7, 8, 9])).unpivot(index=["stay_id", "time"])
    assert list(prepare(long).patients) == ["7", "7", "8", "9"]
    assert len(set(prepare(WIDE.with_columns(mrn=pl.lit("withheld"))).patients)) == STAYS


CLERICAL = {
    "index": 0,
    "row_id": 0,
    "ChartID": 0,
    "vitalaperiodicid": RANDOM.permutation(10_000)[: len(STAY)],
    "nr": RANDOM.permutation(len(STAY)),
    "ref": 3_000_000_000 + np.arange(len(STAY)),
    "encounter": 5000 + 7 * STAY,
    "entry": np.cumsum(RANDOM.integers(1, 50, len(STAY))),
    "discharge_location": STAY % 3,
    "hospital_expire_flag": STAY % 2,
    "unitDischargeOffset": 4000,
    "Length of stay (days)": STAY % 7,
    "los_icu": STAY % 7,
    "Discharge Date/Time": 4000,
}
MEASURED = {
    "shock_index": RANDOM.uniform(0.5, 1.5, len(STAY)),
    "fluid": RANDOM.integers(0, 900, len(STAY)),
    "birth weight": RANDOM.integers(600, 4000, STAYS)[STAY],
    "wound discharge": STAY % 2,
}


@pytest.mark.parametrize("long", [False, True])
def test_serial_numbers_and_discharge_codes_are_no_inputs(long):
    columns = {name: np.broadcast_to(cells, len(STAY)) for name, cells in (CLERICAL | MEASURED).items()}
    events = WIDE.hstack(pl.DataFrame(columns)).cast(pl.String)
    events = events.unpivot(index=["stay_id", "time"]) if long else events
    assert variable_names(prepare(events)) == {"HR", *MEASURED}
    assert variable_names(prepare(events, variables=["HR", "nr"])) == {"HR", "nr"}


@pytest.mark.parametrize("name", ["died", "mort_28d", "daysToDeath", "Hospital mortality"])
def test_a_patients_fate_is_no_input_for_another_outcome(name):
    events = WIDE.with_columns(pl.Series(name, STAY % 2), predicted_mortality=STAY % 5, dead_space=STAY % 7)
    options = {"labels": pl.DataFrame({"stay_id": range(STAYS), "aki": DIED}), "hours": 3, "method": "logistic"}
    with pytest.raises(InputError, match=f"known only after the prediction time.*--drop '{name}'"):
        train(events, folds=0, **options)
    if name == "died":
        assert len(train(events, folds=0, allow=name, **options).model.variables) == 4


def test_a_numeric_label_that_codes_for_missing_is_unknown():
    days = np.arange(STAYS) + 1.0
    given = {"los": np.where(DIED, -1, days), "cost": np.where(DIED, 9999, days), "change": days - 30}
    cohort = prepare(WIDE, labels=pl.DataFrame({"stay_id": range(STAYS), **given}), hours=3)
    assert np.isnan(cohort.examples.labels).sum(axis=0).tolist() == [0, 20, 20]
    assert "20 of the labels of los are -1, which is taken for unknown." in cohort.audit.notes


def labels(time, name="died"):
    return pl.DataFrame({"stay_id": range(STAYS), "time": time, name: DIED}, nan_to_null=True)


SURVIVAL = {
    "--hours 24 conflicts with the column time": (labels(TIMES, "event"), {"hours": 24}),
    "one time and one event": (labels(TIMES, "event"), {}),
    "varies only where died is 1": (labels(np.where(DIED, TIMES, np.nan)), {"hours": 24}),
    "varies only where aki is 1": (labels(np.where(DIED, TIMES, 96), "aki"), {}),
    "most records with died stop": (labels(TIMES + 80), {}),
    "end of the record only where aki is 0": (labels(np.where(DIED, TIMES, TIMES + 80), "aki"), {}),
}


@pytest.mark.parametrize("message", SURVIVAL)
def test_a_survival_table_is_not_scored_at_its_deaths(message):
    table, options = SURVIVAL[message]
    with pytest.raises(InputError, match=message):
        prepare(WIDE, labels=table, **options)


def test_times_of_prediction_and_of_onset_are_read():
    vouched = labels(TIMES, "event").rename({"time": "prediction_time"})
    for options in ({"labels": labels(TIMES)}, {"labels": vouched, "columns": "time=prediction_time"}):
        assert sorted(prepare(WIDE, **options).examples.time) == sorted(TIMES)
    onsets = labels(TIMES, "event").rename({"time": "event_onset"})
    assert set(prepare(WIDE, labels=onsets, hours=24).examples.time) == {24}


def test_an_age_among_the_stays_is_pointed_out_and_found_under_any_spelling():
    stays = FOUR.select("stay_id", pl.lit(780).alias("Age (months)"))
    assert "Add --static 'Age (months)'," in prepare(FOUR, stays=stays).audit.notes[0]
    cohort = prepare(FOUR, stays=stays, static="age")
    assert recorded(cohort, "a", cohort.facts[0])[0][1] == 65
