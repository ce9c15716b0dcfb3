"""The schemas that messages name, from a registry that speaks Confluent's API."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

import msgspec

from monitor.sources.source import Unavailable

log = logging.getLogger(__name__)

# A path's status and body. Raises `Unavailable` if no answer comes.
Get = Callable[[str], tuple[int, bytes]]

ASK_AGAIN_SECONDS = 60.0  # For a schema that was unknown or broken.
_MAX_SCHEMAS, _MAX_REFERENCES = 10_000, 200
_NOT_FOUND = (40401, 40402, 40403)  # A subject, a version, a schema. A wrong URL has none of these.
_EXTRAS = {"AVRO": "avro", "PROTOBUF": "protobuf"}


class BadSchema(Exception):
    """The registry has answered, and there is no usable schema."""


class Part(NamedTuple):
    """Some payloads by their places, in order, and a column of their values for each field."""

    places: list[int]
    columns: list[list[Any]]


class Format(Protocol):
    """Reads what one schema has written."""

    @property
    def keys(self) -> Sequence[str]:
        """Its fields, to show to whoever misspelt one."""

    def read(self, payloads: Sequence[bytes], fields: Sequence[str]) -> Iterator[Part]:
        """A payload that does not fit the schema is in no part."""


class Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int = 0


@dataclass(frozen=True)
class Known:
    """JSON Schema needs no `format`: its payloads are JSON."""

    format: Format | None = None
    usable: bool = True
    until: float = math.inf


class Registry:
    """A schema never changes under its id, so each is fetched once. Threads may share one."""

    def __init__(self, get: Get) -> None:
        self._get = get
        self._known: dict[int, Known] = {}

    def find(self, number: int) -> Known:
        """Raises `Unavailable` unless the registry gives the schema or says that it has none."""
        known = self._known.get(number)
        if known is None or known.until <= time.monotonic():
            try:
                known = Known(self._format(self._schema(f"/schemas/ids/{number}")))
            except BadSchema as problem:
                log.warning("Messages of schema %d count as bad_schema: %s", number, problem)
                known = Known(usable=False, until=time.monotonic() + ASK_AGAIN_SECONDS)
            if len(self._known) >= _MAX_SCHEMAS:
                self._known = {}
            self._known[number] = known
        return known

    def _format(self, schema: Schema) -> Format | None:
        kind = schema.schema_type or "AVRO"
        if kind == "JSON":
            return None
        if (extra := _EXTRAS.get(kind)) is None:
            raise BadSchema(f"its type is {kind[:40]!r}")
        try:
            module = import_module(f"{__package__}.{extra}")
        except ImportError:
            raise Unavailable(
                f"a message is in {extra.title()}, which needs an extra: in the monitor's folder,"
                f" run pip install '.[{extra}]' and restart"
            ) from None
        parsed: Format = module.parse(schema.schema, self._referenced(schema, {}, set()))
        return parsed

    def _referenced(self, schema: Schema, texts: dict[str, str], met: set[str]) -> dict[str, str]:
        """The schemas that it builds on, by name, each after those that it needs itself."""
        for reference in schema.references or ():
            if reference.name not in met:
                met.add(reference.name)
                if len(met) > _MAX_REFERENCES:
                    raise BadSchema(f"it refers to over {_MAX_REFERENCES} others")
                path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                other = self._schema(path, "deleted=true")
                self._referenced(other, texts, met)
                texts[reference.name] = other.schema
        return texts

    def _schema(self, path: str, *options: str) -> Schema:
        """Only Protobuf is asked for in compiled form: for other types, some registries fail."""
        schema = self._fetch("?".join([path, *options]))
        if schema.schema_type == "PROTOBUF":
            with suppress(Unavailable):  # Its text will do, though that takes a compiler.
                return self._fetch(f"{path}?{'&'.join(['format=serialized', *options])}")
        return schema

    def _fetch(self, path: str) -> Schema:
        status, body = self._get(path)
        try:
            if status == 200:
                return msgspec.json.decode(body, type=Schema)
            if status == 404 and msgspec.json.decode(body, type=_Refusal).error_code in _NOT_FOUND:
                raise BadSchema("the registry does not know it, or one that it refers to")
        except msgspec.DecodeError:
            pass
        hint = {
            200: " with no schema: check --schema-registry",
            404: ": check --schema-registry",
            **dict.fromkeys((401, 403), ": check MONITOR_REGISTRY_USERNAME and its password"),
        }
        raise Unavailable(f"the schema registry answered {status}{hint.get(status, '')}")
