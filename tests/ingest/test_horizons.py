"""Windows that roll and times to events, against plain loops and the true incidence of a simulation."""

import numpy as np
import polars as pl
import pytest
from live_stays import fit
from typer.testing import CliRunner

import icucast
from icucast import stored
from icucast.cli import app
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.model import BEGUN
from icucast.studies import jobs
from icucast.validation.budgets import Accounting, Split, budgeted_fold
from icucast.validation.folds import Fold

STAYS = 40
RNG = np.random.default_rng(0)
END = RNG.uniform(5, 90, STAYS).round(1)
ONSET = np.where(np.arange(STAYS) % 2, np.ceil(END * RNG.random(STAYS)).clip(max=END), np.nan)
ENDS = pl.DataFrame({"stay_id": range(STAYS), "end": END})
LABELS = pl.DataFrame({"stay_id": range(STAYS), "shock": ONSET > 0, "shock_onset": ONSET}, nan_to_null=True)


def table(rows):
    return pl.DataFrame(list(rows), ["stay_id", "time", "variable", "value"], orient="row")


def series(name, gap, low, high):
    """For each stay, values at uneven times."""
    times = [np.cumsum(RNG.integers(1, 2 * gap + 1, 200)) / 2 for _ in range(STAYS)]
    return [
        (stay, time, name, round(RNG.uniform(low, high), 1))
        for stay in range(STAYS)
        for time in times[stay][times[stay] <= END[stay]]
    ]


ROWS = [
    *series("mean_bp", 1, 55, 90),
    *series("lactate", 8, 0.5, 3),
    *series("creatinine", 30, 0.5, 0.9),
    *series("urine", 4, 10, 250),
    *((stay, 0.0, "weight", 50.0 + stay) for stay in range(STAYS)),
]
EVENTS = table(ROWS)


def values(stay, name):
    return {time: value for own, time, variable, value in ROWS if (own, variable) == (stay, name)}


def labels_by_hour(cohort, outcome=0):
    examples = cohort.examples
    rows = zip(cohort.stays.id[examples.stay], examples.time, examples.labels[:, outcome], strict=True)
    return {(int(stay), time): label for stay, time, label in rows if not np.isnan(label)}


def rolled(onsets, within):
    return {
        (stay, hour): float(onset <= hour + within)
        for stay, onset in enumerate(onsets)
        for hour in range(1, int(END[stay]) + 1)
        if not onset <= hour
    }


def kidney_onset(stay):
    met = []
    creatinine = values(stay, "creatinine")
    for time, value in creatinine.items():
        for then, baseline in creatinine.items():
            risen = 0 < time - then <= 48 and value - baseline > 0.2999
            if risen or (0 < time - then <= 168 and value / baseline > 1.4999):
                met.append(time)
    urine = values(stay, "urine")
    for time in urine:
        if starts := [then for then in urine if then <= time - 6]:
            total = sum(amount for then, amount in urine.items() if starts[-1] < then <= time)
            if total / (time - starts[-1]) / (50 + stay) < 0.5:
                met.append(time)
    return min(met, default=np.nan)


def circulatory_onset(stay):
    pressure = values(stay, "mean_bp")
    lactate = values(stay, "lactate")
    since = None
    for time in sorted(pressure | lactate):
        pressures = [value for then, value in pressure.items() if 0 <= time - then <= 1]
        lactates = [value for then, value in lactate.items() if 0 <= time - then <= 3]
        failing = pressures and pressures[-1] <= 65 and lactates and lactates[-1] >= 2
        since = (since or time) if failing else None
        if since and time - since >= 0.5:
            return time
    return np.nan


def test_onsets_roll_as_in_a_plain_loop():
    for labels in (LABELS, LABELS.drop("shock")):
        cohort = icucast.prepare(EVENTS, stays=ENDS, labels=labels, within="24,6", every_hour=True)
        assert [outcome.name for outcome in cohort.outcomes] == ["shock_within_6h", "shock_within_24h"]
        assert labels_by_hour(cohort, 0) == rolled(ONSET, 6)
        assert labels_by_hour(cohort, 1) == rolled(ONSET, 24)


