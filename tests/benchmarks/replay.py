"""`replay` with all its looks, beside DuckDB reading, de-duplicating and grouping by user."""

import tempfile
from functools import partial
from pathlib import Path

import duckdb

from monitor import Contract
from monitor.offline.replay import replay
from monitor.sources.files import Dialect, Log
from tests.benchmarks.workload import CONTRACT, cpu_seconds, events, plain_totals, show

EVENTS = 1_000_000
FILES = {
    "log.csv": "ts",
    "log.jsonl": "ts",
    "log.parquet": "ts",
    "shuffled.parquet": "hash(event_id)",
}


def ours(path: Path) -> None:
    contract = Contract.parse(CONTRACT)
    report = replay(contract, Log(contract, [path], Dialect()), lambda step, done: None)
    assert report.events.control + report.events.canary == EVENTS
    assert report.verdict == "promote"  # After a stop there would be no more looks to pay for.


def grouped(path: Path) -> None:
    with duckdb.connect() as database:
        database.sql(
            "SELECT user_id, arm, count(*), sum(error::INTEGER), sum(latency_ms)"
            f" FROM (SELECT DISTINCT ON (event_id) * FROM '{path}') GROUP BY ALL"
        ).to_arrow_table()


def plain(path: Path) -> None:
    with path.open("rb") as lines:
        plain_totals(lines)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        database.register("events", events(EVENTS))
        for name, order in FILES.items():
            path = Path(folder, name)
            database.execute(f"COPY (SELECT * FROM events ORDER BY {order}) TO '{path}'")
            seconds, rival = cpu_seconds(partial(ours, path)), cpu_seconds(partial(grouped, path))
            show(f"replay {name}", EVENTS, seconds, f"{rival / seconds:.2f}x DuckDB")
            show(f"  DuckDB on {name}", EVENTS, rival)
            if path.suffix == ".jsonl":
                rival = cpu_seconds(partial(plain, path), repeats=2)
                show("  json and dicts", EVENTS, rival, f"replay is {rival / seconds:.2f}x this")
