"""Time and memory of `prepare` on a simulated eICU, whose vitalPeriodic.csv.gz has so many rows.

python benchmarks/eicu_scale.py 100_000_000 [--keep FOLDER]
"""

import argparse
import gzip
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from timing import generate, icucast

ROWS_PER_STAY = 730  # eICU has 147 million rows for 201,000 stays
BLOCK_STAYS = 1000
BLOCK_ROWS = BLOCK_STAYS * ROWS_PER_STAY
FIRST_BLOCK = 140
# In the published order: each column's share of the stays, and the mean and spread of its values.
MONITORED = {
    "temperature": (0.1, 37, 0.7),
    "sao2": (0.9, 95, 2),
    "heartrate": (1.0, 85, 15),
    "respiration": (0.9, 20, 4),
    "cvp": (0.15, 12, 4),
    "etco2": (0.03, 35, 5),
    "systemicsystolic": (0.2, 120, 20),
    "systemicdiastolic": (0.2, 60, 10),
    "systemicmean": (0.2, 80, 12),
    "pasystolic": (0.03, 35, 8),
    "padiastolic": (0.03, 16, 4),
    "pamean": (0.03, 24, 5),
    "st1": (0.4, 0, 1),
    "st2": (0.4, 0, 1),
    "st3": (0.4, 0, 1),
    "icp": (0.02, 10, 4),
}


def write_database(folder, rows):
    """One block of stays is simulated, and written again and again under new ids: a number and then its own."""
    generator = np.random.default_rng(0)
    count = -(-rows // ROWS_PER_STAY)
    patient = {
        "patientunitstayid": FIRST_BLOCK * BLOCK_STAYS + np.arange(count),
        "uniquepid": np.arange(count),
        "gender": generator.choice(["Female", "Male"], count),
        "age": generator.integers(18, 90, count),
        "hospitalid": generator.integers(0, 200, count),
        "unittype": "MICU",
        "admissionheight": 170,
        "admissionweight": 80,
        "unitdischargeoffset": 5 * ROWS_PER_STAY,
        "hospitaldischargeoffset": 10 * ROWS_PER_STAY,
        "hospitaldischargestatus": generator.choice(["Alive", "Expired"], count, p=[0.9, 0.1]),
    }
    pl.DataFrame(patient).write_csv(folder / "patient.csv")

    row = generator.permutation(min(rows, BLOCK_ROWS))  # eICU's are not in order
    stay = row // ROWS_PER_STAY
    columns = {
        "vitalperiodicid": row,
        "patientunitstayid": "###" + pl.Series(stay).cast(pl.String).str.zfill(3),
        "observationoffset": 5 * (row % ROWS_PER_STAY) + stay % 5,
    }
    kind_of_stay = generator.random(BLOCK_STAYS)
    for name, (share, mean, spread) in MONITORED.items():
        values = np.where(kind_of_stay[stay] < share, generator.normal(mean, spread, len(row)), np.nan)
        cells = pl.Series(values, nan_to_null=True)
        columns[name] = cells.round(1) if spread <= 1 else cells.cast(pl.Int32)
    block = pl.DataFrame(columns)
    whole = block.write_csv(include_header=False).encode()
    rest = block.filter(row < rows % BLOCK_ROWS).write_csv(include_header=False).encode()

    def member(number):
        text = whole if number < rows // BLOCK_ROWS else rest
        return gzip.compress(text.replace(b"###", b"%d" % (FIRST_BLOCK + number)), compresslevel=1)

    with ThreadPoolExecutor(os.cpu_count()) as pool, (folder / "vitalPeriodic.csv.gz").open("wb") as file:
        file.write(gzip.compress(block.clear().write_csv().encode()))
        file.writelines(pool.map(member, range(-(-rows // BLOCK_ROWS))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--keep", type=Path, help="a folder that holds the generated files between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)) / f"eicu-{arguments.rows}"
        generate(folder, write_database, arguments.rows)
        cost = icucast("prepare", folder, "--hours", 24, "--out", Path(scratch) / "cohort")
    print(cost.output.partition("\n")[0])
    print(f"{arguments.rows:,} rows: {cost.seconds:.1f} s, peak {cost.gib:.2f} GiB")


if __name__ == "__main__":
    main()
