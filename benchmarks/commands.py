"""Whole commands, with their start, on a small input and on two large ones, in CPU-seconds.

The inputs are events for the commands that read a log, and results for the offline gate.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.workload import CONTRACT, command_seconds, events, row, saved

SIZES = (1_000, 100_000, 1_000_000)
EVENTS_A_RESULT = 10  # Evaluations are smaller than logs.


def on_logs(size: int, folder: Path) -> Iterator[tuple[str, float]]:
    (contract := folder / "contract.toml").write_text(CONTRACT)
    log, record = saved(events(size), folder / "log.jsonl"), folder / "record.json"
    for name, *words in (
        ("init", log),
        ("check", contract, log),
        ("readout", contract, log),
        ("replay --record", record, contract, log),
        ("verify", record),
        ("replay --html", folder / "report.html", contract, log),
    ):
        yield name, command_seconds("-m", "monitor", *name.split(), *words, codes=(0, 3))


def on_results(size: int, folder: Path) -> Iterator[tuple[str, float]]:
    """Equal systems, so that no gate ends early."""
    random, items = np.random.default_rng(0), np.arange(size)
    scores = (random.random((2, size)) < 0.7).astype(int)
    sides = {"item": items, "baseline": scores[0], "candidate": scores[1]}
    table, ids = saved(pa.table(sides), folder / "results.csv"), folder / "items.txt"
    ids.write_text("\n".join(map(str, items)))
    lines = "\n".join(map(json.dumps, pa.table(sides).to_pylist()))
    for name, *words in (
        ("compare", table, "--baseline", "baseline", "--candidate", "candidate"),
        ("judge", table, "--judge", "baseline", "--label", "candidate"),
        ("sequential", ids),
    ):
        yield name, command_seconds("-m", "monitor", name, *words, codes=(0, 1, 3), given=lines)


def main() -> None:
    for timed, unit, sizes in (
        (on_logs, "Events", SIZES),
        (on_results, "Items", [size // EVENTS_A_RESULT for size in SIZES]),
    ):
        columns = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                columns.append(dict(timed(size, Path(folder))))
        row(unit, *(f"{size:,}" for size in sizes))
        for name in columns[0]:
            row(f"  {name}", *(f"{column[name]:.2f} s" for column in columns))
