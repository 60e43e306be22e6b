import numpy as np
import polars as pl
import pytest
from cohort_views import labels_of, recorded, variable_names

import icucast

EQUIVALENT = "norepinephrine_equivalent"
ROWS = [
    (1, "Noradrenaline", 0.1, "mcg/kg/min"),
    (2, "vasopressin", 2.4, "units/hour"),
    (3, "Noradrenaline", 0.0, "mcg/kg/min"),
    (3, "phenylephrine", 2.0, "mcg/kg/min"),
    (20, "Noradrenaline", 0.05, "mcg/kg/min"),  # the others have gone uncharted for too long
]
PULSE = [(hour, "HR", 80.0, None) for hour in range(1, 25)]


def table(**stays):
    rows = [(stay, *row) for stay, own in stays.items() for row in (*own, *PULSE)]
    return pl.DataFrame(rows, ["stay_id", "time", "variable", "value", "unit"], orient="row")


@pytest.mark.parametrize("chosen", [None, EQUIVALENT])
def test_the_equivalent_adds_up_the_pressors_that_are_running(chosen):
    cohort = icucast.prepare(table(a=ROWS, b=[], c=ROWS[1:2]), hours=24, variables=chosen)
    assert recorded(cohort, "a", EQUIVALENT) == [(1, 0.1), (2, 0.2), (3, 0.3), (20, 0.05)]
    assert recorded(cohort, "b", EQUIVALENT) == []
    assert recorded(cohort, "c", EQUIVALENT) == [(2, 0.1)]
    events = cohort.events
    stay = np.repeat(np.arange(3), np.diff(events.offsets))
    assert np.lexsort((events.variable, events.time, stay)).tolist() == list(range(len(stay)))


def test_a_stays_own_equivalent_is_kept_and_a_dropped_one_is_absent():
    events = table(a=[*ROWS, (2, EQUIVALENT, 0.7, "mcg/kg/min")])
    assert recorded(icucast.prepare(events, hours=24), "a", EQUIVALENT) == [(1, 0.1), (2, 0.7)]
    assert EQUIVALENT not in variable_names(icucast.prepare(table(a=ROWS), hours=24, drop=EQUIVALENT))


def test_a_bare_number_is_no_dose():
    cohort = icucast.prepare(table(a=[(1, "norepinephrine", 1.0, None)]), hours=24)
    assert EQUIVALENT not in variable_names(cohort)


def test_urea_gives_urea_nitrogen():
    cohort = icucast.prepare(table(a=[(1, "Urea", 10.0, "mmol/L"), (2, "Urea", 60.06, "mg/dL")]), hours=24)
    assert recorded(cohort, "a", "bun") == [(1, 28.01), (2, 28.01)]


def test_a_rule_reads_the_equivalent(tmp_path):
    (tmp_path / "tasks.toml").write_text(f'hours = 2\n[outcomes.high]\nvariable = "{EQUIVALENT}"\nabove = 0.25')
    cohort = icucast.prepare(table(a=ROWS, b=ROWS[2:4]), tasks=tmp_path / "tasks.toml")
    assert labels_of(cohort, "high") == {"a": 1, "b": 0}


def test_a_live_stay_gets_the_same_equivalent_from_a_drug_that_training_lacked(tmp_path):
    doses = {f"s{number}": [(1, "norepinephrine", number / 100, "mcg/kg/min")] for number in range(60)}
    labels = pl.DataFrame({"stay_id": list(doses), "death": [number % 7 < number / 10 for number in range(60)]})
    model = tmp_path / "run"
    run = icucast.train(table(**doses), labels=labels, hours=24, method="logistic", folds=0, out=model)
    events = table(low=[(1, "epinephrine", 0.05, "mcg/kg/min")], high=[(1, "epinephrine", 0.5, "mcg/kg/min")])
    risks = dict(icucast.predict(model, events).select("stay_id", "prediction").iter_rows())
    assert risks["high"] > risks["low"]
    follower = run.model.follow()
    for row in events.filter(stay_id="high").drop("stay_id").to_dicts():
        follower.add(row)
    assert follower.risks(time=24)["death"].prediction == pytest.approx(risks["high"], abs=1e-5)


def test_a_model_of_urea_nitrogen_reads_urea(caplog):
    bedside = [(23, "GCS", 9.0, None), (23, "temperature", 38.0, None)]

    def risk(data):
        return icucast.predict("builtin", data, hours=24, outcome="mortality")["prediction"].item()

    expected = risk(table(a=[*bedside, (2, "BUN", 84.03, "mg/dL")]))
    without = risk(table(a=bedside))
    assert expected > 1.3 * without
    for value, unit in ((30.0, "mmol/L"), (180.18, "mg/dL")):
        rows = [*bedside, (2, "Urea", value, unit)]
        events = [dict(zip(("time", "variable", "value", "unit"), row, strict=True)) for row in rows + PULSE]
        live = icucast.load("builtin").follow().add(events, time=24)["mortality"].prediction
        prepared = icucast.prepare(table(a=rows), hours=24)
        assert [risk(table(a=rows)), risk(prepared), live] == pytest.approx([expected] * 3, abs=1e-5)
    assert (
        risk(table(a=[*bedside, (2, "Urea", 30.0, None), (2, "Natrium", 150.0, None), (2, "Laktate", 9.0, None)]))
        == without
    )
    assert "Laktate (lactate?), Urea (it needs a --unit), Natrium. If a match" in caplog.text
