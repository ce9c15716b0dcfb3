"""Messages are decoded together for speed. Each must give exactly what it gives alone."""

import json
import random
from io import BytesIO

import fastavro
import pytest
from google.protobuf.message_factory import GetMessageClass

from monitor.sources.schemas.descriptors import describe
from monitor.sources.schemas.framed import FramedDecoder
from monitor.sources.schemas.registry import Registry

FIELDS = ["a", "b.c", "span.name"]
INNER = {"type": "record", "name": "B", "fields": [{"name": "c", "type": "long"}]}
AVRO = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "a", "type": ["null", "string", "bytes", {"type": "array", "items": "long"}]},
        {"name": "b", "type": ["null", INNER]},
    ],
}
PROTO = """syntax = "proto3"; import "google/protobuf/struct.proto";
message First { int32 a = 1; google.protobuf.Struct b = 2; }
message Second { optional string a = 1; }"""
SCHEMAS = {"1": ("AVRO", json.dumps(AVRO)), "2": ("PROTOBUF", PROTO), "3": ("JSON", "{}")}


def answer(path):
    if (known := SCHEMAS.get(path.partition("?")[0].rpartition("/")[2])) is None:
        return 404, b'{"error_code": 40403}'
    return 200, json.dumps({"schemaType": known[0], "schema": known[1]}).encode()


@pytest.fixture(scope="module")
def decoder():
    return FramedDecoder(Registry(answer), FIELDS)


@pytest.fixture(scope="module")
def classes():
    return [GetMessageClass(each) for each in describe(PROTO, {}).message_types_by_name.values()]


def event(rng):
    values = [None, rng.randrange(99), rng.random(), "é", True, [1], float("inf")]
    inner = {"c": rng.choice(values)}
    return {"a": rng.choice(values), **rng.choice([{}, {"b": inner}, {"b": json.dumps(inner)}])}


def message(rng, kind, classes):
    events, number = [event(rng) for _ in range(rng.choice([0, 1, 3, 30]))], rng.randrange(99)
    spans = [{"name": f"span {number + at}"} for at in range(len(events))]
    record = {"a": rng.choice([None, "x", b"y", [number]]), "b": rng.choice([None, {"c": number}])}
    fastavro.schemaless_writer(avro := BytesIO(), AVRO, record)
    first = classes[0](a=number, b={"c": rng.choice([number, "z", float("nan")])})
    second = classes[1](a=rng.choice([None, "", "w"]))
    whole = [
        json.dumps(event(rng)).encode(),
        json.dumps([*events, *rng.choice([[], [7]])]).encode(),
        json.dumps({"batch": events}).encode(),
        json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode(),
        b"2030-03-04T09:00:01.123456789Z stdout F " + json.dumps(event(rng)).encode(),
        rng.choice([b"", b" ", b"Starting up", b"7", b"\xff", b"\0\0\0\0\x09?"]),
        b"\0\0\0\0\1" + avro.getvalue(),
        b"\0\0\0\0\2\0" + first.SerializeToString(),
        b"\0\0\0\0\2\2\2" + second.SerializeToString(),
        b"\0\0\0\0\3" + json.dumps(event(rng)).encode(),
    ][kind]
    return whole[:-2] if rng.random() < 0.1 else whole


def rows(decoded):
    values = zip(*decoded.columns.values(), strict=True)
    return [(repr(row), decoded.faults.get(at)) for at, row in enumerate(values)]


@pytest.mark.parametrize("seed", range(40))
def test_each_message_gives_among_others_what_it_gives_alone(seed, decoder, classes):
    rng = random.Random(seed)
    kinds = rng.sample(range(10), rng.choice([1, 2, 10]))
    messages = [message(rng, rng.choice(kinds), classes) for _ in range(15)]
    alone = [rows(decoder.decode([each])) for each in messages]
    together = decoder.decode(messages)
    assert rows(together) == [row for own in alone for row in own]
    assert together.owners.tolist() == [at for at, own in enumerate(alone) for _ in own]
