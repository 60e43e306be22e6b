"""Time and memory of `prepare` on a simulated CHARTEVENTS.csv.gz, beside `zcat` on the same file.

python benchmarks/mimic_scale.py 100_000_000 [--catalogued 0.3] [--keep FOLDER]
"""

import argparse
import gzip
import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from timing import generate

from icucast.catalogue.concepts import load_catalogue

ROWS_PER_STAY = 5_000  # MIMIC-III has 330 million rows for 62,000 stays
STAYS_PER_MEMBER = 100
HOUR = np.timedelta64(3600_000, "ms")
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
PREPARE = "import sys, icucast; icucast.prepare(*sys.argv[1:], tasks='autoselect')"
EMPTY_TABLES = {
    "LABEVENTS": "SUBJECT_ID,ITEMID,CHARTTIME,VALUE,VALUENUM",
    "OUTPUTEVENTS": "ICUSTAY_ID,ITEMID,CHARTTIME,VALUE",
    "MICROBIOLOGYEVENTS": "SUBJECT_ID,CHARTDATE,CHARTTIME,SPEC_TYPE_DESC,ORG_NAME",
    "DIAGNOSES_ICD": "HADM_ID,ICD9_CODE",
}


def write_database(folder, rows, catalogued):
    generator = np.random.default_rng(0)
    count = -(-rows // ROWS_PER_STAY)
    ids = np.arange(count)
    start = np.datetime64("2130-01-01", "ms") + generator.integers(0, 400_000, count) * HOUR
    hours = 12 + generator.exponential(90, count).astype(int)
    end = start + hours * HOUR
    death = np.where(generator.random(count) < 0.1, end, np.datetime64("NaT"))
    patient, admission = {"SUBJECT_ID": ids}, {"SUBJECT_ID": ids, "HADM_ID": 100_000 + ids}
    tables = {
        "PATIENTS": patient | {"GENDER": generator.choice(["F", "M"], count), "DOB": start - 500_000 * HOUR},
        "ADMISSIONS": admission | {"DISCHTIME": end, "DEATHTIME": death},
        "ICUSTAYS": admission | {"ICUSTAY_ID": 200_000 + ids, "INTIME": start, "OUTTIME": end},
    }
    tables["ADMISSIONS"]["HOSPITAL_EXPIRE_FLAG"] = (~np.isnat(death)).astype(int)
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(folder / f"{name}.csv", datetime_format=TIME_FORMAT)
    for name, header in EMPTY_TABLES.items():
        (folder / f"{name}.csv").write_text(header + "\n")

    known = {
        item: 1.0 if entry.name in ("creatinine", "bilirubin") else entry.low + (entry.high - entry.low) / 3
        for item, entry in load_catalogue().items.items()
        if item > 220_000 and entry.unit and entry.items[item] == entry.unit
    }
    items, typical = np.array(list(known)), np.array(list(known.values()))

    def member(first):
        generator = np.random.default_rng(first)
        row = np.arange(first, min(rows, first + STAYS_PER_MEMBER * ROWS_PER_STAY))
        stay, size = row // ROWS_PER_STAY, len(row)
        charted = start[stay] + (row % ROWS_PER_STAY * hours[stay] // ROWS_PER_STAY) * HOUR
        kind, wanted = generator.integers(0, len(items), size), generator.random(size) < catalogued
        value = (typical[kind] * generator.integers(16, 25, size) / 20).round(1)
        prose = pl.Series(~wanted & (kind < 5))
        frame = pl.DataFrame({
            "ROW_ID": row, "SUBJECT_ID": stay, "HADM_ID": 100_000 + stay, "ICUSTAY_ID": 200_000 + stay,
            "ITEMID": np.where(wanted, items[kind], 230_000 + kind), "CHARTTIME": charted,
            "STORETIME": charted + HOUR / 4, "CGID": 14_000 + stay % 900, "VALUE": value, "VALUENUM": value,
        }).with_columns(
            VALUE=pl.when(prose).then(pl.lit("Soft, non-tender")).otherwise("VALUE"),
            VALUEUOM=pl.lit("units"), WARNING=0, ERROR=0, RESULTSTATUS=None, STOPPED=None,
        )  # fmt: skip
        text = io.BytesIO()
        frame.write_csv(text, include_header=first == 0, datetime_format=TIME_FORMAT)
        return gzip.compress(text.getbuffer(), compresslevel=4)

    with ThreadPoolExecutor(os.cpu_count()) as pool, (folder / "CHARTEVENTS.csv.gz").open("wb") as file:
        file.writelines(pool.map(member, range(0, rows, STAYS_PER_MEMBER * ROWS_PER_STAY)))


def measure(*command):
    """Seconds on the clock, seconds of CPU, and peak GiB (Linux)."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--catalogued", type=float, default=0.3, help="share of rows that are of use")
    parser.add_argument("--keep", type=Path, help="a folder that holds the generated files between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)) / f"mimic-{arguments.rows}-{arguments.catalogued}"
        generate(folder, write_database, arguments.rows, arguments.catalogued)
        zcat = measure("zcat", folder / "CHARTEVENTS.csv.gz")
        prepare = measure(sys.executable, "-c", PREPARE, folder, Path(scratch) / "cohort")
    print(f"{arguments.rows:,} rows, {arguments.catalogued:.0%} of them in the catalogue")
    print(f"zcat     {zcat[0]:6.1f} s ({zcat[1]:.1f} s of CPU)")
    print(f"prepare  {prepare[0]:6.1f} s ({prepare[1]:.1f} s of CPU), peak {prepare[2]:.2f} GiB")
    print(f"ratio    {prepare[0] / zcat[0]:6.2f}")


if __name__ == "__main__":
    main()
