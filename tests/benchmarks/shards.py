"""Workers beside one process, and what a shard and a look cost in a large deployment."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monitor import Contract, Experiment, Run
from monitor.shards.messages import Ask
from monitor.shards.parcels import Unwrapper, wrap
from monitor.shards.shard import Shard
from monitor.sources.kafka.settings import CLIENTS
from tests.benchmarks.kafka import fill, own_broker
from tests.benchmarks.workload import CONTRACT, cpu_seconds, events, row
from tests.durability.forked import ForkedMonitor
from tests.parts.kafka import Broker
from tests.parts.process import eventually
from tests.shards.crew import Crew

EVENTS, PARTITIONS, REPEATS = 2_000_000, 6, 2
# One of 64 partitions, with 100 million users and a million events a second in all.
USERS, EVENTS_A_SECOND = 100_000_000 // 64, 1_000_000 // 64
SECONDS_A_CHECKPOINT, SECONDS_A_MARK = 10, 0.5
_SPARE = CONTRACT.replace('"benchmark"', '"spare"')


def spent(process: ForkedMonitor) -> float:
    """CPU-seconds so far, over all threads. Linux only."""
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def counting(monitor: ForkedMonitor, workers: Sequence[ForkedMonitor] = ()) -> list[float]:
    """Each process's CPU-seconds, from when the contract is added until it has caught up."""
    before = [spent(each) for each in (monitor, *workers)]
    monitor.http.put("/v1/experiments/benchmark", content=CONTRACT).raise_for_status()
    eventually(lambda: monitor.report("benchmark")["source"]["caught_up_at"], 600, every=0.25)
    seconds = [spent(each) - then for each, then in zip((monitor, *workers), before, strict=True)]
    assert sum(monitor.report("benchmark")["events"].values()) == EVENTS
    return seconds


def by_workers(broker: Broker, topic: str, client: str, count: int) -> list[float]:
    environment, log = (
        {"MONITOR_KAFKA_CLIENT": client},
        ["--kafka", broker.address, "--topic", topic],
    )
    with tempfile.TemporaryDirectory() as folder:
        if not count:
            with ForkedMonitor(Path(folder), [_SPARE], log, environment) as monitor:
                monitor.http.post("/v1/experiments/spare/finish").raise_for_status()
                return counting(monitor)
        options = "--mark-every", f"{SECONDS_A_MARK}s"
        with Crew(broker, Path(folder), topic, [_SPARE], *options, environment=environment) as crew:
            crew.decider.http.post("/v1/experiments/spare/finish").raise_for_status()
            for _ in range(count):
                crew.hire(checkpoint_every="5s", session_timeout="10s")  # As one process stores.
            crew.settle(PARTITIONS)
            return counting(crew.decider, crew.workers)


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


def fitted(decider: Experiment, shards: Sequence[Experiment]) -> list[bytes]:
    while not decider.merge(summaries := [shard.summarise(decider.norms) for shard in shards]):
        pass
    return summaries


def large_shard() -> None:
    """Every user has come once, and then they come at random, so that few share a checkpoint."""
    ask = Ask(key="", contract_text=CONTRACT, run=Run(), log="", starts={}, lane="", marks=())
    shard, decider, random = (
        Shard(ask, 0),
        Experiment(Contract.parse(CONTRACT)),
        np.random.default_rng(0),
    )
    shard.experiment.ingest(traffic(random, random.permutation(USERS), 0))
    fitted(decider, [shard.experiment])
    saved, offered, costs = [shard.checkpoint()], USERS, []
    marks, size = int(SECONDS_A_CHECKPOINT / SECONDS_A_MARK), int(EVENTS_A_SECOND * SECONDS_A_MARK)
    for _ in range(3):
        batches = [
            traffic(random, random.integers(USERS, size=size), offered + n * size)
            for n in range(marks)
        ]
        batches = [shard.experiment.read(batch) for batch in batches]
        offered, norms, start = offered + marks * size, decider.norms, time.process_time()
        for batch in batches:
            shard.experiment.add(batch)
            answer = wrap(shard.experiment.summarise(norms))
        counted = time.process_time()
        saved.append(shard.checkpoint())
        stored = sum(map(len, wrap(saved[-1])))
        costs.append((counted - start, time.process_time() - counted, stored))
    count, store, stored = (min(column) / (marks * size) for column in zip(*costs, strict=True))
    summarising = cpu_seconds(lambda: wrap(shard.experiment.summarise(norms)))
    restoring = cpu_seconds(lambda: Shard(ask, 0, saved).experiment.summarise(norms), repeats=1)
    print(f"A shard of {USERS:,} users, at {EVENTS_A_SECOND:,} events a second:")
    row("  counting and summarising, an event", f"{count * 1e6:.2f} us")
    row("  checkpoints, an event", f"{store * 1e6:.2f} us", f"{stored:.0f} bytes")
    row(
        "  a summary with no new event",
        f"{summarising * 1e3:.1f} ms",
        f"{sum(map(len, answer)):,} bytes",
    )
    row("  state, a user", f"{shard.experiment.weigh()[1] / USERS:.0f} bytes")
    row("  restoring it", f"{restoring:.1f} s")


def look(partitions: int) -> None:
    """What the decider does with a mark's answers, once the client has fetched them."""
    terms, random = Contract.parse(CONTRACT), np.random.default_rng(0)
    decider, *shards = (Experiment(terms) for _ in range(partitions + 1))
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
            row(f"{client}, CPU an event", "in all", "the decider")
            # In turn, so that a busy machine slows all alike.
            rounds = [
                [by_workers(broker, topic, client, n) for n in range(4)] for _ in range(REPEATS)
            ]
            for count, tries in enumerate(zip(*rounds, strict=True)):
                seconds = min(tries, key=sum)
                cells = [sum(seconds), seconds[0]] if count else seconds
                name = f"  {count} worker{'s' * (count > 1)}" if count else "  one process"
                row(name, *(f"{each / EVENTS * 1e6:.2f} us" for each in cells))
    large_shard()
    for partitions in (4, 16, 64, 256):
        look(partitions)
