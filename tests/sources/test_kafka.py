"""The Kafka source on the real broker, through each client."""

import re
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from kafka import TopicPartition

from monitor.errors import InputError
from monitor.sources.kafka import kafka_topic, settings
from monitor.sources.kafka.client import Truncated
from monitor.sources.kafka.settings import CLIENTS
from monitor.sources.source import Position, Unavailable
from tests.parts.kafka import PASSWORD, USERNAME, Broker
from tests.parts.process import eventually


@pytest.fixture(params=CLIENTS)
def opened(request):
    return partial(opened_with, request.param)


def opened_with(client, address, topic, position=None, partitions=None, **given):
    given = {"CLIENT": client, **given}
    environment = {f"MONITOR_KAFKA_{name}": str(value) for name, value in given.items()}
    origin = kafka_topic(address, topic, environment, partitions=partitions, wait_seconds=0.02)
    return closing(origin.open(position or Position()))


def refusal(source):
    """Why the next reading fails, or None."""
    try:
        source.read(())
    except Unavailable as problem:
        return str(problem)
    return None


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
        ended = len(values) >= count and not reading.end_offsets.remaining(reading.position)
        return ended and reading.position

    position = eventually(step, every=0)
    return values, position, gaps


def test_every_codec_and_empty_messages_are_read_from_the_beginning(opened, broker):
    topic, codecs = broker.create_topic(), ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        broker.produce(topic, [codec.encode() * 100], compression_type=codec)
    broker.produce(topic, [None])
    with opened(broker.address, topic) as source:
        values, position, _ = drain(source, 5)
    assert values == [*(codec.encode() * 100 for codec in codecs), b""]
    assert position.offsets == {0: 5}


def test_a_reading_starts_inside_a_batch_and_is_of_limited_size(opened, broker, monkeypatch):
    monkeypatch.setattr("monitor.sources.kafka.topic.MAX_MESSAGES", 50)
    topic, sent = broker.create_topic(), [b"%d" % number for number in range(400)]
    with broker.producer(batch_size=1000) as producer:  # About 40 of these.
        for value in sent:
            producer.send(topic, value, headers=[("trace", b"abc")], timestamp_ms=int(value) + 1)
    with opened(broker.address, topic) as source:
        log = eventually(lambda: refusal(source) is None and source.read(()).position.log)
    with opened(broker.address, topic, Position(log, {0: 7})) as source:
        first = eventually(lambda: (read := source.read(()).messages).values and read, every=0)
        assert first.values + drain(source, 1)[0] == sent[7:]
    assert len(first.values) < 120
    assert (first.offsets[0], first.written[0]) == (7, 0.008)


def test_a_reading_of_large_messages_has_fewer_of_them(opened, broker, monkeypatch):
    monkeypatch.setattr("monitor.sources.kafka.topic.MAX_MESSAGES", 2500)
    topic, sizes = broker.create_topic(), []
    broker.produce(topic, [bytes(3000)] * 2400, compression_type="zstd")

    def step():
        sizes.append(len(source.read(()).messages.values))
        time.sleep(0.02)  # For the client to fetch ahead.
        return sum(sizes) == 2400

    with opened(broker.address, topic) as source:
        eventually(step, every=0)
    assert max(sizes) < 1500


def test_confluents_messages_keep_their_partitions_offsets_and_times(broker):
    topic, sent, found = broker.create_topic(partitions=2), set(), set()
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for turn in range(3):  # Each commit takes an offset.
            producer.begin_transaction()
            for part, step in [(1, 0), (0, 0), (1, 1), (0, 1)]:
                stamp = 1000 * (len(sent) + 1)
                producer.send(topic, b"%d" % stamp, partition=part, timestamp_ms=stamp)
                sent.add((b"%d" % stamp, part, 3 * turn + step, stamp / 1000))
            producer.commit_transaction()

    def step():
        own = source.read(()).messages
        found.update(zip(own.values, own.partitions, own.offsets, own.written, strict=True))
        return len(found) == len(sent)

    with opened_with("confluent-kafka", broker.address, topic) as source:
        eventually(step, every=0)
    assert found == sent


def test_aborted_transactions_are_not_read_and_leave_no_lag(opened, broker):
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


