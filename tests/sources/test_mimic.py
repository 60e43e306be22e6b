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
    MEAN_BP,
    NOREPINEPHRINE,
    VASOPRESSIN,
    VENTILATION,
    WEIGHT,
    Database,
    at,
    simulate,
)

import icucast
from icucast.errors import InputError
from icucast.sources.mimic import events, tables


@pytest.fixture
def one():
    return Database().stay(1).chart(1, 1, HEART_RATE, 80)


def test_case_compression_and_batch_size_change_nothing(tmp_path, monkeypatch):
    database = simulate(12)
    database.chart(12, 1, 220048, 'Sinus, "slow"\nat night')
    plain = icucast.prepare(database.write(tmp_path / "demo"))
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(events, "_ROWS_AT_ONCE", 200)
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


def test_each_of_two_overlapping_stays_gets_the_labs_inside_it(one, tmp_path):
    one.stay(2, 4, start=10, patient=1)
    for hour in (5, 12, 20):
        one.lab(1, hour, CREATININE, 1)
    cohort = icucast.prepare(one.write(tmp_path), hours=4)
    assert recorded(cohort, 1, "creatinine") == [(5, 1), (12, 1), (20, 1)]
    assert recorded(cohort, 2, "creatinine") == [(2, 1)]
    assert cohort.audit.rows["LABEVENTS.csv"] == {"kept": 3}


def test_a_hospital_admission_holds_its_wards_and_later_icu_stays(tmp_path):
    """The patient leaves the ICU at hour 20, is back from 40 to 45, goes home at 92, and is admitted again at 500."""
    database = Database().stay(7, 20).stay(3, start=500, patient=7)
    database.add("icustays", subject_id=7, hadm_id=7, icustay_id=2, intime=at(40), outtime=at(45))
    database.chart(7, 1, HEART_RATE, 80).chart(2, 41, HEART_RATE, 90).chart(3, 501, HEART_RATE, 70)
    for hour, value in ((-5, 4), (30, 1), (70, 3), (95, 5), (510, 1)):
        database.lab(7, hour, CREATININE, value)
    folder = database.write(tmp_path)
    cohort = icucast.prepare(folder, span="hospital")
    assert dict(zip(cohort.stays.id, cohort.stays.end, strict=True)) == {"7": 92, "3": 172}
    assert recorded(cohort, 7, "heart_rate") == [(1, 80), (41, 90)]
    assert recorded(cohort, 7, "creatinine") == [(30, 1), (70, 3)]
    assert sum(cohort.audit.rows["ICUSTAYS.csv"].values()) == 3

    rule = {"tasks": "autoselect", "outcome": "kidney_failure"}
    assert labels_of(icucast.prepare(folder, **rule), "kidney_failure") == {"7": 1, "3": 0}
    assert labels_of(icucast.prepare(folder, **rule, span="icu"), "kidney_failure") == {"3": 0}


def test_a_run_reads_new_stays_by_the_span_that_it_was_trained_on(tmp_path):
    icucast.prepare(simulate(60).write(tmp_path / "old"), tmp_path / "cohort", span="hospital")
    icucast.train(tmp_path / "cohort", tmp_path / "run", method="logistic", folds=0)
    on_a_ward = Database().stay(1, 46)
    for item, value in ((HEART_RATE, 80), (MEAN_BP, 75), (FAHRENHEIT, 98.6)):
        on_a_ward.chart(1, 45, item, value)
    new = on_a_ward.lab(1, 47, CREATININE, 1).chart(1, 45, FOLEY, 90, "outputevents").write(tmp_path / "new")
    risks = [icucast.predict(tmp_path / "run", new, hours=48, span=span)["prediction"][0] for span in (None, "icu")]
    assert [risk is not None for risk in risks] == [True, False]


def test_stays_that_name_no_admission_are_not_joined(one, tmp_path):
    one.stay(2).chart(2, 1, HEART_RATE, 70).stay(3).chart(3, 1, HEART_RATE, 60)
    for row in one.tables["icustays"][1:]:
        row["hadm_id"] = None
    assert icucast.prepare(one.write(tmp_path), span="hospital").stays.end.tolist() == [172, 100, 100]


def test_a_value_in_any_table_is_visible_once_stored(one, tmp_path):
    one.headers["labevents"].append("storetime")
    late = {"storetime": at(49)}
    one.lab(1, 10, CREATININE, 1, storetime=at(12)).lab(1, 20, CREATININE, 2).lab(1, 47, CREATININE, 9, **late)
    one.chart(1, 47, HEART_RATE, 90, **late).chart(1, 47, FOLEY, 30, "outputevents", **late)
    one.add("procedureevents_mv", icustay_id=1, itemid=225802, starttime=at(47), endtime=at(48), **late)
    one.infuse(1, NOREPINEPHRINE, 47, 60, 0.1, **late)
    cohort = icucast.prepare(one.write(tmp_path), hours=50)
    assert recorded(cohort, 1, "creatinine") == [(12, 1), (20, 2), (49, 9)]
    assert recorded(cohort, 1, "heart_rate") == [(1, 80), (49, 90)]
    assert {recorded(cohort, 1, name)[0][0] for name in ("urine_foley", "dialysis", "norepinephrine")} == {49}


