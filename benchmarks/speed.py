"""icucast beside PyPOTS and eager PyTorch on PhysioNet 2012, each job a whole process.

python -m venv peers && peers/bin/pip install torch pypots
PEERS_PYTHON=peers/bin/python python benchmarks/speed.py
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import icucast, timed


def lay_out(folder):
    """PyPOTS's loader reads sets A, B and C, so one record stands in for each set that a job leaves out."""
    import numpy as np
    import polars as pl
    from protocol import draws, sets, unpacked

    from icucast.cohort.scaling import Scaling
    from icucast.training.batches import Windows

    data, folder = unpacked("physionet2012"), Path(folder)
    (folder / "data").symlink_to(data)
    for name, wanted in (("both", "ab"), ("a", "a"), ("b", "b")):
        for part in "abc":
            (folder / name).mkdir(exist_ok=True)
            shutil.copy(
                data / f"Outcomes-{part if part in wanted else 'a'}.txt",
                folder / name / f"Outcomes-{part}.txt",
            )
            if part in wanted:
                (folder / name / f"set-{part}").symlink_to(data / f"set-{part}")
            else:
                (folder / name / f"set-{part}").mkdir()
                shutil.copy(min((data / "set-a").iterdir()), folder / name / f"set-{part}")
    set_a = sets()[0]
    inputs = Windows.of(set_a, Scaling.fit(set_a)).inputs
    np.save(folder / "inputs.npy", inputs[:4000, :, : 2 * len(set_a.channels)])
    labels = pl.read_csv(data / "Outcomes-a.txt").select(
        stay_id=pl.col("RecordID").cast(str), mortality="In-hospital_death"
    )
    labels.filter(pl.col("stay_id").is_in(draws()[300, 0])).write_csv(folder / "300.csv")


def main(folder):
    # In a process of its own, since a child's peak memory starts from its parent's.
    timed(sys.executable, "-c", f"import speed; speed.lay_out({str(folder)!r})", cwd=Path(__file__).parent)
    data = folder / "data"

    def peer(job):
        return timed(os.environ["PEERS_PYTHON"], Path(__file__).with_name("speed_peers.py"), job, folder)

    def row(job, theirs, *words):
        cache = tempfile.mkdtemp(dir=folder)
        cold, warm = (icucast(*words, cwd=folder, cache=cache) for _ in range(2))
        ratios = (
            f"{theirs.seconds:.1f} | {theirs.seconds / cold.seconds:.1f}, {theirs.seconds / warm.seconds:.1f}"
            if theirs
            else " | "
        )
        print(f"| {job} | {cold.seconds:.2f}, {warm.seconds:.2f} | {cold.gib:.2f} | {ratios} |", flush=True)

    print("| job | seconds: cold, warm | GiB | the alternative's seconds | ratio: cold, warm |\n|---|---|---|---|---|")
    out = ("--overwrite", "--out")
    row("--help", None, "--help")
    row("demo", None, "demo", "--overwrite")
    row("8,000 raw files to a cohort", peer("read"), "prepare", data, *out, "cohort")
    row(
        "default job, 300 labels",
        peer("pretrain"),
        "train",
        data / "set-a",
        "--labels",
        "300.csv",
        *out,
        "few",
    )
    theirs, fit = peer("train"), ("train", data / "set-a", "--folds", 0)
    row("raw files to a model, all labels", theirs, *fit, *out, "all")
    row("the same with logistic", theirs, *fit, "--method", "logistic", *out, "logistic")
    theirs = peer("predict")
    row("raw files to 4,000 predictions", theirs, "predict", "all", data / "set-b", "--out", "risks.csv")
    icucast("evaluate", "all", data / "set-b", "--out", "checked", cwd=folder)
    ours = json.loads((folder / "checked/metrics.json").read_text())["outcomes"]["mortality"]["auroc"]["value"]
    print(f"AUROC on set B with all labels: icucast {ours:.3f}, GRU-D {float(theirs.output.split()[-1]):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
