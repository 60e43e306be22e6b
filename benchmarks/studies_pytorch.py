"""The peer of `studies.py`: the same forecaster and training in eager PyTorch, with its fused LSTM and Adam.

Usage: studies_pytorch.py FOLDER STEPS THREADS FOLD:RATE...   It prints one line of JSON.
"""

import json
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

HORIZONS = ((1, 2), (3, 8), (9, 24))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH, HIDDEN, ROUND, STRIDE = 64, 0.3, 50, 3


class Forecaster(torch.nn.Module):
    def __init__(self, given):
        """From icucast's own first weights."""
        super().__init__()
        inputs, width = len(given["entry"]), len(given["recurrent"])
        self.channels = given["readout"].shape[1] // (2 * len(HORIZONS))
        self.encoder = torch.nn.LSTM(inputs, width)
        self.readout = torch.nn.Linear(width, given["readout"].shape[1])
        weights = {
            "encoder.weight_ih_l0": given["entry"].T,
            "encoder.weight_hh_l0": given["recurrent"].T,
            "encoder.bias_ih_l0": given["bias"],
            "encoder.bias_hh_l0": 0 * given["bias"],
            "readout.weight": given["readout"].T,
            "readout.bias": 0 * given["readout"][0],
        }
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        self.encoder.bias_hh_l0.requires_grad_(False)
        hour = torch.arange(len(given["inputs"]))
        ahead = hour - hour[::STRIDE, None]
        covers = torch.stack([(first <= ahead) & (ahead <= last) for first, last in HORIZONS], dim=1)
        self.register_buffer("covers", covers.float().flatten(0, 1))
        self.register_buffer("ends", hour[::STRIDE, None, None] + torch.tensor([last for _, last in HORIZONS])[:, None])

    def forward(self, inputs, length, hidden):
        hours, stays, channels = len(self.ends), len(length), self.channels
        values, measured = inputs[..., :channels], inputs[..., channels : 2 * channels]
        shape = (hours, len(HORIZONS), stays, channels)
        count, total = ((self.covers @ part.flatten(1)).view(shape) for part in (measured, measured * values))
        seen, complete = count.clamp(max=1), (self.ends < length)[..., None]
        if hidden:
            shown = (torch.rand(stays, channels, device=DEVICE) >= hidden).float().repeat(1, 3)
            inputs = inputs * functional.pad(shown, (0, inputs.shape[2] - 3 * channels), value=1)
        forecasts = self.readout(self.encoder(inputs)[0][::STRIDE]).view(hours, stays, 2, len(HORIZONS), channels)
        mean, chance = forecasts.permute(2, 0, 3, 1, 4)
        value_error = (seen * (mean - total / count.clamp(min=1)) ** 2).sum((0, 1, 2))
        measured_error = complete * functional.binary_cross_entropy_with_logits(chance, seen, reduction="none")
        floor = 0.02 * hours * stays * len(HORIZONS)
        losses = value_error / (seen.sum((0, 1, 2)) + floor)
        return (losses + 0.5 * measured_error.sum((0, 1, 2)) / (complete.sum() + floor)).mean()


def trained(given, folder, fold, rate, steps):
    """The mean loss of the last round."""
    inputs, length = (torch.tensor(np.load(folder / f"{fold}.npz")[name]).to(DEVICE) for name in ("inputs", "length"))
    count, network = int((length > 0).sum()), Forecaster(given).to(DEVICE)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser, losses = torch.optim.AdamW(weights, rate, weight_decay=0.01, fused=True), []
    for step in range(steps):
        rows = torch.randint(count, (BATCH,), device=DEVICE)
        loss = network(inputs[rows].transpose(0, 1).contiguous(), length[rows], HIDDEN)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 5.0, foreach=True)
        optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses[-ROUND:]).mean().item()


def main(folder, steps, threads, *models):
    folder, given = Path(folder), dict(np.load(Path(folder) / "check.npz"))
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)  # as XLA does
    torch.manual_seed(0)
    network = Forecaster(given)
    loss = network(torch.tensor(given["inputs"]), torch.tensor(given["length"]), 0)
    loss.backward()
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # as JAX does
    seconds, losses = [], []
    for fold, rate in (model.split(":") for model in models):
        start = time.perf_counter()
        losses.append(trained(given, folder, fold, float(rate), int(steps)))
        seconds.append(time.perf_counter() - start)
    check = [loss.item(), network.encoder.weight_hh_l0.grad.norm().item()]
    print(json.dumps({"check": check, "seconds": seconds, "losses": losses, "device": DEVICE}))


if __name__ == "__main__":
    main(*sys.argv[1:])