@pytest.mark.parametrize(
    ("name", "onset"), [("kidney_injury", kidney_onset), ("circulatory_failure", circulatory_onset)]
)
def test_the_shipped_rules_roll_as_in_a_plain_loop(name, onset):
    onsets = [onset(stay) for stay in range(STAYS)]
    assert 5 < np.isfinite(onsets).sum() < STAYS - 5
    options = {"stays": ENDS, "tasks": "deterioration", "outcome": name, "every_hour": True}
    assert labels_by_hour(icucast.prepare(EVENTS, **options)) == rolled(onsets, 24)
    assert labels_by_hour(icucast.prepare(EVENTS, **options, within=6)) == rolled(onsets, 6)


def test_urine_is_not_judged_by_a_weight_that_comes_later():
    rows = [(stay, float(hour), "urine", 5.0) for stay in (0, 1) for hour in range(1, 30)]
    events = table([*rows, (0, 0.0, "weight", 70.0), (1, 20.0, "weight", 70.0)])
    cohort = icucast.prepare(events, tasks="deterioration", outcome="kidney_injury", hours=2)
    assert cohort.examples.onset[:, 0].tolist() == [7, 20]


def test_a_model_gives_no_risk_from_the_hour_at_which_its_rule_is_met(tmp_path):
    onsets = {"kidney_injury": kidney_onset, "circulatory_failure": circulatory_onset}
    cohort = icucast.prepare(EVENTS, stays=ENDS, tasks="deterioration", outcome=list(onsets), every_hour=True)
    fit("logistic", cohort).save(tmp_path)
    model = icucast.load(tmp_path)
    found = icucast.predict(model, EVENTS, stays=ENDS, every_hour=True)
    for index, (name, onset) in enumerate(onsets.items()):
        own = found.filter(pl.col("outcome") == name, pl.col("time") <= model.times_of(index).last)
        begins = np.array([onset(stay) for stay in range(STAYS)])[own["stay_id"].cast(int)]
        assert own["reason"].eq_missing(BEGUN).to_list() == list(own["time"].to_numpy() >= begins)

    stay = next(stay for stay in range(STAYS) if 5 < kidney_onset(stay) < 24)
    follower = model.follow()
    assert follower.add(EVENTS.filter(stay_id=stay), kidney_onset(stay))["kidney_injury"].reason == BEGUN
    assert follower.risks(kidney_onset(stay) - 0.5)["kidney_injury"].prediction > 0


def test_a_window_past_the_end_of_the_extract_has_no_label():
    cut = EVENTS.filter(pl.col("time") <= 40)
    cohort = icucast.prepare(cut, stays=ENDS, tasks="deterioration", outcome="kidney_injury", every_hour=True)
    assert max(hour for _, hour in labels_by_hour(cohort)) == 16


def test_the_risk_is_low_until_the_window_reaches_the_onset():
    died = np.arange(STAYS) % 3 == 0
    events = table((stay, hour, "heart_rate", RNG.normal(80, 9)) for stay in range(STAYS) for hour in range(61))
    labels = pl.DataFrame({"stay_id": range(STAYS), "death_onset": np.where(died, 60.0, np.nan)}, nan_to_null=True)
    run = icucast.train(events, labels=labels, within=24, every_hour=True, method="logistic", folds=0)
    risk = dict(icucast.predict(run, events, every_hour=True).group_by("time").agg(pl.mean("prediction")).rows())
    assert risk[1] < 0.05
    assert risk[55] > 0.2
    assert len(icucast.predict(run, events, labels=labels)) == STAYS
    tested = icucast.evaluate(run.model, events, labels=labels).metrics["outcomes"]["death_within_24h"]
    assert tested["examples"] == 60 * STAYS - died.sum()


def test_a_prepared_cohort_takes_horizons_and_does_not_repeat_them():
    plain = icucast.prepare(EVENTS, stays=ENDS, labels=LABELS, hours=4)
    cohort = icucast.prepare(plain, within=24)
    assert labels_by_hour(cohort) == {key: label for key, label in rolled(ONSET, 24).items() if key[1] == 4}
    assert labels_by_hour(icucast.prepare(plain, within=24, every_hour=True)) == rolled(ONSET, 24)
    ruled = icucast.prepare(EVENTS, stays=ENDS, tasks="deterioration", outcome="kidney_injury")
    for windowed in (cohort, ruled):
        with pytest.raises(InputError, match="--every-hour cannot repeat them"):
            icucast.train(windowed, every_hour=True)
        with pytest.raises(InputError, match="the raw data"):
            icucast.prepare(windowed, within=72)


def changed(stay, **cells):
    chosen = pl.when(pl.col("stay_id") == stay)
    return LABELS.with_columns(chosen.then(cell).otherwise(name).alias(name) for name, cell in cells.items())


