"""The public demos of MIMIC-III, MIMIC-IV and MEDS, against sums made with pandas alone."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cohort_views import labels_of, recorded, variable_names
from meds_evaluation.evaluate import evaluate_binary_classification

import icucast
from icucast.cohort.hourly import grid
from icucast.sources.meds import reader as meds
from icucast.sources.mimic import reader as mimic
from icucast.sources.options import ReadOptions

HOUR = pd.Timedelta(hours=1)
# Item ids, and the range outside which a value is impossible.
MEAN_BP = ([52, 6702, 6927, 220052, 225312, 443, 456, 220181], 1, 375)
CREATININE = ([791, 1525, 3750, 50912, 220615], 0, 80)
BILIRUBIN = ([848, 1538, 50885, 225690], 0, 100)
TEMPERATURE = ([676, 677, 678, 223761, 223762, 226329], 10, 47)
HEART_RATE = ([211, 220045], 0, 350)
FOLEY = ([40055, 226559], 0, 20000)


class Demo:
    def __init__(self, folder, by_admission=False):
        self.folder = folder
        stays = self.table("ICUSTAYS").merge(self.table("ADMISSIONS"), on=["subject_id", "hadm_id"])
        stays["death"] = (stays.deathtime - stays.intime) / HOUR
        stays["end"] = np.fmin((stays.outtime - stays.intime) / HOUR, stays.death)
        stays["first"] = stays.icustay_id
        if by_admission:
            stays["first"] = stays.sort_values("intime").groupby("hadm_id").icustay_id.transform("first")
            stays["end"] = (stays.deathtime.fillna(stays.dischtime) - stays.intime) / HOUR
        self.first = dict(zip(stays.icustay_id, stays["first"], strict=True))
        born = stays.merge(self.table("PATIENTS"), on="subject_id").dob.str[:4].astype(int)
        stays["age"] = stays.intime.dt.year - born  # nobody in the demo is within a year of a limit
        self.stays = stays[(stays.end >= 48) & (stays.icustay_id == stays["first"])]
        chart = self.table(
            "CHARTEVENTS", usecols=["icustay_id", "itemid", "charttime", "storetime", "valuenum", "error"]
        )
        output = self.table("OUTPUTEVENTS").eval("valuenum = value")
        labs = self.table("LABEVENTS")
        self.events = pd.concat(
            [
                self.within(chart[chart.error != 1], "icustay_id"),
                self.within(output, "icustay_id"),
                self.within(labs, "subject_id"),
            ]
        )

    def table(self, name, **options):
        table = pd.read_csv(self.folder / f"{name}.csv", dtype={"icd9_code": str}, **options)
        return table.assign(**{name: pd.to_datetime(table[name]) for name in table if name.endswith("time")})

    def within(self, rows, key):
        if key == "icustay_id":
            rows = rows.assign(icustay_id=rows.icustay_id.map(self.first))
        rows = rows.merge(self.stays[list({key, "icustay_id", "intime", "end"})], on=key)
        rows["hour"] = (rows.charttime - rows.intime) / HOUR
        rows["visible"] = np.fmax(rows.hour, (rows.get("storetime", rows.charttime) - rows.intime) / HOUR)
        return rows[(rows.visible >= 0) & (rows.hour <= rows.end)]

    def values(self, items, low, high):
        rows = self.events[self.events.itemid.isin(items)][["icustay_id", "hour", "visible", "valuenum"]].copy()
        if 678 in items:
            rows["valuenum"] = rows.valuenum.where(rows.valuenum < 50, (rows.valuenum - 32) / 1.8).round(5)
        return rows[rows.valuenum.between(low, high)]

    def labels(self, positive, unknown=(), min_age=18):
        positive, unknown = set(positive), set(unknown)
        stays = self.stays.icustay_id[self.stays.age >= min_age]
        return {str(stay): None if stay in unknown else stay in positive for stay in stays}

    def begins(self, rows):
        return self.labels(rows.icustay_id[rows.hour <= 96], rows.icustay_id[rows.hour <= 48])


@pytest.fixture(scope="module")
def demo(real_data):
    return Demo(real_data("mimic3-demo"))


@pytest.fixture(scope="module")
def admissions(demo):
    return Demo(demo.folder, by_admission=True)


def low_for_an_hour(pressures):
    """The readings that come an hour or more into a run of low ones. A gap of over 12 hours breaks the run."""
    found = []
    for stay, rows in pressures.groupby("icustay_id"):
        since, last = np.nan, -np.inf
        for hour, value in rows.groupby(rows.hour.clip(lower=0)).valuenum.min().items():
            since = np.nan if value > 65 else np.fmin(since, hour) if hour - last <= 12 else hour
            last = hour
            if hour - since > 1 - 1e-6:
                found.append((stay, hour))
    return pd.DataFrame(found, columns=["icustay_id", "hour"])


@pytest.fixture(scope="module")
def autoselect(demo):
    return icucast.prepare(demo.folder, tasks="autoselect")


def test_autoselect_labels(admissions, autoselect):
    demo = admissions
    expected = {
        "mortality": demo.begins(demo.stays.eval("hour = death")),
        "shock": demo.begins(low_for_an_hour(demo.values(*MEAN_BP))),
        "kidney_failure": demo.begins(demo.values(*CREATININE).query("valuenum >= 2")),
        "liver_failure": demo.begins(demo.values(*BILIRUBIN).query("valuenum >= 2")),
    }
    assert {name: labels_of(autoselect, name) for name in expected} == expected
    assert len(variable_names(autoselect)) == 91
    assert len(expected["shock"]) == 114


def test_infection_labels(demo):
    cohort = icucast.prepare(demo.folder, tasks="infection")
    temperatures, cultures = demo.values(*TEMPERATURE), demo.table("MICROBIOLOGYEVENTS")
    cultures["charttime"] = cultures.charttime.fillna(pd.to_datetime(cultures.chartdate) + 24 * HOUR)
    grown = cultures[cultures.org_name.notna() & ~cultures.spec_type_desc.str.contains("SCREEN", case=False)]
    unmeasured = set(demo.stays.icustay_id) - set(temperatures.icustay_id)
    expected = {
        "fever": demo.labels(temperatures.query("valuenum >= 38").icustay_id, unmeasured, min_age=16),
        "infection": demo.labels(demo.within(grown, "subject_id").icustay_id, min_age=16),
        "mortality": demo.labels(demo.stays.query("hospital_expire_flag == 1").icustay_id, min_age=16),
    }
    assert {name: labels_of(cohort, name) for name in expected} == expected


def test_heart_failure_labels(demo):
    cohort = icucast.prepare(demo.folder, tasks="heart-failure")
    billed = demo.table("DIAGNOSES_ICD").merge(demo.stays, on="hadm_id")
    patterns = {
        "ischaemic": "41[0-4]",
        "valvular": "39[4-7]|424",
        "heart_failure": "428|39891|402[019]1|404[019][13]",
    }
    for name, pattern in patterns.items():
        assert labels_of(cohort, name) == demo.labels(billed.icustay_id[billed.icd9_code.str.match(pattern)])


@pytest.mark.parametrize(
    ("name", "items", "summary"),
    [
        ("heart_rate", HEART_RATE, "mean"),
        ("temperature", TEMPERATURE, "mean"),
        ("urine_foley", FOLEY, "sum"),
    ],
)
def test_hourly_values(admissions, autoselect, name, items, summary):
    rows = admissions.values(*items).query("visible <= 48")
    steps = rows.groupby(["icustay_id", np.ceil(rows.visible).clip(lower=1)]).valuenum.agg(summary).unstack()
    stays = autoselect.stays.id[autoselect.examples.stay].astype(int)
    expected = steps.reindex(index=stays, columns=range(1, 49))
    values, _ = grid(autoselect, autoselect.examples.stay, autoselect.examples.time)
    np.testing.assert_allclose(values[..., autoselect.channels.index(name)].T, expected, rtol=1e-5)


def test_mimic_iv_and_its_meds_copy_agree(real_data):
    cohorts = [
        icucast.prepare(real_data("mimic4-demo"), tasks="heart-failure", without="chartevents"),
        icucast.prepare(real_data("mimic4-demo-meds"), tasks="heart-failure"),
    ]
    for outcome in cohorts[0].outcomes:
        assert labels_of(cohorts[0], outcome.name) == labels_of(cohorts[1], outcome.name)
    assert (cohorts[0].examples.labels == 1).any(axis=0).all()


@pytest.fixture(scope="module")
def copies(real_data):
    """The records of the same patients from MIMIC-IV's tables and from MEDS."""
    options = ReadOptions.of(tasks="autoselect", without="chartevents")
    return mimic.read(real_data("mimic4-demo"), options), meds.read(real_data("mimic4-demo-meds"), options, None)


