"""The shipped layouts: on generated files with the published columns, and on the public demos."""

import csv
import gzip
from collections import Counter

import numpy as np
import polars as pl
import pytest
from cohort_views import labels_of, recorded, variable_names
from scipy.stats import spearmanr

import icucast
from icucast.errors import InputError
from icucast.recipes.builtin.method import FOLDER

EICU = {
    "patient": """patientunitstayid,uniquepid,gender,age,hospitalid,unittype,admissionheight,admissionweight,\
unitdischargeoffset,hospitaldischargeoffset,hospitaldischargestatus
1,002-1,Female,> 89,59,MICU,160,50,3000,4000,Alive
2,002-1,Female,> 89,59,SICU,160,,3000,1500,Expired
3,002-2,Unknown,45,60,MICU,,,3000,5000,
4,002-3,Male,16,60,MICU,180,70,3000,5000,Alive
5,002-4,Male,60,60,MICU,180,70,3000,1400,Expired
""",
    "vitalPeriodic": """vitalperiodicid,patientunitstayid,observationoffset,temperature,sao2,heartrate,respiration,cvp,\
etco2,systemicsystolic,systemicdiastolic,systemicmean,pasystolic,padiastolic,pamean,st1,st2,st3,icp
"""
    + "".join(f"{at},1,{at},,{97 if at == 33 else ''},{60 + at}{',' * 13}\n" for at in range(123, -10, -5)),
    "nurseCharting": """nursingchartid,patientunitstayid,nursingchartoffset,nursingchartentryoffset,\
nursingchartcelltypecat,nursingchartcelltypevallabel,nursingchartcelltypevalname,nursingchartvalue
1,1,60,90,Scores,Glasgow coma score,GCS Total,14
2,1,120,120,Other Vital Signs and Infusions,Score (Glasgow Coma Scale),Value,9
3,1,60,30,Scores,Glasgow coma score,Motor,6
4,1,60,60,Vital Signs,Temperature,Temperature (C),37.5
5,1,60,60,Vital Signs,Temperature,Temperature (F),99.5
6,1,60,60,Vital Signs,Temperature,Temperature Location,oral
7,1,60,60,Other Vital Signs and Infusions,Pain Assessment,Value,3
""",
    "lab": """labid,patientunitstayid,labresultoffset,labname,labresult,labresulttext,labmeasurenamesystem,\
labresultrevisedoffset
1,1,-300,creatinine,1.0,1.0,mg/dL,-200
2,1,60,creatinine,2.0,2.0,mg/dL,120
3,1,1430,creatinine,3.0,3.0,mg/dL,1470
4,1,60,troponin - I,,<0.02,ng/mL,60
""",
    "infusionDrug": """infusiondrugid,patientunitstayid,infusionoffset,drugname,drugrate
1,1,60,Norepinephrine (mcg/min),10
2,1,120,Norepinephrine (ml/hr),30
3,1,180,Norepinephrine (mcg/kg/min),0.3
""",
    "apachePatientResult": """patientunitstayid,apacheversion,predictedhospitalmortality,actualhospitalmortality
1,IV,0.5,ALIVE
1,IVa,0.25,ALIVE
2,IVa,-1,EXPIRED
""",
}


def write(folder, tables, spelled=str):
    for name, text in tables.items():
        header, _, body = text.partition("\n")
        (folder / f"{spelled(name)}.csv.gz").write_bytes(gzip.compress(f"{spelled(header)}\n{body}".encode()))
    return folder


@pytest.fixture(scope="module", params=[str, str.upper])
def eicu(request, tmp_path_factory):
    return icucast.prepare(write(tmp_path_factory.mktemp("eicu"), EICU, request.param), hours=24)


def test_eicu_stays_and_their_outcomes(eicu):
    assert labels_of(eicu, "mortality") == {"1": 0, "2": 1, "3": None}  # 4 is a child, and 5 died before hour 24
    assert list(eicu.patients) == ["002-1", "002-1", "002-2"]
    assert recorded(eicu, 1, "age") == [(None, 90)]
    assert recorded(eicu, 3, "sex") == []
    assert list(eicu.stays.columns["site"]) == [59, 59, 60, 60]
    np.testing.assert_array_equal(eicu.stays.columns["apache_mortality"], [0.25, np.nan, np.nan, np.nan])
    assert not variable_names(eicu) & {"site", "unit", "apache_mortality"}


