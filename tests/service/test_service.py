import json
import logging
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

import httpx
import jax
import polars as pl
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from live_stays import assert_agree, every_hour, one_stay, one_time, serving, some_events
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import icucast
from icucast import limits
from icucast.cohort.times import PredictionTimes
from icucast.service import answers
from icucast.service.guard import is_loopback

TOKEN = "a-token-for-these-tests"
SECRET = "Jane-Doe-1951"
EVENT = {"stay_id": SECRET, "time": 1.5, "variable": "lactate", "value": 2.0}


@pytest.fixture(scope="module")
def client():
    with serving(every_hour()) as client:
        yield client


def predicted(client, events, **more):
    answer = client.post("/predict", json={"events": events, **more})
    assert answer.status_code == 200, answer.text
    return answer.json()["predictions"]


def test_answers_equal_predict(client):
    events = some_events()
    shuffled, expected = (
        events.sample(fraction=1, shuffle=True, seed=0).to_dicts(),
        icucast.predict(every_hour(), events),
    )
    found = predicted(client, shuffled)
    assert_agree(found, expected)
    assert pl.DataFrame(found).select("stay_id", "outcome").equals(expected.select("stay_id", "outcome"))
    assert_agree(predicted(client, shuffled, time=4.5), icucast.predict(every_hour(), events, hours=4.5))


def test_concurrent_requests_do_not_mix(client):
    stays = [part.to_dicts() for part in some_events(8).partition_by("stay_id")]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda rows: predicted(client, rows), stays * 3))
    assert found == [predicted(client, rows) for rows in stays] * 3


def test_timestamps_count_from_the_start_or_else_the_first_event(client):
    start = datetime(2031, 5, 17, 8)
    rows = [row | {"time": row["time"] and (start + timedelta(hours=row["time"])).isoformat()} for row in one_stay()]
    stays = [{"stay_id": rows[0]["stay_id"], "start": start.isoformat()}]
    assert_agree(predicted(client, rows, stays=stays), predicted(client, one_stay()))
    assert_agree(predicted(client, rows[::-1]), icucast.predict(every_hour(), pl.DataFrame(rows)))


def test_ids_are_text_and_numbers_are_their_digits(client):
    ids = ["007", 7, "A7", 9007199254740993, "7", 7.0]
    found = predicted(client, [EVENT | {"stay_id": name} for name in ids])
    assert [row["stay_id"] for row in found[::2]] == ["007", "7", "9007199254740993", "A7"]


def test_ignored_events_are_listed_and_other_names_altogether_are_refused(client):
    events = [EVENT, EVENT | {"variable": "mood"}]
    assert list(client.post("/predict", json={"events": events[:1]}).json()) == ["predictions"]
    ignored = client.post("/predict", json={"events": events}).json()["ignored"]
    assert ignored == [{"variable": "mood", "reason": "variable not in use", "events": 1}]
    assert "names used in training" in client.post("/predict", json={"events": events[1:]}).text


def test_the_model_is_described_and_no_page_needs_the_internet(client):
    described = client.get("/model").json()
    assert described["outcomes"] == [{"name": "shock", "binary": True}, {"name": "days", "binary": False}]
    assert {one["name"]: one["unit"] for one in described["variables"]}["lactate"] == "mmol/L"
    assert (described["hours"], described["times"]) == (None, {"first": 0, "last": 12, "only": []})
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ({"events": [EVENT, EVENT | {"time": SECRET}]}, ["events", 1, "time"]),
        ({"events": [EVENT | {"time": True}]}, ["events", 0, "time"]),
        ({"events": [EVENT, EVENT | {"time": "2031-05-17T08:30"}]}, ["events", 1, "time"]),
        ({"events": [EVENT | {"value": [SECRET]}]}, ["events", 0, "value"]),
        ({"events": [EVENT | {"unit": SECRET}]}, ["events", 0, "unit"]),
        ({"events": [EVENT | {"units": SECRET}]}, ["events", 0, "units"]),
        ({"events": [EVENT | {"stay_id": 1.5}]}, ["events", 0, "stay_id"]),
        ({"events": [{"stay_id": SECRET, "value": 1}]}, ["events", 0, "variable"]),
        ({"events": [EVENT], "time": 13}, ["time"]),
        ({"events": [EVENT], "time": [1]}, ["time"]),
        ({"events": [EVENT], "stays": [{"stay_id": SECRET, "start": SECRET}]}, ["stays", 0, "start"]),
        ({"events": [EVENT], "stays": [{"stay_id": "other"}]}, ["events", 0, "stay_id"]),
        ({"events": [EVENT | {"stay_id": name} for name in range(limits.REQUEST_STAYS + 1)]}, ["events"]),
        ({"events": []}, ["events"]),
        ({}, ["events"]),
    ],
)
def test_bad_input_gets_422_naming_the_field_and_quoting_nothing(client, body, place):
    answer = client.post("/predict", json=body)
    assert answer.status_code == 422
    assert [fault["loc"] for fault in answer.json()["detail"]] == [["body", *place]]
    assert SECRET not in answer.text


@pytest.mark.parametrize(
    "body",
    [
        b'{"events": [{"stay_id": "',
        b"\xff\xfe\x00",
        b"[" * 100_000,
        b'{"\\ud800": 1}',
        json.dumps({"events": [EVENT | {"variable": "\ud800"}]}).encode(),
        json.dumps({"events": [EVENT | {"time": float("inf")}]}).encode(),
        json.dumps({"events": [EVENT | {"time": "9999-12-31"}]}).encode(),
        json.dumps({"events": [EVENT | {"stay_id": 10**400}]}).encode(),
    ],
    ids=range(8),
)
def test_broken_json_is_the_callers_fault(client, body):
    assert client.post("/predict", content=body, headers={"content-type": "application/json"}).status_code in (400, 422)


