"""`monitor run` on the real broker, with each client, beside plain consumers and Quix Streams."""

import gc
import resource
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
from confluent_kafka import Producer

from benchmarks.consumers import MESSAGES, PARTITIONS, quix_seconds
from benchmarks.workload import CONTRACT, cpu_seconds, events, plain_totals, show
from tests.parts.kafka import Broker
from tests.parts.monitor import Monitor
from tests.parts.process import eventually

EVENTS = 3_000_000
FEW_EVENTS = 300_000  # For those whose rate is steady from the start.
LARGE_BATCH, SMALL_BATCHES = 10_000, (1, 5, 20)  # In messages. The first is librdkafka's default.
REPEATS = {"kafka-python": 1, "confluent-kafka": 2}
TARGETS = {"kafka-python": 1.7, "confluent-kafka": 3}
QUIX_TARGET = 10


@contextmanager
def own_broker() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        yield broker


def producer(broker: Broker, batch: int = LARGE_BATCH) -> Producer:
    """librdkafka, since kafka-python cannot produce as fast as the monitor reads."""
    packing = {"compression.type": "lz4", "batch.num.messages": batch}
    return Producer({"bootstrap.servers": broker.address, **packing})


def filled_topic(broker: Broker, table: pa.Table, batch: int = LARGE_BATCH) -> str:
    fill(broker, topic := broker.create_topic(partitions=PARTITIONS), table, batch)
    return topic


def fill(broker: Broker, topic: str, table: pa.Table, batch: int = LARGE_BATCH) -> None:
    sender = producer(broker, batch)
    for some in table.to_batches(50_000):
        for event in some.to_pylist():
            sender.produce(topic, msgspec.json.encode(event), event.get("user_id"))
        assert not sender.flush(60)


@contextmanager
def watching(
    broker: Broker, topic: str, contracts: Sequence[str], client: str
) -> Iterator[Monitor]:
    source, chosen = ["--kafka", broker.address, "--topic", topic], {"MONITOR_KAFKA_CLIENT": client}
    with (
        tempfile.TemporaryDirectory() as folder,
        Monitor(Path(folder), contracts, source, chosen) as monitor,
    ):
        yield monitor


def monitor_seconds(
    broker: Broker,
    topic: str,
    count: int,
    contracts: Sequence[str] = (CONTRACT,),
    client: str = "kafka-python",
) -> float:
    """Of the whole process, from its start to its last checkpoint."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with watching(broker, topic, contracts, client) as run:
        eventually(lambda: not run.report("benchmark")["source"]["lagging"], 600, every=0.25)
        for number in range(len(contracts)):
            report = run.wait_for(f"benchmark{number or ''}", events=count)
            assert len(contracts) > 1 or report["verdict"] != "stop", report["reasons"]
        assert run.stop() == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare_on(client: str, broker: Broker, topic: str) -> float:
    """Gives the monitor's seconds an event, without those of starting and ending."""
    read, empty = partial(MESSAGES[client], broker.address, topic), broker.create_topic()
    rounds = [  # In turn, so that a busy machine slows all alike.
        (
            monitor_seconds(broker, empty, 0, client=client),
            monitor_seconds(broker, topic, EVENTS, client=client),
            cpu_seconds(lambda: plain_totals(read(EVENTS)), repeats=1),
        )
        for _ in range(REPEATS[client])
    ]
    start, whole, plain = map(min, zip(*rounds, strict=True))
    ours, bare = whole - start, cpu_seconds(lambda: sum(map(len, read(FEW_EVENTS))), repeats=2)
    show(f"{client}, only consuming", FEW_EVENTS, bare)
    show("  a plain consumer of json and dicts", EVENTS, plain)
    show("  monitor run", EVENTS, ours, f"{plain / ours:.2f}x; the target is {TARGETS[client]}x")
    show(f"  with its {start:.1f} s of starting and ending", EVENTS, whole, f"{plain / whole:.2f}x")
    return ours / EVENTS


def compare_in_small_batches(broker: Broker) -> None:
    """As producers send them that are many, or do not linger."""
    empty, table = broker.create_topic(), events(FEW_EVENTS)
    starts = {client: monitor_seconds(broker, empty, 0, client=client) for client in TARGETS}
    for batch in SMALL_BATCHES:
        topic = filled_topic(broker, table, batch)
        for client, start in starts.items():
            ours = monitor_seconds(broker, topic, FEW_EVENTS, client=client) - start
            messages = MESSAGES[client](broker.address, topic, FEW_EVENTS)
            plain = cpu_seconds(partial(plain_totals, messages), repeats=1)
            beside = f"{plain / ours:.2f}x the plain consumer"
            show(f"monitor run, {client}, batches of {batch}", FEW_EVENTS, ours, beside)


def main() -> None:
    with own_broker() as broker:
        topic = filled_topic(broker, events(EVENTS))
        gc.freeze()  # Or the rivals would pay for all that this process has imported.
        ours = {client: compare_on(client, broker, topic) for client in TARGETS}
        compare_in_small_batches(broker)
        for name, drop in (("Quix Streams", True), ("  without de-duplication", False)):
            theirs = quix_seconds(broker.address, topic, FEW_EVENTS, drop_repeats=drop)
            ratio = theirs / FEW_EVENTS / ours["confluent-kafka"]
            target = f"; the target is {QUIX_TARGET}x" if drop else ""
            show(name, FEW_EVENTS, theirs, f"the monitor is {ratio:.1f}x{target}")