def test_eicu_values_are_visible_from_when_they_were_known(eicu):
    assert recorded(eicu, 1, "creatinine") == [(2, 2), (24.5, 3)]
    assert recorded(eicu, 1, "troponin_i") == [(1, 0.02)]
    assert recorded(eicu, 1, "gcs") == [(1.5, 14), (2, 9)]
    assert recorded(eicu, 1, "gcs_motor") == [(1, 6)]
    assert recorded(eicu, 1, "temperature") == [(1, 37.5)]
    assert recorded(eicu, 1, "norepinephrine") == [(1, 0.2), (3, 0.3)]


def test_the_monitor_gives_one_reading_an_hour(eicu):
    assert recorded(eicu, 1, "heart_rate") == [(round(at / 60, 3), 60 + at) for at in (3, 58, 118)]
    assert recorded(eicu, 1, "spo2") == [(0.55, 97)]


def test_a_model_with_shorter_steps_is_given_the_readings_that_it_was_trained_on(tmp_path):
    from icucast.api.prepare import prepare_for

    training = icucast.prepare(write(tmp_path, EICU), hours=24, step="30m")
    assert [value - 60 for _, value in recorded(training, 1, "heart_rate")] == [3, 28, 58, 88, 118]
    assert recorded(prepare_for(training, tmp_path), 1, "heart_rate") == recorded(training, 1, "heart_rate")


def test_a_damaged_database_is_named(tmp_path):
    write(tmp_path, EICU | {"lab": EICU["lab"].replace("labresultrevisedoffset", "revised")})
    with pytest.raises(InputError, match=r"no column labresultrevisedoffset in .*lab.csv.gz"):
        icucast.prepare(tmp_path)
    assert "creatinine" not in variable_names(icucast.prepare(tmp_path, without="lab", hours=24))
    (tmp_path / "patient.csv.gz").unlink()
    with pytest.raises(InputError, match="has no table patient"):
        icucast.prepare(tmp_path, format="eicu", without="lab")


@pytest.mark.parametrize("discharged_to", ["discharge_to_concept_id", "discharged_to_concept_id"])
def test_omop(tmp_path, discharged_to):
    tables = {
        "person": "person_id,gender_concept_id,year_of_birth\n1,8532,1950\n2,8507,1980\n3,0,1990\n",
        "visit_occurrence": f"""visit_occurrence_id,person_id,visit_end_date,visit_end_datetime,{discharged_to}
10,1,2020-01-09,2020-01-09 12:00:00,4216643
20,2,2020-01-09,,0
30,3,2020-01-09,2020-01-09 12:00:00,0
""",
        "death": "person_id,death_date,death_datetime\n2,2020-01-02,2020-01-02 00:00:00\n3,2020-03-01,\n",
        "visit_detail": """visit_detail_id,person_id,visit_occurrence_id,visit_detail_concept_id,care_site_id,\
visit_detail_start_date,visit_detail_start_datetime,visit_detail_end_date,visit_detail_end_datetime
12,1,10,4305366,,2020-01-01,2020-01-01 12:01:00,2020-01-03,2020-01-03 10:00:00
11,1,10,32037,,2020-01-01,2020-01-01 10:00:00,2020-01-01,2020-01-01 12:00:00
13,1,10,9201,,2020-01-03,2020-01-03 10:00:00,2020-01-05,2020-01-05 10:00:00
14,1,10,32037,,2020-01-05,2020-01-05 10:00:00,2020-01-09,2020-01-09 12:00:00
21,2,20,32037,,2020-01-01,2020-01-01 10:00:00,2020-01-05,
31,3,30,32037,,2020-01-01,2020-01-01 10:00:00,2020-01-05,
""",
        "concept": "concept_id,vocabulary_id,concept_code\n77,LOINC,14682-9\n78,SNOMED,2160-0\n8749,UCUM,umol/L\n",
        "measurement": """person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number,\
unit_concept_id,unit_source_value
1,77,2020-01-01,2020-01-01 16:00:00,88.4,8749,local
1,78,2020-01-01,2020-01-01 17:00:00,5,0,mg/dL
1,3027018,2020-01-01,,80,0,bpm
2,3027018,2020-01-02,2020-01-02 16:00:00,70,0,bpm
1,3027018,2020-01-04,2020-01-04 10:00:00,85,0,bpm
1,3027018,2020-01-05,2020-01-05 11:00:00,90,0,bpm
""",
    }
    cohort = icucast.prepare(write(tmp_path, tables), hours=24)

    assert labels_of(cohort, "mortality") == {"11": 1, "14": 1, "21": 1, "31": 0}
    assert cohort.stays.end.tolist() == [48, 98, 30, 110]  # a death with only a date ends the stay at its last event
    assert recorded(cohort, 11, "creatinine") == [(6, 1)]
    assert recorded(cohort, 11, "heart_rate") == [(14, 80)]
    assert recorded(cohort, 14, "heart_rate") == [(1, 90)]
    assert recorded(cohort, 11, "age") == [(None, 70)]


