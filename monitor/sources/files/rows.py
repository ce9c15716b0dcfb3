"""What every reader of a format gives, and how a table's columns are found by name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.contract.log_format import LogFormat
from monitor.errors import InputError


@dataclass(frozen=True)
class Broken:
    """Lines that hold no event, from `line` on."""

    reason: str
    line: int
    detail: str
    lines: int = 1
    text: bytes | None = None  # If it may tell whose line it was.


@dataclass(frozen=True)
class Rows:
    """Part of a file. `columns` has only the wanted fields that are there, values as written."""

    columns: dict[str, Any]
    positions: NDArray[np.int64]  # Line numbers; in Parquet, row numbers.
    fields_seen: Sequence[str]
    broken: Sequence[Broken] = ()
    sparse: bool = False  # Whether later rows may have other fields.


@dataclass(frozen=True)
class Wanted:
    """The fields to read from a file, and how to tell someone who has named the wrong ones."""

    fields: Sequence[str]
    numeric: Sequence[str]
    least: int = 2  # Of them in a line, for it to be the header.
    whose: str = "the contract's"
    named: str = "under [events] and in each metric's `field`"
    format: LogFormat | None = None  # Of a text log.


def plain(name: str) -> str:
    """A column's name, without what people vary.

    >>> plain(" User ID "), plain("user_id")
    ('userid', 'userid')
    """
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def find_columns(fields: Iterable[str], header: Sequence[str]) -> dict[str, int]:
    """Each field's place in a header: under its exact name, or else under a variant of it."""
    places, plain_header = {}, [plain(name) for name in header]
    for field in fields:
        found = [place for place, name in enumerate(header) if name == field]
        found = found or [place for place, name in enumerate(plain_header) if name == plain(field)]
        if len(found) > 1:
            raise InputError(
                f'columns {found[0] + 1} and {found[1] + 1} could both be "{field}": rename one'
            )
        if found:
            places[field] = found[0]
    return places


def holds(text: bytes, word: bytes) -> bool:
    """As `word in text`. Single bytes are found many times as fast, and as a rule one is absent."""
    return all(byte in text for byte in word) and word in text


def listed(names: Sequence[str], most: int = 30) -> str:
    """Some of a file's field names, safe to print."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "") or "none"
