"""The events, contracts, rivals, clock and printing that the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor import Contract, Report
from monitor.analysis.replay import replay
from monitor.analysis.simulated import SCENARIOS, Traffic
from monitor.engine import Engine
from monitor.sources.files import Dialect, Log

_HEAD = 'name = "benchmark"\nrollout.shares = [0.5]\n'
_OTHER_FIELDS, _BATCH = 17, 10_000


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

_LATER = ', source = "later"'
JOINS = {  # Lines of a contract, for the mean of the outcomes of `logs`.
    "by user": "sources.later = {}\n"
    + metric("latency_ms", "mean", 0.5, _LATER + ', per_user = "sum", window = "1m"'),
    "by request": 'sources.later.request = "about"\n' + metric("latency_ms", "mean", 0.5, _LATER),
}


CANARIES = list("abcdefghijklmnopqrst")


def several(count: int) -> str:
    """`CONTRACT` for the first `count` of `CANARIES`, which have half of the users together."""
    return CONTRACT.replace("[0.5]", f"[{0.5 / count}]\nevents.canaries = {CANARIES[:count]}")


def copies(text: str, count: int) -> list[str]:
    """So many experiments on the same events. The first keeps the name "benchmark"."""
    return [text.replace('"benchmark"', f'"benchmark{n or ""}"', 1) for n in range(count)]


def events(count: int, *, text_ids: bool = True, wide: bool = False) -> pa.Table:
    """A harmless rollout at 1,000 events a second, with a user for every 10 events.

    As JSON an event has 7 fields in 120 bytes, and a `wide` one 40 in 880.
    """
    random = np.random.default_rng(0)
    traffic = Traffic(SCENARIOS["harmless"], "", random, users=count // 10, events_per_second=1000)
    table = pa.table(traffic.serve(count / 900 + 10, 0.5))[:count]
    table = table.set_column(1, "ts", pa.array(table["ts"].to_numpy().round(3)))
    for name, column in _more_fields(table, random).items() if wide else ():
        table = table.append_column(name, pa.chunked_array([column]))
    for name in ("event_id", "user_id") if text_ids else ():
        table = table.set_column(table.column_names.index(name), name, _spell(name[0], table[name]))
    return table.combine_chunks()


def _more_fields(table: pa.Table, random: np.random.Generator) -> dict:
    size, user = len(table), table["user_id"].to_numpy()
    fields = {
        "region": _spell("region", user % 10),
        "pod": _spell(table["arm"].combine_chunks(), user % 20),
    }
    fields["tokens"] = random.integers(1, 500, size)
    for n in range(_OTHER_FIELDS):
        fields[f"m{n}"] = random.gamma(4, 25, size).round(1) if n % 2 else random.random(size) < 0.1
    for n in range(13):
        fields[f"header_{n}"] = _spell("text-that-nobody-reads", random.integers(10**4, size=size))
    return fields


def _spell(prefix: object, numbers: object) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.cast(numbers, pa.string()), "-")


def logs(count: int, part: float) -> tuple[pa.Table, pa.Table]:
    """`count` events, of which that `part` are outcomes, each up to a minute after its exposure."""
    random, exposures = np.random.default_rng(1), events(round(count * (1 - part)))
    chosen = exposures.take(random.permutation(len(exposures))[: count - len(exposures)])
    outcomes = {name: chosen[name] for name in ("event_id", "user_id", "latency_ms")}
    times = (chosen["ts"].to_numpy() + random.uniform(0, 60, len(chosen))).round(3)
    return exposures, pa.table(outcomes | {"about": chosen["event_id"], "ts": times}).sort_by("ts")


def in_turns(exposures: pa.Table, outcomes: pa.Table | None = None) -> list[tuple]:
    """Batches, each with its source's name. Those of both sources cover the same times in turn."""
    starts = range(0, len(exposures), _BATCH)
    batches = [(exposures[start : start + _BATCH], None) for start in starts]
    if outcomes is None:
        return batches
    edges = exposures["ts"].to_numpy()[_BATCH::_BATCH]
    cuts = [0, *outcomes["ts"].to_numpy().searchsorted(edges), len(outcomes)]
    later = [(outcomes[start:end], "later") for start, end in pairwise(cuts)]
    return [batch for pair in zip(batches, later, strict=True) for batch in pair]


def ingest(text: str, batches: Iterable[tuple]) -> None:
    """Through the library, with one look at the end."""
    experiment = Engine(Contract.parse(text), merged=True)
    for batch, source in batches:
        experiment.ingest(batch, source)
    assert not any(source.unmatched for source in experiment.look().sources.values())


def saved(table: pa.Table, path: Path) -> Path:
    """In the format that the name says."""
    with duckdb.connect() as database:
        database.register("events", table)
        database.execute(f"COPY events TO '{path}'")
    return path


def replayed(text: str, log: Path, later: Path | None = None) -> Report:
    terms, sources = Contract.parse(text), {"later": [later]} if later else {}
    report = replay(terms, Log(terms, [log], Dialect(), sources), lambda step, done: None)
    assert report.verdict != "stop"  # After a stop there would be no more looks to pay for.
    return report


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


def command_seconds(*words: object, codes: tuple[int, ...] = (0,), given: str = "") -> float:
    """The CPU time of Python with these arguments, and with `given` as its input."""
    before = sum(os.times()[2:4])
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert done.returncode in codes, done.stderr
    return sum(os.times()[2:4]) - before


def row(name: str, *cells: str) -> None:
    """Every figure is printed through this."""
    print(f"{name:<46}{''.join(f' {cell:>11}' for cell in cells)}".rstrip(), flush=True)


def show(name: str, count: int, seconds: float, beside: str = "") -> None:
    row(name, f"{count / seconds:,.0f}", f"events a CPU-second  {beside}")
