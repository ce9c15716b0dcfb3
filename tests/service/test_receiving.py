"""`monitor run --receive`."""

import gzip
import json
import math
import os
import time
import zlib
from contextlib import closing

import pytest
import zstandard
from starlette.testclient import TestClient

from monitor.errors import InputError
from monitor.service.web.access import Access, Token
from monitor.service.web.receiver import Receiver, senders
from monitor.service.web.server import receiver_only
from monitor.sources.decode import Decoder
from monitor.sources.envelopes import MAX_ENVELOPE_BYTES, MAX_EVENTS
from monitor.sources.source import Position
from monitor.sources.spool import FILE_NAME, Spool, received, stored_messages
from tests.durability.forked import ForkedMonitor
from tests.parts import traffic
from tests.parts.command import monitor as command
from tests.parts.otel import send_traffic
from tests.parts.process import eventually
from tests.sources.test_otlp import logs, protobuf, traces

LINES = b'{"a": 1}\r\n\r\n{"a": 2, "b": NaN}\r\n'


@pytest.fixture
def spool(tmp_path):
    with closing(Spool(tmp_path, 10**6)) as opened:
        yield opened


@pytest.fixture
def http(spool):
    app = receiver_only(Receiver(spool.append, Access((Token("secret"),))))
    with TestClient(app, headers={"Authorization": "Bearer secret"}) as client:
        yield client


def stored(folder):
    return list(stored_messages(folder / FILE_NAME))


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (LINES, ""),
        (b'\xef\xbb\xbf[\n{"a": 1},\n{"a": 2}\n]', ""),
        (b'{"events": [{"a": 1}, {"a": 2}]}', ""),
        (gzip.compress(LINES[:12], mtime=0) + gzip.compress(LINES[12:], mtime=0), "gzip"),
        (zlib.compress(LINES), "deflate"),
        (zstandard.compress(LINES), "zstd"),
    ],
    ids=range(6),
)
def test_events_are_stored_however_they_are_sent(http, tmp_path, body, encoding):
    assert http.post("/v1/events", content=body, headers={"Content-Encoding": encoding}).is_success
    assert Decoder(["a"]).decode(stored(tmp_path)).columns == {"a": [1, 2]}


def test_a_broken_line_counts_as_unreadable_and_harms_no_other(http, tmp_path):
    assert http.post("/v1/events", content=b'{"a": 1}\n{"a":\n{"a": 3}').is_success
    decoded = Decoder(["a"]).decode(stored(tmp_path))
    assert (decoded.columns, decoded.faults) == ({"a": [1, None, 3]}, {1: "not_json"})


def test_otlp_is_answered_in_its_own_encoding(http, tmp_path):
    kind = {"Content-Type": "application/x-protobuf"}
    answer = http.post("/v1/traces", content=protobuf(traces({})), headers=kind)
    assert (answer.content, answer.headers["Content-Type"]) == (b"", kind["Content-Type"])
    assert http.post("/v1/logs", json=logs("text")).json() == {}
    assert http.post("/v1/logs", json={}).is_success
    assert Decoder(["otel.signal"]).decode(stored(tmp_path)).columns["otel.signal"] == [
        "span",
        "log",
    ]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("events", LINES, {"Authorization": "Bearer wrong"}, 401),
        ("events", LINES, {"Authorization": ""}, 401),
        ("events", b"user,arm\n1,canary\n", {}, 400),
        ("events", gzip.compress(LINES)[:-9], {"Content-Encoding": "gzip"}, 400),
        ("events", zstandard.compress(LINES * 99)[:-3], {"Content-Encoding": "zstd"}, 400),
        ("events", LINES, {"Content-Encoding": "br"}, 415),
        ("traces", LINES, {}, 400),
        ("traces", b'{"a": 1}', {}, 400),
        ("traces", protobuf(traces({}))[:-9], {}, 400),
        ("events", LINES, {"Content-Length": str(MAX_ENVELOPE_BYTES + 1)}, 413),
        ("events", b"{}\n" * (MAX_EVENTS + 2), {}, 413),
        ("events", zstandard.compress(bytes(1 << 20)) * 4096, {"Content-Encoding": "zstd"}, 413),
        ("events", gzip.compress(bytes(1 << 20)) * 4096, {"Content-Encoding": "gzip"}, 413),
    ],
    ids=range(13),
)
def test_a_request_that_cannot_be_used_is_refused_quickly(
    http, tmp_path, caplog, path, body, headers, status
):
    began = time.process_time()
    answer = http.post(f"/v1/{path}", content=body, headers=headers)
    assert answer.status_code == status
    assert time.process_time() - began < 1
    lost = Decoder(["a"]).decode(stored(tmp_path))
    assert set(lost.faults.values()) == (set() if status == 401 else {"not_json"})
    assert len(lost.faults) == lost.size
    assert status != 413 or lost.size > 100, "it counts for as many events as its size suggests"
    assert f"refused with {status}" in caplog.text


