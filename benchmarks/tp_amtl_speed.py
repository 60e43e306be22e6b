"""A training step of `tp-amtl` against its PyTorch twin: 4 outcomes, width 32, 64 stays of 48 hours.

    PEERS_PYTHON=/path/to/python-with-torch python benchmarks/tp_amtl_speed.py

Each side is timed with one model on all the cores, and with a model to a core. The twin must first give the
same loss and gradient norm from the same weights and noise.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax

from icucast.cohort.kinds import BINARY
from icucast.networks import transfer
from icucast.networks.noise import Noise
from icucast.recipes.tp_amtl.method import TpAmtl
from icucast.training.loop import AdamW, init_state
from icucast.workers import cores, parallel_map

HOURS, STAYS, INPUTS, OUTCOMES, WIDTH = 48, 64, 92, 4, 32


def loss_of(scores, labels):
    return BINARY.loss(scores[-1], labels, jax.numpy).mean(axis=0).sum()


def case_of(network, inputs, labels, noise):
    """The weights, the batch and the noise, by the twin's names."""
    parts = {name: getattr(network, name) for name in ("mean", "spread", "attention", "output")}
    parts |= {name: getattr(network.transfer, name) for name in ("key", "query", "value")}
    layers = {name: part.layers for name, part in (parts | {"hidden": network.hidden[0]}).items()}
    layers |= {"embedding": network.embedding, "entry": network.entry}
    case = {f"own_{name}_{kind}": getattr(layer, kind) for name, layer in layers.items() for kind in ("weight", "bias")}
    hour, unit = np.arange(HOURS), np.arange(OUTCOMES * WIDTH).reshape(OUTCOMES, 1, WIDTH)
    return case | {
        "own_weight_spread": network.transfer.spread,
        "lstm_weight": network.encoder.entry.weight,
        "lstm_bias": network.encoder.entry.bias,
        "lstm_recurrent": network.encoder.recurrent,
        "inputs": inputs,
        "labels": labels,
        "noise_input_mask": noise.mask(0, np.arange(INPUTS)),
        "noise_state_mask": noise.mask(transfer.STATES, np.arange(WIDTH)),
        "noise_hidden_masks": np.stack([noise.mask(transfer.HIDDEN + n, unit)[:, :, None] for n in range(2)]),
        "noise_latent": noise.normal(transfer.LATENT, hour[:, None], unit[:, None]),
        "noise_weights": network.transfer.links(hour, hour, noise).normal,
    }


def torch_seconds(path, models, steps, expected):
    """For a step of one model, with `models` training at once."""
    command = [os.environ["PEERS_PYTHON"], Path(__file__).with_name("tp_amtl_torch.py"), path]
    command += [str(cores() // models), str(steps)]
    twins = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(models)]
    for twin in twins:
        np.testing.assert_allclose([float(word) for word in twin.stdout.readline().split()], expected, rtol=1e-4)
    for twin in twins:
        print(file=twin.stdin, flush=True)
    return max(float(twin.communicate()[0]) for twin in twins) / models


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60)
    steps, key, random = parser.parse_args().steps, jax.random.key(0), np.random.default_rng(0)
    inputs = random.standard_normal((HOURS, STAYS, INPUTS), np.float32)
    labels, length = (
        (random.random((STAYS, OUTCOMES)) < 0.2).astype(np.float32),
        np.full(STAYS, HOURS, np.int32),
    )

    @eqx.filter_jit
    def descend(state, inputs, length, labels):
        def loss(network, key):
            return loss_of(network(inputs, length, key), labels)

        return AdamW(1e-3, 0.01).descend(loss, state, key, steps)[0]

    state = init_state(TpAmtl(width=WIDTH, layers=2).network, INPUTS, OUTCOMES, key)
    network = descend(state, inputs, length, labels).network  # trained, so that no weight is still 0
    seeds = random.integers(2**32, size=STAYS + 1, dtype=np.uint32)
    noise = Noise(network.noise_levels, seeds[1:], seeds[0], training=True)
    loss, gradient = eqx.filter_jit(
        eqx.filter_value_and_grad(lambda network: loss_of(network.scores(inputs, length, noise), labels))
    )(network)
    expected = [loss, optax.tree.norm(gradient)]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.npz"
        np.savez(path, **case_of(network, inputs, labels, noise))
        for models in sorted({1, cores()}):
            start = time.perf_counter()
            parallel_map(lambda _: jax.block_until_ready(descend(state, inputs, length, labels)), range(models))
            ours = (time.perf_counter() - start) / steps / models
            theirs = torch_seconds(path, models, steps, expected)
            print(
                f"{models} at once on {cores()} cores, ms a step and model: icucast {ours * 1e3:.1f}, "
                f"PyTorch {theirs * 1e3:.1f}, ratio {theirs / ours:.2f}"
            )


if __name__ == "__main__":
    main()
