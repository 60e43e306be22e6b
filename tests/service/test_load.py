"""Callers who stall or send much are timed out or queued, and the others are served meanwhile."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from live_stays import one_time, serving

from icucast.service import answers, guard

HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
UPLOAD = HEAD + b"Content-Length: 9000\r\n\r\n" + b" " * 2000
SMALL = json.dumps({"events": [{"stay_id": 1, "time": 12, "variable": "lactate", "value": 2.0}]})
LARGE = SMALL + " " * 2000


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(guard, "SMALL_BYTES", 1000)


def stalled(client, stack, sent):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30))
    connection.sendall(sent)
    return connection


def status(client, body):
    return client.post("/predict", content=body, headers={"content-type": "application/json"}).status_code


def test_sixty_stalled_callers_are_timed_out(monkeypatch):
    monkeypatch.setattr(guard, "STALL_SECONDS", 0.3)
    with serving(one_time()) as client, ExitStack() as stack:
        connections = [stalled(client, stack, sent) for sent in (b"", HEAD, HEAD[:9], UPLOAD) * 15]
        assert [connection.recv(12) for connection in connections] == [b"", b"", b"", b"HTTP/1.1 408"] * 15


def test_stalled_uploads_hold_up_neither_small_requests_nor_the_stop(monkeypatch):
    monkeypatch.setattr(guard, "STALL_SECONDS", 600)
    monkeypatch.setattr(guard, "QUEUE_SECONDS", 0.1)
    with ExitStack() as stack:
        with serving(one_time()) as client:
            connections = [stalled(client, stack, UPLOAD) for _ in range(guard.LARGE_BODIES)]
            assert (client.get("/health").status_code, status(client, SMALL)) == (200, 200)
            assert status(client, LARGE) == 503
        assert [connection.recv(12) for connection in connections] == [b""] * guard.LARGE_BODIES


def test_heavy_requests_are_scored_one_at_a_time(monkeypatch):
    started, go_on, scoring = threading.Event(), threading.Event(), []

    def held(*_):
        scoring.append(1)
        started.set()
        go_on.wait(30)
        return {"predictions": []}

    with serving(one_time()) as client, ThreadPoolExecutor(8) as pool:
        monkeypatch.setattr(answers, "answer", held)
        statuses = pool.map(lambda _: status(client, LARGE), range(8))
        started.wait(30)
        assert [client.get("/health").status_code for _ in range(20)] == [200] * 20
        at_once = len(scoring)
        go_on.set()
        assert (at_once, list(statuses)) == (1, [200] * 8)
