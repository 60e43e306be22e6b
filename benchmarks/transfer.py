"""The transfer protocol: the built-in model, and `stack` starting from it, on patients that it never saw.

    python benchmarks/transfer.py --no-labels
    ICUCAST_BASELINE=../release-0.1.0/src python benchmarks/transfer.py --work folder

Labelled patients are drawn with the cohort's mix of classes, and the others are scored. A draw's budgets are nested.
Settings were chosen on eICU's even-numbered hospitals, so figures are for the odd ones unless `--hospitals all`.
Predictions are kept in the `--work` folder, so a second run only adds what is missing.
"""

import argparse
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from transfer_tasks import OVERRULING, TASKS, eicu_at_24, of_eicu_stays, set_c

import icucast
from icucast.cohort.hourly import blocks
from icucast.cohort.kinds import BINARY
from icucast.cohort.splits import patient_index, with_budget
from icucast.model import Model
from icucast.recipes.builtin.inputs import BEDSIDE, INPUTS, summary_table
from icucast.recipes.builtin.method import FOLDER, shipped_scorer
from icucast.recipes.builtin.scorer import SEPSIS_WITH_TREND, Scorer
from icucast.recipes.classical import Boosting
from icucast.recipes.stack.method import Stack
from icucast.stats.metrics import auroc, logistic_fit

BUDGETS = (30, 100, 300, 1000)
MAX_LABELLED = 0.7  # of a cohort's patients, so that some are left to score
HOURS_APART = 4  # between the hours of a stay that are scored, where there are many
RESAMPLES = 200
R2 = "R²"
ERROR_SAVED = "error saved"  # the share of the median label's mean absolute error
STACK, RELEASE, BOOSTING, LEFT_OUT = "stack", "stack of 0.1.0", "boosting", "stack, related scores left out"
PRETRAINED = "stack, always pretrained"


@dataclass(frozen=True)
class ScorerWithout(Scorer):
    left_out: tuple[str, ...] = ()

    def standardised(self, scores):
        return super().standardised(scores) * ~np.isin(self.names, self.left_out)


@dataclass(frozen=True)
class StackWithout(Stack):
    left_out: tuple[str, ...] = ()

    def scorer(self, cohort):
        whole = super().scorer(cohort)
        return ScorerWithout(*(getattr(whole, field.name) for field in fields(whole)), self.left_out)


def kept(path, make):
    if not path.exists():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def builtin_risks(cohort, outcome):
    """The shipped model on a cohort that has other variables than its own, as `stack` reads one."""
    model = icucast.load(FOLDER)
    index = [one.name for one in model.outcomes].index(outcome)
    predictor = replace(model.predictor, scorer=model.predictor.scorer.for_cohort(cohort))
    return replace(model, predictor=predictor).predict(cohort)[0].prediction[:, index]


