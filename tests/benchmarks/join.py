"""A join of exposures and outcomes, beside one source with as many events and metrics."""

import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from monitor import Contract, Experiment
from monitor.offline.replay import replay
from monitor.sources.files import Dialect, Log
from tests.benchmarks.kafka import filled_topic, monitor_seconds
from tests.benchmarks.workload import CONTRACT, cpu_seconds, events, show
from tests.parts.kafka import Broker

EVENTS, BATCH = 1_000_000, 10_000
_EXPOSURES = "rollout.min_duration = 0" + CONTRACT.replace("metrics.latency_ms = {", "# {")
JOINS = {
    "by user, in a window": _EXPOSURES
    + """
    [sources.later]
    [metrics.latency_ms]
    source = "later"
    kind = "mean"
    better = "lower"
    per_user = "sum"
    window = "5m"
    margin = { relative = 0.5 }
    """,
    "by request": _EXPOSURES
    + """
    [sources.later]
    request = "about"
    [metrics.latency_ms]
    source = "later"
    kind = "mean"
    better = "lower"
    margin = { relative = 0.5 }
    """,
}


def logs(count: int, part: float) -> tuple[pa.Table, pa.Table]:
    """`count` events, of which that `part` are outcomes, each up to a minute after its exposure."""
    random, exposures = np.random.default_rng(1), events(round(count * (1 - part)))
    chosen = exposures.take(random.permutation(len(exposures))[: count - len(exposures)])
    outcomes = {name: chosen[name] for name in ("event_id", "user_id", "latency_ms")}
    times = (chosen["ts"].to_numpy() + random.uniform(0, 60, len(chosen))).round(3)
    return exposures, pa.table(outcomes | {"about": chosen["event_id"], "ts": times}).sort_by("ts")


def in_turns(exposures: pa.Table, outcomes: pa.Table) -> list[tuple[pa.Table, str | None]]:
    """Batches of both sources, each pair covering the same time."""
    edges = exposures["ts"].to_numpy()[BATCH::BATCH]
    cuts = [0, *outcomes["ts"].to_numpy().searchsorted(edges), len(outcomes)]
    batches: list[tuple[pa.Table, str | None]] = []
    for number in range(len(cuts) - 1):
        batches.append((exposures[number * BATCH : (number + 1) * BATCH], None))
        batches.append((outcomes[cuts[number] : cuts[number + 1]], "later"))
    return batches


def ingest(text: str, batches: list[tuple[pa.Table, str | None]]) -> Experiment:
    experiment = Experiment(Contract.parse(text), merged=True)
    for batch, source in batches:
        experiment.ingest(batch, source)
    assert not any(source.unmatched for source in experiment.look().sources.values())
    return experiment


def replay_files(text: str, exposures: Path, sources: dict[str, list[Path]]) -> None:
    contract = Contract.parse(text)
    report = replay(contract, Log(contract, [exposures], Dialect(), sources), lambda *_: None)
    assert report.verdict != "stop"  # After a stop there would be no more looks to pay for.


def saved(table: pa.Table, path: Path) -> Path:
    with duckdb.connect() as database:
        database.register("events", table)
        database.execute(f"COPY events TO '{path}'")
    return path


def rates(folder: Path) -> None:
    single = events(EVENTS)
    batches = [(single[start : start + BATCH], None) for start in range(0, EVENTS, BATCH)]
    library = cpu_seconds(partial(ingest, CONTRACT, batches), 2)
    replayed = cpu_seconds(
        partial(replay_files, CONTRACT, saved(single, folder / "0.jsonl"), {}), 2
    )
    show("one source, library", EVENTS, library)
    show("one source, replay of JSON Lines", EVENTS, replayed)
    for part in (0.1, 0.5):
        exposures, outcomes = logs(EVENTS, part)
        files = (
            saved(exposures, folder / "1.jsonl"),
            {"later": [saved(outcomes, folder / "2.jsonl")]},
        )
        for name, text in JOINS.items():
            for way, job, alone in (
                ("library", partial(ingest, text, in_turns(exposures, outcomes)), library),
                ("replay", partial(replay_files, text, *files), replayed),
            ):
                seconds = cpu_seconds(job, 2)
                label = f"{name}, {part:.0%} outcomes, {way}"
                show(label, EVENTS, seconds, f"{alone / seconds:.2f}x one source")


def on_the_broker(folder: Path) -> None:
    exposures, outcomes = logs(EVENTS, 0.5)
    with Broker(folder / "broker") as broker:
        single, first, later = (
            filled_topic(broker, table) for table in (events(EVENTS), exposures, outcomes)
        )
        start = monitor_seconds(broker, broker.create_topic(), 0)
        alone = monitor_seconds(broker, single, EVENTS) - start
        show("one source, monitor run", EVENTS, alone)
        for name, text in JOINS.items():
            options = "--source", f"later={later}"
            seconds = monitor_seconds(broker, first, len(exposures), text, *options) - start
            label = f"{name}, 50% outcomes, run"
            show(label, EVENTS, seconds, f"{alone / seconds:.2f}x one source")


def memory() -> None:
    """Outcomes that match nothing are the worst case: each might yet be claimed."""
    experiment = Experiment(Contract.parse(JOINS["by user, in a window"]), merged=True)
    for million in range(1, 5):
        numbers = np.arange(million * 10**6, (million + 1) * 10**6)
        batch = {"event_id": numbers, "user_id": numbers, "ts": numbers, "latency_ms": numbers}
        experiment.ingest(batch, "later")
        size = sum(part.nbytes for part in experiment.changes(everything=True).values())
        print(f"state after {million} million unmatched outcomes: {size / 1e6:.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rates(Path(folder))
        on_the_broker(Path(folder))
    memory()
