"""Protobuf payloads, read by Google's library."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from operator import attrgetter
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from monitor.sources.nested import reach
from monitor.sources.schemas.descriptors import describe
from monitor.sources.schemas.registry import Part

Getter = Callable[[Any], object]

_TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_MAX_DEPTH = 32
_UNFIT = (DecodeError, IndexError, ValueError, json_format.Error)


class Protobuf:
    """One .proto file. A payload starts by saying which of its messages it is."""

    def __init__(self, file: Any) -> None:
        in_order = FileDescriptorProto.FromString(file.serialized_pb).message_type
        self._types = [file.message_types_by_name[kind.name] for kind in in_order]
        self.keys = [field.name for kind in self._types for field in kind.fields]

    def read(self, payloads: Sequence[bytes], fields: Sequence[str]) -> Iterator[Part]:
        kinds: dict[tuple[int, ...], tuple[Any, list[int], list[Any]]] = {}
        for place, payload in enumerate(payloads):
            try:
                path, body = _message_path(payload)
                if path not in kinds:
                    kinds[path] = self._class(path), [], []
                kind, places, messages = kinds[path]
                messages.append(kind.FromString(body))
                places.append(place)
            except _UNFIT:
                pass
        for kind, places, messages in kinds.values():
            yield from _parts(places, messages, [_getter(kind.DESCRIPTOR, each) for each in fields])

    def _class(self, path: tuple[int, ...]) -> Any:
        kind = self._types[path[0]]
        for place in path[1:]:
            kind = kind.nested_types[place]
        return message_factory.GetMessageClass(kind)


def _parts(places: list[int], messages: list[Any], getters: list[Getter]) -> Iterator[Part]:
    """All in one, unless a message has a value that cannot be read, as NaN in a Struct."""
    try:
        yield Part(places, [list(map(getter, messages)) for getter in getters])
    except _UNFIT:
        for place, message in zip(places, messages, strict=True) if len(places) > 1 else ():
            yield from _parts([place], [message], getters)


def parse(text: str, referenced: dict[str, str]) -> Protobuf:
    return Protobuf(describe(text, referenced))


def _message_path(payload: bytes) -> tuple[tuple[int, ...], bytes]:
    """Confluent's prefix: a count, and so many places among nested messages. None is the first.

    >>> _message_path(b"\\x00rest"), _message_path(b"\\x04\\x02\\x00rest")
    (((0,), b'rest'), ((1, 0), b'rest'))
    """
    if not payload[0]:
        return (0,), payload[1:]
    stream = BytesIO(payload)
    if not 0 < (count := _natural(stream)) <= _MAX_DEPTH:
        raise ValueError("the Protobuf message index is malformed")
    return tuple(_natural(stream) for _ in range(count)), stream.read()


def _natural(stream: BytesIO) -> int:
    """A zigzag varint that is not negative."""
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80 and not value & 1:
            return value >> 1
    raise ValueError("the Protobuf message index is malformed")


def _getter(kind: Any, name: str) -> Getter:
    """A field that can be unset is then absent. Any other is 0, false or "", as it was meant."""
    outer, _, rest = name.partition(".")
    field = kind.fields_by_name.get(outer) or kind.fields_by_camelcase_name.get(outer)
    if field is None:
        return lambda message: None
    key = field.name
    if field.is_repeated:
        entry = field.message_type
        if not (rest and entry and entry.GetOptions().map_entry):
            return lambda message: None
        inner, _, rest = rest.partition(".") if entry.fields[1].message_type else (rest, "", "")
        if entry.fields[0].type != field.TYPE_STRING:
            return lambda message: None
        of_entry = _value(entry.fields[1], rest)
        return lambda message: (
            of_entry(entries[inner]) if inner in (entries := getattr(message, key)) else None
        )
    value = _value(field, rest)
    if field.has_presence:
        return lambda message: value(getattr(message, key)) if message.HasField(key) else None
    return attrgetter(key) if value is _same else lambda message: value(getattr(message, key))


def _value(field: Any, rest: str) -> Getter:
    """From a field's value to a plain one, or to what `rest` reaches inside it."""
    if kind := field.message_type:
        if kind.file.name == "google/protobuf/struct.proto":
            path = f"_.{rest}" if rest else "_"
            return lambda inner: reach({"_": json_format.MessageToDict(inner)}, path)
        if kind.full_name in _TIMES and not rest:
            return lambda inner: inner.seconds + inner.nanos / 1e9
        wraps = kind.file.name == "google/protobuf/wrappers.proto"
        return _getter(kind, rest or ("value" if wraps else ""))
    if rest:
        return lambda value: None
    if field.enum_type:
        names = {each.number: each.name for each in reversed(field.enum_type.values)}
        return lambda number: names.get(number) or str(number)
    return bytes.hex if field.type == field.TYPE_BYTES else _same


def _same(value: object) -> object:
    return value