def test_omop_without_visit_details_or_concepts(tmp_path):
    tables = {
        "person": "person_id,gender_concept_id,year_of_birth\n1,8532,1950\n",
        "visit_occurrence": """visit_occurrence_id,person_id,visit_concept_id,care_site_id,visit_start_date,\
visit_start_datetime,visit_end_date,visit_end_datetime,discharged_to_concept_id
10,1,32037,,2020-01-01,2020-01-01 10:00:00,2020-01-09,2020-01-09 12:00:00,4216643
20,1,9201,,2019-01-01,2019-01-01 10:00:00,2019-01-09,2019-01-09 12:00:00,0
""",
        "measurement": """person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number,\
value_as_concept_id,unit_concept_id,unit_source_value
1,3016723,2020-01-01,2020-01-01 00:00:00,88.4,,8749,
1,3016723,2020-01-02,2020-01-02 00:00:00,176.8,,8749,mg/dL
1,3016723,2020-01-03,2020-01-03 00:00:00,3,,0,mg/dL
1,3016723,2020-01-04,,4,,8840,
1,3027018,2020-01-01,2020-01-01 23:00:00,80,,8541,
1,3027018,2020-01-02,2020-01-02 00:00:00,81,,8541,
1,3027018,2020-01-02,2020-01-02 01:00:00,,4181412,0,
""",
        "concept_ancestor": "ancestor_concept_id,descendant_concept_id\n21602796,5\n1,5\n1,6\n",
        "drug_exposure": """person_id,drug_concept_id,drug_exposure_start_date,drug_exposure_start_datetime,\
drug_type_concept_id
1,5,2020-01-01,2020-01-01 11:00:00,32838
1,5,2020-01-01,2020-01-01 12:00:00,32818
1,6,2020-01-01,2020-01-01 13:00:00,32818
""",
    }
    cohort = icucast.prepare(write(tmp_path, tables), hours=96)

    assert labels_of(cohort, "mortality") == {"10": 1}
    # Creatinine is always at 00:00, so it has only dates. The unit's concept outranks the source's word.
    assert recorded(cohort, 10, "creatinine") == [(14, 1), (38, 2), (62, 3), (86, 4)]
    assert recorded(cohort, 10, "heart_rate") == [(13, 80), (14, 81)]
    assert recorded(cohort, 10, "antibiotic") == [(2, 1)]


def test_clif(tmp_path):
    tables = {
        "clif_patient": "patient_id,sex_category\np,Female\n",
        "clif_hospitalization": """patient_id,hospitalization_id,discharge_dttm,age_at_admission,discharge_category
p,h,2020-01-09 00:00:00+00:00,70,Expired
""",
        "clif_adt": """hospitalization_id,in_dttm,out_dttm,location_category
h,2020-01-01 00:00:00+00:00,2020-01-01 06:00:00+00:00,ICU
h,2020-01-01 06:00:00+00:00,2020-01-03 00:00:00+00:00,ward
h,2020-01-03 00:00:00+00:00,,icu
""",
        "clif_vitals": """hospitalization_id,recorded_dttm,vital_category,vital_value
h,2020-01-01 01:00:00+01:00,weight_kg,50
h,2020-01-03 02:00:00+00:00,temp_c,38
""",
        "clif_patient_assessments": "hospitalization_id,recorded_dttm,assessment_category,numerical_value\n"
        + "".join(
            f"h,2020-01-01 0{hour}:00:00+00:00,gcs_{part},{score}\n"
            for hour, scores in {1: (2, 4, 0, 15), 2: (4, 6, 4, 14), 3: ("", 4, 0, 15)}.items()
            for part, score in zip(("eye", "motor", "verbal", "total"), scores, strict=True)
        ),
        "clif_medication_admin_continuous": """hospitalization_id,admin_dttm,med_category,med_dose,med_dose_unit
h,2020-01-01 00:30:00+00:00,norepinephrine,5,mcg/min
h,2020-01-01 02:30:00+00:00,norepinephrine,0,mcg/min
h,2020-01-01 02:30:00+00:00,norepinephrine,0.2,mcg/kg/min
h,2020-01-01 03:30:00+00:00,norepinephrine,0,mcg/kg/min
""",
    }
    cohort = icucast.prepare(write(tmp_path, tables), hours=4)

    assert labels_of(cohort, "mortality") == {"h": 1, "h-2": 1}
    assert cohort.stays.end.tolist() == [6, 144]
    assert recorded(cohort, "h-2", "temperature") == [(2, 38)]
    assert recorded(cohort, "h", "gcs") == [(1, 7), (2, 14)]  # not the 15 that stands beside a verbal 0
    rates = [(0.5, 0.1), (1, 0.1), (2, 0.1), (2.5, 0.2), (3, 0.2), (3.5, 0), (4, 0), (5, 0), (6, 0)]
    assert recorded(cohort, "h", "norepinephrine") == rates


