"""Tables in MIMIC-III's layout: built row by row for a case, or simulated with every shipped outcome."""

import csv
import gzip
from datetime import datetime, timedelta

import numpy as np

ADMITTED = datetime(2150, 3, 1, 6, 30)
HEADERS = {
    "patients": "subject_id gender dob",
    "admissions": "subject_id hadm_id dischtime deathtime hospital_expire_flag",
    "icustays": "subject_id hadm_id icustay_id first_careunit intime outtime",
    "chartevents": "subject_id icustay_id itemid charttime storetime value valuenum valueuom error",
    "labevents": "subject_id hadm_id itemid charttime value valuenum valueuom",
    "outputevents": "subject_id icustay_id itemid charttime storetime value valueuom iserror",
    "procedureevents_mv": (
        "icustay_id itemid starttime endtime storetime value cancelreason statusdescription ordercategorydescription"
    ),
    "inputevents_mv": "icustay_id itemid starttime endtime storetime amount amountuom rate rateuom patientweight",
    "inputevents_cv": "icustay_id itemid charttime storetime amount amountuom rate rateuom stopped",
    "microbiologyevents": "subject_id chartdate charttime spec_type_desc org_name",
    "diagnoses_icd": "subject_id hadm_id icd9_code",
}
HEART_RATE, MEAN_BP, FAHRENHEIT, FIO2, CHARTED_CREATININE = 220045, 220181, 223761, 223835, 220615
CREATININE, BILIRUBIN, FOLEY, VENTILATION = 50912, 50885, 226559, 225792
NOREPINEPHRINE, VASOPRESSIN, WEIGHT = 221906, 222315, 226512


class Database:
    """Times are hours since `ADMITTED`. A stay's admission, and by default its patient, share its id."""

    def __init__(self):
        self.tables = {name: [] for name in HEADERS}
        self.headers = {name: header.split() for name, header in HEADERS.items()}

    def stay(self, stay, hours=100, *, start=0, age=60, sex="F", death=None, patient=None):
        ids = {"subject_id": patient or stay, "hadm_id": stay, "icustay_id": stay}
        if patient is None:
            self.add("patients", **ids, gender=sex, dob=ADMITTED.replace(year=ADMITTED.year - age, month=1))
        self.add("icustays", **ids, first_careunit="MICU", intime=at(start), outtime=at(start + hours))
        left = at(start + hours + 72 if death is None else death)
        died = death is not None
        self.add("admissions", **ids, dischtime=left, deathtime=at(death), hospital_expire_flag=int(died))
        return self

    def chart(self, stay, hour, item, value, table="chartevents", **columns):
        number = None if isinstance(value, str) else value
        row = {"subject_id": stay, "icustay_id": stay, "itemid": item, "value": value, "valuenum": number}
        return self.add(table, **row | {"charttime": at(hour)} | columns)

    def lab(self, patient, hour, item, value, **columns):
        return self.chart(patient, hour, item, value, "labevents", **columns)

    def infuse(self, stay, item, start, end, rate, unit="mcg/kg/min", **columns):
        span = {"starttime": at(start), "endtime": at(end)}
        return self.add("inputevents_mv", icustay_id=stay, itemid=item, rate=rate, rateuom=unit, **span, **columns)

    def add(self, table, **row):
        self.tables[table].append(row)
        return self

    def write(self, folder, upper=False, compressed=False):
        """As the demo comes, or with `upper` and `compressed` as the full release does."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in self.tables.items():
            path = folder / f"{name.upper()}.csv{'.gz' if compressed else ''}"
            with (gzip.open if compressed else open)(path, "wt", newline="") as file:
                header = self.headers[name]
                csv.writer(file, quoting=csv.QUOTE_ALL).writerow(c.upper() if upper else c for c in header)
                csv.writer(file).writerows([row.get(column) for column in header] for row in rows)
        return folder


def at(hour):
    return None if hour is None else ADMITTED + timedelta(seconds=round(hour * 3600))


def simulate(stays=300, seed=0):
    """Stays whose hidden severity moves their vital signs and makes every outcome likelier."""
    generator, database = np.random.default_rng(seed), Database()
    for stay in range(1, stays + 1):
        severity = generator.normal()

        def befalls(severity=severity):
            return severity + generator.normal() > 1

        hours = int(generator.integers(40, 130))
        death = hours if befalls() else None
        age, sex = int(generator.integers(20, 89)), generator.choice(["F", "M"])
        database.stay(stay, hours, age=age, sex=sex, death=death)
        shock, kidney, liver, fever = (generator.uniform(36, 90) if befalls() else np.inf for _ in range(4))
        for hour in np.arange(generator.uniform(0, 4), hours, 4).round(2):
            noise = generator.normal(size=3).clip(-2, 2)
            pressure = 60 if hour > shock else max(66, 85 - 4 * severity + 4 * noise[0])
            database.chart(stay, hour, MEAN_BP, round(pressure))
            database.chart(stay, hour, HEART_RATE, round(85 + 5 * severity + 10 * noise[1]))
            database.chart(stay, hour, FAHRENHEIT, round(102 if hour > fever else 98.4 + noise[2] / 2, 1))
            database.chart(stay, hour, FOLEY, int(generator.integers(40, 300)), "outputevents")
        for hour in range(3, hours, 12):
            for item, onset in ((CREATININE, kidney), (BILIRUBIN, liver)):
                level = np.clip(1 + 0.1 * severity + 0.2 * generator.normal(), 0.2, 1.9)
                database.lab(stay, hour, item, round(level + 2 * (hour > onset), 1))
        if befalls():
            database.add("procedureevents_mv", icustay_id=stay, itemid=VENTILATION, starttime=at(2))
        organism = "ESCHERICHIA COLI" if befalls() else None
        culture = {"charttime": at(20), "spec_type_desc": "BLOOD CULTURE", "org_name": organism}
        database.add("microbiologyevents", subject_id=stay, **culture)
        for code in ["4019", *(code for code in ("41401", "4241", "4280") if befalls())]:
            database.add("diagnoses_icd", subject_id=stay, hadm_id=stay, icd9_code=code)
    return database
