"""Avro payloads, read by fastavro."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from typing import Any

import fastavro

from monitor.sources.nested import reach
from monitor.sources.schemas.registry import BadSchema, Part

_PLAIN = {str, int, float, bool, type(None)}


@dataclass(frozen=True)
class Avro:
    schema: Any
    keys: Sequence[str]

    def read(self, payloads: Sequence[bytes], fields: Sequence[str]) -> Iterator[Part]:
        places, records = [], []
        for place, payload in enumerate(payloads):
            stream = BytesIO(payload)
            try:
                record = fastavro.schemaless_reader(stream, self.schema, None)
            except Exception:  # Wrong bytes raise whatever the type that they are taken for does.
                continue
            if isinstance(record, dict) and stream.tell() == len(payload):
                places.append(place)
                records.append(record)
        yield Part(places, [_column(records, field) for field in fields])


def parse(text: str, referenced: Mapping[str, str]) -> Avro:
    named: dict[str, Any] = {}
    try:
        for other in referenced.values():
            fastavro.parse_schema(json.loads(other), named)
        schema = fastavro.parse_schema(json.loads(text), named)
    except Exception as error:  # fastavro checks little, and fails where it stumbles.
        raise BadSchema(f"it is not an Avro schema ({type(error).__name__})") from None
    fields = schema.get("fields", ()) if isinstance(schema, dict) else ()
    return Avro(schema, [str(field["name"]) for field in fields])


def _column(records: list[dict[str, Any]], field: str) -> list[Any]:
    values: list[Any] = [record.get(field) for record in records]
    kinds = set(map(type, values))
    if "." in field or dict in kinds or list in kinds:
        values = [reach(record, field) for record in records]
        kinds = set(map(type, values))
    if kinds <= _PLAIN:
        return values
    return [value if type(value) in _PLAIN else _plain(value) for value in values]


def _plain(value: object) -> float | str:
    """A value of a logical type. The text of a decimal, a date or a UUID is read as any other."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return value.hex() if isinstance(value, bytes) else str(value)
