"""The events, the contract, the plain rival and the clock that the benchmarks share."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.sources.simulated import SCENARIOS, Traffic

CONTRACT = """
name = "benchmark"
rollout.shares = [0.5]
metrics.error = { kind = "rate", better = "lower", margin = { relative = 0.25 } }
metrics.latency_ms = { kind = "mean", better = "lower", margin = { relative = 0.05 } }

[metrics.p95]
field = "latency_ms"
kind = "quantile"
quantile = 0.95
better = "lower"
margin = { relative = 0.1 }
"""


def events(count: int, *, text_ids: bool = True) -> pa.Table:
    """A harmless rollout at 1,000 events a second, with a user for every 10 events."""
    random = np.random.default_rng(0)
    traffic = Traffic(SCENARIOS["harmless"], "", random, users=count // 10, events_per_second=1000)
    table = pa.table(traffic.serve(count / 900 + 10, 0.5))[:count]
    table = table.set_column(1, "ts", pa.array(table["ts"].to_numpy().round(3)))
    for name in ("event_id", "user_id") if text_ids else ():
        spelled = pc.binary_join_element_wise(name[0], table[name].cast(pa.string()), "-")
        table = table.set_column(table.column_names.index(name), name, spelled)
    return table.combine_chunks()


def plain_totals(messages: Iterable[bytes]) -> dict:
    """What anyone would write first: `json`, a set of ids, totals in dicts, and no statistics."""
    seen, totals = set(), defaultdict(lambda: [0, 0, 0.0])
    for message in messages:
        event = json.loads(message)
        if event["event_id"] not in seen:
            seen.add(event["event_id"])
            total = totals[event["user_id"], event["arm"]]
            total[0] += 1
            total[1] += event["error"]
            total[2] += event["latency_ms"]
    return totals


def cpu_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The least of a few runs, over all threads of this process."""
    spent = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        spent.append(time.process_time() - start)
    return min(spent)


def show(name: str, count: int, seconds: float, beside: str = "") -> None:
    print(f"{name:<46}{count / seconds / 1000:>8,.0f}k events a CPU-second  {beside}".rstrip())
