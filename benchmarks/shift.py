"""How often does `evaluate` without labels raise a false alarm, and how often does it name a real change?

python benchmarks/shift.py                                  simulated stays
python benchmarks/shift.py --physionet physionet2012        sets A and B, unpacked

Each draw trains a model on some patients, and deals other patients at random to the months of a year. A change is
then made to the last four months.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import icucast

HOURS = 24
TRAINED = 1000  # stays
MONTHLY = 100
CHANGED_MONTHS = 4
LATE = pl.col("start").dt.month() > 12 - CHANGED_MONTHS


class Population(NamedTuple):
    events: pl.DataFrame
    stays: pl.DataFrame  # stay_id, patient_id, mortality, age, severity


def simulated():
    ward = icucast.simulate(12_000, outcomes=("mortality",), hours=HOURS)
    ages = ward.events.filter(variable="age").select("stay_id", age="value")
    truth = ward.truth.select("stay_id", severity="days")
    stays = ward.stays.drop("end").join(ward.labels, "stay_id").join(ages, "stay_id").join(truth, "stay_id")
    return Population(ward.events, stays)


def physionet(folder):
    """As plain tables. Severity is SAPS-I, which is no input."""
    cohort = icucast.prepare(folder, hours=HOURS)
    events = cohort.events
    stay = np.repeat(np.arange(len(cohort.stays.id)), np.diff(events.offsets))
    rows = pl.DataFrame(
        {
            "stay_id": pl.Series(cohort.stays.id.tolist()).gather(stay),
            "time": pl.Series(events.time).replace(-np.inf, None),
            "variable": pl.Series([variable.name for variable in cohort.variables]).gather(events.variable),
            "value": events.value,
        }
    ).filter(pl.col("time").fill_null(0) <= HOURS)
    outcomes = pl.concat(pl.read_csv(folder / f"Outcomes-{name}.txt") for name in "ab")
    stays = outcomes.select(stay_id=pl.col("RecordID").cast(str), mortality="In-hospital_death", severity="SAPS-I")
    ages = rows.filter(pl.col("variable").str.to_lowercase() == "age").select("stay_id", age="value")
    return Population(rows, stays.with_columns(patient_id="stay_id").join(ages, "stay_id"))


def shuffled(stays, seed):
    """A patient's stays remain together."""
    patients = stays.select("patient_id").unique().sort("patient_id").sample(fraction=1, shuffle=True, seed=seed)
    return patients.join(stays.sort("stay_id"), "patient_id", maintain_order="left_right")


def year(others, late=True):
    """The first stays, dated month by month. Those of the last months must meet the condition `late`."""
    early = (12 - CHANGED_MONTHS) * MONTHLY
    stays = pl.concat([others.head(early), others[early:].filter(late).head(CHANGED_MONTHS * MONTHLY)])
    return stays.select("stay_id", "patient_id", start=pl.datetime(2024, pl.int_range(pl.len()) // MONTHLY + 1, 15))


def events_of(population, stays):
    return population.events.join(stays, "stay_id", how="semi")


def cases(population, others):
    """Each change's title, its events and stays, and the words by which the verdict would name it."""
    stays = year(others)
    events = events_of(population, stays)
    late = pl.col("stay_id").is_in(stays.filter(LATE)["stay_id"].implode())
    name = pl.col("variable").str.to_lowercase()
    in_umol = pl.col("value") * pl.when(late & (name == "creatinine")).then(88.4).otherwise(1)
    yield "creatinine comes in umol/L", events.with_columns(in_umol), stays, "the unit or coding of creatinine"
    yield "platelets stop arriving", events.filter(~late | (name != "platelets")), stays, "whether stays have platelets"
    for title, column in (("the older half of patients", "age"), ("the sicker half of patients", "severity")):
        chosen = year(others, pl.col(column) > pl.col(column).median())
        yield title, events_of(population, chosen), chosen, "case mix"


def main(population, draws, changed_draws):
    quiet = 0
    counts = {}
    for seed in range(draws):
        stays = shuffled(population.stays, seed)
        training = stays.head(TRAINED)
        others = stays.join(training, "patient_id", how="anti", maintain_order="left")
        labels = training["stay_id", "patient_id", "mortality"]
        run = icucast.train(events_of(population, training), labels=labels, hours=HOURS, method="logistic", folds=0)

        unchanged = year(others)
        result = icucast.evaluate(run, events_of(population, unchanged), stays=unchanged)
        quiet += result.metrics["verdict"] == "unchanged"
        if result.metrics["verdict"] != "unchanged":
            print(f"Draw {seed}, a false alarm: {result.metrics['changes']}", flush=True)
        for title, events, dated, words in cases(population, others) if seed < changed_draws else ():
            result = icucast.evaluate(run, events, stays=dated)
            verdict = next((line for line in result.summary.splitlines() if line.startswith("Changed")), "").lower()
            first = [change["periods"][:1] for change in result.metrics["changes"][:1]]
            found = {"changed": bool(verdict), "named": words in verdict, "dated": first == [[12 - CHANGED_MONTHS]]}
            counts.setdefault(title, Counter()).update(found)
    print(f"Unchanged: nothing raised in {quiet} of {draws} draws")
    for title, count in counts.items():
        print(
            f"{title}: of {changed_draws} draws, changed in {count['changed']:d}, named in {count['named']:d}, "
            f"dated to the right month in {count['dated']:d}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--physionet", type=Path, help="the folder of set-a, set-b and their outcomes")
    parser.add_argument("--draws", type=int, default=100, help="of an unchanged year")
    parser.add_argument("--changed-draws", type=int, default=20, help="of each change")
    given = parser.parse_args()
    main(physionet(given.physionet) if given.physionet else simulated(), given.draws, given.changed_draws)
