"""CSV, with any usual separator and anything above its header.

Arrow reads each block in which every line is one whole row. It would let a stray quote swallow
lines unnoticed, so any other block goes to Python's strict reader, which accounts for every line.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from monitor.errors import InputError
from monitor.events.columns import as_arrow
from monitor.events.text import matches
from monitor.sources.files.opening import MAX_LINE_CHARACTERS, blocks, line
from monitor.sources.files.rows import Broken, Rows, Wanted, find_columns, holds, listed, plain

SEPARATORS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 100
_TOTALS = re.compile(r"\s*(grand |sub[ -]?)?totals?:?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    places: dict[str, int]  # Of the wanted fields.


def read_header(text: TextIO, wanted_fields: Wanted, separators: str = SEPARATORS) -> Header:
    """Read up to the first line that names enough of the wanted fields to be the header."""
    fields = wanted_fields.fields
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    wanted = {plain(field) for field in fields}
    likeliest: list[str] = []
    for number in range(1, MAX_LINES_ABOVE_HEADER + 2):
        written = line(text).removeprefix("\ufeff")
        for separator in separators:
            names = next(csv.reader([written], delimiter=separator, skipinitialspace=True), [])
            if len(wanted.intersection(map(plain, names))) >= wanted_fields.least:
                return Header(number, separator, names, find_columns(fields, names))
            likeliest = max(likeliest, names, key=len)
    if not likeliest:
        raise InputError("the file is empty")
    raise InputError(
        f"found no header with {wanted_fields.whose} fields ({listed(fields, most=6)})."
        f" The fields seen are {listed(likeliest)}. Name the right ones {wanted_fields.named};"
        " or, if the line is split wrongly, give --separator"
    )


def read_delimited(text: TextIO, header: Header) -> Iterator[Rows]:
    """The rows below a header that has just been read, as strings."""
    first = header.line + 1
    yield _irregular("", 0, text, first, header)[0]  # The fields are known even with no rows.
    for block in blocks(text):
        lines = block.count("\n")
        if (columns := _regular(block, lines, header)) is not None:
            yield Rows(columns, np.arange(first, first + lines), header.names)
        else:
            rows, lines = _irregular(block, lines, text, first, header)
            yield rows
        first += lines


def _regular(block: str, lines: int, header: Header) -> dict[str, pa.Array] | None:
    """The columns of a block in which every line is one row with values in it, else None."""
    last_line = block[block.rfind("\n", 0, -1) + 1 :]
    if last_line.count('"') % 2:
        return None
    if '"' in block and f'{header.separator} "' in block:
        return None
    names = [str(place) for place in range(len(header.names))]
    wanted = [names[place] for place in {0, *header.places.values()}]
    data = block.encode()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=header.separator),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
        empty_row = header.separator * (len(names) - 1) + "\n"
        has_empty_row = pc.index(table[names[0]], "").as_py() >= 0 and (
            block.startswith(empty_row) or f"\n{empty_row}" in block
        )
        if len(table) == lines and not has_empty_row and not _may_have_totals(table):
            return {field: as_arrow(table[names[at]]) for field, at in header.places.items()}
    return None


def _may_have_totals(table: pa.Table) -> bool:
    columns = (as_arrow(column) for column in table.columns)
    return any(
        matches(column, f"^(?:{_TOTALS.pattern})$", ignore_case=True).true_count
        for column in columns
        if holds(text := bytes(column.buffers()[2] or b""), b"otal") or holds(text, b"OTAL")
    )


def _is_totals(row: list[str]) -> bool:
    """Whether its first value says so, or any does while half of the others are blank."""
    filled = [cell for cell in row if cell.strip()]
    return any(map(_TOTALS.fullmatch, filled if 2 * len(filled) <= len(row) else filled[:1]))


def _irregular(
    block: str, lines: int, rest: TextIO, first: int, header: Header
) -> tuple[Rows, int]:
    """Read a block row by row, on into `rest` if its last row goes on. Also give the lines read."""
    source = chain(io.StringIO(block), iter(lambda: line(rest), ""))
    reader = csv.reader(source, delimiter=header.separator, skipinitialspace=True, strict=True)
    most = len(header.names)
    least = max(place for place, name in enumerate(header.names) if name.strip()) + 1
    rows, positions, broken = [], [], []
    while (start := reader.line_num) < lines:
        try:
            row = next(reader)
        except csv.Error:
            problem = "a quote is out of place or never closed"
        else:
            if not "".join(row).strip():
                continue
            if _is_totals(row):  # Under a scheme it would pass for one giant user.
                problem = "it is a row of totals; remove it"
            elif least <= len(row) <= most:
                rows.append(row)
                positions.append(first + start)
                continue
            else:
                problem = f"it has {len(row)} fields, and the header has {most}"
        broken.append(Broken("not_csv", first + start, problem, reader.line_num - start))
    columns = {
        field: pa.array([row[place] for row in rows], pa.string())
        for field, place in header.places.items()
    }
    return Rows(columns, np.array(positions, np.int64), header.names, broken), reader.line_num
