"""The Kafka source on the real broker."""

import socket
import threading
import time
from contextlib import closing

import pytest
from kafka import TopicPartition

from monitor.errors import InputError
from monitor.sources import kafka
from monitor.sources.kafka import kafka_topic
from monitor.sources.source import Position, Unavailable
from tests.parts.kafka import PASSWORD, USERNAME, Broker
from tests.parts.process import eventually


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(kafka, "POLL_MS", 20)


def opened(address, topic, position=None, **environment):
    environment = {f"MONITOR_KAFKA_{name}": str(value) for name, value in environment.items()}
    return closing(kafka_topic(address, topic, environment).open(position or Position()))


def drain(source, count):
    """Read to the end, which must come after `count` messages or more."""
    values, gaps = [], []

    def step():
        try:
            reading = source.read(())
        except Unavailable:
            return None
        values.extend(reading.messages.values)
        gaps.extend(reading.gaps)
        ended = len(values) >= count and not reading.survey.remaining(reading.position)
        return ended and reading.position

    position = eventually(step, every=0)
    return values, position, gaps


def test_every_codec_and_empty_messages_are_read_from_the_beginning(broker):
    topic, codecs = broker.create_topic(), ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        broker.produce(topic, [codec.encode() * 100], compression_type=codec)
    broker.produce(topic, [None])
    with opened(broker.address, topic) as source:
        values, position, _ = drain(source, 5)
    assert values == [*(codec.encode() * 100 for codec in codecs), b""]
    assert position.offsets == {0: 5}


def test_aborted_transactions_are_not_read_and_leave_no_lag(broker):
    topic = broker.create_topic()
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for value in (b"aborted", b"committed", b"aborted"):
            producer.begin_transaction()
            producer.send(topic, value).get(10)
            producer.abort_transaction() if value == b"aborted" else producer.commit_transaction()
    with opened(broker.address, topic) as source:
        assert drain(source, 1)[0] == [b"committed"]
        eventually(lambda: drain(source, 0)[1].offsets == {0: 6})


def test_a_missing_topic_is_named_not_created_and_read_when_it_comes(broker):
    topic = f"{broker.create_topic()}-later"
    with opened(broker.address, topic) as source:
        with pytest.raises(Unavailable, match="does not exist"):
            source.read(())
        broker.create_topic(topic)  # Would fail if it were there.
        broker.produce(topic, [b"first"])
        assert drain(source, 1)[0] == [b"first"]


def test_added_partitions_are_followed_and_paused_ones_wait(broker):
    topic = broker.create_topic()
    with opened(broker.address, topic) as source:
        drain(source, 0)
        with broker.admin() as admin:
            admin.create_partitions({topic: 2})
            eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 2)
        broker.produce(topic, [b"1"], partition=int)
        values, _, gaps = drain(source, 1)
        assert (values, gaps) == ([b"1"], [])

        broker.produce(topic, [b"0", b"1"], partition=int)
        assert [value for _ in range(10) for value in source.read({0}).messages.values] == [b"1"]
        assert drain(source, 1)[0] == [b"0"]


def test_retention_that_passes_the_position_is_a_gap(broker):
    topic = broker.create_topic()
    broker.produce(topic, [b"0"])
    with opened(broker.address, topic) as source:
        _, position, _ = drain(source, 1)
    broker.produce(topic, [b"1", b"2", b"3"])
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 3})
    with opened(broker.address, topic, position) as source:
        values, _, (gap,) = drain(source, 1)
    assert values == [b"3"]
    assert "lost offsets 1 to 2" in gap.message
    with opened(broker.address, topic) as source:  # A first start has missed nothing.
        assert drain(source, 1)[2] == []


def test_a_recreated_topic_is_a_gap_even_when_it_is_longer(broker):
    topic = broker.create_topic()
    broker.produce(topic, [b"old"])
    with opened(broker.address, topic) as source:
        drain(source, 1)
        with broker.admin() as admin:
            admin.delete_topics([topic])
            eventually(lambda: topic not in admin.list_topics())
        broker.create_topic(topic)
        broker.produce(topic, [b"new"] * 3)
        values, _, (gap,) = drain(source, 3)
    assert (values, gap.rewinds) == ([b"new"] * 3, True)


