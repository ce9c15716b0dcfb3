import socket
import time
from contextlib import ExitStack, suppress

import httpx

from monitor.client import Client, follower
from monitor.service.web import connections
from tests.parts.process import eventually
from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import NAME

ASK = f"GET /v1/experiments/{NAME}/share HTTP/1.1\r\nHost: m\r\n".encode()
STREAM = ASK + b"Accept: text/event-stream\r\n\r\n"


def connect(opened, monitor, request):
    connection = opened.enter_context(socket.create_connection(("127.0.0.1", monitor.port), 30))
    connection.sendall(request)
    return connection


def status(connection):
    with suppress(ConnectionError):
        return connection.recv(12, socket.MSG_WAITALL)[9:]


def test_a_client_learns_of_changes_without_asking_and_again_after_a_restart(tmp_path, caplog):
    with (
        ThreadedMonitor(tmp_path) as monitor,
        Client(NAME, monitor.url, poll_seconds=3600) as client,
    ):
        assert client.wait(30)
        for share in (0.2, 0.5):
            monitor.change("share", share=share)
            eventually(lambda: client.share == share, every=0.01)  # noqa: B023
        monitor.restart()
        monitor.change("stop", reason="Now")
        eventually(lambda: client.share == 0, every=0.01)
    assert "ERROR" not in caplog.text


def test_a_client_polls_only_while_it_has_no_stream(tmp_path, monkeypatch):
    polls, fetch = [], follower.fetch
    monkeypatch.setattr(follower, "fetch", lambda *given: polls.append(given) or fetch(*given))

    def is_quiet():
        before = len(polls)
        time.sleep(0.1)
        return len(polls) == before

    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("share", share=0.2)
        with Client(NAME, monitor.url, poll_seconds=0.01, max_away_seconds=0.05) as client:
            assert client.wait(30)
            eventually(is_quiet, 10)
            assert client.assign("user").share == 0.2  # A quiet stream is no absence.
            monitor.kill()
            eventually(lambda: client.share == 0, every=0.01)


def test_the_answer_says_when_the_canary_is_promoted(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        path = f"/v1/experiments/{NAME}/share"
        assert "promoted" not in monitor.http.get(path).json()
        monitor.change("override", verdict="promote", reason="Sure")
        assert monitor.http.get(path).json()["promoted"]


def test_waiting_connections_keep_no_one_out(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "most_connections", lambda: 40)
    with ThreadedMonitor(tmp_path) as monitor, ExitStack() as opened:
        monitor.change("share", share=0.2)
        streams = []
        while status(stream := connect(opened, monitor, STREAM)) == b"200":
            streams.append(stream)
            assert len(streams) <= 30
        unfinished = b"POST /v1/gates/argo HTTP/1.1\r\nHost: m\r\nContent-Length: 9\r\n\r\n{"
        idle = [connect(opened, monitor, each) for each in (b"", ASK, unfinished) * 20]

        assert not any(status(each) for each in idle[:30])  # They were closed to make room.
        with httpx.Client(base_url=monitor.url, headers=monitor.http.headers) as http:
            assert http.get("/metrics").is_success
            assert http.post("/v1/gates/argo", json={"experiment": NAME}).is_success
            assert http.post(f"/v1/experiments/{NAME}/stop", json={"reason": "Now"}).is_success
        for stream in streams:
            with stream.makefile("rb") as lines:
                assert any(b'"share":0.0' in line for line in lines)

        streams[0].close()
        eventually(lambda: status(connect(opened, monitor, STREAM)) == b"200", 5)