def test_the_two_copies_have_the_same_stays_and_deaths(copies):
    tables, copy = copies
    assert tables.stays.drop("split").equals(copy.stays.drop("split"))
    assert tables.stay_columns["unit"].to_list() == copy.stay_columns["unit"].to_list()
    assert (
        tables.findings.filter(finding="death").sort("stay").equals(copy.findings.filter(finding="death").sort("stay"))
    )


@pytest.mark.parametrize("name", ["urine", "urine_foley", "norepinephrine", "vasopressin", "propofol", "sao2"])
def test_the_two_copies_have_the_same_values_when_timed_as_measured(copies, name):
    def values(events):
        rows = events.filter(pl.col("variable") == name, pl.col("time") > 0, pl.col("value") > 0)
        return set(rows.select("stay", "time", pl.col("value").cast(pl.Float64).round_sig_figs(3)).iter_rows())

    tables, copy = values(copies[0].observed), values(copies[1].events)
    assert len(tables) > 90
    assert len(tables - copy) <= 0.02 * len(tables)  # MEDS holds 32 bits, and numbers no samples
    assert name == "sao2" or len(copy - tables) <= 0.02 * len(copy)  # only MEDS has the chart's saturations


def test_mimic_iv_pressors_troponins_and_saturations(real_data, copies):
    folder = real_data("mimic4-demo")
    inputs = pd.read_csv(folder / "icu" / "inputevents.csv.gz")
    on_pressors = set(inputs.stay_id[inputs.itemid.isin([221906, 221289, 221749, 221662, 222315])].astype(str))
    cohort = icucast.prepare(folder, without="chartevents", hours=24)
    assert {stay for stay in cohort.stays.id if recorded(cohort, stay, "norepinephrine_equivalent")} == on_pressors
    assert len(on_pressors) == 52

    labs = pd.read_csv(folder / "hosp" / "labevents.csv.gz", parse_dates=["charttime", "storetime"])
    arterial = labs.specimen_id[labs.value == "ART."]
    stays = copies[0].stays.to_pandas().assign(subject_id=lambda rows: rows.patient_id.astype(int))
    labs = labs.merge(stays, on="subject_id")
    labs = labs[(labs.storetime >= labs.start) & ((labs.charttime - labs.start) / HOUR <= labs.end)]
    events = copies[0].events
    assert len(events.filter(variable="troponin_t")) == (labs.itemid == 51003).sum()
    assert len(events.filter(variable="sao2")) == ((labs.itemid == 50817) & labs.specimen_id.isin(arterial)).sum()