def test_reading_can_start_at_a_time(broker):
    topic, now = broker.create_topic(partitions=2), time.time()
    with broker.producer() as producer:
        for partition, age in ((0, 900), (0, 100), (1, 900)):
            stamp = int((now - age) * 1000)
            producer.send(topic, b"%d" % age, partition=partition, timestamp_ms=stamp)
    with opened(broker.address, topic, Position(since=now - 500)) as source:
        assert drain(source, 1)[0] == [b"100"]


def test_the_broker_may_die_and_come_back(tmp_path):
    with Broker(tmp_path) as own:
        topic = own.create_topic()
        own.produce(topic, [b"before"])
        with opened(own.address, topic) as source:
            assert drain(source, 1)[0] == [b"before"]
            own.kill()
            with pytest.raises(Unavailable):
                eventually(lambda: source.read(()) is None, every=0)
            own.start()
            own.produce(topic, [b"after"])
            values, _, gaps = drain(source, 1)
    assert (values, gaps) == ([b"after"], [])


def test_a_broker_that_is_away_at_the_start_leaves_no_threads_behind(monkeypatch):
    monkeypatch.setitem(kafka._TIMEOUTS, "bootstrap_timeout_ms", 100)
    threads = set(threading.enumerate())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with opened(f"127.0.0.1:{deaf.getsockname()[1]}", "events") as source:
            for _ in range(3):
                with pytest.raises(Unavailable, match="Unable to bootstrap"):
                    source.read(())
    eventually(lambda: set(threading.enumerate()) <= threads, seconds=3)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl_with_the_password_in_a_file(broker, tmp_path, mechanism):
    topic, secret = broker.create_topic(), tmp_path / "password"
    secret.write_text(f"{PASSWORD}\n")
    broker.produce(topic, [b"private"])
    login = {"USERNAME": USERNAME, "PASSWORD_FILE": secret, "SASL_MECHANISM": mechanism}
    with opened(broker.secure_address, topic, CA_FILE=broker.certificate, **login) as source:
        assert drain(source, 1)[0] == [b"private"]


@pytest.mark.parametrize(("trusted", "cause"), [(True, "Authentication"), (False, "CERTIFICATE")])
def test_a_refused_password_or_certificate_is_named(broker, monkeypatch, trusted, cause):
    monkeypatch.setitem(kafka._TIMEOUTS, "bootstrap_timeout_ms", 3000)
    login = {"USERNAME": USERNAME, "PASSWORD": "not-the-one"}
    login |= {"CA_FILE": broker.certificate} if trusted else {}
    with (
        opened(broker.secure_address, "events", **login) as source,
        pytest.raises(Unavailable, match=cause) as refusal,
    ):
        source.read(())
    assert "not-the-one" not in str(refusal.value)


@pytest.mark.parametrize(
    ("servers", "environment", "advice"),
    [
        ("kafka://me:hunter2@127.0.0.1:1", {}, "HOST:PORT"),
        ("127.0.0.1:1", {"PASSWORD": "hunter2"}, "USERNAME"),
        ("127.0.0.1:1", {"SECURITY_PROTOCOL": "tls"}, "one of"),
        ("127.0.0.1:1", {"CA_FILE": "missing.pem"}, "CA_FILE"),
        ("127.0.0.1:1", {"CERT_FILE": "missing.pem"}, "CERT_FILE"),
        ("127.0.0.1:1", {"PASSWORD": "hunter2", "PASSWORD_FILE": "secret"}, "both set"),
    ],
)
def test_bad_settings_are_refused_before_connecting(servers, environment, advice):
    with pytest.raises(InputError, match=advice) as refusal:
        opened(servers, "events", **environment)
    assert "hunter2" not in str(refusal.value)
