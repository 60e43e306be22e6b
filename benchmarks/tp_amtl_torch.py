"""TP-AMTL in eager PyTorch, batched over stays, hours and outcomes, with the fused LSTM and optimiser.

tp_amtl_speed.py runs it: `python tp_amtl_torch.py CASE.npz THREADS STEPS`. It prints its loss and gradient
norm under the case's noise, waits for a line on standard input, then prints the seconds that a training step
takes. It draws as little noise as icucast does.
"""

import sys
import time

import numpy as np
import torch
from torch.nn import functional

LEAK = 0.2


class Twin(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.own = torch.nn.ParameterDict(
            {name.removeprefix("own_"): value for name, value in case.items() if name.startswith("own_")}
        )
        width = len(case["lstm_recurrent"])
        self.lstm = torch.nn.LSTM(width, width)
        state = {"weight_ih_l0": case["lstm_weight"].T, "weight_hh_l0": case["lstm_recurrent"].T}
        self.lstm.load_state_dict(state | {"bias_ih_l0": case["lstm_bias"], "bias_hh_l0": 0 * case["lstm_bias"]})
        self.lstm.bias_hh_l0.requires_grad_(False)
        hours, outcomes = len(case["inputs"]), case["labels"].shape[1]
        self.linked = torch.ones(hours, hours).tril().repeat(outcomes, outcomes)
        self.sources = outcomes * torch.arange(1.0, hours + 1)[:, None]

    def linear(self, name, values):
        return functional.linear(values, self.own[f"{name}_weight"].T, self.own[f"{name}_bias"])

    def each(self, name, values, activated=True):
        """A layer for each outcome, on [outcome, stay, hour, width]."""
        found = torch.baddbmm(self.own[f"{name}_bias"][:, None], values.flatten(1, 2), self.own[f"{name}_weight"])
        return (functional.leaky_relu_(found, LEAK) if activated else found).view(*values.shape[:3], -1)

    def forward(self, inputs, labels, noise):
        (hours, stays, _), outcomes = inputs.shape, labels.shape[1]
        embedded = self.linear("embedding", inputs * noise["input_mask"])
        first = self.linear("entry", self.lstm(embedded)[0] * noise["state_mask"])
        first = first.view(hours, stays, outcomes, -1).permute(2, 1, 0, 3).contiguous()
        hidden = functional.leaky_relu(first, LEAK) * noise["hidden_masks"][0]
        hidden = self.each("hidden", hidden) * noise["hidden_masks"][1]
        spread = functional.softplus(self.each("spread", hidden, activated=False))
        features = torch.addcmul(self.each("mean", hidden), spread, noise["latent"])

        lent = features.detach()
        queries, keys = (
            self.each(name, values, activated=False).tanh_().transpose(0, 1).flatten(1, 2)
            for name, values in (("query", features), ("key", lent))
        )
        values = self.each("value", lent).view(outcomes, stays, hours, outcomes, -1).permute(1, 3, 0, 2, 4)
        mean = (queries * keys.shape[-1] ** -0.5) @ keys.mT
        weight_spread = functional.softplus(
            torch.addcmul(self.own["weight_spread"][1], mean, self.own["weight_spread"][0])
        )
        weights = torch.addcmul(mean, weight_spread, noise["weights"]).sigmoid_() * self.linked
        received = weights.view(stays, outcomes, hours, -1) @ values.flatten(2, 3)
        combined = torch.addcdiv(features, received.transpose(0, 1), self.sources)

        attention = self.each("attention", combined.contiguous(), activated=False).tanh_()
        context = (attention * embedded.transpose(0, 1)).mean(dim=2, keepdim=True)
        scores = self.each("output", context, activated=False)[..., 0, 0].T
        return functional.binary_cross_entropy_with_logits(scores, labels) * outcomes


def redrawn(noise):
    return {
        name: functional.dropout(torch.ones_like(like), 0.3) if "mask" in name else torch.randn_like(like)
        for name, like in noise.items()
    }


def main(path, threads, steps):
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    case = {name: torch.from_numpy(value) for name, value in np.load(path).items()}
    noise = {name.removeprefix("noise_"): value for name, value in case.items() if name.startswith("noise_")}
    twin = Twin(case)
    optimiser = torch.optim.AdamW(twin.parameters(), 1e-3, fused=True)

    def step(noise):
        optimiser.zero_grad()
        loss = twin(case["inputs"], case["labels"], noise)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 5.0, foreach=True)
        optimiser.step()
        return loss.item(), norm.item()

    first = step(noise)
    for _ in range(3):
        step(redrawn(noise))
    print(*first, flush=True)
    sys.stdin.readline()
    start = time.perf_counter()
    for _ in range(int(steps)):
        step(redrawn(noise))
    print((time.perf_counter() - start) / int(steps))


if __name__ == "__main__":
    main(*sys.argv[1:])
