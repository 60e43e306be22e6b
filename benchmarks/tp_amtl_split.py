"""A method on TP-AMTL's split of PhysioNet 2012, and each outcome against that method trained on it alone.

    python benchmarks/tp_amtl_split.py PHYSIONET2012 tp-amtl tp-amtl:form=published

Set A, in the order of its record ids, is cut into 2,800 stays to train on, 400 to validate and 800 to test.
The comparison with single outcomes is on set B. Where the method has a transfer graph, the last lines say
whether transfer follows uncertainty there. `stack` goes without the built-in model, which was trained on both sets.

`--design` is for choosing settings. It leaves the 800 test stays and set B alone, and tests on the first 800.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy.stats import rankdata

import icucast
from icucast.recipes.registry import configured
from icucast.recipes.tp_amtl.graph import graphs
from icucast.stats.metrics import auroc
from icucast.stats.resampling import estimate
from icucast.stats.scored import Scored
from icucast.training.together import together
from icucast.validation.contamination import without_builtin
from icucast.validation.folds import Candidate, run_fold
from icucast.workers import parallel_map

TRAINING, VALIDATION, TEST, GRAPHS = 2800, 400, 800, 100


def candidate_of(arm, preset=None):
    """From such as `tp-amtl` or `tp-amtl:form=published:kl=0`."""
    name, *settings = arm.split(":")
    return Candidate(arm, without_builtin(configured(name, preset, dict(pair.split("=") for pair in settings))))


def run_all(jobs):
    if jax.default_backend() == "cpu":
        return parallel_map(lambda job: job(), jobs)
    results = together(jobs)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def papers_split(set_a, design=False):
    """The stays to learn from, of which the last are marked for validation, and the stays to test on."""
    place = np.argsort(np.argsort(set_a.stays.id.astype(int)))
    split = np.where(place < TRAINING, "", "validation").astype(object)
    set_a, learning = replace(set_a, stays=replace(set_a.stays, split=split)), place < TRAINING + VALIDATION
    testing = place < TEST if design else ~learning
    return set_a.subset((learning & ~testing)[set_a.examples.stay]), set_a.subset(testing[set_a.examples.stay])


def paired(labels, ours, theirs):
    """Two mean AUROCs over seeds, and their difference with a 95% interval from resampling patients."""
    scored = Scored.of(labels, ours[0])
    draws = [np.mean([scored.instead(risk).draws["auroc"] for risk in side], axis=0) for side in (ours, theirs)]
    gain = estimate(draws[0] - draws[1], scored.support)
    return f"{draws[0][0]:.3f} against {draws[1][0]:.3f}: " + "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**gain)


def graph_figures(model, cohort):
    """Spearman's, over the hours of one outcome in one stay, of its uncertainty with the amounts that it
    sends to and receives from the other outcomes; then its mean aleatoric variance. Each is a mean over
    outcomes and stays."""
    found, aleatoric, others = [], [], ~np.eye(len(model.outcomes), dtype=bool)[:, None]
    for _, graph in graphs(model.predictor.sampler, model.pretrained.scaling, cohort):
        series = [graph.uncertainty, (graph.sent * others).sum(axis=2), (graph.received * others).sum(axis=2)]
        found += [np.corrcoef(ranks)[0, 1:] for ranks in rankdata(series, axis=2).swapaxes(0, 1)]
        aleatoric.append(graph.aleatoric.mean())
    return [*np.nanmean(found, axis=0), np.mean(aleatoric)]


def measure(set_a, set_b, candidate, seeds, design):
    """Without `set_b`, no outcome is trained alone."""
    alone = set_b is not None
    learning, testing = papers_split(set_a, design)
    names = [outcome.name for outcome in set_a.outcomes]
    pretrained = run_all([partial(candidate.method.pretraining.run, learning, seed) for seed in range(seeds)])

    def fitted(outcomes, scored, seed):
        cohorts = learning.with_outcomes(outcomes), scored.with_outcomes(outcomes)
        return run_fold(candidate, *cohorts, pretrained[seed], seed)

    everyone = list(range(len(names)))
    jobs = [partial(fitted, everyone, testing, seed) for seed in range(seeds)]
    jobs += [partial(fitted, [index], set_b, seed) for index in everyone * alone for seed in range(seeds)]
    models, scored = zip(*run_all(jobs), strict=True)

    labels = testing.examples.labels
    found = np.array(
        [
            [
                auroc(truth[known], risk[known])
                for truth, risk, known in zip(labels.T, own.prediction.T, ~np.isnan(labels.T), strict=True)
            ]
            for own in scored[:seeds]
        ]
    )
    print(f"{candidate.name}: AUROC on the {len(labels)} test stays, mean and deviation over {seeds} seeds")
    for name, column in zip([*names, "mean"], [*found.T, found.mean(axis=1)], strict=True):
        print(f"  {name}: {column.mean():.4f} ± {column.std():.4f}", column.round(4), flush=True)
    if alone:
        print("Set B: trained on all outcomes against trained on one")
        joint = np.array([model.score(set_b).prediction for model in models[:seeds]])
        for index, name in enumerate(names):
            single = [own.prediction[:, 0] for own in scored[seeds * (index + 1) : seeds * (index + 2)]]
            print(f"  {name}: {paired(set_b.examples.labels[:, index], joint[..., index], single)}", flush=True)
    if candidate.method.abilities.transfer_graph:
        print(f"Rank correlation of uncertainty with transfer in {GRAPHS} test stays, by seed")
        by_seed = np.array([graph_figures(model, testing.subset(np.arange(GRAPHS))) for model in models[:seeds]])
        titles = ("sent (the paper: below 0)", "received (above 0)", "the features' mean aleatoric variance")
        for name, column in zip(titles, by_seed.T, strict=True):
            print(f"  {name}: {column.mean():+.2f}", column.round(2), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds set-a, set-b and their outcomes")
    parser.add_argument("arms", nargs="*", default=["tp-amtl"], metavar="METHOD[:NAME=VALUE...]")
    parser.add_argument("--preset")
    parser.add_argument("--design", action="store_true")
    parser.add_argument("--step", type=float, default=1, help="in hours")
    parser.add_argument("--tasks", default="physionet-paper")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--alone", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    prepared = partial(icucast.prepare, tasks=options.tasks, variables="physionet29", step=options.step)
    set_a = prepared(options.data / "set-a")
    set_b = prepared(options.data / "set-b") if options.alone and not options.design else None
    assert set_b is None or set_a.variables == set_b.variables
    for arm in options.arms:
        measure(set_a, set_b, candidate_of(arm, options.preset), options.seeds, options.design)


if __name__ == "__main__":
    main()