SURVIVAL = {"duration": "futime", "event": "status"}
TIMED = ENDS.rename({"end": "futime"}).with_columns(status=pl.col("stay_id") % 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": changed(3, shock_onset=None)}, "Stay 3 has shock, and no onset"),
        ({"labels": changed(3, shock_onset=500)}, "Stay 3 has a shock_onset after its end"),
        ({"labels": changed(2, shock_onset=0)}, "Stay 2 has a shock_onset of 0 or less"),
        ({"labels": changed(3, shock=None)}, "Stay 3 has a time for shock, and no label"),
        ({"labels": pl.concat([LABELS, changed(3, shock=False)])}, "Stay 3 has rows that disagree"),
        ({"labels": LABELS, "within": "24,soon"}, "--within is '24,soon'"),
        ({}, "--within needs outcomes with onsets"),
        ({"labels": TIMED, "columns": SURVIVAL, "within": None}, "needs --within"),
        ({"labels": TIMED, "columns": "event=status"}, "--column duration=NAME"),
        ({"labels": TIMED.with_columns(pl.col("futime") / 24), "columns": SURVIVAL}, "may be in days"),
        ({"labels": TIMED.with_columns(pl.col("status") + 1), "columns": SURVIVAL}, "--positive 2"),
        ({"labels": TIMED.rename({"futime": "time"})}, "--column duration=time --column event=status"),
    ],
)
def test_a_time_that_cannot_be_meant_is_named(options, message):
    with pytest.raises(InputError, match=message):
        icucast.prepare(EVENTS, stays=ENDS, **{"within": 24} | options)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS.select("stay_id", pl.col("shock_onset").fill_null(-1) - 2), "Leave it empty where shock did not"),
        (LABELS.filter("shock").head(15), "Add a row for each stay that did not have it"),
        (LABELS.select("stay_id", death_onset=pl.col("shock_onset") / 24), "death_onset, so it may be in days"),
    ],
)
def test_onsets_that_would_give_wrong_risks_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        icucast.prepare(EVENTS, stays=ENDS, labels=labels, within=24, hours=1)


def test_an_onset_may_be_spelled_with_a_space():
    labels = LABELS.rename({"shock_onset": "Shock Onset"})
    assert labels_by_hour(icucast.prepare(EVENTS, stays=ENDS, labels=labels, within=6, every_hour=True)) == rolled(
        ONSET, 6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"status": pl.col("stay_id") % 4}, "2 for any competing one"), ({"futime": -1}, "futime is .?-1")],
)
def test_a_survival_table_in_other_codes_is_told_which_to_use(change, message):
    with pytest.raises(InputError, match=message):
        icucast.prepare(EVENTS, labels=TIMED.with_columns(**change), columns=SURVIVAL, within=24, hours=1)


def test_a_survivor_is_censored_only_where_the_stay_goes_on():
    labels = TIMED.with_columns(status=0, futime=pl.when(pl.col("stay_id") < 20).then("futime").otherwise(3.0))
    cohort = icucast.prepare(EVENTS, stays=ENDS, labels=labels, columns=SURVIVAL, hours=2, within=100)
    assert labels_by_hour(cohort) == {(stay, 2): 0 for stay in range(20)}


def test_repeated_rows_of_a_survival_table_are_no_events_and_no_inputs():
    wide = TIMED.join(pl.DataFrame({"time": [1.0, 2.0], "heart_rate": [80, 90]}), how="cross")
    cohort = icucast.prepare(wide, labels=wide, outcome="status", columns=SURVIVAL, within=3)
    assert [variable.name for variable in cohort.variables] == ["heart_rate"]
    assert labels_by_hour(cohort) == {
        (stay, hour): float(stay % 2 and END[stay] <= hour + 3) for stay in range(STAYS) for hour in (1, 2)
    }


