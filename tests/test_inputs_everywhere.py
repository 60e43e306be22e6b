"""A record as people really write it gets its clean form's risk from the command line, Python, `follow` and HTTP."""

import sys
import time
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from live_stays import serving

import icucast
from icucast.cli import main

START = datetime(2031, 3, 8, 10)  # New York's clocks skip an hour that night
HOURS = 24
# The usual value, its spread, its unit, and the hours between measurements.
VARIABLES = {
    "HR": (85, 12, None, 1),
    "GCS": (10, 1.5, None, 4),
    "lactate": (4, 1, "mmol/L", 6),
    "urine": (90, 20, "mL", 2),
    "urine protein": (40, 10, "mg/dL", 12),
    "SBP": (120, 14, "mmHg", 2),
    "DBP": (65, 8, "mmHg", 2),
    "pH": (7.38, 0.05, None, 6),
    "WBC": (11, 2, "K/uL", 12),
    "glucose": (140, 25, "mg/dL", 6),
    "PaO2": (100, 12, "mmHg", 6),
    "temperature": (37, 0.5, "C", 4),
    "marker": (50, 10, None, 6),
}


def event(variable, value, unit=None, time=20):
    return {"variable": variable, "value": value, "unit": unit, "time": time}


def series(variable, value, unit=None):
    return [event(variable, value, unit, hour) for hour in (8, 14, 20)]


# What was written, and the events that it means.
READINGS = {
    "intubated": ([event("GCS", "3T")], [event("GCS", 3)]),
    "flagged": ([event("lactate", "9 H", "mmol/L")], [event("lactate", 9, "mmol/L")]),
    "censored": ([event("marker", ">60")], [event("marker", 60)]),
    "unit in the cell": ([event("urine", "70mL")], [event("urine", 70, "mL")]),
    "negative": ([event("urine protein", "NEG")], [event("urine protein", 0, "mg/dL")]),
    "two pressures": ([event("BP", "120/80")], [event("SBP", 120), event("DBP", 80)]),
    "missing as -1": ([event("pH", 7.2, time=8), event("pH", -1)], [event("pH", 7.2, time=8)]),
    "no number": ([event("marker", 70, time=8), event("marker", "haemolysed")], [event("marker", 70, time=8)]),
    "thousands": ([event("WBC", 8.8, "x1000/uL")], [event("WBC", 8.8, "K/uL")]),
    "unit in words": ([event("glucose", 0.2, "gram per deciliter")], [event("glucose", 200, "mg/dL")]),
    "Fahrenheit": ([event("temperature", 102.2, "F")], [event("temperature", 39, "C")]),
    "another name": ([event("Glasgow Coma Scale", 6)], [event("GCS", 6)]),
    "another case": ([event("MARKER ", 70)], [event("marker", 70)]),
    "a fact with a time": ([event("weight", 110, time=0)], [event("weight", 110, time=None)]),
    "a hidden age": ([event("age", 300, time=None)], [event("age", 90, time=None)]),
    "a date alone": ([event("WBC", 16, time="2031-03-08")], [event("WBC", 16, time=14)]),
    "midnight as a date": ([event("HR", 130, time="2031-03-09")], [event("HR", 130, time=14)]),
    "too early or late": (
        [event("GCS", 6), event("GCS", 15, time=-2), event("GCS", 15, time=24.75)],
        [event("GCS", 6)],
    ),
}
PULSE = [event("HR", 80 + hour % 5, time=hour) for hour in range(1, HOURS + 1) if hour != 14]
# The events, and a word of the error or of the reason for no risk.
ERRORS = {
    "mmol/L without a unit": (PULSE + series("glucose", 7), "--unit"),
    "kPa without a unit": (PULSE + series("PaO2", 12), "--unit"),
    "a unit of something else": (PULSE + series("glucose", 140, "mmHg"), "glucose"),
    "many times training's": (PULSE + series("marker", 5000), "marker"),
}
NO_RISK = {
    "ten hours": (PULSE[:10], "nothing was measured in the"),
    "no measurement": ([event("age", 70, time=None)], "nothing had been measured"),
}


