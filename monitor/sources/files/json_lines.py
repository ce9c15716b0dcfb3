"""JSON Lines and other files of messages. Each is decoded as a live run decodes it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

import numpy as np

from monitor.sources.broken_lines import BY_TEXT
from monitor.sources.decode import Decoded, Decoder
from monitor.sources.envelopes import Opener
from monitor.sources.files.documents import events_in, is_document
from monitor.sources.files.opening import BLOCK_CHARACTERS, blocks
from monitor.sources.files.rows import Broken, Rows
from monitor.sources.nested import leaves
from monitor.sources.prefixes import unprefixed

_EVENTS_SAMPLED = 5
_PARTS = 16  # Of a block. A part's objects stay in the processor's cache, which halves their cost.
_DETAILS = {
    "not_json": "it is not one JSON object",
    "not_in_format": "it does not fit the log's format",
    "too_large": "it is too long",
    "undecodable": "it is not valid OTLP",
}


def read_json_lines(text: TextIO, fields: Sequence[str]) -> Iterator[Rows]:
    """In a JSON document, an event's number stands for its line."""
    is_lines, parts = _parts(text)
    if not is_lines:
        yield from read_messages(events_in(parts, fields), fields)
        return
    decoder, first = Decoder(fields), 1
    encoded = (part.encode(errors="surrogateescape") for part in parts)
    for part in encoded:
        seen = sample_fields(part.split(b"\n", _EVENTS_SAMPLED), _EVENTS_SAMPLED)
        block = [part, *islice(encoded, _PARTS - 1)]
        decoded = decoder.join(map(decoder.decode_lines, block))
        yield rows_of(decoded, first, seen, b"".join(block).split(b"\n") if decoded.faults else [])
        first += decoded.messages


def read_messages(messages: Iterable[bytes], fields: Sequence[str]) -> Iterator[Rows]:
    decoder, first = Decoder(fields), 1
    for block in _blocks_of(messages):
        yield rows_of(decoder.tabulate(block), first, sample_fields(block, _EVENTS_SAMPLED), block)
        first += len(block)


def json_messages(text: TextIO) -> Iterator[bytes]:
    """A file's lines, or its events if it is a document."""
    is_lines, parts = _parts(text)
    if not is_lines:
        return events_in(parts, ())
    return (line for part in parts for line in part.encode(errors="surrogateescape").split(b"\n"))


def sample_fields(messages: Iterable[bytes], most: int) -> list[str]:
    """The fields of the first events: about `most` of them, but each envelope whole."""
    names: dict[str, object] = {}
    opener = Opener()
    for message in map(unprefixed, messages):
        found = opener.open(message)
        for event in found if isinstance(found, list) else [message]:
            with suppress(ValueError, RecursionError):
                if isinstance(event, dict):
                    names |= {name: value for name, value in event.items() if value is not None}
                elif isinstance(event := json.loads(event), dict):
                    names.update(leaves(event))
            most -= 1
        if most <= 0:
            break
    return list(names)


def rows_of(decoded: Decoded, first: int, seen: Sequence[str], messages: Sequence[bytes]) -> Rows:
    """`messages` are needed only if some are broken."""
    columns, faults, size = decoded.columns, decoded.faults, decoded.size
    columns = {f: c for f, c in columns.items() if c.null_count < size or f in seen}
    positions = lines = first + decoded.owners.astype(np.int64)
    if faults:
        whole = np.ones(size, np.bool_)
        whole[list(faults)] = False
        columns = {field: column.filter(whole) for field, column in columns.items()}
        positions = positions[whole]
    broken = [
        Broken(
            fault, line, _DETAILS[fault], text=messages[line - first] if fault in BY_TEXT else None
        )
        for row, fault in sorted(faults.items())
        if fault in _DETAILS
        for line in [int(lines[row])]
    ]
    return Rows(columns, positions, seen, broken, sparse=True)


def _blocks_of(messages: Iterable[bytes]) -> Iterator[list[bytes]]:
    block, size = [], 0
    for message in messages:
        block.append(message)
        if (size := size + len(message)) >= BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _parts(text: TextIO) -> tuple[bool, Iterator[str]]:
    """Whether it is JSON Lines, and its text in parts of whole lines."""
    parts = blocks(text, _PARTS)
    start = "".join(islice(parts, 2)).removeprefix("\ufeff")  # The first may be one long line.
    if "\0" in start[:200].lstrip()[:4]:
        raise UnicodeError  # UTF-16, whose lines would all be broken for no visible reason.
    return not is_document(start), chain(filter(None, [start]), parts)