def test_risks_recover_the_incidence_despite_censoring_and_discharges():
    count = 6000
    rng = np.random.default_rng(1)
    sick = np.arange(count) % 2
    hazard = np.where(sick, 0.02, 0.004)
    times = 1 + rng.exponential([np.full(count, 100), 1 / hazard, np.full(count, 100)])  # lost, died, discharged
    labels = pl.DataFrame({"stay_id": range(count), "time": times.min(axis=0), "died": times.argmin(axis=0)})
    events = table((stay, 1.0, "lactate", 1.0 + 3 * sick[stay]) for stay in range(count))
    columns = {"duration": "time", "event": "died"}
    run = icucast.train(events, labels=labels, columns=columns, hours=1, within=[24, 72], method="logistic", folds=0)
    risks = icucast.predict(run, events).with_columns(pl.col("stay_id").cast(int)).sort("stay_id")
    tested = icucast.evaluate(run.model, events, labels=labels, columns=columns).metrics["outcomes"]
    for within in (24, 72):
        name = f"died_within_{within}h"
        truth = hazard / (hazard + 0.01) * (1 - np.exp(-(hazard + 0.01) * within))
        np.testing.assert_allclose(risks.filter(outcome=name)["prediction"], truth, atol=0.03)
        assert tested[name]["brier"]["value"] == pytest.approx((truth * (1 - truth)).mean(), abs=0.01)


def followed_up(futime, status):
    """A cohort of stays that are predicted at hour 1, from their survival table."""
    labels = pl.DataFrame({"stay_id": range(len(futime)), "futime": futime, "status": status})
    events = table((stay, 1.0, "lactate", 1.0 + stay % 7) for stay in range(len(futime)))
    return icucast.prepare(events, labels=labels, columns=SURVIVAL, hours=1, within=[24, 72])


def exits(count, seed=0):
    times = 1 + np.random.default_rng(seed).exponential(100, (3, count))  # lost, died, discharged
    return times.min(axis=0), times.argmin(axis=0)


def test_the_follow_up_of_held_out_patients_leaves_a_folds_model_the_same():
    futime, status = exits(300)
    held_out = np.arange(300) >= 200

    def risks(cohort):
        fold = Fold.holding_out(cohort, cohort.stays.id[cohort.examples.stay].astype(int) >= 200)
        return fit("logistic", fold.training).score(fold.training).prediction

    expected = risks(followed_up(futime, status))
    np.testing.assert_array_equal(risks(followed_up(futime, np.where(held_out, 0, status))), expected)
    alone = followed_up(futime[:200], status[:200])
    np.testing.assert_allclose(fit("logistic", alone).score(alone).prediction, expected, atol=1e-6)


@pytest.mark.parametrize("inner", [None, 0])
def test_a_budget_weights_by_its_own_patients_and_still_recovers_the_incidence(inner):
    futime, status = exits(6000)
    fold = budgeted_fold(followed_up(futime, status), Split(folds=3), [0, 1], "50%", Accounting(), 0, inner)
    examples = fold.training.examples[fold.training.examples.followed]
    assert len(examples) == pytest.approx(2000 if inner is None else 1333, abs=3)
    own = np.sort(fold.training.stays.id[examples.stay]).astype(int)
    labels = pl.DataFrame({"stay_id": own, "futime": futime[own], "status": status[own]})
    events = table((stay, 1.0, "lactate", 1.0) for stay in own.tolist())
    alone = icucast.prepare(events, labels=labels, columns=SURVIVAL, hours=1, within=[24, 72])
    np.testing.assert_allclose(examples.censoring, alone.examples.censoring, rtol=1e-6)
    known = ~np.isnan(examples.labels[:, 1])
    incidence = np.average(examples.labels[known, 1], weights=examples.weights(1)[known])
    assert incidence == pytest.approx((1 - np.exp(-0.02 * 72)) / 2, abs=0.03)


def test_the_commands_roll_the_window(tmp_path):
    for name, frame in {"events": EVENTS, "stays": ENDS, "labels": LABELS}.items():
        frame.write_csv(tmp_path / f"{name}.csv")
    data = [f"{tmp_path}/events.csv", f"--stays={tmp_path}/stays.csv", f"--labels={tmp_path}/labels.csv"]
    data += ["--within=6", "--every-hour"]
    study = ["--methods=logistic", "--folds=2", "--workers=1", f"--out={tmp_path}/study"]
    for command in (["prepare", *data, f"--out={tmp_path}/cohort"], ["compare", *data, *study]):
        done = CliRunner().invoke(app, command)
        assert done.exit_code == 0, done.exception
    assert labels_by_hour(Cohort.load(tmp_path / "cohort")) == rolled(ONSET, 6)
    kept = [stored.read(path, path.with_suffix(".safetensors"), "job") for path in tmp_path.glob("study/jobs/*.json")]
    assert sum(len(job.example) for job in kept if isinstance(job, jobs.Tested)) == len(rolled(ONSET, 6))
