"""icucast beside PyPOTS on PhysioNet 2012, each job a whole process.

python -m venv peers && peers/bin/pip install torch pypots
PEERS_PYTHON=peers/bin/python python benchmarks/speed.py

GRU-D learns from all of set A and scores set C. The built-in model scores set C with no training.
"""

import os
import shutil
import tempfile
from pathlib import Path

import polars as pl
from protocol import unpacked
from timing import icucast, timed


def lay_out(folder):
    """PyPOTS's loader reads sets A, B and C, so one record stands in for each set that a job leaves out."""
    data = dict.fromkeys("ab", unpacked("physionet2012")) | {"c": unpacked("physionet2012-c")}
    for wanted in ("ab", "a", "c"):
        (folder / wanted).mkdir()
        for part, source in data.items():
            shutil.copy(source / f"Outcomes-{part}.txt", folder / wanted)
            if part in wanted:
                (folder / wanted / f"set-{part}").symlink_to(source / f"set-{part}")
            else:
                (folder / wanted / f"set-{part}").mkdir()
                shutil.copy(min((source / f"set-{part}").iterdir()), folder / wanted / f"set-{part}")


def auroc_on_set_c(folder, name):
    from sklearn.metrics import roc_auc_score

    labels = pl.read_csv(folder / "c/Outcomes-c.txt").select(stay_id="RecordID", label="In-hospital_death")
    risks = pl.read_csv(folder / name).drop_nulls("prediction").join(labels, on="stay_id")
    return roc_auc_score(risks["label"], risks["prediction"])


def main(folder):
    lay_out(folder)
    peers = Path(os.environ["PEERS_PYTHON"]).absolute()
    read, train, predict = (
        timed(peers, Path(__file__).with_name("speed_peers.py"), job, folder) for job in ("read", "train", "predict")
    )

    def row(job, theirs, *words):
        ours = icucast(*words, cwd=folder, cache=folder / "cache")
        print(
            f"| {job} | {ours.seconds:.1f} | {ours.gib:.2f} | {theirs:.1f} | {theirs / ours.seconds:.1f} |", flush=True
        )

    print("| Job | Seconds | GiB | PyPOTS's seconds | Times as fast |\n|---|---|---|---|---|")
    data = unpacked("physionet2012")
    set_c = (unpacked("physionet2012-c") / "set-c", "--outcome", "mortality", "--out", "risks.csv")
    row("8,000 raw files to a cohort", read.seconds, "prepare", data, "--out", "cohort")
    row("raw files to a local model", train.seconds, "train", data / "set-a", "--folds", 0, "--out", "local")
    row("raw files to its 4,000 risks", predict.seconds, "predict", "local", *set_c)
    (folder / "risks.csv").rename(folder / "local.csv")
    row("raw files to risks, from nothing", train.seconds + predict.seconds, "predict", "builtin", *set_c)
    builtin, local = (auroc_on_set_c(folder, name) for name in ("risks.csv", "local.csv"))
    print(f"AUROC on set C: builtin {builtin:.3f}, local {local:.3f}, GRU-D {float(predict.output.split()[-1]):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
