"""Workers beside one process, and what a shard and a look cost in a large deployment.

The sizing in docs/scaling.md rests on these figures, and on those of `state`. The state topic keeps
checkpoints of up to about four times a shard's stored size.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from benchmarks.kafka import fill, own_broker, producer
from benchmarks.many import MANY, splitting
from benchmarks.workload import CONTRACT, JOINS, RATE, contract, cpu_seconds, events, logs, row
from monitor import Contract, Run
from monitor.cluster.messages import Ask
from monitor.cluster.parcels import Unwrapper, wrap
from monitor.cluster.shard import Shard
from monitor.engine import Engine
from monitor.sources.kafka.settings import CLIENTS
from tests.cluster.crew import Crew
from tests.durability.forked import ForkedMonitor
from tests.parts.kafka import Broker
from tests.parts.process import eventually

EVENTS, PARTITIONS, REPEATS = 2_000_000, 6, 3
LOAD_EVENTS = 1_000_000
# One of 64 partitions, with 100 million users and a million events a second in all.
USERS, EVENTS_A_SECOND = 100_000_000 // 64, 1_000_000 // 64
SECONDS_A_CHECKPOINT, SECONDS_A_MARK = 10, 0.5


def spent(process: ForkedMonitor) -> float:
    """CPU-seconds so far, over all threads. Linux only."""
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def counting(processes: Sequence[ForkedMonitor], name: str) -> list[float]:
    """Each one's CPU-seconds, from when the first is given a contract until it has caught up."""
    monitor, before = processes[0], [spent(each) for each in processes]
    text = CONTRACT.replace('"benchmark"', f'"{name}"')
    monitor.http.put(f"/v1/experiments/{name}", content=text).raise_for_status()
    eventually(lambda: monitor.report(name)["source"]["caught_up_at"], 600, every=0.25)
    seconds = [spent(each) - then for each, then in zip(processes, before, strict=True)]
    report = monitor.http.post(f"/v1/experiments/{name}/finish").json()
    assert sum(report["events"].values()) == EVENTS
    return seconds


@contextmanager
def deployed(broker: Broker, topic: str, client: str, workers: int) -> Iterator[list]:
    """A monitor with no run in progress, and then its workers."""
    chosen = {"MONITOR_KAFKA_CLIENT": client}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if workers:
            options = [CONTRACT], "--mark-every", f"{SECONDS_A_MARK}s"
            crew = stack.enter_context(
                Crew(broker, Path(folder), topic, *options, environment=chosen)
            )
            monitor = crew.decider
        else:
            log = ["--kafka", broker.address, "--topic", topic]
            monitor = stack.enter_context(ForkedMonitor(Path(folder), [CONTRACT], log, chosen))
        monitor.http.post("/v1/experiments/benchmark/finish").raise_for_status()
        # They store as often as one process does.
        hired = [crew.hire(checkpoint_every="5s", session_timeout="10s") for _ in range(workers)]
        if workers:
            crew.settle(PARTITIONS)
        yield [monitor, *hired]


def compare_on(client: str, broker: Broker, topic: str) -> None:
    with ExitStack() as stack:
        shapes = [stack.enter_context(deployed(broker, topic, client, n)) for n in range(4)]
        # In turn, so that a busy machine slows all alike. The first turn also warms them up.
        turns = [[counting(shape, f"turn-{n}") for shape in shapes] for n in range(REPEATS)]
    row(f"{client}, CPU an event", "in all", "the decider")
    for workers, tries in enumerate(zip(*turns, strict=True)):
        seconds = min(tries, key=sum)
        cells = [sum(seconds), seconds[0]] if workers else seconds
        name = f"  {workers} worker{'s' * (workers > 1)}" if workers else "  one process"
        row(name, *(f"{each / EVENTS * 1e6:.2f} us" for each in cells))


class Load(NamedTuple):
    contracts: list[str]
    topic: str
    sources: dict[str, str]


def loads(broker: Broker) -> dict[str, Load]:
    """Each has `LOAD_EVENTS` events. An unkeyed topic gets them dealt out in turn."""

    def topic_of(table: pa.Table, keyed: bool) -> str:
        topic, sender = broker.create_topic(partitions=PARTITIONS), producer(broker)
        for batch in table.to_batches(50_000):
            for number, event in enumerate(batch.to_pylist()):
                where = {"key": event["user_id"]} if keyed else {"partition": number % PARTITIONS}
                sender.produce(topic, msgspec.json.encode(event), **where)
            assert not sender.flush(60)
        return topic

    users = events(LOAD_EVENTS, text_ids=False)["user_id"].to_numpy()
    table = events(LOAD_EVENTS).append_column("service", pa.array(f"s{n}" for n in users % MANY))
    keyed, unkeyed = topic_of(table, True), topic_of(table, False)
    exposures, outcomes = (topic_of(each, True) for each in logs(LOAD_EVENTS, 0.2))
    return {
        "a keyed topic": Load([CONTRACT], keyed, {}),
        "repartitioned": Load([CONTRACT], unkeyed, {}),
        **{
            f"a join {how}": Load([contract(RATE, lines)], exposures, {"later": outcomes})
            for how, lines in JOINS.items()
        },
        "10 split a keyed topic": Load(splitting(10), keyed, {}),
        "10 split it, repartitioned": Load(splitting(10), unkeyed, {}),
    }


