import json

import numpy as np
import polars as pl
import pytest
from cohort_views import labels_of, recorded, variable_names
from meds_evaluation.evaluate import evaluate_binary_classification
from mimic_layout import at

import icucast
from icucast.api.prepare import prepare_for
from icucast.errors import InputError
from icucast.sources.meds.files import write_meds_predictions

FIRST, SECOND, OTHER = "1@2150-03-01T06:30:00", "1@2150-03-22T02:30:00", "2@2150-03-01T06:30:00"
# Subject, hour, code, value. Hour 17.5 is midnight.
ROWS = [
    (1, None, "GENDER//F", None),
    (1, -24 * 366 * 60, "MEDS_BIRTH", None),
    (1, -3, "HR", 70),
    (1, 0, "ICU_ADMISSION//MICU", None),
    (1, 2, "HR", 80),
    (1, 3, "HR", None),
    (1, 4, "MEDICATION//heparin", None),
    (1, 5, "RHYTHM", "sinus"),
    (1, 17.5, "CLINIC_SCORE", "7"),
    (1, 60, "ICU_DISCHARGE//MICU", None),
    (1, 70, "HR", 75),
    (1, 90, "HOSPITAL_DISCHARGE//HOME", None),
    (1, 90, "DIAGNOSIS//ICD//10//I5021", None),
    (1, 500, "ICU_ADMISSION//MICU", None),
    (1, 501, "HR", 120),
    (1, 517.5, "PROCEDURE//ICD//10//5A1955Z", None),
    (1, 520, "DRG//APR//194", None),
    (1, 560, "MEDS_DEATH", None),
    (1, 560, "HOSPITAL_DISCHARGE//DIED", None),
    (2, None, "GENDER//M", None),
    (2, 0, "ICU_ADMISSION//SICU", None),
    (2, 1, "HR", 60),
    (2, 50, "ICU_DISCHARGE//SICU", None),
    (2, 80, "HOSPITAL_DISCHARGE//HOME", None),
    (2, 9000, "MEDS_DEATH", None),
]


def write_dataset(folder, rows=ROWS, subject="subject", name="ward"):
    schema = {
        f"{subject}_id": pl.Int64,
        "time": pl.Datetime("us"),
        "code": pl.String,
        "numeric_value": pl.Float32,
        "text_value": pl.String,
    }
    splits = {1: "train", 2: "held_out"}
    for owner, split in splits.items():
        own = [
            (who, at(hour), code, *((None, value) if isinstance(value, str) else (value, None)))
            for who, hour, code, value in rows
            if who == owner
        ]
        pl.DataFrame(own, schema, orient="row").write_parquet(folder / "data" / split / "0.parquet", mkdir=True)
    table = pl.DataFrame({f"{subject}_id": list(splits), "split": list(splits.values())})
    table.write_parquet(folder / "metadata" / f"{subject}_splits.parquet", mkdir=True)
    (folder / "metadata" / "dataset.json").write_text(json.dumps({"dataset_name": name}))
    return folder


def meds_labels(*rows, column="boolean_value"):
    rows = [(subject, at(hour), label) for subject, hour, label in rows]
    return pl.DataFrame(rows, ["subject_id", "prediction_time", column], orient="row")


def concept(cohort, name):
    return next(variable.name for variable in cohort.variables if variable.concept == name)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("meds"))


@pytest.mark.parametrize("subject", ["subject", "patient"])
def test_without_labels_a_stay_starts_at_each_icu_admission(tmp_path, subject):
    cohort = icucast.prepare(write_dataset(tmp_path, subject=subject))
    assert labels_of(cohort, "mortality") == {FIRST: 0, SECOND: 1, OTHER: 0}
    assert cohort.stays.end.tolist() == [60, 60, 50]
    assert cohort.stays.split.tolist() == ["train", "train", "held_out"]
    expected = {
        concept(cohort, "heart_rate"): [(2, 80)],
        "MEDICATION//heparin": [(4, 1)],
        "RHYTHM": [(5, "sinus")],
        "CLINIC_SCORE": [(41.5, 7)],  # only ever at midnight, so a date
        "age": [(None, 60)],
        "sex": [(None, "F")],
    }
    assert {name: recorded(cohort, FIRST, name) for name in expected} == expected
    assert sum(cohort.audit.rows["MEDS data"].values()) == len(ROWS)


def test_the_datasets_own_stay_ids_are_used_in_any_order(tmp_path):
    for shard in (write_dataset(tmp_path) / "data").rglob("*.parquet"):
        falling = 1000 * pl.col("subject_id") - pl.int_range(pl.len())
        pl.read_parquet(shard).with_columns(icustay_id=falling).write_parquet(shard)
    stays = icucast.prepare(tmp_path).stays
    assert dict(zip(stays.id, stays.end, strict=True)) == {"997": 60, "987": 60, "1999": 50}


