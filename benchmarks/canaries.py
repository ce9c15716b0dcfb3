"""The same events as one canary and as five: the CPU time of five, over that of one."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.workload import (
    CANARIES,
    CONTRACT,
    cpu_seconds,
    events,
    in_turns,
    ingest,
    replayed,
    row,
    saved,
    several,
)

LABELS, FIVE = np.array(["control", *CANARIES]), several(5)


def main() -> None:
    one = events(500_000)
    user = events(500_000, text_ids=False)["user_id"].to_numpy()
    arms = LABELS[(1 + user % 5) * (one["arm"].to_numpy() == "canary")]
    five = one.drop_columns(["arm", "share"]).append_column("arm", pa.array(arms))
    cases = (CONTRACT, one), (FIVE, five.append_column("share", pa.array(np.full(len(arms), 0.1))))
    row("", "one", "five", "ratio")
    show("library, one look", [partial(ingest, text, in_turns(table)) for text, table in cases])
    with TemporaryDirectory() as folder:
        for kind in ("json", "parquet"):
            logs = [saved(table, Path(folder, f"{n}.{kind}")) for n, (_, table) in enumerate(cases)]
            jobs = [
                partial(replayed, text, log) for (text, _), log in zip(cases, logs, strict=True)
            ]
            show(f"replay of {kind}", jobs)


def show(name: str, jobs: list[partial]) -> None:
    one, five = (cpu_seconds(job, 2) for job in jobs)
    row(name, f"{one:.2f}s", f"{five:.2f}s", f"{five / one:.2f}")
