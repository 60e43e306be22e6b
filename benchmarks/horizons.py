"""Checks of the labels for horizons against outside answers.

    python benchmarks/horizons.py kidney yaib-demo/aki/eicu_demo
    python benchmarks/horizons.py censoring  # needs scikit-survival

`kidney` compares the shipped KDIGO rule with YAIB's labels, on YAIB's own hourly values. `censoring` is simulated.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import icucast
from icucast.stats.scored import Scored

YAIB_LEAD = 6  # its label turns on this many hours before the onset
HORIZONS = (24, 72, 168)


def rule_onsets(folder, ids):
    """The hour at which each stay first meets the shipped rule, on YAIB's clock; infinite where it never does."""
    with tempfile.TemporaryDirectory() as scratch:
        tasks = Path(scratch) / "tasks.toml"
        tasks.write_text('extends = "deterioration"\n[outcomes.kidney_injury]\nearlier = "count"\nwithin = 1000')
        cohort = icucast.prepare(folder, tasks=tasks, outcome="kidney_injury", hours=1)
    onsets = dict(zip(cohort.stays.id[cohort.examples.stay], cohort.examples.onset[:, 0] - 1, strict=True))
    return np.nan_to_num([onsets[str(stay)] for stay in ids], nan=np.inf)


def yaib_urine_onset(urine, weight):
    """YAIB's test of urine: each amount over the hours since the last plus one, summed over 6 hours, per kilogram."""
    hours = np.flatnonzero(~np.isnan(urine))
    gaps = np.diff(hours, prepend=-np.inf) + 1
    rates = urine[hours] / np.where(gaps > 24, 1, gaps)
    for hour in hours:
        for span, least in ((6, 0.5), (12, 0.5), (24, 0.3)):
            if hour >= span and rates[(hours <= hour) & (hours > hour - span)].sum() / weight < least:
                return hour
    return np.inf


def creatinine_onset(creatinine):
    for hour in np.flatnonzero(~np.isnan(creatinine)):
        lowest = [np.nanmin(creatinine[max(hour - span + 1, 0) : hour + 1]) for span in (48, 168)]
        if creatinine[hour] >= lowest[0] + 0.3 or creatinine[hour] >= 1.5 * lowest[1]:
            return hour
    return np.inf


def kidney(folder):
    folder = Path(folder)
    dynamic, static, labels = (pl.read_parquet(folder / f"{name}.parquet") for name in ("dyn", "sta", "outc"))
    hourly = dynamic.join(labels, ["stay_id", "time"]).join(static, "stay_id")
    stays = hourly.sort("stay_id", "time").partition_by("stay_id")
    ids = [stay["stay_id"][0] for stay in stays]
    theirs = np.array([stay["label"].arg_max() + YAIB_LEAD if stay["label"].any() else np.inf for stay in stays])
    ours = rule_onsets(folder, ids)
    by_creatinine = np.array([creatinine_onset(stay["crea"].to_numpy()) for stay in stays])
    by_urine = np.array([yaib_urine_onset(stay["urine"].to_numpy(), stay["weight"][0] or 75) for stay in stays])
    redone = np.minimum(by_creatinine, by_urine)

    print(f"{len(stays)} stays. YAIB's formulas, redone here, give its onset or none in {(redone == theirs).sum()}.")
    groups = {
        "neither": np.isinf(ours) & np.isinf(theirs),
        "both, same hour": np.isfinite(ours) & (ours == theirs),
        "both, ours earlier": np.isfinite(theirs) & (ours < theirs),
        "both, ours later": np.isfinite(ours) & (ours > theirs),
        "only ours": np.isfinite(ours) & np.isinf(theirs),
        "only YAIB": np.isinf(ours) & np.isfinite(theirs),
    }
    causes = np.array([first_cause(*row) for row in zip(stays, ours, theirs, by_creatinine, redone, strict=True)])
    for name, chosen in groups.items():
        print(f"{name}: {chosen.sum()}", dict(Counter(causes[chosen].tolist())))