class Trial:
    """One task's fits. Its columns are worked out once, and one pretraining without labels serves every draw."""

    def __init__(self, name, work):
        self.task = (TASKS | OVERRULING)[name]
        self.folder = work / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.cohort = kept(self.folder / "cohort", self.task.cohort)
        examples = self.cohort.examples
        self.hourly = len(examples) > self.cohort.stay_count
        spaced = (examples.time + examples.stay) % HOURS_APART == 0 if self.hourly else True
        self.scored = examples.labelled & spaced
        self.testing = self.cohort.subset(self.scored)
        self.methods = {
            STACK: Stack().for_cohort(self.cohort),
            PRETRAINED: Stack(pretrain="always"),
            BOOSTING: Boosting(),
            LEFT_OUT: StackWithout(left_out=self.task.related).for_cohort(self.cohort),
        }
        self._prepared = {}

    def training(self, budget, draw):
        most = int(MAX_LABELLED * len(patient_index(self.cohort)[0]))
        return with_budget(self.cohort, min(budget, most), draw)

    def predictions(self, name, budget, draw):
        """For each scored example; NaN for the patients whose labels were drawn."""
        return kept(self.folder / f"{name} {budget} {draw}", lambda: self._fit(name, budget, draw))

    def run_release(self, counts):
        """Make the predictions of release 0.1.0 that are missing, given the number of draws of each budget."""
        draws = [
            (path, self.training(budget, draw).examples.labels, draw)
            for budget, count in counts.items()
            for draw in range(count)
            if not (path := self.folder / f"{RELEASE} {budget} {draw}").exists()
        ]
        if not draws:
            return
        cohort = self.cohort
        job = {part: vars(getattr(cohort, part)) for part in ("stays", "events", "examples")}
        job["variables"] = list(map(vars, cohort.variables))
        job |= {"step": cohort.step, "binary": cohort.outcomes[0].binary, "scored": self.scored, "draws": draws}
        environment = os.environ | {"PYTHONPATH": os.environ["ICUCAST_BASELINE"]}
        script = Path(__file__).with_name("transfer_release.py")
        subprocess.run([sys.executable, script], input=pickle.dumps(job), env=environment, check=True)

    @cached_property
    def scores(self):
        return shipped_scorer().for_cohort(self.cohort).of(self.testing)

    def _columns(self, pretraining):
        if pretraining not in self._prepared:
            path = self.folder / f"pretraining {pretraining.encoders} {pretraining.columns}"
            pretrained = kept(path, lambda: pretraining.run(self.cohort, 0))
            self._prepared[pretraining] = pretrained, pretrained.features.of(self.testing)
        return self._prepared[pretraining]

    def _fit(self, name, budget, draw):
        training = self.training(budget, draw)
        drawn = training.examples.labelled[self.scored]
        if name == LEFT_OUT:
            training = replace(training, outcomes=(replace(training.outcomes[0], name="outcome"),))
        pretrained, columns = self._columns(self.methods[name].pretraining)
        model = Model.fit(name, self.methods[name], training, pretrained, draw)
        if name == BOOSTING:
            score = model.predictor.learned[0].score(columns.table)
        else:
            if scorer := model.predictor.scorer:
                columns = columns._replace(builtin=scorer.standardised(self.scores))
            score = model.predictor.heads[0].score(columns)
        line = model.calibrations[0].at(self.testing.examples.time)
        prediction = line.prediction(line.calibrated(score, line.last_value.values(self.testing)), 0 * score)[0]
        if draw == 0:  # the kept columns must give what the model itself does
            first = self.testing.subset(np.arange(len(score)) < 20)
            np.testing.assert_allclose(prediction[:20], model.score(first).prediction[:, 0], rtol=1e-3, atol=1e-4)
        return np.where(drawn, np.nan, prediction)


class Judge:
    """One metric, with intervals from resampling the patients and the draws. Higher is better."""

    def __init__(self, cohort, chosen, metric="AUROC"):
        self.labels = cohort.examples.labels[:, 0].astype(np.float64)
        self.metric = metric
        self.chosen = chosen
        patients, patient = patient_index(cohort)
        counts = np.random.default_rng(0).poisson(1, (RESAMPLES + 1, len(patients))).astype(np.float32)
        counts[0] = 1
        self.weight = counts[:, patient]

    def resampled(self, prediction, among):
        """[resample], the first being the patients as they are."""
        rows = np.flatnonzero(among & self.chosen)
        rows = rows[np.argsort(prediction[rows])]
        labels = self.labels[rows]
        weight = self.weight[:, rows]
        if self.metric == R2:
            spread = weight @ labels**2 - (weight @ labels) ** 2 / weight.sum(axis=1)
            return 1 - weight @ (labels - prediction[rows]) ** 2 / spread
        if self.metric == ERROR_SAVED:
            return 1 - weight @ np.abs(labels - prediction[rows]) / (weight @ np.abs(labels - np.median(labels)))
        firsts = np.flatnonzero(np.diff(prediction[rows], prepend=-1))
        positive, negative = (np.add.reduceat(weight * own, firsts, axis=1) for own in (labels == 1, labels == 0))
        below = negative.cumsum(axis=1)
        return (positive * (below - negative / 2)).sum(axis=1) / (positive.sum(axis=1) * below[:, -1])

    def level(self, draws):
        return np.mean([self.resampled(one, ~np.isnan(one)) for one in draws], axis=0)

    def gain(self, draws, others):
        """Paired on each draw that both have, and on the patients that both scored."""
        pairs = [(one, other, ~np.isnan(one + other)) for one, other in zip(draws, others, strict=False)]
        gains = np.array([self.resampled(one, both) - self.resampled(other, both) for one, other, both in pairs])
        again = np.random.default_rng(1).integers(len(gains), size=gains.shape)
        again[:, 0] = np.arange(len(gains))
        return interval(np.take_along_axis(gains, again, axis=0).mean(axis=0), "+.3f")


