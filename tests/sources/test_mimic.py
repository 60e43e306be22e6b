import numpy as np
import pytest
from cohort_views import labels_of, recorded, variable_names
from mimic_layout import (
    CHARTED_CREATININE,
    CREATININE,
    FAHRENHEIT,
    FIO2,
    FOLEY,
    HEART_RATE,
    VENTILATION,
    Database,
    at,
    simulate,
)

import icucast
from icucast.errors import InputError
from icucast.sources.mimic import reader, tables


@pytest.fixture
def one():
    return Database().stay(1).chart(1, 1, HEART_RATE, 80)


def test_case_compression_and_batch_size_change_nothing(tmp_path, monkeypatch):
    database = simulate(12)
    database.chart(12, 1, 220048, 'Sinus, "slow"\nat night')
    plain = icucast.prepare(database.write(tmp_path / "demo"))
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(reader, "_ROWS_AT_ONCE", 200)
    packed = icucast.prepare(database.write(tmp_path / "full", upper=True, compressed=True))
    assert plain.variables == packed.variables
    np.testing.assert_equal(vars(plain.events), vars(packed.events))
    assert len(plain.events.time) > 500


def test_every_row_is_kept_or_counted(one, tmp_path):
    one.chart(1, 2, HEART_RATE, 200, error=1).chart(1, 3, HEART_RATE, 90, icustay_id=None)
    one.chart(1, 4, 220046, 120).chart(1, -1, HEART_RATE, 70).chart(1, 101, HEART_RATE, 70)
    one.chart(1, 5, HEART_RATE, 8000).chart(1, 6, HEART_RATE, None).chart(1, 7, HEART_RATE, 85, icustay_id="1.0")
    one.chart(1, 2, FOLEY, 50, "outputevents").chart(1, 3, FOLEY, 500, "outputevents", iserror=1)
    cohort = icucast.prepare(one.write(tmp_path))
    assert recorded(cohort, 1, "heart_rate") == [(1, 80), (7, 85)]
    assert recorded(cohort, 1, "urine_foley") == [(2, 50)]
    assert cohort.audit.rows["CHARTEVENTS.csv"]["marked as an error"] == 1
    assert sum(cohort.audit.rows["CHARTEVENTS.csv"].values()) == 9


def test_units_come_from_the_catalogue(one, tmp_path):
    one.chart(1, 1, FAHRENHEIT, 98.6, valueuom="?F").chart(1, 2, 223762, 37).chart(1, 3, 223762, 98.6)
    one.chart(1, 1, FIO2, 40).chart(1, 2, FIO2, 0.4).chart(1, 3, 190, 0.4, valueuom="torr")
    cohort = icucast.prepare(one.write(tmp_path))
    assert recorded(cohort, 1, "temperature") == [(1, 37), (2, 37), (3, 37)]
    assert recorded(cohort, 1, "fio2") == [(1, 0.4), (2, 0.4), (3, 0.4)]


def test_a_lab_joins_the_stay_in_which_it_was_drawn(one, tmp_path):
    one.stay(2, start=500, patient=1)
    for hour, value in ((-5, 0.5), (10, 1), (300, 2), (510, 3)):
        one.lab(1, hour, CREATININE, value)
    cohort = icucast.prepare(one.write(tmp_path))
    assert (recorded(cohort, 1, "creatinine"), recorded(cohort, 2, "creatinine")) == ([(10, 1)], [(10, 3)])
    assert cohort.stays.patient.tolist() == ["1", "1"]


def test_a_lab_and_its_charted_copy_are_visible_once_stored(one, tmp_path):
    one.headers["labevents"].append("storetime")
    one.lab(1, 10, CREATININE, 1, storetime=at(12)).lab(1, 20, CREATININE, 2)
    one.lab(1, 47, CREATININE, 9, storetime=at(49)).chart(1, 47, CHARTED_CREATININE, 9, storetime=at(49))
    one.chart(1, 47, HEART_RATE, 90, storetime=at(49))
    cohort = icucast.prepare(one.write(tmp_path))
    assert [pair for pair in recorded(cohort, 1, "creatinine") if pair[0] <= 48] == [(12, 1), (20, 2)]
    assert recorded(cohort, 1, "heart_rate") == [(1, 80), (47, 90)]


