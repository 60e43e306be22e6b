"""TP-AMTL's claims about transfer, on simulated stays whose truth is known.

    python benchmarks/tp_amtl_transfer.py --out fits.csv

`shock` and `fever` are labelled in every stay. `mortality` is scarce: `shock` informs it, and `fever` does not.
Each arm is trained under three conditions:

    clean   the stays as simulated
    labels  the labels of `shock` are shuffled
    hours   in every stay, trained on or tested, the measurements of a random quarter of the hours are noisy

Each seed has its own stays to train and to test on, so an interval over the seeds covers both. An AUROC is the
one expected under the true risks. The same command resumes from the fits in `--out`.
"""

import argparse
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats
from tp_amtl_split import candidate_of

import icucast
from icucast.stats.metrics import auroc
from icucast.validation.folds import run_fold

OUTCOMES = ("mortality", "shock", "fever")
MORTALITY, SHOCK, FEVER = range(3)
CONDITIONS = ("clean", "labels", "hours")
ARMS = ("tp-amtl", "tp-amtl:form=published", "amtl-intratask", "td-amtl", "mtl-lstm")
STAYS, SCARCE, TESTED, GRAPHS = 1500, 100, 512, 40
NOISE = 3  # on a spoiled measurement, in standard deviations of its variable


@cache
def simulated(stays, hours, seed):
    """A cohort, and its true risks by [stay, outcome]."""
    ward = icucast.simulate(stays, outcomes=OUTCOMES, hours=hours, seed=seed)
    cohort = icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels, hours=hours, outcome=OUTCOMES)
    assert tuple(outcome.name for outcome in cohort.outcomes) == OUTCOMES
    assert list(cohort.stays.id[cohort.examples.stay]) == ward.truth["stay_id"].to_list()
    return cohort, ward.truth.select(OUTCOMES).to_numpy()


def with_noisy_hours(cohort, hours, random):
    """The spoiled cohort, and which of each stay's hours are spoiled."""
    events, span = cohort.events, hours // 4
    first = random.integers(hours - span + 1, size=len(cohort.stays.id))
    since = events.time - first.repeat(np.diff(events.offsets))
    deviation = np.array([events.value[events.variable == index].std() for index in range(len(cohort.variables))])
    noise = NOISE * deviation[events.variable] * random.standard_normal(len(since))
    value = np.where((since > 0) & (since <= span), events.value + noise, events.value).astype(np.float32)
    offset = np.arange(hours) - first[:, None]
    return replace(cohort, events=replace(events, value=value)), (offset >= 0) & (offset < span)


def expected_auroc(truth, risk):
    return auroc(np.repeat([1.0, 0.0], len(truth)), np.tile(risk, 2), np.append(truth, 1 - truth))


def graph_of(model, cohort):
    """[measure, stay, outcome, hour]: the uncertainty, its aleatoric part, and the mean weight to other outcomes."""
    others = ~np.eye(len(OUTCOMES), dtype=bool)[:, None]
    graphs = model.predictor.transfer_graphs(cohort.subset(np.arange(GRAPHS)), model.pretrained)
    found = [(graph.uncertainty, graph.aleatoric, graph.sent.mean(axis=2, where=others)) for graph in graphs]
    return np.swapaxes(found, 0, 1)


def measure(candidate, condition, seed, hours):
    """One fit's figures, by name."""
    random = np.random.default_rng(seed)
    training, _ = simulated(STAYS, hours, 2 * seed)
    clean, truth = simulated(TESTED, hours, 2 * seed + 1)
    testing, labels = clean, training.examples.labels.copy()
    labels[SCARCE:, MORTALITY] = np.nan
    if condition == "labels":
        labels[:, SHOCK] = random.permutation(labels[:, SHOCK])
    if condition == "hours":
        training, _ = with_noisy_hours(training, hours, random)
        testing, spoiled = with_noisy_hours(clean, hours, random)
    training = training.with_labels(labels)
    model, scored = run_fold(candidate, training, testing, candidate.method.pretraining.run(training, seed), seed)

    found = {name: expected_auroc(truth[:, at], scored.prediction[:, at]) for at, name in enumerate(OUTCOMES)}
    found["mortality by shock"] = expected_auroc(truth[:, MORTALITY], scored.prediction[:, SHOCK])
    if not candidate.method.abilities.transfer_graph:
        return found
    graph = graph_of(model, testing)
    for kind, by_outcome in zip(("uncertainty", "aleatoric", "sent"), graph.mean(axis=(1, 3)), strict=True):
        found |= {f"{kind} {name}": value for name, value in zip(OUTCOMES, by_outcome, strict=True)}
    if condition == "hours":  # the same hours of the same stays, with the noise and without
        for name, own in (("noisy", graph), ("quiet", graph_of(model, clean))):
            uncertainty, _, sent = own.mean(axis=2)[:, spoiled[:GRAPHS]].mean(axis=1)
            found |= {f"uncertainty {name}": uncertainty, f"sent {name}": sent}
    return found