def interval(resampled, spec=".3f"):
    low, high = np.nanpercentile(resampled[1:], [2.5, 97.5])
    return f"{resampled[0]:{spec}} ({low:{spec}} to {high:{spec}})"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def in_hospitals(cohort, name, hospitals):
    if not name.startswith("eICU") or hospitals == "all":
        return np.ones(len(cohort.examples), bool)
    return of_eicu_stays(cohort, "hospital")[cohort.examples.stay] % 2 == (hospitals == "odd")


def with_labels(name, options):
    trial = Trial(name, options.work)
    counts = dict(zip(BUDGETS, options.hourly_draws if trial.hourly else options.draws, strict=True))
    chosen = in_hospitals(trial.testing, name, options.hospitals)
    show = show_pretraining if options.pretraining else show_budgets
    for metric in ["AUROC"] if trial.cohort.outcomes[0].binary else [ERROR_SAVED, R2]:
        show(f"{name} ({metric})", trial, Judge(trial.testing, chosen, metric), counts)


def show_pretraining(name, trial, judge, counts):
    def gain(budget):
        pair = ([trial.predictions(one, budget, draw) for draw in range(counts[budget])] for one in (PRETRAINED, STACK))
        return judge.gain(*pair)

    row(name, *(gain(budget) if counts[budget] else "" for budget in BUDGETS))


def show_budgets(name, trial, judge, counts):
    trial.run_release(counts)

    def draws(method, budget):
        return [trial.predictions(method, budget, draw) for draw in range(counts[budget])]

    def figures(method, budget):
        return f"{judge.level(draws(method, budget))[0]:.3f}"

    alone = [builtin_risks(trial.testing, trial.task.outcome)] * max(counts.values()) if trial.task.outcome else None
    for budget in filter(counts.get, BUDGETS):
        ours = draws(STACK, budget)
        gains = [judge.gain(ours, draws(other, budget)) for other in (BOOSTING, RELEASE)]
        levels = [figures(method, budget) for method in (BOOSTING, RELEASE, STACK)]
        row(name, budget, counts[budget], *levels, *gains, judge.gain(ours, alone) if alone else "")
    if counts[100] and counts[1000] and trial.task.related:
        most = draws(BOOSTING, 1000)
        print(f"  100 labels against boosting's most: {judge.gain(draws(STACK, 100), most)}")
        print(
            f"  100 labels, related scores left out: {figures(LEFT_OUT, 100)};",
            f"over 0.1.0 {judge.gain(draws(LEFT_OUT, 100), draws(RELEASE, 100))};",
            f"against boosting's most {judge.gain(draws(LEFT_OUT, 100), most)}",
        )


def no_labels_row(title, cohort, risk, chosen):
    chosen = chosen & cohort.examples.labelled
    refused = np.isnan(risk[chosen]).mean()
    chosen &= ~np.isnan(risk)
    labels = cohort.examples.labels[chosen, 0].astype(np.float64)
    design = np.column_stack([BINARY.score(risk[chosen]), np.ones(len(labels))])
    slope = logistic_fit(design, 0.0, labels, np.ones(len(labels)))[0][0]
    area = interval(Judge(cohort, chosen).level([risk]))
    stays = len(np.unique(cohort.examples.stay[chosen]))
    row(title, stays, f"{refused:.1%}", area, f"{slope:.2f}", f"{risk[chosen].mean():.1%}", f"{labels.mean():.1%}")


def by_sex_and_age(cohort, risk, sex, age):
    groups = {"women": sex == "Female", "men": sex == "Male", "under 65": age < 65}
    for title, members in (groups | {"65 to 79": (age >= 65) & (age < 80), "80 and over": age >= 80}).items():
        no_labels_row(f"  {title}", cohort, risk, members[cohort.examples.stay])


def fact(cohort, concept):
    """[stay] a static variable's value."""
    events = cohort.events
    own = events.variable == [variable.concept for variable in cohort.variables].index(concept)
    values = np.full(len(cohort.stays.id), np.nan)
    values[np.searchsorted(events.offsets, np.flatnonzero(own), "right") - 1] = events.value[own]
    return values