def test_clif_takes_a_death_from_whichever_column_has_its_time(tmp_path):
    midnight = "2020-01-03 05:00:00+00:00"  # in Boston
    evening = "2020-01-03 23:30:00+00:00"
    patients = {
        "a": (midnight, evening, "Expired"),
        "b": (evening, midnight, "Expired"),
        "c": (evening, midnight, "Home"),
    }
    tables = {
        "patient": "patient_id,sex_category,death_dttm\n",
        "hospitalization": "patient_id,hospitalization_id,discharge_dttm,age_at_admission,discharge_category\n",
        "adt": "hospitalization_id,in_dttm,out_dttm,location_category\n",
        "vitals": "hospitalization_id,recorded_dttm,vital_category,vital_value\n",
    }
    for name, (discharge, death, status) in patients.items():
        tables["patient"] += f"{name},Male,{death}\n"
        tables["hospitalization"] += f"{name},{name},{discharge},70,{status}\n"
        tables["adt"] += f"{name},2020-01-01 00:00:00+00:00,2020-01-04 00:00:00+00:00,icu\n"
        tables["vitals"] += f"{name},2020-01-01 01:00:00+00:00,temp_c,38\n"
    cohort = icucast.prepare(write(tmp_path, tables), hours=24)

    assert labels_of(cohort, "mortality") == {"a": 1, "b": 1, "c": 0}
    assert cohort.stays.end.tolist() == [71.5, 71.5, 72]


def test_a_row_of_yaib_is_known_when_its_hour_ends(tmp_path):
    (folder := tmp_path / "sepsis" / "hirid").mkdir(parents=True)
    keys = pl.DataFrame({"stay_id": 1, "time": [0, 1, 2]}).with_columns(time=pl.duration(hours="time"))
    keys.with_columns(hr=pl.Series([80, 90, 100]), inr_pt=None).write_parquet(folder / "dyn.parquet")
    keys.with_columns(label=pl.Series([False, False, True])).write_parquet(folder / "outc.parquet")
    pl.DataFrame({"stay_id": 1, "age": 50, "sex": "Male", "height": 180, "weight": 80}).write_parquet(
        folder / "sta.parquet"
    )

    cohort = icucast.prepare(folder)
    assert recorded(cohort, 1, "heart_rate") == [(1, 80), (2, 90), (3, 100)]
    assert (cohort.examples.time.tolist(), cohort.examples.labels.tolist()) == ([1, 2, 3], [[0], [0], [1]])
    assert labels_of(icucast.prepare(folder, hours=2), "sepsis") == {"1": 0}


def test_yaibs_creatinine_is_not_predicted_from_its_own_day(tmp_path):
    (folder := tmp_path / "kidney_function").mkdir()
    tables = {
        "dyn": "stay_id,time,crea,inr_pt\n1,23,1,\n1,24,2,\n",
        "sta": "stay_id,age,sex,height,weight\n1,50,Male,180,80\n",
        "outc": "stay_id,label\n1,2.5\n",
    }
    with pytest.raises(InputError, match="Give an earlier"):
        icucast.prepare(write(folder, tables), hours=25)


