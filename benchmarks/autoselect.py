"""AutoSelect's measurements.

python benchmarks/autoselect.py paired       against pretrain-all, on the draws of protocol.py
python benchmarks/autoselect.py planted      does it find 6 useful variables among 60? (simulated)
python benchmarks/autoselect.py estimators   each estimator's cosine with itself and with exact, on other batches
python benchmarks/autoselect.py cost         its time beside that of pretrain-all
python benchmarks/autoselect.py shock        the stays that each reading of the paper's shock rule keeps
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import protocol
from scipy import stats

import icucast
from icucast.cohort.cohort import Cohort
from icucast.model import Model
from icucast.recipes.autoselect.finetuning import FitInputs
from icucast.recipes.registry import configured
from icucast.stats.resampling import estimate
from icucast.stats.scored import Scored
from icucast.training.hypergradients import Estimator, InnerState, NestedLoop
from icucast.training.loop import TrainState
from icucast.training.together import together
from icucast.validation.contamination import without_builtin
from icucast.validation.folds import Candidate, run_fold
from icucast.workers import parallel_map

BATCH_SETS = 3


def sets(options):
    if options.cohort is None:
        return protocol.sets()
    both = Cohort.load(options.cohort)
    return [both.subset(both.stays.split[both.examples.stay] == name) for name in ("set-a", "set-b")]


def method(name, options):
    """Each setting goes to the methods that have it. None uses the built-in model, which was trained on both sets."""
    settings = dict(pair.split("=") for pair in options.set)
    own = {key: value for key, value in settings.items() if key in configured(name).settings()}
    return without_builtin(configured(name, options.preset, own))


def run_all(jobs):
    """{key: result}, side by side on a GPU."""
    on_cpu = jax.default_backend() == "cpu"
    results = parallel_map(lambda job: job(), jobs.values()) if on_cpu else together(list(jobs.values()))
    for result in results:
        if isinstance(result, Exception):
            raise result
    return dict(zip(jobs, results, strict=True))


def paired(options):
    """Both methods get the same labels and seed. An interval covers both the draws and set B's patients."""
    set_a, set_b = sets(options)
    methods = {name: method(name, options) for name in ("pretrain-all", *options.methods.split(","))}
    seeds = range(options.draws)
    pretrainings = {one.pretraining for one in methods.values()}
    pretrained = run_all({(one, seed): partial(one.run, set_a, seed) for one in pretrainings for seed in seeds})

    def risk(name, budget, seed):
        training, start = protocol.drawn(set_a, budget, seed), pretrained[methods[name].pretraining, seed]
        return run_fold(Candidate(name, methods[name]), training, set_b, start, seed)[1].prediction[:, 0]

    print("| labels | method | AUROC | pretrain-all | difference (95% interval) | draws won |")
    for budget in map(int, options.budgets.split(",")):
        seeds = range(options.draws if budget < len(set_a.examples) else min(options.draws, 3))  # seeds alone
        risks = run_all({(name, seed): partial(risk, name, budget, seed) for name in methods for seed in seeds})
        scored = Scored.of_outcome(set_b, 0, risks["pretrain-all", 0][:, None], None)
        # [seed, resample]; the first resample is set B itself
        plain, *others = (
            np.stack([scored.instead(risks[name, seed]).draws["auroc"] for seed in seeds]) for name in methods
        )
        for name, auroc in zip(list(methods)[1:], others, strict=True):
            gain = auroc - plain
            by_patients = estimate(gain.mean(axis=0), scored.support)
            by_draws = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(gain[:, 0])
            mean, reach = by_patients["value"], np.hypot(by_patients["high"] - by_patients["value"], by_draws)
            print(
                f"| {budget} | {name} | {auroc[:, 0].mean():.3f} | {plain[:, 0].mean():.3f} | {mean:+.3f} "
                f"({mean - reach:+.3f} to {mean + reach:+.3f}) | {(gain[:, 0] > 0).sum()} of {len(seeds)} |",
                flush=True,
            )


def planted_cohort(seed):
    """A simulated cohort, and which of its channels are useful."""
    ward = icucast.simulate(4000, labelled=1000, variables=60, useful=6, outcomes=("mortality",), seed=seed)
    cohort = icucast.prepare(ward.events, stays=ward.stays, labels=ward.labels)
    return cohort, np.isin(cohort.channels, ward.useful)


def planted(options):
    for seed in range(options.seed, options.seed + options.draws):
        cohort, useful = planted_cohort(seed)
        for name in options.methods.split(","):
            chosen = method(name, options)
            weights = Model.fit(name, chosen, cohort, chosen.pretraining.run(cohort, 0), 0).forecast_weights[0]
            found, share = useful[np.argsort(-weights)[:8]].sum(), weights[useful].sum()
            print(f"cohort {seed}: {name} puts {found} of 6 in the top 8, with {share:.0%} of the weight", flush=True)


