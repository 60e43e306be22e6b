"""Does a well-labelled outcome help a scarce one, and does the transfer graph point that way? Simulated data.

    python benchmarks/tp_amtl_transfer.py

`shock` is labelled in 2,000 stays and informs `mortality`, which is labelled in 100 of them, other ones for
each seed. `amtl-intratask` shares the embedding and the LSTM but has no links between outcomes, so the
comparison with it is what those links add.
"""

import argparse
from functools import partial

import numpy as np
from tp_amtl_split import paired, run_all

import icucast
from icucast.recipes.registry import configured
from icucast.recipes.tp_amtl.graph import graphs
from icucast.validation.folds import Candidate, run_fold

STAYS, SCARCE, GRAPHS = 2000, 100, 50


def simulated(seed):
    ward = icucast.simulate(STAYS, outcomes=("mortality", "shock"), seed=seed)
    return icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels)


def measure(training, testing, seeds, settings):
    pretrained = configured("tp-amtl", settings=settings).pretraining.run(training, 0)

    def fitted(name, outcomes, seed):
        labels = training.examples.labels.copy()
        labels[np.arange(len(labels)) // SCARCE != seed, 0] = np.nan
        cohorts = training.with_labels(labels).with_outcomes(outcomes), testing.with_outcomes(outcomes)
        return run_fold(Candidate(name, configured(name, settings=settings)), *cohorts, pretrained, seed)

    arms = (("tp-amtl", [0, 1]), ("tp-amtl", [0]), ("amtl-intratask", [0, 1]))
    models, scored = zip(*run_all([partial(fitted, *arm, seed) for arm in arms for seed in range(seeds)]), strict=True)
    both, alone, unlinked = np.reshape([own.prediction[:, 0] for own in scored], (len(arms), seeds, -1))
    print(f"AUROC of mortality on {len(testing.examples)} other stays, mean of {seeds} seeds")
    print("  tp-amtl against itself without shock:", paired(testing.examples.labels[:, 0], both, alone))
    print("  tp-amtl against amtl-intratask:", paired(testing.examples.labels[:, 0], both, unlinked))

    def mean_graph(model):
        found = graphs(model.predictor.sampler, pretrained.scaling, testing.subset(np.arange(GRAPHS)))
        return np.mean([graph.between_outcomes for _, graph in found], axis=0)

    weights = np.array([mean_graph(model) for model in models[:seeds]])
    print("Mean transfer weight, then by seed")
    for name, column in (("shock to mortality", weights[:, 1, 0]), ("mortality to shock", weights[:, 0, 1])):
        print(f"  {name}: {column.mean():.2f}", column.round(2), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10, choices=range(1, STAYS // SCARCE + 1))
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    measure(simulated(0), simulated(1), options.seeds, dict(pair.split("=") for pair in options.set))


if __name__ == "__main__":
    main()
