"""`replay` with all its looks, beside DuckDB reading, de-duplicating and grouping by user.

Each is a whole command, with its start.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import CONTRACT, command_seconds, events, row, saved

EVENTS, FEW_EVENTS, ROUNDS, TARGET = 1_000_000, 1_000, 3, 0.6
FILES = ("log.csv", "log.jsonl", "log.parquet", "shuffled.jsonl")
_GROUP = """
import duckdb, sys
duckdb.sql(
    "CREATE TABLE totals AS SELECT user_id, arm, count(*), sum(error::INTEGER), sum(latency_ms)"
    f" FROM (SELECT DISTINCT ON (event_id) * FROM '{sys.argv[1]}') GROUP BY ALL"
)
"""


def compare(name: str, contract: Path, log: Path) -> None:
    rounds = [  # In turn, so that a busy machine slows both alike.
        (
            # After a stop, whose code is 1, there would be no more looks to pay for.
            command_seconds("-m", "monitor", "replay", contract, log, codes=(0, 3)),
            command_seconds("-c", _GROUP, log),
        )
        for _ in range(ROUNDS)
    ]
    ours, rival = map(min, zip(*rounds, strict=True))
    row(name, f"{ours:.2f} s", f"{rival:.2f} s", f"{rival / ours:.2f}x")


def main() -> None:
    table = events(EVENTS)
    shuffled = table.take(np.random.default_rng(0).permutation(EVENTS))
    row(f"CPU-seconds for {EVENTS:,} events", "replay", "DuckDB", "speed")
    with tempfile.TemporaryDirectory() as folder:
        (contract := Path(folder, "contract.toml")).write_text(CONTRACT)
        for name in FILES:
            compare(
                name, contract, saved(shuffled if "shuffled" in name else table, Path(folder, name))
            )
        few = saved(table[:FEW_EVENTS], Path(folder, "few.jsonl"))
        compare(f"only {FEW_EVENTS:,}, as JSON Lines", contract, few)
    print(f"The target is at least {TARGET:g}x.")