def estimators(options):
    """At successive states of a selection with 1,000 labels, each estimator is taken on several sets of batches.

    Two estimates are compared only where their batches differ, so `exact` against itself is the ceiling.
    """
    cohort, chosen = protocol.drawn(sets(options)[0], 1000, 0), method("autoselect", options)
    pretrained = chosen.pretraining.run(cohort, 0)
    job = FitInputs(cohort, pretrained.scaling, chosen.split(cohort, pretrained.scaling, 0), 0)
    start, data = chosen.start(pretrained), job.training_data()
    weights = start.weights.astype(np.float32)
    loops = chosen.inner_loops(weights)
    inner = InnerState(TrainState.of(start.forecaster), TrainState.of(chosen.initial_classifier(start, job)))
    hypergradient = eqx.filter_jit(NestedLoop.hypergradient)
    slopes = {kind: [] for kind in Estimator}
    for key in jax.random.split(job.key, options.draws):
        for kind, found in slopes.items():
            loop = NestedLoop(loops, 0.0, kind)
            runs = [hypergradient(loop, weights, inner, data, own) for own in jax.random.split(key, BATCH_SETS)]
            found.append([slope for slope, _ in runs])
        inner = loops.carried_over(runs[0][1][0])

    def cosines(first, second):
        """For each state, the mean over pairs. A slope's mean moves no weight, so it is left out."""
        first, second = (stats.zscore(np.array(slopes[kind]), axis=-1) for kind in (first, second))
        found = (first @ second.swapaxes(1, 2) / len(weights))[:, ~np.eye(BATCH_SETS, dtype=bool)].mean(axis=1)
        return f"{found.mean():+.2f} ({found.min():+.2f} to {found.max():+.2f})"

    for kind in Estimator:
        print(f"{kind.value}: with itself {cosines(kind, kind)}; with exact {cosines(kind, Estimator.EXACT)}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{chosen.forecast_steps} + {chosen.label_steps} inner steps; the process peaked at {peak:.1f} GiB")


def shock(_):
    """How many of the MIMIC-III demo's admissions keep a label under each reading of the paper's shock rule."""
    either = ["mean_bp", "mean_bp_noninvasive"]
    readings = {
        "either_for_two_hours": f"variable = {either}\nsustained = 2",
        "either_once": f"variable = {either}",
        "cuff_once": "variable = 'mean_bp_noninvasive'",
        "arterial_once": "variable = 'mean_bp'",
    }
    common = "at_most = 65\nwithin = 48\nunmeasured = 'negative'"
    rules = [f"[outcomes.{name}]\n{reading}\n{common}" for name, reading in readings.items()]
    with tempfile.TemporaryDirectory() as folder:
        tasks = Path(folder, "tasks.toml")
        tasks.write_text("\n".join(["extends = 'autoselect'", *rules]))
        cohort = icucast.prepare(protocol.unpacked("mimic3-demo"), tasks=tasks)
    for outcome, labels in zip(cohort.outcomes, cohort.examples.labels.T, strict=True):
        known = labels[~np.isnan(labels)]
        print(f"{outcome.name}: {len(known)} of {len(labels)} keep a label, {known.sum():.0f} positive")


def cost(options):
    """Pretraining and one fit with 1,000 labels. The first turn compiles, and the best other turn counts."""
    cohort, seconds = protocol.drawn(sets(options)[0], 1000, 0), {"pretrain-all": [], "autoselect": []}
    for seed in range(options.draws):
        for name, turns in seconds.items():
            chosen, began = method(name, options), (time.perf_counter(), time.process_time())
            Model.fit(name, chosen, cohort, chosen.pretraining.run(cohort, seed), seed)
            turns.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    plain, selecting = (np.min(turns[1:], axis=0) for turns in seconds.values())
    for clock, without, within in zip(("wall", "CPU"), plain, selecting, strict=True):
        print(f"{clock}: pretrain-all {without:.1f} s, autoselect {within:.1f} s, {within / without - 1:+.0%}")


def main():
    measures = {
        "paired": (paired, 10),
        "planted": (planted, 3),
        "estimators": (estimators, 4),
        "cost": (cost, 3),
        "shock": (shock, 1),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--methods", default="autoselect")
    parser.add_argument("--budgets", default="100,300,1000,4000")
    parser.add_argument("--draws", type=int, help="draws of labels, cohorts, iterations or turns")
    parser.add_argument("--seed", type=int, default=0, help="of the first simulated cohort")
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--cohort", type=Path, help="PhysioNet 2012 prepared, in place of the archive")
    options = parser.parse_args()
    measure, draws = measures[options.measure]
    options.draws = options.draws or draws
    measure(options)


if __name__ == "__main__":
    main()