def with_inputs_hidden(cohort):
    """The AUROC for death from age and some of the inputs."""
    scorer = shipped_scorer().for_cohort(cohort)
    pooled = [scorer.pooling(hourly) for hourly in blocks(cohort)]
    labels = cohort.examples.labels[np.concatenate([hourly.example for hourly in pooled]), 0]

    def shown(mask):
        tables = [summary_table(one._replace(values=np.where(mask, one.values, np.nan)), 1.0) for one in pooled]
        return auroc(labels, scorer.of_table(np.concatenate(tables), cohort.examples.time)[:, 0])

    places = np.arange(len(INPUTS))
    orders = [np.random.default_rng(seed).permutation(places) for seed in range(10)]
    for count in (0, 2, 3, 5, 12, len(INPUTS)):
        print(f"  {count} inputs at random: {np.mean([shown(order < count) for order in orders]):.2f}")
    print(f"  bedside only: {shown(places < len(BEDSIDE)):.2f}; blood tests only: {shown(places >= len(BEDSIDE)):.2f}")


def no_labels(options):
    row("Tested on", "Stays", "Refused", "AUROC", "Slope", "Mean risk", "Observed")
    for name, task in TASKS.items():
        if task.outcome:
            cohort = Trial(name, options.work).testing
            risk = builtin_risks(cohort, task.outcome)
            for hospitals in ("odd", "all") if name.startswith("eICU") else ("",):
                no_labels_row(f"{name} {hospitals}", cohort, risk, in_hospitals(cohort, name, hospitals))
            if task.outcome == "sepsis":
                no_labels_row("  up to hour 48", cohort, risk, cohort.examples.time <= 48)
                no_labels_row("  after hour 48", cohort, risk, cohort.examples.time > 48)
                scorer = shipped_scorer().for_cohort(cohort)
                trend = BINARY.prediction(scorer.of(cohort)[:, scorer.names.index(SEPSIS_WITH_TREND)])
                no_labels_row("  with the trend", cohort, trend + 0 * risk, True)

    cohort = set_c()
    sex = np.select([fact(cohort, "sex") == 0, fact(cohort, "sex") == 1], ["Female", "Male"], "")
    print("set C")
    by_sex_and_age(cohort, builtin_risks(cohort, "mortality"), sex, fact(cohort, "age"))
    for hour in (6, 12, 24):
        early = replace(cohort, examples=replace(cohort.examples, time=0 * cohort.examples.time + hour))
        no_labels_row(f"  at hour {hour}", early, builtin_risks(early, "mortality"), True)

    cohort = Trial("eICU, hospital death", options.work).testing
    risk = builtin_risks(cohort, "mortality")
    print("eICU, hospital death, all hospitals")
    by_sex_and_age(cohort, risk, of_eicu_stays(cohort, "sex"), of_eicu_stays(cohort, "age"))
    with_inputs_hidden(cohort.subset(in_hospitals(cohort, "eICU", "even")))
    apache = of_eicu_stays(cohort, "apache")[cohort.examples.stay]
    plain = eicu_at_24(pl.col("mortality"), raw=False)
    plain_risk = builtin_risks(plain, "mortality")
    for hospitals in ("even", "odd", "all"):
        chosen = in_hospitals(plain, "eICU", hospitals)
        no_labels_row(f"  without GCS and ventilation, {hospitals}", plain, plain_risk, chosen)
        both = in_hospitals(cohort, "eICU", hospitals) & ~np.isnan(apache + risk)
        ours, theirs = (auroc(cohort.examples.labels[both, 0], one[both]) for one in (risk, apache))
        gain = Judge(cohort, both).gain([risk], [apache])
        print(f"  {hospitals}, {both.sum()} stays with APACHE IVa: {ours:.3f} against {theirs:.3f}, {gain}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--no-labels", action="store_true")
    parser.add_argument("--overruling", action="store_true", help="the cases in which the built-in model may mislead")
    parser.add_argument("--pretraining", action="store_true", help="only what local pretraining adds to `stack`")
    parser.add_argument("--work", type=Path, default=Path("transfer-work"))
    parser.add_argument("--hospitals", choices=("odd", "even", "all"), default="odd")
    parser.add_argument("--draws", type=int, nargs=4, default=[10] * 4, help=f"for each of {BUDGETS}")
    parser.add_argument("--hourly-draws", type=int, nargs=4, default=[10] * 4, help="the same, for hourly outcomes")
    options = parser.parse_args()
    if options.no_labels:
        return no_labels(options)
    columns = ("Labels", "Draws", BOOSTING, RELEASE, STACK, "Over boosting", "Over 0.1.0", "Over no labels")
    row("Task", *(BUDGETS if options.pretraining else columns))
    for name in OVERRULING if options.overruling else options.tasks:
        with_labels(name, options)


if __name__ == "__main__":
    main()
