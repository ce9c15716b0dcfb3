"""Messages to columns. Each is decoded alone, so that a bad one harms no other."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from monitor.arrays import Mask, Rows
from monitor.events.columns import Column, Columns, as_arrow
from monitor.sources.envelopes import WRAPPING, Contents, Opener, events_lost
from monitor.sources.nested import opened, reach
from monitor.sources.prefixes import BEFORE_JSON, unprefixed

MAX_MESSAGE_BYTES = 4 << 20
_SAMPLES = 4
_PLAIN_TEXT = re.compile(rb"(?!%b)\[?[\w:#<-]" % BEFORE_JSON.pattern)
_AT_ONCE = 2000  # So many messages' Python objects stay in the processor's cache.
_SCALAR = str | int | float | bool | None
_UNDECODABLE = (ValueError, RecursionError)  # msgspec's and Unicode errors are ValueErrors.


@dataclass(frozen=True)
class Decoded:
    """One row for each message, but for an envelope one for each of its events, and never none.

    A row in `faults` holds only None.
    """

    columns: dict[str, Any]  # Lists or, from `tabulate`, Arrow arrays.
    faults: dict[int, str]  # By row: the label of a Rejection.
    keys: frozenset[str]  # Of the first few messages, to show to whoever misspelt a field.
    envelopes: dict[int, int] = field(default_factory=dict)  # By message: its number of rows.

    @property
    def size(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    @property
    def messages(self) -> int:
        return self.size - sum(self.envelopes.values()) + len(self.envelopes)

    @cached_property
    def owners(self) -> Rows:
        """Each row's message."""
        rows = np.ones(self.messages, np.intp)
        rows[list(self.envelopes)] = list(self.envelopes.values())
        return np.arange(self.messages).repeat(rows)

    @cached_property
    def batched(self) -> Mask:
        """Whether each row came in an envelope."""
        if not self.envelopes:
            return np.zeros(self.size, np.bool_)
        return np.isin(self.owners, list(self.envelopes))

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
        self._opener = Opener(self.fields)
        self._telling = [name for name in self.fields if name.partition(".")[0] not in WRAPPING]

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        if messages and BEFORE_JSON.match(messages[0]):  # Failing on each would be slow.
            messages = list(map(unprefixed, messages))
        rows, odd = self._rows(messages)
        if any(BEFORE_JSON.match(messages[row]) for row in odd):
            rows, odd = self._rows(messages := list(map(unprefixed, messages)))
        columns = self._columns(rows)
        outer = {
            row: found
            for row in sorted({*odd, *self._blank_rows(columns, len(rows))})
            if (found := self._opener.open(messages[row])) is not None
        }
        faults = self._mend(columns, messages, [row for row in odd if row not in outer])
        faults |= {row: found for row, found in outer.items() if isinstance(found, str)}
        contents = {row: found for row, found in outer.items() if not isinstance(found, str)}
        for row, fault in faults.items():
            if fault != "filtered" and (lost := events_lost(messages[row])) > 1:
                contents[row] = [b"{}"] * lost
        keys = _keys(each for row, each in enumerate(messages[:_SAMPLES]) if row not in outer)
        decoded = Decoded(columns, faults, keys)
        return self._with_contents(decoded, contents) if contents else decoded

    def tabulate(self, messages: Sequence[bytes]) -> Decoded:
        """As `decode`, into Arrow columns. For many messages it is the quicker."""
        if messages and all(map(_PLAIN_TEXT.match, messages)):  # Failing on each would be slow.
            blank, faults = pa.nulls(len(messages)), dict.fromkeys(range(len(messages)), "not_json")
            if max(map(len, messages)) <= MAX_MESSAGE_BYTES:
                return Decoded(dict.fromkeys(self.fields, blank), faults, frozenset())
        starts = range(0, len(messages), _AT_ONCE)
        return self.join(self.decode(messages[start : start + _AT_ONCE]) for start in starts)

    def join(self, parts: Iterable[Decoded]) -> Decoded:
        """One after another, in Arrow columns."""
        pieces: dict[str, list[Column]] = {name: [] for name in self.fields}
        faults: dict[int, str] = {}
        keys: frozenset[str] = frozenset()
        envelopes: dict[int, int] = {}
        start = messages = 0
        for decoded in parts:
            for name, own in pieces.items():
                own.append(as_arrow(decoded.columns[name]))
            faults |= {start + row: fault for row, fault in decoded.faults.items()}
            keys |= decoded.keys
            envelopes |= {messages + at: rows for at, rows in decoded.envelopes.items()}
            start, messages = start + decoded.size, messages + decoded.messages
        columns = {name: _joined(own) for name, own in pieces.items()}
        return Decoded(columns, faults, keys, envelopes)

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
                    columns = self._shape.columns(rows)
                    if not self._blank_rows(columns, len(rows)):
                        return Decoded(columns, {}, frozenset())
        return self.decode(lines.split(b"\n")[:-1])

    def _columns(self, rows: list[Any]) -> dict[str, list[Any]]:
        columns = self._shape.columns(rows)
        return {name: columns.get(name) or [None] * len(rows) for name in self.fields}

    def _blank_rows(self, columns: dict[str, list[Any]], size: int) -> Sequence[int]:
        """Those with no field of an event. An envelope that fits the struct is among them."""
        if any(all(columns[name]) for name in self._telling):  # Nearly always, and quick.
            return ()
        rows: Sequence[int] = range(size)
        for column in map(columns.__getitem__, self._telling):
            rows = [row for row in rows if column[row] is None]
        return rows

    def _mend(
        self, columns: dict[str, list[Any]], messages: Sequence[bytes], rows: Iterable[int]
    ) -> dict[int, str]:
        """Fill in rows that did not fit the struct. Gives the faults of those that stay blank."""
        faults = {}
        for row in rows:
            found = _decode_leniently(messages[row])
            if isinstance(found, str):
                faults[row] = found
            else:
                for name, column in columns.items():
                    column[row] = reach(found, name)
        return faults

    def _with_contents(self, outer: Decoded, contents: dict[int, Contents]) -> Decoded:
        """With the row of each envelope replaced by those of its events."""
        contents = dict(sorted(contents.items()))
        in_json: list[Any] = reduce(iadd, _of_kind(contents, bytes), [])
        rows, odd = self._rows(in_json)  # Of all envelopes at once, since each may hold only a few.
        inner_faults = self._mend(columns := self._columns(rows), in_json, odd)
        for flat in (flats := _of_kind(contents, dict)):
            for name, column in columns.items():
                column += [event.get(name) for event in flat]

        # Each new row's place among the outer rows, then the events in JSON, then the flat ones.
        places: list[int] = []
        faults: dict[int, str] = {}
        done = 0
        nexts = {bytes: outer.size, dict: outer.size + len(in_json)}
        for row in sorted({*contents, *outer.faults}):
            places += range(done, row)
            first, size, done = row, 1, row + 1
            if events := contents.get(row):
                first, size = nexts[kind := type(events[0])], len(events)
                nexts[kind] += size
            if row in outer.faults:
                faults |= dict.fromkeys(range(len(places), len(places) + size), outer.faults[row])
            places += range(first, first + size)
        places += range(done, outer.size)
        if broken := {outer.size + at: fault for at, fault in inner_faults.items()}:
            faults |= {row: broken[at] for row, at in enumerate(places) if at in broken}

        if len(contents) < outer.size or (flats and in_json):
            for name, column in outer.columns.items():
                column = column + columns[name]
                columns[name] = [column[at] for at in places]
        keys = _keys(events[0] for events in _of_kind(contents, bytes)[:_SAMPLES])
        keys = keys.union(outer.keys, *(flat[0] for flat in flats))
        return Decoded(columns, faults, keys, {row: len(each) for row, each in contents.items()})

    def _rows(self, messages: Sequence[bytes]) -> tuple[list[Any], list[int]]:
        """A struct for each message, and the rows left blank since they did not fit one."""
        if self._escaped or sum(map(len, messages)) > MAX_MESSAGE_BYTES:
            most = -1 if self._escaped else MAX_MESSAGE_BYTES
            messages = [each if len(each) <= most else b"" for each in messages]
        rows: list[Any] = []
        odd, rest = [], map(self._decode, messages)
        while len(rows) < len(messages):
            try:
                rows.extend(rest)  # It keeps those before an error.
            except _UNDECODABLE:
                odd.append(len(rows))
                rows.append(self._shape.blank)
        return rows, odd


