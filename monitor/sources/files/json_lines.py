"""JSON Lines. Each line is decoded as a live run decodes a message."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np

from monitor.errors import InputError
from monitor.sources.decode import Decoder
from monitor.sources.files.opening import blocks
from monitor.sources.files.rows import Broken, Rows

_LINES_SAMPLED = 5
_PARTS = 16  # Of a block. A part's objects stay in the processor's cache, which halves their cost.
_DETAILS = {"not_json": "it is not one JSON object", "too_large": "it is too long"}


def read_json_lines(text: TextIO, fields: Sequence[str]) -> Iterator[Rows]:
    decoder, parts, first = Decoder(fields), _parts(text), 1
    for part in parts:
        seen = sample_fields(part.split(b"\n", _LINES_SAMPLED)[:_LINES_SAMPLED])
        block = chain([part], islice(parts, _PARTS - 1))
        decoded = decoder.join(map(decoder.decode_lines, block))
        columns, faults, size = decoded.columns, decoded.faults, decoded.size
        columns = {f: c for f, c in columns.items() if c.null_count < size or f in seen}
        positions = np.arange(first, first + size)
        if faults:
            whole = np.ones(size, np.bool_)
            whole[list(faults)] = False
            columns = {field: column.filter(whole) for field, column in columns.items()}
            positions = positions[whole]
        broken = [
            Broken(fault, first + row, _DETAILS[fault])
            for row, fault in faults.items()
            if fault != "empty"
        ]
        yield Rows(columns, positions, seen, broken, sparse=True)
        first += size


def _parts(text: TextIO) -> Iterator[bytes]:
    for number, part in enumerate(blocks(text, _PARTS)):
        if not number:
            part = part.removeprefix("\ufeff")
            _check_start(part[:200].lstrip())
        yield part.encode(errors="surrogateescape")


def _check_start(start: str) -> None:
    if start.startswith("[") and start[1:].lstrip()[:1] in ("{", "]"):
        raise InputError(
            "this is one JSON array, not JSON Lines: write one event a line, as `jq -c '.[]'` does"
        )
    if "\0" in start[:4]:
        raise UnicodeError  # UTF-16, whose lines would all be broken for no visible reason.


def sample_fields(lines: Sequence[bytes]) -> list[str]:
    """The fields of a few events, to show to someone who has named another."""
    names: list[str] = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(event := json.loads(line), dict):
                names += _leaves(event)
    return list(dict.fromkeys(names))


def _leaves(event: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in event.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key