def test_a_full_log_pushes_back_until_its_oldest_events_have_been_counted(http, spool, tmp_path):
    def send():
        return http.post("/v1/events", json=[{"a": os.urandom(100_000).hex()}])

    answers = [send() for _ in range(12)]
    kept = sum(answer.is_success for answer in answers)
    assert (answers[-1].status_code, answers[-1].headers["Retry-After"]) == (503, "2")
    assert 5 < kept == len(stored(tmp_path))

    spool.needed = lambda: 3
    assert [send().status_code for _ in range(3)] == [200, 200, 503]
    spool.needed = lambda: math.inf
    assert all(send().is_success for _ in range(12))
    with closing(received(tmp_path).open(Position())) as source:
        log = source.read(()).position.log
    with closing(received(tmp_path).open(Position(log, {0: 3}))) as source:
        assert "requests 3 to 14 were deleted" in source.read(()).gaps[0].message
    spool.close()
    assert (tmp_path / FILE_NAME).stat().st_size < 1.01e6


JOINED = """
name = "shop"
events.where = { type = "view" }
sources.orders.where = { type = "order" }

[metrics.bought]
source = "orders"
kind = "rate"
per_user = "any"
window = "1m"
better = "higher"
margin.relative = 0.1
"""


def test_events_are_kept_until_a_checkpoint_holds_them(tmp_path):
    def send(number):
        common = {"user_id": number, "ts": time.time(), "padding": os.urandom(100_000).hex()}
        events = [common | {"type": "view", "arm": "canary"}, {**common, "type": "order"}]
        return monitor.http.post("/v1/events", json=events).is_success

    options = ["--receive", "--receive-limit", "1MB", "--checkpoint-every", "1h"]
    with ForkedMonitor(tmp_path, [JOINED], options) as monitor:
        taken = next(number for number in range(1, 30) if not send(number)) - 1
        monitor.wait_for("shop", events=taken, seconds=20)
        assert not send(98)

        monitor.kill()
        monitor.arguments[monitor.arguments.index("1h")] = "0.05s"
        monitor.start()
        eventually(lambda: send(99), 20)
        eventually(lambda: monitor.report("shop")["sources"]["orders"]["events"] == taken + 1, 20)
        report = monitor.wait_for("shop", events=taken + 1, seconds=20)
    assert "gap" not in {reason["code"] for reason in report["reasons"]}


def test_a_canary_whose_batches_are_refused_holds_its_own_run_and_no_other(tmp_path):
    terms = [
        traffic.contract(name, more=f"[events]\nwhere.app = '{name}'") for name in ("shop", "cart")
    ]
    with ForkedMonitor(tmp_path, terms, ["--receive"]) as monitor:
        for name in ("shop", "cart"):
            sent = [event | {"app": name} for event in traffic.events(300, share=0)]
            monitor.http.post("/v1/events", json=sent).raise_for_status()
        assert (
            monitor.http.post("/v1/events", content=b"shop,canary,500\n" * 200).status_code == 400
        )
        eventually(lambda: monitor.report("shop")["rejected"].get("not_json"), 20)
        assert "unreadable" in {reason["code"] for reason in monitor.report("shop")["reasons"]}
        assert [reason["code"] for reason in monitor.wait_for("cart", events=300)["reasons"]] == [
            "idle"
        ]
        assert 'canary_refused_batches_total{status="400"} 1.0' in monitor.http.get("/metrics").text


def test_only_a_token_for_all_experiments_may_send():
    access = Access((Token("team", "team", ("shop-*",)),))
    with pytest.raises(InputError, match="MONITOR_RECEIVE_TOKEN"):
        senders(access, {})
    assert senders(access, {"MONITOR_RECEIVE_TOKEN": "own"}).tokens == (Token("own"),)


def test_the_sdk_stops_a_bad_canary_under_the_draft_through_a_kill(tmp_path):
    idle = 'name = "idle"\nmetrics.x = { kind = "mean", better = "lower", margin.relative = 1 }'
    environment = {"MONITOR_RECEIVE_TOKEN": "sender"}
    with ForkedMonitor(tmp_path / "live", [idle], ["--receive"], environment) as monitor:
        state, headers = monitor.folder / "state", {"Authorization": "Bearer sender"}
        send_traffic(monitor.url, headers, 1500, canary_errors=0.3, seconds=120)
        assert monitor.http.post("/v1/experiments/idle/stop", headers=headers).status_code == 401
        monitor.kill()
        monitor.start()
        draft = command("init", state / FILE_NAME, "--name", "shop").out
        monitor.http.put("/v1/experiments/shop", content=draft).raise_for_status()
        report = monitor.wait_for("shop", "stop", events=1500, seconds=20)
        assert report["reasons"][0]["code"] == "breach"

        (batch, *_) = stored(state)
        monitor.http.post("/v1/traces", content=batch).raise_for_status()
        monitor.kill()
        monitor.start()
        assert monitor.wait_for("shop", events=1500)["rejected"]["duplicate"] > 0
        record = monitor.http.get("/v1/experiments/shop/records").json()["records"][-1]
    (path := tmp_path / "record.json").write_text(json.dumps(record))
    assert command("verify", path, "--received", state).code == 0