def test_a_lab_with_no_store_time_takes_that_of_its_copy_in_the_chart(one, tmp_path):
    one.lab(1, 47, CREATININE, 9).chart(1, 47, CHARTED_CREATININE, 9, storetime=at(49)).lab(1, 20, CREATININE, 2)
    cohort = icucast.prepare(one.write(tmp_path))
    assert recorded(cohort, 1, "creatinine") == [(20, 2), (49, 9), (49, 9)]
    assert any("from when they were drawn" in note for note in cohort.audit.notes)


def test_rules_judge_by_when_a_value_was_measured(one, tmp_path):
    one.stay(2).chart(2, 40, HEART_RATE, 80)
    for hour in (46, 47):
        one.chart(1, hour, MEAN_BP, 50, storetime=at(49)).chart(2, hour + 48, MEAN_BP, 50, storetime=at(101))
    cohort = icucast.prepare(one.write(tmp_path), tasks="autoselect", outcome="shock")
    assert labels_of(cohort, "shock") == {"1": None, "2": 1}


def test_a_rule_on_urine_reads_the_catheter_but_one_on_the_arterial_line_no_cuff(one, tmp_path):
    one.chart(1, 3, MEAN_BP, 50).chart(1, 3, 220052, 80).chart(1, 3, FOLEY, 5, "outputevents")
    one.chart(1, 4, 226560, 300, "outputevents")
    rules = "".join(f'[outcomes.{name}]\nvariable = "{name}"\nbelow = 60\n' for name in ("mean_bp", "urine"))
    (tmp_path / "tasks.toml").write_text(f"hours = 2\n{rules}")
    cohort = icucast.prepare(one.write(tmp_path / "data"), tasks=tmp_path / "tasks.toml")
    assert (labels_of(cohort, "mean_bp"), labels_of(cohort, "urine")) == ({"1": 0}, {"1": 1})


def test_a_result_may_stand_in_the_comments(one, tmp_path):
    one.headers["labevents"].append("comments")
    comments = ["<0.01.  CTROPNT > 0.10 NG/ML", "GREATER THAN 25.  VERIFIED.", "UNABLE TO REPORT.", "2 TUBES SENT."]
    for hour, comment in enumerate(comments):
        one.lab(1, hour, 51003, None, comments=comment)
    one.lab(1, 5, 51003, "LESS THAN 0.02").lab(1, 6, 51003, 0.5, comments="<0.01 IS NORMAL")
    cohort = icucast.prepare(one.write(tmp_path))
    assert recorded(cohort, 1, "troponin_t") == [(0, 0.01), (1, 25), (5, 0.02), (6, 0.5)]


def test_urine_is_summed_over_its_routes_less_irrigant(one, tmp_path):
    routes = [(1, item, 100) for item in (226560, 226561, 226567, 226563, 226564, 226565, 226584)]
    irrigation = [(2, 227488, 3000), (2, 227489, 3200), (3, 227488, 3000), (4, 227489, 1500), (5, 227489, 1650)]
    never_returned = [(6, 227488, 3000), (30, 226560, 250)]
    for hour, item, volume in (*routes, (1, 227701, 999), *irrigation, *never_returned):
        one.chart(1, hour, item, volume, "outputevents")
    urine = recorded(icucast.prepare(one.write(tmp_path)), 1, "urine")
    assert urine == [*[(1, 100)] * 7, (2, 200), (4, 0), (5, 150), (30, 250)]


def test_a_ventilator_counts_unless_it_is_on_standby(one, tmp_path):
    one.chart(1, 1, 223849, "Standby", valuenum=30).chart(1, 2, 229314, "APV (cmv)").chart(1, 3, 223849, "CPAP/PSV")
    one.chart(1, 5, 229314, "Ambient")
    closed = {"endtime": at(60), "storetime": at(60), "ordercategorydescription": "ContinuousProcess"}
    one.add("procedureevents_mv", icustay_id=1, itemid=VENTILATION, starttime=at(4), **closed)
    assert recorded(icucast.prepare(one.write(tmp_path)), 1, "ventilated") == [(2, 1), (3, 1), (4, 1)]


def test_the_coma_scale_is_added_up_where_all_its_parts_are_charted(one, tmp_path):
    one.chart(1, 1, 220739, 3).chart(1, 1, 223901, 5).chart(1, 1, 223900, 1, storetime=at(2)).chart(1, 5, 223901, 6)
    one.chart(1, 9, 184, 4).chart(1, 9, 454, 6).chart(1, 9, 723, 5).chart(1, 9, 198, 15)
    assert recorded(icucast.prepare(one.write(tmp_path)), 1, "gcs") == [(2, 9), (9, 15)]


