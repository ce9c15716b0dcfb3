"""JSON Lines. Each line is decoded as a live run decodes a message."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TextIO

import numpy as np

from monitor.errors import InputError
from monitor.events.columns import as_arrow
from monitor.sources.decode import Decoder
from monitor.sources.files.opening import blocks
from monitor.sources.files.rows import Broken, Rows

_LINES_SAMPLED = 5
_DETAILS = {"not_json": "it is not one JSON object", "too_large": "it is too long"}


def read_json_lines(text: TextIO, fields: Sequence[str]) -> Iterator[Rows]:
    decoder, first = Decoder(fields), 1
    for block in blocks(text):
        if first == 1:
            block = block.removeprefix("\ufeff")
            _check_start(block[:200].lstrip())
        lines = block.encode(errors="surrogateescape").split(b"\n")[:-1]
        decoded, seen = decoder.decode(lines), sample_fields(lines[:_LINES_SAMPLED])
        columns = {field: as_arrow(values) for field, values in decoded.columns.items()}
        columns = {f: c for f, c in columns.items() if c.null_count < len(c) or f in seen}
        positions = np.arange(first, first + len(lines))
        if decoded.faults:
            whole = np.ones(len(lines), np.bool_)
            whole[list(decoded.faults)] = False
            columns = {field: column.filter(whole) for field, column in columns.items()}
            positions = positions[whole]
        broken = [
            Broken(fault, first + row, _DETAILS[fault])
            for row, fault in decoded.faults.items()
            if fault != "empty"
        ]
        yield Rows(columns, positions, seen, broken, sparse=True)
        first += len(lines)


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
