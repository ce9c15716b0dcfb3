"""Text logs, such as access logs. Each line is parsed as a live run parses a message."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from monitor.contract.log_format import FIELDS_DIRECTIVE, LINE_FIELDS, LogFormat
from monitor.errors import InputError
from monitor.events.columns import Column
from monitor.sources.decode import Decoded, Decoder
from monitor.sources.files.json_lines import rows_of
from monitor.sources.files.opening import blocks
from monitor.sources.files.rows import Rows
from monitor.sources.text.parse import as_lines, names_in, parse_lines, parse_messages
from monitor.sources.text.recognise import recognise

LINES_SAMPLED = 5_000
_DIRECTIVE = re.compile(f"^(?={FIELDS_DIRECTIVE})", re.MULTILINE)


def read_text_lines(text: TextIO, fields: Sequence[str], form: LogFormat | None) -> Iterator[Rows]:
    """Without a `form`, it is recognised. In a W3C log, each `#Fields` line replaces it."""
    first = 1
    for block in blocks(text):
        block = block.removeprefix("\ufeff")
        form = form or recognise(lines_of(block)[:LINES_SAMPLED])
        if form is None:
            raise InputError(
                "its lines are in no known format: describe their layout in events.format"
            )
        for part in filter(None, _DIRECTIVE.split(block) if form.columns else [block]):
            if form.columns and part.startswith(FIELDS_DIRECTIVE):
                form = LogFormat(part.partition("\n")[0])
            decoded = _parsed(lines := lines_of(part), form, fields)
            texts = lines.cast(pa.binary()).to_pylist() if decoded.faults else []
            yield rows_of(decoded, first, names_in(form, lines[:20]), texts)
            first += len(lines)


def lines_of(block: str) -> Column:
    """All but what follows the last newline."""
    whole = as_lines([block.encode(errors="surrogateescape")])
    return pc.split_pattern(whole, "\n").flatten()[:-1]


def _parsed(lines: Column, form: LogFormat, fields: Sequence[str]) -> Decoded:
    if not pc.starts_with(lines, "{").true_count:
        return parse_lines(lines, form, fields)
    messages = lines.cast(pa.binary()).to_pylist()
    decoded = Decoder([*fields, *LINE_FIELDS]).tabulate(messages)
    return parse_messages(decoded, [messages[at] for at in decoded.owners], form, fields)