class _Shape:
    """A struct that holds the given fields of a JSON object, and skips all others."""

    def __init__(self, fields: Sequence[str]) -> None:
        inner = defaultdict(list)
        for name in fields:
            outer, dot, rest = name.partition(".")
            if dot:
                inner[outer].append(rest)
        self._inner = {outer: _Shape(names) for outer, names in inner.items()}
        self._fields = fields
        self._keys = list(dict.fromkeys([*fields, *inner]))
        attributes = {key: f"f{number}" for number, key in enumerate(self._keys)}
        types: dict[str, Any] = dict.fromkeys(self._keys, _SCALAR)
        types |= {
            outer: shape.type | _SCALAR
            for outer, shape in self._inner.items()
            if outer not in fields
        }
        self.type: Any = msgspec.defstruct(
            "Event",
            [(attributes[key], kind, None) for key, kind in types.items()],
            rename={attribute: key for key, attribute in attributes.items()},
            gc=False,
        )
        self.blank = self.type()
        self._decode = msgspec.json.Decoder(self.type).decode

    def columns(self, rows: list[Any]) -> dict[str, list[Any]]:
        # Twice as quick as getting each field of each row.
        values: list[Any] = reduce(iadd, map(msgspec.structs.astuple, rows), [])
        own = {key: values[at :: len(self._keys)] for at, key in enumerate(self._keys)}
        columns = {name: own[name] for name in self._fields}
        for outer, shape in self._inner.items():
            kind = shape.type
            objects = [row if type(row) is kind else shape._within(row) for row in own[outer]]
            for rest, nested in shape.columns(objects).items():
                name = f"{outer}.{rest}"
                if columns[name].count(None) < len(rows):
                    pairs = zip(columns[name], nested, strict=True)
                    nested = [inside if flat is None else flat for flat, inside in pairs]
                columns[name] = nested
        return columns

    def _within(self, value: object) -> Any:
        """The struct for a value that is no object, but may be a text that spells one."""
        if not (isinstance(value, str) and value.lstrip().startswith("{")):
            return self.blank
        try:
            return self._decode(value)
        except _UNDECODABLE:
            found = opened(value)
            return self.type(*(reach(found, key) for key in self._keys))


def _of_kind(contents: dict[int, Contents], kind: type) -> list[Any]:
    return [events for events in contents.values() if type(events[0]) is kind]


def _keys(messages: Iterable[bytes]) -> frozenset[str]:
    events = map(_decode_leniently, messages)
    return frozenset(key for event in events if isinstance(event, dict) for key in event)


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
        if b"{" in message and isinstance(found := json.loads(message), dict):
            return found
    except _UNDECODABLE:
        pass
    return "not_json" if message.strip() else "empty"