def trained(folder):
    random = np.random.default_rng(0)
    severity = random.normal(size=80)
    rows = []
    for stay, level in enumerate(severity):
        rows += [(stay, None, name, 65 + 8 * (level + random.normal()), None) for name in ("age", "weight")]
        for name, (usual, spread, unit, gap) in VARIABLES.items():
            hours = range(gap, HOURS + 1, gap)
            rows += [(stay, hour, name, usual + 0.7 * spread * (level + random.normal()), unit) for hour in hours]
    events = pl.DataFrame(rows, ["stay_id", "time", "variable", "value", "unit"], orient="row")
    labels = pl.DataFrame({"stay_id": range(80), "died": severity + random.normal(size=80) > 0})
    return icucast.train(events, folder, labels=labels, hours=HOURS, method="logistic", folds=0).model


class Interfaces:
    """Each scores one stay's events. It gives the risk and the reason for none, or raises InputError."""

    def __init__(self, folder, model, client):
        self.folder = folder
        self.model = model
        self.client = client
        self.stays = [{"stay_id": "7", "start": START.isoformat()}]

    def python(self, events):
        frame = icucast.predict(self.model, as_table(events), stays=pl.DataFrame(self.stays))
        return frame.select("prediction", "reason").row(0)

    def command(self, events, monkeypatch, capsys):
        as_table(events).write_csv(self.folder / "events.csv")
        pl.DataFrame(self.stays).write_csv(self.folder / "stays.csv")
        monkeypatch.chdir(self.folder)
        command = "icucast predict run events.csv --stays stays.csv --out risks.csv"
        monkeypatch.setattr(sys, "argv", command.split())
        with pytest.raises(SystemExit) as stop:
            main()
        if stop.value.code:
            [message] = capsys.readouterr().err.splitlines()
            assert stop.value.code == 2
            raise icucast.InputError(message)
        return pl.read_csv("risks.csv").select("prediction", "reason").row(0)

    def follow(self, events):
        risk = self.model.follow(start=START).add(stamped(events))["died"]
        return risk.prediction, risk.reason

    def http(self, events):
        rows = [{"stay_id": "7", **row} for row in stamped(events)]
        answer = self.client.post("/predict", json={"events": rows, "stays": self.stays})
        if answer.status_code == 422:
            raise icucast.InputError(answer.text)
        [row] = answer.json()["predictions"]
        return row["prediction"], row["reason"]


def stamped(events):
    def stamp(when):
        return str(START + timedelta(hours=when)) if isinstance(when, int | float) else when

    return [{**row, "time": stamp(row["time"])} for row in events]


def as_table(events):
    rows = [{"stay_id": "7", **row, "value": str(row["value"])} for row in stamped(events)]
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.String))


@pytest.fixture(scope="module")
def interfaces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everywhere")
    model = trained(folder / "run")
    with serving(model) as client:
        yield Interfaces(folder, model, client)


@pytest.fixture(params=["command", "python", "follow", "http"])
def score(request, interfaces, monkeypatch, capsys):
    if request.param == "command":
        monkeypatch.setattr("gc.freeze", lambda: None)  # the command's settings suit a process that ends with it
        monkeypatch.setattr("gc.set_threshold", lambda _: None)
        return lambda events: interfaces.command(events, monkeypatch, capsys)
    return getattr(interfaces, request.param)


@pytest.mark.parametrize(("written", "meant"), READINGS.values(), ids=READINGS)
def test_a_record_as_written_gets_the_risk_of_what_it_means(score, interfaces, written, meant):
    expected, _ = interfaces.follow(PULSE + meant)
    without, _ = interfaces.follow(PULSE)
    assert abs(expected - without) > 1e-5  # or losing the value would pass
    assert score(PULSE + written) == (pytest.approx(expected, abs=1e-6), None)


@pytest.mark.parametrize(("events", "word"), ERRORS.values(), ids=ERRORS)
def test_values_in_an_unknown_unit_are_refused(score, events, word):
    with pytest.raises(icucast.InputError, match=word):
        score(events)


@pytest.mark.parametrize(("events", "words"), NO_RISK.values(), ids=NO_RISK)
def test_a_stay_that_was_not_observed_gets_a_reason_and_no_risk(score, events, words):
    risk, reason = score(events)
    assert risk is None
    assert words in reason


def test_the_machines_time_zone_changes_nothing(score, monkeypatch):
    events = [*PULSE, event("GCS", 6, time=16.5), event("GCS", 15, time=24.5)]
    expected = score(events)
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
            time.tzset()
            assert score(events) == expected
    finally:
        time.tzset()