def test_the_eicu_demo_against_plain_loops(real_data):
    folder = real_data("eicu-demo")
    cohort = icucast.prepare(folder, hours=24)

    def rows(table):
        with (folder / f"{table}.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    deaths = {}
    for row in rows("patient"):
        died = {"Expired": 1, "Alive": 0, "": None}[row["hospitaldischargestatus"]]
        end = min(int(row["unitdischargeoffset"]), int(row["hospitaldischargeoffset"]) if died else 10**9)
        if row["age"] and int(row["age"].removeprefix("> ")) >= 18 and end >= 1440:
            deaths[row["patientunitstayid"]] = died
    assert labels_of(cohort, "mortality") == deaths

    expected = Counter()

    def count(name, row, *offsets):
        expected[name] += row["patientunitstayid"] in deaths and 0 <= max(int(row[at]) for at in offsets) <= 1440

    for row in rows("lab"):
        if row["labname"] == "creatinine":
            count("creatinine", row, "labresultoffset", "labresultrevisedoffset")
    for row in rows("vitalAperiodic"):
        if row["noninvasivemean"] and 1 <= float(row["noninvasivemean"]) <= 375:
            count("mean_bp_noninvasive", row, "observationoffset")
    for row in rows("physicalExam"):
        if "/Motor Score/" in row["physicalexampath"]:
            count("gcs_motor", row, "physicalexamoffset")
    for row in rows("respiratoryCharting"):
        if row["respchartvaluelabel"] == "Plateau Pressure" and 0 <= float(row["respchartvalue"]) <= 120:
            count("plateau_pressure", row, "respchartoffset", "respchartentryoffset")

    events = cohort.events
    stay = np.repeat(np.arange(len(cohort.stays.id)), np.diff(events.offsets))
    names = np.array([variable.name for variable in cohort.variables])[events.variable]
    found = Counter(names[np.isin(stay, cohort.examples.stay) & (events.time <= 24)])
    assert {name: found[name] for name in expected} == expected
    assert min(expected.values()) > 100
    assert set(events.time[np.char.startswith(names, "apache_")]) == {24}
    for table in ("patient", "lab", "vitalAperiodic", "physicalExam", "respiratoryCharting", "intakeOutput"):
        assert sum(cohort.audit.rows[f"{table}.csv"].values()) == len(rows(table))


@pytest.mark.parametrize("task", ["mortality24", "aki", "sepsis", "kidney_function", "los"])
def test_each_task_of_yaib_has_its_own_labels(real_data, task):
    folder = real_data("yaib-demo") / task / "mimic_demo"
    given = pl.read_parquet(folder / "outc.parquet")
    if "time" in given.columns:
        given = given.filter(pl.col("time") == pl.duration(hours=23))
    cohort = icucast.prepare(folder, hours=24)
    expected = {str(stay): label for stay, label in given.select("stay_id", pl.col("label").cast(float)).rows()}
    assert labels_of(cohort, cohort.outcomes[0].name) == pytest.approx(expected)
    assert all(variable.concept for variable in cohort.variables)


@pytest.mark.parametrize("name", ["clif-demo", "omop-demo"])
def test_clif_and_omop_have_the_stays_and_deaths_of_meds(real_data, name):
    def deaths(cohort):
        """By the stay's first day, which the three copies share whatever their ids and time zones."""
        days = cohort.stays.start[cohort.examples.stay] / 86_400e6
        return days, cohort.examples.labels[:, 0]

    (days, died), (own_days, own_died) = (
        deaths(icucast.prepare(real_data(one), hours=24)) for one in ("mimic4-demo-meds", name)
    )
    distance = np.abs(days[:, None] - own_days)
    shared = distance.min(axis=1) < 0.25
    assert shared.mean() > 0.95
    np.testing.assert_array_equal(own_died[distance.argmin(axis=1)][shared], died[shared])


def test_the_builtin_model_ranks_the_same_patients_alike_in_clif_and_meds(real_data):
    def risks(name):
        starts = icucast.prepare(real_data(name), hours=24).stays
        day_of = dict(zip(starts.id, starts.start / 86_400e6, strict=True))
        rows = icucast.predict(FOLDER, real_data(name), hours=24, outcome="mortality").drop_nulls("prediction")
        return np.array([(day_of[stay], risk) for stay, risk in rows.select("stay_id", "prediction").rows()])

    clif = risks("clif-demo")
    meds = risks("mimic4-demo-meds")
    distance = np.abs(meds[:, :1] - clif[:, 0])
    shared = distance.min(axis=1) < 0.25
    assert shared.sum() > 100
    assert spearmanr(meds[shared, 1], clif[distance.argmin(axis=1)][shared, 1]).statistic > 0.95