def test_what_is_known_only_at_an_orders_end_is_not_seen_at_its_start(one, tmp_path):
    span = {"icustay_id": 1, "starttime": at(2), "endtime": at(30)}
    one.add("procedureevents_mv", itemid=VENTILATION, value=1680, **span)
    one.add("procedureevents_mv", itemid=225802, statusdescription="Rewritten", **span)
    one.add("inputevents_mv", itemid=225158, amount=2, amountuom="L", **span)
    one.add("inputevents_mv", itemid=221906, rate=0.1, rateuom="mcg/kg/min", **span)
    (tmp_path / "mine.toml").write_text(
        '[variables.saline]\nunit = "mL"\nsummary = "sum"\nitems = [225158]\n'
        '[variables.noradrenaline]\nunit = "ug/kg/min"\nitems = [221906]'
    )
    cohort = icucast.prepare(one.write(tmp_path / "data"), catalogue=tmp_path / "mine.toml")
    seen = {name: recorded(cohort, 1, name) for name in ("ventilated", "dialysis", "saline", "noradrenaline")}
    assert seen == {
        "ventilated": [(2, 1)],
        "dialysis": [],
        "saline": [(30, 2000)],
        "noradrenaline": [(2, 0.1)],
    }


def test_adults_only_and_hidden_ages_are_capped(one, tmp_path):
    folder = one.stay(2, age=300).stay(3, age=17).stay(4, age=0).write(tmp_path)
    cohort = icucast.prepare(folder)
    assert {stay: recorded(cohort, stay, "age") for stay in cohort.stays.id} == {
        "1": [(None, 60)],
        "2": [(None, 90)],
    }
    assert cohort.audit.changes["ages capped at 90"] == 1
    assert [stays for _, stays in cohort.audit.flow[:2]] == [4, 2]
    assert len(icucast.prepare(folder, min_age=0).examples) == 4
    assert len(icucast.prepare(folder, tasks="infection", outcome="mortality").examples) == 3


def test_a_death_is_a_label_and_ends_the_stay_but_is_no_input(one, tmp_path):
    one.stay(2, death=90).chart(2, 1, HEART_RATE, 80).stay(3, 50, death=47)
    one.add("diagnoses_icd", hadm_id=2, icd9_code="4275")
    cohort = icucast.prepare(one.write(tmp_path))
    assert labels_of(cohort, "mortality") == {"1": 0, "2": 1}
    assert all(recorded(cohort, 1, name) == recorded(cohort, 2, name) for name in variable_names(cohort))


def test_a_missing_chartevents_needs_a_choice(one, tmp_path):
    folder = one.lab(1, 1, CREATININE, 1).write(tmp_path)
    (folder / "CHARTEVENTS.csv").unlink()
    with pytest.raises(InputError, match="--without chartevents"):
        icucast.prepare(folder)
    with pytest.raises(InputError, match="--without chartevent is not a table"):
        icucast.prepare(folder, without="chartevent")
    assert variable_names(icucast.prepare(folder, without="chartevents")) == {"age", "sex", "creatinine"}


@pytest.mark.parametrize(("compressed", "cut"), [(True, 4), (True, 300), (False, 20)])
def test_a_file_cut_short_is_refused(tmp_path, compressed, cut):
    [path] = simulate(40).write(tmp_path, compressed=compressed).glob("CHARTEVENTS*")
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(InputError, match=r"CHARTEVENTS.csv.* is cut off") as refusal:
        icucast.prepare(tmp_path)
    assert "2150-" not in str(refusal.value)


def test_a_missing_column_is_named(one, tmp_path):
    one.headers["icustays"].remove("intime")
    with pytest.raises(InputError, match=r"ICUSTAYS\.csv has no column intime"):
        icucast.prepare(one.write(tmp_path))
