"""The events, the contract, the plain rival and the clock that the benchmarks share."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.sources.simulated import SCENARIOS, Traffic

_HEAD = 'name = "benchmark"\nrollout.shares = [0.5]\n'
_OTHER_FIELDS = 17


def metric(name: str, kind: str, margin: float, more: str = "") -> str:
    """A guardrail, as one line of a contract. `more` has further keys, each after a comma."""
    terms = f'kind = "{kind}", better = "lower", margin = {{ relative = {margin} }}'
    return f"metrics.{name} = {{ {terms}{more} }}\n"


RATE, MEAN = metric("error", "rate", 0.25), metric("latency_ms", "mean", 0.05)
P95 = metric("p95", "quantile", 0.1, ', field = "latency_ms", quantile = 0.95')


def contract(*lines: str) -> str:
    return _HEAD + "".join(f"{line.strip()}\n" for line in lines)


CONTRACT = contract(RATE, MEAN, P95)
ONE_METRIC = contract(MEAN)
TWENTY_METRICS = contract(  # Of wide events: 10 rates, 9 means and a p95.
    RATE,
    MEAN,
    P95,
    *(metric(f"m{n}", *(("mean", 0.1) if n % 2 else ("rate", 0.25))) for n in range(_OTHER_FIELDS)),
)


def copies(text: str, count: int) -> list[str]:
    """So many experiments on the same events. The first keeps the name "benchmark"."""
    return [text.replace('"benchmark"', f'"benchmark{n or ""}"', 1) for n in range(count)]


def events(count: int, *, text_ids: bool = True, wide: bool = False) -> pa.Table:
    """A harmless rollout at 1,000 events a second, with a user for every 10 events.

    As JSON an event has 7 fields in 130 bytes, and a `wide` one 40 in 900.
    """
    random = np.random.default_rng(0)
    traffic = Traffic(SCENARIOS["harmless"], "", random, users=count // 10, events_per_second=1000)
    table = pa.table(traffic.serve(count / 900 + 10, 0.5))[:count]
    table = table.set_column(1, "ts", pa.array(table["ts"].to_numpy().round(3)))
    for name, column in _more_fields(table["user_id"].to_numpy(), random).items() if wide else ():
        table = table.append_column(name, pa.array(column))
    for name in ("event_id", "user_id") if text_ids else ():
        table = table.set_column(table.column_names.index(name), name, _spell(name[0], table[name]))
    return table.combine_chunks()


def _more_fields(user: np.ndarray, random: np.random.Generator) -> dict:
    size = len(user)
    fields = {"region": _spell("region", user % 10), "pod": _spell("pod", user % 40)}
    fields["tokens"] = random.integers(1, 500, size)
    for n in range(_OTHER_FIELDS):
        fields[f"m{n}"] = random.gamma(4, 25, size).round(1) if n % 2 else random.random(size) < 0.1
    for n in range(13):
        fields[f"header_{n}"] = _spell("text-that-nobody-reads", random.integers(10**4, size=size))
    return fields


def _spell(prefix: str, numbers: object) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.cast(numbers, pa.string()), "-")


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
