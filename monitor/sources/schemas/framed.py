"""Messages that start with a zero byte and a schema's id, to columns. Others are read as JSON."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from monitor.errors import InputError
from monitor.request import Unreachable, check_url, send
from monitor.sources.decode import MAX_MESSAGE_BYTES, Decoded, Decoder
from monitor.sources.schemas.registry import Registry
from monitor.sources.secrets import read_secret
from monitor.sources.source import Unavailable

_FRAME_BYTES = 5


class FramedDecoder(Decoder):
    """Each message is read by the schema that wrote it, so a field that this lacks is absent.

    `decode` raises `Unavailable` while a schema cannot be had, and may then be called again.
    """

    def __init__(self, registry: Registry, fields: Iterable[str]) -> None:
        super().__init__(fields)
        self._registry = registry

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        frames = defaultdict(list)
        for row, message in enumerate(messages):
            if _FRAME_BYTES <= len(message) <= MAX_MESSAGE_BYTES and not message[0]:
                frames[message[1:_FRAME_BYTES]].append(row)
        found = [(self._registry.find(int.from_bytes(id)), rows) for id, rows in frames.items()]
        as_json, binary = list(messages), 0
        for schema, rows in found:
            is_json = schema.usable and not schema.format
            binary += 0 if is_json else len(rows)
            for row in rows:
                as_json[row] = messages[row][_FRAME_BYTES:] if is_json else b"{}"
        if binary < len(messages):
            decoded = super().decode(as_json)
        else:
            decoded = Decoded({field: [None] * binary for field in self.fields}, {}, frozenset())

        columns, keys = [decoded.columns[field] for field in self.fields], set(decoded.keys)
        places = decoded.owners.searchsorted(np.arange(len(messages)))  # Past any envelopes.
        for schema, rows in found:
            unread = np.ones(len(own := places[rows]), np.bool_)
            if schema.format:
                keys.update(schema.format.keys)
                payloads = [messages[row][_FRAME_BYTES:] for row in rows]
                for part in schema.format.read(payloads, self.fields):
                    unread[part.places] = False
                    _fill(columns, own[part.places].tolist(), part.columns)
            if schema.format or not schema.usable:
                fault = "undecodable" if schema.usable else "bad_schema"
                decoded.faults.update(dict.fromkeys(own[unread].tolist(), fault))
        return Decoded(decoded.columns, decoded.faults, frozenset(keys), decoded.envelopes)


def _fill(columns: list[list[Any]], rows: list[int], parts: list[list[Any]]) -> None:
    for column, values in zip(columns, parts, strict=True):
        if len(rows) == len(column):
            column[:] = values
        else:
            for row, value in zip(rows, values, strict=True):
                column[row] = value


def framed_decoder(url: str, environment: Mapping[str, str]) -> Callable[[Iterable[str]], Decoder]:
    """As an `Origin` has it: framed messages are read by the schemas of that registry."""
    base = check_url("--schema-registry", url).rstrip("/")
    headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
    username = read_secret("MONITOR_REGISTRY_USERNAME", environment)
    password = read_secret("MONITOR_REGISTRY_PASSWORD", environment)
    if bool(username) != bool(password):
        raise InputError("set both MONITOR_REGISTRY_USERNAME and MONITOR_REGISTRY_PASSWORD")
    if username:
        pair = f"{username}:{password}".encode(errors="surrogateescape")
        headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"

    def get(path: str) -> tuple[int, bytes]:
        try:
            return send("GET", base + path, None, headers)
        except Unreachable as cause:
            raise Unavailable(f"the schema registry does not answer: {cause}") from None

    return partial(FramedDecoder, Registry(get))