def backlog_seconds(broker: Broker, load: Load, client: str, workers: int) -> list[float]:
    """Of the monitor and then of each worker, from their start until every run has caught up."""
    chosen, (contracts, topic, sources) = {"MONITOR_KAFKA_CLIENT": client}, load
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if workers:
            options = topic, contracts, "--mark-every", "5s"
            crew = Crew(broker, Path(folder), *options, environment=chosen, sources=sources)
            monitor = stack.enter_context(crew).decider
        else:
            log = ["--kafka", broker.address, "--topic", topic]
            log += [f"--source={name}={at}" for name, at in sources.items()]
            monitor = stack.enter_context(ForkedMonitor(Path(folder), contracts, log, chosen))
        hired = [crew.hire(checkpoint_every="5s", session_timeout="10s") for _ in range(workers)]
        counted = 0
        for name in (Contract.parse(text).name for text in contracts):
            eventually(lambda: monitor.report(name)["source"]["caught_up_at"], 900, every=0.25)  # noqa: B023
            report = monitor.report(name)
            counted += sum(report["events"].values())
            counted += sum(source["events"] for source in report.get("sources", {}).values())
        assert counted == LOAD_EVENTS, counted
        return [spent(each) for each in (monitor, *hired)]


def compare_loads(client: str, broker: Broker, chosen: dict[str, Load]) -> None:
    row(f"{client}, CPU an event, with the start", "one process", "a worker", "the decider")
    for about, load in chosen.items():
        (alone,), (decider, worker) = (backlog_seconds(broker, load, client, n) for n in (0, 1))
        row(f"  {about}", *(f"{s / LOAD_EVENTS * 1e6:.2f} us" for s in (alone, worker, decider)))


def traffic(random: np.random.Generator, users: np.ndarray, first: int) -> dict:
    numbers = np.arange(first, first + len(users))
    return {
        "event_id": numbers,
        "user_id": users,
        "ts": 1.7e9 + numbers / EVENTS_A_SECOND,
        "arm": np.where(users % 2, "canary", "control"),
        "error": random.random(len(users)) < 0.02,
        "latency_ms": random.lognormal(5, 0.5, len(users)),
    }


def fitted(decider: Engine, shards: Sequence[Engine]) -> list[bytes]:
    while not decider.merge(summaries := [shard.summarise(decider.norms) for shard in shards]):
        pass
    return summaries


def large_shard() -> None:
    """Every user has come once, and then they come at random, so that few share a checkpoint."""
    ask = Ask(key="", contract_text=CONTRACT, run=Run(), log="", starts={}, lane="", marks=())
    shard, decider, random = (
        Shard(ask, 0),
        Engine(Contract.parse(CONTRACT)),
        np.random.default_rng(0),
    )
    shard.engine.adopt(decider.norms)
    shard.engine.ingest(traffic(random, random.permutation(USERS), 0))
    fitted(decider, [shard.engine])
    saved, offered, costs = [shard.checkpoint()], USERS, []
    marks, size = int(SECONDS_A_CHECKPOINT / SECONDS_A_MARK), int(EVENTS_A_SECOND * SECONDS_A_MARK)
    for _ in range(3):
        batches = [
            traffic(random, random.integers(USERS, size=size), offered + n * size)
            for n in range(marks)
        ]
        batches = [shard.engine.read(batch) for batch in batches]
        offered, norms, start = offered + marks * size, decider.norms, time.process_time()
        for batch in batches:
            shard.engine.add(batch)
            answer = wrap(shard.engine.summarise(norms))
        counted = time.process_time()
        saved.append(shard.checkpoint())
        stored = sum(map(len, wrap(saved[-1])))
        costs.append((counted - start, time.process_time() - counted, stored))
    count, store, stored = (min(column) / (marks * size) for column in zip(*costs, strict=True))
    summarising = cpu_seconds(lambda: wrap(shard.engine.summarise(norms)))
    restoring = cpu_seconds(lambda: Shard(ask, 0, saved).engine.summarise(norms), repeats=1)
    print(f"A shard of {USERS:,} users, at {EVENTS_A_SECOND:,} events a second:")
    row("  counting and summarising, an event", f"{count * 1e6:.2f} us")
    row("  checkpoints, an event", f"{store * 1e6:.2f} us", f"{stored:.0f} bytes")
    row(
        "  a summary with no new event",
        f"{summarising * 1e3:.1f} ms",
        f"{sum(map(len, answer)):,} bytes",
    )
    row("  state, a user", f"{shard.engine.weigh()[1] / USERS:.0f} bytes")
    row("  restoring it", f"{restoring:.1f} s")


def look(partitions: int) -> None:
    """What the decider does with a mark's answers, once the client has fetched them."""
    terms, random = Contract.parse(CONTRACT), np.random.default_rng(0)
    decider, *shards = (Engine(terms) for _ in range(partitions + 1))
    for number, shard in enumerate(shards):
        shard.ingest(traffic(random, np.arange(10_000) + number * 10_000, 0))
    sent = [part for summary in fitted(decider, shards) for part in wrap(summary)]

    def decide() -> None:
        unwrapper = Unwrapper(bytes, "")
        assert decider.merge([unwrapper.take(part, 0)[1] for part in sent])
        decider.look()

    row(f"The decider's look at {partitions} partitions", f"{cpu_seconds(decide) * 1e3:.0f} ms")


def main() -> None:
    with own_broker() as broker:
        fill(broker, topic := broker.create_topic(partitions=PARTITIONS), events(EVENTS))
        for client in CLIENTS:
            compare_on(client, broker, topic)
        compare_loads("confluent-kafka", broker, loads(broker))
    large_shard()
    for partitions in (4, 16, 64, 256):
        look(partitions)