def test_nothing_of_a_request_is_logged_even_when_it_fails(client, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.ERROR, "httpx")
    caplog.handler.setLevel(logging.INFO)
    client.post(f"/predict?id={SECRET}", json={"events": [EVENT]})
    monkeypatch.setattr(answers, "answer", lambda *given: {}[given[2]["events"][0]["stay_id"]])
    answer = client.post("/predict", json={"events": [EVENT]})
    client.get("/health")
    assert answer.status_code == 500
    assert "KeyError" in caplog.text
    assert SECRET not in caplog.text + answer.text


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_gets_413_before_it_has_all_come(client, chunked, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 1000)
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    unfinished = b"Transfer-Encoding: chunked\r\n\r\n" + (b"258\r\n" + b" " * 600 + b"\r\n") * 2
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        connection.sendall(head + (unfinished if chunked else b"Content-Length: 1001\r\n\r\n"))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_without_a_token_only_loopback_host_headers_are_answered(client):
    for host, status in {
        "localhost:80": 200,
        "[::1]:80": 200,
        "[::1]": 200,
        "ward.example": 421,
        "127.0.0.1.example": 421,
    }.items():
        assert client.get("/model", headers={"host": host}).status_code == status


def test_a_token_guards_all_but_health():
    with serving(one_time(), TOKEN) as client:
        for wrong in (
            b"",
            b"Bearer wrong",
            b"Bearer \xe9",
            f"Basic {TOKEN}".encode(),
            f"Bearer {TOKEN}x".encode(),
        ):
            answer = client.post("/predict", json={"events": [EVENT]}, headers={b"authorization": wrong})
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
        assert [client.get(path).status_code for path in ("/model", "/openapi.json", "/health")] == [
            401,
            401,
            200,
        ]
        client.headers.update({"authorization": f"Bearer {TOKEN}", "host": "ward.example"})
        assert predicted(client, [EVENT])[0]["time"] == 12
        assert client.get("/openapi.json").json()["paths"]["/predict"]["post"]["security"]


def test_other_addresses_need_a_good_token(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("nothing may be bound"))
    assert all(map(is_loopback, ("127.0.0.1", "127.8.8.8", "::1", "localhost")))
    monkeypatch.setenv("ICUCAST_TOKEN", " ")
    for host in ("0.0.0.0", "", "::", "0", "192.0.2.1", "ward.example"):
        with pytest.raises(icucast.InputError, match="needs a token"):
            icucast.serve(one_time(), host)
    monkeypatch.setenv("ICUCAST_TOKEN", "short")
    with pytest.raises(icucast.InputError, match="16 or more"):
        icucast.serve(one_time(), "0.0.0.0")


def test_a_port_in_use_is_a_users_mistake(client):
    with pytest.raises(icucast.InputError, match="Cannot listen"):
        icucast.serve(one_time(), port=client.base_url.port)


def test_no_request_waits_for_a_compile():
    """Tracing is counted, since a compile that the disk cache answers would still hold a request up."""
    traces, model = [], replace(every_hour(), times=PredictionTimes(0, 100, ()))

    def count(event, *_, **__):
        traces.extend([event] * event.endswith("jaxpr_trace_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        with serving(model) as client:
            at_start = len(traces)
            for time in (0, 12, 12.5, 24, 25, 48.01, 96, 97, 100):
                predicted(client, [EVENT | {"time": time, "stay_id": name} for name in "abc"])
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert len(traces) == at_start > 0


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_schemathesis_finds_no_fault(client, mode):
    schema = schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")
    checks, statuses = [not_a_server_error, status_code_conformance, response_schema_conformance], set()

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(schema["/predict"]["POST"].as_strategy(generation_mode=mode))
    def fuzz(case):
        statuses.add(case.call_and_validate(checks=checks).status_code)
        if mode is schemathesis.GenerationMode.POSITIVE:  # random names and times would never reach the model
            known = {"stay_id": "a", "variable": "lactate", "time": 2, "unit": None}
            case.body = {"events": [event | known for event in case.body["events"]]}
            statuses.add(case.call_and_validate(checks=checks).status_code)

    fuzz()
    assert statuses >= ({200, 422} if mode is schemathesis.GenerationMode.POSITIVE else {422})
    for path in ("/model", "/health"):
        schema[path]["GET"].Case().call_and_validate(checks=checks)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, -signal.SIGTERM)])
def test_the_command_serves_quietly_until_interrupted(tmp_path, stop, status):
    one_time().save(tmp_path)
    command = [sys.executable, "-m", "icucast", "serve", tmp_path, "--port", "0"]
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "env": os.environ | {"ICUCAST_TOKEN": ""},
    }
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            address = next(line for line in process.stdout if line.startswith("Serving at http://127.0.0.1:"))
            with httpx.Client(base_url=address.split()[-1], trust_env=False, timeout=60) as client:
                assert_agree(predicted(client, one_stay()), icucast.predict(one_time(), some_events(1)))
        finally:
            process.send_signal(stop)
        assert (process.communicate(timeout=60)[0], process.returncode) == ("", status)


def test_a_mistyped_year_moves_the_start_no_more_than_in_a_file(client):
    start = datetime(2031, 5, 17, 8)
    rows = [row | {"time": row["time"] and (start + timedelta(hours=row["time"])).isoformat()} for row in one_stay()]
    mistyped = [*rows, rows[-1] | {"time": "2013-05-17T09:00:00", "variable": "lactate", "value": 9.0}]
    expected = icucast.predict(every_hour(), pl.DataFrame(rows))
    assert_agree(predicted(client, mistyped), expected)
    assert icucast.predict(every_hour(), pl.DataFrame(mistyped)).equals(expected)
