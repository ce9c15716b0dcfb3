import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from kafka import KafkaConsumer, TopicPartition

from monitor.client import Client
from tests.parts.process import eventually
from tests.parts.stand_in import stand_in

FIELDS = {"user": "who.id", "arm": "version", "time": "at", "id": "id", "share": "part"}


@pytest.fixture
def monitor():
    with stand_in() as server:
        answer = {"share": 0.5, "salt": "s", "control": "v1", "canary": "v2", "fields": FIELDS}
        server.answer = 200, json.dumps(answer).encode()
        yield server


def read(broker, topic):
    """Each message's key and decoded value."""
    with closing(KafkaConsumer(bootstrap_servers=broker.address)) as consumer:
        partition, messages = TopicPartition(topic, 0), []
        consumer.assign([partition])
        consumer.seek(partition, 0)
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            messages += consumer.poll(500).get(partition, [])
    return [(message.key, json.loads(message.value)) for message in messages]


def record(client, users, **outcomes):
    for user in users:
        client.record(user, client.assign(user), **outcomes)


def test_outcomes_arrive_keyed_by_user_with_the_contracts_fields(broker, monitor):
    topic, started = broker.create_topic(), time.time()
    with Client("shop", monitor.url, kafka=broker.address, topic=topic) as client:
        assert client.wait(60)
        record(client, range(3_000), error=np.bool_(True), cost=float("nan"), version="wrong")
        record(client, [None], id="request-7", at=12.5)
        client.close(timeout=60)
    *messages, anonymous = read(broker, topic)

    assert [key for key, _ in messages] == [b"%d" % user for user in range(3_000)]
    assert len({event.pop("id") for _, event in messages}) == 3_000
    for key, event in messages:
        assert started <= event.pop("at") <= time.time()
        user, arm = key.decode(), client.assign(key.decode()).label
        assert event == {"who.id": user, "version": arm, "part": 0.5, "error": True, "cost": None}
    assert anonymous == (
        None,
        {"who.id": None, "version": "v1", "part": 0.5, "id": "request-7", "at": 12.5},
    )
    assert client.dropped == {}


def test_a_bad_outcome_is_counted_and_holds_up_no_other(broker, monitor):
    topic = broker.create_topic()
    with Client("shop", monitor.url, kafka=broker.address, topic=topic) as client:
        record(client, ["a"], thing=object())
        record(client, ["b"], text="x" * 2_000_000)
        client.record("c", "not an arm")
        record(client, ["d"])
        client.close(timeout=60)
    record(client, ["e"])

    assert [key for key, _ in read(broker, topic)] == [b"d"]
    assert client.dropped == {"not_json": 2, "refused": 1, "closed": 1}


def test_without_a_broker_memory_is_bounded_and_every_loss_is_counted(monitor, caplog):
    with socket.socket() as absent:
        absent.bind(("127.0.0.1", 0))
        kafka, threads = f"127.0.0.1:{absent.getsockname()[1]}", set(threading.enumerate())
        settings = {"producer": {"bootstrap_timeout_ms": 100}, "buffer_bytes": 100_000}
        client = Client("shop", monitor.url, kafka=kafka, topic="t", **settings)
        record(client, range(5_000))
        eventually(lambda: "will retry" in caplog.text)
        assert not client.flush(0.05)
        client.close(timeout=0)

    assert 300 < client.dropped["closed"] < 500
    assert client.dropped["closed"] + client.dropped["full"] == 5_000
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_an_outage_of_the_broker_loses_nothing(broker, monitor, caplog):
    topic = broker.create_topic()
    quick = {"request_timeout_ms": 300, "delivery_timeout_ms": 500, "bootstrap_timeout_ms": 1_000}
    with Client("shop", monitor.url, kafka=broker.address, topic=topic, producer=quick) as client:
        record(client, range(100))
        assert client.flush(30)
        broker.process.send_signal(signal.SIGSTOP)
        try:
            record(client, range(100, 200))
            eventually(lambda: "will retry" in caplog.text)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        assert client.flush(60)

    assert {key for key, _ in read(broker, topic)} == {b"%d" % user for user in range(200)}
    assert client.dropped == {}


FORKING_SERVER = """
import os, sys, time
from monitor.client import Client

Client.close.__defaults__ = (60,)  # For the flush at exit, on a slow machine.
client = Client("shop", sys.argv[1], kafka=sys.argv[2], topic=sys.argv[3], poll_seconds=0.02)
def serve(name):
    for number in range(50):
        client.record(f"{name}-{number}", client.assign(number))

assert client.wait(60)
serve("connected")
assert client.flush(30)
serve("queued")
if os.fork() == 0:
    print("forked", flush=True)
    deadline = time.monotonic() + 30
    while client.share != 1:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    serve("child")
else:
    assert os.wait()[1] == 0
    serve("parent")
"""


def test_a_forked_child_follows_and_sends_for_itself_and_exit_flushes(broker, monitor):
    topic = broker.create_topic()
    command = [sys.executable, "-c", FORKING_SERVER, monitor.url, broker.address, topic]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout.readline() == "forked\n"
        monitor.answer = 200, json.dumps({"share": 1, "salt": "s", "fields": FIELDS}).encode()
        assert server.wait(180) == 0
    messages = read(broker, topic)

    names = ("connected", "queued", "child", "parent")
    assert sorted(key.decode() for key, _ in messages) == sorted(
        f"{name}-{number}" for name in names for number in range(50)
    )
    assert len({event["id"] for _, event in messages}) == 200