def fits(arms, conditions, seeds, hours, out):
    """A row for each fit. Those that `out` holds are not made again."""
    rows = pl.read_csv(out, infer_schema_length=None).to_dicts() if out and out.exists() else []
    for seed, arm, condition in product(seeds, arms, conditions):
        key = {"arm": arm, "condition": condition, "seed": seed, "hours": hours}
        if not any(key.items() <= row.items() for row in rows):
            figures = measure(candidate_of(arm), condition, seed, hours)
            rows.append(key | {name: float(f"{value:.5g}") for name, value in figures.items()})
            if out:
                pl.DataFrame(rows, infer_schema_length=None).write_csv(out)
    table = pl.DataFrame(rows, infer_schema_length=None)
    return table.filter(pl.col("seed").is_in(seeds), hours=hours).sort("seed")


def bounds(values):
    """The mean over the seeds, and the ends of its 95% interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return values.mean() + half * np.array([0, -1, 1])


def interval(values):
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*bounds(values))


def ratio(after, before):
    """By geometric means, since the weights of the published form differ severalfold between seeds."""
    change = "{:+.0%} ({:+.0%} to {:+.0%})".format(*np.expm1(bounds(np.log(after / before))))
    return f"{stats.gmean(before):.3f} to {stats.gmean(after):.3f}, by {change}"


def report(table, arms, conditions):
    """Each arm's figures, and its paired differences from the first arm."""

    def figure(arm, condition, *names):
        return table.filter(arm=arm, condition=condition).select(names).to_numpy().mean(axis=1)

    def change(arm, condition):
        names = ("mortality", "fever") if condition == "labels" else OUTCOMES
        return figure(arm, condition, *names) - figure(arm, "clean", *names)

    for arm in arms:
        print(arm)
        print("  AUROC:", *(f"{name} {figure(arm, 'clean', name).mean():.3f};" for name in OUTCOMES), end=" ")
        print(f"mortality by the risk of shock {figure(arm, 'clean', 'mortality by shock').mean():.3f}")
        if arm != arms[0]:
            gap = figure(arm, "clean", "mortality") - figure(arms[0], "clean", "mortality")
            print(f"  mortality, minus {arms[0]}: {interval(gap)}")
        method = candidate_of(arm).method
        is_uncertain = method.abilities.transfer_graph and (method.epistemic or method.aleatoric)
        kinds = ["uncertainty"] * is_uncertain + ["sent"] * (method.abilities.transfer_graph and method.other_outcomes)
        if is_uncertain:
            print(f"  aleatoric variance of shock: {figure(arm, 'clean', 'aleatoric shock').mean():.3f}")
        for condition in conditions[1:]:
            gap = change(arm, condition) - change(arms[0], condition)
            print(f"  spoiled {condition}: AUROC changes by {interval(change(arm, condition))}", end="")
            print(f"; minus {arms[0]}'s change: {interval(gap)}" if arm != arms[0] else "")
            for kind in kinds:
                if condition == "hours":
                    sides = (figure(arm, condition, f"{kind} {name}") for name in ("noisy", "quiet"))
                    print(f"    {kind}, those hours: {ratio(*sides)}")
                    continue
                for name in ("shock", "fever"):  # the second is not spoiled, and so is a control
                    sides = (figure(arm, own, f"{kind} {name}") for own in (condition, "clean"))
                    print(f"    {kind}, {name}: {ratio(*sides)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("arms", nargs="*", default=ARMS, metavar="METHOD[:NAME=VALUE...]")
    parser.add_argument("--spoil", nargs="*", default=CONDITIONS[1:], choices=CONDITIONS[1:])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0, help="settings were chosen on the seeds from 100")
    parser.add_argument("--hours", type=int, default=12)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if options.seeds < 2 or options.hours < 4:
        parser.error("it takes at least 2 seeds and 4 hours")
    seeds, conditions = range(options.first_seed, options.first_seed + options.seeds), ["clean", *options.spoil]
    report(fits(options.arms, conditions, seeds, options.hours, options.out), options.arms, conditions)


if __name__ == "__main__":
    main()
