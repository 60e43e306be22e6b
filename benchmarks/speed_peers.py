"""The alternatives of `speed.py`, run in an environment of their own: speed_peers.py JOB FOLDER.

FOLDER holds `both/` and `b/`, laid out as PyPOTS's loader wants them.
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
    hourly(folder / "both", "ab")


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

    grid, labels = hourly(folder / "b", "b")["b"]
    model, scale = gru_d(grid.shape[-1]), np.load(folder / "scale.npy")
    model.load(str(folder / "grud.pypots"))
    print(roc_auc_score(labels, model.predict({"X": (grid - scale[0]) / scale[1]})["classification_proba"][:, 1]))


def pretrain(folder):
    """The AutoSelect paper's pretraining alone: 5,000 steps of an LSTM encoder and decoder of width 70, in
    batches of 32, forecasting the last 10 of 48 hours. Its inputs are ready in memory."""
    import torch

    torch.set_flush_denormal(True)
    grid = torch.tensor(np.load(folder / "inputs.npy"))
    variables = grid.shape[-1] // 2
    encoder, decoder = torch.nn.LSTM(2 * variables, 70), torch.nn.LSTM(1, 70)
    layers = torch.nn.ModuleList([encoder, decoder, readout := torch.nn.Linear(70, variables)])
    optimiser = torch.optim.Adam(layers.parameters(), 5e-3, fused=True)
    for _ in range(5000):
        batch = grid[torch.randint(len(grid), (32,))].transpose(0, 1)
        forecast = readout(decoder(torch.zeros(10, 32, 1), encoder(batch[:38])[1])[0])
        values, measured = batch[38:].chunk(2, dim=-1)
        optimiser.zero_grad()
        ((forecast - values) ** 2 * measured).mean().backward()
        optimiser.step()


if __name__ == "__main__":
    {"read": read, "train": train, "predict": predict, "pretrain": pretrain}[sys.argv[1]](Path(sys.argv[2]))