def first_cause(stay, ours, theirs, by_creatinine, redone):
    """What gave the earlier of the two onsets."""
    hour = min(ours, theirs)
    if np.isinf(hour):
        return "nothing"
    if hour == by_creatinine:
        return "creatinine"
    if ours == hour:
        return "urine"
    if theirs != redone:
        drawn = hour < len(stay) and stay["crea"][int(hour)] is not None
        return "not redone, at a creatinine" if drawn else "not redone, at no creatinine"
    if stay["weight"][0] is None:
        return "urine, no weight"
    return "urine" if stay["urine"][: int(hour) - 5].count() else "urine, under 6 hours of it"


def simulated(count, discharge_hazard, seed):
    """Events, a survival table and each stay's hazard of death. Follow-up starts at hour 1, and is lost at random."""
    rng = np.random.default_rng(seed)
    lactate = rng.uniform(0.5, 6, count)
    hazard = 0.001 * np.exp(0.5 * lactate)
    hazards = np.array([np.full(count, 1 / 120), hazard, np.full(count, discharge_hazard + 1e-12)])
    times = 1 + rng.exponential(1 / hazards)
    events = pl.DataFrame({"stay_id": range(count), "time": 1.0, "variable": "lactate", "value": lactate})
    labels = pl.DataFrame({"stay_id": range(count), "futime": times.min(axis=0), "died": times.argmin(axis=0)})
    return events, labels, hazard


def censoring():
    from sksurv.metrics import brier_score, cumulative_dynamic_auc
    from sksurv.nonparametric import cumulative_incidence_competing_risks
    from sksurv.util import Surv

    reading = {"columns": {"duration": "futime", "event": "died"}, "hours": 1, "within": HORIZONS}
    for discharge_hazard in (0, 0.01):
        events, labels, _ = simulated(8000, discharge_hazard, 0)
        run = icucast.train(events, labels=labels, method="logistic", folds=0, **reading)
        events, labels, hazard = simulated(8000, discharge_hazard, 1)
        cohort = icucast.prepare(events, labels=labels, **reading)
        order = cohort.stays.id[cohort.examples.stay].astype(int)
        risks = run.model.score(cohort).prediction
        status = labels["died"].to_numpy()[order]
        futime = labels["futime"].to_numpy()[order]
        total = hazard[order] + discharge_hazard
        print(f"Hazard of discharge {discharge_hazard}; {(status == 0).mean():.0%} lost to follow-up.")
        for index, within in enumerate(HORIZONS):
            risk = risks[:, index]
            scored = Scored.of_outcome(cohort, index, risks)
            truth = hazard[order] / total * (1 - np.exp(-total * within))
            figures = {
                "true": truth.mean(),
                "predicted": risk.mean(),
                "mean error": np.abs(risk - truth).mean(),
                "losses as negatives": ((status == 1) & (futime <= 1 + within)).mean(),
                "observed": scored.mean(scored.labels)[0],
            }
            if discharge_hazard:
                times, incidence = cumulative_incidence_competing_risks(status, futime)
                figures["sksurv incidence"] = incidence[1, times.searchsorted(1 + within, "right") - 1]
            else:  # its metrics know no competing events
                survival = Surv.from_arrays(status == 1, futime)
                figures["AUROC"] = scored.draws["auroc"][0]
                figures["sksurv AUROC"] = cumulative_dynamic_auc(survival, survival, risk, 1 + within)[0][0]
                figures["Brier"] = scored.draws["brier"][0]
                figures["sksurv Brier"] = brier_score(survival, survival, 1 - risk, 1 + within)[1][0]
            print(f"  {within} h:", ", ".join(f"{name} {value:.6f}" for name, value in figures.items()))


if __name__ == "__main__":
    {"kidney": kidney, "censoring": censoring}[sys.argv[1]](*sys.argv[2:])