def test_a_missing_topic_is_named_not_created_and_read_when_it_comes(opened, broker):
    topic = f"{broker.create_topic()}-later"
    with opened(broker.address, topic) as source:
        with pytest.raises(Unavailable, match="does not exist"):
            source.read(())
        broker.create_topic(topic)  # Would fail if it were there.
        broker.produce(topic, [b"first"])
        assert drain(source, 1)[0] == [b"first"]


def test_added_partitions_are_followed_and_paused_ones_wait(opened, broker):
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
        assert eventually(lambda: source.read({0}).messages.values) == [b"1"]
        assert not any(source.read({0}).messages.values for _ in range(5))
        assert drain(source, 1)[0] == [b"0"]


def test_retention_that_passes_the_position_is_a_gap(opened, broker):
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
    assert ("lost offsets 1 to 2" in gap.message, gap.partition) == (True, 0)
    with opened(broker.address, topic) as source:  # A first start has missed nothing.
        assert drain(source, 1)[2] == []


def test_retention_that_overtakes_a_running_source_is_a_gap(opened, broker):
    topic = broker.create_topic()
    with opened(broker.address, topic) as source:
        eventually(lambda: refusal(source) is None)  # Connected.
        source.read({0})
        broker.produce(topic, [b"0", b"1"])
        with broker.admin() as admin:
            admin.delete_records({TopicPartition(topic, 0): 1})
        values, _, (gap,) = drain(source, 1)
    assert (values, "lost offsets 0 to 0" in gap.message) == ([b"1"], True)


def test_a_truncation_that_the_client_reports_is_one_gap(broker):
    topic = broker.create_topic()
    broker.produce(topic, [b"0"])
    with opened_with(CLIENTS[0], broker.address, topic) as source:
        drain(source, 1)
        # A real one takes several brokers and an unclean election.
        with mock.patch.object(source._client, "fetch", side_effect=Truncated("diverged")):
            assert refusal(source) == "diverged"
        broker.produce(topic, [b"1"])
        values, _, (gap,) = drain(source, 1)
    assert (values, "new leader" in gap.message) == ([b"1"], True)


def test_a_recreated_topic_is_a_gap_even_when_it_is_longer(opened, broker):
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


def test_reading_can_start_at_a_time(opened, broker):
    topic, now = broker.create_topic(partitions=2), time.time()
    with broker.producer() as producer:
        for partition, age in ((0, 900), (0, 100), (1, 900)):
            stamp = int((now - age) * 1000)
            producer.send(topic, b"%d" % age, partition=partition, timestamp_ms=stamp)
    with opened(broker.address, topic, Position(since=now - 500)) as source:
        assert drain(source, 1)[0] == [b"100"]


def test_a_source_reads_only_the_partitions_that_it_is_given(opened, broker):
    topic = broker.create_topic(partitions=3)
    broker.produce(topic, [b"0", b"1", b"2", b"2"], partition=int)
    with opened(broker.address, topic, partitions={0, 2}) as source:
        values, position, _ = drain(source, 3)
        assert source.read(()).end_offsets.ends == position.offsets == {0: 1, 2: 2}
    assert sorted(values) == [b"0", b"2", b"2"]
    with opened(broker.address, topic, partitions={3}) as source:
        eventually(lambda: "has no partition 3" in refusal(source))


def test_a_partition_that_is_paused_before_its_first_message_keeps_its_place(opened, broker):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, [b"0"], partition=int)
    with opened(broker.address, topic) as source:
        _, position, _ = drain(source, 1)
    with opened(broker.address, topic, position) as source:
        drain(source, 0)
        source.read(())
        source.read({0})
        broker.produce(topic, [b"00", b"1"], partition=int)
        assert eventually(lambda: source.read({0}).messages.values) == [b"1"]
        assert eventually(lambda: source.read(()).messages.values) == [b"00"]


def test_a_partition_that_is_paused_when_half_read_goes_on(opened, broker, monkeypatch):
    monkeypatch.setattr("monitor.sources.kafka.topic.MAX_MESSAGES", 1)
    topic = broker.create_topic(partitions=2)
    for value in (b"0", b"00"):  # A batch each.
        broker.produce(topic, [value], partition=int)
    with opened(broker.address, topic) as source:
        assert eventually(lambda: source.read(()).messages.values) == [b"0"]
        broker.produce(topic, [b"1"], partition=int)
        assert eventually(lambda: source.read({0}).messages.values) == [b"1"]
        source.read({0})
        assert drain(source, 1)[0] == [b"00"]


