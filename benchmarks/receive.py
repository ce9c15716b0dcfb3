"""`monitor run --receive`: events over HTTP, stored, counted and judged, without its start."""

import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from benchmarks import otlp
from benchmarks.clients import cpu_seconds
from benchmarks.workload import CONTRACT, events, show
from monitor import Contract
from tests.parts.monitor import TOKEN, Monitor

REQUESTS, MOST_EVENTS, SPANS = 2_000, 300_000, 200 * otlp.SPANS_A_BATCH


def received(contract: str, path: str, kind: str, bodies: list[bytes], count: int) -> float:
    """The monitor's CPU-seconds. One sender waits for each answer."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Monitor(Path(folder), [contract], ["--receive"], {"MONITOR_RECEIVE_TOKEN": TOKEN}) as run,
    ):
        before = cpu_seconds(run)
        for body in bodies:
            run.http.post(path, content=body, headers={"Content-Type": kind}).raise_for_status()
        run.wait_for(Contract.parse(contract).name, events=count)
        return cpu_seconds(run) - before


def main() -> None:
    for size in (1, 100, 10_000):
        table = events(count := min(size * REQUESTS, MOST_EVENTS))
        times = table["ts"].to_numpy()
        table = table.set_column(1, "ts", pa.array(times - times[-1] + time.time()))
        bodies = [msgspec.json.encode(part.to_pylist()) for part in table.to_batches(size)]
        spent = received(CONTRACT, "/v1/events", "application/json", bodies, count)
        show(f"JSON, {size:,} in a request", count, spent)
    random = np.random.default_rng(0)
    batches = [otlp.batch(number, random) for number in range(SPANS // otlp.SPANS_A_BATCH)]
    for kind, bodies in (
        ("x-protobuf", [each.SerializeToString() for each in batches]),
        ("json", list(map(otlp.as_json, batches))),
    ):
        spent = received(otlp.CONTRACT, "/v1/traces", f"application/{kind}", bodies, SPANS)
        show(f"OTLP as {kind}, {otlp.SPANS_A_BATCH} in a request", SPANS, spent)