def test_a_zero_for_no_result_and_a_flow_charted_as_fio2_are_dropped(one, tmp_path):
    readings = {"diastolic_bp": (220051, 0, 60), "spo2": (220277, 0, 95), "fio2": (FIO2, 15, 1)}
    for item, wrong, right in readings.values():
        one.chart(1, 1, item, wrong).chart(1, 2, item, right)
    cohort = icucast.prepare(one.chart(1, 2, HEART_RATE, 0).write(tmp_path))
    assert [recorded(cohort, 1, name) for name in readings] == [[(2, 60)], [(2, 95)], [(2, 1)]]
    assert recorded(cohort, 1, "heart_rate") == [(1, 80), (2, 0)]


def test_a_blood_gas_is_arterial_only_where_its_sample_says_so(one, tmp_path):
    for hour, kinds, saturation in ((1, ["ART"], 97), (2, ["VEN"], 60), (3, ["MIX"], 70), (4, [], 80)):
        one.lab(1, hour, 50817, saturation).lab(1, hour, 50821, saturation + 1)
        for kind in kinds:
            one.lab(1, hour, 50800, kind)
    one.lab(1, 5, 50817, 55).lab(1, 5, 50800, "ART").lab(1, 5, 50800, "VEN")
    cohort = icucast.prepare(one.write(tmp_path))
    assert [recorded(cohort, 1, name) for name in ("sao2", "pao2", "svo2")] == [[(1, 97)], [(1, 98)], [(3, 70)]]
    assert len(recorded(cohort, 1, "so2_any")) == 5


def test_what_is_known_only_at_an_orders_end_is_not_seen_at_its_start(one, tmp_path):
    span = {"icustay_id": 1, "starttime": at(2), "endtime": at(30)}
    one.add("procedureevents_mv", itemid=VENTILATION, value=1680, **span)
    one.add("procedureevents_mv", itemid=225802, statusdescription="Rewritten", **span)
    one.add("inputevents_mv", itemid=225158, amount=2, amountuom="L", **span)
    one.add("inputevents_mv", itemid=225798, amount=1, amountuom="dose", **span)
    cohort = icucast.prepare(one.write(tmp_path))
    seen = {name: recorded(cohort, 1, name) for name in ("ventilated", "dialysis", "crystalloid", "antibiotic")}
    assert seen == {"ventilated": [(2, 1)], "dialysis": [], "crystalloid": [(30, 2000)], "antibiotic": [(2, 1)]}


def test_an_infusion_is_seen_while_it_runs_and_is_0_once_it_has_stopped(tmp_path):
    database = Database().stay(1, 7)
    database.infuse(1, NOREPINEPHRINE, -1, 1.5, 0.1)
    database.infuse(1, NOREPINEPHRINE, 1.5, 4.5, 16, "mcg/min", patientweight=80, storetime=at(2.5))
    database.infuse(1, NOREPINEPHRINE, 3, 4, 0.05)  # a second bag
    database.infuse(1, VASOPRESSIN, 1, 3, 2.4, "units/hour").infuse(1, VASOPRESSIN, 3, 6, 10, "mL/hour")
    cohort = icucast.prepare(database.write(tmp_path), hours=7)
    running = [(0, 0.1), (1, 0.1), (2, 0.1), (2.5, 0.2), (3, 0.25), (4, 0.2)]
    assert recorded(cohort, 1, "norepinephrine") == [*running, (4.5, 0), (5, 0), (6, 0), (7, 0)]
    assert recorded(cohort, 1, "vasopressin") == [(1, 0.04), (2, 0.04), (6, 0), (7, 0)]  # unknown while in mL/h


def test_carevue_rates_last_until_the_next_and_use_the_charted_weight(tmp_path):
    database = Database().stay(1, 5).chart(1, 0, WEIGHT, 50)
    rows = [(1, 30047, 5, "mcgmin", None), (3, 30120, 0.3, "mcgkgmin", None), (4, 30120, None, None, "D/C'd")]
    for hour, item, rate, unit, stopped in rows:
        columns = {"rate": rate, "rateuom": unit, "stopped": stopped}
        database.add("inputevents_cv", icustay_id=1, itemid=item, charttime=at(hour), **columns)
    cohort = icucast.prepare(database.write(tmp_path), hours=5)
    assert recorded(cohort, 1, "norepinephrine") == [(1, 0.1), (2, 0.1), (3, 0.3), (4, 0), (5, 0)]


def test_a_death_with_only_a_date_does_not_end_the_stay_at_midnight(one, tmp_path):
    one.stay(2, 60, death=41.5).chart(2, 45, HEART_RATE, 80)  # hour 41.5 is midnight
    one.tables["admissions"][-1]["dischtime"] = at(50)
    cohort = icucast.prepare(one.write(tmp_path))
    assert cohort.stays.end.tolist() == [100, 50]
    assert labels_of(cohort, "mortality")["2"] == 1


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