def test_one_client_goes_on_from_the_position_of_the_other(broker):
    topic, position = broker.create_topic(partitions=2), None
    for turn, client in enumerate([*CLIENTS, CLIENTS[0]]):
        sent = [b"0" * (turn + 1), b"0" * turn + b"1"]
        broker.produce(topic, sent, partition=int)
        with opened_with(client, broker.address, topic, position) as source:
            values, position, gaps = drain(source, 2)
        assert (sorted(values), gaps) == (sent, [])


def test_the_broker_may_die_and_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.sources.kafka.confluent.REQUEST_SECONDS", 2.0)
    with Broker(tmp_path) as own, ExitStack() as stack:
        topic = own.create_topic()
        own.produce(topic, [b"before"])
        sources = [stack.enter_context(opened_with(each, own.address, topic)) for each in CLIENTS]
        for source in sources:
            assert drain(source, 1)[0] == [b"before"]
        own.kill()
        for source in sources:
            eventually(partial(refusal, source), every=0)
        own.start()
        own.produce(topic, [b"after"])
        for source in sources:
            values, _, gaps = drain(source, 1)
            assert (values, gaps) == ([b"after"], [])


def test_a_broker_that_is_away_at_the_start_leaves_no_threads_behind(opened, monkeypatch):
    def threads():  # With those of librdkafka, where the system lists them.
        return {*threading.enumerate(), *Path("/proc/self/task").glob("*")}

    monkeypatch.setattr(settings, "CONNECT_SECONDS", 0.1)
    before = threads()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with opened(f"127.0.0.1:{deaf.getsockname()[1]}", "events") as source:
            for _ in range(3):
                assert re.search("Unable to bootstrap|Timed out", refusal(source))
    eventually(lambda: threads() <= before)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl_with_the_password_in_a_file(opened, broker, tmp_path, mechanism):
    topic, secret = broker.create_topic(), tmp_path / "password"
    secret.write_text(f"{PASSWORD}\n")
    broker.produce(topic, [b"private"])
    login = {"USERNAME": USERNAME, "PASSWORD_FILE": secret, "SASL_MECHANISM": mechanism}
    with opened(broker.secure_address, topic, CA_FILE=broker.certificate, **login) as source:
        assert drain(source, 1)[0] == [b"private"]


@pytest.mark.parametrize(("trusted", "cause"), [(True, "authentication"), (False, "certificate")])
def test_a_refused_password_or_certificate_is_named(
    opened, broker, monkeypatch, capfd, trusted, cause
):
    login = {"USERNAME": USERNAME, "PASSWORD": "not-the-one"}
    login |= {"CA_FILE": broker.certificate} if trusted else {}
    for seconds in (0.7, 3, 10, 30):  # A slow machine may not get as far as the refusal.
        monkeypatch.setattr(settings, "CONNECT_SECONDS", seconds)
        with opened(broker.secure_address, "events", **login) as source:
            said = refusal(source)
        assert "not-the-one" not in said + capfd.readouterr().err
        if cause in said.lower():
            return
    pytest.fail(said)


def test_a_client_that_is_not_installed_is_named_with_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "monitor.sources.kafka.confluent", raising=False)
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(InputError, match=r'pip install "\.\[confluent\]"'):
        opened_with("confluent-kafka", "127.0.0.1:1", "events")


@pytest.mark.parametrize(
    ("servers", "environment", "advice"),
    [
        ("kafka://me:hunter2@127.0.0.1:1", {}, "HOST:PORT"),
        ("127.0.0.1:1", {"PASSWORD": "hunter2"}, "USERNAME"),
        ("127.0.0.1:1", {"SECURITY_PROTOCOL": "tls"}, "one of"),
        ("127.0.0.1:1", {"CLIENT": "franz"}, "kafka-python, confluent-kafka"),
        ("127.0.0.1:1", {"CA_FILE": "missing.pem"}, "CA_FILE"),
        ("127.0.0.1:1", {"CERT_FILE": "missing.pem"}, "CERT_FILE"),
        ("127.0.0.1:1", {"PASSWORD": "hunter2", "PASSWORD_FILE": "secret"}, "both set"),
    ],
)
def test_bad_settings_are_refused_before_connecting(opened, servers, environment, advice):
    with pytest.raises(InputError, match=advice) as refused:
        opened(servers, "events", **environment)
    assert "hunter2" not in str(refused.value)
