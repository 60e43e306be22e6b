from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from live_stays import arriving_late, assert_agree, every_hour, one_stay, one_time, some_events

import icucast
from icucast import limits
from icucast.recipes.features import encoded

LACTATE = {"time": 5.5, "variable": "lactate", "value": 9.0}


def test_each_update_equals_predict_on_the_events_so_far():
    follower, so_far = every_hour().follow(), []
    for batch in arriving_late(one_stay(), batches=5):
        so_far += batch
        assert_agree(follower.add(batch), icucast.predict(every_hour(), pl.DataFrame(so_far)))


def test_a_new_hour_costs_one_step_and_a_late_result_redoes_from_its_own(monkeypatch):
    follower, steps, apply = every_hour().follow(), [], encoded.apply
    follower.add([row for row in one_stay() if (row["time"] or 0) <= 9], time=9)
    monkeypatch.setattr(encoded, "apply", lambda *given: steps.append(1) or apply(*given))
    follower.add(LACTATE | {"time": 9.5})
    assert len(steps) == 1
    follower.add(LACTATE | {"time": 7.5})
    assert len(steps) == 1 + 3


def test_a_correction_replaces_and_a_second_measurement_does_not():
    def after(*rows):
        return every_hour().follow().add([*one_stay(), *rows])

    follower, mended = every_hour().follow(), LACTATE | {"value": 1.0}
    follower.add([*one_stay(), LACTATE])
    assert follower.correct(mended) == after(mended) != after(LACTATE)
    assert follower.add(LACTATE) == after(LACTATE, mended) != after(LACTATE)
    assert follower.correct(LACTATE | {"value": None}) == after()
    assert follower.ignored == {}


def test_a_static_fact_can_be_corrected():
    older = [row | {"value": 89} if row["variable"] == "age" else row for row in one_stay()]
    follower = one_time().follow()
    before = follower.add(one_stay())
    after = follower.correct({"time": None, "variable": "Age", "value": 89})
    assert after == one_time().follow().add(older) != before


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (LACTATE | {"time": "soon"}, r"events\[1\].time: Give hours"),
        (LACTATE | {"time": float("inf")}, r"events\[1\].time"),
        (LACTATE | {"time": "2031-05-17T08:30"}, "needs the stay's start"),
        (LACTATE | {"unit": "furlongs"}, r"events\[1\].unit: It cannot be converted"),
        (LACTATE | {"value": [1]}, r"events\[1\].value"),
        (LACTATE | {"variable": None}, r"events\[1\].variable"),
        (LACTATE | {"stay_id": "another"}, "another stay's"),
        ({"hour": 3, "variable": "lactate", "value": 2}, r"events\[1\].time: It is missing"),
        ({"time": 3, "variable": "lactate"}, r"events\[1\].value: It is missing"),
        ((3, "lactate", 2), "Give a mapping"),
    ],
)
def test_a_bad_event_raises_and_changes_nothing(bad, message):
    follower = every_hour().follow()
    before = follower.add(one_stay())
    with pytest.raises(icucast.InputError, match=message):
        follower.add([LACTATE, bad])
    assert follower.risks() == before


def test_an_hour_that_the_model_lacks_is_refused_and_changes_nothing():
    follower = one_time().follow()
    before = follower.add(one_stay())
    assert before["shock"].time == 12
    with pytest.raises(icucast.InputError, match=r"no risk at hour 6.*--every-hour"):
        follower.add(LACTATE, time=6)
    assert follower.risks() == before
    with pytest.raises(icucast.InputError, match="hours 0 to 12"):
        every_hour().follow().risks(13)


def test_an_earlier_time_ignores_the_later_events():
    follower = every_hour().follow()
    follower.add(one_stay())
    early = [row for row in one_stay() if (row["time"] or 0) <= 5.4]
    assert follower.add(LACTATE, time=5.4) == every_hour().follow().add(early, time=5.4)


def test_unusable_events_are_counted_and_change_no_risk(caplog):
    follower = every_hour().follow()
    before = follower.add(one_stay())
    changes = ({"variable": "mood"}, {"value": "haemolysed"}, {"value": 735}, {"time": -1})
    assert follower.add([LACTATE | change for change in changes]) == before
    assert "never saw them: mood" in caplog.text
    assert follower.ignored == {
        ("mood", "variable not in use"): 1,
        ("lactate", "text in a numeric variable"): 1,
        ("lactate", "outside the plausible range"): 1,
        ("lactate", "before admission"): 1,
    }


def test_spellings_units_and_frames_are_read_as_in_files():
    rows = [
        *one_stay(),
        {
            "stay_id": one_stay()[0]["stay_id"],
            "time": 3.0,
            "variable": " LACTATE",
            "value": 45.0,
            "unit": "mg/dL",
        },
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    expected = icucast.predict(every_hour(), frame)
    for events in (rows, iter(rows), frame, pd.DataFrame(rows), pd.DataFrame(rows).convert_dtypes()):
        assert_agree(every_hour().follow().add(events), expected)


@pytest.mark.parametrize(
    ("learned_unit", "second", "refusal"),
    [
        (True, {"unit": "mg/dL"}, None),
        (True, {"unit": "furlongs"}, "cannot be converted"),
        (True, {"unit": "furlongs", "value": None}, None),
        (False, {"unit": "mmol/l"}, None),
        (False, {"unit": "n/a"}, None),
        (False, {"unit": "mg/dL"}, "had no unit in training"),
        (False, {"unit": "mg/dL", "value": None}, None),
    ],
)
def test_units_are_refused_exactly_where_files_refuse_them(learned_unit, second, refusal):
    model = one_time()
    if not learned_unit:
        bare = tuple(replace(variable, unit=None, concept=None) for variable in model.variables)
        model = replace(model, pretrained=replace(model.pretrained, variables=bare))
    first = LACTATE | {"stay_id": "a", "unit": "mmol/L"}
    rows = [first, first | second]
    follower = model.follow()
    follower.add(first)
    if refusal is None:
        assert_agree(follower.add(rows[1]), icucast.predict(model, pl.DataFrame(rows)))
        return
    with pytest.raises(icucast.InputError, match=refusal):
        follower.add(rows[1])
    with pytest.raises(icucast.InputError, match=refusal):
        icucast.predict(model, pl.DataFrame(rows))


@pytest.mark.parametrize(
    ("start", "time", "hours"),
    [
        ("2031-05-17 08:00", "2031-05-17T13:30:00", 5.5),
        ("2031-05-17T08:00Z", "2031-05-17T15:30+02:00", 5.5),
        (datetime(2031, 5, 17, 20), date(2031, 5, 17), 4),
        (np.datetime64("2031-05-17T08:00"), pd.Timestamp("2031-05-17 09:15"), 1.25),
        (datetime(2031, 5, 17, tzinfo=UTC), timedelta(minutes=90), 1.5),
        (*(datetime(2021, 3, 28, hour, tzinfo=ZoneInfo("Europe/Paris")) for hour in (0, 6)), 5),
    ],
)
def test_timestamps_count_from_the_start(start, time, hours):
    expected = every_hour().follow().add(LACTATE | {"time": hours})
    assert every_hour().follow(start).add(LACTATE | {"time": time}) == expected
    assert expected["shock"].time == hours


def test_too_many_events_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "LIVE_EVENTS", 10)
    with pytest.raises(icucast.InputError, match="may have 10 events"):
        one_time().follow().add(some_events(1))
