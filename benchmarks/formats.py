"""Decoding alone, from messages to columns, in each format."""

import io
import json
from functools import partial

import fastavro
import msgspec
from google.protobuf.message_factory import GetMessageClass

from benchmarks.workload import CONTRACT, cpu_seconds, events, show
from monitor import Contract
from monitor.sources.decode import Decoder
from monitor.sources.schemas.descriptors import describe
from monitor.sources.schemas.framed import FramedDecoder
from monitor.sources.schemas.registry import Registry

EVENTS = 100_000
TYPES = {"event_id": "string", "ts": "double", "user_id": "string", "arm": "string"}
TYPES |= {"share": "double", "error": "bool", "latency_ms": "double"}
FRAME = b"\0\0\0\0\1"


def framed_decoder(kind: str, schema: str) -> Decoder:
    answer = json.dumps({"schemaType": kind, "schema": schema}).encode()
    return FramedDecoder(
        Registry(lambda path: (200, answer)), Contract.parse(CONTRACT).fields_of(None)
    )


def avro(rows: list[dict]) -> tuple[Decoder, list[bytes]]:
    fields = [{"name": name, "type": t.replace("bool", "boolean")} for name, t in TYPES.items()]
    schema = {"type": "record", "name": "Event", "fields": fields}
    parsed, messages = fastavro.parse_schema(schema), []
    for row in rows:
        fastavro.schemaless_writer(payload := io.BytesIO(), parsed, row)
        messages.append(FRAME + payload.getvalue())
    return framed_decoder("AVRO", json.dumps(schema)), messages


def protobuf(rows: list[dict]) -> tuple[Decoder, list[bytes]]:
    fields = [f"{kind} {name} = {number};" for number, (name, kind) in enumerate(TYPES.items(), 1)]
    schema = f'syntax = "proto3"; message Event {{ {" ".join(fields)} }}'
    event = GetMessageClass(describe(schema, {}).message_types_by_name["Event"])
    messages = [FRAME + b"\0" + event(**row).SerializeToString() for row in rows]
    return framed_decoder("PROTOBUF", schema), messages


def main() -> None:
    rows = events(EVENTS).to_pylist()
    plain = Decoder(Contract.parse(CONTRACT).fields_of(None)), list(map(msgspec.json.encode, rows))
    for name, (decoder, messages) in {
        "JSON": plain,
        "Avro": avro(rows),
        "Protobuf": protobuf(rows),
    }.items():
        assert decoder.decode(messages).columns["latency_ms"] == [row["latency_ms"] for row in rows]
        show(name, EVENTS, cpu_seconds(partial(decoder.tabulate, messages)))
