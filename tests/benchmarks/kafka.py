"""`monitor run` on the real broker, beside a plain consumer of `json` and dicts."""

import resource
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
from confluent_kafka import Producer
from kafka import KafkaConsumer, TopicPartition

from monitor.sources.kafka.topic import MOST_MESSAGES
from tests.benchmarks.workload import CONTRACT, cpu_seconds, events, plain_totals, show
from tests.parts.kafka import Broker
from tests.parts.monitor import Monitor
from tests.parts.process import eventually

EVENTS = 1_000_000
PARTITIONS = 4
REPEATS = 2
TARGET = 1.0


def producer(broker: Broker) -> Producer:
    """librdkafka, since kafka-python cannot produce as fast as the monitor reads."""
    return Producer({"bootstrap.servers": broker.address, "compression.type": "lz4"})


def filled_topic(broker: Broker, table: pa.Table) -> str:
    fill(broker, topic := broker.create_topic(partitions=PARTITIONS), table)
    return topic


def fill(broker: Broker, topic: str, table: pa.Table) -> None:
    sender = producer(broker)
    for batch in table.to_batches(50_000):
        for event in batch.to_pylist():
            sender.produce(topic, msgspec.json.encode(event), event["user_id"])
        assert not sender.flush(60)


def messages(broker: Broker, topic: str, count: int) -> Iterator[bytes]:
    """With the settings of the monitor's own consumer."""
    consumer = KafkaConsumer(
        bootstrap_servers=broker.address,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        max_poll_records=MOST_MESSAGES,
        metrics_enabled=False,
    )
    with closing(consumer):
        consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])
        while count:
            for records in consumer.poll(1000).values():
                count -= len(records)
                yield from (record.value for record in records)


def monitor_seconds(
    broker: Broker, topic: str, count: int, contract: str = CONTRACT, *options: str
) -> float:
    """Of the whole process, from its start to its last checkpoint."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    source = ["--kafka", broker.address, "--topic", topic, *options]
    with tempfile.TemporaryDirectory() as folder, Monitor(Path(folder), [contract], source) as run:
        eventually(lambda: not run.report("benchmark")["source"]["lagging"], 600, every=0.25)
        run.wait_for("benchmark", "promote" if count else "continue", count)
        assert run.stop() == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        topic = filled_topic(broker, events(EVENTS))
        read = partial(messages, broker, topic, EVENTS)
        start = monitor_seconds(broker, broker.create_topic(), 0)
        rounds = [  # In turn, so that a busy machine slows all alike.
            (
                monitor_seconds(broker, topic, EVENTS),
                cpu_seconds(lambda: plain_totals(read()), repeats=1),
                cpu_seconds(lambda: sum(map(len, read())), repeats=1),
            )
            for _ in range(REPEATS)
        ]
    ours, plain, bare = map(min, zip(*rounds, strict=True))
    show("monitor run", EVENTS, ours - start, f"{plain / (ours - start):.2f}x the plain consumer")
    show(f"  with its {start:.1f} s of starting and ending", EVENTS, ours, f"{plain / ours:.2f}x")
    show("a plain consumer of json and dicts", EVENTS, plain)
    show("kafka-python, only consuming", EVENTS, bare)
    print(f"The target is at least {TARGET:g}x.")