def test_a_stay_may_lack_its_discharge_and_a_shard_may_be_empty(tmp_path):
    rows = [row for row in ROWS if row[0] == 1 and "ICU_DISCHARGE" not in row[2] and row[1] != 560]
    cohort = icucast.prepare(write_dataset(tmp_path, rows))
    np.testing.assert_equal(cohort.stays.end, [90, np.nan])
    assert recorded(cohort, SECOND, concept(cohort, "heart_rate")) == [(1, 120)]


def test_deaths_discharges_and_billing_codes_are_never_inputs(dataset):
    names = variable_names(icucast.prepare(dataset, labels=meds_labels((1, 100, False), (1, 560, True)), hours=100))
    assert "MEDICATION//heparin" in names
    assert not [name for name in names if any(part in name for part in ("DEATH", "DISCHARGE", "ICD", "DRG"))]


def test_a_diagnosis_of_any_vocabulary_is_no_input(tmp_path):
    diagnoses = ["SNOMED/91302008", "SNOMED//91302008", "Read/H26", "Nebraska Lexicon/5", "ADMISSION_DIAGNOSIS//sepsis"]
    diagnoses += ["A41.9", "I5021", "038.9"]
    inputs = [(1, 0, "B12", 300), (1, 0, "SNOMED/364075005", 80), (1, 0, "RxNorm/7512", None)]
    rows = [*ROWS, *inputs, *((1, 0, code, None) for code in diagnoses)]
    names = variable_names(icucast.prepare(write_dataset(tmp_path, rows)))
    assert names.isdisjoint(diagnoses)
    assert names >= {code for _, _, code, _ in inputs}


@pytest.mark.parametrize("ids", [None, {0: 7, 100: 7, 10: 8, 14: 8}])
def test_a_stay_inside_another_ends_neither_early(tmp_path, ids):
    moves = [(1, hour, "ICU_ADMISSION" if hour < 14 else "ICU_DISCHARGE", None) for hour in (0, 10, 14, 100)]
    discharges = [(1, 14, "HOSPITAL_DISCHARGE//HOME", None), (1, 120, "HOSPITAL_DISCHARGE//DIED", None)]
    write_dataset(tmp_path, [*moves, *discharges, *((1, hour, "heart_rate", 80) for hour in (2, 12, 20))])
    for shard in (tmp_path / "data").rglob("*.parquet") if ids else ():
        own = pl.col("time").replace_strict({at(hour): stay for hour, stay in ids.items()}, default=None)
        pl.read_parquet(shard).with_columns(icustay_id=own).write_parquet(shard)
    cohort = icucast.prepare(tmp_path, hours=4)
    outer, inner = cohort.stays.id
    assert cohort.stays.end.tolist() == [100, 4]
    assert recorded(cohort, outer, "heart_rate") == [(2, 80), (12, 80), (20, 80)]
    assert recorded(cohort, inner, "heart_rate") == [(2, 80)]
    assert labels_of(cohort, "mortality")[outer] == 1


@pytest.mark.parametrize(
    ("death", "discharge", "died"),
    [(65.5, 80, 1), (80, 65.5, 1), (70, None, 1), (89.5, 80, 0), (85, 80, 0), (89.499, 80, 1)],
)
def test_a_death_is_in_hospital_if_it_may_have_come_by_the_discharge(tmp_path, death, discharge, died):
    """Hours 65.5 and 89.5 are midnight."""
    rows = [row for row in ROWS if row[0] == 1 or row[1] is None or row[1] <= 50]
    rows += [(2, death, "MEDS_DEATH", None), *([(2, discharge, "HOSPITAL_DISCHARGE", None)] if discharge else [])]
    assert labels_of(icucast.prepare(write_dataset(tmp_path, rows)), "mortality")[OTHER] == died


def test_without_discharge_codes_there_is_another_outcome_or_the_reason_for_none(tmp_path):
    rows = [row for row in ROWS if "HOSPITAL_DISCHARGE" not in row[2]]
    cohort = icucast.prepare(write_dataset(tmp_path, rows))
    assert labels_of(cohort, "icu_mortality") == {FIRST: 0, SECOND: 1, OTHER: 0}
    cohort = icucast.prepare(write_dataset(tmp_path, [row for row in rows if "DISCHARGE" not in row[2]]), hours=2)
    assert not cohort.outcomes
    assert any("nothing says who left alive" in note for note in cohort.audit.notes)


