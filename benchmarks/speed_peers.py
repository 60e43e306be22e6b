"""The alternatives of `speed.py`, run in an environment of their own: speed_peers.py JOB FOLDER.

FOLDER holds `ab/`, `a/` and `c/`, laid out as PyPOTS's loader wants them.
"""

import sys
from pathlib import Path

import numpy as np


def hourly(folder, name):
    """Raw files to [stay, hour, variable] and labels: PyPOTS's loader, then padding in NumPy."""
    from tsdb.loading_funcs import load_physionet2012

    data, arrays = load_physionet2012(str(folder)), {}
    for part in name:
        table = data[f"set-{part}"].query("Time < 48")
        ids, stay = np.unique(table["RecordID"], return_inverse=True)
        values = table.drop(columns=["RecordID", "Time"])
        grid = np.full((len(ids), 48, values.shape[1]), np.nan, np.float32)
        grid[stay, table["Time"].to_numpy()] = values.to_numpy()
        arrays[part] = grid, data[f"outcomes-{part}"].loc[ids, "In-hospital_death"].to_numpy()
    return arrays


def gru_d(variables):
    from pypots.classification import GRUD

    return GRUD(48, variables, 2, rnn_hidden_size=64, batch_size=64, epochs=100, patience=5, verbose=False)


def read(folder):
    hourly(folder / "ab", "ab")


def train(folder):
    grid, labels = hourly(folder / "a", "a")["a"]
    scale = np.nanmean(grid, axis=(0, 1)), np.nanstd(grid, axis=(0, 1)) + 1e-6
    grid, held = (grid - scale[0]) / scale[1], np.arange(len(grid)) % 5 == 0
    model = gru_d(grid.shape[-1])
    model.fit({"X": grid[~held], "y": labels[~held]}, {"X": grid[held], "y": labels[held]})
    model.save(str(folder / "grud.pypots"), overwrite=True)
    np.save(folder / "scale.npy", scale)


def predict(folder):
    from sklearn.metrics import roc_auc_score

    grid, labels = hourly(folder / "c", "c")["c"]
    model, scale = gru_d(grid.shape[-1]), np.load(folder / "scale.npy")
    model.load(str(folder / "grud.pypots"))
    print(roc_auc_score(labels, model.predict({"X": (grid - scale[0]) / scale[1]})["classification_proba"][:, 1]))


if __name__ == "__main__":
    {"read": read, "train": train, "predict": predict}[sys.argv[1]](Path(sys.argv[2]))
