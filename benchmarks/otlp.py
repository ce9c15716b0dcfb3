"""OTLP spans, from an exporter's messages to a verdict, beside a plain loop over them."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.workload import cpu_seconds, show
from monitor import Contract, Run
from monitor.rollout.ingestor import Ingestor
from monitor.rollout.runner import Runner
from monitor.rollout.stored import StoredRun
from monitor.sources.bodies import otlp_message
from monitor.sources.source import Position
from monitor.sources.spool import Spool, received

BATCHES, SPANS_A_BATCH = 400, 512
CONTRACT = """
name = "shop"
assignment.scheme = "per_request"

[events]
user = "user.id"
arm = "service.version"
control = "1"
canary = "2"
host = "k8s.pod.name"
route = "http.route"
where = { "span.kind" = "server" }

[metrics.errors]
field = "http.response.status_code"
when = { at_least = 500 }
kind = "rate"
better = "lower"
margin = { relative = 0.25 }

[metrics.p95]
field = "span.duration_ms"
kind = "quantile"
quantile = 0.95
better = "lower"
margin = { relative = 0.1 }
"""


def batch(number: int, random: np.random.Generator) -> TracesData:
    """Server spans with twelve attributes each, as HTTP instrumentation writes them."""
    data = TracesData()
    group = data.resource_spans.add()
    names = {"service.name": "shop", "service.version": str(1 + number % 2)}
    _set(group.resource, names | {"k8s.pod.name": f"shop-{number % 8}"})
    spans = group.scope_spans.add().spans
    for at in range(SPANS_A_BATCH):
        end, item = int((1.8e9 + number + at / SPANS_A_BATCH) * 1e9), int(random.integers(10**5))
        span = spans.add(trace_id=random.bytes(16), span_id=random.bytes(8), name="GET", kind=2)
        span.start_time_unix_nano = end - int(random.lognormal(4, 0.5) * 1e6)
        span.end_time_unix_nano = end
        request = {"http.request.method": "GET", "http.route": "/items/{id}", "url.scheme": "https"}
        request |= {"url.path": f"/items/{item}", "user_agent.original": "Mozilla/5.0 (X11; Linux)"}
        request |= {"server.address": "shop", "server.port": 443, "network.protocol.version": "2"}
        request |= {"client.address": f"10.0.0.{item % 250}", "client.port": item % 60_000}
        status = 500 if random.random() < 0.02 else 200
        _set(span, request | {"user.id": f"u{item}", "http.response.status_code": status})
    return data


def _set(owner, attributes: dict) -> None:
    for key, value in attributes.items():
        kind = "int_value" if isinstance(value, int) else "string_value"
        owner.attributes.add(key=key, value={kind: value})


def as_json(data: TracesData) -> bytes:
    def pairs(owner) -> list[dict]:
        return [
            {"key": pair.key, "value": {"stringValue": text} if text else {"intValue": str(number)}}
            for pair in owner.attributes
            for text, number in [(pair.value.string_value, pair.value.int_value)]
        ]

    (group,) = data.resource_spans
    spans = [
        {
            "traceId": span.trace_id.hex(),
            "spanId": span.span_id.hex(),
            "name": span.name,
            "kind": span.kind,
            "startTimeUnixNano": str(span.start_time_unix_nano),
            "endTimeUnixNano": str(span.end_time_unix_nano),
            "attributes": pairs(span),
        }
        for span in group.scope_spans[0].spans
    ]
    own = {"resource": {"attributes": pairs(group.resource)}, "scopeSpans": [{"spans": spans}]}
    return msgspec.json.encode({"resourceSpans": [own]})


def plain_loop(messages: list[bytes]) -> list[dict]:
    """Only decodes: each span's attributes as a dictionary."""
    return [
        {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
        for message in messages
        for group in TracesData.FromString(message).resource_spans
        for scoped in group.scope_spans
        for span in scoped.spans
    ]


def receive_and_count(messages: list[bytes]) -> None:
    """All that `run --receive` does with them, but for HTTP and checkpoints."""
    contract = Contract.parse(CONTRACT)
    stored = StoredRun(experiment="", run=Run(), contract_text="", origin="", position=Position())
    runner, ingestor = Runner.new(contract), Ingestor(contract, stored)
    with tempfile.TemporaryDirectory() as folder, closing(Spool(Path(folder), 10**9)) as spool:
        for message in messages:
            spool.append(otlp_message(message))
        origin = received(Path(folder))
        decoder = origin.decoder(contract.fields_of(None))
        with closing(origin.open(Position())) as source:
            while (reading := source.read(())).messages.values:
                ingestor.take(runner, reading, decoder.tabulate(reading.messages.values), 2e9)
                while ingestor.step(runner):
                    pass
    events = runner.look().events
    assert events.control + events.canary == BATCHES * SPANS_A_BATCH


def main() -> None:
    random = np.random.default_rng(0)
    batches = [batch(number, random) for number in range(BATCHES)]
    binary = [each.SerializeToString() for each in batches]
    for name, job in {
        "A plain loop over Protobuf, decoding only": partial(plain_loop, binary),
        "Protobuf, stored and counted": partial(receive_and_count, binary),
        "JSON, stored and counted": partial(receive_and_count, list(map(as_json, batches))),
    }.items():
        show(name, BATCHES * SPANS_A_BATCH, cpu_seconds(job, 2))
