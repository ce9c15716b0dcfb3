"""JSON messages to columns. Each is decoded alone, so that a bad one harms no other."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from monitor.events.columns import Column, Columns, as_arrow

MAX_MESSAGE_BYTES = 4 << 20
_SAMPLES = 4
_AT_ONCE = 2000  # So many messages' Python objects stay in the processor's cache.
_SCALAR = str | int | float | bool | None
_UNDECODABLE = (ValueError, RecursionError)  # msgspec's and Unicode errors are ValueErrors.


@dataclass(frozen=True)
class Decoded:
    """One row for each message. That of a message in `faults` holds only None."""

    columns: dict[str, Any]  # Lists or, from `tabulate`, Arrow arrays.
    faults: dict[int, str]  # By row: the label of a Rejection.
    keys: frozenset[str]  # Of the first few messages, to show to whoever misspelt a field.

    @property
    def size(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    @cached_property
    def table(self) -> Columns:
        """For all runs that read these messages, so that each column is converted once."""
        return Columns(self.columns)


class Decoder:
    """Reads only `fields`, where "a.b" is a key of that name, or else b inside a.

    >>> decoded = Decoder(["id", "http.status"]).decode([b'{"id":7,"http":{"status":500}}', b"{"])
    >>> decoded.columns, decoded.faults
    ({'id': [7, None], 'http.status': [500, None]}, {1: 'not_json'})
    """

    def __init__(self, fields: Iterable[str]) -> None:
        self.fields = tuple(dict.fromkeys(fields))
        # msgspec cannot match keys that JSON has to escape.
        self._escaped = any(char in '"\\' or char < " " for char in "".join(self.fields))
        self._shape = _Shape(() if self._escaped else self.fields)
        decoder = msgspec.json.Decoder(self._shape.type)
        self._decode, self._decode_lines = decoder.decode, decoder.decode_lines

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        rows, odd = self._rows(messages)
        columns = self._shape.columns(rows)
        columns = {name: columns.get(name) or [None] * len(rows) for name in self.fields}
        faults = {}
        for row in odd:
            found = _decode_leniently(messages[row])
            if isinstance(found, str):
                faults[row] = found
            else:
                for name, column in columns.items():
                    column[row] = reach(found, name)
        samples = map(_decode_leniently, messages[:_SAMPLES])
        keys = frozenset(key for found in samples if isinstance(found, dict) for key in found)
        return Decoded(columns, faults, keys)

    def tabulate(self, messages: Sequence[bytes]) -> Decoded:
        """As `decode`, into Arrow columns. For many messages it is the quicker."""
        starts = range(0, len(messages), _AT_ONCE)
        return self.join(self.decode(messages[start : start + _AT_ONCE]) for start in starts)

    def join(self, parts: Iterable[Decoded]) -> Decoded:
        """One after another, in Arrow columns."""
        pieces: dict[str, list[Column]] = {name: [] for name in self.fields}
        faults: dict[int, str] = {}
        keys: frozenset[str] = frozenset()
        start = 0
        for decoded in parts:
            for name, own in pieces.items():
                own.append(as_arrow(decoded.columns[name]))
            faults |= {start + row: fault for row, fault in decoded.faults.items()}
            keys |= decoded.keys
            start += decoded.size
        return Decoded({name: _joined(own) for name, own in pieces.items()}, faults, keys)

    def decode_lines(self, lines: bytes) -> Decoded:
        """As `decode` of each line, but quicker. The last line has its end too.

        >>> Decoder(["id"]).decode_lines(b'{"id":7}\\n{"id":8}{"id":9}\\n').faults
        {1: 'not_json'}
        """
        data = np.frombuffer(lines, np.uint8)
        ends = np.flatnonzero(data == ord("\n"))
        # In JSON, "}" and "{" never meet. So no object spans these lines, and none is empty.
        braced = (data[ends - 1] == ord("}")).all() and (data[ends[:-1] + 1] == ord("{")).all()
        if braced and not self._escaped and len(lines) <= MAX_MESSAGE_BYTES:
            with suppress(*_UNDECODABLE):
                if len(rows := self._decode_lines(lines)) == len(ends):
                    return Decoded(self._shape.columns(rows), {}, frozenset())
        return self.decode(lines.split(b"\n")[:-1])

    def _rows(self, messages: Sequence[bytes]) -> tuple[list[Any], list[int]]:
        """A struct for each message, and the rows left blank since they did not fit one."""
        if not self._escaped and max(map(len, messages), default=0) <= MAX_MESSAGE_BYTES:
            try:
                return list(map(self._decode, messages)), []
            except _UNDECODABLE:
                pass
        rows, odd = [self._shape.blank] * len(messages), []
        for row, message in enumerate(messages):
            if self._escaped or len(message) > MAX_MESSAGE_BYTES:
                odd.append(row)
                continue
            try:
                rows[row] = self._decode(message)
            except _UNDECODABLE:
                odd.append(row)
        return rows, odd


class _Shape:
    """A struct that holds the given fields of a JSON object, and skips all others."""

    def __init__(self, fields: Sequence[str]) -> None:
        inner = defaultdict(list)
        for name in fields:
            outer, dot, rest = name.partition(".")
            if dot and outer not in fields:
                inner[outer].append(rest)
        self._inner = {outer: _Shape(names) for outer, names in inner.items()}
        self._fields = fields
        self._keys = [*fields, *inner]
        attributes = {key: f"f{number}" for number, key in enumerate(self._keys)}
        types: dict[str, Any] = dict.fromkeys(fields, _SCALAR)
        types |= {outer: shape.type | None for outer, shape in self._inner.items()}
        self.type: Any = msgspec.defstruct(
            "Event",
            [(attributes[key], kind, None) for key, kind in types.items()],
            rename={attribute: key for key, attribute in attributes.items()},
            gc=False,
        )
        self.blank = self.type()

    def columns(self, rows: list[Any]) -> dict[str, list[Any]]:
        # Twice as quick as getting each field of each row.
        values: list[Any] = reduce(iadd, map(msgspec.structs.astuple, rows), [])
        own = {key: values[at :: len(self._keys)] for at, key in enumerate(self._keys)}
        columns = {name: own[name] for name in self._fields}
        for outer, shape in self._inner.items():
            objects = [row or shape.blank for row in own[outer]]
            for rest, nested in shape.columns(objects).items():
                name = f"{outer}.{rest}"
                pairs = zip(columns[name], nested, strict=True)
                columns[name] = [inside if flat is None else flat for flat, inside in pairs]
        return columns


def _joined(pieces: list[Column]) -> Column:
    kinds = {piece.type for piece in pieces if piece.null_count < len(piece)}
    if len(kinds) > 1:
        return as_arrow([value for piece in pieces for value in piece.to_pylist()])
    if not kinds:
        return pa.nulls(sum(map(len, pieces)))
    (kind,) = kinds
    typed = [piece if piece.type == kind else pa.nulls(len(piece), kind) for piece in pieces]
    return pa.concat_arrays(typed)


def _decode_leniently(message: bytes) -> dict[str, Any] | str:
    """The object, or a fault. Unlike msgspec, `json` takes NaN, as loggers write it, and a BOM."""
    if len(message) > MAX_MESSAGE_BYTES:
        return "too_large"
    try:
        found = json.loads(message)
    except _UNDECODABLE:
        return "not_json" if message.strip() else "empty"
    return found if isinstance(found, dict) else "not_json"


def reach(found: Any, name: str) -> object:
    """A field of a decoded event, as a value with no depth."""
    while isinstance(found, dict):
        if (value := found.get(name)) is not None:
            return _spell(value) if isinstance(value, dict | list) else value
        outer, dot, name = name.partition(".")
        found = found.get(outer) if dot else None
    return None


def _spell(nested: object) -> str:
    """A list or an object as text, so that it can still be an id, and no column has any depth."""
    try:
        return json.dumps(nested, separators=(",", ":"), default=str)
    except RecursionError:
        return "[...]"
