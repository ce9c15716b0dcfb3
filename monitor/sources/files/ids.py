"""Ids that a table's writer took for numbers, spelled as they were logged."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from monitor.errors import InputError
from monitor.events.text import matches
from monitor.sources.files.rows import Rows, holds

_WITH_POINT = r"^\s*(-?\d{1,16})[.,]0+\s*$"  # As pandas saves a column that has a gap.
_ROUND = r"^\d(?:\.\d+)?e\+0\d$"  # As R saves 100000.
# A float holds 16 digits at best, and a spreadsheet shows 6 of a long number.
_CUT = r"^\s*(?:\d(?:[.,]\d+)?[eE]\+\d\d|\d{17,}\.0)\s*$"


def respell_ids(rows: Rows, fields: Iterable[str]) -> Rows:
    """With 1000.0 as 1000, which a scheme hashes to another arm. Refuses ids that lost digits."""
    columns = dict(rows.columns)
    for field in filter(columns.__contains__, fields):
        ids = columns[field]
        if getattr(ids, "type", None) != pa.string():
            continue
        text = bytes(ids.buffers()[2] or b"")  # Searching the bytes first is far quicker.
        if holds(text, b".0") or holds(text, b",0"):
            ids = pc.replace_substring_regex(ids, _WITH_POINT, r"\1")
        if holds(text, b".0") or b"+" in text:
            exact = matches(ids, _ROUND)
            whole = ids.filter(exact).cast(pa.float64()).cast(pa.int64(), safe=False)
            ids = pc.replace_with_mask(ids, exact, whole.cast(pa.string()))
            if (at := pc.index(matches(ids, _CUT), True).as_py()) >= 0:
                raise InputError(
                    f"line {rows.positions[at]}: {ids[at].as_py()!r} in {field!r} is an id that was"
                    " saved as a number and has lost digits. Export that column as text"
                )
        columns[field] = ids
    return replace(rows, columns=columns)