@pytest.mark.parametrize(
    ("name", "reading", "method"),
    [
        ("mimic4-demo", {"without": "chartevents"}, {"settings": {"pretraining.encoders": 0}}),
        ("mimic4-demo-meds", {}, {"method": "logistic"}),
    ],
)
def test_train_and_predict(real_data, tmp_path, name, reading, method):
    data = real_data(name)
    icucast.train(data, out=tmp_path / "run", hours=24, folds=0, **reading, **method)
    rows = icucast.predict(tmp_path / "run", data, **reading)
    assert (rows["prediction"].is_null() == rows["reason"].is_not_null()).all()
    predictions = rows.drop_nulls("prediction")
    stays = pd.read_csv(real_data("mimic4-demo") / "icu" / "icustays.csv.gz").query("los >= 1")
    assert set(predictions["stay_id"]) <= set(stays.stay_id.astype(str))
    assert len(predictions) >= len(stays) - 3  # a few died hours before their bed was signed out
    assert 0 < predictions["prediction"].min() < predictions["prediction"].max() < 1


def test_from_meds_labels_to_meds_evaluation(real_data, tmp_path):
    data, out = real_data("mimic4-demo-meds"), tmp_path / "predictions.parquet"
    stays = pd.read_csv(real_data("mimic4-demo") / "icu" / "icustays.csv.gz", parse_dates=["intime"])
    stays = stays.assign(prediction_time=stays.intime + 24 * HOUR, boolean_value=stays.los > 3)
    labels = stays.query("los > 1.5")[["subject_id", "prediction_time", "boolean_value"]]
    icucast.train(data, labels=labels, hours=24, method="logistic", folds=0, out=tmp_path / "run")
    icucast.predict(tmp_path / "run", data, labels=labels, split="held_out", meds=True, out=out)

    splits = pd.read_parquet(data / "metadata" / "subject_splits.parquet").query("split == 'held_out'")
    written = pl.read_parquet(out)
    expected = labels[labels.subject_id.isin(splits.subject_id)]
    assert set(written[list(labels)].iter_rows()) == set(expected.itertuples(index=False, name=None))
    assert "roc_auc_score" in evaluate_binary_classification(written)["samples_equally_weighted"]