def test_task_rules_read_the_diagnoses_of_the_stays_own_admission(dataset):
    cohort = icucast.prepare(dataset, tasks="heart-failure", outcome="heart_failure")
    assert labels_of(cohort, "heart_failure") == {FIRST: 1, SECOND: None, OTHER: None}


def test_each_label_sees_the_hours_before_it_and_nothing_later(dataset, tmp_path):
    labels = meds_labels((1, 1, False), (1, 2, True), (1, 600, True), (99, 5, True))
    labels.write_parquet(tmp_path / "train" / "0.parquet", mkdir=True)
    cohort = icucast.prepare(dataset, labels=tmp_path, hours=6)
    early, late = "1@2150-03-01T07:30:00", "1@2150-03-01T08:30:00"
    assert labels_of(cohort, "boolean_value") == {early: 0, late: 1}  # by hour 600 the subject had died
    assert cohort.examples.time.tolist() == [6, 6]
    assert recorded(cohort, early, concept(cohort, "heart_rate")) == [(2, 70)]
    assert recorded(cohort, late, concept(cohort, "heart_rate")) == [(1, 70), (6, 80)]
    assert cohort.audit.rows["MEDS labels"]["subject not in the data"] == 1


def test_categorical_labels_are_classes(dataset):
    labels = meds_labels((1, 9, "mild"), (1, 10, "severe"), (1, 11, None), column="categorical_value")
    cohort = icucast.prepare(dataset, labels=labels, hours=8)
    assert [outcome.name for outcome in cohort.outcomes] == ["categorical_value=mild", "categorical_value=severe"]
    np.testing.assert_equal(cohort.examples.labels, [[1, 0], [0, 1], [np.nan, np.nan]])


def test_a_model_decides_the_classes_of_categorical_labels(dataset):
    def labelled(*classes):
        return meds_labels(*((1, hour, name) for hour, name in enumerate(classes, 9)), column="categorical_value")

    trained = icucast.prepare(dataset, labels=labelled("mild", "severe"), hours=8)
    only_severe = prepare_for(trained, dataset, labels=labelled("Severe"))
    assert only_severe.examples.labels.tolist() == [[0, 1]]
    with pytest.raises(InputError, match="the class critical, which the model lacks"):
        prepare_for(trained, dataset, labels=labelled("mild", "critical"))


def test_numeric_labels_and_splits(dataset):
    cohort = icucast.prepare(
        dataset, labels=meds_labels((1, 9, 2.5), (2, 9, 7.5), column="float_value"), split="held_out"
    )
    assert list(labels_of(cohort, "float_value").values()) == [7.5]
    assert not cohort.outcomes[0].binary


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (meds_labels((1, 9, True), (1, 9, False)), "subject 1 has two different labels"),
        (meds_labels((7, 9, True)), "No label's subject_id occurs"),
        (meds_labels((1, 9, True), (1, None, True)), "needs a subject_id and a prediction_time"),
        (meds_labels((1, 9, "mild"), column="categorical_value"), "categorical_value has fewer than two classes"),
    ],
)
def test_faulty_labels_are_named(dataset, labels, message):
    with pytest.raises(InputError, match=message):
        icucast.prepare(dataset, labels=labels)


def test_mimics_item_ids_count_only_in_a_mimic_dataset(tmp_path):
    rows = [*ROWS, (2, 1, "LAB//223761//°F", 98.6)]
    assert recorded(icucast.prepare(write_dataset(tmp_path, rows, name="MIMIC-IV")), OTHER, "temperature") == [(1, 37)]
    assert "temperature" not in variable_names(icucast.prepare(write_dataset(tmp_path, rows)))


def test_no_admissions_and_a_broken_shard_are_named(tmp_path):
    write_dataset(tmp_path, [row for row in ROWS if "ICU" not in row[2]])
    with pytest.raises(InputError, match=r"no ICU_ADMISSION code.*--labels"):
        icucast.prepare(tmp_path)
    shard = tmp_path / "data" / "train" / "0.parquet"
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"train.0\.parquet cannot be read"):
        icucast.prepare(tmp_path)


def test_meds_evaluation_accepts_the_predictions(dataset, tmp_path):
    labels = meds_labels((1, 10.25, False), (1, 20, True), (2, 10, True), (2, 20, False))
    cohort = icucast.prepare(dataset, labels=labels, hours=7.3)
    write_meds_predictions(
        tmp_path / "out.parquet", cohort, np.array([0.1, 0.9, 0.4, 0.6]), np.full(4, ""), "boolean_value"
    )
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written.select(labels.columns).equals(labels)
    scores = evaluate_binary_classification(written)["samples_equally_weighted"]
    assert scores["roc_auc_score"] == 0.75
